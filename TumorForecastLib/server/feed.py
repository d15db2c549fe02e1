"""Validation of arriving frames, their clock, and the pairing of views by time."""

import statistics
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from TumorForecastLib.core.frame import Frame
from TumorForecastLib.geometry.imager import Imager
from TumorForecastLib.io.frame_messages import TIME_DECIMALS, FrameMessage
from TumorForecastLib.io.openigtlink import MessageError, to_device_name
from TumorForecastLib.io.projections.timing import MAX_FRAME_INTERVAL_S, PAIRING_TOLERANCE_FRAMES
from TumorForecastLib.server.frame_geometry import resolve_view

FRAME_TIMEOUT_PERIODS = 1.7
"""Late enough for jitter, and early enough that `lost` arrives within two frame periods."""
CLOCK_RESTART_S = 1.0
"""Earlier timestamps that keep rising for this long are a new clock, and not a fault."""
_INTERVAL_COUNT = 5
_MAX_UNPAIRED_FRAMES = 8


@dataclass(frozen=True, eq=False)
class FrameSet:
    """One frame for each view."""

    frames: Sequence[Frame]
    timestamp_s: float
    """On the sender's clock."""
    arrival_s: float
    """When the last byte was read, by `time.perf_counter`."""
    feed_number: int


@dataclass(frozen=True, eq=False)
class _TimedFrame:
    frame: Frame
    timestamp_s: float


@dataclass(eq=False)
class _ViewState:
    last_time_s: float | None = None
    sender: object = None
    arrival_s: float = 0.0
    unpaired_frames: list[_TimedFrame] = field(default_factory=list)
    earlier_times_s: tuple[float, float] | None = None
    """The first and the last of consecutive rising times that all precede `last_time_s`."""


class FrameFeed:
    """Turns messages into frame sets. A feed is a run of frames on one clock, numbered from 1."""

    def __init__(self, imager: Imager, log_line: Callable[[str], None]) -> None:
        self._imager = imager
        self._log_line = log_line
        self._device_names = [to_device_name(view.name) for view in imager.views]
        self._views = [_ViewState() for _ in imager.views]
        self._intervals_s: deque[float] = deque(maxlen=_INTERVAL_COUNT)
        self._origin_s = 0.0
        self.number = 0
        self.unpaired_count = 0
        """The frames that were dropped because another view had none at their time."""

    @property
    def period_s(self) -> float:
        """The recent interval between timestamps, or the imager's until there is one."""
        if not self._intervals_s:
            return 1 / self._imager.frame_rate_hz
        return min(statistics.median(self._intervals_s), MAX_FRAME_INTERVAL_S)

    @property
    def frame_timeout_s(self) -> float:
        return FRAME_TIMEOUT_PERIODS * self.period_s

    def get_view_index(self, message: FrameMessage) -> int:
        if message.view_name not in self._device_names:
            names = " or ".join(map(repr, self._device_names))
            raise MessageError(f"its device name is {message.view_name!r}, and not {names}")
        return self._device_names.index(message.view_name)

    def add_message(
        self, message: FrameMessage, sender: object, arrival_s: float
    ) -> FrameSet | None:
        """Accept `message` or raise `MessageError`, and return the set that it completes."""
        index = self.get_view_index(message)
        view, pixels = resolve_view(message, self._imager, index)
        self._validate_sender(self._views[index], sender, arrival_s)
        if not self.number or self._detect_clock_restart(self._views[index], message, sender):
            self._start_feed(message.timestamp_s)
        time_s = self._to_time_s(message.timestamp_s)
        state = self._views[index]
        if state.last_time_s is not None:
            self._intervals_s.append(time_s - state.last_time_s)
        state.last_time_s = time_s
        state.earlier_times_s = None
        state.sender = sender
        state.arrival_s = arrival_s
        metadata = message.metadata
        frame = Frame(
            pixels,
            time_s,
            view,
            metadata.intensity_type,
            is_beam_on=metadata.is_beam_on,
            couch_shift_mm=metadata.couch_shift_mm,
        )
        state.unpaired_frames.append(_TimedFrame(frame, message.timestamp_s))
        return self._pair_frames(index, arrival_s)

    def release_sender(self, sender: object) -> bool:
        """Let other clients send the views that `sender` sent, and return whether it sent any."""
        states = [state for state in self._views if state.sender is sender]
        for state in states:
            state.sender = None
        return bool(states)

    def _validate_sender(self, state: _ViewState, sender: object, arrival_s: float) -> None:
        is_active = arrival_s - state.arrival_s < self.frame_timeout_s
        if is_active and state.sender not in (None, sender):
            raise MessageError("another client is sending this view")

    def _detect_clock_restart(
        self, state: _ViewState, message: FrameMessage, sender: object
    ) -> bool:
        """Return whether `message` is on a new clock. Raise `MessageError` if it is only old."""
        time_s = self._to_time_s(message.timestamp_s)
        if state.last_time_s is None or time_s > state.last_time_s:
            return False
        if time_s == state.last_time_s:
            raise MessageError(f"its timestamp, {message.timestamp_s:.6f} s, is repeated")
        first_s, last_s = state.earlier_times_s or (time_s, time_s)
        if not 0 <= time_s - last_s <= MAX_FRAME_INTERVAL_S:
            first_s = time_s
        state.earlier_times_s = (first_s, time_s)
        if sender is not state.sender or time_s - first_s >= CLOCK_RESTART_S:
            return True
        raise MessageError(
            f"its timestamp, {message.timestamp_s:.6f} s, is {state.last_time_s - time_s:.6f} s "
            "before the last frame's"
        )

    def _start_feed(self, timestamp_s: float) -> None:
        if self.number:
            self._log_line("The timestamps have restarted, so tracking starts again.")
        self.unpaired_count += sum(len(state.unpaired_frames) for state in self._views)
        self._views = [_ViewState() for _ in self._views]
        self._intervals_s.clear()
        self._origin_s = timestamp_s
        self.number += 1

    def _to_time_s(self, timestamp_s: float) -> float:
        return round(timestamp_s - self._origin_s, TIME_DECIMALS)

    def _pair_frames(self, view_index: int, arrival_s: float) -> FrameSet | None:
        """Return the newest frame of view `view_index` with the nearest of each other view."""
        queues = [state.unpaired_frames for state in self._views]
        newest = queues[view_index][-1]
        nearest = [
            min(queue, key=lambda item: abs(item.timestamp_s - newest.timestamp_s))
            for queue in queues
            if queue
        ]
        times_s = [item.frame.time_s for item in nearest]
        tolerance_s = PAIRING_TOLERANCE_FRAMES * self.period_s
        if len(nearest) < len(queues) or max(times_s) - min(times_s) >= tolerance_s:
            self._drop_frames(queues[view_index], len(queues[view_index]) - _MAX_UNPAIRED_FRAMES)
            return None
        for queue, item in zip(queues, nearest, strict=True):
            self._drop_frames(queue, queue.index(item))
            del queue[0]
        frames = [replace(item.frame, time_s=max(times_s)) for item in nearest]
        return FrameSet(frames, max(item.timestamp_s for item in nearest), arrival_s, self.number)

    def _drop_frames(self, queue: list[_TimedFrame], count: int) -> None:
        if count > 0:
            self._log_line(
                f"Dropped {count} frame(s) of view {queue[0].frame.view.name!r}: another view has "
                "none with a matching timestamp."
            )
            self.unpaired_count += count
            del queue[:count]
