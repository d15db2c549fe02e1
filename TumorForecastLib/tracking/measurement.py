"""The values that pass between the stages of the tracker."""

from dataclasses import dataclass

from torch import Tensor

from TumorForecastLib.core.forecast import LostReason
from TumorForecastLib.core.volume import Array
from TumorForecastLib.geometry.view import View


@dataclass(frozen=True)
class SetupState:
    """What a recording says about interventions between its parts."""

    pause_count: int = 0
    """The number of pauses so far in which the couch may have moved."""
    couch_shift_mm: tuple[float, float, float] | None = None
    """As `Frame.couch_shift_mm`."""


@dataclass(frozen=True, eq=False)
class CroppedFrames:
    """The frames of one time in each of n recordings that have the same geometry."""

    images: Tensor
    """Line integrals up to a constant, (n, views, size, size). NaN is unknown."""
    views: tuple[View, ...]
    valid_masks: Tensor | None = None
    """False where a pixel of `images` is interpolated or saturated."""
    thumbnails: Array | None = None
    """Samples of the whole detectors, (n, views, rows, columns), if the crops move on them."""


@dataclass(frozen=True, eq=False)
class Observation:
    """The crops of all views at one time."""

    time_s: float
    images: Tensor
    """Line integrals up to a constant, (views, size, size)."""
    valid_masks: Tensor
    """False where a pixel of `images` is interpolated or saturated."""
    rejection_reasons: tuple[LostReason | None, ...]
    """Why each view cannot be used, if it cannot."""
    views: tuple[View, ...]
    """The geometry of each of `images`. The observations of one batch share it."""
    setup: SetupState = SetupState()


@dataclass(frozen=True, eq=False)
class Measurement:
    """One lesion in one frame."""

    view: View
    position_px: Array
    """The column and row of the centroid in `view`, (2,)."""
    covariance_px2: Array
    """(2, 2)."""
    rejection_reason: LostReason | None = None


@dataclass(frozen=True, eq=False)
class StateEstimate:
    """The present position of a lesion. Both arrays are zero along the imager's depth axis."""

    offset_mm: Array
    """The centroid less the planned MidP centroid, (3,)."""
    covariance_mm2: Array
    view_indices: tuple[int, ...] = ()
    """The views whose measurements it rests on."""
