"""Several lesions. The second is a sphere in the phantom's liver."""

import numpy as np
import pytest
from support.desktop.application import click_button, click_row, list_cells

from TumorForecastLib.geometry.coordinates import convert_lps_ras
from TumorForecastLib.storage import results

SECOND_CENTRE_MM = (-60.0, -20.0, -70.0)


def paint_sphere(slicer, draft, radius_mm):
    arguments = (draft.segmentation, draft.segment_id, draft.image)
    shape = slicer.util.arrayFromVolume(draft.image).shape
    offsets_mm = np.moveaxis(np.indices(shape), 0, -1)[..., ::-1] * draft.image.GetSpacing()
    points_mm = convert_lps_ras(draft.image.GetOrigin()) + offsets_mm
    mask = np.linalg.norm(points_mm - SECOND_CENTRE_MM, axis=-1) < radius_mm
    slicer.util.updateSegmentBinaryLabelmapFromArray(mask.astype(np.uint8), *arguments)


def test_lesion_is_added_edited_renamed_played_and_removed(slicer, case_panel, case):
    panel = case_panel
    logic = panel.logic
    lesions = panel.contour.lesions
    (first_row,) = list_cells(lesions.table)
    assert first_row[0] == "GTV" and first_row[3].startswith("R 7") and " P 2" in first_row[3]
    assert "differs from the drawn one" in panel.contour.summary.text
    first_contour = (case.folder / "contour.nrrd").read_bytes()

    click_button(panel, "Add a lesion")
    paint_sphere(slicer, logic.display.draft, 9)
    click_button(panel, "Apply the drawing")
    assert lesions.table.currentRow() == 1 and not logic.display.draft.is_edited
    lesions.new_name.set_value("-Dome <b>")
    click_button(panel, "Rename")
    small_row = list_cells(lesions.table)[1]
    paint_sphere(slicer, logic.display.draft, 11)
    click_button(panel, "Build the motion model")
    rows = list_cells(lesions.table)
    assert rows[0] == first_row and (case.folder / "contour.nrrd").read_bytes() == first_contour
    assert rows[1][0] == "-Dome <b>" and rows[1][1] > small_row[1]
    assert logic.nodes["trajectory/gtv"].GetSegmentation().GetNumberOfSegments() == 2

    panel.drrs.fields["frames"].set_value(3)
    for text in ("Generate DRRs", "Use the starter", "Forecast the DRRs"):
        click_button(panel, text)
    logic.player.show(2, horizon=0)
    for role, lesion in zip(
        ("player/ct/gtv", "player/ct/lesion1/gtv"),
        case.folder.split_by_lesion().values(),
        strict=True,
    ):
        forecast = logic.player.data.tracks[lesion.read_lesion_name()].forecasts[2]
        assert bool(logic.nodes[role].GetDisplayVisibility()) == (forecast.status != "lost")
        if forecast.status != "lost":
            drawn_ras = slicer.util.arrayFromModelPoints(logic.nodes[role]).mean(0)
            truth_mm = results.read_truth(lesion).positions_mm[2]
            assert drawn_ras == pytest.approx(convert_lps_ras(truth_mm), abs=6)
    assert "\n-Dome <b>: " in panel.forecast.playback.status_label.text
    assert logic.nodes["player/plot"].GetTitle() == "Position of -Dome <b>"

    click_row(panel, lesions.table, 0)
    assert logic.player.lesion_name == "GTV"
    click_row(panel, lesions.table, 1)
    click_button(panel, "Remove")
    assert list_cells(lesions.table) == [first_row]
    assert logic.nodes["player/ct/lesion1/gtv"] is None
