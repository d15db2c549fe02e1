"""The streaming tracker: one forecast for each frame, from that frame and earlier ones only."""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from TumorForecastLib.core.errors import InputError, require_range
from TumorForecastLib.core.forecast import HORIZONS_S, LOST, MIN_PAUSE_S, Forecast, LostReason
from TumorForecastLib.core.frame import Frame, IntensityType
from TumorForecastLib.core.interpolation import interpolate_path
from TumorForecastLib.core.volume import Array
from TumorForecastLib.geometry.view import View
from TumorForecastLib.motion.threads import set_torch_threads
from TumorForecastLib.tracking.context import TrackingContext
from TumorForecastLib.tracking.history import MAX_GAP_S
from TumorForecastLib.tracking.measurement import CroppedFrames, Observation, SetupState
from TumorForecastLib.tracking.validation import (
    FrameValidator,
    StaleFrameDetector,
    check_valid_fraction,
)

_PREPARED_ANGLE_STEP_DEG = 0.25


class TrackingMethod[State](Protocol):
    """Turns observations into forecasts. All that it keeps of a recording is in a `State`."""

    @property
    def context(self) -> TrackingContext: ...

    def create_state(self) -> State: ...

    def prepare_view(self, view: View) -> None: ...

    def update(
        self, states: Sequence[State], observations: Sequence[Observation]
    ) -> list[Forecast | LostReason]:
        """Advance each of `states` by its observation, of which at least one view is usable."""


