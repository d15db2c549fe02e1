"""Writers of a command's progress and results, for a terminal or for a parent process."""

import json
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Any, Protocol

from tqdm import tqdm

from TumorForecastLib.cli.parameters import to_flags, to_keywords
from TumorForecastLib.core.progress import Event, format_duration

_MIN_LOGGED_REMAINING_S = 5


class Output(Protocol):
    def write_event(self, event: Event) -> None: ...

    def write_result(self, text: str, data: object = None) -> None:
        """Write the result as `text` for a person, and as JSON-compatible `data` for a program."""

    def write_update(self, data: object) -> None:
        """Write one item of a stream as JSON-compatible `data`, for a parent process."""

    def write_json(self, data: object) -> None: ...

    def write_error(self, message: str) -> None: ...

    def write_case_path(self, path: Path) -> None: ...


class Terminal:
    """Writes results to stdout, and progress bars and messages to stderr.

    If stderr is not a terminal, each quarter of a task is logged as one line.
    """

    def __init__(self) -> None:
        self._bar: tqdm[Any] | None = None
        self._last_logged_quarter = ("", 0)

    def write_event(self, event: Event) -> None:
        if event.message:
            tqdm.write(_format_for_terminal(event.message), sys.stderr)
            return
        remaining = f"{format_duration(event.remaining_s)} left" if event.remaining_s else ""
        loss = "" if event.loss is None else f"error {event.loss:.2f}"
        details = ", ".join(filter(None, [remaining, loss]))
        if sys.stderr.isatty():
            self._update_bar(event, details)
        else:
            self._log_progress(event, details)

    def write_result(self, text: str, data: object = None) -> None:
        self._close_bar()
        print(_format_for_terminal(text))

    def write_update(self, data: object) -> None:
        """Write nothing, because a stream is for a parent process."""

    def write_json(self, data: object) -> None:
        self.write_result(json.dumps(data, indent=1))

    def write_error(self, message: str) -> None:
        self._close_bar()
        print(f"tumorforecast: {_format_for_terminal(message)}", file=sys.stderr)

    def write_case_path(self, path: Path) -> None:
        """Write nothing, because the user gave the path."""

    def _log_progress(self, event: Event, details: str) -> None:
        quarter = (event.task, int(4 * event.fraction))
        is_worth_logging = event.fraction == 1 or (event.remaining_s or 0) > _MIN_LOGGED_REMAINING_S
        if quarter != self._last_logged_quarter and event.fraction and is_worth_logging:
            print(f"{event.task}: {event.fraction:.0%} {details}".rstrip(), file=sys.stderr)
            self._last_logged_quarter = quarter

    def _update_bar(self, event: Event, details: str) -> None:
        if self._bar is None or event.fraction == 0:
            self._close_bar()
            self._bar = tqdm(
                total=1,
                desc=event.task,
                bar_format="{desc:32} {percentage:3.0f}%|{bar:24}| {elapsed}{postfix}",
            )
        self._bar.n = event.fraction
        self._bar.set_postfix_str(details)
        if event.fraction == 1:
            self._close_bar()

    def _close_bar(self) -> None:
        if self._bar is not None:
            self._bar.close()
        self._bar = None


def _format_for_terminal(text: str) -> str:
    """Name parameters as flags, and replace control codes and unencodable characters."""
    text = "".join(c if c.isprintable() or c == "\n" else "?" for c in to_flags(text))
    encoding = sys.stdout.encoding or "utf-8"
    return text.encode(encoding, "replace").decode(encoding)


class WorkerOutput:
    """Writes JSON lines to stdout, for `cli/worker.py`."""

    def write_event(self, event: Event) -> None:
        self._write_line({"event": asdict(event) | {"message": to_keywords(event.message)}})

    def write_result(self, text: str, data: object = None) -> None:
        self._write_line({"result": text, "data": data})

    def write_update(self, data: object) -> None:
        self._write_line({"update": data})

    def write_json(self, data: object) -> None:
        self.write_result(json.dumps(data, indent=1), data)

    def write_error(self, message: str) -> None:
        self._write_line({"refusal": to_keywords(message)})

    def write_case_path(self, path: Path) -> None:
        self._write_line({"case": str(path)})

    def _write_line(self, line: dict[str, object]) -> None:
        print(json.dumps(line), flush=True)
