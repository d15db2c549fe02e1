"""`Tracker.update` on whole frames of the phantom, against the simulator's ground truth."""

from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from scipy import ndimage

from TumorForecastLib import Case, ImagerChoice, InputError, Simulation
from TumorForecastLib.evaluation.evaluator import track_sequences
from TumorForecastLib.evaluation.scenarios import create_crop_simulator
from TumorForecastLib.geometry.presets import create_preset_imager
from TumorForecastLib.imaging.exact import StaticProjector
from TumorForecastLib.io import images
from TumorForecastLib.io.projections.recording import open_stack
from TumorForecastLib.simulation.sequence import SequenceConditions
from TumorForecastLib.simulation.virtual_patient import Chest, VirtualPatient
from TumorForecastLib.storage import results
from TumorForecastLib.tracking import straight_edges
from TumorForecastLib.tracking.tracker import Tracker

CENTRE = np.s_[95, 127]
"""The row and column of the planned tumour."""


@pytest.fixture(scope="module")
def tracker(finished_case):
    return Case(finished_case, "cpu").tracker()


@pytest.fixture(scope="module")
def frames(finished_case):
    stack = open_stack(finished_case / "drr/view1.nrrd")
    return np.array([stack.read_pixels(index) for index in range(60)])


@pytest.fixture(scope="module")
def truth_mm(finished_case):
    return results.read_truth(Case(finished_case, "cpu").folder).positions_mm


def track_frames(tracker, frames, times_s=None):
    tracker.reset()
    times_s = np.arange(len(frames)) / 5 if times_s is None else times_s
    return [tracker.update([frame], time_s) for frame, time_s in zip(frames, times_s, strict=True)]


def get_positions_mm(forecasts):
    return np.array([forecast.positions_mm for forecast in forecasts])


def compute_in_plane_errors_mm(forecasts, truth_mm):
    return np.linalg.norm(
        (get_positions_mm(forecasts)[:, 0] - truth_mm[: len(forecasts)])[:, ::2], axis=1
    )


def set_pixels(frames, index, value):
    frames = frames.copy()
    frames[:, *index] = value
    return frames


def test_tracker_warms_up_and_follows_the_tumour(tracker, frames, truth_mm):
    forecasts = track_frames(tracker, frames)
    positions_mm = get_positions_mm(forecasts)
    assert [item.status for item in forecasts] == ["warming"] * 15 + ["ok"] * 45
    assert {item.reason for item in forecasts} == {""}
    assert np.abs(positions_mm[15:, 0] - truth_mm[15:60])[:, [0, 2]].mean() < 0.3
    last_position_error_mm = np.abs(truth_mm[17:62] - truth_mm[15:60])[:, 2].mean()
    assert (
        np.abs(positions_mm[15:, 2] - truth_mm[17:62])[:, 2].mean() < 0.6 * last_position_error_mm
    )
    variances_mm2 = np.diagonal(forecasts[-1].covariances_mm2[0])
    assert variances_mm2[1] > 5 * variances_mm2[[0, 2]].max(), "one view does not observe depth"


def test_forecasts_are_causal_and_independent_of_the_intensity_scale(
    tracker, frames, finished_case
):
    expected_mm = get_positions_mm(track_frames(tracker, frames[:30]))
    other_future = track_frames(tracker, [*frames[:20], *frames[:5]])
    assert np.array_equal(get_positions_mm(other_future)[:20], expected_mm[:20])
    scaled = track_frames(tracker, frames[:30] / 7000)
    assert get_positions_mm(scaled) == pytest.approx(expected_mm, abs=0.01)
    logarithmic = track_frames(
        Tracker(tracker.method, line_integrals=True), 4000 - 400 * np.log(frames[:30])
    )
    assert get_positions_mm(logarithmic)[:, 0] == pytest.approx(expected_mm[:, 0], abs=0.15)


