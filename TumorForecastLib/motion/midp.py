"""The mid-position (MidP) CT, and the propagation of contours to and from it."""

from collections.abc import Sequence
from itertools import batched

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from TumorForecastLib.core.progress import SILENT, Progress
from TumorForecastLib.core.volume import Array, Grid, Volume, compute_bounds_mm
from TumorForecastLib.motion.lattice import LatticeSampler
from TumorForecastLib.motion.sampling import (
    compute_grid_points_mm,
    invert_fields,
    sample_fields,
    sample_images,
    to_index,
    to_tensor,
)
from TumorForecastLib.motion.threads import map_in_threads

_CHUNK_VOXEL_COUNT = 1 << 18
_CHUNKS_PER_UPDATE = 8


def build_midp(
    phases: Sequence[Volume], fields: Tensor, field_grid: Grid, progress: Progress = SILENT
) -> tuple[Volume, list[dict[str, float]]]:
    """Compute the MidP as the median of the warped phases, on the scan's grid.

    Args:
        phases: The phase images in HU, on one grid.
        fields: MidP-to-phase displacements in mm on `field_grid`, (phases, 3, z, y, x).

    Returns:
        The MidP, and each phase's RMS difference from it as `before_hu` and `after_hu` warping.
    """
    scan_grid = phases[0].grid
    device = fields.device
    grid, slices = scan_grid.crop(field_grid.origin_mm, field_grid.end_mm)
    # A GPU samples only floats, and would otherwise convert every phase for each chunk.
    dtype = torch.float32 if fields.is_cuda else None
    images = [torch.from_numpy(phase.array).to(device, dtype) for phase in phases]
    # `grid` extends up to a voxel beyond the fields, whose border values continue there.
    padding = np.ceil(scan_grid.spacing_mm / field_grid.spacing_mm).astype(int)
    knot_grid = Grid(
        field_grid.to_mm(-padding), field_grid.spacing_mm, field_grid.size + 2 * padding
    )
    padded_mm = functional.pad(fields, padding.repeat(2).tolist(), "replicate")
    knots = to_index(padded_mm + compute_grid_points_mm(knot_grid, device), scan_grid)
    sampler = LatticeSampler.from_grids(knot_grid, grid, device)
    midp = phases[0].array.copy()

    def build_chunk(chunk: slice) -> Tensor:
        """Write the median, and return the phases' squared errors before and after warping."""
        warped = [
            sampler.sample_planes(image[None], index[None], chunk)[0]
            for image, index in zip(images, knots, strict=True)
        ]
        median = _compute_median(warped)
        midp[slices][chunk] = median.round().short().cpu().numpy()
        stacks = ([image[slices][chunk] for image in images], warped)
        sums = [(image - median).square_().sum() for stack in stacks for image in stack]
        return torch.stack(sums).view(2, -1)

    step = max(_CHUNK_VOXEL_COUNT // (grid.shape[1] * grid.shape[2]), 1)
    chunks = [slice(start, start + step) for start in range(0, grid.shape[0], step)]
    squared_error_sums = torch.zeros(2, len(phases), device=device)
    for batch in progress.iterate(list(batched(chunks, _CHUNKS_PER_UPDATE)), "Building the MidP"):
        squared_error_sums += torch.stack(map_in_threads(build_chunk, batch)).sum(0)
    rms_hu = (squared_error_sums / float(np.prod(grid.shape))).sqrt().T.tolist()
    residuals = [{"before_hu": before, "after_hu": after} for before, after in rms_hu]
    return Volume(midp, scan_grid), residuals


def _compute_median(stack: Sequence[Tensor]) -> Tensor:
    """Return the median of the images `stack`. For ten, this sorting network is 10x as fast as `sort`."""
    layers = list(stack)
    for sweep in range(len(layers)):
        for index in range(sweep % 2, len(layers) - 1, 2):
            pair = layers[index : index + 2]
            layers[index : index + 2] = torch.minimum(*pair), torch.maximum(*pair)
    return (layers[(len(layers) - 1) // 2] + layers[len(layers) // 2]) / 2


def propagate_to_midp(mask: Volume, field: Tensor, field_grid: Grid) -> tuple[Volume, Array]:
    """Warp a phase's `mask` to the MidP.

    Args:
        field: That phase's MidP-to-phase displacement in mm on `field_grid`, (3, z, y, x).

    Returns:
        The mask on the MidP, and its centroid in LPS mm before rounding to voxels, (3,).
    """
    points_mm = to_tensor(mask.get_points_mm().T[None], field.device)
    midp_points_mm = points_mm + sample_fields(
        invert_fields(field[None], field_grid), field_grid, points_mm
    )
    low_mm, high_mm = (corner[0].cpu().numpy() for corner in midp_points_mm.aminmax(dim=2))
    grid, slices = mask.grid.crop(low_mm - mask.grid.spacing_mm, high_mm + mask.grid.spacing_mm)
    target_mm = compute_grid_points_mm(grid, field.device)
    source_mm = target_mm + sample_fields(field[None], field_grid, target_mm)
    cropped = mask.crop(
        *(corner[0].cpu().numpy() for corner in source_mm.flatten(2).aminmax(dim=2))
    )
    coverage = sample_images(
        to_tensor(cropped.array[None], field.device), to_index(source_mm, cropped.grid)
    )
    # Selecting the voxels of highest coverage preserves the volume; a threshold would shrink it.
    selected = coverage.flatten().topk(max(round(float(coverage.sum())), 1)).indices.cpu().numpy()
    inside = np.zeros(grid.shape, np.uint8)
    inside.flat[selected] = 1
    result = np.zeros(mask.grid.shape, np.uint8)
    result[slices] = inside
    return Volume(result, mask.grid), midp_points_mm[0].mean(1).cpu().numpy().astype(float)


def compute_itv(gtv: Volume, inverse_fields: Tensor, field_grid: Grid) -> Volume:
    """Return the union of the MidP mask `gtv` and its warp to each phase.

    Args:
        inverse_fields: Phase-to-MidP displacements in mm on `field_grid`, (phases, 3, z, y, x).
    """
    low_mm, high_mm = compute_bounds_mm(gtv.array, gtv.grid)
    margin_mm = inverse_fields.abs().amax((0, 2, 3, 4)).cpu().numpy() + gtv.grid.spacing_mm
    grid, slices = gtv.grid.crop(low_mm - margin_mm, high_mm + margin_mm)
    points_mm = compute_grid_points_mm(grid, inverse_fields.device)
    mask = to_tensor(gtv.array[slices][None], inverse_fields.device)
    result = gtv.array.copy()
    for inverse in inverse_fields:
        source_mm = points_mm + sample_fields(inverse[None], field_grid, points_mm)
        result[slices] |= (sample_images(mask, to_index(source_mm, grid))[0] >= 0.5).cpu().numpy()
    return Volume(result, gtv.grid)
