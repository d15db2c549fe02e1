"""State estimation: gating of each view's measurement, and fusion into a 3D position."""

from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from typing import Protocol

import numpy as np

from TumorForecastLib.core.forecast import LostReason
from TumorForecastLib.core.volume import Array
from TumorForecastLib.geometry.imager import Imager
from TumorForecastLib.motion.lesion import Lesion
from TumorForecastLib.tracking.measurement import Measurement, SetupState, StateEstimate
from TumorForecastLib.tracking.triangulation import triangulate_measurements

_GATE_CHI2 = 13.8
"""The 99.9 % point for the two coordinates of a measurement."""
_PREDICTION_VARIANCE_FACTOR = 3.0
_PREDICTION_SD_FLOOR_MM = 1.0
_RAY_SD_FLOOR_MM = 0.35
_COUPLING_SAMPLE_COUNT = 300
_MIN_COUPLING_SAMPLE_COUNT = 16
_COUPLING_SD_FLOOR_MM = 0.7
_DRIFT_MM2_PER_S = 0.02

type Prediction = tuple[Array, Array]
"""A forecast for the present time: the position in LPS (3,) and its covariance (3, 3)."""


class Estimator(Protocol):
    def update_setup(self, setup: SetupState) -> None: ...

    def estimate(
        self, measurements: Sequence[Measurement], prediction: Prediction | None, time_s: float
    ) -> StateEstimate | LostReason: ...


class StateEstimator:
    """Fuses the views of one recording. Any rejected view loses the frame, and none is gated."""

    def __init__(self, lesion: Lesion, depth_axis: Array) -> None:
        """`depth_axis` is the direction that the predictor infers, or zeros for a 3D estimate."""
        self._lesion = lesion
        self._depth_axis = depth_axis

    def update_setup(self, setup: SetupState) -> None:
        """Fixed views carry no baseline across a couch shift."""

    def estimate(
        self, measurements: Sequence[Measurement], prediction: Prediction | None, time_s: float
    ) -> StateEstimate | LostReason:
        for measurement in measurements:
            if measurement.rejection_reason:
                return measurement.rejection_reason
        return triangulate_measurements(measurements, self._lesion.centroid_mm, self._depth_axis)


