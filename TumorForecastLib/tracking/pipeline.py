"""The stages between a validated frame and its forecast: localize, refine, estimate and predict."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from TumorForecastLib.core.forecast import HORIZONS_S, OK, WARMING, Forecast, LostReason
from TumorForecastLib.core.interpolation import interpolate_path
from TumorForecastLib.core.volume import Array
from TumorForecastLib.geometry.view import View
from TumorForecastLib.tracking import ridge
from TumorForecastLib.tracking.calibration import RegionCalibrator
from TumorForecastLib.tracking.context import TrackingContext
from TumorForecastLib.tracking.estimator import (
    Estimator,
    GatedStateEstimator,
    Prediction,
    StateEstimator,
)
from TumorForecastLib.tracking.history import PositionHistory
from TumorForecastLib.tracking.measurement import Measurement, Observation
from TumorForecastLib.tracking.prediction import PredictionInput
from TumorForecastLib.tracking.prior import MotionPrior
from TumorForecastLib.tracking.refinement import RefinementInput, ViewRefiner, ViewTrack
from TumorForecastLib.tracking.rotating_estimator import RotatingStateEstimator
from TumorForecastLib.tracking.view_cache import ViewCache

_CONFIRMATION_S = 0.5
"""The status is `warming` for this long after a jump, because either position may be the false one."""


class MeasurementStage(Protocol):
    def prepare_view(self, view: View) -> None: ...

    def measure(self, observations: Sequence[Observation]) -> list[list[Measurement]]: ...


class PredictionStage(Protocol):
    def predict(self, inputs: Sequence[PredictionInput]) -> list[tuple[Array, Array]]: ...


@dataclass(eq=False)
class PipelineState:
    """The state of one recording."""

    estimator: Estimator
    history: PositionHistory
    calibrator: RegionCalibrator
    tracks: list[ViewTrack]
    forecast: Forecast | None = None
    """The latest one that is not lost."""
    unconfirmed_until_s: float = -np.inf

    def predict_present(self, time_s: float) -> Prediction | None:
        """Return `forecast` at `time_s`, or None if that is beyond its last horizon."""
        if self.forecast is None or time_s - self.forecast.time_s > HORIZONS_S[-1] + 1e-3:
            return None
        elapsed_s = np.array(time_s - self.forecast.time_s)
        covariances_mm2 = self.forecast.covariances_mm2.reshape(-1, 9)
        return (
            interpolate_path(HORIZONS_S, self.forecast.positions_mm, elapsed_s),
            interpolate_path(HORIZONS_S, covariances_mm2, elapsed_s).reshape(3, 3),
        )


@dataclass(frozen=True, eq=False)
class TrackingPipeline:
    context: TrackingContext
    localizer: MeasurementStage
    predictor: PredictionStage
    prior: MotionPrior

    def prepare_view(self, view: View) -> None:
        self.localizer.prepare_view(view)

    def create_state(self) -> PipelineState:
        is_rotating = self.context.imager.is_rotating
        return PipelineState(
            self._create_rotating_estimator() if is_rotating else self._create_fixed_estimator(),
            PositionHistory(ridge.HISTORY_LENGTH),
            RegionCalibrator(self.context.depth_axis),
            [ViewTrack() for _ in self.context.crops],
        )

    def _create_fixed_estimator(self) -> Estimator:
        return StateEstimator(self.context.lesion, self.context.depth_axis)

    def _create_rotating_estimator(self) -> Estimator:
        return RotatingStateEstimator(self.context.lesion.centroid_mm, self.prior, is_gated=False)

    def update(
        self, states: Sequence[PipelineState], observations: Sequence[Observation]
    ) -> list[Forecast | LostReason]:
        predictions = [
            state.predict_present(item.time_s)
            for state, item in zip(states, observations, strict=True)
        ]
        measurements = self.measure(states, observations, predictions)
        outputs: dict[int, Forecast | LostReason] = {}
        inputs = {}
        for index, state in enumerate(states):
            time_s = observations[index].time_s
            # Before the warm-up, the forecast is too poor to gate against.
            gate = predictions[index] if state.history.is_warm else None
            state.estimator.update_setup(observations[index].setup)
            estimate = state.estimator.estimate(measurements[index], gate, time_s)
            if isinstance(estimate, LostReason):
                outputs[index] = estimate
                if estimate is LostReason.IMPLAUSIBLE_MOTION:
                    state.unconfirmed_until_s = time_s + _CONFIRMATION_S
                continue
            for view_index in estimate.view_indices:
                state.tracks[view_index].accept_candidate()
            history_mm = state.history.append(estimate.offset_mm, time_s)
            recent_count = state.history.recent_sample_count
            inputs[index] = PredictionInput(
                time_s, history_mm, recent_count, estimate, state.calibrator
            )
        predicted = self.predictor.predict(list(inputs.values())) if inputs else []
        for (index, item), (offsets_mm, covariances) in zip(inputs.items(), predicted, strict=True):
            state = states[index]
            positions_mm = self.context.lesion.centroid_mm + offsets_mm
            is_confirmed = item.time_s > state.unconfirmed_until_s
            status = OK if state.history.is_warm and is_confirmed else WARMING
            outputs[index] = state.forecast = Forecast(
                item.time_s, positions_mm, status, covariances
            )
        return [outputs[index] for index in range(len(states))]

    def measure(
        self,
        states: Sequence[PipelineState],
        observations: Sequence[Observation],
        predictions: Sequence[Prediction | None],
    ) -> list[list[Measurement]]:
        return [
            [
                replace(measurement, rejection_reason=reason) if reason else measurement
                for measurement, reason in zip(located, item.rejection_reasons, strict=True)
            ]
            for located, item in zip(
                self.localizer.measure(observations), observations, strict=True
            )
        ]


@dataclass(frozen=True, eq=False)
class RefinedPipeline(TrackingPipeline):
    """Registers the motion model to each frame, and gates the result."""

    refiners: ViewCache[ViewRefiner]
    unrefined: TrackingPipeline
    """The same networks without registration, for comparison."""

    def prepare_view(self, view: View) -> None:
        super().prepare_view(view)
        self.refiners.get_value(view)

    def _create_fixed_estimator(self) -> Estimator:
        return GatedStateEstimator(
            self.context.lesion, self.context.depth_axis, self.prior.baseline_covariance_mm2
        )

    def _create_rotating_estimator(self) -> Estimator:
        return RotatingStateEstimator(self.context.lesion.centroid_mm, self.prior, is_gated=True)

    def measure(
        self,
        states: Sequence[PipelineState],
        observations: Sequence[Observation],
        predictions: Sequence[Prediction | None],
    ) -> list[list[Measurement]]:
        measurements = super().measure(states, observations, predictions)
        for view_index, view in enumerate(observations[0].views):
            inputs = {
                index: RefinementInput(
                    item.time_s,
                    item.images[view_index].cpu().numpy(),
                    item.valid_masks[view_index].cpu().numpy(),
                    measurements[index][view_index],
                    None if prediction is None else view.project(prediction[0]),
                    states[index].tracks[view_index],
                )
                for index, (item, prediction) in enumerate(
                    zip(observations, predictions, strict=True)
                )
                if item.rejection_reasons[view_index] is None
            }
            refined = self.refiners.get_value(view).refine(list(inputs.values()), view)
            for index, measurement in zip(inputs, refined, strict=True):
                measurements[index][view_index] = measurement
        return measurements
