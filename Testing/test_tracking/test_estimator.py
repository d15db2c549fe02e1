"""Triangulation and gating, on exact projections of known points."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from TumorForecastLib.core.forecast import LostReason
from TumorForecastLib.geometry.presets import create_preset_imager
from TumorForecastLib.tracking.estimator import GatedStateEstimator
from TumorForecastLib.tracking.measurement import Measurement
from TumorForecastLib.tracking.triangulation import triangulate_measurements

OFFSETS_MM = st.tuples(*[st.floats(-20, 20)] * 3)


def project_point(view, point_mm, sd_mm=0.3, reason=None):
    covariance_px2 = np.diag((sd_mm / view.get_pixel_mm(point_mm)) ** 2)
    return Measurement(view, view.project(point_mm), covariance_px2, reason)


@given(OFFSETS_MM, st.floats(0, 360))
def test_two_views_triangulate_exactly(offset_mm, angle_deg):
    origin_mm = np.array([30.0, -10, 5])
    views = create_preset_imager("orthogonal", (0, 0, 0), angle_deg).views
    measurements = [project_point(view, origin_mm + offset_mm) for view in views]
    estimate = triangulate_measurements(measurements, origin_mm, np.zeros(3))
    assert estimate.offset_mm == pytest.approx(offset_mm, abs=1e-6)


def test_covariance_adds_the_information_of_each_view():
    views = create_preset_imager("orthogonal", (0, 0, 0)).views
    measurements = [
        project_point(view, np.zeros(3), sd) for view, sd in zip(views, (1, 2), strict=True)
    ]
    estimate = triangulate_measurements(measurements, np.zeros(3), np.zeros(3))
    assert estimate.covariance_mm2 == pytest.approx(np.diag([1, 4, 1 / (1 + 1 / 4)]), abs=1e-6)


def test_one_view_leaves_depth_at_zero():
    (view,) = create_preset_imager("paper", (0, 0, 0)).views
    estimate = triangulate_measurements(
        [project_point(view, np.array([3.0, 9, -4]))], np.zeros(3), np.array([0, 1.0, 0])
    )
    assert estimate.offset_mm == pytest.approx([3, 0, -4])


@pytest.fixture
def stereo(true_lesion):
    imager = create_preset_imager("orthogonal", true_lesion.centroid_mm)
    estimator = GatedStateEstimator(true_lesion, np.zeros(3), 4 * np.eye(3))
    return estimator, *imager.views, true_lesion.centroid_mm


def test_rays_that_miss_without_a_prediction_are_lost(stereo):
    estimator, front, side, point_mm = stereo
    measurements = [
        project_point(front, point_mm),
        project_point(side, point_mm + np.array([0, 0, 10])),
    ]
    assert estimator.estimate(measurements, None, 0) is LostReason.VIEWS_DISAGREE
    measurements[0] = project_point(front, point_mm, reason=LostReason.STALE_FRAME)
    assert estimator.estimate(measurements, None, 0.2) is LostReason.VIEWS_DISAGREE


@pytest.mark.parametrize("miss_mm", [4, 10])
def test_bad_view_is_replaced_by_the_learned_coupling(stereo, miss_mm):
    estimator, front, side, centroid_mm = stereo
    path_mm = np.array([0, 5, 0]) + np.sin(np.arange(40) * 0.3)[:, None] * np.array([0, 3, 8])
    for index, offset_mm in enumerate(path_mm):
        point_mm = centroid_mm + offset_mm
        both = estimator.estimate(
            [project_point(front, point_mm), project_point(side, point_mm)], None, index / 5
        )
    measurements = [
        project_point(front, point_mm),
        project_point(side, point_mm + np.array([0, 0, miss_mm])),
    ]
    single = estimator.estimate(measurements, (point_mm, 0.25 * np.eye(3)), 8)
    assert single.view_indices == (0,)
    assert single.offset_mm == pytest.approx(path_mm[-1], abs=0.2)
    assert single.covariance_mm2[1, 1] > 4 * both.covariance_mm2[1, 1]


def test_jump_in_every_view_is_lost(stereo):
    estimator, front, side, point_mm = stereo
    measurements = [project_point(view, point_mm + np.array([0, 0, 12])) for view in (front, side)]
    assert (
        estimator.estimate(measurements, (point_mm, np.eye(3)), 0) is LostReason.IMPLAUSIBLE_MOTION
    )
