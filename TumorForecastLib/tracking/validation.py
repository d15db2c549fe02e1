"""Validation of frames: masks of defective and collimated pixels, and stale-frame detection."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from TumorForecastLib.core.errors import InputError
from TumorForecastLib.core.forecast import LostReason
from TumorForecastLib.core.frame import Frame, to_line_integrals
from TumorForecastLib.core.volume import Array
from TumorForecastLib.geometry.view import View
from TumorForecastLib.imaging.exact import render_midp_drr
from TumorForecastLib.imaging.filters import inpaint_frames
from TumorForecastLib.tracking.context import TrackingContext
from TumorForecastLib.tracking.measurement import CroppedFrames
from TumorForecastLib.tracking.pixel_defects import (
    measure_contrast,
    resample_frame,
    resample_frame_at,
)
from TumorForecastLib.tracking.view_cache import ViewCache

_BASELINE_SHIFT_MM = 15.0
_MAX_CONTRAST_GAIN = 1.3
_MIN_SHADOW = 1.0
"""A collimated pixel exceeds, by this line integral, the most that the planning DRR allows within
the breathing amplitude plus `_BASELINE_SHIFT_MM`, at `_MAX_CONTRAST_GAIN`."""
_BRIGHT_QUANTILE = 0.05
_MIN_VALID_FRACTION = 0.25
_MIN_CENTRAL_VALID_FRACTION = 0.5
_THUMBNAIL_SIZE = 80
_MIN_BREATH_S = 1.5
_REPEAT_MEMORY_S = 10.0


@dataclass(frozen=True, eq=False)
class _PlannedLevels:
    contrast: float
    """`measure_contrast` of the planning DRR."""
    shadow_limit: Tensor
    """The line integral above the frame's bright level at which a pixel is collimated."""


class FrameValidator:
    def __init__(self, context: TrackingContext) -> None:
        self._context = context
        self._levels = ViewCache(context, self._compute_levels)

    def _compute_levels(self, view: View) -> _PlannedLevels:
        lesion = self._context.lesion
        drr = render_midp_drr(self._context.model, view)[None]
        reach_mm = lesion.amplitude_mm.max() + _BASELINE_SHIFT_MM
        reach_px = int(np.ceil(reach_mm / view.get_mean_pixel_mm(lesion.centroid_mm)))
        darkest = _dilate(drr, reach_px)[0]
        brightest = (-_dilate(-drr, reach_px)).quantile(_BRIGHT_QUANTILE)
        return _PlannedLevels(
            max(measure_contrast(drr.cpu().numpy()), 0.05),
            _MAX_CONTRAST_GAIN * (darkest - brightest) + _MIN_SHADOW,
        )

    def prepare_view(self, view: View) -> None:
        self._levels.get_value(view)

    def validate_frames(self, frames: Sequence[Frame]) -> None:
        """Raise `InputError` unless `frames` fit their views, and a fixed imager's are its own."""
        is_rotating = self._context.imager.is_rotating
        for frame, crop in zip(frames, self._context.crops, strict=True):
            view = frame.view if is_rotating else crop.detector
            if frame.pixels.shape != view.size[::-1]:
                raise InputError(
                    f"The frames are {' x '.join(map(str, frame.pixels.shape[::-1]))} pixels, but "
                    f"view '{view.name}' is {view.size[0]} x {view.size[1]}. Give whole frames, or "
                    "simulate with the imager that made them as `ImagerChoice.imager`."
                )
            if frame.view is not view and not np.allclose(frame.view.matrix, view.matrix):
                raise InputError(
                    f"A frame of view '{frame.view.name}' has another projection matrix than the "
                    f"tracker's view '{view.name}'. Track it with the imager that made it."
                )

    def crop_frames(self, frames: Sequence[Frame]) -> CroppedFrames:
        """Resample one frame of each of the imager's views to its crop."""
        if self._context.imager.is_rotating:
            return self.crop_free_frames(frames)
        resampled = [
            resample_frame(frame, crop, self._levels.get_value(crop.view).contrast)
            for frame, crop in zip(frames, self._context.crops, strict=True)
        ]
        return self._stack_crops(resampled, self._context.crop_views)

    def crop_free_frames(self, frames: Sequence[Frame]) -> CroppedFrames:
        """Resample frames of any geometry to their lesion-centred views."""
        lesion_views = self._context.lesion_views
        views = tuple(lesion_views.create_view(frame.view) for frame in frames)
        resampled = [
            resample_frame_at(
                frame,
                lesion_views.compute_detector_pixels(view, frame.view),
                self._levels.get_value(view).contrast,
            )
            for frame, view in zip(frames, views, strict=True)
        ]
        thumbnails = np.array([[_create_thumbnail(frame) for frame in frames]])
        return replace(self._stack_crops(resampled, views), thumbnails=thumbnails)

    def _stack_crops(
        self, resampled: Sequence[tuple[Tensor, Tensor]], views: tuple[View, ...]
    ) -> CroppedFrames:
        images, masks = (
            torch.stack(items)[None].to(self._context.model.device)
            for items in zip(*resampled, strict=True)
        )
        return CroppedFrames(images, views, masks)

    def mask_shadows(self, frames: CroppedFrames) -> tuple[Tensor, Tensor]:
        """Return the images with their NaN and collimated pixels inpainted, and their validity."""
        images = frames.images
        valid_masks = images.isfinite() if frames.valid_masks is None else frames.valid_masks
        limits = torch.stack([self._levels.get_value(view).shadow_limit for view in frames.views])
        bright = images[..., ::3, ::3].flatten(2).nanquantile(_BRIGHT_QUANTILE, 2)[..., None, None]
        is_shadow = images - bright > limits
        is_unknown = images.isnan()
        if not (is_shadow.any() or is_unknown.any()):
            return images, valid_masks
        is_unknown |= _dilate(is_shadow.float(), 1) > 0  # the penumbra
        return inpaint_frames(images, ~is_unknown), valid_masks & ~is_unknown