class Tracker:
    """Get one from `Case.tracker()`, and call `update` with every frame."""

    def __init__(self, method: TrackingMethod[Any], line_integrals: bool = False) -> None:
        self.method = method
        self.context = method.context
        self.validator = FrameValidator(self.context)
        self._intensity_type = (
            IntensityType.LINE_INTEGRALS if line_integrals else IntensityType.COUNTS
        )
        self.reset()

    def reset(self) -> None:
        """Discard all state, for a new recording."""
        self._state = self.method.create_state()
        self._stale_detectors = [StaleFrameDetector() for _ in self.context.crops]
        self._time_s = -np.inf
        self._pause_count = 0
        self._was_isolated = False
        self._is_triggered = False
        self._last_forecast: Forecast | None = None

    def clone(self, method: TrackingMethod[Any] | None = None) -> "Tracker":
        """Return a reset tracker that shares this one's models, or uses `method` on its context."""
        tracker = copy(self)
        tracker.method = method or self.method
        tracker.reset()
        return tracker

    def prepare(self) -> None:
        """Load the compiled kernels and precompute every angle, so that no later frame is slow."""
        imager = self.context.imager
        if imager.rotating_view is not None:
            for angle_deg in np.arange(0, 360, _PREPARED_ANGLE_STEP_DEG).tolist():
                self.prepare_view(imager.rotating_view.create_view(angle_deg))
        # A frame with a straight edge across the lesion goes through every kernel.
        frames = []
        for view in self._get_views(0 if imager.is_rotating else None):
            pixels = np.random.default_rng(0).normal(0, 0.01, view.size[::-1])
            pixels[:, : round(view.project(self.context.lesion.centroid_mm)[0])] += 0.5
            frames.append(Frame(np.exp(-pixels), 0, view))
        self.clone().process_frames(frames)

    @torch.inference_mode()
    def prepare_view(self, view: View) -> None:
        """Precompute what a rotating imager's frame in `view` needs. Another thread may call it."""
        self.validator.prepare_view(view)
        self.method.prepare_view(view)

    def update(
        self, frames: Array | Sequence[Array], time_s: float, source_angle_deg: float | None = None
    ) -> Forecast:
        """Return the forecast after `frames`: one whole (rows, columns) image for each view.

        A rotating imager needs the kV source's angle, `source_angle_deg`.
        """
        images = [frames] if np.ndim(frames[0]) == 1 else frames
        self._validate_view_count(len(images))
        return self.process_frames(
            [
                Frame(np.asarray(image), time_s, view, self._intensity_type)
                for image, view in zip(images, self._get_views(source_angle_deg), strict=True)
            ]
        )

    # One frame is too little work to share, and a second thread stalls if its core is busy.
    @set_torch_threads(1)
    @torch.inference_mode()
    def process_frames(self, frames: Sequence[Frame]) -> Forecast:
        """Return the forecast after `frames`, one for each view."""
        self._validate_view_count(len(frames))
        self.validator.validate_frames(frames)
        cropped = self.validator.crop_frames(frames)
        time_s = max(frame.time_s for frame in frames)
        return Tracker.update_batch([self], [time_s], cropped, [frames[0].couch_shift_mm])[0]

    @staticmethod
    @torch.inference_mode()
    def update_batch(
        trackers: Sequence["Tracker"],
        times_s: Sequence[float],
        frames: CroppedFrames,
        couch_shifts_mm: Sequence[tuple[float, float, float] | None] | None = None,
    ) -> list[Forecast]:
        """Advance clones of one tracker, each by its row of `frames`."""
        images, valid_masks = trackers[0].validator.mask_shadows(frames)
        thumbnails = images.cpu().numpy() if frames.thumbnails is None else frames.thumbnails
        observations = []
        for index, (tracker, time_s) in enumerate(zip(trackers, times_s, strict=True)):
            tracker._advance_clock(time_s)
            reasons = tracker._check_views(time_s, thumbnails[index], valid_masks[index])
            setup = SetupState(
                tracker._pause_count, couch_shifts_mm[index] if couch_shifts_mm else None
            )
            observations.append(
                Observation(time_s, images[index], valid_masks[index], reasons, frames.views, setup)
            )
        usable = [
            index for index, item in enumerate(observations) if not all(item.rejection_reasons)
        ]
        outputs = {}
        if usable:
            states = [trackers[index]._state for index in usable]
            results = trackers[0].method.update(states, [observations[index] for index in usable])
            outputs = dict(zip(usable, results, strict=True))
        forecasts = []
        for index, (tracker, item) in enumerate(zip(trackers, observations, strict=True)):
            output = outputs.get(index, item.rejection_reasons[0])
            if isinstance(output, Forecast):
                tracker._last_forecast = output
                if tracker._is_triggered:
                    output = _remove_later_horizons(output)
            else:
                output = tracker._extrapolate_forecast(item.time_s, str(output))
            forecasts.append(output)
        return forecasts

    def _validate_view_count(self, frame_count: int) -> None:
        view_count = len(self.context.crops)
        if frame_count != view_count:
            raise InputError(
                f"The imager has {view_count} view(s), but {frame_count} came. Give one for each."
            )

    def _get_views(self, source_angle_deg: float | None) -> Sequence[View]:
        imager = self.context.imager
        if imager.rotating_view is None:
            if source_angle_deg is not None:
                raise InputError(
                    "`source_angle_deg` was given, but the imager's views are fixed. Simulate with "
                    "a rotating `ImagerChoice.imager` first."
                )
            return imager.views
        if source_angle_deg is None:
            raise InputError("The imager rotates, so each frame needs its `source_angle_deg`.")
        require_range(source_angle_deg, -3600, 3600, "`source_angle_deg`")
        return [imager.rotating_view.create_view(source_angle_deg)]

    def _advance_clock(self, time_s: float) -> None:
        if not self._time_s < time_s < np.inf:
            raise InputError(
                f"A frame at {time_s:g} s came after one at {self._time_s:g} s. Time must go "
                "forwards; for a new recording, reset the tracker."
            )
        interval_s = time_s - self._time_s
        self._pause_count += MIN_PAUSE_S < interval_s < np.inf
        self._is_triggered = self._was_isolated and interval_s > MAX_GAP_S
        self._was_isolated = interval_s > MAX_GAP_S
        self._time_s = time_s

    def _check_views(
        self, time_s: float, thumbnails: Array, valid_masks: Tensor
    ) -> tuple[LostReason | None, ...]:
        return tuple(
            check_valid_fraction(mask)
            or (LostReason.STALE_FRAME if detector.check_frame(thumbnail, time_s) else None)
            for detector, thumbnail, mask in zip(
                self._stale_detectors, thumbnails, valid_masks.cpu().numpy(), strict=True
            )
        )

    def _extrapolate_forecast(self, time_s: float, reason: str) -> Forecast:
        """Follow the last valid forecast to its last horizon, with the status `lost`."""
        positions_mm = np.tile(self.context.lesion.centroid_mm, (len(HORIZONS_S), 1))
        if (last := self._last_forecast) is not None:
            elapsed_s = time_s - last.time_s
            positions_mm = interpolate_path(HORIZONS_S, last.positions_mm, elapsed_s + HORIZONS_S)
        return Forecast(
            time_s, positions_mm, LOST, np.full((len(HORIZONS_S), 3, 3), np.nan), reason
        )


def _remove_later_horizons(forecast: Forecast) -> Forecast:
    """Keep the present position alone, because frames seconds apart do not sample a breath."""
    factors = np.where(HORIZONS_S > 0, np.nan, 1)
    return replace(
        forecast,
        positions_mm=forecast.positions_mm * factors[:, None],
        covariances_mm2=forecast.covariances_mm2 * factors[:, None, None],
    )
