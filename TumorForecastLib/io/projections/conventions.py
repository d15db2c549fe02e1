"""The choices that a file format leaves to its exporter."""

from dataclasses import dataclass, replace

import numpy as np

from TumorForecastLib.core.volume import Array
from TumorForecastLib.geometry.cone_beam import ConeBeamGeometry


@dataclass(frozen=True)
class Convention:
    """One interpretation of a stack. The default takes its headers and pixels as they are."""

    angle_description: str = ""
    """What the stack's angle is taken to be, if the format leaves that open."""
    source_offset_deg: float = 0.0
    """Added to the source angle."""
    is_offset_y_reversed: bool = False
    is_offset_y_uncertain: bool = False
    """Whether the pixels may overrule the sign of the detector's longitudinal offset."""
    is_bottom_up: bool = False
    inversion_level: float | None = None
    """If set, counts are this level minus the stored values."""

    def describe(self) -> str:
        inversion = self.inversion_level and f"counts are {self.inversion_level:g} minus the values"
        return "; ".join(filter(None, [self.angle_description, inversion or ""]))

    def convert_pixels(self, pixels: Array) -> Array:
        if self.inversion_level is not None:
            pixels = np.subtract(self.inversion_level, pixels, dtype=np.float32)
        return np.ascontiguousarray(pixels[::-1]) if self.is_bottom_up else pixels

    def convert_geometry(self, geometry: ConeBeamGeometry) -> ConeBeamGeometry:
        x_mm, y_mm = geometry.detector_offset_mm
        return replace(
            geometry,
            source_angle_deg=(geometry.source_angle_deg + self.source_offset_deg) % 360,
            detector_offset_mm=(x_mm, -y_mm if self.is_offset_y_reversed else y_mm),
        )
