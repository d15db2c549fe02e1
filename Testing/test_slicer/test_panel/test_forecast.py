"""Replay, the status line, CSV export and the report."""

import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import SimpleITK as sitk
from support.desktop import qt
from support.desktop.application import capture_commands, click_button

from TumorForecastLib.core.errors import InputError
from TumorForecastLib.scene.evaluation_options import is_evaluation_current
from TumorForecastLib.storage.planning import read_planning


def test_replays_keep_separate_csv_files_and_their_frame_rates(case_panel, case, tmp_path):
    panel = case_panel
    fields = panel.forecast.fields
    frames = sitk.GetArrayFromImage(sitk.ReadImage(case.folder / "drr/view1.nrrd"))[:30]
    sitk.WriteImage(sitk.GetImageFromArray(frames), tmp_path / "untimed.nrrd")
    truth_path = Path(shutil.copy(case.folder / "drr/truth.csv", tmp_path))
    click_button(panel, "Add files...", [str(tmp_path / "untimed.nrrd")], section=panel.forecast)
    assert "`frame_rate`" in click_button(panel, "Replay the recording")

    fields["frame_rate"].set_value(10)
    click_button(panel, "Replay the recording")
    first_path = Path(panel.logic.display.replay.out)
    first_text = first_path.read_text()
    assert panel.logic.player.time_s[20] == pytest.approx(2)

    fields["frame_rate"].set_value(5)
    fields["truth"].set_value(str(truth_path))
    assert "Against the truth" in click_button(panel, "Replay the recording")
    panel.forecast.playback.slider.setValue(25)
    assert "5.0 s: ok" in panel.forecast.playback.status_label.text
    assert panel.logic.nodes["player/view0/region"].GetDisplayVisibility()
    assert panel.logic.nodes["registration/midp"].GetParentTransformNode() is None
    assert first_path.read_text() == first_text != Path(panel.logic.display.replay.out).read_text()
    assert "is an input" in click_button(panel, "Export CSV...", truth_path)
    assert "is part of a case" in click_button(panel, "Export CSV...", first_path)


def test_export_csv_replaces_only_an_earlier_export(logic, case, tmp_path):
    logic.open_case(case.folder.path)
    (tmp_path / "notes.csv").write_text("a,b\n")
    for path, expected in (
        (case.folder / "trajectory.csv", "is part of a case"),
        (case.folder / "forecast.csv", "is part of a case"),
        (tmp_path / "notes.csv", "is not a forecast CSV. Give the CSV another file name"),
    ):
        contents = path.read_bytes()
        with pytest.raises(InputError, match=expected):
            logic.export_csv(path)
        assert path.read_bytes() == contents
    for _ in range(2):
        logic.export_csv(tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_bytes() == (case.folder / "forecast.csv").read_bytes()


@pytest.mark.parametrize(
    ("reason", "expected"),
    [("tumour_not_visible", "8.0 s: lost (tumour_not_visible)"), ("", "8.0 s: lost")],
)
def test_status_line_gives_the_reason_for_a_lost_frame(case_panel, reason, expected):
    forecasts = case_panel.logic.player.track.forecasts
    forecasts[40] = replace(forecasts[40], status="lost", reason=reason)
    case_panel.forecast.playback.slider.setValue(40)
    assert case_panel.forecast.playback.status_label.text == expected
    assert not case_panel.logic.nodes["player/ct/forecast"].GetDisplayVisibility()


def test_report_evaluates_again_only_after_a_setting_changed(slicer, case_panel, case, monkeypatch):
    panel = case_panel
    slicer.mrmlScene.Clear(0)
    click_button(panel, "Open case...", case.folder.path)
    evaluation = case.folder.require_record("evaluation")
    assert panel.report.fields["sequences"].get_value() == evaluation.settings["sequences"] == 2
    panel.report.fields["latency"].set_value(0.6)
    for name, value in (("label", "-Plan <2>"), ("isodose", 65), ("fraction_minutes", 1)):
        panel.report.fields[name].set_value(value)
    click_button(panel, "Report")
    _, planning = read_planning(case.folder)
    assert (planning.label, planning.isodose_percent) == ("-Plan <2>", 65)
    assert "Would tracking help GTV?" in panel.report.margins_label.text
    assert case.folder.require_record("evaluation") == evaluation
    assert qt.opened_paths.pop() == str(case.folder / "report.html")
    assert panel.logic.get_margins().settings["latency_s"] == 0.6

    panel.report.fields["sequences"].set_value(1)
    assert "--sequences=1" in capture_commands(monkeypatch, panel, "Report")[0]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, True),
        ({"sequences": 2, "seed": 0, "trace": None, "treatment": None, "device": "cpu"}, True),
        ({"seed": 1}, False),
        ({"detector": "noisy"}, False),
        ({"trace": "trace.csv"}, False),
        ({"treatment": "second"}, False),
        ({"checkpoint": "starter"}, False),
    ],
)
def test_evaluation_is_current_only_with_its_own_options(case, options, expected):
    assert is_evaluation_current(case.folder, options) == expected
