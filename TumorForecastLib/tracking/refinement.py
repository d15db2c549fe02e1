"""Refinement of the localizer's measurements by registration, and acceptance tests of each fit."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from TumorForecastLib.core.forecast import LostReason
from TumorForecastLib.core.volume import Array
from TumorForecastLib.geometry.view import View
from TumorForecastLib.imaging import layers
from TumorForecastLib.motion.lesion import Lesion
from TumorForecastLib.motion.model import MotionModel
from TumorForecastLib.tracking.measurement import Measurement
from TumorForecastLib.tracking.registration import Fit, FrameRegistration
from TumorForecastLib.tracking.registration_prior import Gaussian

_MIN_VISIBLE_FRACTION = 0.6
_CONTRAST_RANGE = (0.35, 2.0)
_MAX_STRAIN = 1.0
_OBSTRUCTED_SD_FACTOR = 4.0
"""The relative increase of the SD if the lesion's whole outline is on an obstruction's edge."""
_MAX_SD_MM = 2.0
_MAX_LOG_ODDS = 5.0
_MIN_LOG_ODDS = 2.0
_AGREEMENT_MM = 3.0
_DECISIVE_SNR_RATIO = 1.3
_SYSTEMATIC_SD_MM = 0.12
_MIN_SD_MM = 0.3
"""Frames with little noise give a tiny posterior SD, but the model's errors remain."""
_SD_PER_RADIUS_CHANGE = 0.06
"""A lesion that has shrunk or grown also deforms the tissue around it, which biases the fit."""
SEARCH_LEVELS = (0.0, -1.0, 1.0)
"""Coefficients of the first breathing mode, at which successive frames search without a prediction."""


@dataclass(frozen=True)
class _FitLimits:
    min_correlation: float
    min_lesion_snr: float
    max_misfit: float


# The less independent evidence there is for a position, the better its fit must be.
_LOCATED_LIMITS = _FitLimits(0.6, 2.0, 0.7)
_PREDICTED_LIMITS = _FitLimits(0.7, 2.0, 0.55)
_UNCONFIRMED_LIMITS = _FitLimits(0.92, 4.5, 0.4)
_MAX_ACQUISITION_MISFIT = 0.55
"""Relative to the fitted contrast."""
_CLEAR_CONTRAST = 0.7
_MISMATCH_FACTOR = 3.0
_MISMATCH_MARGIN = 0.02
"""These bound 1 - correlation by its running mean, unless an obstruction explains the increase."""
_MISMATCH_PER_EDGE = 0.25
"""Small, because a wrong frame also has unexplained edges."""
_CORRELATION_DROP_PER_DEG = 0.01
_MAX_CORRELATION_DROP = 0.07
"""From the running mean of a track, for a fit that only the prediction confirms."""


@dataclass(frozen=True, eq=False)
class _TimedFit:
    fit: Fit
    time_s: float
    view_axis: Array
    registration: FrameRegistration


@dataclass(eq=False)
class ViewTrack:
    """What the registration keeps of one view of one recording."""

    accepted: _TimedFit | None = None
    candidate: _TimedFit | None = None
    """The latest fit, until the state estimator accepts or rejects it."""
    correlation: float = 0.0
    """The running mean over accepted fits."""
    contrast: float = 1.0
    """The same for the lesion's contrast, which starts at the plan's."""
    lesion_log_odds: float = 0.0
    """The evidence for the lesion's presence that accepted fits have accumulated."""
    search_count: int = 0

    def accept_candidate(self) -> None:
        if self.candidate is not None:
            weight = 1 if self.accepted is None else 0.2
            self.correlation += weight * (self.candidate.fit.quality.correlation - self.correlation)
            self.contrast += 0.2 * (self.candidate.fit.contrast - self.contrast)
            self.lesion_log_odds = min(
                max(self.lesion_log_odds, 0) + self.candidate.fit.lesion_log_odds, _MAX_LOG_ODDS
            )
            self.accepted = self.candidate

    def get_rotation_deg(self, view: View) -> float:
        """Return the angle between `view` and that of the accepted fit."""
        if self.accepted is None:
            return 0.0
        return float(np.degrees(np.arccos(min(float(self.accepted.view_axis @ view.axis), 1))))

    def get_expected_correlation(self, view: View) -> float:
        return self.correlation - _CORRELATION_DROP_PER_DEG * self.get_rotation_deg(view)