class GatedStateEstimator(StateEstimator):
    """Rejects a view that contradicts the prediction or the other views, and goes on with the rest."""

    def __init__(self, lesion: Lesion, depth_axis: Array, baseline_covariance_mm2: Array) -> None:
        super().__init__(lesion, depth_axis)
        self._baseline_covariance_mm2 = baseline_covariance_mm2
        self._triangulated_mm: deque[Array] = deque(maxlen=_COUPLING_SAMPLE_COUNT)
        self._triangulation_time_s = 0.0
        self._has_unresolved_conflict = False

    def estimate(
        self, measurements: Sequence[Measurement], prediction: Prediction | None, time_s: float
    ) -> StateEstimate | LostReason:
        reasons = [
            item.rejection_reason or check_innovation(item, prediction) for item in measurements
        ]
        indices = [index for index, reason in enumerate(reasons) if reason is None]
        if not indices:
            return next(reason for reason in reasons if reason)
        if len(indices) > 1:
            indices = self._select_consistent_views(measurements, indices, prediction)
            self._has_unresolved_conflict = not indices
        # After a conflict with no prediction, it is unknown which single view to believe.
        if not indices or (self._has_unresolved_conflict and prediction is None):
            return LostReason.VIEWS_DISAGREE
        estimate, depth_axis = self._triangulate([measurements[index] for index in indices], time_s)
        if not depth_axis.any():
            self._triangulated_mm.append(estimate.offset_mm)
            self._triangulation_time_s = time_s
        return replace(estimate, view_indices=tuple(indices))

    def _triangulate(
        self, measurements: Sequence[Measurement], time_s: float
    ) -> tuple[StateEstimate, Array]:
        """Return the estimate, and the direction that `measurements` do not observe, or zeros."""
        centroid_mm = self._lesion.centroid_mm
        depth_axis = self._depth_axis
        if depth_axis.any():
            return triangulate_measurements(measurements, centroid_mm, depth_axis), depth_axis
        depth_axis = Imager(tuple(item.view for item in measurements)).get_depth_axis(centroid_mm)
        estimate = triangulate_measurements(measurements, centroid_mm, depth_axis)
        if depth_axis.any():
            estimate = self._infer_depth(estimate, depth_axis, time_s)
        return estimate, depth_axis

    def _infer_depth(
        self, estimate: StateEstimate, depth_axis: Array, time_s: float
    ) -> StateEstimate:
        """Regress the unobserved coordinate on the observed ones, over earlier positions."""
        lesion = self._lesion
        if len(self._triangulated_mm) >= _MIN_COUPLING_SAMPLE_COUNT:
            samples_mm = np.array(self._triangulated_mm)
            drift_mm2 = _DRIFT_MM2_PER_S * (time_s - self._triangulation_time_s)
            extra_mm2 = (_COUPLING_SD_FLOOR_MM**2 + drift_mm2) * np.eye(3)
        else:
            samples_mm = lesion.trajectory_mm - lesion.centroid_mm
            extra_mm2 = self._baseline_covariance_mm2
        mean_mm = samples_mm.mean(0)
        covariance_mm2 = np.cov(samples_mm.T) + extra_mm2
        depth = np.outer(depth_axis, depth_axis)
        visible = np.eye(3) - depth
        cross_mm2 = visible @ covariance_mm2 @ depth_axis
        slope = np.linalg.solve(visible @ covariance_mm2 @ visible + depth, cross_mm2)
        depth_mm = depth_axis @ mean_mm + slope @ (estimate.offset_mm - mean_mm)
        variance_mm2 = depth_axis @ covariance_mm2 @ depth_axis - slope @ cross_mm2
        return StateEstimate(
            estimate.offset_mm + depth_mm * depth_axis,
            estimate.covariance_mm2 + variance_mm2 * depth,
        )

    def _select_consistent_views(
        self, measurements: Sequence[Measurement], indices: list[int], prediction: Prediction | None
    ) -> list[int]:
        """Return `indices` if their rays meet, a subset that can be trusted, or none."""
        if self._do_rays_meet([measurements[index] for index in indices]):
            return indices
        subsets = [[index for index in indices if index != excluded] for excluded in indices]
        if len(indices) > 2:
            consistent = [s for s in subsets if self._do_rays_meet([measurements[i] for i in s])]
            if len(consistent) == 1:
                return consistent[0]
        if prediction is None:
            return []
        distances = {index: _compute_chi2(measurements[index], *prediction) for index in indices}
        trusted = [index for index, chi2 in distances.items() if chi2 < _GATE_CHI2]
        return trusted if len(trusted) == 1 else []

    def _do_rays_meet(self, measurements: Sequence[Measurement]) -> bool:
        centroid_mm = self._lesion.centroid_mm
        depth_axis = Imager(tuple(item.view for item in measurements)).get_depth_axis(centroid_mm)
        position_mm = (
            centroid_mm + triangulate_measurements(measurements, centroid_mm, depth_axis).offset_mm
        )
        floor_mm2 = _RAY_SD_FLOOR_MM**2 * np.eye(3)
        return (
            sum(_compute_chi2(item, position_mm, floor_mm2) for item in measurements) < _GATE_CHI2
        )


def _compute_chi2(measurement: Measurement, position_mm: Array, covariance_mm2: Array) -> float:
    """Return the squared Mahalanobis distance between a measurement and a projected position."""
    jacobian = measurement.view.get_jacobian(position_mm)
    residual_px = measurement.position_px - measurement.view.project(position_mm)
    covariance_px2 = jacobian @ covariance_mm2 @ jacobian.T + measurement.covariance_px2
    return float(residual_px @ np.linalg.solve(covariance_px2, residual_px))


def check_innovation(measurement: Measurement, prediction: Prediction | None) -> LostReason | None:
    if prediction is None:
        return None
    position_mm, covariance_mm2 = prediction
    gate_mm2 = _PREDICTION_VARIANCE_FACTOR * covariance_mm2 + _PREDICTION_SD_FLOOR_MM**2 * np.eye(3)
    is_inside = _compute_chi2(measurement, position_mm, gate_mm2) < _GATE_CHI2
    return None if is_inside else LostReason.IMPLAUSIBLE_MOTION
