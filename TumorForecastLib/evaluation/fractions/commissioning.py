"""Comparison of a track with a ground truth that has its own clock, such as a motion phantom's."""

from dataclasses import dataclass

import numpy as np
from scipy import optimize, signal

from TumorForecastLib.core.errors import InputError
from TumorForecastLib.core.forecast import MAX_TRUTH_GAP_S
from TumorForecastLib.core.fraction import MAX_LOST_PERCENT, Commissioning, Vector, to_vector
from TumorForecastLib.core.interpolation import interpolate_known_path
from TumorForecastLib.core.volume import Array

_SEARCH_STEP_S = 0.05
_MAX_SEARCH_SAMPLE_COUNT = 1_000_000
_MIN_OVERLAP_FRACTION = 0.7
"""Of the greatest overlap at any offset."""
_MIN_OVERLAP_S = 4.0
_TIE_RATIO = 1.1
_TIE_MM2 = 0.01
_REFINEMENT_RANGE_S = 0.25


@dataclass(frozen=True, eq=False)
class PhantomTruth:
    time_s: Array
    offsets_mm: Array
    """From the lesion's planned position, (n, 3)."""
    is_relative: bool

    def sample_offsets_mm(self, time_s: Array) -> Array:
        return interpolate_known_path(self.time_s, self.offsets_mm, time_s, MAX_TRUTH_GAP_S)


def commission_track(
    time_s: Array, offsets_mm: Array, truth: PhantomTruth, tolerance_mm: Vector
) -> Commissioning:
    """Score `offsets_mm` (frames, 3), which are NaN where lost, at the best clock offset."""
    is_tracked = np.isfinite(offsets_mm[:, 0])
    offset_s, is_ambiguous = find_clock_offset_s(time_s[is_tracked], offsets_mm[is_tracked], truth)
    true_mm = truth.sample_offsets_mm(time_s + offset_s)
    is_known = np.isfinite(true_mm[:, 0])
    errors_mm = (offsets_mm - true_mm)[is_known & is_tracked]
    lost_percent = round(100 * float(np.mean(~is_tracked[is_known])), 2)
    statistics_mm = np.array(
        [errors_mm.mean(0), errors_mm.std(0), np.percentile(np.abs(errors_mm), 95, axis=0)]
    )
    mean_mm, sd_mm, p95_mm = map(to_vector, statistics_mm)
    is_within = bool((tolerance_mm >= np.abs(statistics_mm).T).all())
    return Commissioning(
        round(offset_s, 3) + 0.0,
        is_ambiguous,
        truth.is_relative,
        len(errors_mm),
        lost_percent,
        mean_mm,
        sd_mm,
        p95_mm,
        tolerance_mm,
        is_within and lost_percent <= MAX_LOST_PERCENT,
    )


def find_clock_offset_s(time_s: Array, path_mm: Array, truth: PhantomTruth) -> tuple[float, bool]:
    """Return the truth's clock less that of `time_s`, and whether another offset fits as well.

    It minimises the variance of the error, so that a constant error in position does not bias it.
    Of equal fits it takes one with the greatest overlap, and then the smallest offset.
    """
    if len(time_s) < 2:
        raise InputError("The tumour is lost throughout, so it cannot be compared with `truth`.")
    span_s = max(np.ptp(time_s), np.ptp(truth.time_s))
    step_s = max(_SEARCH_STEP_S, span_s / _MAX_SEARCH_SAMPLE_COUNT)
    true_mm = truth.sample_offsets_mm(np.arange(truth.time_s[0], truth.time_s[-1] + step_s, step_s))
    true_mm = true_mm - truth.offsets_mm.mean(0)
    has_truth = np.isfinite(true_mm[:, :1]).astype(float)
    true_mm = np.nan_to_num(true_mm)
    # Each frame goes to its nearest step, so triggered frames need no interpolation.
    steps = np.round((time_s - time_s[0]) / step_s).astype(int)
    centred_mm = path_mm - path_mm.mean(0)
    moments = np.zeros((steps[-1] + 1, 5))
    np.add.at(
        moments, steps, np.column_stack([np.ones(len(steps)), (centred_mm**2).sum(1), centred_mm])
    )
    has_frame, squares_mm2, tracked_mm = np.split(moments, [1, 2], axis=1)

    def correlate(true_values: Array, values: Array) -> Array:
        return signal.fftconvolve(true_values, values[::-1], axes=0)

    counts = correlate(has_truth, has_frame)[:, 0].round()
    if counts.max() * np.median(np.diff(time_s)) < _MIN_OVERLAP_S:
        raise InputError(
            f"`truth` and the tracked frames overlap by under {_MIN_OVERLAP_S:g} s at any clock "
            f"offset. Expected a truth with samples at most {MAX_TRUTH_GAP_S} s apart."
        )
    sums_mm = correlate(has_truth, tracked_mm) - correlate(true_mm, has_frame)
    square_sums_mm2 = correlate(has_truth, squares_mm2)[:, 0] + (
        correlate(true_mm**2, has_frame) - 2 * correlate(true_mm, tracked_mm)
    ).sum(1)
    lags = np.flatnonzero(counts >= _MIN_OVERLAP_FRACTION * counts.max())
    counts = counts[lags]
    variances_mm2 = square_sums_mm2[lags] / counts - (sums_mm[lags] ** 2).sum(1) / counts**2
    offsets_s = truth.time_s[0] - time_s[0] + (lags - steps[-1]) * step_s
    ties = np.flatnonzero(variances_mm2 <= _TIE_RATIO * variances_mm2.min() + _TIE_MM2)
    is_ambiguous = bool(np.ptp(offsets_s[ties]) > 4 * _REFINEMENT_RANGE_S)
    coarse_s = offsets_s[variances_mm2.argmin()]
    if is_ambiguous:
        ties = ties[counts[ties] >= 0.98 * counts[ties].max()]
        coarse_s = offsets_s[ties[np.abs(offsets_s[ties]).argmin()]]

    def compute_variance_mm2(change_s: float) -> float:
        errors_mm = path_mm - truth.sample_offsets_mm(time_s + coarse_s + change_s)
        return float(np.nanvar(errors_mm, axis=0).sum())

    bounds_s = (-_REFINEMENT_RANGE_S, _REFINEMENT_RANGE_S)
    fit = optimize.minimize_scalar(compute_variance_mm2, bounds=bounds_s, options={"xatol": 1e-3})
    return float(coarse_s + fit.x), is_ambiguous
