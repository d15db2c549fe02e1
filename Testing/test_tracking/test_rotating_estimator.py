"""The estimator on the rays of analytic paths."""

import numpy as np
import pytest

from TumorForecastLib.core.forecast import CHI2_95
from TumorForecastLib.geometry.presets import create_preset_imager
from TumorForecastLib.tracking.measurement import Measurement, SetupState
from TumorForecastLib.tracking.prior import MotionPrior
from TumorForecastLib.tracking.rotating_estimator import RotatingStateEstimator

ROTATING_VIEW = create_preset_imager("truebeam", (40, 0, -30)).rotating_view
BASELINE_MM = np.array([3.0, -4, 2])
TIME_S = np.arange(150) / 5


def create_estimator():
    no_motion = np.zeros((1, 9, 3))
    return RotatingStateEstimator(
        np.zeros(3), MotionPrior(no_motion, no_motion, 9 * np.eye(3)), True
    )


def follow_path(estimator, time_s, angles_deg, baseline_mm):
    """Return the 3D error and the chi-square of each estimate of a loop with hysteresis."""
    rng = np.random.default_rng(0)
    phase = 2 * np.pi * time_s / 4
    path_mm = baseline_mm + np.outer(np.sin(phase), [1, -2, 7]) + np.outer(np.cos(phase), [0, 1, 0])
    results = []
    for frame_s, angle_deg, point_mm in zip(time_s, angles_deg, path_mm, strict=True):
        view = ROTATING_VIEW.create_view(angle_deg)
        measurement = Measurement(view, rng.normal(view.project(point_mm), 1), np.eye(2))
        estimate = estimator.estimate([measurement], None, frame_s)
        error_mm = estimate.offset_mm - point_mm
        chi2 = error_mm @ np.linalg.solve(estimate.covariance_mm2, error_mm)
        results.append((np.linalg.norm(error_mm), chi2))
    return np.transpose(results)


def test_depth_is_learned_within_a_quarter_turn():
    errors_mm, chi2 = follow_path(create_estimator(), TIME_S, 6 * TIME_S, BASELINE_MM)
    assert errors_mm[0] > 3
    assert errors_mm[75:].mean() < 0.5
    assert np.mean(chi2 < CHI2_95) > 0.92


def test_stationary_gantry_does_not_claim_to_know_the_depth():
    errors_mm, chi2 = follow_path(create_estimator(), TIME_S, 0 * TIME_S, BASELINE_MM)
    assert errors_mm[75:].mean() > 2
    assert np.mean(chi2 < CHI2_95) > 0.92


def test_recorded_couch_shift_carries_the_baseline_into_a_stationary_field():
    estimator = create_estimator()
    estimator.update_setup(SetupState(0, (100, 0, 0)))
    follow_path(estimator, TIME_S, 6 * TIME_S, BASELINE_MM)
    estimator.update_setup(SetupState(1, (97, 4, -8)))
    shifted_mm = BASELINE_MM + np.array([-3, 4, -8])
    errors_mm, _ = follow_path(estimator, TIME_S + 200, 0 * TIME_S, shifted_mm)
    assert errors_mm.mean() < 0.6


@pytest.mark.parametrize("shift_mm", [(0, 0, 0), (0, 5, 0), (-3, 4, -2)])
def test_unrecorded_couch_shift_stays_in_the_region_and_is_learned(shift_mm):
    estimator = create_estimator()
    estimator.update_setup(SetupState(0))
    follow_path(estimator, TIME_S, 6 * TIME_S, BASELINE_MM)
    estimator.update_setup(SetupState(1))
    errors_mm, chi2 = follow_path(estimator, TIME_S + 200, 6 * TIME_S, BASELINE_MM + shift_mm)
    assert np.mean((errors_mm[15:] > 2) & (chi2[15:] > CHI2_95)) == 0
    assert errors_mm[50:].mean() < 0.6
