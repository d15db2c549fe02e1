"""Ray-marching projectors: Beer-Lambert line integrals through a deformed CT.

The deformation is applied to the sample points on the rays, so the volume is never resampled.
"""

from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from TumorForecastLib.core.volume import Array, Volume
from TumorForecastLib.geometry.view import View
from TumorForecastLib.imaging import rays
from TumorForecastLib.motion.lattice import LatticeSampler
from TumorForecastLib.motion.lesion import Lesion
from TumorForecastLib.motion.model import MotionModel
from TumorForecastLib.motion.sampling import (
    sample_fields,
    to_index,
    to_tensor,
)
from TumorForecastLib.motion.states import DeformationStates, InverseMap
from TumorForecastLib.motion.threads import map_in_threads

KNOT_SPACING_MM = 4.0
"""The spacing of the points at which the deformation is evaluated, then interpolated."""
_MIDP_DRRS: WeakKeyDictionary[View, WeakKeyDictionary[MotionModel, Tensor]] = WeakKeyDictionary()


class StaticProjector:
    """Projects `ct` onto `view`, under deformations given at `knots_mm` (depths, rows, columns, 3)."""

    def __init__(self, ct: Volume, view: View, device: torch.device) -> None:
        self._attenuation, self._grid = rays.get_attenuation(ct, device)
        near_mm, far_mm = rays.find_depth_range_mm(view, ct)
        step_mm = float(np.clip(ct.grid.spacing_mm.min(), 1.5, 2.5))
        depths_mm = np.arange(near_mm, far_mm + step_mm, step_mm)
        knot_depths_mm = np.arange(near_mm, depths_mm[-1] + KNOT_SPACING_MM, KNOT_SPACING_MM)
        centre_mm = view.unproject(np.divide(view.size, 2), (near_mm + far_mm) / 2)
        columns, rows = rays.compute_knots(view, centre_mm, KNOT_SPACING_MM)
        self.knots_mm = rays.compute_ray_points_mm(view, columns, rows, knot_depths_mm)
        self._sampler = LatticeSampler(
            (knot_depths_mm, rows, columns), (depths_mm, *map(np.arange, view.size[::-1])), device
        )
        self._step_mm = to_tensor(step_mm * rays.compute_path_per_depth(view), device)

    def project_shifted(self, shift_mm: Array) -> Tensor:
        """Return line integrals (n, rows, columns) of the CT translated by `shift_mm` (n, 3)."""
        points_mm = self.knots_mm.reshape(-1, 3).T - shift_mm[..., None]
        return self.project_deformed(to_tensor(points_mm, self._step_mm.device))

    def project_deformed(self, points_mm: Tensor) -> Tensor:
        """Return line integrals (n, rows, columns), from the knots' CT positions (n, 3, knots)."""
        index = to_index(points_mm, self._grid).unflatten(2, self.knots_mm.shape[:3])
        return self._sampler.sum_planes(self._attenuation, index) * self._step_mm


def render_midp_drr(model: MotionModel, view: View) -> Tensor:
    """Return the line integrals of the MidP in `view`, (rows, columns). The result is shared."""
    drrs = _MIDP_DRRS.setdefault(view, WeakKeyDictionary())
    if model not in drrs:
        projector = StaticProjector(model.midp, view, model.device)
        drrs[model] = projector.project_shifted(np.zeros((1, 3)))[0]
    return drrs[model]


def project_state(
    model: MotionModel, lesion: Lesion, view: View, state: DeformationStates
) -> Tensor:
    """As `ExactProjector` for one state, (rows, columns). It is faster if `view` is used once."""
    projector = StaticProjector(model.midp, view, model.device)
    points_mm = to_tensor(projector.knots_mm.reshape(1, -1, 3).transpose(0, 2, 1), model.device)
    field_mm = torch.tensordot(to_tensor(state.weights, model.device), model.fields.inverse, 1)
    points_mm += sample_fields(field_mm, model.fields.grid, points_mm)
    planning_mm = state.variations.to_planning(points_mm, lesion.centroid_mm, lesion.radius_mm)
    return projector.project_deformed(planning_mm)[0]


class ExactProjector:
    """Projects the MidP CT of `model` onto `view` in any deformation state."""

    def __init__(self, model: MotionModel, lesion: Lesion, view: View) -> None:
        self._static_projector = StaticProjector(model.midp, view, model.device)
        self._inverse_map = InverseMap(model, lesion, self._static_projector.knots_mm)
        self._batch_size = 32 if model.device.type == "cuda" else 4

    def __call__(self, states: DeformationStates) -> Tensor:
        """Return line integrals (len(states), rows, columns)."""
        batches = [
            states[start : start + self._batch_size]
            for start in range(0, len(states), self._batch_size)
        ]
        return torch.cat(map_in_threads(self._project_batch, batches))

    def _project_batch(self, states: DeformationStates) -> Tensor:
        return self._static_projector.project_deformed(self._inverse_map(states))
