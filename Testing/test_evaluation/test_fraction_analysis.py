"""The analysis of a track, on paths whose answers are known in closed form."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from TumorForecastLib import InputError
from TumorForecastLib.core.volume import Grid, Volume
from TumorForecastLib.evaluation.fractions import coverage, motion
from TumorForecastLib.evaluation.fractions.commissioning import PhantomTruth, commission_track
from TumorForecastLib.evaluation.fractions.timeline import Timeline
from TumorForecastLib.geometry.expansion import compute_voxel_centres_mm
from TumorForecastLib.simulation.breathing import generate_natural_signal

TIME_S = np.arange(600) / 5
TOLERANCE_MM = (1.0, 1.0, 2.0)
GRID = Grid.from_bounds([-24] * 3, [24] * 3, 1.5)


def create_timeline(time_s=TIME_S, beam_states=None, part_indices=None):
    beam_states = [None] * len(time_s) if beam_states is None else list(beam_states)
    part_indices = np.zeros(len(time_s)) if part_indices is None else part_indices
    return Timeline.create(time_s, beam_states, part_indices, np.full(len(time_s), np.nan))


def create_sphere(radius_mm):
    distances_mm = np.linalg.norm(compute_voxel_centres_mm(GRID), axis=-1)
    return Volume((distances_mm < radius_mm).astype(np.uint8), GRID)


def create_margin_ptv(margin_mm, path_mm=((0, 0, 0),)):
    return coverage.MarginPtv(
        "", create_sphere(8), np.broadcast_to(margin_mm, 3), np.array(path_mm)
    )


def summarise(timeline, offsets_mm, margin_mm, sd_mm=(0, 0, 0)):
    covariances_mm2 = np.tile(np.diag(np.square(sd_mm)), (len(offsets_mm), 1, 1))
    return coverage.summarise_coverage(
        timeline, offsets_mm, covariances_mm2, create_margin_ptv(margin_mm)
    )


def create_sine_mm(time_s=TIME_S, period_s=3.7):
    return np.sin(2 * np.pi * time_s / period_s)[:, None] * (0, 2, 10)


def test_coverage_is_the_probability_under_the_tracking_error():
    offsets_mm = np.tile([0.0, 4, 0], (len(TIME_S), 1))
    result = summarise(create_timeline(), offsets_mm, 5, sd_mm=(0, 1, 0))
    assert result.inside_percent == pytest.approx(84.1, abs=1.5)
    assert result.uniform_margin_mm == pytest.approx(4 + 1.645, abs=0.1)


def test_coverage_of_a_sine_is_its_arcsine():
    result = summarise(create_timeline(), create_sine_mm(period_s=np.pi) * (0, 0, 1), 7)
    assert result.inside_percent == pytest.approx(200 / np.pi * np.arcsin(0.7), abs=1)
    assert result.min_inside_percent == pytest.approx(200 / np.pi * np.arcsin(48**0.5 / 10), abs=1)
    assert result.min_inside_percent < result.inside_percent
    assert result.uniform_margin_mm == pytest.approx(10 * np.sin(0.95 * np.pi / 2), abs=0.05)


@given(st.integers(0, 2**16), st.floats(0, 1))
def test_lost_time_is_never_covered_and_the_margin_holds_the_goal(seed, lost_share):
    rng = np.random.default_rng(seed)
    offsets_mm = rng.normal(rng.normal(size=3), rng.uniform(0.1, 4, 3), (len(TIME_S), 3))
    is_lost = rng.random(len(TIME_S)) < lost_share**4
    offsets_mm[is_lost] = np.nan
    timeline = create_timeline()
    result = summarise(timeline, offsets_mm, 50)
    assert result.lost_percent == pytest.approx(100 * is_lost.mean(), abs=0.01)
    assert result.inside_percent == pytest.approx(100 - result.lost_percent, abs=0.02)
    assert (result.margin_mm is None) == (result.lost_percent > 5)
    if result.margin_mm:
        margin_mm = np.add(result.margin_mm, 0.001)
        assert 95 <= summarise(timeline, offsets_mm, margin_mm).inside_percent < 96


def test_coverage_weights_beam_on_time_and_counts_missing_frames_as_lost():
    # A CBCT at 15 Hz, then 20 s at 10 Hz outside, and 20 s at 2 Hz inside with 4 s missing.
    slow_s = np.delete(220 + np.arange(40) / 2, range(10, 18))
    time_s = np.concatenate([np.arange(150) / 15, 100 + np.arange(200) / 10, slow_s])
    timeline = create_timeline(time_s, [True if item >= 100 else None for item in time_s])
    result = summarise(timeline, (time_s < 200)[:, None] * (0.0, 0.0, 9.0), 5)
    assert len(timeline.segments) == 3
    assert (result.inside_percent, result.outside_percent, result.lost_percent) == (40, 50, 10)


@pytest.mark.parametrize(
    ("states", "record", "expected"),
    [
        ([None, None], "unrecorded", [True, True]),
        ([False, None], "unrecorded", [False, True]),
        ([False, True], "recorded", [False, True]),
        ([False, False], "off", [True, True]),
    ],
)
def test_beam_record(states, record, expected):
    timeline = create_timeline(TIME_S[:2], states)
    assert (timeline.beam_record, timeline.is_beam_on.tolist()) == (record, expected)


def test_structure_holds_a_sphere_up_to_the_difference_of_radii():
    ptv = coverage.StructurePtv("", create_sphere(8), create_sphere(15))
    directions = np.random.default_rng(0).normal(size=(40, 3))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    assert ptv.contains_gtv(6.5 * directions).mean() > 0.8
    assert not ptv.contains_gtv(7.5 * directions).any()


def test_itv_margin_follows_the_path():
    ptv = create_margin_ptv(4, [(0, 0, -6), (0, 0, 0), (0, 0, 3)])
    limits_mm = coverage.compute_axis_limits_mm(ptv)
    assert limits_mm == pytest.approx(np.array([(-4, 4), (-4, 4), (-10, 7)]), abs=0.11)
    mask = ptv.to_mask()
    assert mask.volume_ml == pytest.approx(np.pi * 12**2 * (4 / 3 * 12 + 9) / 1000, rel=0.06)
    assert mask.get_points_mm().mean(0) == pytest.approx((0, 0, -1.5), abs=0.3)


def test_period_and_drift_ignore_lost_frames_and_a_couch_shift():
    time_s = TIME_S[:300] + 100 * (TIME_S[:300] > 27)
    offsets_mm = create_sine_mm(time_s) + np.outer(time_s / 60, (1, 0, -3))
    offsets_mm += 6 * (time_s > 100)[:, None]
    timeline = create_timeline(time_s)
    assert motion.fit_drift_mm_per_min(timeline, offsets_mm) == pytest.approx((1, 0, -3), abs=0.3)
    offsets_mm[40:70] = np.nan
    assert motion.measure_period_s(timeline, offsets_mm) == pytest.approx(3.7, abs=0.03)


def test_unmeasurable_values_are_none():
    timeline = create_timeline()
    lost_mm = np.full((len(TIME_S), 3), np.nan)
    noise_mm = np.random.default_rng(0).normal(0, 0.2, lost_mm.shape)
    assert motion.measure_period_s(timeline, noise_mm) is None
    assert motion.fit_drift_mm_per_min(timeline, lost_mm) is None
    assert motion.compute_shift_mm(lost_mm) is None
    triggered = create_timeline(TIME_S[::15])
    assert motion.measure_period_s(triggered, create_sine_mm(TIME_S[::15])) is None


def test_holds_have_their_level_duration_and_stability():
    offsets_mm = create_sine_mm() * 0.6 + (0, 0, 20)
    for start_s, duration_s, level_mm, sag_mm in [(10, 20, -2, 0), (60, 30, 1.5, 2)]:
        is_held = (start_s <= TIME_S) & (start_s + duration_s > TIME_S)
        offsets_mm[is_held] = np.outer(
            level_mm + np.linspace(-0.5, 0.5, 5 * duration_s) * sag_mm, (0, 0, 1)
        )
    holds = motion.find_holds(create_timeline(), offsets_mm)
    assert [hold.start_s for hold in holds] == pytest.approx([10, 60], abs=0.5)
    assert [hold.duration_s for hold in holds] == pytest.approx([20, 30], abs=1)
    assert [hold.level_mm[2] for hold in holds] == pytest.approx([-2, 1.5], abs=0.05)
    assert [hold.stability_mm[2] for hold in holds] == pytest.approx([0, 1.8], abs=0.1)


@settings(max_examples=12)
@given(st.floats(-2e9, 2e9), st.floats(0, 100), st.sampled_from([1, 10]))
def test_clock_offset_is_found_despite_a_position_error(clock_s, start_s, stride):
    rng = np.random.default_rng(1)
    truth_s = np.arange(0, 170, 0.04)
    path_mm = generate_natural_signal(rng, 1, truth_s)[0][:, None] * (1, 3, 12)
    time_s = TIME_S[:300:stride]
    offsets_mm = np.column_stack([np.interp(time_s + start_s, truth_s, item) for item in path_mm.T])
    offsets_mm += rng.normal((1.5, 0, 0), 0.2, offsets_mm.shape)
    truth = PhantomTruth(truth_s + clock_s, path_mm, False)
    result = commission_track(time_s, offsets_mm, truth, TOLERANCE_MM)
    assert result.clock_offset_s == pytest.approx(clock_s + start_s, abs=0.02)
    assert result.mean_mm == pytest.approx((1.5, 0, 0), abs=0.12)
    assert result.sd_mm == pytest.approx((0.2,) * 3, abs=0.08)
    assert not (result.passed or result.is_offset_ambiguous)


def test_periodic_truth_takes_the_smallest_offset_and_lost_frames_fail():
    truth_s = np.arange(-30, 200, 0.05)
    truth = PhantomTruth(truth_s, create_sine_mm(truth_s - 0.63), False)
    offsets_mm = create_sine_mm()
    result = commission_track(TIME_S, offsets_mm, truth, TOLERANCE_MM)
    assert result.clock_offset_s == pytest.approx(0.63, abs=0.005)
    assert result.passed and result.is_offset_ambiguous
    offsets_mm[:60] = np.nan
    result = commission_track(TIME_S, offsets_mm, truth, TOLERANCE_MM)
    assert (result.lost_percent, result.passed) == (10, False)


def test_short_truth_raises_input_error():
    truth = PhantomTruth(TIME_S[:10], create_sine_mm()[:10], False)
    with pytest.raises(InputError, match="overlap by under 4 s"):
        commission_track(TIME_S, create_sine_mm(), truth, TOLERANCE_MM)
