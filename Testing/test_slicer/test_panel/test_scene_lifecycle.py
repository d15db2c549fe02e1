"""The panel and the nodes across saving, loading, reloading, editing and switching cases."""

import shutil

import numpy as np
from support.desktop.application import (
    click_button,
    list_states,
    open_widget,
    wait_for_refresh,
    wait_until,
)

from TumorForecastLib.io import images
from TumorForecastLib.scene import runner


def list_data_node_names(slicer):
    kinds = ("Displayable", "Sequence", "SequenceBrowser", "Table", "PlotSeries", "PlotChart")
    return sorted(
        node.GetName()
        for kind in kinds
        for node in slicer.util.getNodesByClass(f"vtkMRML{kind}Node")
        if not node.IsA("vtkMRMLCameraNode") and "Volume Slice" not in node.GetName()
    )


def paint_draft(slicer, logic):
    """Add a few voxels to the contour, as a Segment Editor effect does."""
    draft = logic.display.draft
    arguments = (draft.segmentation, draft.segment_id, draft.image)
    array = slicer.util.arrayFromSegmentBinaryLabelmap(*arguments)
    k, j, i = np.argwhere(array).max(0) - 1
    array[k, j, i - 3 : i + 2] = 1
    slicer.util.updateSegmentBinaryLabelmapFromArray(array, *arguments)


def test_saved_scene_restores_nodes_frame_and_fields(slicer, case_panel, tmp_path):
    panel = case_panel
    panel.forecast.playback.slider.setValue(33)
    panel.report.fields["sequences"].set_value(77)
    names = list_data_node_names(slicer)
    assert slicer.mrmlScene.WriteToMRB(str(tmp_path / "scene.mrb"))
    slicer.mrmlScene.Clear(0)
    wait_for_refresh(panel)
    assert list_data_node_names(slicer) == [] and panel.logic.case is None
    for _ in range(2):  # the second import adds the scene to itself
        assert slicer.mrmlScene.ReadFromMRB(str(tmp_path / "scene.mrb"), False)
        wait_for_refresh(panel)
        panel.logic.nodes["registration/browser"].SelectNextItem()
        assert list_data_node_names(slicer) == names
        assert panel.forecast.playback.slider.value == 33
        assert panel.report.fields["sequences"].get_value() == 77
        assert list_states(panel) == ["done"] * 6


def test_opening_yields_to_the_gui_and_survives_closing_the_scene(slicer, panel, case, monkeypatch):
    monkeypatch.setattr(runner, "_UPDATE_TIME_SLICE_S", 0)
    click_button(panel, "Open case...", case.folder.path, wait=False)
    assert panel.is_busy and panel.logic.nodes["phases/volume"] is None
    wait_until(lambda: panel.logic.nodes["registration/midp"] is not None)
    assert panel.is_busy and "Updating the scene" in panel.progress_bar.format
    slicer.mrmlScene.Clear(0)
    wait_for_refresh(panel)
    assert list_data_node_names(slicer) == []
    assert click_button(panel, "Open case...", case.folder.path) == ""
    midp = images.read_volume(case.folder / "midp.nrrd")
    assert np.array_equal(
        slicer.util.arrayFromVolume(panel.logic.nodes["registration/midp"]), midp.array
    )


def test_damaged_phase_is_reported_and_not_shown(panel, case):
    path = case.folder / "phases/02.nrrd"
    path.write_bytes(path.read_bytes()[:-2] + b"\x01\x02")
    assert "02.nrrd was changed or damaged" in click_button(panel, "Open case...", case.folder.path)
    assert panel.logic.nodes["phases/volume"] is None


def test_reloading_the_module_adds_no_node(slicer, case_panel):
    names = list_data_node_names(slicer)
    case_panel.cleanup()
    widget = open_widget()
    assert list_data_node_names(slicer) == names
    assert widget.panel.forecast.status.state == "done"
    widget.cleanup()


def test_switching_cases_keeps_only_unapplied_edits(slicer, logic, case, tiny_scan):
    logic.load_4dct(tiny_scan)
    names = list_data_node_names(slicer)
    first_path = logic.case.path
    logic.open_case(case.folder.path)
    logic.start_contour(0)
    paint_draft(slicer, logic)
    logic.open_case(first_path)
    assert list_data_node_names(slicer) == sorted([*names, "GTV, edited but not used"])


def test_fields_of_one_patient_are_not_carried_to_the_next(case_panel, finished_case):
    fields = (case_panel.report.fields["label"], case_panel.fractions.fields["ptv"])
    for field in fields:
        field.set_value("first patient")
    case_panel.refresh()
    assert all(field.get_value() for field in fields)
    click_button(case_panel, "Open case...", finished_case)
    assert not any(field.get_value() for field in fields)


def test_edited_contour_is_applied_before_the_model_is_built(slicer, case_panel, case):
    panel = case_panel
    original_ml = case.folder.require_record("contour").summary["volume_ml"]
    click_button(panel, "Draw or edit")
    editor = panel.contour.editor._editor.native
    assert editor.has_shortcuts
    paint_draft(slicer, panel.logic)
    wait_for_refresh(panel)
    assert panel.contour.status.state == "out of date"
    assert "history" in click_button(panel, "Build the motion model")
    assert not editor.has_shortcuts
    assert case.folder.require_record("contour").summary["volume_ml"] > original_ml
    assert list_states(panel)[1:4] == ["done", "done", "out of date"]
    assert panel.logic.player is None


def test_volumes_and_segments_are_read_with_their_parent_transform(slicer, panel, finished_case):
    transform = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLLinearTransformNode")
    matrix = np.eye(4)
    matrix[:3, 3] = 10, 20, 30
    slicer.util.updateTransformMatrixFromArray(transform, matrix)
    volumes_logic = slicer.modules.volumes.logic()
    for index, path in enumerate(sorted(finished_case.glob("phases/*"))):
        node = volumes_logic.AddArchetypeVolume(str(path), f"CT {25 * index}%", 0)
        node.SetAndObserveTransformNodeID(transform.GetID())
    wait_for_refresh(panel)
    assert click_button(panel, "From scene") == ""
    mask = volumes_logic.AddArchetypeVolume(str(finished_case / "contour.nrrd"), "mask", 1)
    segmentation = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLSegmentationNode")
    slicer.modules.segmentations.logic().ImportLabelmapToSegmentationNode(mask, segmentation)
    segmentation.SetAndObserveTransformNodeID(transform.GetID())
    wait_for_refresh(panel)
    assert click_button(panel, "Import as GTV") == ""
    original_mm = images.read_volume(finished_case / "contour.nrrd").get_points_mm()
    actual_mm = images.read_volume(panel.logic.case / "contour.nrrd").get_points_mm()
    assert np.allclose(actual_mm, original_mm + np.array([-10, -20, 30]), atol=0.01)


def test_moved_case_is_reported_and_can_be_reopened(case_panel, case, tmp_path):
    shutil.move(case.folder.path, tmp_path / "elsewhere")
    case_panel.enter()
    assert "is missing" in case_panel.message.text
    assert click_button(case_panel, "Open case...", tmp_path / "elsewhere") == ""
    assert case_panel.forecast.status.state == "done"
