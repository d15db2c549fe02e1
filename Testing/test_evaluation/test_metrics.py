import numpy as np
import pytest
from scipy import stats

from TumorForecastLib.evaluation.metrics import (
    SequenceErrors,
    compute_confidence_interval,
    summarise_errors,
)
from TumorForecastLib.reporting.summaries import format_baseline_wins

DEPTH_AXIS = np.array([0.0, 1.0, 0.0])


def test_errors_are_distances_split_into_plane_and_depth():
    residuals_mm = np.tile(np.arange(6)[:, None] * (0.3, 0.4, 0), (2, 1, 1))
    metrics = summarise_errors([SequenceErrors(residuals_mm, np.array([False, True]))], DEPTH_AXIS)
    assert (metrics["ade_mm"], metrics["fde_mm"]) == (1.5, 2.5)
    assert (metrics["ade_in_plane_mm"], metrics["ade_depth_mm"]) == (0.9, 1.2)
    assert metrics["within_2mm_by_horizon_percent"][:4] == [50] * 4, "a lost frame is a miss"


def test_calibrated_region_covers_95_percent():
    residuals_mm = np.random.default_rng(0).normal(size=(4000, 6, 3)) * (1, 5, 1)
    stated = np.broadcast_to(np.diag([1.0, 25, 1]), (4000, 6, 3, 3))
    metrics = summarise_errors(
        [SequenceErrors(residuals_mm, np.zeros(4000, bool), stated)], DEPTH_AXIS
    )
    assert metrics["coverage_percent"] == pytest.approx(95, abs=0.5)
    assert metrics["region_radius_mm"] == pytest.approx(stats.chi2.ppf(0.95, 3) ** 0.5, abs=1e-3)


def test_confidence_interval_matches_scipy():
    values = [1.0, 2.5, 2.0, 4.0]
    assert compute_confidence_interval(values) == pytest.approx(
        stats.ttest_1samp(values, 0).confidence_interval()
    )


def test_baseline_win_is_reported_only_outside_its_interval():
    def create_scenario(network_mm, baseline_mm, interval_mm):
        pairs = {"network": network_mm, "template_ridge": baseline_mm}.items()
        errors = {k: SequenceErrors(np.full((1, 6, 3), mm), np.zeros(1, bool)) for k, mm in pairs}
        methods = {k: summarise_errors([e], DEPTH_AXIS) for k, e in errors.items()}
        return {"methods": methods, "gain_over_rival_ci95_mm": interval_mm}

    scenarios = {
        "won": create_scenario(1, 2, [1, 2]),
        "level": create_scenario(2, 1, [-4, 1]),
        "lost": create_scenario(2, 1, [-2, -1]),
    }
    (sentence,) = format_baseline_wins({"scenarios": scenarios})
    assert "'lost'" in sentence
