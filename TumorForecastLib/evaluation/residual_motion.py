"""The tumour's motion relative to the beam that each strategy leaves, over whole fractions."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.random import Generator

from TumorForecastLib.core import margins
from TumorForecastLib.core.forecast import STEP_S, WARM_UP_SAMPLE_COUNT
from TumorForecastLib.core.interpolation import interpolate_path
from TumorForecastLib.core.volume import Array
from TumorForecastLib.evaluation.tracker_error import TrackerError
from TumorForecastLib.simulation.fraction_paths import MATCH_STEP_COUNT, FractionPaths

_EXHALE_PERCENTILE = 15
"""The gate is centred on this percentile of the position during the setup imaging."""
_MATCH = np.s_[:, :MATCH_STEP_COUNT]
_TREATMENT = np.s_[:, MATCH_STEP_COUNT:]


@dataclass(frozen=True, eq=False)
class ResidualMotion:
    errors_mm: Array
    """The tumour's position less the beam's aim, (fractions, steps, 3)."""
    gate_distances: Array
    """The distance from the gate's centre over its half width, (fractions, steps). 0 if no gate."""
    offset_mm: Array
    """The mean matched position less the MidP centroid, (3,)."""

    @property
    def is_beam_on(self) -> Array:
        return self.gate_distances <= 1

    def compute_moments(self) -> tuple[Array, Array]:
        """Return the mean and the variance (n, 3) of each fraction that has beam-on time."""
        has_beam = self.is_beam_on.any(1)
        means_mm = _average_steps(self.errors_mm, self.is_beam_on)[has_beam]
        squares_mm2 = _average_steps(self.errors_mm**2, self.is_beam_on)[has_beam]
        return means_mm, (squares_mm2 - means_mm**2).clip(0)


def simulate_residual_motion(
    paths: FractionPaths,
    tracker: TrackerError | None,
    latency_s: float,
    gating_window_mm: float,
    rng: Generator,
) -> dict[str, ResidualMotion]:
    """Return the motion by strategy, without the tracker's bias. `tracker` adds its strategies."""
    true_mm = paths.offsets_mm
    free_beam = replace(
        _match_on_tumour(true_mm, np.zeros(true_mm.shape[:2])), offset_mm=np.zeros(3)
    )
    keys = (margins.BREATH_HOLD,) if paths.is_breath_hold else (margins.ITV, margins.MIDP)
    motions = dict.fromkeys(keys, free_beam)
    if tracker is None:
        return motions

    forecast_mm = forecast_paths(paths, tracker, latency_s, rng)
    level_mm = forecast_mm @ paths.main_axis
    percentile = 50 if paths.is_breath_hold else _EXHALE_PERCENTILE
    centre_mm = np.percentile(level_mm[_MATCH], percentile, 1, keepdims=True, method="nearest")
    gate_distances = np.abs(level_mm - centre_mm) / (gating_window_mm / 2)
    motions[margins.GATING] = _match_on_tumour(true_mm, gate_distances)
    motions[margins.TRACKING] = replace(free_beam, errors_mm=(true_mm - forecast_mm)[_TREATMENT])
    return motions


def forecast_paths(
    paths: FractionPaths, tracker: TrackerError, latency_s: float, rng: Generator
) -> Array:
    """Return the forecast of each position from measurements that end `latency_s` before it.

    A linear filter, fitted on each fraction's setup imaging, stands in for the tracker's predictor.
    If the evaluation measured a larger error than this gives, the difference is added as noise.
    """
    true_mm = paths.offsets_mm
    depth_axis = tracker.depth_axis
    visible = np.eye(3) - np.outer(depth_axis, depth_axis)
    time_s = np.arange(true_mm.shape[1]) * STEP_S
    # Each row of `windows_mm` ends `latency_s` before the step with its index.
    lag = int(np.ceil(latency_s / STEP_S - 1e-6))
    delay_s = lag * STEP_S - latency_s
    history_s = np.arange(1 - WARM_UP_SAMPLE_COUNT - lag, len(time_s) - lag) * STEP_S + delay_s
    forecast_mm = np.empty_like(true_mm)
    for path_mm, output_mm in zip(true_mm, forecast_mm, strict=True):
        noise_mm = tracker.noise_sd_mm * rng.standard_normal((len(history_s), 3))
        measured_mm = (interpolate_path(time_s, path_mm, history_s) + noise_mm) @ visible
        windows_mm = sliding_window_view(measured_mm, WARM_UP_SAMPLE_COUNT, 0)
        latest_mm = windows_mm[..., -1]
        # Inputs relative to the latest position make the filter follow any baseline.
        inputs_mm = windows_mm - latest_mm[..., None]
        fitted = slice(WARM_UP_SAMPLE_COUNT + lag, MATCH_STEP_COUNT)
        changes_mm = path_mm[fitted] @ visible - latest_mm[fitted]
        weights = _fit_ridge(
            inputs_mm[fitted].reshape(-1, WARM_UP_SAMPLE_COUNT), changes_mm.ravel()
        )
        output_mm[:] = latest_mm + (inputs_mm.reshape(-1, len(weights)) @ weights).reshape(-1, 3)
        if depth_axis.any():
            # Depth follows the visible breathing about its matched mean, but its drift is unseen.
            depth_mm = path_mm[fitted] @ depth_axis
            level_mm = paths.main_axis @ inputs_mm
            weights = _fit_ridge(level_mm[fitted], depth_mm - depth_mm.mean())
            output_mm += np.outer(level_mm @ weights + depth_mm.mean(), depth_axis)
    simulated_mm2 = (true_mm - forecast_mm)[_TREATMENT].var(1).mean(0)
    excess_sd_mm = np.sqrt((tracker.min_forecast_sd_mm**2 - simulated_mm2).clip(0))
    return forecast_mm + excess_sd_mm * rng.standard_normal(forecast_mm.shape)


def _fit_ridge(inputs: Array, targets: Array) -> Array:
    gram = inputs.T @ inputs
    return np.linalg.solve(
        gram + (1e-4 * np.trace(gram) + 1e-6) * np.eye(len(gram)), targets @ inputs
    )


def _match_on_tumour(true_mm: Array, gate_distances: Array) -> ResidualMotion:
    """Aim at the mean position inside the gate during the setup imaging."""
    matched_mm = _average_steps(true_mm[_MATCH], gate_distances[_MATCH] <= 1)
    errors_mm = true_mm[_TREATMENT] - matched_mm[:, None]
    return ResidualMotion(errors_mm, gate_distances[_TREATMENT], matched_mm.mean(0))


def _average_steps(values: Array, is_included: Array) -> Array:
    weights = is_included / np.maximum(is_included.sum(1, keepdims=True), 1)
    return (weights[:, None] @ values)[:, 0]
