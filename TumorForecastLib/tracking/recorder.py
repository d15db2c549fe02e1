"""Tracking of a whole recording, which keeps what a later review needs of each frame."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from TumorForecastLib.core.forecast import LOST, Forecast, LostReason
from TumorForecastLib.core.frame import Frame
from TumorForecastLib.core.volume import Array
from TumorForecastLib.geometry.view import View
from TumorForecastLib.imaging.exact import render_midp_drr
from TumorForecastLib.motion.sampling import to_tensor
from TumorForecastLib.motion.threads import set_torch_threads
from TumorForecastLib.tracking.hindsight import TrackedRay, smooth_depths
from TumorForecastLib.tracking.measurement import Observation
from TumorForecastLib.tracking.pipeline import RefinedPipeline, TrackingPipeline
from TumorForecastLib.tracking.registration import Fit
from TumorForecastLib.tracking.tracker import Tracker, TrackingMethod

_MAX_STORED_FRAME_COUNT = 6000
_WINDOW_SD_COUNT = 5.5


@dataclass(frozen=True, eq=False)
class RecordedTrack:
    """One lesion in the n frames of a recording, of which the crops of m are stored."""

    forecasts: list[Forecast]
    positions_mm: Array
    """With hindsight, (n, 3). NaN where the lesion is lost."""
    correlations: Array
    """Between the frame and its fitted DRR, (n, views). NaN without an accepted fit."""
    size_ratios: Array
    """The fitted diameter over the planned one, (n, views). NaN without an accepted fit."""
    stored_indices: Array
    frames: Array
    """uint8, (m, views, size, size)."""
    drrs: Array
    matrices: Array
    """(m, views, 3, 4)."""


class _ObservedMethod:
    """Exposes the latest state and observation of the tracking method that it wraps."""

    def __init__(self, method: TrackingMethod[Any]) -> None:
        self.context = method.context
        self.create_state = method.create_state
        self.prepare_view = method.prepare_view
        self._method = method
        self.latest: tuple[Any, Observation] | None = None

    def update(
        self, states: Sequence[Any], observations: Sequence[Observation]
    ) -> list[Forecast | LostReason]:
        self.latest = states[0], observations[0]
        return self._method.update(states, observations)


class TrackRecorder:
    def __init__(self, tracker: Tracker, frame_count: int) -> None:
        self._pipeline = tracker.method
        self._context = tracker.context
        self._method = _ObservedMethod(tracker.method)
        self._tracker = tracker.clone(self._method)
        self._stride = -(-frame_count // _MAX_STORED_FRAME_COUNT)
        self._forecasts: list[Forecast] = []
        self._fit_statistics: list[list[tuple[float, float]]] = []
        self._rays: list[TrackedRay] = []
        self._crops: list[tuple[Array, Array, Array]] = []

    @set_torch_threads(1)
    @torch.inference_mode()
    def process_frames(self, frames: Sequence[Frame]) -> None:
        self._method.latest = None
        forecast = self._tracker.process_frames(frames)
        state, observation = self._method.latest or (None, None)
        fits: list[Fit | None] = [None] * len(frames)
        if forecast.status != LOST and observation is not None:
            self._rays.append(
                TrackedRay(
                    forecast.time_s,
                    forecast.positions_mm[0],
                    observation.views[0],
                    observation.setup,
                )
            )
            if isinstance(self._pipeline, RefinedPipeline):
                fits = [
                    last.fit
                    if (last := track.accepted) and last.time_s == forecast.time_s
                    else None
                    for track in state.tracks
                ]
        if len(self._forecasts) % self._stride == 0:
            self._store_crops(frames, observation, fits)
        self._forecasts.append(forecast)
        self._fit_statistics.append([_get_statistics(fit) for fit in fits])

    def create_track(self) -> RecordedTrack:
        is_tracked = np.array([forecast.status != LOST for forecast in self._forecasts])
        positions_mm = np.array([forecast.positions_mm[0] for forecast in self._forecasts])
        positions_mm[~is_tracked] = np.nan
        pipeline = self._pipeline
        if (
            self._rays
            and self._context.imager.is_rotating
            and isinstance(pipeline, TrackingPipeline)
        ):
            centroid_mm = self._context.lesion.centroid_mm
            positions_mm[is_tracked] = smooth_depths(self._rays, centroid_mm, pipeline.prior)
        statistics = np.array(self._fit_statistics)
        return RecordedTrack(
            self._forecasts,
            positions_mm,
            statistics[..., 0],
            statistics[..., 1],
            np.arange(0, len(positions_mm), self._stride),
            *map(np.array, zip(*self._crops, strict=True)),
        )

    def _store_crops(
        self, frames: Sequence[Frame], observation: Observation | None, fits: Sequence[Fit | None]
    ) -> None:
        if observation is None:  # rejected before the tracking method
            cropped = self._tracker.validator.crop_frames(frames)
            images, views = cropped.images[0], cropped.views
        else:
            images, views = observation.images, observation.views
        drrs = torch.stack([self._render_drr(*pair) for pair in zip(views, fits, strict=True)])
        matrices = np.array([view.matrix for view in views])
        self._crops.append((_apply_window(images), _apply_window(drrs), matrices))

    def _render_drr(self, view: View, fit: Fit | None) -> torch.Tensor:
        if fit is not None and isinstance(self._pipeline, RefinedPipeline):
            registration = self._pipeline.refiners.get_value(view).registration
            return to_tensor(registration.render_fit(fit, view), "cpu")
        return render_midp_drr(self._context.model, self._context.get_reference_view(view)).cpu()


def _get_statistics(fit: Fit | None) -> tuple[float, float]:
    if fit is None:
        return np.nan, np.nan
    return fit.quality.correlation, fit.size_ratio


def _apply_window(images: torch.Tensor) -> Array:
    """Map each of `images` (views, size, size) to uint8 by its own mean and SD. NaN is black."""
    centred = images - images.nanmean((1, 2), keepdim=True)
    sd = centred.square().nanmean((1, 2), keepdim=True).sqrt()
    scaled = centred / (_WINDOW_SD_COUNT * sd + 1e-4) + 0.5
    return (255 * scaled.nan_to_num().clamp(0, 1)).byte().cpu().numpy()
