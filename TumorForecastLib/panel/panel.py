"""The panel: a progress bar and a message label above one section for each step."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

import qt
import slicer

from TumorForecastLib.core.errors import InputError
from TumorForecastLib.core.progress import Event, format_duration
from TumorForecastLib.panel import widgets
from TumorForecastLib.panel.contour import ContourSection
from TumorForecastLib.panel.drrs import DrrSection
from TumorForecastLib.panel.fields import Field, FieldValue
from TumorForecastLib.panel.forecast import ForecastSection
from TumorForecastLib.panel.fractions import FractionsSection
from TumorForecastLib.panel.history import HistoryBrowser
from TumorForecastLib.panel.live import LiveSection
from TumorForecastLib.panel.load import LoadSection
from TumorForecastLib.panel.model import ModelSection
from TumorForecastLib.panel.network import NetworkSection
from TumorForecastLib.panel.report import ReportSection
from TumorForecastLib.panel.section import Action, Section, TaskCallback
from TumorForecastLib.scene.logic import Logic
from TumorForecastLib.scene.nodes import Node, remove_from_scene
from TumorForecastLib.scene.runner import Task, WorkerCrashError
from TumorForecastLib.storage.case_directory import CaseDirectory

_POLL_INTERVAL_MS = 20
_REFRESH_DELAY_MS = 200
_MAX_MESSAGE_COUNT = 12


@dataclass(frozen=True)
class _Job:
    """A running task, with the section that started it."""

    section: Section | None
    task: Task
    on_success: TaskCallback | None


class Panel:
    def __init__(self, logic: Logic) -> None:
        self.logic = logic
        logic.listener = self._handle_event
        logic.asynchronous = True
        self._job: _Job | None = None
        self._is_restoring_fields = False
        self._is_closed = False
        self._messages: list[str] = []
        self._nodes_before_import: list[Node] = []
        self._deferred_action: tuple[Section | None, Action] | None = None
        self._poll_timer = widgets.create_timer(_POLL_INTERVAL_MS, self._poll_job)
        self._refresh_timer = widgets.create_timer(_REFRESH_DELAY_MS, self._handle_refresh_timeout)

        self.progress_bar = qt.QProgressBar()
        cancel_button = widgets.create_button(
            "Cancel", "Stop this step. Finished steps are kept.", logic.cancel
        )
        self._progress_row = widgets.create_row(self.progress_bar, cancel_button)
        self.message = widgets.create_label()
        self.load = LoadSection(self)
        self.contour = ContourSection(self)
        self.model = ModelSection(self)
        self.drrs = DrrSection(self)
        self.network = NetworkSection(self)
        self.forecast = ForecastSection(self)
        self.report = ReportSection(self)
        self.fractions = FractionsSection(self)
        self.live = LiveSection(self)
        self.sections = (
            self.load,
            self.contour,
            self.model,
            self.drrs,
            self.network,
            self.forecast,
            self.report,
            self.fractions,
            self.live,
        )
        self.history = HistoryBrowser(self)

        self.widget = qt.QWidget()
        layout = qt.QVBoxLayout(self.widget)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addWidget(self._progress_row)
        layout.addWidget(self.message)
        for section in self.sections:
            layout.addWidget(section.widget)
        layout.addWidget(self.history.widget)
        layout.addStretch(1)

        scene = slicer.mrmlScene
        self._observer_tags = [
            scene.AddObserver(event, lambda *_, handler=handler: handler())
            for event, handler in (
                (scene.StartCloseEvent, self._detach_from_scene),
                (scene.EndCloseEvent, self._attach_to_scene),
                (scene.StartImportEvent, self._handle_import_start),
                (scene.EndImportEvent, self._handle_import_end),
                (scene.NodeAddedEvent, self.schedule_refresh),
                (scene.NodeRemovedEvent, self.schedule_refresh),
            )
        ]
        self._attach_to_scene()

    # SectionHost

    @property
    def device_options(self) -> dict[str, FieldValue]:
        """The device and the seed, which every step takes."""
        return self.network.get_values("device", "seed")

    @property
    def simulation_fields(self) -> dict[str, Field]:
        """The fields of other sections that an evaluation also uses, by option name."""
        names = ("detector", "trace", "trace_inhale", "trace_column")
        return {name: self.drrs.fields[name] for name in names} | {
            "seed": self.network.fields["seed"]
        }

    def run_action(
        self, section: Section | None, action: Action, on_success: TaskCallback | None = None
    ) -> None:
        """Call `action` and show its error. If it returns a task, poll that and show its progress."""
        if section is not None and not self.is_busy:
            self._clear_messages()
        try:
            result = action()
        except (InputError, OSError) as error:
            self.add_message(str(error), is_error=True)
        else:
            if isinstance(result, Task):
                self._start_job(_Job(section, result, on_success))
                return
        self.refresh()

    def defer_action(self, section: Section | None, action: Action) -> None:
        """Run `action` after the scene event that is being handled."""
        self._deferred_action = (section, action)
        self.schedule_refresh()

    def add_message(self, text: str, is_error: bool = False) -> None:
        """Append `text` to the message label, which the next step clears."""
        if text and text not in self._messages:
            self._messages = [*self._messages, text][-_MAX_MESSAGE_COUNT:]
        widgets.set_label_text(self.message, "\n".join(self._messages), is_error)

    def offer_fraction(self, paths: Sequence[str]) -> None:
        """Enter a recording that Live has made in the Fractions section."""
        self.fractions.fields["paths"].set_value(paths)
        self.add_message("The recording is entered in step 8. Name it, and press Add the fraction.")

    def save_field_values(self) -> None:
        if not self._is_restoring_fields:
            values: dict[str, dict[str, FieldValue]] = {}
            for section in self.sections:
                stored_values = values.setdefault(section.storage_key, {})
                stored_values |= section.get_values(*section.fields)
            self.logic.nodes.set_parameter("fields", values)

    def schedule_refresh(self) -> None:
        if not self._is_closed:
            self._refresh_timer.start()

    # The module's widget

    @property
    def is_busy(self) -> bool:
        return self._job is not None

    def enter(self) -> None:
        self.load.refresh_dicom_studies()
        self.run_action(None, self.logic.sync)

    def exit(self) -> None:
        self.contour.editor.close()
        self.forecast.playback.pause()
        self.fractions.playback.pause()

    def cleanup(self) -> None:
        self._is_closed = True
        self._detach_from_scene()
        for tag in self._observer_tags:
            slicer.mrmlScene.RemoveObserver(tag)

    def refresh(self) -> None:
        """Update all widgets from the scene and the case directory."""
        case = self.logic.case
        try:
            if case is not None and not case.exists:
                raise InputError(
                    f"The case folder {case.path} is missing. If it was moved, use Open case."
                )
            self._refresh_sections(case)
        except (InputError, OSError) as error:
            self.add_message(str(error), is_error=True)
            self._refresh_sections(None)
        self._progress_row.setVisible(self.is_busy)

    def _refresh_sections(self, case: CaseDirectory | None) -> None:
        if case is not None:
            self._reset_fields_of_previous_case(case)
        is_locked = self.is_busy or self.logic.display.is_live
        for section in self.sections:
            is_running = self._job is not None and self._job.section is section
            section.refresh(case, is_running, is_locked)
        self.history.refresh(case, is_locked)

    def _reset_fields_of_previous_case(self, case: CaseDirectory) -> None:
        if self.logic.nodes.get_parameter("fields_case") not in (None, str(case.path)):
            for section in self.sections:
                section.reset_patient_fields()
        self.logic.nodes.set_parameter("fields_case", str(case.path))

    def _clear_messages(self) -> None:
        self._messages.clear()
        widgets.set_label_text(self.message, "")

    def _handle_refresh_timeout(self) -> None:
        self._refresh_timer.stop()
        deferred_action = self._deferred_action
        self._deferred_action = None
        if deferred_action is not None:
            self.run_action(*deferred_action)
        elif not self.is_busy and not slicer.mrmlScene.IsBatchProcessing():
            self.refresh()

    def _start_job(self, job: _Job) -> None:
        if job.task.worker is not None:
            self._clear_messages()
        self.contour.editor.close()
        self._job = job
        self._handle_event(Event("Starting"))
        self._poll_timer.start()
        self._poll_job()  # A scene that is up to date needs no second poll.
        if self._job is job:
            self.refresh()

    def _poll_job(self) -> None:
        job = self._job
        assert job is not None
        task = job.task
        try:
            if task.poll():
                return
        finally:
            if not task.is_running:
                self._poll_timer.stop()
                self._job = None
        if isinstance(task.error, WorkerCrashError):
            logging.error("%s\n%s", task.error, "\n".join(task.error.__notes__))
        if task.error is not None:
            self.add_message(str(task.error), is_error=True)
        elif job.on_success is not None:
            job.on_success(task)
        self.refresh()

    def _handle_event(self, event: Event) -> None:
        if not event.message:
            remaining = f", {format_duration(event.remaining_s)} left" if event.remaining_s else ""
            self.progress_bar.setValue(round(100 * event.fraction))
            self.progress_bar.setFormat(f"{event.task}: %p %{remaining}")
        elif not event.is_stored_note:  # The section of its step shows a stored note.
            self.add_message(event.message)

    def _detach_from_scene(self) -> None:
        self.exit()
        self.logic.abandon()
        self.load.clear_source()
        self._poll_timer.stop()
        self._refresh_timer.stop()
        self._job = None
        self._deferred_action = None

    def _attach_to_scene(self) -> None:
        values = self.logic.nodes.get_parameter("fields", {})
        self._is_restoring_fields = True
        for section in self.sections:
            section.restore_values(values.get(section.storage_key, {}))
        self._is_restoring_fields = False
        self._clear_messages()
        self.run_action(None, self.logic.sync)

    def _handle_import_start(self) -> None:
        self._detach_from_scene()
        self._nodes_before_import = self.logic.nodes.list_nodes()

    def _handle_import_end(self) -> None:
        """Remove the nodes of the previous case, if the imported scene has its own."""
        current_nodes = self.logic.nodes.list_nodes()
        remove_from_scene([node for node in self._nodes_before_import if node not in current_nodes])
        self._nodes_before_import = []
        self.defer_action(self.load, self._attach_to_scene)
