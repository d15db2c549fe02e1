from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from support.dose_coverage import compute_coverage_percent

from TumorForecastLib.core.planning import Planning
from TumorForecastLib.core.volume import Grid, Volume
from TumorForecastLib.evaluation import margins
from TumorForecastLib.evaluation.conclusion import compare_strategies
from TumorForecastLib.evaluation.metrics import SequenceErrors, summarise_errors
from TumorForecastLib.evaluation.ptv import TargetAnatomy
from TumorForecastLib.evaluation.residual_motion import simulate_residual_motion
from TumorForecastLib.evaluation.strategies import compute_strategies
from TumorForecastLib.evaluation.tracker_error import TrackerError
from TumorForecastLib.geometry.expansion import compute_voxel_centres_mm
from TumorForecastLib.motion.cycle import BreathingCycle
from TumorForecastLib.simulation.fraction_paths import (
    MATCH_STEP_COUNT,
    FractionPaths,
    simulate_fraction_paths,
)

SI = np.array([0.0, 0.0, 1.0])
AP = np.array([0.0, 1.0, 0.0])
LEVELS = np.cos(np.linspace(0, 2 * np.pi, 10, endpoint=False)) / 2
TRAJECTORY_MM = np.outer(LEVELS, [1, 3, -15])
PLANNING = Planning(fraction_minutes=3, drift_mm=4)
TRACKER = TrackerError(AP, np.zeros(3), 20, np.full(3, 0.3), np.zeros(3), 0, False)
EXACT_TRACKER = replace(TRACKER, depth_axis=np.zeros(3), noise_sd_mm=np.zeros(3))


@pytest.fixture(scope="module")
def anatomy():
    """A sphere of radius 10 mm, with lung from 1 mm left of its centre, and tissue elsewhere."""
    grid = Grid.from_bounds([-48] * 3, [48] * 3, 2)
    points_mm = compute_voxel_centres_mm(grid)
    gtv = np.linalg.norm(points_mm, axis=-1) <= 10
    itv = np.any([np.linalg.norm(points_mm - mm, axis=-1) <= 10 for mm in TRAJECTORY_MM], 0)
    is_lung = (points_mm[..., 0] > 0) & (np.abs(points_mm).max(-1) < 42) & ~gtv
    return TargetAnatomy(*(Volume(a, grid) for a in (-800 * is_lung, gtv, itv)))


def simulate_motions(seed, count=100):
    model = SimpleNamespace(cycle=BreathingCycle(LEVELS))
    lesion = SimpleNamespace(trajectory_mm=TRAJECTORY_MM, centroid_mm=np.zeros(3))
    rng = np.random.default_rng(seed)
    paths = simulate_fraction_paths(model, lesion, PLANNING, None, count, rng)
    return simulate_residual_motion(paths, TRACKER, 0.4, PLANNING.gating_window_mm, rng)


@pytest.fixture(scope="module")
def strategies(anatomy):
    amplitude_mm = np.ptp(TRAJECTORY_MM, axis=0)
    rng = np.random.default_rng(0)
    return compute_strategies(simulate_motions(0), TRACKER, anatomy, amplitude_mm, PLANNING, rng)


def create_sine_paths(drift_mm=(0, 0, 0)):
    """SI motion of 20 mm peak to peak, which steps by `drift_mm` after the match."""
    time_s = np.arange(1000) * 0.2
    offsets_mm = np.outer(10 * np.sin(2 * np.pi * time_s / 3.77), SI)
    offsets_mm[MATCH_STEP_COUNT:] += drift_mm
    return FractionPaths(offsets_mm[None], -SI)


def create_metrics(means_mm, depth_axis):
    sequences = [SequenceErrors(np.tile(mm, (2, 6, 1)), np.zeros(2, bool)) for mm in means_mm]
    methods = {"network": summarise_errors(sequences, depth_axis)}
    scenario = {"sequences": len(means_mm), "methods": methods}
    return {"depth_axis": depth_axis.tolist(), "scenarios": {"treatment-irregular": scenario}}


