"""Measures of a tracked path. Its offsets (frames, 3) are from the plan, and NaN where lost."""

from collections.abc import Iterator

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage, signal

from TumorForecastLib.core.forecast import STEP_S
from TumorForecastLib.core.fraction import Hold, Vector, to_vector
from TumorForecastLib.core.interpolation import interpolate_known_path
from TumorForecastLib.core.volume import Array
from TumorForecastLib.evaluation.fractions.timeline import Timeline

_MIN_DRIFT_DURATION_S = 20.0
_MAX_BREATH_GAP_S = 1.05
_MIN_BREATH_MM = 1.0
_RELATIVE_PROMINENCE = 0.3
_SMOOTHING_S = 0.25
_MAX_HOLD_GAP_S = 3.5
_HOLD_WINDOW_S = 4.0
_HOLD_RANGE_MM = 2.0
"""A hold stays within this range on every axis in each window of `_HOLD_WINDOW_S`."""
_MIN_HOLD_S = 5.0


def compute_shift_mm(offsets_mm: Array) -> Vector | None:
    tracked_mm = offsets_mm[np.isfinite(offsets_mm[:, 0])]
    return to_vector(tracked_mm.mean(0)) if len(tracked_mm) else None


def compute_amplitude_mm(offsets_mm: Array) -> Vector | None:
    tracked_mm = offsets_mm[np.isfinite(offsets_mm[:, 0])]
    return _compute_range_mm(tracked_mm) if len(tracked_mm) else None


def fit_drift_mm_per_min(timeline: Timeline, offsets_mm: Array) -> Vector | None:
    """Fit one slope to the segments, each with its own intercept, so that no couch shift counts.

    The weights taper to both ends of a segment, where part of a breath would act as a slope.
    """
    moment, inertia = np.zeros(3), 0.0
    for time_s, tracked_mm in _iterate_segments(timeline, offsets_mm):
        if (span_s := np.ptp(time_s)) >= _MIN_DRIFT_DURATION_S and len(time_s) > 3:
            weights = np.sin(np.pi * (time_s - time_s[0]) / span_s) ** 2
            centred_s = time_s - np.average(time_s, weights=weights)
            moment += (weights * centred_s) @ tracked_mm
            inertia += weights @ centred_s**2
    return to_vector(60 * moment / inertia) if inertia else None


def measure_period_s(timeline: Timeline, offsets_mm: Array) -> float | None:
    """Return the median time between consecutive end-inhales."""
    periods_s: list[float] = []
    for time_s, path_mm in _iterate_runs(timeline, offsets_mm, _MAX_BREATH_GAP_S):
        detrended_mm = signal.detrend(path_mm, axis=0)
        axis = np.linalg.svd(detrended_mm, full_matrices=False)[2][0]
        inhale_mm = detrended_mm @ axis * (-1 if axis[2] > 0 else 1)
        inhale_mm = ndimage.gaussian_filter1d(inhale_mm, _SMOOTHING_S / STEP_S)
        span_mm = np.ptp(np.percentile(inhale_mm, [5, 95]))
        prominence_mm = max(_RELATIVE_PROMINENCE * span_mm, _MIN_BREATH_MM)
        peaks = signal.find_peaks(inhale_mm, prominence=prominence_mm)[0]
        before, peak, after = (inhale_mm[peaks + step] for step in (-1, 0, 1))
        vertices = (before - after) / (2 * (before - 2 * peak + after) - 1e-12)
        periods_s += np.diff(time_s[peaks] + STEP_S * vertices).tolist()
    return round(float(np.median(periods_s)), 2) if periods_s else None


def find_holds(timeline: Timeline, offsets_mm: Array) -> list[Hold]:
    """Return the plateaus of the path that last at least `_MIN_HOLD_S`."""
    window_length = round(_HOLD_WINDOW_S / STEP_S)
    holds = []
    for time_s, path_mm in _iterate_runs(timeline, offsets_mm, _MAX_HOLD_GAP_S):
        if len(time_s) < window_length:
            continue
        smooth_mm = ndimage.gaussian_filter1d(path_mm, _SMOOTHING_S / STEP_S, axis=0)
        ranges_mm = np.ptp(sliding_window_view(smooth_mm, window_length, axis=0), axis=2).max(1)
        for starts in find_runs(ranges_mm < _HOLD_RANGE_MM):
            rows = slice(starts.start, starts.stop + window_length - 1)
            duration_s = round(len(time_s[rows]) * STEP_S, 1)
            if duration_s >= _MIN_HOLD_S:
                start_s = round(float(time_s[rows.start] - timeline.time_s[0]), 1)
                level_mm = to_vector(path_mm[rows].mean(0))
                holds.append(Hold(start_s, duration_s, level_mm, _compute_range_mm(path_mm[rows])))
    return holds


def find_runs(flags: Array) -> list[slice]:
    """Return the slice of each run of True in `flags`."""
    return [rows for (rows,) in ndimage.find_objects(ndimage.label(flags)[0])]


def _compute_range_mm(path_mm: Array) -> Vector:
    return to_vector(np.ptp(np.percentile(path_mm, [5, 95], axis=0), axis=0))


def _iterate_segments(timeline: Timeline, offsets_mm: Array) -> Iterator[tuple[Array, Array]]:
    """Yield the times and the offsets of the tracked frames of each segment that has any."""
    for rows in timeline.segments:
        if (is_tracked := np.isfinite(offsets_mm[rows, 0])).any():
            yield timeline.time_s[rows][is_tracked], offsets_mm[rows][is_tracked]


def _iterate_runs(
    timeline: Timeline, offsets_mm: Array, max_gap_s: float
) -> Iterator[tuple[Array, Array]]:
    """Yield each part of the path without a gap over `max_gap_s`, resampled at `STEP_S`."""
    for known_s, tracked_mm in _iterate_segments(timeline, offsets_mm):
        time_s = np.arange(known_s[0], known_s[-1] + 1e-6, STEP_S)
        path_mm = interpolate_known_path(known_s, tracked_mm, time_s, max_gap_s)
        for rows in find_runs(np.isfinite(path_mm[:, 0])):
            yield time_s[rows], path_mm[rows]
