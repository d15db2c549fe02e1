"""Cases of earlier releases open with every step done. The archives are never regenerated."""

import numpy as np
import pytest
from support import ROOT, extract_archive
from support.cases import get_states

from TumorForecastLib import Case, Simulation
from TumorForecastLib.io.forecast_table import read_forecasts
from TumorForecastLib.io.projections.recording import open_recording
from TumorForecastLib.storage import results

ARCHIVES = sorted((ROOT / "Testing/stored").glob("format-*.tar.xz"))


@pytest.fixture(params=ARCHIVES, ids=lambda path: path.name)
def stored(request, tmp_path):
    return extract_archive(request.param, tmp_path)


def test_stored_case_reproduces_its_forecasts(stored):
    case = Case(stored / "case", "cpu")
    assert set(get_states(case).values()) == {"done"}
    expected = read_forecasts(case.folder / "forecast.csv")
    tracker = case.tracker()
    network_alone = tracker.clone(tracker.method.unrefined)
    recording = open_recording([case.folder / "drr/view1.nrrd"], tracker.context.imager)
    forecasts = [network_alone.process_frames(frames) for frames in recording]
    assert [f.status for f in forecasts] == [f.status for f in expected]
    assert np.array([f.positions_mm for f in forecasts]) == pytest.approx(
        np.array([f.positions_mm for f in expected]), abs=0.01
    )
    refined = case.forecast(case.folder / "drr/view1.nrrd")
    assert [f.status for f in refined] == [f.status for f in expected]
    truth_mm = results.read_truth(case.folder).positions_mm[: len(refined)]
    assert np.abs(np.array([f.positions_mm[0] for f in refined]) - truth_mm)[:, ::2].mean() < 0.25
    assert "latency of 0.6 s" in case.report(0.6).read_text(encoding="utf-8")


def test_stored_case_reuses_its_results_and_keeps_outdated_files(cli, stored):
    case = Case(stored / "case", "cpu")
    expected = case.folder.read_records()
    (case.folder / "outdated").mkdir()
    (case.folder / "outdated/model.safetensors").write_text("earlier")
    case.model()
    case.forecast()
    assert case.folder.read_records() == expected
    case.simulate("ap", Simulation(frames=1))
    case.restore(next(entry.id for entry in case.history() if entry.step == "network"))
    assert case.folder.read_records() == expected
    assert "outdated/ holds" in cli("history", case.folder.path, "--clear")[1]
    assert (case.folder / "outdated/model.safetensors").read_text() == "earlier"
