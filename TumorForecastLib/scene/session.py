"""The open case and its tasks, which every group of steps in `Logic` shares."""

import tempfile
from collections.abc import Callable, Sequence
from itertools import count
from pathlib import Path
from typing import Any

from TumorForecastLib.core.errors import InputError
from TumorForecastLib.core.progress import Event
from TumorForecastLib.scene import charts, packages
from TumorForecastLib.scene.display import Display
from TumorForecastLib.scene.nodes import NodeRegistry
from TumorForecastLib.scene.player import Player
from TumorForecastLib.scene.runner import SceneUpdate, Task, build_cli_arguments, run_to_completion
from TumorForecastLib.storage.case_directory import CaseDirectory

PathArgument = str | Path


def _print_message(event: Event) -> None:
    if event.message:
        print(event.message)


class Session:
    def __init__(self, listener: Callable[[Event], None] = _print_message) -> None:
        self.nodes = NodeRegistry()
        self.display = Display(self.nodes)
        self.listener = listener
        self.asynchronous = False
        self.task: Task | None = None
        self._temporary_directory = tempfile.TemporaryDirectory(
            prefix="TumorForecast-", ignore_cleanup_errors=True
        )

    @property
    def case(self) -> CaseDirectory | None:
        """The open case, as the selected lesion reads it. It may have been moved or deleted."""
        path = self.nodes.get_parameter("case")
        return CaseDirectory(path, self.nodes.get_parameter("lesion", "")) if path else None

    @property
    def player(self) -> Player | None:
        """The player of the DRRs, the recording or the fraction: `player.show(frame, horizon)`."""
        if self.display.player is None and not (self.is_busy or self.display.is_live):
            run_to_completion(self._sync_scene())
        return self.display.player

    @property
    def is_busy(self) -> bool:
        return self.task is not None and self.task.is_running

    def open_case(self, folder: PathArgument) -> Task:
        """Show all results of the case directory `folder`."""
        case = CaseDirectory(folder)
        case.require_record("phases", verify=False)
        return self._run_task([], "frames", on_success=lambda _: self._set_case(case))

    def sync(self) -> Task | None:
        """Update the scene from the case directory, unless that is missing or a step is running."""
        if self.is_busy or self.display.is_live:
            return None
        return self._run_task([])

    def run_command(self, arguments: Sequence[str]) -> Task:
        """Run any command of the command line, without opening its case."""
        return self._run_task([arguments], sync_scene=False)

    def cancel(self) -> None:
        """Cancel the running task, if there is one."""
        if self.task is not None:
            self.task.cancel()

    def abandon(self) -> None:
        """End the task and drop node references, before the scene or the module closes."""
        if self.task is not None:
            self.task.abandon()
        self.task = None
        self.display.release_player()

    def _require_case(self) -> CaseDirectory:
        if self.case is None:
            raise InputError("No case is open. Load a 4DCT or the demo, or open a case.")
        self.case.require_case()
        return self.case

    def _require_idle(self) -> None:
        if self.is_busy:
            raise InputError("Another step is still running. Wait for it, or cancel it.")
        if self.display.is_live:
            raise InputError("Live is running. Stop it first.")

    def _set_case(self, case: CaseDirectory) -> None:
        previous = self.case
        if previous is not None and previous.path == case.path:
            return
        was_moved = previous is not None and not previous.exists and self.display.has_scan_of(case)
        if not was_moved:
            self.display.clear_nodes()
        self.nodes.set_parameter("case", str(case.path))

    def _sync_scene(self) -> SceneUpdate:
        case = self.case
        if case is None or not case.exists:
            return
        if not case.read_records().get(str(case.get_key("contour"))):
            self.nodes.set_parameter("lesion", None)
            case = CaseDirectory(case.path)
        yield from self.display.sync_nodes(case)

    def _build_command(self, name: str, /, *paths: PathArgument, **options: Any) -> list[str]:
        """Build the arguments of the command `name` for the open case."""
        case_path = str(self._require_case().path)
        return [name, case_path, *map(str, paths), *build_cli_arguments(**options)]

    def _run_task(
        self,
        commands: Sequence[Sequence[str]],
        mode: str | None = None,
        sync_scene: bool = True,
        on_success: Callable[[Task], None] | None = None,
    ) -> Task:
        """Run `commands`. On success, call `on_success` and switch the display to `mode`."""
        self._require_idle()
        if commands:
            packages.install_requirements()
        loss_chart = charts.LossChart(self.nodes)

        def handle_event(event: Event) -> None:
            if event.loss is not None:
                loss_chart.add_point(event.task, event.fraction, event.loss)
            self.listener(event)

        def update_scene(task: Task) -> SceneUpdate:
            if task.error is None and sync_scene and task.case_path:
                self._set_case(CaseDirectory(task.case_path))
            if task.error is None and on_success is not None:
                on_success(task)
            if sync_scene:
                self.listener(Event("Updating the scene"))
                yield from self._sync_scene()
            if task.error is None and mode is not None:
                self.display.set_mode(mode, zoom=True)

        self.task = Task(commands, handle_event, update_scene)
        return self.task if self.asynchronous else self.task.wait()


def find_unused_path(directory: Path, prefix: str, suffix: str = "") -> Path:
    """Return the first of PREFIX-1, PREFIX-2 and so on that does not exist in `directory`."""
    paths = (directory / f"{prefix}-{number}{suffix}" for number in count(1))
    return next(path for path in paths if not path.exists())
