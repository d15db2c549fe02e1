"""Worker processes, which are kept between commands. `cli/worker.py` is their side."""

import atexit
import json
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

# Slicer's Python launcher has no module paths, so the argument is the library's directory.
_WORKER_SCRIPT = (
    "import sys; sys.path[0] = sys.argv.pop(1); "
    "from TumorForecastLib.cli.worker import serve_requests; serve_requests()"
)


class Worker:
    """One process. Its output goes to files, which every platform can read without blocking."""

    def __init__(self) -> None:
        self._log_directory = tempfile.TemporaryDirectory(
            prefix="TumorForecast-", ignore_cleanup_errors=True
        )
        self._stdout_path = Path(self._log_directory.name, "stdout")
        self._stderr_path = Path(self._log_directory.name, "stderr")
        self._stdout_offset = 0
        self._stderr_offset = 0
        with self._stdout_path.open("wb") as stdout, self._stderr_path.open("wb") as stderr:
            self.process = subprocess.Popen(
                [sys.executable, "-c", _WORKER_SCRIPT, str(Path(__file__).resolve().parents[2])],
                stdin=subprocess.PIPE,
                stdout=stdout,
                stderr=stderr,
                cwd=tempfile.gettempdir(),
                creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
            )

    def submit_command(self, arguments: Sequence[str]) -> None:
        """Request a command, whose relative paths start at Slicer's working directory."""
        assert self.process.stdin is not None
        self._stderr_offset = self._stderr_path.stat().st_size
        request = {"arguments": list(map(str, arguments)), "directory": str(Path.cwd())}
        with suppress(OSError):  # the process has ended, which its exit code reports
            self.process.stdin.write(json.dumps(request).encode() + b"\n")
            self.process.stdin.flush()

    def read_lines(self) -> list[str]:
        """Return the complete lines of stdout since the last call."""
        with self._stdout_path.open("rb") as file:
            file.seek(self._stdout_offset)
            *lines, _ = file.read().split(b"\n")
        self._stdout_offset += sum(len(line) + 1 for line in lines)
        return [line.decode(errors="replace") for line in lines]

    def read_stderr(self) -> str:
        """Return the stderr of the last command."""
        with self._stderr_path.open("rb") as file:
            file.seek(self._stderr_offset)
            return file.read().decode(errors="replace").strip()

    def close_stdin(self) -> None:
        """End the process. Killing Slicer's launcher would leave its Python running."""
        assert self.process.stdin is not None
        with suppress(OSError):
            self.process.stdin.close()

    def discard(self) -> None:
        """End the process and delete its output."""
        self.close_stdin()
        self._log_directory.cleanup()


_idle_workers: list[Worker] = []
"""At most one, shared by the panel and the console."""


def acquire_worker() -> Worker:
    """Return the idle worker if its process is alive, and otherwise a new one."""
    while _idle_workers:
        worker = _idle_workers.pop()
        if worker.process.poll() is None:
            return worker
        worker.discard()
    return Worker()


def release_worker(worker: Worker) -> None:
    """Keep `worker` for the next command, unless another one is idle."""
    if _idle_workers:
        worker.discard()
    else:
        _idle_workers.append(worker)


def start_idle_worker() -> None:
    """Start a worker ahead of the next command, unless one is idle."""
    release_worker(acquire_worker())


@atexit.register
def _discard_idle_workers() -> None:
    while _idle_workers:
        _idle_workers.pop().discard()