def _dilate(images: Tensor, radius_px: int) -> Tensor:
    width_px = 2 * radius_px + 1
    along_rows = functional.max_pool2d(images, (1, width_px), 1, (0, radius_px))
    return functional.max_pool2d(along_rows, (width_px, 1), 1, (radius_px, 0))


def _create_thumbnail(frame: Frame) -> Array:
    rows, columns = (
        np.arange(_THUMBNAIL_SIZE) * size // _THUMBNAIL_SIZE for size in frame.pixels.shape
    )
    samples = to_line_integrals(frame.pixels[np.ix_(rows, columns)], frame.intensity_type)
    return np.nan_to_num(samples, posinf=0, neginf=0)


def check_valid_fraction(valid_mask: Array) -> LostReason | None:
    """Reject a crop with too few valid pixels, as a whole or in its central third."""
    third = len(valid_mask) // 3
    central_fraction = valid_mask[third:-third, third:-third].mean()
    if valid_mask.mean() < _MIN_VALID_FRACTION or central_fraction < _MIN_CENTRAL_VALID_FRACTION:
        return LostReason.INVALID_PIXELS
    return None


class StaleFrameDetector:
    """Finds frames of one view that repeat an earlier frame, at any scale of the counts.

    Detector noise makes all real frames differ, in a breath-hold too. A sequence that lasts at
    least one breath and repeats in order is a looped recording, and is accepted.
    """

    def __init__(self) -> None:
        self._times_s: deque[float] = deque()
        self._signatures: deque[Array] = deque()
        self._previous_lag = 0

    def check_frame(self, image: Array, time_s: float) -> bool:
        """Remember `image` (size, size), and return whether it is stale."""
        while self._times_s and time_s - self._times_s[0] > _REPEAT_MEMORY_S:
            self._times_s.popleft()
            self._signatures.popleft()
        signature = image[2::5, 2::5].ravel()
        signature = signature - signature.mean()
        earlier = np.reshape(self._signatures, (-1, signature.size))
        matches = np.flatnonzero(np.abs(earlier - signature).max(1) < 1e-5)
        lag = len(earlier) - int(matches[-1]) if len(matches) else 0
        is_loop = lag in (len(earlier), self._previous_lag)
        is_stale = lag > 0 and not (is_loop and time_s - self._times_s[-lag] > _MIN_BREATH_S)
        self._previous_lag = lag
        self._times_s.append(time_s)
        self._signatures.append(signature)
        return is_stale
