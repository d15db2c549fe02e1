"""Deformation states that follow a recorded breathing trace."""

from dataclasses import replace

import numpy as np

from TumorForecastLib.core.interpolation import interpolate_path
from TumorForecastLib.core.volume import Array
from TumorForecastLib.io.traces import Trace
from TumorForecastLib.motion.deformation import AnatomicalVariations
from TumorForecastLib.motion.lesion import Lesion
from TumorForecastLib.motion.model import MotionModel
from TumorForecastLib.motion.states import DeformationStates

_MAX_BREATH_SCALE = 1.5
"""A tumour trace drives the whole chest up to this multiple of the scanned amplitude."""


def follow_trace(
    model: MotionModel,
    lesion: Lesion,
    trace: Trace,
    time_s: Array,
    variation: AnatomicalVariations,
) -> DeformationStates:
    """Return the state at each of `time_s` (n,) in `trace`, under a one-row `variation`.

    A surrogate is scaled to the scanned amplitude. A tumour trace keeps its millimetres on all
    three axes: the part that the fields do not supply is added as a shift of `lesion`.
    """
    span = float(np.ptp(np.percentile(trace.inhale, [2.5, 97.5])) or np.ptp(trace.inhale))
    if trace.tumour_mm is not None:
        span = max(lesion.amplitude_mm[2], span / _MAX_BREATH_SCALE)
    level = np.interp(time_s, trace.time_s, trace.inhale - trace.inhale.mean()) / span
    states = DeformationStates.from_signal(model, level, time_s, variation)
    if trace.tumour_mm is None:
        return states
    path_mm = interpolate_path(trace.time_s, trace.tumour_mm - trace.tumour_mm.mean(0), time_s)
    residual_mm = path_mm - states.weights @ (lesion.trajectory_mm - lesion.centroid_mm)
    shift_mm = states.variations.shift_mm + residual_mm
    return DeformationStates(states.weights, replace(states.variations, shift_mm=shift_mm))


def extend_trace(trace: Trace, duration_s: float) -> Trace:
    """Return `trace`, played forwards and backwards in turn until it lasts `duration_s`."""
    while trace.time_s[-1] < duration_s:
        rows = np.r_[: len(trace.time_s), len(trace.time_s) - 2 : -1 : -1]
        trace = replace(
            trace,
            time_s=np.append(trace.time_s, 2 * trace.time_s[-1] - trace.time_s[-2::-1]),
            inhale=trace.inhale[rows],
            tumour_mm=None if trace.tumour_mm is None else trace.tumour_mm[rows],
        )
    return trace