@pytest.mark.parametrize(
    ("systematic_mm", "random_mm", "expected_mm"), [(2.1, 3.3, 7.6), (4.1, 3.8, 12.9)]
)
def test_recipe_matches_published_margins_in_water(systematic_mm, random_mm, expected_mm):
    """Table 1 of doi 10.1016/j.phro.2019.02.005, which uses the recipe's linear approximation."""
    planning = Planning(isodose_percent=95, penumbra_mm=3.2)
    margin_mm = margins.compute_margin_mm(systematic_mm, random_mm, planning)
    assert margin_mm == pytest.approx(expected_mm, abs=0.3)


@pytest.mark.parametrize(("isodose_percent", "expected"), [(95, 1.64), (80, 0.84), (50, 0)])
def test_isodose_factor_has_published_value(isodose_percent, expected):
    assert margins.compute_isodose_factor(isodose_percent) == pytest.approx(expected, abs=0.005)


def test_random_setup_error_of_single_fraction_is_systematic():
    planning = Planning(
        delineation_mm=2, setup_systematic_mm=1, setup_random_mm=2, fraction_count=1
    )
    assert margins.combine_errors(4, 3, planning) == pytest.approx((5, 3))


def test_margins_cover_nine_in_ten_new_patients(strategies):
    for key, motion in simulate_motions(1).items():
        coverage_percent = compute_coverage_percent(
            motion,
            np.subtract(strategies[key].margin_mm, strategies[key].envelope_mm),
            PLANNING,
            TRACKER.compute_bias_sd_mm() * (key in ("gating", "tracking")),
            TRAJECTORY_MM * (key == "itv"),
        )
        # An ITV encloses positions that need only part of the dose, so it covers more.
        assert 86 < coverage_percent < (100 if key == "itv" else 96), key


def test_intervals_contain_estimates_and_volumes_are_ordered(strategies):
    for values in strategies.values():
        assert np.all(
            np.diff([values.margin_ci95_mm[0], values.margin_mm, values.margin_ci95_mm[1]], axis=0)
            >= 0
        )
        assert values.ptv_ci95_ml[0] < values.ptv_ml < values.ptv_ci95_ml[1]
    assert sorted(strategies, key=lambda key: -strategies[key].ptv_ml)[:2] == ["itv", "midp"]


def test_ptv_and_lung_have_analytic_volumes(anatomy):
    ptv_ml, lung_ml = anatomy.measure_ptv_ml("midp", np.full(3, 6.0))
    assert ptv_ml == pytest.approx(4 / 3 * np.pi * 1.6**3, rel=0.05)
    slab_ml = 0.1 * np.pi * (1.6**2 - 1)
    assert lung_ml == pytest.approx((ptv_ml - anatomy.gtv.volume_ml) / 2 - slab_ml, rel=0.05)


def test_sine_has_analytic_residual_motion():
    rng = np.random.default_rng(0)
    motions = simulate_residual_motion(create_sine_paths(), EXACT_TRACKER, 0.3, 5, rng)
    sd_mm = {key: np.sqrt(motion.compute_moments()[1][0, 2]) for key, motion in motions.items()}
    assert sd_mm["midp"] == pytest.approx(10 / np.sqrt(2), rel=0.01)
    assert sd_mm["tracking"] < 0.05
    # The gate is centred on the 15th percentile, and extends beyond end-exhale.
    half_width_rad = np.arccos(np.cos(0.15 * np.pi) - 0.25)
    gating = motions["gating"]
    assert gating.is_beam_on.mean() == pytest.approx(half_width_rad / np.pi, abs=0.02)
    assert gating.offset_mm[2] == pytest.approx(10 * np.sinc(half_width_rad / np.pi), abs=0.2)


def test_one_view_does_not_follow_drift_in_depth():
    paths = create_sine_paths(drift_mm=(1, 2, 3))
    tracker = replace(EXACT_TRACKER, depth_axis=AP)
    motions = simulate_residual_motion(paths, tracker, 0.4, 5, np.random.default_rng(0))
    assert motions["midp"].compute_moments()[0][0] == pytest.approx([1, 2, 3], abs=0.2)
    assert motions["tracking"].compute_moments()[0][0] == pytest.approx([0, 2, 0], abs=0.1)


