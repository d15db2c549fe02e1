"""Ray geometry and attenuation volumes shared by the projectors."""

from weakref import WeakKeyDictionary

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from TumorForecastLib.core.volume import AIR_HU, Array, Grid, Volume
from TumorForecastLib.geometry.view import View
from TumorForecastLib.motion.sampling import compute_axis_weights, sample_fields, to_tensor

WATER_PER_MM = 0.02
"""The attenuation of water at about 65 keV."""
_FIELD_KNOT_SPACING_MM = 4.5
_MIN_TISSUE_HU = -900
_MOTION_MARGIN_MM = 12.0
_ATTENUATION_CACHE: WeakKeyDictionary[Volume, dict[torch.device, Tensor]] = WeakKeyDictionary()
"""Cache of attenuation volumes by CT and device. An entry is freed with its CT."""
_SURFACE_CACHE: WeakKeyDictionary[Volume, Array] = WeakKeyDictionary()


def get_attenuation(ct: Volume, device: torch.device) -> tuple[Tensor, Grid]:
    """Return the linear attenuation of `ct` per mm, (1, z, y, x), and its grid.

    x and y are padded with one voxel of air. z is not, so border sampling repeats the end slices.
    """
    padding = np.array([1, 1, 0])
    cache = _ATTENUATION_CACHE.setdefault(ct, {})
    grid = Grid(ct.grid.to_mm(-padding), ct.grid.spacing_mm, ct.grid.size + 2 * padding)
    if device not in cache:
        padded = torch.from_numpy(np.zeros(grid.shape, np.float32))
        values = padded[:, 1:-1, 1:-1].copy_(torch.from_numpy(ct.array))
        values.sub_(AIR_HU).clamp_(min=0).mul_(WATER_PER_MM / -AIR_HU)
        cache[device] = padded[None].to(device)
    return cache[device], grid


def compute_ray_points_mm(view: View, columns: Array, rows: Array, depths_mm: Array) -> Array:
    """Return LPS points (depths, rows, columns, 3) on the rays through `columns` x `rows`."""
    # At one depth, the point is an affine function of the pixel.
    corners_mm = view.unproject([[0, 0], [1, 0], [0, 1]], depths_mm[:, None])
    origin_mm, right_mm, down_mm = corners_mm.swapaxes(0, 1)[:, :, None, None]
    first_row_mm = origin_mm + columns[:, None] * (right_mm - origin_mm)
    return first_row_mm + rows[:, None, None] * (down_mm - origin_mm)


def compute_path_per_depth(view: View) -> Array:
    """Return each pixel's ray length per unit depth along `view.axis`, (rows, columns)."""
    points_mm = compute_ray_points_mm(
        view, np.arange(view.size[0]), np.arange(view.size[1]), np.arange(2.0)
    )
    return np.linalg.norm(points_mm[1] - points_mm[0], axis=-1)


def _get_surface_points_mm(ct: Volume) -> Array:
    """Return points about 5 mm apart on the boundary of the tissue, (n, 3)."""
    if ct not in _SURFACE_CACHE:
        step = np.maximum(np.round(5 / ct.grid.spacing_mm), 1).astype(int)
        is_tissue = ct.array[:: step[2], :: step[1], :: step[0]] > _MIN_TISSUE_HU
        index = np.argwhere(is_tissue & ~ndimage.binary_erosion(is_tissue))[:, ::-1] * step
        _SURFACE_CACHE[ct] = ct.grid.to_mm(index if len(index) else ct.grid.size[None] / 2)
    return _SURFACE_CACHE[ct]


def find_depth_range_mm(view: View, ct: Volume) -> tuple[float, float]:
    """Return the range of depths along `view.axis` at which rays intersect tissue, with a margin."""
    points_mm = _get_surface_points_mm(ct)
    outside_px = np.abs(view.project(points_mm) - np.divide(view.size, 2)) - np.divide(view.size, 2)
    is_in_view = (outside_px * view.get_pixel_mm(points_mm.mean(0)) < 2 * _MOTION_MARGIN_MM).all(1)
    depths_mm = (points_mm[is_in_view] if is_in_view.any() else points_mm) @ view.axis
    return depths_mm.min() - _MOTION_MARGIN_MM, depths_mm.max() + _MOTION_MARGIN_MM


def compute_knots(view: View, point_mm: Array, spacing_mm: float) -> list[Array]:
    """Return column and row coordinates about `spacing_mm` apart at `point_mm`, ends included."""
    counts = (
        np.ceil(np.multiply(view.size, view.get_pixel_mm(point_mm)) / spacing_mm).astype(int) + 1
    )
    return [
        np.linspace(0, size - 1, min(count, size))
        for size, count in zip(view.size, counts, strict=True)
    ]


def create_interpolation_matrix(source: Array, target: Array, device: torch.device) -> Tensor:
    """Return the (len(target), len(source)) matrix that interpolates between coordinates."""
    return to_tensor(compute_axis_weights(source, target), device)


def project_fields(
    fields: Tensor, grid: Grid, view: View, depths_mm: Array, point_mm: Array
) -> Array:
    """Return `fields` (n, 3, z, y, x) along the columns and rows of `view`, in mm at `point_mm`.

    The result is (n, depths, 2, knot rows, knot columns), on evenly spaced knots.
    """
    columns, rows = compute_knots(view, point_mm, _FIELD_KNOT_SPACING_MM)
    points_mm = compute_ray_points_mm(view, columns, rows, depths_mm)
    points = to_tensor(np.moveaxis(points_mm, -1, 0)[None], fields.device)
    jacobians = view.get_jacobian(points_mm) * view.get_pixel_mm(point_mm)[:, None]
    projected = torch.einsum(
        "sijca,pasij->pscij",
        to_tensor(jacobians, fields.device),
        sample_fields(fields, grid, points),
    )
    return projected.cpu().numpy().astype(float)


def interpolate_to_pixels(values: Array, view: View) -> Array:
    """Interpolate `values` (..., knot rows, knot columns) to float32 (..., pixels) of `view`."""
    row_weights, column_weights = (
        compute_axis_weights(np.linspace(0, size - 1, count), np.arange(size))
        for size, count in zip(view.size[::-1], values.shape[-2:], strict=True)
    )
    pixels = row_weights @ values @ column_weights.T
    return pixels.reshape(*values.shape[:-2], -1).astype(np.float32)
