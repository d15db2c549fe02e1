"""The tracker's errors as the evaluation measured them on frames, for use in the margins."""

from dataclasses import dataclass

import numpy as np

from TumorForecastLib.core.forecast import HORIZONS_S
from TumorForecastLib.core.interpolation import interpolate_path
from TumorForecastLib.core.metrics import CaseMetrics, MethodMetrics
from TumorForecastLib.core.volume import Array

MIN_BIAS_SD_MM = 0.5
MIN_NOISE_SD_MM = 0.3
"""Simulated frames come from the tracker's own motion model, so smaller errors are not credited."""
_AXIS_ALIGNED_COSINE = 0.9999


@dataclass(frozen=True, eq=False)
class TrackerError:
    """Arrays are (LR, AP, SI)."""

    depth_axis: Array
    """The unit direction that the imager cannot observe, or zeros."""
    bias_sd_mm: Array
    """The SD of a day's mean error in the present position, without its component in depth."""
    day_count: int
    """The number of simulated days behind `bias_sd_mm`."""
    noise_sd_mm: Array
    """The SD of the present position's error within a day."""
    min_forecast_sd_mm: Array
    """The lower confidence limit of that SD at the latency."""
    lost_percent: float
    is_upper_bound: bool
    """Whether `bias_sd_mm` comes from format 1 metrics of an oblique view, which only bound it."""

    @staticmethod
    def from_metrics(metrics: CaseMetrics, latency_s: float) -> "TrackerError":
        scenarios = metrics["scenarios"]
        name = get_margin_scenario_name(metrics)
        tracking = scenarios[name]["methods"]["network"]
        depth_axis = np.array(metrics["depth_axis"])
        # The bias comes from the day's anatomy, so `treatment` doubles the sample.
        pooled = [scenarios[key] for key in sorted({name, "treatment"} & scenarios.keys())]
        day_counts = [scenario["sequences"] for scenario in pooled]
        variances_mm2 = [
            _get_visible_bias_sd_mm(scenario["methods"]["network"], depth_axis) ** 2
            for scenario in pooled
        ]
        random_sd_mm = np.array(tracking["random_by_horizon_mm"])
        forecast_sd_mm = interpolate_path(HORIZONS_S, random_sd_mm, np.array(latency_s))
        is_oblique = bool(0 < np.abs(depth_axis).max() < _AXIS_ALIGNED_COSINE)
        return TrackerError(
            depth_axis,
            np.sqrt(np.average(variances_mm2, 0, day_counts)),
            sum(day_counts),
            np.maximum(random_sd_mm[0], MIN_NOISE_SD_MM),
            forecast_sd_mm * np.exp(-1.96 * _compute_log_sd_error(scenarios[name]["sequences"])),
            tracking["lost_percent"],
            is_oblique and "systematic_visible_by_horizon_mm" not in tracking,
        )

    def compute_bias_sd_mm(self, z_score: Array | float = 0.0) -> Array:
        """Return the SD of the bias: `MIN_BIAS_SD_MM` in plane, and any measured excess over it.

        The excess is moved by `z_score` standard errors. The minimum is assumed, and so has none.
        """
        min_mm2 = MIN_BIAS_SD_MM**2 * (1 - self.depth_axis**2).clip(0)
        factor = np.exp(z_score * _compute_log_sd_error(self.day_count))
        return np.sqrt(min_mm2 + factor**2 * (self.bias_sd_mm**2 - min_mm2).clip(0))


def get_margin_scenario_name(metrics: CaseMetrics) -> str:
    """Return the scenario that represents treatment: `arc` for a rotating imager."""
    names = ("arc", "treatment-irregular", "treatment")
    return next(name for name in names if name in metrics["scenarios"])


def _compute_log_sd_error(sample_count: int) -> float:
    """Return the standard error of the logarithm of an SD that `sample_count` values give."""
    return float(1 / np.sqrt(2 * sample_count))


def _get_visible_bias_sd_mm(method: MethodMetrics, depth_axis: Array) -> Array:
    if "systematic_visible_by_horizon_mm" in method:
        return np.array(method["systematic_visible_by_horizon_mm"][0])
    # Format 1 stores no covariance between the axes. Minkowski's inequality gives an upper bound,
    # which is exact if `depth_axis` is zero or a patient axis.
    projection = np.eye(3) - np.outer(depth_axis, depth_axis)
    return np.array(method["systematic_by_horizon_mm"][0]) @ np.abs(projection)
