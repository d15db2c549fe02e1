"""The PTV of a strategy: its volume, the lung inside it, and its outline for export."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import ndimage

from TumorForecastLib.core import margins
from TumorForecastLib.core.volume import Array, Grid, Volume
from TumorForecastLib.geometry.expansion import MIN_MARGIN_MM, Surface, compute_voxel_centres_mm
from TumorForecastLib.motion.checks import segment_lungs

_CELL_COUNT = 24
"""Along each side of the box in which a volume is integrated."""
_MAX_LUNG_HU = -400
_OUTLINE_SPACING_MM = 1.0


@dataclass(frozen=True, eq=False)
class TargetAnatomy:
    """The structures that the PTVs are made from. All are on the grid of `midp`."""

    midp: Volume
    gtv: Volume
    itv: Volume

    @cached_property
    def _gtv_surface(self) -> Surface:
        return Surface(self.gtv)

    @cached_property
    def _itv_surface(self) -> Surface:
        return Surface(self.itv)

    @cached_property
    def _lungs(self) -> Volume:
        return segment_lungs(self.midp)

    def measure_ptv_ml(self, strategy: str, expansion_mm: Array) -> tuple[float, float]:
        """Return the volume of the PTV, and that of the lung inside it and outside the GTV.

        `expansion_mm` starts from the ITV for that strategy, and otherwise from the GTV.
        """
        surface = self._get_surface(strategy)
        low_mm, high_mm = surface.get_bounds_mm(np.maximum(expansion_mm, MIN_MARGIN_MM))
        spacing_mm = (high_mm - low_mm) / _CELL_COUNT
        grid = Grid(low_mm, spacing_mm, np.full(3, _CELL_COUNT + 1))
        points_mm = compute_voxel_centres_mm(grid)
        coverage = surface.compute_coverage(points_mm, expansion_mm, spacing_mm.mean())
        # The mask of the lungs is coarse, so it only tells them from the air around the patient.
        is_lung = _sample_volume(self.midp, points_mm) < _MAX_LUNG_HU
        is_lung &= _sample_volume(self._lungs, points_mm) > 0
        is_lung &= ~self._gtv_surface.contains_points(points_mm)
        return grid.voxel_ml * coverage.sum(), grid.voxel_ml * (coverage * is_lung).sum()

    def create_ptv(self, strategy: str, values: margins.StrategyMargins) -> Volume:
        """Return an image on the slices of `midp` whose 0.5 level is the PTV's outline."""
        surface = self._get_surface(strategy)
        expansion_mm = np.subtract(values.margin_mm, values.envelope_mm)
        padding_mm = expansion_mm + MIN_MARGIN_MM + _OUTLINE_SPACING_MM
        low_mm, high_mm = np.add(surface.get_bounds_mm(padding_mm), values.offset_mm)
        slices = self.midp.grid.crop(low_mm, high_mm)[0]
        low_mm[2] = slices.origin_mm[2]
        high_mm[2] = slices.end_mm[2]
        spacing_mm = (_OUTLINE_SPACING_MM, _OUTLINE_SPACING_MM, slices.spacing_mm[2])
        grid = Grid.from_bounds(low_mm, high_mm, spacing_mm)
        points_mm = compute_voxel_centres_mm(grid) - values.offset_mm
        return Volume(surface.compute_coverage(points_mm, expansion_mm, 2 * spacing_mm[0]), grid)

    def _get_surface(self, strategy: str) -> Surface:
        return self._itv_surface if strategy == margins.ITV else self._gtv_surface


def _sample_volume(volume: Volume, points_mm: Array) -> Array:
    index = np.moveaxis(volume.grid.to_index(points_mm)[..., ::-1], -1, 0)
    return ndimage.map_coordinates(volume.array, index, float, 1, "nearest")
