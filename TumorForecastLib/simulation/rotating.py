"""Simulation of a rotating view: whole frames, and fractions of a setup CBCT and an arc."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from functools import partial
from itertools import batched

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional

from TumorForecastLib.core.forecast import HORIZONS_S, sample_path_at_horizons
from TumorForecastLib.core.progress import SILENT, Progress
from TumorForecastLib.core.volume import Array
from TumorForecastLib.geometry.rotating_view import RotatingView
from TumorForecastLib.imaging.detector import Detector
from TumorForecastLib.imaging.exact import ExactProjector, project_state
from TumorForecastLib.imaging.lesion_views import LesionViews
from TumorForecastLib.imaging.linac import LinacEffects, RoomRays
from TumorForecastLib.motion.lesion import Lesion
from TumorForecastLib.motion.model import MotionModel
from TumorForecastLib.motion.states import DeformationStates
from TumorForecastLib.motion.threads import map_in_threads
from TumorForecastLib.simulation.sequence import (
    SequenceConditions,
    SequenceSimulator,
    SimulatedSequence,
    bin_view,
)
from TumorForecastLib.simulation.traces import extend_trace

GANTRY_SPEED_DEG_PER_S = 6.0
_TURN_S = 360 / GANTRY_SPEED_DEG_PER_S
_RAY_SPACING_MM = 1.6
"""Coarser than for a fixed view, because each frame needs its own projector."""
_PAUSE_S = 90.0
_ARC_RUN_UP_S = 3.0
"""The arc is this much longer than a turn, so that every angle has frames after the warm-up."""
_MATCH_SD_MM = 1.0
"""The error of the couch shift that corrects the day's baseline after the CBCT."""


def compute_source_angles_deg(time_s: Array) -> Array:
    """Return the angle at each of `time_s`, in turns that start at 0 degrees and reverse."""
    phase_deg = GANTRY_SPEED_DEG_PER_S * time_s % 720
    return np.minimum(phase_deg, 720 - phase_deg).round(6) % 360


def render_rotating_frames(
    model: MotionModel,
    lesion: Lesion,
    rotating_view: RotatingView,
    source_angles_deg: Array,
    states: DeformationStates,
    detector: Detector | None,
    rng: Generator,
) -> Iterator[Tensor]:
    """Yield the whole detector's line integrals (rows, columns) for each angle and state.

    With a `detector`, the frames also have a bow-tie filter, couch rails and beam hardening.
    """
    effects = LinacEffects.sample(rng)
    previous = None
    for index, angle_deg in enumerate(source_angles_deg.tolist()):
        view = rotating_view.create_view(angle_deg)
        pixel_mm = view.get_mean_pixel_mm(rotating_view.setup.isocentre_mm)
        binned_view = bin_view(view, pixel_mm, _RAY_SPACING_MM)
        frame = project_state(model, lesion, binned_view, states[index : index + 1])
        resize = partial(functional.interpolate, size=view.size[::-1], mode="bilinear")
        if detector is None:
            yield resize(frame[None, None])[0, 0]
            continue
        frame = effects.attenuate(frame, RoomRays.from_view(binned_view, rotating_view.setup))
        # Detector lag needs the previous frame.
        pair = torch.stack([frame if previous is None else previous, frame])
        previous = frame
        counts = detector.compute_counts(pair, pixel_mm * view.size[0] / binned_view.size[0])
        yield detector.add_noise(resize(counts[None, 1:])[0], pixel_mm, rng)[0]


@dataclass(frozen=True, eq=False)
class FractionSchedule:
    """One turn of a setup CBCT, a pause, and one treatment arc in the other direction."""

    time_s: Array
    source_angles_deg: Array
    is_arc: Array

    @staticmethod
    def create(frame_rate_hz: float) -> "FractionSchedule":
        cbct = np.arange(round(_TURN_S * frame_rate_hz))
        arc = np.arange(round((_TURN_S + _ARC_RUN_UP_S) * frame_rate_hz))
        steps = np.concatenate([cbct, arc + round((_TURN_S + _PAUSE_S) * frame_rate_hz)])
        angles_deg = np.concatenate([cbct, -arc]) * GANTRY_SPEED_DEG_PER_S / frame_rate_hz
        return FractionSchedule(
            steps / frame_rate_hz, (180 + angles_deg).round(6) % 360, steps >= len(cbct)
        )


@dataclass(frozen=True, eq=False)
class SimulatedDay:
    states: DeformationStates
    """One for each frame of the schedule."""
    truth_mm: Array
    """(frames, 6, 3)."""
    baseline_shift_mm: Array
    """Before the couch shift, (3,)."""
    couch_shifts_mm: Array
    """(frames, 3)."""


