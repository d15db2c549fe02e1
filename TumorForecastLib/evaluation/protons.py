"""The change in water-equivalent depth to a GTV's distal edge over the breathing cycle.

This is geometry, not dose: rays are straight, parallel and coplanar, and nothing scatters.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from TumorForecastLib.core.volume import Array, Grid, Volume
from TumorForecastLib.geometry.coordinates import LPS_TO_IEC
from TumorForecastLib.geometry.expansion import Surface
from TumorForecastLib.motion.lesion import Lesion
from TumorForecastLib.motion.sampling import sample_images, to_index, to_tensor

GANTRY_ANGLES_DEG = tuple(range(0, 360, 10))
_RAY_COUNT = 89
_GOLDEN_RATIO = (1 + 5**0.5) / 2
_MIN_RELATIVE_CHORD = 0.25
"""A ray with a shorter path through the GTV only grazes it, and has no defined distal edge."""
_EDGE_STEP_MM = 0.25
_RAY_STEP_MM = 1.0


@dataclass(frozen=True)
class ProtonAngle:
    """Each change is a ray's range of depths over the phases, summarised over the GTV's rays."""

    gantry_angle_deg: float
    fixed_mean_mm: float
    """The beam stays on the planned distal edge."""
    fixed_p95_mm: float
    following_mean_mm: float
    """Each ray and its end move with the GTV's centroid."""
    following_p95_mm: float
    depth_mm: float
    """The mean water-equivalent depth of the distal edge."""


def rank_proton_angles(
    phases: Iterable[Volume],
    lesion: Lesion,
    stopping_power: Array,
    patient_position: str = "HFS",
    gantry_angles_deg: Sequence[float] = GANTRY_ANGLES_DEG,
) -> list[ProtonAngle]:
    """Return the angles in order of increasing `fixed_mean_mm`.

    Args:
        phases: The scanned images in HU, in the order of `lesion.trajectory_mm`.
        stopping_power: Rows of increasing HU and relative stopping power, (n, 2).
    """
    surface = Surface(lesion.mask)
    # From the isocentre towards the treatment head, in IEC fixed axes and then in LPS.
    upstream_axes = [
        np.array([np.sin(angle), 0, np.cos(angle)]) @ LPS_TO_IEC[patient_position]
        for angle in np.radians(gantry_angles_deg)
    ]
    edges_mm = [_find_distal_edge_mm(surface, axis) for axis in upstream_axes]
    depths_mm: list[list[Array]] = [[] for _ in upstream_axes]
    for phase, shift_mm in zip(phases, lesion.trajectory_mm - lesion.centroid_mm, strict=True):
        slab = _convert_slab(phase, surface.get_bounds_mm(np.abs(shift_mm)), stopping_power)
        for by_phase, edge_mm, axis in zip(depths_mm, edges_mm, upstream_axes, strict=True):
            by_phase.append(_integrate_rays(slab, np.array([edge_mm, edge_mm + shift_mm]), axis))
    rows = []
    for angle_deg, by_phase in zip(gantry_angles_deg, depths_mm, strict=True):
        fixed_mm, following_mm = np.ptp(by_phase, axis=0)
        values_mm = (
            *(fixed_mm.mean(), np.percentile(fixed_mm, 95)),
            *(following_mm.mean(), np.percentile(following_mm, 95)),
            np.array(by_phase)[:, 1].mean(),
        )
        rows.append(ProtonAngle(angle_deg, *(round(float(value), 2) for value in values_mm)))
    return sorted(rows, key=lambda row: row.fixed_mean_mm)


def _find_distal_edge_mm(surface: Surface, upstream_axis: Array) -> Array:
    """Return the point (rays, 3) at which each ray that hits `surface` last leaves it."""
    superior = np.array([0.0, 0.0, 1.0])
    basis = np.array([np.cross(upstream_axis, superior), superior, upstream_axis])
    coordinates_mm = surface.points_mm @ basis.T
    low_mm = coordinates_mm.min(0)
    extent_mm = np.ptp(coordinates_mm, axis=0)
    # Rows of a regular lattice would meet the outline together, and bias the mean.
    numbers = np.arange(_RAY_COUNT) + 0.5
    shares = np.column_stack([numbers * _GOLDEN_RATIO % 1, numbers / _RAY_COUNT])
    starts_mm = low_mm @ basis + (shares * extent_mm[:2]) @ basis[:2]
    along_mm = np.arange(0, extent_mm[2], _EDGE_STEP_MM)
    points_mm = starts_mm[:, None] + along_mm[:, None] * upstream_axis
    is_inside = surface.contains_points(points_mm)
    chords = is_inside.sum(1)
    rays = np.flatnonzero(chords > _MIN_RELATIVE_CHORD * chords.max())
    return points_mm[rays, is_inside[rays].argmax(1)] - _EDGE_STEP_MM / 2 * upstream_axis


def _convert_slab(phase: Volume, bounds_mm: tuple[Array, Array], stopping_power: Array) -> Volume:
    """Return the stopping power in the slices that `bounds_mm` span, with a border of vacuum."""
    grid = phase.grid
    slab = phase.crop(
        np.append(grid.origin_mm[:2], bounds_mm[0][2]), np.append(grid.end_mm[:2], bounds_mm[1][2])
    )
    values = np.interp(slab.array, *stopping_power.T).astype(np.float32)
    padding = np.array([1, 1, 0])
    return Volume(
        np.pad(values, [(count, count) for count in padding[::-1]]),
        Grid(slab.grid.to_mm(-padding), grid.spacing_mm, slab.grid.size + 2 * padding),
    )


def _integrate_rays(slab: Volume, ends_mm: Array, upstream_axis: Array) -> Array:
    """Return the integral of `slab` from outside it to each of `ends_mm` (..., 3)."""
    corners_mm = np.array([slab.grid.origin_mm, slab.grid.end_mm])
    length_mm = (corners_mm * upstream_axis).max(0).sum() - (ends_mm @ upstream_axis).min()
    steps_mm = np.arange(_RAY_STEP_MM / 2, length_mm, _RAY_STEP_MM) * upstream_axis[:, None]
    ends = to_tensor(ends_mm.reshape(-1, 3).T, "cpu")
    points_mm = ends[None, :, :, None] + to_tensor(steps_mm, "cpu")[None, :, None]
    samples = sample_images(torch.from_numpy(slab.array)[None], to_index(points_mm, slab.grid))
    return _RAY_STEP_MM * samples.sum(-1).numpy().reshape(ends_mm.shape[:-1])
