"""Coarse DRRs of a whole detector, without torch so that Slicer's own process can use them."""

from dataclasses import dataclass

import numpy as np

from TumorForecastLib.core.volume import AIR_HU, Array, Volume, compute_bounds_mm
from TumorForecastLib.geometry.view import View

_VOXEL_MM = 2.5
_STEP_MM = 4.0
_MIN_TISSUE_HU = -900
_MIN_BONE_HU = 100
_MAX_HU = 2000


@dataclass(frozen=True, eq=False)
class CoarseDrr:
    total: Array
    """The water-equivalent path in mm, (rows, columns)."""
    bone: Array
    """The part of `total` that is due to bone."""
    is_covered: Array
    """False where a ray meets tissue beyond the ends of the scan."""


class CoarseProjector:
    def __init__(self, ct: Volume) -> None:
        factors = np.maximum(np.round(_VOXEL_MM / ct.grid.spacing_mm), 1).astype(int)
        factors = np.minimum(factors, ct.grid.size)
        hu = ct.array
        for axis, factor in enumerate(factors[::-1]):
            stop = hu.shape[axis] // factor * factor
            hu = np.moveaxis(hu, axis, 0)
            hu = sum(hu[start:stop:factor].astype(np.float32) for start in range(factor)) / factor
            hu = np.moveaxis(hu, 0, axis)
        self._spacing_mm = ct.grid.spacing_mm * factors
        # Air is padded in x and y. Beyond the ends of the scan, the end slices are repeated.
        density = np.pad((hu.clip(AIR_HU, _MAX_HU) - AIR_HU) / -AIR_HU, [(0, 0), (1, 1), (1, 1)])
        self._origin_mm = ct.grid.to_mm((factors - 1) / 2) - self._spacing_mm * (1, 1, 0)
        self._density = np.ascontiguousarray(density, np.float32)
        is_tissue = ct.array > _MIN_TISSUE_HU
        self._bounds_mm = np.array(compute_bounds_mm(is_tissue | ~is_tissue.any(), ct.grid))

    @property
    def centre_mm(self) -> Array:
        return self._bounds_mm.mean(0)

    def render(self, view: View) -> CoarseDrr:
        depths_mm = np.sort(self._bounds_mm * view.axis, axis=0).sum(1)
        step_count = int(np.ptp(depths_mm) / _STEP_MM) + 2
        pixels = np.stack(np.meshgrid(*map(np.arange, view.size)), -1)
        near_mm, far_mm = view.unproject(pixels, depths_mm[:, None, None])
        start = ((near_mm - self._origin_mm) / self._spacing_mm).reshape(-1, 3).T.astype(np.float32)
        step_mm = (far_mm - near_mm) / (step_count - 1)
        step = (step_mm / self._spacing_mm).reshape(-1, 3).T.astype(np.float32)
        sums = np.zeros((3, start.shape[1]), np.float32)
        last_slice = len(self._density) - 1
        for number in range(step_count):
            index = start + number * step
            density = self._sample_density(index)
            sums[0] += density
            sums[1] += np.maximum(density - np.float32(1 + _MIN_BONE_HU / -AIR_HU), 0)
            sums[2] += density * (np.abs(index[2] - last_slice / 2) > last_slice / 2)
        total, bone, uncovered = sums.reshape(3, *view.size[::-1]) * np.linalg.norm(
            step_mm, axis=-1
        )
        return CoarseDrr(total, bone, uncovered < 2 * _STEP_MM)

    def _sample_density(self, index: Array) -> Array:
        """Interpolate at `index` (3, n), as x, y, z. This is 3 times faster than `map_coordinates`."""
        slice_count, row_count, column_count = self._density.shape
        upper = np.array([[column_count], [row_count], [slice_count]], np.float32) - 1.001
        index = index.clip(0, upper)
        floor = np.floor(index)
        x, y, z = index - floor
        columns, rows, slices = floor.astype(np.intp)
        flat = (slices * row_count + rows) * column_count + columns
        values = self._density.ravel()

        def sample_line(offset: int) -> Array:
            low = values[offset:].take(flat, mode="clip")
            return low + x * (values[offset + 1 :].take(flat, mode="clip") - low)

        def sample_plane(offset: int) -> Array:
            low = sample_line(offset)
            return low + y * (sample_line(offset + column_count) - low)

        low = sample_plane(0)
        return low + z * (sample_plane(row_count * column_count) - low)
