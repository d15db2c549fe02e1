"""The steps of a case, driven through the panel's buttons."""

import shutil
from itertools import combinations

import numpy as np
import pytest
import vtk
from support import TINY_GTV, dicom, linac_files
from support.desktop import qt
from support.desktop.application import (
    capture_commands,
    click_button,
    list_states,
    wait_for_refresh,
    wait_until,
)
from support.desktop.dicom_database import DicomDatabase

from TumorForecastLib.evaluation import angles
from TumorForecastLib.geometry.coordinates import convert_lps_ras
from TumorForecastLib.storage import results


def sample_hu(slicer, volume, point_ras):
    matrix = vtk.vtkMatrix4x4()
    volume.GetRASToIJKMatrix(matrix)
    i, j, k, _ = np.round(matrix.MultiplyPoint([*point_ras, 1])).astype(int)
    return slicer.util.arrayFromVolume(volume)[k, j, i]


def test_transformed_gtv_surface_is_on_the_tumour_in_every_phase(slicer, case_panel, case):
    nodes = case_panel.logic.nodes
    click_button(case_panel, "Breathe")
    gtv = nodes["trajectory/gtv"]
    surface = gtv.GetClosedSurfaceInternalRepresentation(gtv.GetSegmentation().GetNthSegmentID(0))
    midp_points = [surface.GetPoint(index) for index in range(surface.GetNumberOfPoints())]
    for index, expected_mm in enumerate(results.read_trajectory_mm(case.folder)):
        nodes["registration/browser"].SetSelectedItemNumber(index)
        transform = gtv.GetParentTransformNode().GetTransformToParent()
        points = np.array([transform.TransformPoint(point) for point in midp_points])
        assert np.linalg.norm(points.mean(0) - convert_lps_ras(expected_mm)) < 1.5
        phase = nodes["phases/sequence"].GetNthDataNode(index)
        interior_points = (points + points.mean(0)) / 2
        assert np.mean([sample_hu(slicer, phase, point) > -400 for point in interior_points]) > 0.95


