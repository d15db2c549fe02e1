"""The fast projector, for training.

The MidP is projected once into a few slabs across the beam. A frame is the sum of those slabs,
each warped in 2D by the motion at its own depth.
"""

from copy import copy
from functools import partial
from itertools import pairwise, product
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional

from TumorForecastLib.core.volume import Array, Volume
from TumorForecastLib.geometry.view import View
from TumorForecastLib.imaging import rays
from TumorForecastLib.motion.lattice import LatticeSampler
from TumorForecastLib.motion.lesion import Lesion
from TumorForecastLib.motion.model import MotionModel
from TumorForecastLib.motion.sampling import to_index, to_tensor
from TumorForecastLib.motion.states import DeformationStates, InverseMap

MARGIN_MM = 100.0
"""How far the slabs extend beyond the view, for tissue that moves into it."""
KNOT_SPACING_MM = 6.5
MIN_THICKNESS_MM = 9.0
MAX_THICKNESS_MM = 26.0
_RAY_STEP_MM = 1.5
_CHUNK_POINT_COUNT = 1 << 18
"""On the CPU, this keeps temporaries in the cache."""


class ModelErrors(NamedTuple):
    """Deviations from the motion model, for each frame and slab."""

    motion_gain: Array
    offset_mm: Array
    """(frames, slabs, 2)."""
    density_gain: Array


