"""State estimation for one view that rotates about the patient."""

from collections.abc import Sequence

import numpy as np

from TumorForecastLib.core.forecast import LostReason
from TumorForecastLib.core.volume import Array
from TumorForecastLib.tracking.estimator import Prediction, check_innovation
from TumorForecastLib.tracking.measurement import Measurement, SetupState, StateEstimate
from TumorForecastLib.tracking.prior import MotionPrior
from TumorForecastLib.tracking.ray_filter import PlannedCoupling, RayFilter
from TumorForecastLib.tracking.triangulation import compute_whitened_planes

_UNRECORDED_SHIFT_PROBABILITY = 0.6
"""The probability that the patient has moved in a pause, if the couch's position is not recorded."""
_MISRECORDED_SHIFT_PROBABILITY = 0.02
"""The same if it is recorded."""
_EXTRA_DEPTH_VARIANCE = 0.8
"""Relative to the filter's. Real paths leave the coupling in rare excursions that no Gaussian covers."""


class RotatingStateEstimator:
    """Learns the day's baseline and coupling from each ray, and keeps them across pauses."""

    def __init__(self, centroid_mm: Array, prior: MotionPrior, is_gated: bool) -> None:
        self._centroid_mm = centroid_mm
        self._is_gated = is_gated
        planned = PlannedCoupling.from_paths(prior.true_mm)
        self._filter = RayFilter(planned, prior.baseline_covariance_mm2)
        self._setup: SetupState | None = None

    def update_setup(self, setup: SetupState) -> None:
        previous = self._setup
        self._setup = setup
        if previous is None or previous == setup:
            return
        probability = _UNRECORDED_SHIFT_PROBABILITY
        if previous.couch_shift_mm is not None and setup.couch_shift_mm is not None:
            self._filter.shift_baseline(np.subtract(setup.couch_shift_mm, previous.couch_shift_mm))
            probability = _MISRECORDED_SHIFT_PROBABILITY
        if setup.pause_count != previous.pause_count:
            self._filter.allow_couch_shift(probability)

    def estimate(
        self, measurements: Sequence[Measurement], prediction: Prediction | None, time_s: float
    ) -> StateEstimate | LostReason:
        (measurement,) = measurements
        gate = prediction if self._is_gated else None
        if reason := measurement.rejection_reason or check_innovation(measurement, gate):
            return reason
        planes = compute_whitened_planes(measurement, self._centroid_mm)
        offset_mm, covariance_mm2 = self._filter.update(planes, time_s)
        ray = measurement.view.get_ray_direction(self._centroid_mm + offset_mm)
        extra_mm2 = _EXTRA_DEPTH_VARIANCE * (ray @ covariance_mm2 @ ray) * np.outer(ray, ray)
        return StateEstimate(offset_mm, covariance_mm2 + extra_mm2, view_indices=(0,))