def test_prepare_runs_the_rarest_kernel_and_keeps_no_state(tracker, frames, monkeypatch):
    expected_mm = get_positions_mm(track_frames(tracker, frames[:3]))
    kernel = Mock(wraps=straight_edges._write_bin_means)
    monkeypatch.setattr(straight_edges, "_write_bin_means", kernel)
    tracker.reset()
    tracker.prepare()
    assert kernel.called
    forecasts = [tracker.update(frame, index / 5) for index, frame in enumerate(frames[:3])]
    assert np.array_equal(get_positions_mm(forecasts), expected_mm)


def test_dropped_frames_are_interpolated(tracker, frames, truth_mm):
    indices = np.flatnonzero(np.arange(60) % 7 != 3)
    forecasts = track_frames(tracker, frames[indices], 1e5 + indices / 5)
    assert forecasts[-1].status == "ok"
    assert np.abs(get_positions_mm(forecasts)[:, 0, 2] - truth_mm[indices, 2]).mean() < 0.4


OBSTRUCTIONS = {
    "dead rows": lambda frames: set_pixels(frames, np.s_[94:96, :], 0),
    "dead band": lambda frames: set_pixels(frames, np.s_[:, 132:138], 0),
    "stuck band": lambda frames: set_pixels(frames, np.s_[:, 132:138], 1e6),
    "weak column": lambda frames: frames * np.where(np.arange(256) == 122, 0.7, 1),
    "hot pixel": lambda frames: set_pixels(frames, CENTRE, 65535),
    "NaN pixel": lambda frames: set_pixels(frames, CENTRE, np.nan),
    "infinite pixel": lambda frames: set_pixels(frames, CENTRE, np.inf),
    "collimator": lambda frames: frames * np.where(np.arange(256) > 146, 0.02, 1),
    "rail": lambda frames: frames * np.where(np.abs(np.arange(256) - 115) < 12, 0.6, 1),
}


@pytest.mark.parametrize("slope", [0, 0.04, -0.7])
def test_hollow_rail_on_the_tumour_outline_does_not_bias_the_position(tracker, frames, slope):
    rows, columns = np.indices(frames.shape[1:]) - np.array(CENTRE)[:, None, None]
    depth_px = 10 - np.abs(columns + slope * rows - 17)
    rail = 0.6 * (np.clip(depth_px, 0, 1) - 0.5 * np.clip(depth_px - 3, 0, 1))
    scatter = frames[0][CENTRE]
    clean, obstructed = (
        get_positions_mm(track_frames(tracker, primary + scatter))[3:, 0]
        for primary in (frames[:10], frames[:10] * np.exp(-rail))
    )
    assert np.abs(obstructed - clean).max() < 0.3


@pytest.mark.parametrize("obstruction", OBSTRUCTIONS)
def test_visible_tumour_is_tracked_through_an_obstruction(tracker, frames, truth_mm, obstruction):
    forecasts = track_frames(tracker, OBSTRUCTIONS[obstruction](frames[:25]))
    assert {item.status for item in forecasts[15:]} == {"ok"}
    assert compute_in_plane_errors_mm(forecasts, truth_mm).mean() < 0.5


