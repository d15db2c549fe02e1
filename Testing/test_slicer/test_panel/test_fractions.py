"""The Fractions section, with the first frames of the case's DRRs as the delivered fraction."""

import numpy as np
import pytest
import SimpleITK as sitk
from support.desktop import qt
from support.desktop.application import click_button, list_cells, wait_for_refresh

from TumorForecastLib.core.frame import Frame, IntensityType
from TumorForecastLib.geometry.coordinates import convert_lps_ras
from TumorForecastLib.scene.comparison import combine_with_drr
from TumorForecastLib.storage import results


def write_frames(case, selection, path):
    frames = sitk.GetArrayFromImage(sitk.ReadImage(case.folder / "drr/view1.nrrd"))[selection]
    sitk.WriteImage(sitk.GetImageFromArray(frames), path)
    return str(path)


def test_fraction_is_added_listed_played_and_saved_with_the_scene(
    slicer, case_panel, case, tmp_path
):
    panel = case_panel
    section = panel.fractions
    nodes = panel.logic.nodes
    path = write_frames(case, slice(25), tmp_path / "fraction.nrrd")
    section.restore_values({"paths": [path], "frame_rate": 5, "margin": "12"})
    assert "a name first" in click_button(panel, "Add the fraction")
    section.fields["name"].set_value("Day 1")
    click_button(panel, "Add the fraction")
    ((name, lesion_name, _, inside, lost),) = list_cells(section.table)
    assert (name, lesion_name, inside, lost) == ("Day 1", "GTV", "100 %", "0 %")
    assert section.fields["paths"].get_value() == [] and panel.forecast.playback.player is None

    section.playback.slider.setValue(20)
    truth_mm = results.read_truth(case.folder).positions_mm[20]
    gtv_ras = slicer.util.arrayFromModelPoints(nodes["player/ct/gtv"])
    assert gtv_ras.mean(0) == pytest.approx(convert_lps_ras(truth_mm), abs=2)
    ptv_ras = slicer.util.arrayFromModelPoints(nodes["player/ct/ptv"])
    assert ptv_ras.mean(0) == pytest.approx(
        convert_lps_ras(results.read_centre_mm(case.folder)), abs=2
    )
    assert np.ptp(ptv_ras, axis=0) == pytest.approx(np.ptp(gtv_ras, axis=0) + 24, abs=5)
    assert nodes["player/view0/ptv"].GetDisplayVisibility()
    assert nodes["registration/midp"].GetParentTransformNode() is None
    checkerboard = slicer.util.arrayFromVolume(nodes["player/frame0"]).copy()
    section.playback.comparison_box.setCurrentIndex(1)
    assert not np.array_equal(slicer.util.arrayFromVolume(nodes["player/frame0"]), checkerboard)

    click_button(panel, "Open its report")
    assert qt.opened_paths.pop() == str(case.folder / "fractions/Day 1/report.html")
    click_button(panel, "Course report")
    assert qt.opened_paths.pop() == str(case.folder / "course.html")
    assert (case.folder / "course.html").is_file()

    assert slicer.mrmlScene.WriteToMRB(str(tmp_path / "scene.mrb"))
    (tmp_path / "fraction.nrrd").unlink()
    assert slicer.mrmlScene.ReadFromMRB(str(tmp_path / "scene.mrb"), True)
    wait_for_refresh(panel)
    assert (section.playback.player.frame, section.playback.player.comparison) == (20, "blend")

    (case.folder / "fractions/Day 1/playback1.npz").write_bytes(b"damaged")
    assert "are damaged" in click_button(panel, "Show the fraction")
    (case.folder / "fractions/Day 1/summary.json").write_text("{")
    panel.enter()
    wait_for_refresh(panel)
    assert list_cells(section.table)[0][2] == "damaged"
    assert len(panel.forecast.playback.player.time_s) == 150


def test_located_position_is_marked_and_given_in_ras(case_panel, case, tmp_path):
    path = write_frames(case, 12, tmp_path / "setup.nrrd")
    assert "GTV: at R 7" in click_button(case_panel, "Locate in a setup image...", [path])
    marked_ras = case_panel.logic.nodes["trajectory/located"].GetNthControlPointPositionWorld(0)
    truth_mm = results.read_truth(case.folder).positions_mm[12]
    assert tuple(marked_ras) == pytest.approx(convert_lps_ras(truth_mm), abs=2)


def test_drr_is_scaled_to_the_frame_and_fills_alternate_squares():
    pixels = np.random.default_rng(0).normal(size=(12, 12))
    frame = Frame(pixels, 0, None, IntensityType.LINE_INTEGRALS)
    assert combine_with_drr(frame, 3 * pixels + 7, "blend").pixels == pytest.approx(
        pixels, abs=1e-5
    )
    is_frame = np.isclose(combine_with_drr(frame, -pixels, "checkerboard").pixels, pixels)
    assert is_frame[:2, :2].all() and not is_frame[:2, 2:4].any() and is_frame.mean() == 0.5
