"""Weighted least-squares intersection of the rays of several views."""

from collections.abc import Sequence

import numpy as np

from TumorForecastLib.core.volume import Array
from TumorForecastLib.tracking.measurement import Measurement, StateEstimate


def compute_whitened_planes(measurement: Measurement, origin_mm: Array) -> Array:
    """Return the (2, 4) map from a homogeneous offset from `origin_mm` to errors of unit variance."""
    view = measurement.view
    # Dividing by the homogeneous coordinate turns each plane equation into pixels.
    scale = view.matrix[2, :3] @ origin_mm + view.matrix[2, 3]
    planes = view.get_ray_planes(measurement.position_px) / scale
    planes[:, 3] += planes[:, :3] @ origin_mm
    return np.linalg.solve(np.linalg.cholesky(measurement.covariance_px2), planes)


def triangulate_measurements(
    measurements: Sequence[Measurement], origin_mm: Array, depth_axis: Array
) -> StateEstimate:
    """Fit an offset from `origin_mm` that has no component along `depth_axis`."""
    planes = np.concatenate([compute_whitened_planes(item, origin_mm) for item in measurements])
    depth = np.outer(depth_axis, depth_axis)
    normals = planes[:, :3] @ (np.eye(3) - depth)
    covariance_mm2 = np.linalg.inv(normals.T @ normals + depth) - depth
    return StateEstimate(-covariance_mm2 @ normals.T @ planes[:, 3], covariance_mm2)
