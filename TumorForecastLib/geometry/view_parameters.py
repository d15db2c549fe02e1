"""The physical parameters of a view, recovered from its projection matrix."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from TumorForecastLib.core.volume import Array
from TumorForecastLib.geometry.view import View

NOMINAL_SAD_MM = 1000.0


@dataclass(frozen=True, eq=False)
class ViewParameters:
    beam_direction: Array
    """The LPS unit vector of the central ray, from the source to the detector, (3,)."""
    image_axes: Array
    """The LPS unit vectors of rising columns and rising rows, (2, 3)."""
    focal_length_px: Array
    """SID divided by the column and row pitch, (2,). Pixels per mm for a parallel beam."""
    principal_point_px: Array
    """The column and row of the central ray, (2,). The image centre for a parallel beam."""
    source_mm: Array | None
    """The LPS position of the source, (3,). None for a parallel beam."""


def decompose_view(view: View) -> ViewParameters:
    """Recover the parameters of `view`, whose matrix may have any scale, sign and handedness."""
    if view.is_parallel:
        source_mm = None
        scaled_axes = view.matrix[:2, :3] / view.matrix[2, 3]
        beam_direction = view.axis
        principal_point_px = (np.array(view.size) - 1) / 2
    else:
        source_mm = -np.linalg.solve(view.matrix[:, :3], view.matrix[:, 3])
        rows = view.matrix[:, :3] / np.linalg.norm(view.matrix[2, :3])
        # The matrix does not determine the beam's sign. The patient is near the LPS z axis.
        if rows[2, :2] @ source_mm[:2] > 0:
            rows = -rows
        beam_direction = rows[2]
        principal_point_px = rows[:2] @ beam_direction
        scaled_axes = rows[:2] - np.outer(principal_point_px, beam_direction)
    focal_length_px = np.linalg.norm(scaled_axes, axis=1)
    image_axes = scaled_axes / focal_length_px[:, None]
    return ViewParameters(
        beam_direction, image_axes, focal_length_px, principal_point_px, source_mm
    )


def estimate_isocentre_mm(views: Sequence[View], nearby_mm: Array) -> Array:
    """Return where the central rays of `views` cross.

    On a single ray it is at `NOMINAL_SAD_MM`, or for a parallel beam nearest to `nearby_mm`.
    """
    parameters = [decompose_view(view) for view in views]
    if (first := parameters[0]).source_mm is not None:
        nearby_mm = first.source_mm + NOMINAL_SAD_MM * first.beam_direction
    pairs = zip(views, parameters, strict=True)
    planes = np.vstack([view.get_ray_planes(item.principal_point_px) for view, item in pairs])
    planes /= np.linalg.norm(planes[:, :3], axis=1, keepdims=True)
    distances_mm = planes @ np.append(nearby_mm, 1)
    return nearby_mm - np.linalg.lstsq(planes[:, :3], distances_mm, rcond=0.05)[0]
