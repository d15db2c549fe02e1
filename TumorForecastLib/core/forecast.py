"""The tracker's output, and the ground truth at its horizons."""

from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from TumorForecastLib.core.interpolation import interpolate_known_path
from TumorForecastLib.core.volume import Array

STEP_S = 0.2
HORIZONS_S = np.round(np.arange(6) * STEP_S, 1)
WARM_UP_SAMPLE_COUNT = 16
"""The steps of history that a forecast needs for the status `ok`."""
OK = "ok"
WARMING = "warming"
LOST = "lost"
MIN_PAUSE_S = 12.0
"""A longer interval between frames is a pause, in which the couch may have moved."""
MAX_TRUTH_GAP_S = 0.55
"""Linear interpolation across this gap is within about 0.7 mm for 15 mm of 4 s breathing."""
CHI2_95 = 7.815
"""The squared Mahalanobis distance of the boundary of the 95 % region."""


class LostReason(StrEnum):
    """The keywords of `Forecast.reason`. The forecast CSV stores them."""

    INVALID_PIXELS = "invalid_pixels"
    STALE_FRAME = "stale_frame"
    NOT_RECOGNISED = "not_recognised"
    ANATOMY_MISMATCH = "anatomy_mismatch"
    TUMOUR_OBSTRUCTED = "tumour_obstructed"
    TUMOUR_NOT_VISIBLE = "tumour_not_visible"
    UNCERTAIN_POSITION = "uncertain_position"
    IMPLAUSIBLE_MOTION = "implausible_motion"
    VIEWS_DISAGREE = "views_disagree"


@dataclass(frozen=True, eq=False)
class Forecast:
    time_s: float
    positions_mm: Array
    """The GTV centroid in LPS at each of `horizons_s`, (6, 3)."""
    status: str
    """`OK`, `WARMING` or `LOST`."""
    covariances_mm2: Array
    """The covariance of each position, (6, 3, 3). NaN if the network gives none."""
    reason: str = ""
    """A `LostReason` if the status is `LOST`, and otherwise empty."""

    @property
    def horizons_s(self) -> Array:
        return HORIZONS_S


def sample_path_at_horizons(
    known_s: Array, path_mm: Array, frame_times_s: Array, max_gap_s: float = np.inf
) -> Array:
    """Return `path_mm` (n, 3) at each horizon after each frame, (frames, 6, 3); NaN if unknown."""
    return interpolate_known_path(known_s, path_mm, frame_times_s[:, None] + HORIZONS_S, max_gap_s)
