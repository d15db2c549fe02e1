"""Simulation of frame sequences with their ground truth."""

import pickle
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional

from TumorForecastLib.core.forecast import HORIZONS_S, sample_path_at_horizons
from TumorForecastLib.core.volume import Array
from TumorForecastLib.geometry.view import View
from TumorForecastLib.imaging.detector import Detector
from TumorForecastLib.imaging.exact import ExactProjector
from TumorForecastLib.imaging.layers import compute_pixel_coordinates_mm
from TumorForecastLib.imaging.occluders import OccluderGenerator, apply_obstruction
from TumorForecastLib.io.traces import Trace
from TumorForecastLib.motion.deformation import AnatomicalVariations
from TumorForecastLib.motion.lesion import Lesion
from TumorForecastLib.motion.model import MotionModel
from TumorForecastLib.motion.states import DeformationStates, compute_lesion_positions_mm
from TumorForecastLib.simulation import breathing, variation
from TumorForecastLib.simulation.traces import follow_trace

DURATION_S = 20.0
_MIN_RAY_SPACING_MM = 1.1
"""Finer pixels are interpolated instead of traced, because a CT does not resolve them."""

type Projector = Callable[[DeformationStates], Tensor]


@dataclass(frozen=True, eq=False)
class SimulatedSequence:
    time_s: Array
    images: Tensor
    """Line integrals, (frames, views, rows, columns)."""
    truth_mm: Array
    """The GTV centroid at each frame and horizon, (frames, 6, 3)."""
    baseline_shift_mm: Array
    """The simulated mid-position of the GTV less the planned one, (3,)."""
    views: Sequence[tuple[View, ...]] | None = None
    """The geometry of each frame, if it changes."""
    couch_shifts_mm: Array | None = None
    """The recorded `Frame.couch_shift_mm` of each frame, (frames, 3)."""


@dataclass(frozen=True)
class SequenceConditions:
    signal: str = "regular"
    """A key of `breathing.SIGNAL_GENERATORS`. It is ignored if `trace` is set."""
    is_treatment_day: bool = False
    is_noisy: bool = False
    trace: Trace | None = None
    duration_s: float = DURATION_S
    sample_anatomy: Callable[[Generator, int], AnatomicalVariations] = (
        variation.sample_treatment_variations
    )
    """Samples the treatment day."""
    occluders: tuple[OccluderGenerator, ...] = ()
    """One of these, chosen at random, obstructs each view."""
    # The stress tests override these.
    shift_mm: float | None = None
    amplitude: float = 1.0
    period_s: float = breathing.REGULAR_PERIOD_S
    photons_per_mm2: float | None = None

    def sample_detector(self, rng: Generator) -> Detector | None:
        """Sample the detector parameters of one sequence. None is the ideal detector."""
        if not self.is_noisy:
            return None
        detector = Detector.sample_clinical(rng)
        if self.photons_per_mm2 is None:
            return detector
        return replace(detector, photons_per_mm2=np.array([self.photons_per_mm2]))


