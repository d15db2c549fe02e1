"""Live, with a server on the loopback address that the case's own DRRs are streamed to."""

import socket
from pathlib import Path

import pytest
import SimpleITK as sitk
from support.desktop.application import click_button, wait_for_refresh, wait_until

from TumorForecastLib.core.errors import InputError
from TumorForecastLib.geometry.coordinates import convert_lps_ras
from TumorForecastLib.storage import results


def test_feed_is_drawn_until_it_stops_and_its_recording_is_offered(
    slicer, case_panel, case, tmp_path
):
    panel = case_panel
    logic = panel.logic
    frames = sitk.GetArrayFromImage(sitk.ReadImage(case.folder / "drr/view1.nrrd"))[:12]
    sitk.WriteImage(sitk.GetImageFromArray(frames), tmp_path / "feed.nrrd")
    values = {"port": 0, "latency": 0, "record": str(tmp_path / "record"), "frame_rate": 5}
    panel.live.restore_values(values | {"paths": [str(tmp_path / "feed.nrrd")]})
    click_button(panel, "Start")
    assert panel.live.status.state == "running" and logic.nodes["player/ct/gtv"] is None
    with pytest.raises(InputError, match="Live is running"):
        logic.forecast()
    click_button(panel, "Stream test frames")

    wait_until(lambda: logic.player is not None, 120)
    assert logic.display.is_live and logic.player.forecast.status == "warming"
    truth_mm = results.read_truth(case.folder).positions_mm[round(5 * logic.player.time_s[-1])]
    drawn_ras = slicer.util.arrayFromModelPoints(logic.nodes["player/ct/gtv"]).mean(0)
    assert drawn_ras == pytest.approx(convert_lps_ras(truth_mm), abs=3)
    assert "Measured latency" in panel.live.status_label.text

    wait_until(lambda: not logic.live.is_feeding and logic.player.forecast.status == "lost", 60)
    assert "lost (no_frames)" in panel.live.status_label.text
    assert not logic.nodes["player/view0/gtv"].GetDisplayVisibility()
    assert logic.nodes["player/plot/table1"].GetNumberOfRows() > 2

    click_button(panel, "Stop")
    wait_for_refresh(panel)
    assert panel.live.status.state == "ready" and len(logic.player.time_s) == 150
    (recording_path,) = panel.fractions.fields["paths"].get_value()
    assert Path(recording_path).is_relative_to(tmp_path / "record")


def test_port_in_use_is_reported(case_panel):
    with socket.create_server(("127.0.0.1", 0)) as other_server:
        case_panel.live.fields["port"].set_value(other_server.getsockname()[1])
        click_button(case_panel, "Start")
        wait_until(lambda: not case_panel.logic.live.is_running, 120)
    wait_for_refresh(case_panel)
    assert "`port`" in case_panel.message.text
    assert case_panel.live.status.state == "ready" and case_panel.logic.player is not None