def test_buttons_take_a_dicom_directory_to_the_report(slicer, panel, tiny_scan, tmp_path):
    nodes = panel.logic.nodes
    assert list_states(panel) == ["ready"] + ["waiting"] * 5
    assert click_button(panel, "Folder...", tiny_scan) == ""
    labels = [panel.load.table.item(row, 0).text() for row in range(4)]
    assert labels == ["0%", "25%", "50%", "75%"]
    first_phase = results.read_phase_volumes(panel.logic.case)[0]
    assert np.array_equal(slicer.util.arrayFromVolume(nodes["phases/volume"]), first_phase.array)
    click_button(panel, "Play the cine")
    assert nodes["phases/browser"].GetPlaybackActive()

    click_button(panel, "Click the tumour")
    nodes["contour/point"].AddControlPoint(*convert_lps_ras(TINY_GTV.point_mm))
    wait_until(lambda: panel.contour.status.state == "done")
    assert float(panel.contour.summary.text.split()[1]) == pytest.approx(9, abs=2)
    click_button(panel, "Build the motion model")
    assert "SI mm" in panel.model.summary.text

    panel.drrs.fields["frames"].set_value(40)
    panel.network.fields["steps"].set_value(60)
    panel.report.fields["sequences"].set_value(1)
    click_button(panel, "Generate DRRs")
    assert "Training on the " in click_button(panel, "Train")
    assert nodes["trajectory/loss/table0"].GetNumberOfRows() > 1
    click_button(panel, "Forecast the DRRs")
    assert list_states(panel) == ["done"] * 6
    panel.forecast.playback.slider.setValue(30)
    panel.forecast.playback.horizon_box.setCurrentIndex(0)
    drawn_ras = slicer.util.arrayFromModelPoints(nodes["player/ct/gtv"]).mean(0)
    truth_mm = results.read_truth(panel.logic.case).positions_mm[30]
    assert np.linalg.norm(drawn_ras - convert_lps_ras(truth_mm)) < 2

    click_button(panel, "Play")
    wait_until(lambda: panel.logic.player.frame != 30, timeout_s=10)
    click_button(panel, "Play")
    click_button(panel, "Export CSV...", tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text().startswith("time_s,horizon_s,x_mm")
    panel.report.fields["fraction_minutes"].set_value(1)
    click_button(panel, "Report")
    assert qt.opened_paths.pop() == str(panel.logic.case / "report.html")
    assert panel.report.table.item(0, 0).text() == "planning"


def test_cancel_leaves_the_case_unchanged(case_panel, case):
    records = case.folder.read_records()
    case_panel.network.fields["steps"].set_value(5000)
    click_button(case_panel, "Train", wait=False)
    wait_until(lambda: "Starting" not in case_panel.progress_bar.format)
    assert list_states(case_panel)[4] == "running"
    assert click_button(case_panel, "Cancel").endswith("Cancelled. Finished steps are kept.")
    assert case.folder.read_records() == records
    assert list_states(case_panel) == ["done"] * 6
    assert (
        "Multi-patient"
        in click_button(case_panel, "Use the starter") + case_panel.network.summary.text
    )


def test_worker_crash_is_reported(case_panel):
    click_button(case_panel, "Train", wait=False)
    case_panel.logic.task.worker.process.kill()
    wait_until(lambda: not case_panel.is_busy)
    assert "stopped unexpectedly" in case_panel.message.text


def test_incompatible_checkpoint_is_refused_with_the_reason(case_panel, finished_case):
    case_panel.drrs.fields["angle"].set_value(40)
    case_panel.drrs.fields["frames"].set_value(3)
    click_button(case_panel, "Generate DRRs")
    assert list_states(case_panel)[3:] == ["done", "out of date", "out of date"]
    checkpoint_path = finished_case / "model.safetensors"
    assert "another imager" in click_button(case_panel, "Load checkpoint...", checkpoint_path)


def test_phase_order_can_be_corrected_in_the_table(panel, tiny_phases, tmp_path):
    for name, index in zip("abcd", (0, 2, 1, 3), strict=True):
        dicom.write_volume(tmp_path / "ct" / name, tiny_phases[index])
    click_button(panel, "Folder...", tmp_path / "ct")
    assert "no phase label" in panel.load.problems.text
    panel.load.table.selectRow(2)
    click_button(panel, "Up")
    assert click_button(panel, "Load") == panel.load.problems.text == ""
    volumes = results.read_phase_volumes(panel.logic.case)
    for actual, expected in zip(volumes, tiny_phases, strict=True):
        assert np.array_equal(actual.array, expected.array.clip(-1024))


def test_study_in_the_dicom_database_is_loaded(slicer, panel, tiny_scan, monkeypatch):
    assert "DICOM database has no CT files" in click_button(panel, "From DICOM database")
    database = DicomDatabase(tiny_scan.rglob("*.dcm"))
    monkeypatch.setattr(slicer, "dicomDatabase", database, raising=False)
    panel.enter()
    wait_for_refresh(panel)
    assert panel.load.dicom_study.widget.currentText.endswith("4 CT series")
    assert click_button(panel, "From DICOM database") == ""
    assert [phase.label for phase in panel.logic.case.read_phases()] == ["0%", "25%", "50%", "75%"]


def test_isocentre_is_typed_in_ras_and_stored_in_lps(case_panel, monkeypatch):
    field = case_panel.drrs.fields["isocentre"]
    field.sender.setText("70, -20.5, -24")
    assert (
        "--isocentre=-70.0,20.5,-24.0"
        in capture_commands(monkeypatch, case_panel, "Generate DRRs")[0]
    )
    field.set_value("1,-2,3")
    assert field.sender.text == "-1.0, 2.0, 3.0"


def test_angle_ranking_defines_its_angle(case_panel, case, monkeypatch):
    monkeypatch.setattr(angles, "FIXED_SOURCE_ANGLES_DEG", (30, 90))
    monkeypatch.setattr(angles, "FIXED_DAY_COUNT", 1)
    best_deg = case.rank_angles()[0]["angle_deg"]  # stored, so that the button reuses it
    assert "kV source's angle for a head-first supine" in click_button(case_panel, "Rank angles")
    assert case_panel.drrs.fields["angle"].get_value() == best_deg


def test_proton_ranking_is_plotted_by_gantry_angle(case_panel):
    assert "geometry, not dose" in click_button(case_panel, "Rank proton angles")
    assert case_panel.logic.nodes["trajectory/angles"].GetXAxisTitle().startswith("Gantry angle")


def test_plan_with_two_isocentres_needs_a_choice(case_panel, case, tmp_path):
    drrs = case_panel.drrs
    beams = [linac_files.create_beam(point_mm) for point_mm in ((0, 0, 0), (-70, 25, -20))]
    linac_files.write_plan(tmp_path / "plan.dcm", beams, "FFS")
    drrs.fields["preset"].set_value("elekta")
    drrs.fields["angle"].set_value(40)
    drrs.fields["frames"].set_value(1)
    drrs.fields["plan"].set_value(str(tmp_path / "plan.dcm"))
    assert "several isocentres" in click_button(case_panel, "Generate DRRs")
    drrs.plan.isocentre.widget.setCurrentIndex(2)
    assert "R 70.0, P 25.0, I 20.0 mm: FFS; gantry 181" in drrs.plan.isocentre.widget.currentText
    click_button(case_panel, "Generate DRRs")
    setup = results.read_case_imager(case.folder).rotating_view.setup
    assert (setup.isocentre_mm, setup.patient_position) == ((-70, 25, -20), "FFS")
    assert drrs.fields["isocentre"].sender.text == "70.0, -25.0, -20.0"
    assert "gantry at" in case_panel.forecast.playback.status_label.text


def test_breath_hold_ct_is_loaded_from_one_volume_in_the_scene(slicer, panel, finished_case):
    slicer.modules.volumes.logic().AddArchetypeVolume(str(finished_case / "midp.nrrd"), "CT", 0)
    panel.load.fields["breath_hold"].set_value(True)
    wait_for_refresh(panel)
    click_button(panel, "From scene")
    assert panel.logic.case.read_phases()[0].label == "hold"
    click_button(panel, "Click the tumour")
    panel.logic.nodes["contour/point"].AddControlPoint(*convert_lps_ras(TINY_GTV.point_mm))
    wait_until(lambda: panel.contour.status.state == "done", timeout_s=60)
    click_button(panel, "Build the motion model")
    assert list_states(panel)[:4] == ["done", "done", "done", "ready"]


def test_tables_do_not_overlap_the_widgets_below_them(case_panel):
    case_panel.schedule_refresh()
    wait_for_refresh(case_panel)
    for section in case_panel.sections:
        rectangles = [
            child.geometry()
            for child in section.widget.native.children()
            if child.isWidgetType() and child.isVisible()
        ]
        assert not any(first.intersects(second) for first, second in combinations(rectangles, 2))
    assert case_panel.load.table.native.verticalScrollBar().maximum() == 0


def test_dicom_export_writes_an_rtstruct(case_panel, tmp_path):
    case_panel.model.fields["dicom"].set_value(str(tmp_path / "dicom"))
    assert str(tmp_path / "dicom") in click_button(case_panel, "Export DICOM")
    assert (tmp_path / "dicom/RTSTRUCT.dcm").is_file()


def test_training_on_several_cases_uses_the_shared_network(case_panel, finished_case, tmp_path):
    shutil.copytree(finished_case, tmp_path / "other")
    case_panel.network.fields["steps"].set_value(3)
    case_panel.network.fields["cases"].set_value(str(tmp_path))
    click_button(case_panel, "Train on several cases...", tmp_path / "mp.safetensors")
    assert case_panel.network.summary.text.startswith("Multi-patient (2 ")
