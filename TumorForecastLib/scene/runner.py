"""Execution of commands in a worker process, so that Slicer neither blocks nor imports torch."""

import json
import time
from collections.abc import Callable, Generator, Sequence
from concurrent import futures
from typing import Any, cast

from TumorForecastLib.core.errors import EXIT_INPUT_ERROR, EXIT_INTERRUPTED, InputError
from TumorForecastLib.core.progress import Event
from TumorForecastLib.scene import worker

SceneUpdate = Generator[None, None, None]
"""Work on the scene that yields every few milliseconds, so that the GUI can process its events."""
_POLL_INTERVAL_S = 0.02
_UPDATE_TIME_SLICE_S = 0.05


class WorkerCrashError(RuntimeError):
    """The worker failed with anything but an `InputError`. Its stderr is in `__notes__`."""


class TaskCancelledError(RuntimeError):
    """The user cancelled the task."""


def build_cli_arguments(**options: object) -> list[str]:
    """Convert keywords to options: `frame_rate=10` gives `--frame-rate=10`.

    True gives a flag, a list gives several values, and a tuple gives one comma-separated value.
    None, False and an empty list give nothing.
    """
    arguments = []
    for name, value in options.items():
        flag = "--" + name.replace("_", "-")
        if value is True:
            arguments.append(flag)
        elif isinstance(value, list):
            arguments += [flag, *map(str, value)] if value else []
        elif isinstance(value, tuple):
            arguments.append(f"{flag}={','.join(map(str, value))}")
        elif value is not None and value is not False:
            arguments.append(f"{flag}={value}")
    return arguments


def run_to_completion[Result](work: Generator[None, None, Result]) -> Result:
    """Run `work` without pauses for the GUI, and return its result."""
    while True:
        try:
            next(work)
        except StopIteration as completion:
            return cast(Result, completion.value)


def run_in_thread[Result](function: Callable[[], Result]) -> Generator[None, None, Result]:
    """Yield until `function`, which must not use the scene, has returned in another thread.

    Slicer gives a Python thread time only while its main thread waits in Python, as it does here.
    """
    executor = futures.ThreadPoolExecutor(1)
    future = executor.submit(function)
    executor.shutdown(wait=False)
    while futures.wait([future], _POLL_INTERVAL_S).not_done:
        yield
    return future.result()


class Task:
    """Commands that run in sequence until one fails, and then the update of the scene.

    Call `poll` from a timer, or `wait`. `text` and `data` are the last command's result, and
    `case_path` is the case that it opened.
    """

    def __init__(
        self,
        commands: Sequence[Sequence[str]],
        listener: Callable[[Event], None],
        update_scene: Callable[["Task"], SceneUpdate] | None = None,
    ) -> None:
        self._queue = list(commands)
        self._listener = listener
        self._scene_update = update_scene(self) if update_scene else iter(())
        self._is_cancelled = False
        self._error_message = ""
        self._plain_output = ""
        self.is_running = True
        self.exit_code = 0
        self.error: Exception | None = None
        self.text = ""
        self.data: Any = None
        self.case_path = ""
        self.updates: list[Any] = []
        """The reports of a live server, until the caller removes them."""
        self.worker = worker.acquire_worker() if commands else None
        """The process of the running command. It is None once the commands have ended."""
        if self.worker is not None:
            self.worker.submit_command(self._queue.pop(0))

    def cancel(self) -> None:
        """End the worker. The scene is still updated with the steps that have finished."""
        if self.worker is not None:
            self._is_cancelled = True
            self.worker.close_stdin()

    def abandon(self) -> None:
        """End the worker, and leave the scene as it is."""
        self.is_running = False
        if self.worker is not None:
            self.worker.discard()
            self.worker = None

    def poll(self) -> bool:
        """Forward new events or continue the scene's update. Return whether the task still runs."""
        if self.worker is not None:
            self._poll_worker(self.worker)
        if self.worker is None and self.is_running:
            self._continue_scene_update()
        return self.is_running

    def wait(self) -> "Task":
        """Block until the task ends, and raise its `error` if it has one."""
        try:
            while self.poll():
                if self.worker is not None:
                    time.sleep(_POLL_INTERVAL_S)
        finally:
            self.abandon()
        if self.error is not None:
            raise self.error
        return self

    def _continue_scene_update(self) -> None:
        deadline_s = time.monotonic() + _UPDATE_TIME_SLICE_S
        is_unfinished = False
        try:
            is_unfinished = any(time.monotonic() > deadline_s for _ in self._scene_update)
        except (InputError, OSError) as error:
            self.error = self.error or error
        finally:
            self.is_running = is_unfinished

    def _poll_worker(self, current_worker: worker.Worker) -> None:
        process_exit_code = current_worker.process.poll()
        command_exit_code = None
        for line in current_worker.read_lines():
            command_exit_code = self._handle_line(line)
        if process_exit_code is not None:
            if command_exit_code is None or self._queue:
                command_exit_code = process_exit_code or 1
            self._finish_commands(command_exit_code, current_worker.read_stderr())
            current_worker.discard()
            if self._is_cancelled:
                worker.start_idle_worker()
        elif command_exit_code is None or self._is_cancelled:
            return
        elif command_exit_code == 0 and self._queue:
            current_worker.submit_command(self._queue.pop(0))
        else:
            self._finish_commands(command_exit_code, current_worker.read_stderr())
            worker.release_worker(current_worker)

    def _handle_line(self, line: str) -> int | None:
        """Return the command's exit code if `line` has it."""
        if not line.startswith('{"'):
            self._plain_output += line + "\n"
            return None
        message = json.loads(line)
        if "event" in message:
            self._listener(Event(**message["event"]))
        if "result" in message:
            self.text = message["result"]
            self.data = message["data"]
        if "update" in message:
            self.updates.append(message["update"])
        self._error_message = message.get("refusal", self._error_message)
        self.case_path = message.get("case", self.case_path)
        return message.get("exit_code")

    def _finish_commands(self, exit_code: int, stderr: str) -> None:
        self.worker = None
        self.text = self.text or self._plain_output
        if self._is_cancelled:
            self.exit_code = EXIT_INTERRUPTED
            self.error = TaskCancelledError("Cancelled. Finished steps are kept.")
        elif exit_code == EXIT_INPUT_ERROR:
            self.exit_code = exit_code
            self.error = InputError(self._error_message or stderr.removeprefix("tumorforecast: "))
        elif exit_code != 0:
            cause = stderr.splitlines()[-1] if stderr else "It was killed, perhaps out of memory."
            self.exit_code = max(exit_code, 1)
            self.error = WorkerCrashError(
                f"The worker stopped unexpectedly (exit code {exit_code}). {cause} Finished steps are kept."
            )
            self.error.add_note(stderr)
