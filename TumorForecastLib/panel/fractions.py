"""Section 8: delivered fractions, the course, and a setup check."""

import qt

from TumorForecastLib.core.errors import InputError
from TumorForecastLib.core.fraction import (
    DEFAULT_COURSE_TOLERANCE_MM,
    DEFAULT_MARGIN_MM,
    LesionLocation,
    LesionSummary,
)
from TumorForecastLib.panel import fields, widgets
from TumorForecastLib.panel.playback import PlaybackControls
from TumorForecastLib.panel.recording_fields import add_recording_fields, get_recording_values
from TumorForecastLib.panel.section import Section
from TumorForecastLib.scene.fraction_steps import read_locations
from TumorForecastLib.scene.runner import Task
from TumorForecastLib.scene.status_text import format_ras
from TumorForecastLib.storage import fractions
from TumorForecastLib.storage.case_directory import CaseDirectory, StepStatus

_HEADINGS = ("Fraction", "Lesion", "Shift from the plan (mm)", "In the PTV", "Lost")
_RECORDING_FIELDS = ("paths", "name", "times", "geometry", "truth")
_REVIEW_FIELDS = ("ptv", "ptv_name", "margin", "planned_period", "truth", "truth_tolerance")
_LEGEND = (
    "Red: the PTV. Orange: the GTV as tracked. Blue: its recent path. Where the track is right, "
    "the tumour's edge continues from the frame into its DRR. The CT is the MidP, at rest."
)


