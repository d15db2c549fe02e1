import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from TumorForecastLib.core.volume import Grid, Volume
from TumorForecastLib.geometry.expansion import Surface, compute_voxel_centres_mm, expand_mask

CENTRE_MM = np.array([31.3, -20.4, 100.2])


def create_sphere(radius_mm, spacing_mm):
    grid = Grid.from_bounds(CENTRE_MM.round() - 24, CENTRE_MM.round() + 24, spacing_mm)
    distances_mm = np.linalg.norm(compute_voxel_centres_mm(grid) - CENTRE_MM, axis=-1)
    return Volume((distances_mm <= radius_mm).astype(np.uint8), grid)


@pytest.mark.parametrize("spacing_mm", [(1, 1, 1), (1, 1, 3), (4, 4, 4)])
def test_expanded_sphere_has_analytic_radius(spacing_mm):
    ptv = expand_mask(create_sphere(12, spacing_mm), 5.4, 1.5)
    radius_mm = np.cbrt(1000 * ptv.volume_ml * 3 / (4 * np.pi))
    # A voxelised sphere is rough, and an expansion starts from its peaks.
    assert 17.3 < radius_mm < 17.9


@settings(max_examples=10)
@given(st.tuples(*[st.floats(2, 15)] * 3))
def test_expansion_reaches_margin_on_each_axis(margin_mm):
    surface = Surface(create_sphere(8, 1))
    points_mm = CENTRE_MM + np.vstack([np.eye(3), -np.eye(3)]) * np.add(margin_mm, 8)
    distances = surface.compute_relative_distances(points_mm, margin_mm)
    assert np.abs((distances - 1) * np.tile(margin_mm, 2)).max() < 0.6


def test_voxel_at_scan_corner_expands_beyond_scan():
    array = np.zeros((4, 4, 4), np.uint8)
    array[0, 0, 0] = 1
    ptv = expand_mask(Volume(array, Grid(np.zeros(3), np.full(3, 2.0), np.full(3, 4))), (0, 3, 9))
    points_mm = ptv.get_points_mm()
    assert points_mm.mean(0) == pytest.approx(0, abs=0.3)
    assert points_mm.max(0) == pytest.approx([1.5, 4, 10], abs=1)
