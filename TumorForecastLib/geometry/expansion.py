"""Expansion of a structure by a margin on each axis, as from a GTV to its PTV.

The expansion is by an ellipsoid, from the structure's interpolated surface. It is therefore not
rounded to the CT's voxels, which may be larger than the difference between two margins.
"""

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage
from scipy.spatial import KDTree

from TumorForecastLib.core.volume import Array, Grid, Volume, compute_bounds_mm

MIN_MARGIN_MM = 0.75
"""A smaller margin is raised to this, because it would leave gaps between the surface's points."""
_SURFACE_SPACING_MM = 1.0
_MAX_RELATIVE_DISTANCE = 2.0


class Surface:
    """The surface of a non-empty mask: the interpolated level that encloses the mask's volume."""

    def __init__(self, mask: Volume, smoothing_mm: ArrayLike = 0.0) -> None:
        """`smoothing_mm` is the SD of a Gaussian that removes the steps between voxels."""
        low_mm, high_mm = compute_bounds_mm(mask.array, mask.grid)
        cropped = mask.crop(low_mm - smoothing_mm, high_mm + smoothing_mm)
        sigma = (smoothing_mm / mask.grid.spacing_mm)[::-1]
        smooth = ndimage.gaussian_filter(cropped.array != 0, sigma, 0, np.float32, "constant")
        self._mask = Volume(smooth, cropped.grid)
        padding_mm = mask.grid.spacing_mm + _SURFACE_SPACING_MM
        # The irrational factor keeps the samples from coinciding with the voxels' faces.
        grid = Grid.from_bounds(
            low_mm - padding_mm, high_mm + np.sqrt(2) * padding_mm, _SURFACE_SPACING_MM
        )
        values = self._interpolate_mask(compute_voxel_centres_mm(grid))
        inside_share = mask.volume_ml / (grid.voxel_ml * values.size)
        self._level = float(np.clip(np.quantile(values, 1 - inside_share), 0.05, 0.5))
        self.points_mm = _find_zero_crossings_mm(values - self._level, grid)
        """Points on the surface, about 1 mm apart, (n, 3)."""

    def contains_points(self, points_mm: Array) -> Array:
        """Return whether each of `points_mm` (..., 3) is inside."""
        return self._interpolate_mask(points_mm) > self._level

    def get_bounds_mm(self, margin_mm: ArrayLike = 0) -> tuple[Array, Array]:
        """Return the lowest and the highest corner of the expansion by `margin_mm`."""
        return self.points_mm.min(0) - margin_mm, self.points_mm.max(0) + margin_mm

    def compute_relative_distances(self, points_mm: Array, margin_mm: ArrayLike) -> Array:
        """Return the factor on `margin_mm` at which the expansion reaches each of `points_mm`.

        It is 0 inside the structure and 1 on the expansion's surface, and is clipped at 2.
        """
        radii_mm = np.maximum(margin_mm, MIN_MARGIN_MM)
        is_outside = ~self.contains_points(points_mm)
        distances = np.zeros(is_outside.shape)
        tree = KDTree(self.points_mm / radii_mm, leafsize=32, compact_nodes=False)
        distances[is_outside] = tree.query(
            points_mm[is_outside] / radii_mm, distance_upper_bound=_MAX_RELATIVE_DISTANCE
        )[0]
        return np.minimum(distances, _MAX_RELATIVE_DISTANCE)

    def compute_coverage(self, points_mm: Array, margin_mm: ArrayLike, ramp_mm: float) -> Array:
        """Return 1 inside the expansion and 0 outside, with a linear ramp across its surface."""
        mean_margin_mm = np.maximum(margin_mm, MIN_MARGIN_MM).mean()
        distances = self.compute_relative_distances(points_mm, margin_mm)
        return np.clip(0.5 + (1 - distances) * max(mean_margin_mm / ramp_mm, 0.5), 0, 1)

    def _interpolate_mask(self, points_mm: Array) -> Array:
        index = np.moveaxis(self._mask.grid.to_index(points_mm)[..., ::-1], -1, 0)
        return ndimage.map_coordinates(self._mask.array, index, order=1, mode="grid-constant")


def expand_mask(mask: Volume, margin_mm: ArrayLike, spacing_mm: float = 1.0) -> Volume:
    """Return `mask` expanded by `margin_mm`, a scalar or (LR, AP, SI), on a new grid around it."""
    surface = Surface(mask)
    bounds_mm = surface.get_bounds_mm(np.add(margin_mm, MIN_MARGIN_MM + spacing_mm))
    grid = Grid.from_bounds(*bounds_mm, spacing_mm)
    distances = surface.compute_relative_distances(compute_voxel_centres_mm(grid), margin_mm)
    return Volume((distances <= 1).astype(np.uint8), grid)


def compute_voxel_centres_mm(grid: Grid) -> Array:
    """Return the LPS position of every voxel, (z, y, x, 3)."""
    return grid.to_mm(np.moveaxis(np.indices(grid.shape), 0, -1)[..., ::-1])


def _find_zero_crossings_mm(values: Array, grid: Grid) -> Array:
    """Return the points (n, 3) between neighbouring voxels at which `values` changes its sign."""
    indices = []
    for step in np.eye(3, dtype=int):
        first = np.argwhere(np.diff(values > 0, axis=int(step.argmax())))
        before = values[tuple(first.T)]
        after = values[tuple((first + step).T)]
        indices.append(first + (before / (before - after))[:, None] * step)
    return grid.to_mm(np.concatenate(indices)[:, ::-1])
