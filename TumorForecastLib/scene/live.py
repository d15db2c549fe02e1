"""A live server in a worker process, whose frames and forecasts the scene shows as they arrive."""

import statistics
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import qt

from TumorForecastLib.core.forecast import HORIZONS_S
from TumorForecastLib.core.progress import Event
from TumorForecastLib.scene.display import Display
from TumorForecastLib.scene.playback import PlaybackData, Track
from TumorForecastLib.scene.position_chart import HISTORY_S
from TumorForecastLib.scene.runner import Task
from TumorForecastLib.scene.status_text import format_forecast, format_frame_state
from TumorForecastLib.server.preview import LivePreview, read_preview
from TumorForecastLib.server.updates import LiveUpdate, interpolate_position_mm
from TumorForecastLib.storage.case_directory import CaseDirectory

_POLL_INTERVAL_MS = 40


class LiveSession:
    """Polls itself from a timer, and calls `on_change` after each change.

    `update` is the server's newest report. `error` is why it ended, unless `stop` ended it.
    """

    def __init__(
        self,
        case: CaseDirectory,
        display: Display,
        tracks: Mapping[str, Track],
        command: Sequence[str],
        preview_path: Path,
        listener: Callable[[Event], None],
    ) -> None:
        self._case = case
        self._display = display
        self._tracks = tracks
        self._preview_path = preview_path
        self._listener = listener
        self._history: deque[LiveUpdate] = deque()
        self._drawn_state: tuple[float, bool] | None = None
        self._pending_feed: Sequence[str] | None = None
        self._feed: Task | None = None
        self.update: LiveUpdate | None = None
        self.error: Exception | None = None
        self.on_change: Callable[[], None] = lambda: None
        self._server = Task([[*command, f"--preview={preview_path}"]], listener)
        display.set_live(True)
        self._timer = qt.QTimer()
        self._timer.setInterval(_POLL_INTERVAL_MS)
        self._timer.connect("timeout()", self._poll_tasks)
        self._timer.start()

    @property
    def is_running(self) -> bool:
        return self._server.is_running

    @property
    def is_feeding(self) -> bool:
        return self._feed is not None or self._pending_feed is not None

    def start_feed(self, command: Sequence[str]) -> None:
        """Run the replay `command` against the server, as soon as that listens."""
        self._pending_feed = command

    def stop(self) -> None:
        """End the server and the feed, and remove their nodes, so that no stale position stays."""
        self._timer.stop()
        for task in filter(None, (self._feed, self._server)):
            task.abandon()
        self._feed = None
        self._pending_feed = None
        self._display.set_live(False)
        self.on_change()

    def format_status(self) -> str:
        """Format each lesion's position as it is sent, the measured latency and the counts."""
        update = self.update
        if update is None:
            return "Preparing the tracker."
        if not update.forecasts:
            return f"Listening on port {update.port}. No frame has arrived."
        lines = [format_frame_state(self._display.player)] if self._display.player else []
        for name, forecast in update.forecasts.items():
            position_mm = interpolate_position_mm(forecast, update.latency_s)
            suffix = f", {update.latency_s:g} s ahead"
            if not np.isfinite(position_mm).all():
                position_mm, suffix = forecast.positions_mm[0], ""
            lines.append(f"{name}: {format_forecast(forecast, position_mm)}{suffix}")
        times_ms = [item.processing_ms for item in self._history if item.processing_ms is not None]
        if times_ms:
            lines.append(
                f"Measured latency, from frame to reply: median {statistics.median(times_ms):.0f} "
                f"ms, at most {max(times_ms):.0f} ms, over the last {HISTORY_S:g} s."
            )
        return "\n".join([*lines, f"Port {update.port}. {update.counts.format_text()}."])

    def _poll_tasks(self) -> None:
        if not self._server.poll():
            self.error = self._server.error
            self.stop()
            return
        updates = list(map(LiveUpdate.from_json, self._server.updates))
        self._server.updates.clear()
        for update in updates:
            self._append_update(update)
        was_feeding = self.is_feeding
        self._poll_feed()
        if self._draw_preview() or updates or was_feeding != self.is_feeding:
            self.on_change()

    def _poll_feed(self) -> None:
        if self._feed is not None and not self._feed.poll():
            self._listener(Event(message=str(self._feed.error or self._feed.text)))
            self._feed = None
        if self._feed is None and self._pending_feed is not None and self.update is not None:
            command = [*self._pending_feed, f"--port={self.update.port}"]
            self._feed = Task([command], self._listener)
            self._pending_feed = None

    def _append_update(self, update: LiveUpdate) -> None:
        self.update = update
        if not update.forecasts:
            return
        time_s = _get_time_s(update)
        if self._history and time_s < _get_time_s(self._history[-1]):  # a new feed
            self._history.clear()
        while self._history and _get_time_s(self._history[0]) < time_s - HISTORY_S:
            self._history.popleft()
        self._history.append(update)

    def _draw_preview(self) -> bool:
        """Draw the newest frames with their own forecasts. Returns whether anything changed."""
        preview = read_preview(self._preview_path) if self._history else None
        if preview is None:
            return False
        newest = self._history[-1]
        has_feed_stopped = newest.processing_ms is None
        last = newest if has_feed_stopped else preview.update
        state = (_get_time_s(last), has_feed_stopped)
        if state == self._drawn_state or _get_time_s(last) > _get_time_s(newest):
            return False
        self._drawn_state = state
        updates = [item for item in self._history if _get_time_s(item) < _get_time_s(last)]
        self._show_updates([*updates, last], preview)
        return True

    def _show_updates(self, updates: Sequence[LiveUpdate], preview: LivePreview) -> None:
        tracks = {
            name: replace(track, forecasts=[update.forecasts[name] for update in updates])
            for name, track in self._tracks.items()
            if name in preview.update.forecasts
        }
        data = PlaybackData(
            np.array(list(map(_get_time_s, updates))), lambda _: preview.frames, tracks
        )
        player = self._display.player
        if player is None:
            player = self._display.create_player(self._case, data)
            self._display.set_mode("frames", zoom=True)
        player.data = data
        player.show(len(updates) - 1, int(np.abs(HORIZONS_S - preview.update.latency_s).argmin()))


def _get_time_s(update: LiveUpdate) -> float:
    return next(iter(update.forecasts.values())).time_s