def test_measured_forecast_error_is_lower_limit():
    tracker = replace(EXACT_TRACKER, min_forecast_sd_mm=3 * SI)
    motions = simulate_residual_motion(create_sine_paths(), tracker, 0, 5, np.random.default_rng(0))
    assert motions["tracking"].errors_mm.std(1)[0] == pytest.approx([0, 0, 3], abs=0.2)


@pytest.mark.parametrize("angle_deg", [0, 30, 90, 135])
def test_bias_in_depth_is_projected_out_or_bounded_in_format_1(angle_deg):
    sine, cosine = np.sin(np.radians(angle_deg)), np.cos(np.radians(angle_deg))
    depth = np.array([-sine, cosine, 0])
    horizontal = np.array([cosine, sine, 0])
    metrics = create_metrics(
        [5 * depth + 2 * horizontal + SI, -3 * depth - 2 * horizontal - SI], depth
    )
    exact = TrackerError.from_metrics(metrics, 0.4)
    assert exact.compute_bias_sd_mm() == pytest.approx(np.abs(2 * horizontal + SI), abs=1e-3)
    del metrics["scenarios"]["treatment-irregular"]["methods"]["network"][
        "systematic_visible_by_horizon_mm"
    ]
    bound = TrackerError.from_metrics(metrics, 0.4)
    assert not exact.is_upper_bound and bound.is_upper_bound == (angle_deg % 90 != 0)
    assert np.all(bound.bias_sd_mm > exact.bias_sd_mm - 1e-3)


def test_bias_below_minimum_does_not_depend_on_sample():
    for seed in range(3):
        means_mm = np.random.default_rng(seed).normal(0, 0.2, (4, 3))
        tracker = TrackerError.from_metrics(create_metrics(means_mm, AP), 0.4)
        assert tracker.compute_bias_sd_mm(1.96) == pytest.approx([0.5, 0, 0.5])


@pytest.mark.parametrize(
    ("tracking_ml", "changes", "expected", "expected_text"),
    [
        ((20, 29.9), {}, "tracking_smaller", "takes real frames"),
        ((20, 30.1), {}, "equal", "intervals overlap: MidP and tracking"),
        ((35, 36), {}, "tracking_larger", "No two intervals overlap"),
        ((20, 21), {"lost_percent": 11}, "tracking_unreliable", "lost in 11 % of the frames"),
        ((20, 21), {"is_upper_bound": True}, "tracking_smaller", "With the ITV it is 42.0 mL"),
        ((35, 36), {"is_upper_bound": True}, "undecided", "upper bound"),
    ],
)
def test_conclusion_follows_intervals(strategies, tracking_ml, changes, expected, expected_text):
    intervals_ml = {"itv": (40, 44), "midp": (30, 34), "tracking": tracking_ml}
    compared = {
        key: replace(strategies[key], ptv_ml=np.mean(interval_ml), ptv_ci95_ml=interval_ml)
        for key, interval_ml in intervals_ml.items()
    }
    conclusion, explanation = compare_strategies(compared, replace(TRACKER, **changes))
    assert conclusion == expected and expected_text in explanation


def test_breath_hold_replaces_itv_and_midp():
    levels = np.array([0, 0.5, -0.5])
    model = SimpleNamespace(cycle=BreathingCycle(levels, is_breath_hold=True))
    lesion = SimpleNamespace(trajectory_mm=np.outer(levels, -10 * SI), centroid_mm=np.zeros(3))
    rng = np.random.default_rng(0)
    paths = simulate_fraction_paths(model, lesion, PLANNING, None, 10, rng)
    motions = simulate_residual_motion(paths, TRACKER, 0.4, 3, rng)
    assert list(motions) == ["breath_hold", "gating", "tracking"]
    sd_mm = [np.sqrt(motion.compute_moments()[1][:, 2].mean()) for motion in motions.values()]
    assert 3 > sd_mm[0] > sd_mm[1] > sd_mm[2]
