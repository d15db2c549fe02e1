"""Splitting a GTV mask into lesions and specks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from TumorForecastLib.core.errors import InputError
from TumorForecastLib.core.volume import Array, Grid, Volume, compute_bounds_mm
from TumorForecastLib.io.contours.names import MAX_LISTED_COUNT

Rasteriser = Callable[[Grid], Volume]
"""Samples a contour's source at the voxel centres of any grid."""

MAX_LESIONS = 10
_MAX_SPECK_ML = 0.25
_MAX_SPECK_VOXEL_COUNT = 4
_MAX_SPECK_FRACTION = 0.25
_CONNECTIVITY_SPACING_MM = 1.5


@dataclass(frozen=True, eq=False)
class Component:
    """A connected part of a mask."""

    indices: Array
    """The (x, y, z) index of each voxel in `grid`, (n, 3)."""
    grid: Grid

    @property
    def volume_ml(self) -> float:
        return len(self.indices) * self.grid.voxel_ml

    @property
    def centroid_mm(self) -> Array:
        return self.grid.to_mm(self.indices.mean(0))

    def to_mask(self) -> Volume:
        array = np.zeros(self.grid.shape, np.uint8)
        array[tuple(self.indices.T[::-1])] = 1
        return Volume(array, self.grid)


def split_lesions(
    mask: Volume, rasterise: Rasteriser | None = None
) -> tuple[list[Component], list[Component]]:
    """Return the lesions and the specks of a non-empty `mask`, each by descending volume.

    Components are 26-connected, and include what they enclose in a slice. A speck has at most
    0.25 mL or 4 voxels, and at most a quarter of the largest component's volume.

    Args:
        mask: The GTV on the scan's grid.
        rasterise: The source of `mask`. It reconnects parts that a coarse grid has separated,
            such as those of a thin ring.
    """
    grid, slices = mask.grid.crop(*compute_bounds_mm(mask.array, mask.grid))
    is_inside = mask.array[slices] != 0
    connectivity = np.ones((3, 3, 3), bool)
    labels, label_count = ndimage.label(is_inside, connectivity)
    if label_count > 1:
        support = is_inside | _compute_support(rasterise, grid) if rasterise else is_inside.copy()
        for plane in support:
            if plane.any():
                plane[:] = ndimage.binary_fill_holes(plane)
        labels = ndimage.label(support, connectivity)[0] * is_inside
    offset = [axis_slice.start for axis_slice in slices[::-1]]
    components = [
        Component(np.column_stack(indices[::-1]) + offset, mask.grid)
        for indices in ndimage.value_indices(labels, ignore_value=0).values()
    ]
    components.sort(key=lambda component: component.volume_ml, reverse=True)
    max_speck_ml = min(
        compute_max_speck_ml(grid.voxel_ml), _MAX_SPECK_FRACTION * components[0].volume_ml
    )
    lesion_count = sum(component.volume_ml > max_speck_ml for component in components)
    return components[:lesion_count], components[lesion_count:]


def compute_max_speck_ml(voxel_ml: float) -> float:
    """Return the largest volume of a speck in an image with voxels of `voxel_ml`."""
    return max(_MAX_SPECK_ML, (_MAX_SPECK_VOXEL_COUNT + 0.5) * voxel_ml)


def extract_lesions(mask: Volume, rasterise: Rasteriser) -> tuple[list[Volume], list[str]]:
    """Return a mask for each lesion of `mask`, by descending volume, and notes."""
    lesions, specks = split_lesions(mask, rasterise)
    require_lesion_count(len(lesions))
    notes = []
    if len(lesions) > 1:
        notes.append(
            f"The contour was split into {len(lesions)} separate lesions: "
            f"{_format_components(lesions)}."
        )
    if specks:
        noun = "speck" if len(specks) == 1 else "specks"
        notes.append(
            f"Dropped {len(specks)} {noun} disconnected from the GTV: {_format_components(specks)}."
        )
    return [lesion.to_mask() for lesion in lesions], notes


def require_lesion_count(lesion_count: int) -> None:
    if lesion_count > MAX_LESIONS:
        raise InputError(
            f"The GTV has {lesion_count} separate lesions, and the limit is {MAX_LESIONS}. Check "
            "the contour, or give the lesions of each isocentre their own case."
        )


def format_volume_and_position(volume_ml: float, position_mm: Array) -> str:
    """Return text such as '16.5 mL at LPS (-85.5, 80.5, -10.5) mm'."""
    volume = f"{volume_ml:.1f}" if volume_ml >= 1 else f"{volume_ml:.2g}"
    coordinates = ", ".join(f"{value:.1f}" for value in position_mm.round(1) + 0.0)
    return f"{volume} mL at LPS ({coordinates}) mm"


def _format_components(components: Sequence[Component]) -> str:
    descriptions = [
        format_volume_and_position(component.volume_ml, component.centroid_mm)
        for component in components[:MAX_LISTED_COUNT]
    ]
    if len(components) > MAX_LISTED_COUNT:
        descriptions.append(f"{len(components) - MAX_LISTED_COUNT} more")
    return "; ".join(descriptions)


def _compute_support(rasterise: Rasteriser, grid: Grid) -> Array:
    """Return which voxels of `grid` the source intersects, by in-plane supersampling."""
    factors = np.ceil(grid.spacing_mm / _CONNECTIVITY_SPACING_MM).astype(int)
    factors[2] = 1
    spacing_mm = grid.spacing_mm / factors
    origin_mm = grid.origin_mm - (grid.spacing_mm - spacing_mm) / 2
    samples = rasterise(Grid(origin_mm, spacing_mm, grid.size * factors)).array
    slice_count, row_count, column_count = grid.shape
    return samples.reshape(slice_count, row_count, factors[1], column_count, factors[0]).any((2, 4))
