"""The lesion's path over whole fractions, with drift, and without rendering any frame."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from TumorForecastLib.core.forecast import STEP_S
from TumorForecastLib.core.interpolation import interpolate_path
from TumorForecastLib.core.planning import Planning
from TumorForecastLib.core.volume import Array
from TumorForecastLib.io.traces import Trace
from TumorForecastLib.motion.deformation import AnatomicalVariations
from TumorForecastLib.motion.lesion import Lesion
from TumorForecastLib.motion.model import MotionModel
from TumorForecastLib.simulation import breathing, variation
from TumorForecastLib.simulation.traces import follow_trace

SIMULATED_FRACTION_COUNT = 200
MATCH_STEP_COUNT = round(60 / STEP_S)
"""The first minute of each path is the setup imaging, from which the daily match is made."""
DRIFT_RATIOS = np.array([0.25, 0.5, 1.0])
"""The drift on each axis relative to SI, as in the liver traces."""
_DRIFT_INTERVAL_S = 600


@dataclass(frozen=True, eq=False)
class FractionPaths:
    offsets_mm: Array
    """The centroid less the MidP centroid, (fractions, steps, 3), `STEP_S` apart."""
    main_axis: Array
    """The main direction of the planned motion, pointing inferiorly."""
    is_breath_hold: bool = False


def simulate_fraction_paths(
    model: MotionModel,
    lesion: Lesion,
    planning: Planning,
    trace: Trace | None,
    count: int,
    rng: Generator,
) -> FractionPaths:
    """Simulate `count` fractions of natural breathing or holds, or of `trace` from random starts."""
    step_count = MATCH_STEP_COUNT + round(60 * planning.fraction_minutes / STEP_S)
    time_s = np.arange(step_count) * STEP_S
    planned_mm = lesion.trajectory_mm - lesion.centroid_mm
    if trace is None:
        level = breathing.select_generator("natural", model.cycle)(rng, count, time_s)
        level *= variation.sample_amplitude_factors(rng, count)
        offsets_mm = np.array(
            [model.cycle.compute_weights(row, time_s) @ planned_mm for row in level]
        )
    else:
        offsets_mm = _repeat_trace(model, lesion, trace, time_s, count, rng)
    step_sd_mm = planning.drift_mm * DRIFT_RATIOS * np.sqrt(STEP_S / _DRIFT_INTERVAL_S)
    offsets_mm += np.cumsum(step_sd_mm * rng.standard_normal(offsets_mm.shape), 1)
    main_axis = np.linalg.svd(planned_mm - planned_mm.mean(0))[2][0]
    inferior_axis = -main_axis if main_axis[2] > 0 else main_axis
    return FractionPaths(offsets_mm, inferior_axis, model.cycle.is_breath_hold)


def _repeat_trace(
    model: MotionModel, lesion: Lesion, trace: Trace, time_s: Array, count: int, rng: Generator
) -> Array:
    """Play `trace` forwards and backwards, so that the path has no jump at its end."""
    known_s = np.arange(0, trace.time_s[-1], STEP_S)
    states = follow_trace(model, lesion, trace, known_s, AnatomicalVariations.create_identity(1))
    path_mm = states.weights @ (lesion.trajectory_mm - lesion.centroid_mm)
    path_mm += states.variations.shift_mm
    period_s = 2 * known_s[-1]
    cyclic_s = (time_s + rng.uniform(0, period_s, (count, 1))) % period_s
    return interpolate_path(known_s, path_mm, np.minimum(cyclic_s, period_s - cyclic_s))
