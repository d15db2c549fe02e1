"""The demo is `run` on the phantom. The fixture `finished_case` covers the rest of `run`."""

import numpy as np
import pytest

from TumorForecastLib import Case, Evaluation, InputError, Training
from TumorForecastLib.simulation import phantom


def test_demo_runs_the_pipeline_on_the_phantom(tmp_path, monkeypatch):
    calls = []

    def build_model(self, ct4d, gtv, **settings):
        calls.append(settings)
        self.model(ct4d, gtv)

    monkeypatch.setattr(Case, "run", build_model)
    monkeypatch.setattr(
        "TumorForecastLib.case.record_demo_fraction", lambda _: calls.append("fraction")
    )
    case = Case(tmp_path / "demo", "cpu")
    case.demo(Training(steps=20), Evaluation(1))
    assert calls == [{"training": Training(steps=20), "evaluation": Evaluation(1)}, "fraction"]
    centre_mm = np.array([phantom.TUMOUR_CENTRE_MM])
    motion = phantom.AnalyticMotion()
    expected_mm = np.vstack([motion.move_points_mm(centre_mm, index / 10) for index in range(10)])
    assert case.get_trajectory_mm() == pytest.approx(expected_mm, abs=1)


def test_demo_refuses_a_patient_case(case):
    with pytest.raises(InputError, match="holds a patient's case"):
        case.demo()