class SlabProjector:
    def __init__(self, model: MotionModel, lesion: Lesion, view: View) -> None:
        device = model.device
        centroid_mm = lesion.centroid_mm
        padded_view = pad_view(view, centroid_mm, MARGIN_MM)
        size = np.array(padded_view.size)
        edges_mm = compute_slab_edges_mm(model.midp, view, centroid_mm)
        self._project_slabs = partial(
            project_slabs, view=padded_view, edges_mm=edges_mm, device=device
        )
        self._slabs = self._project_slabs(model.midp)[:, None]
        offsets_mm = edges_mm - centroid_mm @ view.axis
        self._has_lesion = (offsets_mm[1:] > -lesion.radius_mm) & (
            offsets_mm[:-1] < lesion.radius_mm
        )

        columns, rows = rays.compute_knots(view, centroid_mm, KNOT_SPACING_MM)
        depths_mm = (edges_mm[1:] + edges_mm[:-1]) / 2
        knots_mm = rays.compute_ray_points_mm(view, columns, rows, depths_mm)
        self._axis = to_tensor(view.axis, device)
        derivative = np.gradient(np.eye(len(depths_mm)), depths_mm, axis=0)
        self._depth_derivative = to_tensor(derivative, device)
        self._inverse_map = InverseMap(model, lesion, knots_mm)
        self._knot_shape = knots_mm.shape[:3]
        # Projects onto grid_sample's square from -1 to 1, less 0.5.
        unit_view = padded_view.crop((*(size / 2), *(size / 2)), (1, 1))
        self._matrix = to_tensor(unit_view.matrix, device)
        all_columns, all_rows = map(np.arange, view.size)
        self._column_weights = rays.create_interpolation_matrix(columns, all_columns, device).T
        row_weights = rays.create_interpolation_matrix(rows, all_rows, device)
        self._row_weights, self._row_indices = row_weights.topk(2)
        self._frame_shape = view.size[::-1]
        self._units_per_mm = 2 / (size * view.get_pixel_mm(centroid_mm))
        self._batch_size = 1024 if device.type == "cuda" else 32

    def __call__(self, states: DeformationStates, errors: ModelErrors | None = None) -> Tensor:
        """Return line integrals, (states, rows, columns)."""
        errors = errors or self.sample_errors(np.random.default_rng(0), np.zeros(len(states)))
        frames = self._slabs.new_empty(len(states), *self._frame_shape)
        for start in range(0, len(states), self._batch_size):
            rows = slice(start, start + self._batch_size)
            frames[rows] = self._render_batch(states[rows], ModelErrors(*(e[rows] for e in errors)))
        return frames

    def subtract_volume(self, ct: Volume) -> "SlabProjector":
        """Return a projector of the MidP less the attenuation of `ct`."""
        projector = copy(self)
        projector._slabs = self._slabs - self._project_slabs(ct)[:, None]
        return projector

    def sample_errors(self, rng: Generator, severity: Array) -> ModelErrors:
        """Sample model errors for each frame, whose `severity` runs from none (0) to large (1).

        In real frames, ribs lag where the lung slides past them, and lung density changes.
        """
        shape = (len(severity), len(self._has_lesion))
        background_severity = severity[:, None] * ~self._has_lesion
        return ModelErrors(
            1 + background_severity * rng.uniform(-1.2, 1.2, shape),
            background_severity[..., None] * rng.normal(0, 1.2, (*shape, 2)),
            1 + severity[:, None] * rng.normal(0, 0.12, shape),
        )

    def _render_batch(self, states: DeformationStates, errors: ModelErrors) -> Tensor:
        points_mm = self._inverse_map(states, errors.motion_gain)
        device = points_mm.device
        shape = (len(states), -1, *self._knot_shape)
        homogeneous = self._matrix[:, :3] @ points_mm + self._matrix[:, 3:]
        warps = points_mm.new_empty(self._knot_shape[0], 3, len(states), *self._knot_shape[1:])
        coordinates, gain = warps.permute(2, 1, 0, 3, 4).split(2, 1)
        offset = to_tensor(errors.offset_mm * self._units_per_mm + 0.5, device).mT[..., None, None]
        torch.addcdiv(offset, *homogeneous.view(shape).split(2, 1), out=coordinates)
        # A slab that is stretched along the beam attenuates more.
        depth_mm = (self._axis @ points_mm).view(len(states), self._knot_shape[0], -1)
        compression = (self._depth_derivative @ depth_mm).clamp_(min=0.4).view(shape)
        density_gain = to_tensor(errors.density_gain, device)[:, None, :, None, None]
        torch.div(density_gain, compression, out=gain)
        return self._sum_warped_slabs(warps)

    def _sum_warped_slabs(self, warps: Tensor) -> Tensor:
        """`warps` (slabs, 3, n, knot rows, knot columns) holds two coordinates and a gain."""
        total = warps.new_zeros(self._frame_shape[0], warps.shape[2], self._frame_shape[1])
        # Threads divide the work by slab, so each pass takes an even number of slabs.
        count = (
            len(warps) if warps.is_cuda else 2 * max(_CHUNK_POINT_COUNT // total.numel() // 2, 1)
        )
        for slabs, coarse in zip(self._slabs.split(count), warps.split(count), strict=True):
            lines = (coarse.movedim(3, 0).contiguous() @ self._column_weights).flatten(1)
            # Each row mixes two lines of knots. This is three times as fast as a matrix product.
            fine = functional.embedding_bag(
                self._row_indices, lines, mode="sum", per_sample_weights=self._row_weights
            )
            fine = fine.view(len(total), len(slabs), 3, -1).permute(1, 0, 3, 2)
            values = functional.grid_sample(slabs, fine[..., :2], "bilinear", "border", False)
            total += values[:, 0].mul_(fine[..., 2]).sum(0).view_as(total)
        return total.transpose(0, 1)


def pad_view(view: View, point_mm: Array, margin_mm: float) -> View:
    """Extend `view` on every side by an even number of pixels, at least `margin_mm` at `point_mm`."""
    margin = 2 * np.ceil(margin_mm / view.get_pixel_mm(point_mm) / 2).astype(int)
    size = np.add(view.size, 2 * margin)
    return view.crop((*-margin, *size), (int(size[0]), int(size[1])))


def compute_slab_edges_mm(
    ct: Volume,
    view: View,
    centre_mm: Array,
    growth: float = 1.2,
    max_thickness_mm: float = MAX_THICKNESS_MM,
) -> Array:
    """Return slab boundaries along `view.axis`.

    One slab is centred on `centre_mm`, and each further one is `growth` times as thick.
    """
    near_mm, far_mm = rays.find_depth_range_mm(view, ct)
    thicknesses_mm = np.minimum(MIN_THICKNESS_MM * growth ** np.arange(60), max_thickness_mm)
    distances_mm = np.cumsum(thicknesses_mm) - MIN_THICKNESS_MM / 2
    edges_mm = centre_mm @ view.axis + np.concatenate([-distances_mm[::-1], distances_mm])
    is_inner = (edges_mm > near_mm + MIN_THICKNESS_MM) & (edges_mm < far_mm - MIN_THICKNESS_MM)
    return np.array([near_mm, *edges_mm[is_inner], far_mm])


def project_slabs(ct: Volume, view: View, edges_mm: Array, device: torch.device) -> Tensor:
    """Return the line integrals of `ct` between consecutive `edges_mm`, (slabs, rows, columns)."""
    attenuation, grid = rays.get_attenuation(ct, device)
    # A ray's points are linear in each of depth, row and column, so the corners are exact knots.
    end_columns, end_rows = (np.array([0, size]) for size in view.size)
    pixel_axes = [np.arange(size) for size in view.size[::-1]]
    corners_mm = np.array(list(product(*zip(grid.origin_mm, grid.end_mm, strict=True))))
    corner_depths_mm = corners_mm @ view.axis
    slabs = []
    for near_mm, far_mm in pairwise(edges_mm):
        is_outside = far_mm < corner_depths_mm.min() or near_mm > corner_depths_mm.max()
        if is_outside and not attenuation[0, [0, -1]].any():
            slabs.append(attenuation.new_zeros(view.size[::-1]))
            continue
        thickness_mm = far_mm - near_mm
        step_count = int(np.ceil(thickness_mm / _RAY_STEP_MM))
        depths_mm = near_mm + (np.arange(step_count) + 0.5) * thickness_mm / step_count
        ends_mm = np.array([near_mm, far_mm])
        knots_mm = rays.compute_ray_points_mm(view, end_columns, end_rows, ends_mm)
        index = to_index(to_tensor(np.moveaxis(knots_mm, -1, 0)[None], device), grid)
        sampler = LatticeSampler((ends_mm, end_rows, end_columns), (depths_mm, *pixel_axes), device)
        slabs.append(sampler.sum_planes(attenuation, index)[0] * (thickness_mm / step_count))
    return torch.stack(slabs) * to_tensor(rays.compute_path_per_depth(view), device)
