"""The margins and volumes of each strategy, with their confidence intervals.

The intervals come from replicates that resample the simulated fractions, the size of the motion
and the tracker's measured bias.
"""

from collections.abc import Mapping

import numpy as np
from numpy.random import Generator

from TumorForecastLib.core import margins
from TumorForecastLib.core.margins import Interval, StrategyMargins, Vector
from TumorForecastLib.core.planning import Planning
from TumorForecastLib.core.volume import Array
from TumorForecastLib.evaluation.margins import combine_errors, compute_margin_mm
from TumorForecastLib.evaluation.ptv import TargetAnatomy
from TumorForecastLib.evaluation.residual_motion import ResidualMotion
from TumorForecastLib.evaluation.tracker_error import TrackerError
from TumorForecastLib.geometry.expansion import MIN_MARGIN_MM

MOTION_SCALE_SD = 0.15
"""The uncertainty of the patient's usual motion, of which a 4DCT records one breath."""
_REPLICATE_COUNT = 1000
_INTERVAL_PERCENTILES = (2.5, 97.5)


def compute_strategies(
    motions: Mapping[str, ResidualMotion],
    tracker: TrackerError | None,
    anatomy: TargetAnatomy,
    amplitude_mm: Array,
    planning: Planning,
    rng: Generator,
) -> dict[str, StrategyMargins]:
    """Return the margins of each of `motions`. `amplitude_mm` is the 4DCT's, peak to peak."""
    return {
        key: _compute_strategy(
            key,
            motion,
            tracker if key in margins.IMAGE_GUIDED_STRATEGIES else None,
            anatomy,
            amplitude_mm / 2 if key == margins.ITV else np.zeros(3),
            planning,
            rng,
        )
        for key, motion in motions.items()
    }


def _compute_strategy(
    key: str,
    motion: ResidualMotion,
    tracker: TrackerError | None,
    anatomy: TargetAnatomy,
    envelope_mm: Array,
    planning: Planning,
    rng: Generator,
) -> StrategyMargins:
    means_mm, variances_mm2 = motion.compute_moments()
    if key == margins.ITV:
        variances_mm2 = np.zeros_like(variances_mm2)  # The envelope covers the breathing.
    # Row 0 is the estimate, and the other rows are replicates.
    weights = _sample_bootstrap_weights(len(means_mm), rng)
    z_scores = np.vstack([np.zeros(2), rng.standard_normal((_REPLICATE_COUNT, 2))])
    scales = np.exp(MOTION_SCALE_SD * z_scores[:, :1])
    bias_sd_mm = tracker.compute_bias_sd_mm(z_scores[:, 1:]) if tracker else np.zeros((1, 3))
    # A patient tends to drift the same way each day, so a fraction's mean error is systematic.
    systematic_mm, random_mm = combine_errors(
        np.hypot(scales * np.sqrt(weights @ means_mm**2), bias_sd_mm),
        scales * np.sqrt(weights @ variances_mm2),
        planning,
    )
    expansions_mm = np.maximum(compute_margin_mm(systematic_mm, random_mm, planning), MIN_MARGIN_MM)
    low_mm, high_mm = np.percentile(expansions_mm, _INTERVAL_PERCENTILES, 0)
    ptv_ml, lung_ml = np.transpose(
        [anatomy.measure_ptv_ml(key, value_mm) for value_mm in (expansions_mm[0], low_mm, high_mm)]
    )

    biases_mm = bias_sd_mm[0] * rng.standard_normal((len(motion.errors_mm), 1, 3))
    distances_mm = np.linalg.norm(motion.errors_mm + biases_mm, axis=-1)[motion.is_beam_on]
    tracked_percent = 100 - (tracker.lost_percent if tracker else 0)
    duty_cycles = tracked_percent * np.array(
        [
            np.mean(scale * motion.gate_distances <= 1)
            for scale in (1, *np.percentile(scales, _INTERVAL_PERCENTILES))
        ]
    )
    return StrategyMargins(
        margin_mm=_to_vector(envelope_mm + expansions_mm[0]),
        margin_ci95_mm=(_to_vector(envelope_mm + low_mm), _to_vector(envelope_mm + high_mm)),
        envelope_mm=_to_vector(envelope_mm),
        systematic_mm=_to_vector(systematic_mm[0]),
        random_mm=_to_vector(random_mm[0]),
        offset_mm=_to_vector(motion.offset_mm),
        ptv_ml=_round_value(ptv_ml[0]),
        ptv_ci95_ml=_to_interval(ptv_ml),
        lung_ml=_round_value(lung_ml[0]),
        lung_ci95_ml=_to_interval(lung_ml),
        mean_error_mm=_round_value(distances_mm.mean()),
        p95_error_mm=_round_value(np.percentile(distances_mm, 95)),
        duty_cycle_percent=_round_value(duty_cycles[0]),
        duty_cycle_ci95_percent=_to_interval(duty_cycles),
        window_mm=planning.gating_window_mm if key == margins.GATING else None,
    )


def _sample_bootstrap_weights(count: int, rng: Generator) -> Array:
    """Return weights (1 + replicates, `count`) that sum to 1. Those of row 0 are equal."""
    return np.vstack([np.full(count, 1 / count), rng.dirichlet(np.ones(count), _REPLICATE_COUNT)])


def _round_value(value: float | Array) -> float:
    return round(float(value), 2) + 0.0


def _to_vector(values: Array) -> Vector:
    lr, ap, si = map(_round_value, values)
    return lr, ap, si


def _to_interval(values: Array) -> Interval:
    return _round_value(values.min()), _round_value(values.max())