class FractionSimulator:
    def __init__(
        self, model: MotionModel, lesion: Lesion, rotating_view: RotatingView, frame_rate_hz: float
    ) -> None:
        self.schedule = FractionSchedule.create(frame_rate_hz)
        self._model = model
        self._lesion = lesion
        self._rotating_view = rotating_view
        self._frame_rate_hz = frame_rate_hz
        self._motion = SequenceSimulator(model, lesion, (), frame_rate_hz)

    def sample_day(self, conditions: SequenceConditions, rng: Generator) -> SimulatedDay:
        """Sample the anatomy and breathing, which goes on through the pause and its couch shift."""
        schedule = self.schedule
        end_s = schedule.time_s[-1] + HORIZONS_S[-1]
        time_s = np.arange(np.ceil(end_s * self._frame_rate_hz) + 2) / self._frame_rate_hz
        if conditions.trace is not None:
            conditions = replace(conditions, trace=extend_trace(conditions.trace, time_s[-1]))
        states = self._motion.sample_states(conditions, time_s, rng, random_trace_start=True)
        cbct_path_mm = self._motion.compute_path_mm(states[np.flatnonzero(time_s < _TURN_S)[::3]])
        baseline_shift_mm = cbct_path_mm.mean(0) - self._lesion.centroid_mm
        is_shifted = time_s[:, None] > _TURN_S + _PAUSE_S / 2
        couch_shifts_mm = is_shifted * rng.normal(-baseline_shift_mm, _MATCH_SD_MM)
        setup_mm = states.variations.setup_mm + couch_shifts_mm
        states = replace(states, variations=replace(states.variations, setup_mm=setup_mm))
        path_mm = self._motion.compute_path_mm(states)
        rows = np.round(schedule.time_s * self._frame_rate_hz).astype(int)
        return SimulatedDay(
            states[rows],
            sample_path_at_horizons(time_s, path_mm, schedule.time_s),
            baseline_shift_mm,
            couch_shifts_mm[rows],
        )

    def simulate_batch(
        self,
        conditions: Sequence[SequenceConditions],
        rngs: Sequence[Generator],
        lesion_views: LesionViews,
        progress: Progress = SILENT,
    ) -> list[SimulatedSequence]:
        """Simulate a day for each of `conditions` and `rngs`, in lesion-centred views. All share each projector."""
        schedule = self.schedule
        frame_count = len(schedule.time_s)
        days = [self.sample_day(*pair) for pair in zip(conditions, rngs, strict=True)]
        effects = [LinacEffects.sample(rng) for rng in rngs]
        states = _concatenate_states([day.states for day in days])
        size = lesion_views.resolution
        images = torch.empty(len(days), frame_count, size, size, device=self._model.device)
        is_off_panel = np.empty((frame_count, size, size), bool)
        frames_by_angle = defaultdict(list)
        for frame, angle_deg in enumerate(schedule.source_angles_deg.tolist()):
            frames_by_angle[angle_deg].append(frame)
        views = {}

        def render_angle(angle_deg: float) -> None:
            frames = frames_by_angle[angle_deg]
            detector_view = self._rotating_view.create_view(angle_deg)
            view = views[angle_deg] = lesion_views.create_view(detector_view)
            pixels = lesion_views.compute_detector_pixels(view, detector_view)
            is_off_panel[frames] = ((pixels < 0) | (pixels + 1 > detector_view.size)).any(-1)
            rows = np.add.outer(np.arange(len(days)) * frame_count, frames)
            ideal = ExactProjector(self._model, self._lesion, view)(states[rows.ravel()])
            rays = RoomRays.from_view(view, self._rotating_view.setup)
            for day_images, day_ideal, day_effects in zip(
                images, ideal.unflatten(0, rows.shape), effects, strict=True
            ):
                day_images[frames] = day_effects.attenuate(day_ideal, rays)

        for angles_deg in progress.iterate(
            list(batched(frames_by_angle, 12)), "Simulating rotations"
        ):
            map_in_threads(render_angle, angles_deg)
        is_arc = torch.from_numpy(schedule.is_arc)
        for day_images, day_effects, day_conditions, rng in zip(
            images, effects, conditions, rngs, strict=True
        ):
            day_images[is_arc] = day_effects.add_mv_scatter(day_images[is_arc], rng)
            if (detector := day_conditions.sample_detector(rng)) is not None:
                day_images[:] = detector(day_images, lesion_views.pixel_mm, rng)
        images.masked_fill_(torch.from_numpy(is_off_panel).to(images.device), torch.nan)
        frame_views = [(views[angle_deg],) for angle_deg in schedule.source_angles_deg.tolist()]
        return [
            SimulatedSequence(
                schedule.time_s,
                day_images[:, None],
                day.truth_mm,
                day.baseline_shift_mm,
                frame_views,
                day.couch_shifts_mm,
            )
            for day, day_images in zip(days, images, strict=True)
        ]


def _concatenate_states(parts: Sequence[DeformationStates]) -> DeformationStates:
    first = parts[0].variations
    columns = {
        field.name: np.concatenate([getattr(part.variations, field.name) for part in parts])
        for field in fields(first)
    }
    weights = np.concatenate([part.weights for part in parts])
    return DeformationStates(weights, replace(first, **columns))
