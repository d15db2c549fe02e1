"""The base class of the panel's sections, each of which shows one step of the case."""

from collections.abc import Callable, Mapping, Sequence
from typing import ClassVar, Protocol

import ctk
import qt

from TumorForecastLib.core.errors import InputError
from TumorForecastLib.panel import widgets
from TumorForecastLib.panel.fields import Field, FieldValue
from TumorForecastLib.panel.widgets import Widget
from TumorForecastLib.scene.logic import Logic
from TumorForecastLib.scene.runner import Task
from TumorForecastLib.storage.case_directory import CaseDirectory, StepStatus
from TumorForecastLib.storage.manifest import STEPS, JsonObject

Action = Callable[[], object]
"""A button's handler. If it returns a `Task`, the panel polls that."""
TaskCallback = Callable[[Task], object]
_STATE_SYMBOLS = {
    "done": "\u2713",
    "running": "\u25b6",
    "out of date": "\u21bb",
    "waiting": "\u2026",
    "ready": "\u25cb",
}


class SectionHost(Protocol):
    """The part of `Panel` that sections use."""

    logic: Logic

    @property
    def device_options(self) -> dict[str, FieldValue]: ...

    @property
    def simulation_fields(self) -> dict[str, Field]: ...

    def run_action(
        self, section: "Section | None", action: Action, on_success: TaskCallback | None = None
    ) -> None: ...

    def defer_action(self, section: "Section | None", action: Action) -> None: ...

    def add_message(self, text: str, is_error: bool = False) -> None: ...

    def offer_fraction(self, paths: Sequence[str]) -> None: ...

    def save_field_values(self) -> None: ...

    def schedule_refresh(self) -> None: ...


class Section:
    """A collapsible group of widgets. Saved scenes store `fields` by `storage_key` and name."""

    title: ClassVar[str]
    step: ClassVar[str]
    required_steps: ClassVar[tuple[str, ...]] = ()

    patient_fields: ClassVar[tuple[str, ...]] = ()
    """The fields that are reset when another case opens, because they describe one patient."""

    def __init__(self, host: SectionHost) -> None:
        self.host = host
        self.logic = host.logic
        self.fields: dict[str, Field] = {}
        self.status = StepStatus("waiting")
        self._action_buttons: list[tuple[Widget, str | None]] = []
        self.widget = ctk.ctkCollapsibleButton()
        self.form = qt.QFormLayout(self.widget)
        self._reason = widgets.create_label()
        self.summary = widgets.create_label()
        advanced_group = ctk.ctkCollapsibleButton()
        advanced_group.text = "Advanced"
        self.advanced_form = qt.QFormLayout(advanced_group)
        self.form.addRow(self._reason)
        self.create_widgets()
        self.form.addRow(self.summary)
        self.form.addRow(advanced_group)
        advanced_group.collapsed = True
        self._default_values = self.get_values(*self.fields)

    @property
    def storage_key(self) -> str:
        return self.step

    def create_widgets(self) -> None:
        """Fill `form` and `advanced_form`."""
        raise NotImplementedError

    def update_widgets(self, case: CaseDirectory | None) -> None:
        """Update the widgets that `create_widgets` made, from the scene and `case`."""

    def list_summary_lines(self, case: CaseDirectory) -> list[str]:
        """Describe the step's result."""
        return []

    def add_field(
        self, name: str, title: str, tooltip: str, field: Field, is_advanced: bool = True
    ) -> None:
        field.widget.setToolTip(tooltip)
        field.sender.connect(field.change_signal, lambda *_: self.host.save_field_values())
        (self.advanced_form if is_advanced else self.form).addRow(title, field.widget)
        self.fields[name] = field

    def create_action_button(
        self,
        text: str,
        tooltip: str,
        action: Action,
        required_step: str | None = None,
        on_success: TaskCallback | None = None,
    ) -> Widget:
        """Create a button that is enabled when `required_step` is done and no task is running."""
        button = widgets.create_button(
            text, tooltip, lambda: self.host.run_action(self, action, on_success)
        )
        self._action_buttons.append((button, required_step))
        return button

    def create_cine_button(self, text: str, tooltip: str, browser_role: str, mode: str) -> Widget:
        """Create a button that switches to `mode`, and plays or pauses a sequence browser."""

        def toggle_playback() -> None:
            browser = self.logic.nodes[browser_role]
            if browser is not None:
                self.logic.display.set_mode(mode)
                browser.SetPlaybackActive(not browser.GetPlaybackActive())

        return widgets.create_button(
            text, tooltip, lambda: self.host.run_action(None, toggle_playback)
        )

    def get_values(self, *names: str) -> dict[str, FieldValue]:
        return {name: self.fields[name].get_value() for name in names}

    def restore_values(self, values: Mapping[str, FieldValue]) -> None:
        """Set each field to its entry in `values`, or to its default."""
        for name, field in self.fields.items():
            field.set_value(values.get(name, self._default_values[name]))

    def reset_patient_fields(self) -> None:
        for name in self.patient_fields:
            self.fields[name].set_value(self._default_values[name])

    def require_value(self, name: str, description: str) -> FieldValue:
        if value := self.fields[name].get_value():
            return value
        raise InputError(f"Choose the {description} first, under Advanced.")

    def consume_changed_settings(self, case: CaseDirectory, step: str) -> JsonObject | None:
        """Return the stored settings of `step` once after each change, and otherwise None.

        Fields show a case's settings at that moment only, which preserves later edits. The scene
        stores the last value, so that the edits also survive saving it.
        """
        record = case.read_records().get(step)
        settings = record.settings if record else None
        current = [str(case.path), settings]
        if current == self.logic.nodes.get_parameter(f"shown_{step}"):
            return None
        self.logic.nodes.set_parameter(f"shown_{step}", current)
        return settings

    def get_status(self, case: CaseDirectory | None) -> StepStatus:
        status = case.get_status(self.step) if case else StepStatus("waiting")
        if status.state not in ("waiting", "ready"):
            return status
        return self.get_readiness(case)

    def get_readiness(self, case: CaseDirectory | None) -> StepStatus:
        for step in self.required_steps:
            if not (case and case.is_done(step)):
                return StepStatus("waiting", f"needs {STEPS[step].title}")
        return StepStatus("ready")

    def refresh(self, case: CaseDirectory | None, is_running: bool, is_panel_busy: bool) -> None:
        self.status = StepStatus("running") if is_running else self.get_status(case)
        self.widget.text = f"{_STATE_SYMBOLS[self.status.state]}  {self.title}: {self.status.state}"
        for button, step in self._action_buttons:
            is_ready = step is None or (case is not None and case.is_done(step))
            button.setEnabled(is_ready and not is_panel_busy)
        reason = self.status.reason
        widgets.set_label_text(self._reason, reason and f"{reason[0].upper()}{reason[1:]}.")
        self.update_widgets(case)
        lines = self.list_summary_lines(case) if case else []
        widgets.set_label_text(self.summary, "\n".join(lines))


def list_notes(case: CaseDirectory, *steps: str) -> list[str]:
    """List the notes of those `steps` that are done."""
    records = [case.require_record(step, verify=False) for step in steps if case.is_done(step)]
    return [f"Note: {note}" for record in records for note in record.notes]
