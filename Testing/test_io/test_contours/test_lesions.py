"""Specks, separate lesions and uncontoured slices, in every source format."""

import re

import numpy as np
import pytest
from support import dicom
from support.contours import (
    GRID,
    HEIGHTS_MM,
    create_cylinder_mask,
    create_cylinder_polygons,
    get_centroid_mm,
    read_gtv,
    read_lesions,
    write_mask,
    write_seg,
)

from TumorForecastLib.core.errors import InputError
from TumorForecastLib.core.volume import Grid, Volume
from TumorForecastLib.io.contours.lesions import split_lesions

TUMOUR = (HEIGHTS_MM, 9.5, (5, -5))


@pytest.fixture(params=["mask", "segment", "rtstruct", "seg"])
def read_cylinders(request, tmp_path):
    """Read a GTV of (heights_mm, radius_mm, centre_mm) cylinders. Nested ones are holes."""

    def read(*cylinders, grid=GRID, reader=read_gtv):
        array = np.logical_xor.reduce([create_cylinder_mask(*item) for item in cylinders])
        if request.param == "mask":
            path = write_mask(tmp_path / "mask.nii.gz", array)
        elif request.param == "segment":
            path = write_mask(tmp_path / "gtv.seg.nrrd", array, Segment0_Name="GTV")
        elif request.param == "seg":
            path = write_seg(tmp_path / "seg.dcm", [("GTV", array)])
        else:
            polygons = [
                polygon for item in cylinders for polygon in create_cylinder_polygons(*item)
            ]
            path = dicom.write_rtstruct(tmp_path / "rs.dcm", {"GTV": polygons})
        return reader(path, grid=grid, phase=25)

    return read


@pytest.mark.parametrize(
    ("second", "expected"),
    [
        ((HEIGHTS_MM, 5.5, (-20, 20)), r"1\.5 mL at LPS \(-20\.0, 20\.0, 18\.0\) mm"),
        ((HEIGHTS_MM, 5.5, (-13, -5)), r"1\.5 mL at LPS \(-13\.0, -5\.0, 18\.0\) mm"),
        (((33, 36, 39), 5.5, (5, -5)), r"0\.87 mL at LPS \(5\.0, -5\.0, 36\.0\) mm"),
        (((54,), 5.5, (5, -5)), r"0\.29 mL at LPS \(5\.0, -5\.0, 54\.0\) mm"),
    ],
    ids=["distant", "adjacent", "superior", "single slice"],
)
def test_separate_lesions_are_split(read_cylinders, second, expected):
    first = r"4\.4 mL at LPS \(5\.0, -5\.0, 18\.0\) mm"
    contours = read_cylinders(second, TUMOUR, reader=read_lesions)
    for contour, cylinder in zip(contours, (TUMOUR, second), strict=True):
        assert np.array_equal(contour.mask.array, create_cylinder_mask(*cylinder))
    assert re.search(f"2 separate lesions: {first}; {expected}", contours[0].notes[-1])


def test_too_many_lesions_raise_input_error(read_cylinders):
    centres_mm = [(x, y) for x in (-21, -7, 7, 21) for y in (-20, 0, 20)]
    with pytest.raises(InputError, match="12 separate lesions, and the limit is 10"):
        read_cylinders(*[(HEIGHTS_MM, 4.5, centre_mm) for centre_mm in centres_mm])


@pytest.mark.parametrize("position_mm", [(-25, 25, 57), (-25, 25, 18), (5, -5, 30), (16, -5, 18)])
def test_speck_is_dropped_with_note(read_cylinders, position_mm):
    x, y, z = position_mm
    contour = read_cylinders(TUMOUR, ((z,), 0.6, (x, y)))
    assert np.array_equal(contour.mask.array, create_cylinder_mask())
    assert contour.notes == (
        f"Dropped 1 speck disconnected from the GTV: 0.003 mL at LPS ({x:.1f}, {y:.1f}, {z:.1f}) mm.",
    )


@pytest.mark.parametrize("radii_mm", [(15.5, 9.5), (15.5, 9.5, 4.5)], ids=["ring", "with island"])
def test_ring_is_one_lesion(read_cylinders, radii_mm):
    contour = read_cylinders(*[(HEIGHTS_MM, radius_mm, (0, 0)) for radius_mm in radii_mm])
    discs = [create_cylinder_mask(HEIGHTS_MM, radius_mm, (0, 0)) for radius_mm in radii_mm]
    assert np.array_equal(contour.mask.array, np.logical_xor.reduce(discs))
    assert contour.notes == ()


def test_ring_thinner_than_voxel_is_one_lesion(read_cylinders):
    coarse_grid = Grid.from_bounds((-30, -30, 0), (30, 30, 60), (5, 5, 3))
    contour = read_cylinders(
        (HEIGHTS_MM, 20.5, (0, 0)), (HEIGHTS_MM, 18.5, (0, 0)), grid=coarse_grid
    )
    assert get_centroid_mm(contour) == pytest.approx((0, 0, 18))
    assert contour.notes == ()


@pytest.mark.parametrize(
    "heights_mm", [(12, 18, 24), (12, 15, 21, 24), (12, 21, 24), (12, 21, 30, 39)], ids=str
)
def test_uncontoured_slices_are_interpolated(read_cylinders, heights_mm):
    contour = read_cylinders((heights_mm, 9.5, (5, -5)))
    assert np.array_equal(contour.mask.array, create_cylinder_mask(range(12, heights_mm[-1] + 1)))
    assert "were interpolated" in contour.notes[0]


def test_interpolated_slice_has_intermediate_radius(read_cylinders):
    contour = read_cylinders(((12,), 13.5, (0, 0)), ((18,), 7.5, (0, 0)))
    assert contour.mask.array[5].sum() == pytest.approx(np.pi * 10.5**2, rel=0.05)


def test_small_terminal_slice_of_sparse_contour_is_not_a_second_lesion(read_cylinders):
    contour = read_cylinders(((12, 18), 25.5, (0, 0)), ((24,), 6.5, (0, 0)))
    assert np.flatnonzero(contour.mask.array[:, 30, 30]).tolist() == [4, 5, 6, 7, 8]


def test_gtv_partly_outside_scan_is_clipped_with_note(read_cylinders):
    contour = read_cylinders(TUMOUR, grid=GRID.crop((-30, -30, 18), (30, 30, 60))[0])
    assert get_centroid_mm(contour) == pytest.approx((5, -5, 21))
    assert "40 % of the GTV lies outside the scan" in contour.notes[0]


def test_gtv_outside_scan_raises_input_error(read_cylinders):
    with pytest.raises(InputError, match="lies outside the scan"):
        read_cylinders(TUMOUR, grid=GRID.crop((-30, -30, 45), (30, 30, 60))[0])


def test_split_lesions_returns_small_lesions_by_descending_volume():
    smaller = create_cylinder_mask((3,), 2.5, (0, 0))
    larger = create_cylinder_mask((30,), 3.5, (0, 0))
    lesions, specks = split_lesions(Volume(smaller | larger, GRID))
    assert np.array_equal([lesion.to_mask().array for lesion in lesions], [larger, smaller])
    assert specks == []
