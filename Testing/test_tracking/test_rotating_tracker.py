"""A rotating view on whole frames of the rigidly moved phantom, whose truth is the translation."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from TumorForecastLib import InputError
from TumorForecastLib.core.frame import Frame
from TumorForecastLib.evaluation.evaluator import Evaluator
from TumorForecastLib.evaluation.rotating import score_rotations
from TumorForecastLib.geometry.presets import create_preset_imager
from TumorForecastLib.imaging.exact import StaticProjector
from TumorForecastLib.io.checkpoints import resolve_checkpoint_path
from TumorForecastLib.networks.checkpoint import Checkpoint
from TumorForecastLib.steps.trackers import create_tracker
from TumorForecastLib.tracking.context import TrackingContext
from TumorForecastLib.tracking.single_shot import locate_lesion

TIME_S = np.arange(45) / 5
ANGLES_DEG = 330 + 10 * TIME_S
SHIFTS_MM = np.array([2, -4, 1]) + np.outer(np.sin(2 * np.pi * TIME_S / 4), [0, 1, 4])


@pytest.fixture(scope="module")
def tracker(true_model, true_lesion):
    imager = create_preset_imager("truebeam", true_lesion.centroid_mm + 8, frame_rate_hz=1)
    panel = replace(imager.rotating_view.geometry, pixel_spacing_mm=(2, 2), detector_size=(96, 96))
    imager = replace(imager, rotating_view=replace(imager.rotating_view, geometry=panel))
    starter = Checkpoint.load(resolve_checkpoint_path("starter"), torch.device("cpu"))
    return create_tracker(starter, TrackingContext.create(true_model, true_lesion, imager))


def render_frame(tracker, index, rotating_view=None):
    context = tracker.context
    view = (rotating_view or context.imager.rotating_view).create_view(ANGLES_DEG[index])
    projector = StaticProjector(context.model.midp, view, context.model.device)
    counts = 1e4 * (-projector.project_shifted(SHIFTS_MM[index, None])[0]).exp().numpy()
    return Frame(counts, TIME_S[index], view)


@pytest.fixture(scope="module")
def frames(tracker):
    return [render_frame(tracker, index) for index in range(len(TIME_S))]


def track_frames(tracker, frames):
    tracker.reset()
    return [tracker.process_frames([frame]) for frame in frames]


def get_shifts_mm(tracker, forecasts):
    return (
        np.array([item.positions_mm[0] for item in forecasts]) - tracker.context.lesion.centroid_mm
    )


def test_rotation_gives_the_position_in_3d(tracker, frames):
    tracker.reset()
    forecasts = [
        tracker.update(frame.pixels, frame.time_s, angle_deg)
        for frame, angle_deg in zip(frames, ANGLES_DEG, strict=True)
    ]
    errors_mm = np.linalg.norm(get_shifts_mm(tracker, forecasts) - SHIFTS_MM, axis=1)
    assert [item.status for item in forecasts] == ["warming"] * 15 + ["ok"] * 30
    assert errors_mm[0] > 1.5, "one ray does not give the depth"
    assert errors_mm[-10:].mean() < 0.6


def test_frame_without_an_angle_is_refused(tracker, frames):
    with pytest.raises(InputError, match="source_angle_deg"):
        tracker.clone().update(frames[0].pixels, 0)


def test_frozen_feed_is_lost_although_the_angle_changes(tracker, frames):
    frozen = [replace(frame, pixels=frames[2].pixels) for frame in frames[3:8]]
    assert {item.reason for item in track_frames(tracker, frames[:3] + frozen)[3:]} == {
        "stale_frame"
    }


def test_lesion_beside_the_panel_is_lost(tracker, frames):
    rotating_view = tracker.context.imager.rotating_view
    for offset_mm in (130, 400):
        half_fan = replace(rotating_view.geometry, detector_offset_mm=(offset_mm, 0))
        frame = render_frame(tracker, 0, replace(rotating_view, geometry=half_fan))
        assert track_frames(tracker, [frame])[0].reason == "invalid_pixels"


def test_triggered_frames_have_a_present_position_and_no_forecast(tracker, frames):
    forecasts = track_frames(
        tracker, [replace(item, time_s=3 * item.time_s) for item in frames[::5]]
    )
    assert {item.status for item in forecasts} == {"warming"}
    assert all(np.isnan(item.positions_mm[1:]).all() for item in forecasts[1:])
    assert get_shifts_mm(tracker, forecasts)[-1] == pytest.approx(SHIFTS_MM[40], abs=1)


@pytest.mark.parametrize("position", ["HFS", "HFP", "FFS", "FFP"])
def test_pair_is_located_in_every_patient_position(tracker, position):
    rotating_view = tracker.context.imager.rotating_view
    setup = replace(rotating_view.setup, patient_position=position, couch_angle_deg=10)
    pair = [render_frame(tracker, index, replace(rotating_view, setup=setup)) for index in (0, 40)]
    located = locate_lesion(tracker, pair)
    assert located.status == "ok"
    assert get_shifts_mm(tracker, [located])[0] == pytest.approx(SHIFTS_MM[0], abs=0.3)


def test_scenarios_report_every_sector_of_the_arc(tracker):
    scenarios = score_rotations(Evaluator(tracker), 1, None)
    assert list(scenarios) == ["cbct", "arc"]
    arc = scenarios["arc"]
    assert [row["source_angle_deg"] for row in arc["by_angle"]] == list(range(0, 360, 20))
    present_mm = {name: item["by_horizon_mm"][0] for name, item in arc["methods"].items()}
    assert present_mm["network"] < min(1.5, present_mm["no_motion"] / 2)
