"""Recording of a live feed: one append-only file of IMAGE messages for each view."""

import math
import os
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from io import BufferedWriter
from pathlib import Path

from TumorForecastLib.core import limits
from TumorForecastLib.geometry.imager import Imager
from TumorForecastLib.io.frame_messages import FrameMessage, encode_frame_message
from TumorForecastLib.io.projections.openigtlink import SUFFIX
from TumorForecastLib.server.background import BackgroundQueue

_MAX_WAITING_PIXELS = 32_000_000


@dataclass(eq=False)
class _ViewFile:
    file: BufferedWriter
    layout: object
    """What all frames of one file must share."""
    frame_count: int = 0


def get_recording_path(directory: Path, number: int, file_index: int) -> Path:
    return directory / f"feed{number:03d}-{file_index + 1}{SUFFIX}"


class Recorder:
    """Writes in its own thread. Each feed gets the next unused number, so nothing is replaced."""

    def __init__(self, directory: Path, imager: Imager, log_line: Callable[[str], None]) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        self._directory = directory
        self._view_count = len(imager.views)
        self._log_line = log_line
        pixel_count = max(math.prod(view.size) for view in imager.views)
        max_frame_count = max(_MAX_WAITING_PIXELS // pixel_count, self._view_count)
        self._queue = BackgroundQueue("the live recorder", max_frame_count)
        self._feed_number = 0
        self._recording_number = 0
        self._files: dict[int, _ViewFile] = {}
        self._paths: dict[int, Path] = {}
        self._has_failed = False
        self.paths: tuple[str, ...] = ()
        """The files of the latest feed, in the order that `open_recording` takes them."""

    def add_message(self, message: FrameMessage, view_index: int, feed_number: int) -> None:
        job = partial(self._write_message, message, view_index, feed_number)
        if not self._queue.submit_job(job):
            self._log_line("A frame was not recorded, because the disk is too slow.")

    def close(self) -> None:
        self._queue.close()
        self._close_files()

    def _write_message(self, message: FrameMessage, view_index: int, feed_number: int) -> None:
        if self._has_failed:
            return
        try:
            if feed_number != self._feed_number:
                self._start_recording(feed_number)
            layout = (message.pixels.shape, message.metadata.intensity_type)
            target = self._files.get(view_index)
            if target is None or target.layout != layout or target.frame_count >= limits.MAX_FRAMES:
                target = self._open_file(view_index, layout)
            target.file.write(encode_frame_message(message))
            target.file.flush()
            target.frame_count += 1
        except OSError as error:
            self._has_failed = True
            self._log_line(
                f"Recording has stopped: {error.strerror or error} ({self._directory}). The frames "
                "so far are kept, and forecasting continues."
            )

    def _start_recording(self, feed_number: int) -> None:
        self._close_files()
        matches = (re.match(r"feed(\d+)-", path.name) for path in self._directory.iterdir())
        self._recording_number = 1 + max((int(match[1]) for match in matches if match), default=0)
        self._feed_number = feed_number
        self._paths = {}

    def _open_file(self, view_index: int, layout: object) -> _ViewFile:
        if (previous := self._files.pop(view_index, None)) is not None:
            previous.file.close()
        file_index = view_index
        while file_index in self._paths:
            file_index += self._view_count
        path = get_recording_path(self._directory, self._recording_number, file_index)
        self._files[view_index] = _ViewFile(path.open("xb"), layout)
        self._paths[file_index] = path
        self.paths = tuple(str(self._paths[index]) for index in sorted(self._paths))
        self._log_line(f"Recording to {path}.")
        return self._files[view_index]

    def _close_files(self) -> None:
        for target in self._files.values():
            # A failed write has been logged, and would fail again here.
            with suppress(OSError), target.file:
                os.fsync(target.file.fileno())
        self._files = {}
