"""Simulated lesion trajectories, for predictor training and for the tracker's prior."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from TumorForecastLib.core.forecast import HORIZONS_S, STEP_S
from TumorForecastLib.core.volume import Array
from TumorForecastLib.motion.cycle import BreathingCycle
from TumorForecastLib.networks.predictor import CONTEXT_LENGTH, PlannedMotion
from TumorForecastLib.simulation import breathing, variation
from TumorForecastLib.simulation.noise import apply_ar1_filter
from TumorForecastLib.tracking.context import TrackingContext
from TumorForecastLib.tracking.prior import MotionPrior

REGULAR_FRACTION = 0.4
_HOLD_FRACTION = 0.6
"""Of the trajectories of a breath-hold case. The others are the free breathing between holds."""
_PRIOR_TRAJECTORY_COUNT = 600
_PRIOR_NOISE_SD_RANGE_MM = (0.02, 0.4)
_BURN_IN_STEPS = 20


@dataclass(frozen=True, eq=False)
class TrajectorySource:
    """A planned trajectory as one imager observes it."""

    cycle: BreathingCycle
    offsets_mm: Array
    """The trajectory less the MidP centroid, (phases, 3)."""
    depth_axis: Array

    @staticmethod
    def from_context(context: TrackingContext) -> "TrajectorySource":
        offsets_mm = context.lesion.trajectory_mm - context.lesion.centroid_mm
        return TrajectorySource(context.model.cycle, offsets_mm, context.depth_axis)


def simulate_motion_prior(context: TrackingContext) -> MotionPrior:
    """Derive the tracker's prior from simulated breathing and treatment days."""
    measured_mm, true_mm = simulate_trajectories(
        TrajectorySource.from_context(context),
        _PRIOR_TRAJECTORY_COUNT,
        np.random.default_rng(0),
        _PRIOR_NOISE_SD_RANGE_MM,
    )
    variances_mm2 = (
        variation.SHIFT_SD_MM**2 + variation.SETUP_SD_MM**2 + variation.DEFORMATION_MM**2 / 3
    )
    return MotionPrior(measured_mm, true_mm, np.diag(variances_mm2))


def simulate_trajectories(
    source: TrajectorySource,
    count: int,
    rng: Generator,
    noise_sd_range_mm: tuple[float, float],
    has_natural_breathing: bool = True,
) -> tuple[Array, Array]:
    """Return measured positions (count, `CONTEXT_LENGTH`, 3), and true ones that last 1 s longer."""
    time_s = np.arange(CONTEXT_LENGTH + len(HORIZONS_S) - 1) * STEP_S
    regular_count = round(REGULAR_FRACTION * count) if has_natural_breathing else count
    level = breathing.generate_natural_signal(rng, count, time_s)
    level[:regular_count] = breathing.generate_regular_signal(rng, regular_count, time_s)
    if source.cycle.is_breath_hold:
        hold_count = round(_HOLD_FRACTION * count)
        level[:hold_count] = breathing.generate_hold_signal(rng, hold_count, time_s)
    level *= np.exp(rng.normal(0, 0.25, (count, 1)))
    true_mm = source.cycle.compute_weights(level, time_s) @ source.offsets_mm
    planned = PlannedMotion.from_trajectory(source.offsets_mm, source.depth_axis)
    visible = np.eye(3) - np.outer(source.depth_axis, source.depth_axis)

    def sample_ar1_noise(correlation: float, sd_mm: Array) -> Array:
        innovations = rng.normal(size=(count, len(time_s) + _BURN_IN_STEPS, 3))
        innovations = innovations * sd_mm[:, None, None] * np.sqrt(1 - correlation**2)
        return apply_ar1_filter(innovations, correlation)[:, _BURN_IN_STEPS:] @ visible

    # A real lesion also deviates from its loop, which the regular signal by definition does not.
    deviation_sd_mm = rng.uniform(0, 0.04 * planned.span_mm, count)
    true_mm += sample_ar1_noise(0.9, deviation_sd_mm * (np.arange(count) >= regular_count))
    noise_sd_mm = np.exp(rng.uniform(*np.log(noise_sd_range_mm), size=count))
    measured_mm = true_mm @ visible + sample_ar1_noise(0, noise_sd_mm)
    return measured_mm[:, :CONTEXT_LENGTH], true_mm
