"""Sampling of volumes on a deformed lattice, whose deformation is given at coarser knots."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from TumorForecastLib.core.volume import Array, Grid
from TumorForecastLib.motion import trilinear
from TumorForecastLib.motion.sampling import (
    apply_axis_weights,
    compute_axis_weights,
    sample_images,
    to_tensor,
)

_CUDA_CHUNK_POINT_COUNT = 1 << 26
_CPU_CHUNK_PLANE_COUNT = 6
"""The whole batch samples each chunk in turn, while its voxels are in the cache."""


class LatticeSampler:
    """`knot_axes` and `sample_axes` are ascending coordinates of the planes, rows and columns.

    `volumes` are contiguous, of any real type, (n or 1, z, y, x). `knots` are voxel indices in
    them, which run x, y, z, (n, 3, planes, rows, columns).
    """

    def __init__(
        self, knot_axes: Sequence[Array], sample_axes: Sequence[Array], device: torch.device
    ) -> None:
        self._device = device
        self._axis_pairs = list(zip(knot_axes, sample_axes, strict=True))
        self._positions = [
            np.interp(samples, knots, np.arange(len(knots))).astype(np.float32)
            for knots, samples in self._axis_pairs
        ]

    @cached_property
    def _weights(self) -> list[Tensor]:
        return [to_tensor(compute_axis_weights(*pair), self._device) for pair in self._axis_pairs]

    @staticmethod
    def from_grids(knots: Grid, samples: Grid, device: torch.device) -> "LatticeSampler":
        knot_axes, sample_axes = (
            [grid.get_axis_mm(axis) for axis in (2, 1, 0)] for grid in (knots, samples)
        )
        return LatticeSampler(knot_axes, sample_axes, device)

    def sample_planes(self, volumes: Tensor, knots: Tensor, planes: slice = slice(None)) -> Tensor:
        """Return the samples on `planes`, (n, planes, rows, columns)."""
        if knots.is_cuda:
            plane_weights, *weights = self._weights
            index = apply_axis_weights(knots, plane_weights[planes], *weights)
            return sample_images(volumes.float(), index)
        plane_positions, rows, columns = self._positions
        return _run_kernel(volumes, knots, (plane_positions[planes], rows, columns), len(rows))

    def sum_planes(self, volumes: Tensor, knots: Tensor) -> Tensor:
        """Return the sum of the samples over all planes, (n, rows, columns)."""
        if not knots.is_cuda:
            # The rays of one row stay within a few slices of a CT, which then fit in the cache.
            planes, rows, columns = self._positions
            return _run_kernel(volumes, knots.transpose(2, 3), (rows, planes, columns), 1)[:, :, 0]
        plane_count, row_count, column_count = map(len, self._positions)
        step = max(_CUDA_CHUNK_POINT_COUNT // (len(knots) * row_count * column_count), 1)
        chunks = (slice(start, start + step) for start in range(0, plane_count, step))
        return torch.stack([self.sample_planes(volumes, knots, c).sum(1) for c in chunks]).sum(0)


def _run_kernel(
    volumes: Tensor, knots: Tensor, positions: Sequence[Array], row_count: int
) -> Tensor:
    planes, rows, columns = positions
    out = np.zeros((len(knots), len(planes), row_count, len(columns)), np.float32)
    volumes = volumes.expand(len(knots), -1, -1, -1)
    # The kernel reads two knots on each axis, without bounds checks.
    knots = knots.expand(-1, -1, *(max(count, 2) for count in knots.shape[2:]))
    items = list(zip(volumes.numpy(), knots.contiguous().numpy(), out, strict=True))
    for start in range(0, len(planes), _CPU_CHUNK_PLANE_COUNT):
        chunk = slice(start, start + _CPU_CHUNK_PLANE_COUNT)
        for volume, index, images in items:
            trilinear.add_lattice_samples(
                volume, index, planes[chunk], rows, columns, images[chunk]
            )
    return torch.from_numpy(out)
