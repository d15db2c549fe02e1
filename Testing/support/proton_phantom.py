"""A phantom whose water-equivalent depths have a closed form.

A water sphere moves through lung inside a box. The anterior wall thickens towards superior, and the
left wall thickens on inhale.
"""

import numpy as np

from TumorForecastLib.core.volume import Grid, Volume
from TumorForecastLib.geometry.expansion import compute_voxel_centres_mm
from TumorForecastLib.motion.lesion import Lesion

STOPPING_POWER = np.array([[-1000, 0], [0, 1], [1000, 1.5]])
_RADIUS_MM = 12.0
_LUNG = 0.25
_HALF_WIDTH_MM = 50.0
_WALL_SLOPE = 0.4
_SHIFTS_MM = np.outer([-1, 0, 1], [0, 0, 5.0])
_LEFT_WALLS_MM = np.array([14.0, 12.0, 10.0])


def create_phases_and_lesion(spacing_mm):
    grid = Grid.from_bounds([-58, -58, -26], [58, 58, 26], spacing_mm)
    points_mm = compute_voxel_centres_mm(grid)
    x, y, z = np.moveaxis(points_mm, -1, 0)

    def compute_share(inside_mm):
        return np.clip(0.5 + inside_mm / spacing_mm, 0, 1)

    phases = []
    for shift_mm, left_wall_mm in zip(_SHIFTS_MM, _LEFT_WALLS_MM, strict=True):
        water = np.maximum.reduce(
            [
                compute_share(_RADIUS_MM - np.linalg.norm(points_mm - shift_mm, axis=-1)),
                compute_share(15 + _WALL_SLOPE * z - _HALF_WIDTH_MM - y),
                compute_share(x - _HALF_WIDTH_MM + left_wall_mm),
            ]
        )
        body = compute_share(_HALF_WIDTH_MM - np.maximum(np.abs(x), np.abs(y)))
        phases.append(Volume(1000 * (body * (_LUNG + (1 - _LUNG) * water) - 1), grid))
    mask = Volume(np.linalg.norm(points_mm, axis=-1) <= _RADIUS_MM, grid)
    return phases, Lesion("GTV", mask, np.zeros(3), _SHIFTS_MM)


def compute_expected_mm(gantry_angle_deg):
    """Return the mean change when fixed, that when following, and the mean depth, at 0, 90 or 180."""
    across_mm, z_mm = np.random.default_rng(0).uniform(-_RADIUS_MM, _RADIUS_MM, (2, 100_000))
    # Rays with under a quarter of the longest chord are not counted.
    is_hit = np.hypot(across_mm, z_mm) < _RADIUS_MM * np.sqrt(1 - 0.25**2)
    across_mm = across_mm[is_hit]
    z_mm = z_mm[is_hit]

    def compute_half_chord_mm(height_mm):
        return np.sqrt((_RADIUS_MM**2 - across_mm**2 - height_mm**2).clip(0))

    edge_mm = compute_half_chord_mm(z_mm)
    depths_mm = []
    for ray_shift in (0, 1):
        for shift_mm, left_wall_mm in zip(_SHIFTS_MM[:, 2], _LEFT_WALLS_MM, strict=True):
            ray_z_mm = z_mm + ray_shift * shift_mm
            half_chord_mm = compute_half_chord_mm(ray_z_mm - shift_mm)
            wall_mm = {0: 15 + _WALL_SLOPE * ray_z_mm, 90: left_wall_mm, 180: 0}[gantry_angle_deg]
            water_mm = wall_mm + half_chord_mm + np.minimum(half_chord_mm, edge_mm)
            depths_mm.append(_LUNG * (_HALF_WIDTH_MM + edge_mm) + (1 - _LUNG) * water_mm)
    fixed_mm, following_mm = np.reshape(depths_mm, (2, len(_SHIFTS_MM), -1))
    return np.ptp(fixed_mm, axis=0).mean(), np.ptp(following_mm, axis=0).mean(), following_mm.mean()