def bin_view(view: View, pixel_mm: float, spacing_mm: float) -> View:
    """Return `view` with its pixels of `pixel_mm` binned to at most `spacing_mm`."""
    binning = max(int(spacing_mm / pixel_mm), 1)
    return view.crop((0, 0, *view.size), (view.size[0] // binning, view.size[1] // binning))


def _cache_projections(project: Projector) -> Projector:
    frames: dict[bytes, Tensor] = {}

    def project_once(states: DeformationStates) -> Tensor:
        key = pickle.dumps(states)
        if key not in frames:
            frames[key] = project(states)
        return frames[key]

    return project_once


class SequenceSimulator:
    """Render DRR sequences of `model` in `views`, which may be whole detectors or crops.

    For the model of a second scan, `to_planning` is the rigid 4x4 transform to the planning scan,
    and `planned_lesion` is the lesion that `baseline_shift_mm` is relative to.
    """

    def __init__(
        self,
        model: MotionModel,
        lesion: Lesion,
        views: Sequence[View],
        frame_rate_hz: float,
        to_planning: Array | None = None,
        planned_lesion: Lesion | None = None,
        ray_spacing_mm: float = _MIN_RAY_SPACING_MM,
    ) -> None:
        self._model = model
        self._lesion = lesion
        self._views = views
        self._frame_rate_hz = frame_rate_hz
        self._to_planning = np.eye(4) if to_planning is None else to_planning
        self._planned_centroid_mm = (planned_lesion or lesion).centroid_mm
        self._pixel_sizes_mm = [view.get_mean_pixel_mm(self._planned_centroid_mm) for view in views]
        self._projectors: list[Projector] = []
        for view, pixel_mm in zip(views, self._pixel_sizes_mm, strict=True):
            aligned = replace(view, matrix=view.matrix @ self._to_planning)
            self._projectors.append(
                ExactProjector(
                    model,
                    lesion,
                    bin_view(aligned, pixel_mm, max(ray_spacing_mm, _MIN_RAY_SPACING_MM)),
                )
            )

    def cache_frames(self) -> None:
        """Keep all ideal frames from now on, so that equal states are rendered once."""
        self._projectors = [_cache_projections(project) for project in self._projectors]

    def sample_states(
        self,
        conditions: SequenceConditions,
        time_s: Array,
        rng: Generator,
        random_trace_start: bool = False,
    ) -> DeformationStates:
        """Sample one day's anatomy, and the breathing state at each of `time_s` (n,)."""
        anatomy = AnatomicalVariations.create_identity(1)
        if conditions.is_treatment_day:
            anatomy = conditions.sample_anatomy(rng, 1)
        if conditions.shift_mm is not None:
            direction = anatomy.shift_mm / np.linalg.norm(anatomy.shift_mm)
            anatomy = replace(anatomy, shift_mm=conditions.shift_mm * direction)
        if (trace := conditions.trace) is not None:
            if random_trace_start:
                start_count = int((trace.time_s[-1] - time_s[-1]) * self._frame_rate_hz) + 1
                time_s = time_s + rng.integers(start_count) / self._frame_rate_hz
            return follow_trace(self._model, self._lesion, trace, time_s, anatomy)
        time_scale = breathing.REGULAR_PERIOD_S / conditions.period_s
        generate_signal = breathing.select_generator(conditions.signal, self._model.cycle)
        level = generate_signal(rng, 1, time_s * time_scale) * conditions.amplitude
        if conditions.is_treatment_day:
            level *= variation.sample_amplitude_factors(rng, 1)
        return DeformationStates.from_signal(self._model, level[0], time_s, anatomy)

    def compute_path_mm(self, states: DeformationStates) -> Array:
        """Return the GTV centroid in each state, (n, 3), in the planning scan's coordinates."""
        path_mm = compute_lesion_positions_mm(self._model, self._lesion, states)
        return path_mm @ self._to_planning[:3, :3].T + self._to_planning[:3, 3]

    def render_batches(
        self,
        view_index: int,
        states: DeformationStates,
        detector: Detector | None,
        rng: Generator,
        batch_size: int,
    ) -> Iterator[Tensor]:
        """Yield the line integrals of consecutive `states` as (batch_size, rows, columns)."""
        shape = self._views[view_index].size[::-1]
        previous = None
        for start in range(0, len(states), batch_size):
            ideal = self._projectors[view_index](states[start : start + batch_size])
            if ideal.shape[1:] != shape:
                ideal = functional.interpolate(ideal[None], shape, mode="bilinear")[0]
            if detector is None:
                yield ideal
                continue
            # Detector lag needs the last frame of the previous batch.
            frames = ideal if previous is None else torch.cat([previous, ideal])
            previous = ideal[-1:]
            yield detector(frames, self._pixel_sizes_mm[view_index], rng)[-len(ideal) :]

    def simulate(self, conditions: SequenceConditions, rng: Generator) -> SimulatedSequence:
        """Simulate one sequence in memory. The views must have equal sizes."""
        duration_s = conditions.duration_s
        if conditions.trace is not None:
            duration_s = min(duration_s, conditions.trace.time_s[-1] - 2)
        frame_count = round(duration_s * self._frame_rate_hz)
        horizon_frame_count = int(np.ceil(HORIZONS_S[-1] * self._frame_rate_hz))
        time_s = np.arange(frame_count + horizon_frame_count + 1) / self._frame_rate_hz
        states = self.sample_states(conditions, time_s, rng, random_trace_start=True)
        mid_position = DeformationStates(np.zeros_like(states.weights[:1]), states.variations[:1])
        detector = conditions.sample_detector(rng)
        images = []
        for index, view in enumerate(self._views):
            if conditions.occluders:
                (ideal,) = self.render_batches(index, states[:frame_count], None, rng, frame_count)
                generate = conditions.occluders[rng.integers(len(conditions.occluders))]
                coordinates_mm = compute_pixel_coordinates_mm(view, self._planned_centroid_mm)
                obstruction = generate(
                    coordinates_mm, time_s[:frame_count], self._lesion.radius_mm, rng
                )
                pixel_mm = self._pixel_sizes_mm[index]
                images.append(apply_obstruction(ideal, obstruction, detector, pixel_mm, rng))
            else:
                images += self.render_batches(
                    index, states[:frame_count], detector, rng, frame_count
                )
        return SimulatedSequence(
            time_s[:frame_count],
            torch.stack(images, 1),
            sample_path_at_horizons(time_s, self.compute_path_mm(states), time_s[:frame_count]),
            self.compute_path_mm(mid_position)[0] - self._planned_centroid_mm,
        )
