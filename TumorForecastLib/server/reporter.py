"""Delivery of a live server's log lines, updates and previews, without blocking the server."""

import re
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from TumorForecastLib.core.frame import Frame
from TumorForecastLib.core.progress import Progress
from TumorForecastLib.server.background import BackgroundQueue
from TumorForecastLib.server.preview import LivePreview, write_preview
from TumorForecastLib.server.updates import LiveUpdate

MAX_SIMILAR_LINES = 5
_MAX_LINE_KINDS = 100
_MAX_WAITING_REPORTS = 1000
_PREVIEW_INTERVAL_S = 0.1
_VARIABLE_TEXT_PATTERN = re.compile(r"'.*'|\w*\d[\w.,]*")


class Reporter:
    """Calls `progress` and `listener` in one thread, and writes `preview_path` in another."""

    def __init__(
        self,
        progress: Progress,
        listener: Callable[[LiveUpdate], object] | None = None,
        preview_path: Path | None = None,
    ) -> None:
        self._progress = progress
        self._listener = listener
        self._preview_path = preview_path
        self._reports = BackgroundQueue("the live listener", _MAX_WAITING_REPORTS)
        self._previews = BackgroundQueue("the live preview", 1)
        self._next_preview_s = 0.0
        self._line_counts: Counter[str] = Counter()
        self._omitted_count = 0
        self._lock = threading.Lock()

    @property
    def is_listener_thread(self) -> bool:
        return threading.current_thread() is self._reports.thread

    def log_line(self, text: str) -> None:
        """Log `text`, but only `MAX_SIMILAR_LINES` of its kind until `reset_line_limit`."""
        kind = _VARIABLE_TEXT_PATTERN.sub("", text)
        with self._lock:
            is_within_limit = (
                self._line_counts[kind] < MAX_SIMILAR_LINES
                and len(self._line_counts) < _MAX_LINE_KINDS
            )
            if is_within_limit and self._submit_line(text):
                self._line_counts[kind] += 1
            else:
                self._omitted_count += 1

    def reset_line_limit(self) -> None:
        with self._lock:
            self._line_counts.clear()
            text = f"{self._omitted_count:,} more line(s) like those above were omitted."
            if self._omitted_count and self._submit_line(text):
                self._omitted_count = 0

    def publish_update(self, update: LiveUpdate, frames: Sequence[Frame] = ()) -> None:
        """Report `update`, which is the reply to `frames` if there are any."""
        now_s = time.monotonic()
        if frames and self._preview_path is not None and now_s >= self._next_preview_s:
            self._next_preview_s = now_s + _PREVIEW_INTERVAL_S
            preview = LivePreview(frames, update)
            self._previews.submit_job(partial(_replace_preview, preview, self._preview_path))
        if self._listener is not None and not self._reports.submit_job(
            partial(self._listener, update)
        ):
            self.log_line("`listener` is too slow, and has missed an update.")

    def close(self) -> None:
        self.reset_line_limit()
        self._previews.close()
        self._reports.close()

    def _submit_line(self, text: str) -> bool:
        return self._reports.submit_job(partial(self._progress.emit_message, text))


def _replace_preview(preview: LivePreview, path: Path) -> None:
    # Windows refuses to replace a file while it is being read. The next preview will do so.
    with suppress(PermissionError):
        write_preview(preview, path)
