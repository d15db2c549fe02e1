"""Frame times of a recording, and the pairing of views by time."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from TumorForecastLib.core.errors import InputError, require_range
from TumorForecastLib.core.volume import Array
from TumorForecastLib.io.projections.frame_table import FrameTable
from TumorForecastLib.io.projections.stack import FrameStack

DAY_S = 86_400
MIN_FRAME_INTERVAL_S = 0.01
MAX_FRAME_INTERVAL_S = 1.0
_MAX_TRIGGER_INTERVAL_S = 30.0
"""Milliseconds mistaken for seconds are further apart than this, at up to 30 Hz."""
_NOMINAL_PAUSE_S = 60.0
PAIRING_TOLERANCE_FRAMES = 0.4
_MIN_PAIRED_FRACTION = 0.5


def resolve_frame_times(
    paths: Sequence[Path],
    stacks: Sequence[FrameStack],
    table: FrameTable | None,
    frame_rate_hz: float | None,
) -> list[Array]:
    """Return each stack's frame times in seconds, (frames,), on a common clock.

    The sources are, by priority: `table`, the stack's timestamps, another stack's
    timestamps, and `frame_rate_hz`.
    """
    if table is not None:
        return [table.time_s] * len(stacks)

    times_s = _align_clocks(stacks)
    for path, stack, own_time_s in zip(paths, stacks, times_s, strict=True):
        if own_time_s is not None:
            _validate_time_count(own_time_s, path, path, stack.frame_count)
            # A time of day has no unit to mistake.
            max_interval_s = _MAX_TRIGGER_INTERVAL_S if stack.clock_offset_s is None else np.inf
            _validate_times(own_time_s[stack.kept_indices], path, path, max_interval_s)
        elif not stack.may_be_regular:
            raise InputError(
                f"The frames of {path.name} have no distinct timestamps, and their InstanceNumber "
                "or AcquisitionTime values have gaps. Give the time of each frame with `times`."
            )
        elif len({other.frame_count for other in stacks}) > 1:
            frame_counts = " and ".join(str(other.frame_count) for other in stacks)
            raise InputError(
                f"The views have {frame_counts} frames, and {path.name} has no timestamps to pair "
                "them by. Give stacks of the same length."
            )
    default_time_s = next((item for item in times_s if item is not None), None)
    if default_time_s is None:
        default_time_s = _create_regular_times(paths[0], stacks[0].frame_count, frame_rate_hz)
    return [default_time_s if item is None else item for item in times_s]


def validate_table_times(table: FrameTable, stack_path: Path, frame_count: int) -> None:
    _validate_time_count(table.time_s, table.path, stack_path, frame_count)
    _validate_times(table.time_s, table.path, stack_path, _MAX_TRIGGER_INTERVAL_S)


def resolve_part_times(
    paths: Sequence[Path], stacks: Sequence[FrameStack], frame_rate_hz: float | None
) -> tuple[list[Array], list[str]]:
    """Return the frame times of the consecutive parts of one recording on one clock, and notes.

    The parts are placed by their times of day, else by their own timestamps if those continue
    from part to part, else in the given order with a nominal pause.
    """
    times_s = [np.zeros(stack.frame_count) for stack in stacks]
    spans_s = {}
    for index, (path, stack) in enumerate(zip(paths, stacks, strict=True)):
        if len(stack.kept_indices):
            (times_s[index],) = resolve_frame_times([path], [stack], None, frame_rate_hz)
            spans_s[index] = times_s[index][stack.kept_indices[[0, -1]]]
    starts_s, ends_s = np.array(list(spans_s.values())).T
    clocks_s = np.array([_get_start_clock_s(stacks[index]) for index in spans_s], float)
    delays_s = _compute_delays_s(clocks_s).round(6)
    order = np.argsort(starts_s + delays_s)
    notes = []
    if np.isnan(delays_s).any() or np.any(
        (starts_s + delays_s)[order[1:]] <= (ends_s + delays_s)[order[:-1]]
    ):
        delays_s = np.zeros(len(spans_s))
        if np.any(starts_s[1:] <= ends_s[:-1]):
            delays_s[1:] = np.cumsum(ends_s[:-1] + _NOMINAL_PAUSE_S - starts_s[1:])
            notes.append(
                f"The {len(paths)} parts have no common clock. They are taken in the given order, "
                f"{_NOMINAL_PAUSE_S:g} s apart."
            )
    for index, delay_s in zip(spans_s, delays_s, strict=True):
        times_s[index] = times_s[index] + delay_s
    return times_s, notes


def pair_frames(times_s: Sequence[Array]) -> tuple[Array, Array]:
    """Match each frame of the first view with the nearest frame of every other view.

    Returns:
        The latest time of each complete set, (sets,), and its frame indices, (sets, views).
    """
    reference_s = times_s[0]
    indices = np.column_stack(
        [np.interp(reference_s, time_s, np.arange(len(time_s))).round() for time_s in times_s]
    ).astype(int)
    paired_time_s = np.column_stack(
        [time_s[column] for time_s, column in zip(times_s, indices.T, strict=True)]
    )
    interval_s = np.median(np.diff(reference_s)) if len(reference_s) > 1 else MAX_FRAME_INTERVAL_S
    tolerance_s = PAIRING_TOLERANCE_FRAMES * min(interval_s, MAX_FRAME_INTERVAL_S)
    is_paired = np.ptp(paired_time_s, axis=1) < tolerance_s
    if is_paired.mean() < _MIN_PAIRED_FRACTION:
        raise InputError(
            f"Only {is_paired.sum()} of {len(is_paired)} frames have a timestamp within "
            f"{tolerance_s:.3f} s in every view. Give simultaneous stacks, or common `times`."
        )
    return paired_time_s[is_paired].max(1), indices[is_paired]


def _get_start_clock_s(stack: FrameStack) -> float | None:
    return stack.start_clock_s if stack.clock_offset_s is None else stack.clock_offset_s


def _compute_delays_s(clocks_s: Array) -> Array:
    """Return the seconds from the earliest of the times of day `clocks_s`, across midnight too."""
    delays_s = (clocks_s - clocks_s[:1] + DAY_S / 2) % DAY_S - DAY_S / 2
    return delays_s - delays_s.min(initial=0)


def _align_clocks(stacks: Sequence[FrameStack]) -> list[Array | None]:
    """Shift the stacks that have a time of day, so that the earliest of them starts at 0."""
    times_s = [stack.time_s for stack in stacks]
    indices = [index for index, stack in enumerate(stacks) if stack.clock_offset_s is not None]
    delays_s = _compute_delays_s(np.array([stacks[index].clock_offset_s for index in indices]))
    for index, delay_s in zip(indices, delays_s.round(6), strict=True):
        if (time_s := times_s[index]) is not None:
            times_s[index] = time_s + delay_s
    return times_s


def _create_regular_times(path: Path, frame_count: int, frame_rate_hz: float | None) -> Array:
    if frame_count == 1:
        return np.zeros(1)
    if frame_rate_hz is None:
        raise InputError(
            f"{path.name} has no timestamps, and no frame rate was stated. Give its frame rate "
            "with `frame_rate_hz`, or the time of each frame with `times`."
        )
    require_range(
        frame_rate_hz, 1 / MAX_FRAME_INTERVAL_S, 1 / MIN_FRAME_INTERVAL_S, "`frame_rate_hz`"
    )
    return np.arange(frame_count) / frame_rate_hz


def _format_advice(source: Path, stack_path: Path) -> str:
    return "Give them with `times`." if source == stack_path else "Correct `times`."


def _require_finite_times(time_s: Array, source: Path, stack_path: Path) -> None:
    if not np.isfinite(time_s).all():
        raise InputError(
            f"Some timestamps in {source.name} are missing or not numbers. "
            f"{_format_advice(source, stack_path)}"
        )


def _validate_time_count(time_s: Array, source: Path, stack_path: Path, frame_count: int) -> None:
    if len(time_s) != frame_count:
        _require_finite_times(time_s, source, stack_path)
        raise InputError(
            f"{stack_path.name} has {frame_count} frames, but {source.name} has "
            f"{len(time_s)} timestamps. {_format_advice(source, stack_path)}"
        )


def _validate_times(time_s: Array, source: Path, stack_path: Path, max_interval_s: float) -> None:
    _require_finite_times(time_s, source, stack_path)
    advice = _format_advice(source, stack_path)
    intervals_s = np.diff(time_s)
    if np.any(intervals_s <= 0):
        index = int(np.argmax(intervals_s <= 0))
        raise InputError(
            f"The timestamps in {source.name} must increase, but frame {index + 1} is at "
            f"{time_s[index]:.10g} s and frame {index + 2} at {time_s[index + 1]:.10g} s. {advice}"
        )
    interval_s = round(float(np.median(intervals_s)), 9) if len(intervals_s) else None
    if interval_s is not None and not MIN_FRAME_INTERVAL_S <= interval_s <= max_interval_s:
        raise InputError(
            f"The timestamps in {source.name} are {interval_s:g} s apart. Expected "
            f"{MIN_FRAME_INTERVAL_S:g} to {_MAX_TRIGGER_INTERVAL_S:g} s between frames. Check their "
            f"unit (seconds under time_s, milliseconds under time_ms). {advice}"
        )