class FractionsSection(Section):
    title = "8. Fractions"
    step = "fractions"
    required_steps = ("network",)
    patient_fields = (*_RECORDING_FIELDS, "ptv", "ptv_name", "planned_period")

    def create_widgets(self) -> None:
        self._row_names: list[str] = []
        add_recording_fields(self)
        self.add_field(
            "name",
            "Name",
            "The record's name. A record is never replaced.",
            fields.create_text_field("Such as fraction 1"),
            is_advanced=False,
        )
        add_button = self.create_action_button(
            "Add the fraction",
            "Track the recording, store its record and report, and play it",
            self._add_fraction,
            "network",
            on_success=self._show_added_fraction,
        )
        locate_button = self.create_action_button(
            "Locate in a setup image...",
            "The tumour's position and its shift from the plan, from one image or one pair",
            self._locate_lesions,
            "trajectory",
            on_success=self._show_locations,
        )
        self.form.addRow(widgets.create_row(add_button, locate_button))
        self.table = widgets.create_table()
        buttons = widgets.create_row(
            self.create_action_button(
                "Show the fraction",
                "Play the selected fraction with its PTV and its DRRs",
                lambda: self.logic.play_fraction(self._get_selected_name()),
            ),
            self.create_action_button(
                "Open its report", "Open the selected fraction's report", self._open_report
            ),
            self.create_action_button(
                "Course report",
                "Set all fractions side by side, and open that report",
                lambda: self.logic.report_course(**self.get_values("tolerance")),
                on_success=self._open_course_report,
            ),
        )
        self._list_widget = widgets.create_column(self.table, buttons)
        self.form.addRow(self._list_widget)
        self.playback = PlaybackControls(self.logic.display, is_for_fractions=True)
        self.form.addRow(self.playback.widget)
        self._create_review_fields()

    def _create_review_fields(self) -> None:
        self.add_field(
            "ptv",
            "PTV",
            "A mask, an RTSTRUCT or SEG file, or the name of a structure in the 4DCT's folder",
            fields.create_path_field("PTV", placeholder=f"The ITV plus {DEFAULT_MARGIN_MM:g} mm"),
        )
        self.add_field(
            "ptv_name",
            "Name in it",
            "The structure or segment, if there are several",
            fields.create_text_field(),
        )
        self.add_field(
            "margin",
            "Or a margin",
            "Makes the PTV from the GTV at its planned position",
            fields.create_text_field("In mm: one value, or LR,AP,SI"),
        )
        self.add_field(
            "planned_period",
            "Period in the 4DCT",
            "The breathing period during the scan, which its images do not record",
            fields.create_number_field(1, 30, " s", decimals=1, none_text="Unknown"),
        )
        self.add_field(
            "tolerance",
            "Course tolerance",
            "The course report flags the fractions whose shift is longer",
            fields.create_number_field(
                0.1,
                50,
                " mm",
                decimals=1,
                none_text=f"The last one, or {DEFAULT_COURSE_TOLERANCE_MM:g} mm",
            ),
        )
        self.add_field(
            "truth",
            "Truth",
            "For commissioning with a motion phantom: a CSV with time_s, x_mm, y_mm and z_mm, in LPS",
            fields.create_path_field("Truth"),
        )
        self.add_field(
            "truth_tolerance",
            "Its tolerances",
            "The limits of the error on each axis",
            fields.create_text_field("In mm: mean,SD,95th percentile"),
        )

    def get_status(self, case: CaseDirectory | None) -> StepStatus:
        if case is not None and fractions.list_fraction_names(case):
            return StepStatus("done")
        return self.get_readiness(case)

    def update_widgets(self, case: CaseDirectory | None) -> None:
        rows = []
        for name in fractions.list_fraction_names(case) if case else []:
            assert case is not None
            try:
                summary = fractions.read_fraction(case, name).summary
                rows += [(summary.created, name, *_format_cells(item)) for item in summary.lesions]
            except InputError:  # Its buttons give the full message.
                rows.append(("", name, "", "damaged", "", ""))
        rows.sort(key=lambda row: row[0])
        widgets.fill_table(self.table, _HEADINGS, [row[1:] for row in rows])
        row_names = [row[1] for row in rows]
        if row_names != self._row_names:
            self._row_names = row_names
            self.table.selectRow(len(rows) - 1)
        self._list_widget.setVisible(bool(rows))
        self.playback.refresh()

    def list_summary_lines(self, case: CaseDirectory) -> list[str]:
        if (player := self.playback.player) is None:
            return []
        return [f"Showing {player.lesion_name} in {self.logic.display.fraction_name}. {_LEGEND}"]

    def _get_selected_name(self) -> str:
        if self.table.currentRow() < 0:
            raise InputError("Select a fraction in the list first.")
        return self._row_names[self.table.currentRow()]

    def _add_fraction(self) -> Task:
        if not (name := self.fields["name"].get_value()):
            raise InputError("Give the fraction a name first.")
        paths, options = get_recording_values(self)
        options |= self.get_values(*_REVIEW_FIELDS) | self.host.device_options
        return self.logic.add_fraction(paths, name, **options)

    def _show_added_fraction(self, task: Task) -> None:
        """Show the result, and clear the files so that the next fraction is not given them."""
        self.host.add_message(task.text)
        for name in _RECORDING_FIELDS:
            self.fields[name].set_value(None)

    def _open_report(self) -> None:
        assert self.logic.case is not None
        fraction = fractions.read_fraction(self.logic.case, self._get_selected_name())
        widgets.open_in_browser(fraction.report_path)

    def _open_course_report(self, task: Task) -> None:
        widgets.open_in_browser(CaseDirectory(task.case_path) / fractions.COURSE_REPORT)

    def _locate_lesions(self) -> Task | None:
        paths = list(qt.QFileDialog.getOpenFileNames(self.widget, "One image for each view"))
        options = self.get_values("line_integrals") | self.host.device_options
        return self.logic.locate(paths, **options) if paths else None

    def _show_locations(self, task: Task) -> None:
        for location in read_locations(task):
            self.host.add_message(_format_location(location))


def _format_cells(lesion: LesionSummary) -> tuple[str, str, str, str]:
    shift_mm = lesion.baseline_shift_mm
    return (
        lesion.name,
        "not tracked" if shift_mm is None else format_ras(shift_mm),
        f"{lesion.coverage.inside_percent:.0f} %",
        f"{lesion.coverage.lost_percent:.0f} %",
    )


def _format_location(location: LesionLocation) -> str:
    if location.position_mm is None or location.shift_mm is None:
        return f"{location.name}: {location.status} ({location.reason})."
    text = (
        f"{location.name}: at {format_ras(location.position_mm)} mm, shifted from the plan by "
        f"{format_ras(location.shift_mm)} mm."
    )
    if location.unobserved_axis is not None:
        text += " One view does not measure the shift along its rays."
    return text
