"""Trilinear sampling and Gaussian resampling of images and displacement fields.

Tensors put components before space: a field is (..., 3, z, y, x), points are (batch, 3, ...),
and the components run x, y, z.
"""

import math

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.nn import functional

from TumorForecastLib.core.compilation import compile_kernel
from TumorForecastLib.core.volume import Array, Grid
from TumorForecastLib.motion import trilinear
from TumorForecastLib.motion.threads import map_in_threads


def to_tensor(values: ArrayLike, device: torch.device | str) -> Tensor:
    """Return a contiguous float32 copy of `values` on `device`."""
    return torch.from_numpy(np.array(values, np.float32, order="C")).to(device)


def to_broadcast_vector(values: ArrayLike, points: Tensor) -> Tensor:
    """Return x, y, z `values` in a shape that broadcasts against `points` (batch, 3, ...)."""
    return to_tensor(values, points.device).view(1, 3, *[1] * (points.dim() - 2))


def compute_grid_points_mm(grid: Grid, device: torch.device | str) -> Tensor:
    """Return the LPS position of every voxel, (1, 3, z, y, x)."""
    z, y, x = torch.meshgrid(
        *[to_tensor(grid.get_axis_mm(axis), device) for axis in (2, 1, 0)], indexing="ij"
    )
    return torch.stack([x, y, z])[None]


def to_index(points_mm: Tensor, grid: Grid) -> Tensor:
    """Convert LPS `points_mm` (batch, 3, ...) to continuous voxel indices in `grid`."""
    scale = 1 / grid.spacing_mm
    offset = -grid.origin_mm / grid.spacing_mm
    return torch.addcmul(
        to_broadcast_vector(offset, points_mm), points_mm, to_broadcast_vector(scale, points_mm)
    )


def sample_images(images: Tensor, index: Tensor) -> Tensor:
    """Sample contiguous `images` (batch or 1, z, y, x) at voxel coordinates (batch, 3, ...).

    Returns (batch, ...). Coordinates are clamped to the image.
    """
    images = images.expand(len(index), -1, -1, -1)
    if images.is_cuda:
        grid = Grid(np.zeros(3), np.ones(3), np.array(images.shape[:0:-1]))
        return sample_fields(images[:, None], grid, index)[:, 0]
    values = index.new_zeros(len(index), *index.shape[2:])
    for arrays in zip(
        images.numpy(),
        index.flatten(2).contiguous().numpy(),
        values.flatten(1).numpy(),
        strict=True,
    ):
        trilinear.add_point_samples(*arrays)
    return values


def sample_fields(fields: Tensor, grid: Grid, points_mm: Tensor) -> Tensor:
    """Sample `fields` (batch, channels, z, y, x) at `points_mm` (batch or 1, 3, ...).

    Returns (batch, channels, ...). Positions are clamped to `grid`.
    """
    coordinates = (
        to_index(points_mm, grid) * to_broadcast_vector(2 / (grid.size - 1), points_mm) - 1
    )
    coordinates = coordinates.flatten(2).transpose(1, 2).expand(len(fields), -1, -1)[:, None, None]
    values = functional.grid_sample(fields, coordinates, "bilinear", "border", True)
    return values.view(*fields.shape[:2], *points_mm.shape[2:])


def compute_axis_weights(source: Array, target: Array, sigma: float = 0.0) -> Array:
    """Return the (target, source) matrix that applies a Gaussian, then interpolates linearly.

    `source` and `target` are ascending coordinates, in the same unit as `sigma`.
    """
    position = np.interp(target, source, np.arange(len(source)))
    weights = np.maximum(1 - np.abs(position[:, None] - np.arange(len(source))), 0)
    if sigma > 0:
        distance = (source[:, None] - source) / sigma
        # Truncation avoids denormal numbers, which slow the matrix products.
        gaussian = np.where(np.abs(distance) < 4, np.exp(-0.5 * distance**2), 0)
        weights = weights @ (gaussian / gaussian.sum(1, keepdims=True))
    return weights


class Resampler:
    """Separable Gaussian smoothing and linear resampling of (..., z, y, x) tensors."""

    def __init__(
        self, source: Grid, target: Grid, device: torch.device | str, sigma_mm: ArrayLike = 0.0
    ) -> None:
        sigmas_mm = np.broadcast_to(sigma_mm, 3)
        self._x_weights, self._y_weights, self._z_weights = (
            to_tensor(
                compute_axis_weights(
                    source.get_axis_mm(axis), target.get_axis_mm(axis), sigmas_mm[axis]
                ),
                device,
            )
            for axis in range(3)
        )

    def __call__(self, values: Tensor) -> Tensor:
        return apply_axis_weights(values, self._z_weights, self._y_weights, self._x_weights)


def apply_axis_weights(values: Tensor, z: Tensor, y: Tensor, x: Tensor) -> Tensor:
    """Multiply each of the last three axes by its own banded (new, old) matrix, giving float32."""
    return _mix_slices(_mix_slices(values, z, -3), y, -2) @ x.T


def _mix_slices(values: Tensor, weights: Tensor, axis: int) -> Tensor:
    shape = values.shape
    stacks = values.reshape(-1, shape[axis], math.prod(shape[axis + 1 :]))
    if values.is_cuda:
        mixed = weights @ stacks.float()
    else:
        mixed = torch.empty(len(stacks), len(weights), stacks.shape[2])
        _multiply_sparse(weights.numpy(), stacks.contiguous().numpy(), mixed.numpy())
    return mixed.view(*shape[:axis], -1, *shape[axis + 1 :])


@compile_kernel
def _multiply_sparse(weights: Array, stacks: Array, out: Array) -> None:
    """Write `weights @ stacks` to `out`, and skip the zeros of `weights`."""
    for stack in range(len(stacks)):
        for new in range(len(weights)):
            out[stack, new] = 0
            for old in range(weights.shape[1]):
                weight = weights[new, old]
                if weight != 0:
                    for index in range(out.shape[2]):
                        out[stack, new, index] += weight * np.float32(stacks[stack, old, index])


def invert_fields(fields: Tensor, grid: Grid, iteration_count: int = 12) -> Tensor:
    """Invert `fields` (phases, 3, z, y, x) in mm, by damped fixed-point iteration."""
    points_mm = compute_grid_points_mm(grid, fields.device)

    def invert_field(field: Tensor) -> Tensor:
        inverse = -field
        for _ in range(iteration_count):
            index = to_index(points_mm + inverse, grid).expand(3, -1, -1, -1, -1)
            inverse.lerp_(-sample_images(field, index), 0.7)
        return inverse

    return torch.stack(map_in_threads(invert_field, fields.contiguous()))


def compute_jacobian_determinant(field: Tensor, grid: Grid) -> Tensor:
    """Return the local volume ratio (z, y, x) of `field` (3, z, y, x). It folds where this is <= 0."""
    spacing = [float(step_mm) for step_mm in grid.spacing_mm]
    columns = torch.stack(torch.gradient(field, spacing=spacing, dim=(3, 2, 1)))
    columns += torch.eye(3, device=field.device).view(3, 3, 1, 1, 1)
    return (columns[0] * torch.linalg.cross(columns[1], columns[2], dim=0)).sum(0)