@dataclass(frozen=True, eq=False)
class RefinementInput:
    time_s: float
    image: Array
    valid_mask: Array
    located: Measurement
    """The localizer's measurement."""
    predicted_px: Array | None
    """The projection of the forecast for `time_s`, (2,)."""
    track: ViewTrack


class ViewRefiner:
    def __init__(self, model: MotionModel, lesion: Lesion, view: View) -> None:
        self.registration = FrameRegistration(model, lesion, view)
        self._projector = self.registration.projector
        self._radius_mm = lesion.radius_mm

    def refine(self, inputs: Sequence[RefinementInput], view: View) -> list[Measurement]:
        """Register each input from its track, and again from the localizer unless the two agree."""
        process = self.registration.process
        priors = [
            process.stationary
            if (last := item.track.accepted) is None
            else process.propagate(
                last.fit.posterior,
                last.registration.process,
                item.time_s - last.time_s,
                item.track.get_rotation_deg(view),
            )
            for item in inputs
        ]
        candidates: list[list[Fit]] = [[] for _ in inputs]

        def register(starts: Sequence[tuple[int, Gaussian, Array]], is_warm_start: bool) -> None:
            if starts:
                indices, start_priors, parameters = zip(*starts, strict=True)
                images = np.stack([inputs[index].image for index in indices])
                masks = np.stack([inputs[index].valid_mask for index in indices]).astype(np.float32)
                fits = self.registration.register(
                    images, masks, start_priors, parameters, is_warm_start, view
                )
                for index, fit in zip(indices, fits, strict=True):
                    candidates[index].append(fit)

        warm_starts = [
            (
                index,
                priors[index],
                self._get_warm_start(priors[index], item.track.accepted, item.predicted_px),
            )
            for index, item in enumerate(inputs)
            if item.predicted_px is not None and item.track.accepted is not None
        ]
        register(warm_starts, is_warm_start=True)
        cold_starts = []
        for index, item in enumerate(inputs):
            fits = candidates[index]
            is_tracking = bool(fits) and self._check_fit(fits[0], item) is None
            if is_tracking and (item.located.rejection_reason or self._is_located(fits[0], item)):
                continue
            located_mm = self._to_mm(item.located.position_px)
            cold_starts.append(
                (index, process.stationary, process.stationary.condition_on_position(located_mm))
            )
            if not is_tracking:
                search_mm = self._get_search_start_mm(priors[index], item)
                cold_starts.append(
                    (index, priors[index], priors[index].condition_on_position(search_mm))
                )
        register(cold_starts, is_warm_start=False)
        return [self._select_fit(*pair) for pair in zip(candidates, inputs, strict=True)]

    def _to_mm(self, position_px: Array) -> Array:
        return (position_px - self._projector.origin_px) * self._projector.pixel_mm

    def _get_warm_start(self, prior: Gaussian, last: _TimedFit, predicted_px: Array) -> Array:
        """Move the last fit, whose breathing state the prior has forgotten, to `predicted_px`."""
        mean = last.fit.posterior.mean.copy()
        mean[layers.MODES] = self._projector.convert_modes(
            mean[layers.MODES], last.registration.projector
        )
        return replace(prior, mean=mean).condition_on_position(self._to_mm(predicted_px))

    def _get_search_start_mm(self, prior: Gaussian, item: RefinementInput) -> Array:
        if item.predicted_px is not None:
            return self._to_mm(item.predicted_px)
        level = SEARCH_LEVELS[item.track.search_count % len(SEARCH_LEVELS)]
        item.track.search_count += 1
        return prior.mean[layers.POSITION] + level * self._projector.lesion_layer.modes_mm[:, 0]

    def _is_located(self, fit: Fit, item: RefinementInput) -> bool:
        """Whether the localizer's position is within its own error of `fit`."""
        sd_mm = np.sqrt(item.located.covariance_px2[0, 0]) * self._projector.pixel_mm.mean()
        distance_mm = np.linalg.norm(self._to_mm(item.located.position_px) - fit.position_mm)
        return bool(distance_mm < np.clip(3 * sd_mm, _AGREEMENT_MM, 2 * _AGREEMENT_MM))

    def _is_predicted(self, fit: Fit, item: RefinementInput) -> bool:
        if item.predicted_px is None:
            return False
        innovation_mm = fit.position_mm - self._to_mm(item.predicted_px)
        return bool(np.linalg.norm(innovation_mm) < _AGREEMENT_MM)

    def _check_fit(self, fit: Fit, item: RefinementInput) -> LostReason | None:
        is_predicted = self._is_predicted(fit, item)
        expected_correlation = item.track.get_expected_correlation(item.located.view)
        limits = _UNCONFIRMED_LIMITS
        if not item.located.rejection_reason and self._is_located(fit, item):
            limits = _LOCATED_LIMITS
        elif is_predicted:
            min_correlation = expected_correlation - _MAX_CORRELATION_DROP
            limits = replace(
                _PREDICTED_LIMITS,
                min_correlation=max(min_correlation, _PREDICTED_LIMITS.min_correlation),
            )
        # A faint lesion is below the noise in some frames, which earlier ones make up for.
        is_followed = (
            is_predicted and item.track.lesion_log_odds + fit.lesion_log_odds > _MIN_LOG_ODDS
        )
        if fit.quality.visible_fraction < _MIN_VISIBLE_FRACTION:
            return LostReason.TUMOUR_OBSTRUCTED
        if not fit.quality.correlation > limits.min_correlation or _has_mismatch_increased(
            fit, expected_correlation
        ):
            return LostReason.ANATOMY_MISMATCH
        if not (
            _CONTRAST_RANGE[0] < fit.contrast < _CONTRAST_RANGE[1]
            and np.abs(fit.posterior.mean[layers.SHAPE]).sum() < _MAX_STRAIN
            and (fit.lesion_snr > limits.min_lesion_snr or is_followed)
            and fit.quality.misfit < limits.max_misfit
            and (is_predicted or _can_start_track(fit, min(item.track.contrast, 1)))
        ):
            return LostReason.TUMOUR_NOT_VISIBLE
        if fit.covariance_mm2.diagonal().max() > _MAX_SD_MM**2:
            return LostReason.UNCERTAIN_POSITION
        return None

    def _select_fit(self, fits: Sequence[Fit], item: RefinementInput) -> Measurement:
        """Take the first accepted fit near the strongest one, unless another position rivals it."""
        reasons = [self._check_fit(fit, item) for fit in fits]
        accepted = [fit for fit, reason in zip(fits, reasons, strict=True) if reason is None]
        selected = fits[0]
        reason = reasons[0]
        if accepted:
            strongest = max(accepted, key=lambda fit: fit.lesion_snr)
            near = [
                fit
                for fit in accepted
                if np.linalg.norm(fit.position_mm - strongest.position_mm) < _AGREEMENT_MM
            ]
            selected = near[0]
            rival_snr = max((fit.lesion_snr for fit in accepted if fit not in near), default=0)
            is_decisive = strongest.lesion_snr > _DECISIVE_SNR_RATIO * rival_snr
            reason = None if is_decisive else LostReason.UNCERTAIN_POSITION
        view = item.located.view
        item.track.candidate = _TimedFit(selected, item.time_s, view.axis, self.registration)
        pixel_mm = self._projector.pixel_mm
        sd_factor = 1 + _OBSTRUCTED_SD_FACTOR * selected.quality.edge_fraction
        size_sd_mm = _SD_PER_RADIUS_CHANGE * self._radius_mm * (1 - selected.size_ratio)
        bias_mm2 = (_SYSTEMATIC_SD_MM**2 + size_sd_mm**2) * np.eye(2)
        covariance_mm2 = sd_factor**2 * selected.covariance_mm2 + bias_mm2
        covariance_mm2 += np.diag(np.maximum(_MIN_SD_MM**2 - covariance_mm2.diagonal(), 0))
        return Measurement(
            view,
            self._projector.origin_px + selected.position_mm / pixel_mm,
            covariance_mm2 / np.outer(pixel_mm, pixel_mm),
            reason,
        )


def _can_start_track(fit: Fit, expected_contrast: float) -> bool:
    """Normal anatomy can imitate a faint lesion, but not its outline or most of its contrast."""
    return fit.quality.misfit < _MAX_ACQUISITION_MISFIT * fit.contrast or (
        fit.contrast > _CLEAR_CONTRAST * expected_contrast and fit.lesion_log_odds > _MAX_LOG_ODDS
    )


def _has_mismatch_increased(fit: Fit, expected_correlation: float) -> bool:
    max_mismatch = (
        _MISMATCH_FACTOR * (1 - expected_correlation)
        + _MISMATCH_MARGIN
        + _MISMATCH_PER_EDGE * fit.quality.edge_fraction
    )
    return 1 - fit.quality.correlation > max_mismatch