FAULTS = {
    "blank": lambda frames: np.zeros_like(frames),
    "beam off": lambda frames: np.random.default_rng(0).poisson(20, frames.shape),
    "frozen": lambda frames: frames[[0] * len(frames)],
    "saturated": lambda frames: np.minimum(frames, np.percentile(frames[:, 64:128, 96:160], 20)),
    "upside down": lambda frames: frames[:, ::-1],
    "mirrored": lambda frames: frames[:, :, ::-1],
    "inverted": lambda frames: 1 / frames,
    "out of the crop": lambda frames: np.roll(frames, 60, 1),
    "NaN": lambda frames: frames * np.nan,
    "behind a thick strip": lambda frames: (
        frames * np.where(np.abs(np.arange(256) - CENTRE[1]) < 24, 0.02, 1)
        + 0.2 * frames[0][CENTRE]
    ),
    "hidden": lambda frames: set_pixels(frames, np.s_[:, 108:148], 0.03 * frames[0][CENTRE]),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_wrong_frames_are_lost_and_tracking_recovers_in_one_second(
    tracker, frames, truth_mm, fault
):
    forecasts = track_frames(tracker, [*frames[:25], *FAULTS[fault](frames[25:35]), *frames[35:42]])
    assert all(item.status == "lost" and item.reason for item in forecasts[26:35])
    assert np.isfinite(get_positions_mm(forecasts)).all()
    assert {item.status for item in forecasts[39:]} == {"ok"}
    assert compute_in_plane_errors_mm(forecasts, truth_mm)[39:].max() < 1


def test_alternating_stale_frames_are_lost(tracker, frames):
    forecasts = track_frames(tracker, [*frames[:25], *frames[[10, 18] * 4]])
    assert {item.reason for item in forecasts[25:]} == {"stale_frame"}


def test_breath_hold_with_detector_noise_is_ok(tracker, frames, truth_mm):
    noisy = np.random.default_rng(0).poisson(10 * frames[np.minimum(np.arange(45), 20)])
    forecasts = track_frames(tracker, noisy)
    assert {item.status for item in forecasts[15:]} == {"ok"}
    assert forecasts[-1].positions_mm[-1, 2] == pytest.approx(truth_mm[20, 2], abs=1.5)


def test_absent_tumour_is_lost(tracker):
    context = tracker.context
    midp = context.model.midp
    is_tumour = ndimage.binary_dilation(context.lesion.mask.array, np.ones((3, 3, 3)))
    erased = replace(
        context.model,
        midp=replace(midp, array=np.where(is_tumour, -840, midp.array).astype(np.int16)),
    )
    conditions = SequenceConditions(is_noisy=True, duration_s=5)
    sequence = create_crop_simulator(replace(context, model=erased)).simulate(
        conditions, np.random.default_rng(0)
    )
    (errors,) = track_sequences(tracker, [sequence])
    assert errors.is_lost.all()
    assert "tumour_not_visible" in errors.lost_reasons


def test_another_patient_is_lost(tracker, data):
    frames = []
    for index, path in enumerate(sorted(data.glob("anatomies/*.nrrd"))[:6]):
        other = VirtualPatient.create(
            Chest.from_ct(images.read_volume(path)), np.random.default_rng(index), 9, 10
        )
        view = create_preset_imager("ap", other.gtv.get_points_mm().mean(0)).views[0]
        drr = StaticProjector(other.midp, view, torch.device("cpu")).project_shifted(
            np.zeros((1, 3))
        )
        frames.append(np.exp(-drr[0].numpy()))
    assert {item.status for item in track_frames(tracker, frames)} == {"lost"}


def test_repeated_time_and_wrong_size_raise_input_error(tracker, frames):
    with pytest.raises(InputError, match="Time must go forwards"):
        track_frames(tracker, frames[:2], [1, 1])
    with pytest.raises(InputError, match="192 x 256 pixels"):
        track_frames(tracker, [frames[0].T])


def test_batch_gives_the_results_of_single_sequences(tracker):
    simulator = create_crop_simulator(tracker.context)
    sequences = [
        simulator.simulate(
            SequenceConditions("natural", True, True, duration_s=duration_s),
            np.random.default_rng(duration_s),
        )
        for duration_s in (4, 5, 6)
    ]
    for sequence, errors in zip(sequences, track_sequences(tracker, sequences), strict=True):
        (expected,) = track_sequences(tracker, [sequence])
        assert errors.residuals_mm == pytest.approx(expected.residuals_mm, abs=0.02)


def test_two_views_measure_the_shift_in_depth_at_any_frame_rate(case):
    case.simulate(ImagerChoice("oblique", 20, (-60, 10, 0), 12), Simulation(frames=1))
    tracker = case.tracker("starter")
    simulator = create_crop_simulator(tracker.context)
    rng = np.random.default_rng(0)
    conditions = SequenceConditions(is_treatment_day=True, is_noisy=True, duration_s=4)
    sequences = [simulator.simulate(conditions, rng) for _ in range(4)]
    residuals_mm = np.array(
        [errors.residuals_mm[:, 0] for errors in track_sequences(tracker, sequences)]
    )
    assert np.linalg.norm(residuals_mm, axis=-1).mean() < 0.6
    assert np.mean([np.linalg.norm(item.baseline_shift_mm) for item in sequences]) > 1.5
