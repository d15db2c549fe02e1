"""One X-ray frame with its own geometry."""

from dataclasses import dataclass
from enum import StrEnum
from typing import TYPE_CHECKING

import numpy as np

from TumorForecastLib.core.volume import Array

if TYPE_CHECKING:
    from TumorForecastLib.geometry.view import View

_MIN_RELATIVE_COUNTS = 1e-5


class IntensityType(StrEnum):
    COUNTS = "counts"
    """Proportional to the detected intensity, at any scale: air is bright."""
    LINE_INTEGRALS = "line_integrals"
    """Rising with attenuation: air is dark."""


@dataclass(frozen=True, eq=False)
class Frame:
    pixels: Array
    """The whole detector, (rows, columns)."""
    time_s: float
    view: "View"
    intensity_type: IntensityType = IntensityType.COUNTS
    valid_mask: Array | None = None
    """False where the source knows a pixel to be invalid, (rows, columns)."""
    is_beam_on: bool | None = None
    """The state of the treatment beam, if the source records it."""
    couch_shift_mm: tuple[float, float, float] | None = None
    """The patient's LPS translation by the couch from any fixed origin. `view` excludes it."""


def to_line_integrals(pixels: Array, intensity_type: IntensityType) -> Array:
    """Convert `pixels` of any shape to float32 line integrals, up to an additive constant."""
    values = np.array(pixels, np.float32)
    if intensity_type is IntensityType.LINE_INTEGRALS:
        return values
    max_counts = values.max(initial=0, where=np.isfinite(values))
    floor = max(_MIN_RELATIVE_COUNTS * max_counts, np.finfo(np.float32).tiny)
    return -np.log(np.maximum(values, np.float32(floor)))
