"""Groupwise registration of all phases to their own mid-position.

Each iteration warps every phase, and takes one Gauss-Newton (Lucas-Kanade) step towards the mean
of the warped phases. All phases share the mean image's structure tensor. Subtracting the
time-weighted mean field after each step makes that mean image the mid-position by construction.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from TumorForecastLib.core.progress import SILENT, Progress
from TumorForecastLib.core.volume import Array, Grid, Volume, compute_bounds_mm
from TumorForecastLib.motion.lattice import LatticeSampler
from TumorForecastLib.motion.sampling import (
    Resampler,
    compute_grid_points_mm,
    to_broadcast_vector,
    to_index,
    to_tensor,
)
from TumorForecastLib.motion.threads import map_in_threads

_BODY_THRESHOLD_HU = -500
_BODY_MARGIN_MM = 10

_PYRAMID_LEVELS = ((12.0, 10), (6.0, 10), (3.3, 6))
"""The image spacing in mm and the iteration count of each level. The field spacing is double."""

_CONTRAST_SIGMA_VOXELS = 1.4
_MATCH_SIGMA_VOXELS = 4.0
_FIELD_SIGMA_VOXELS = 1.7
_CONTRAST_FLOOR_HU = 30.0
_DAMPING = 0.01
_RELAXATION = 1.5
"""The over-relaxation factor, which compensates for smoothing and damping."""
_CYCLE_SMOOTHING = 0.5


def _find_body_bounds_mm(phases: Sequence[Volume]) -> tuple[Array, Array]:
    """Return the LPS corners of the body in all `phases`, with a margin and clipped to the scan."""
    grid = phases[0].grid
    is_body = np.zeros(grid.shape, bool)
    for phase in phases:
        is_body |= phase.array > _BODY_THRESHOLD_HU
    low_mm, high_mm = compute_bounds_mm(is_body, grid)
    return (
        np.maximum(low_mm - _BODY_MARGIN_MM, grid.origin_mm),
        np.minimum(high_mm + _BODY_MARGIN_MM, grid.end_mm),
    )


def register_phases(
    phases: Sequence[Volume],
    time_shares: Array,
    device: torch.device,
    progress: Progress = SILENT,
) -> tuple[Tensor, Grid]:
    """Register `phases` to their mid-position.

    Args:
        phases: The phase images in HU, in cycle order and on one grid.
        time_shares: The fraction of the cycle's duration in each phase, (phases,).

    Returns:
        MidP-to-phase displacements in mm, (phases, 3, z, y, x), and their grid over the body.
    """
    bounds_mm = _find_body_bounds_mm(phases)
    finest_grid = Grid.from_bounds(*bounds_mm, _PYRAMID_LEVELS[-1][0])
    downsample = _create_downsampler(phases[0].crop(*bounds_mm).grid, finest_grid, device)
    crops = [torch.from_numpy(phase.crop(*bounds_mm).array).to(device) for phase in phases]
    images = torch.stack(map_in_threads(downsample, crops))

    field_grid = Grid.from_bounds(*bounds_mm, 1000)
    fields = torch.zeros(len(phases), 3, *field_grid.shape, device=device)
    for level_number, (spacing_mm, iteration_count) in enumerate(_PYRAMID_LEVELS, 1):
        grid = Grid.from_bounds(*bounds_mm, spacing_mm)
        level_images = map_in_threads(_create_downsampler(finest_grid, grid, device), images)
        solver = _LevelSolver(level_images, grid, time_shares)
        fields = Resampler(field_grid, solver.field_grid, device)(fields)
        field_grid = solver.field_grid
        task = f"Registering, level {level_number} of {len(_PYRAMID_LEVELS)}"
        for _ in progress.iterate(range(iteration_count), task):
            fields = solver.update_fields(fields)
    return fields, field_grid


def _create_downsampler(source: Grid, target: Grid, device: torch.device) -> Resampler:
    anti_alias_mm = 0.5 * np.sqrt(np.maximum(target.spacing_mm**2 - source.spacing_mm**2, 0))
    return Resampler(source, target, device, anti_alias_mm)


class _LevelSolver:
    """The Gauss-Newton iteration on one level."""

    def __init__(self, images: list[Tensor], grid: Grid, time_shares: Array) -> None:
        device = images[0].device
        voxel_mm = float(grid.spacing_mm.mean())
        self.field_grid = Grid.from_bounds(grid.origin_mm, grid.end_mm, 2 * voxel_mm)
        self._grid = grid
        self._cycle_filter = to_tensor(_compute_cycle_filter(time_shares, _CYCLE_SMOOTHING), device)
        self._identity_index = to_index(compute_grid_points_mm(self.field_grid, device), grid)
        self._sampler = LatticeSampler.from_grids(self.field_grid, grid, device)
        self._upsample = Resampler(self.field_grid, grid, device)
        self._window = Resampler(grid, self.field_grid, device, _MATCH_SIGMA_VOXELS * voxel_mm)
        self._smooth = Resampler(
            self.field_grid, self.field_grid, device, _FIELD_SIGMA_VOXELS * voxel_mm
        )

        # Contrast normalisation removes lung density changes, and weights vessels like ribs.
        blur = Resampler(grid, grid, device, _CONTRAST_SIGMA_VOXELS * voxel_mm)

        def normalise_contrast(image: Tensor) -> Tensor:
            image -= blur(image)
            return image.div_(blur(image**2).add_(_CONTRAST_FLOOR_HU**2).sqrt_())

        self._images = map_in_threads(normalise_contrast, images)
        self._warped = torch.empty(len(images), *grid.shape, device=device)
        self._validity = torch.empty_like(self._warped)

    def update_fields(self, fields: Tensor) -> Tensor:
        """Return `fields` (phases, 3, z, y, x) in mm after one iteration."""
        warped = self._warped
        validity = self._validity
        fields_voxels = fields / to_broadcast_vector(self._grid.spacing_mm, fields)
        last_slice = self._grid.shape[0] - 1

        def warp_phase(phase: int) -> None:
            knots = fields_voxels[phase] + self._identity_index
            # Samples beyond the scan's first or last slice get a negligible weight.
            z = self._upsample(knots[0, 2])
            torch.minimum(z, last_slice - z, out=validity[phase]).add_(1).clamp_(1e-3, 1)
            samples = self._sampler.sample_planes(self._images[phase][None], knots)[0]
            torch.mul(samples, validity[phase], out=warped[phase])

        map_in_threads(warp_phase, range(len(fields)))
        mean = warped.sum(0) / validity.sum(0)
        gradient = torch.stack(torch.gradient(mean, dim=(2, 1, 0)))
        inverse = _compute_inverse_structure_tensor(gradient, self._window, _DAMPING)
        spacing_mm = to_broadcast_vector(self._grid.spacing_mm, fields)[0]

        def step_phase(phase: int) -> Tensor:
            force = self._window(gradient * (mean * validity[phase]).sub_(warped[phase]))
            step = (inverse * force).sum(1).clamp_(-1, 1)
            return self._smooth(fields_voxels[phase].add_(step, alpha=_RELAXATION) * spacing_mm)

        fields = torch.stack(map_in_threads(step_phase, range(len(fields))))
        return torch.tensordot(self._cycle_filter, fields, 1)


def _compute_inverse_structure_tensor(
    gradient: Tensor, window: Resampler, damping: float
) -> Tensor:
    """Return the damped inverse of the windowed outer product of the gradient, (3, 3, z, y, x)."""
    xx, yy, zz = window(gradient**2) + damping
    xy, yz, zx = window(gradient * gradient.roll(-1, 0))
    rows = torch.stack([torch.stack(row) for row in ((xx, xy, zx), (xy, yy, yz), (zx, yz, zz))])
    cofactors = torch.linalg.cross(rows.roll(-1, 0), rows.roll(-2, 0), dim=1)
    return cofactors / (rows[0] * cofactors[0]).sum(0)


def _compute_cycle_filter(time_shares: Array, strength: float) -> Array:
    """Return the (phases, phases) matrix that damps harmonics above the second and removes the mean.

    Unlike smoothing between adjacent phases, it preserves the motion's amplitude.
    """
    angle = 2 * np.pi * (np.cumsum(time_shares) - time_shares / 2)
    basis = np.stack(
        [sinusoid(harmonic * angle) for harmonic in range(3) for sinusoid in (np.cos, np.sin)], 1
    )
    identity = np.eye(len(angle))
    return (identity - time_shares) @ (
        identity + strength * (basis @ np.linalg.pinv(basis) - identity)
    )
