"""Section 7: the evaluation and the planning report."""

from pathlib import Path

from TumorForecastLib.core.planning import PLANNING_FIELDS, PLANNING_OPTIONS, Planning
from TumorForecastLib.core.settings import DEFAULT_LATENCY_S, Evaluation
from TumorForecastLib.panel import fields, widgets
from TumorForecastLib.panel.fields import FieldValue
from TumorForecastLib.panel.section import Section, list_notes
from TumorForecastLib.reporting import summaries
from TumorForecastLib.reporting.planning_text import format_margins
from TumorForecastLib.scene.evaluation_options import read_evaluation_options
from TumorForecastLib.scene.runner import Task
from TumorForecastLib.storage import results
from TumorForecastLib.storage.case_directory import CaseDirectory
from TumorForecastLib.storage.planning import read_margins, read_planning

_TREATMENT_FIELDS = ("treatment", "treatment_gtv", "treatment_gtv_phase")
_TREATMENT_CASE_PARAMETER = "treatment_case"
"""The scene parameter with the path of the case that the treatment fields were last used for."""


class ReportSection(Section):
    title = "7. Planning report"
    step = "report"
    required_steps = ("network",)
    patient_fields = ("label", *_TREATMENT_FIELDS)

    @property
    def storage_key(self) -> str:
        return "forecast"

    def create_widgets(self) -> None:
        self.add_field(
            "label",
            "Label",
            "Printed on every page of the report, and stored in the case",
            fields.create_text_field("Optional"),
            is_advanced=False,
        )
        self._create_planning_fields()
        evaluate_button = self.create_action_button(
            "Evaluate",
            "Score the network beside the baselines",
            lambda: self.logic.evaluate(**self._collect_evaluation_options()),
            "network",
        )
        report_button = self.create_action_button(
            "Report",
            "Evaluate if the settings have changed, write the report, and open it",
            self._write_report,
            "network",
            on_success=self._open_report,
        )
        proton_button = self.create_action_button(
            "Rank proton angles",
            "Plot the change in water-equivalent depth against the gantry's angle",
            lambda: self.logic.rank_proton_angles(**self.get_values("stopping_power")),
            "trajectory",
            on_success=self._show_best_proton_angle,
        )
        self.form.addRow(widgets.create_row(report_button, evaluate_button, proton_button))
        self.margins_label = widgets.create_label()
        self.form.addRow(self.margins_label)
        self.table = widgets.create_table()
        self.table.setToolTip(summaries.ADE_CAPTION)
        self.form.addRow(self.table)
        self._create_evaluation_fields()

    def _create_planning_fields(self) -> None:
        for name, field in PLANNING_FIELDS.items():
            default = getattr(Planning, name)
            decimals = 0 if isinstance(default, int) else 2
            self.add_field(
                field.option,
                field.title,
                "The report stores and prints it",
                fields.create_number_field(
                    field.low, field.high, f" {field.unit}".rstrip(), decimals, default
                ),
                is_advanced=name != "isodose_percent",
            )
        self.add_field(
            "stopping_power",
            "Stopping power",
            "Rows of HU and relative proton stopping power, or 'default' for the generic table",
            fields.create_path_field("Stopping power", placeholder="As the case has it"),
        )

    def _create_evaluation_fields(self) -> None:
        self.add_field(
            "sequences",
            "Test sequences",
            "In each scenario. Use 200 for a figure that you will quote.",
            fields.create_number_field(1, 10_000, default=Evaluation().sequences),
        )
        self.add_field(
            "latency",
            "Latency",
            "The delay from a frame to the beam's response, for the report",
            fields.create_number_field(0, 1, " s", decimals=3, default=DEFAULT_LATENCY_S),
        )
        self.add_field(
            "treatment",
            "Second 4DCT",
            "A later scan of this patient, which adds the repeat scenario",
            fields.create_path_field("Second 4DCT", is_directory=True),
        )
        self.add_field(
            "treatment_gtv",
            "Its GTV",
            "A mask, an RTSTRUCT file, or a structure's name",
            fields.create_path_field("GTV of the second 4DCT"),
        )
        self.add_field(
            "treatment_gtv_phase",
            "Its GTV's phase",
            "A percentage, or midp",
            fields.create_text_field(),
        )

    def update_widgets(self, case: CaseDirectory | None) -> None:
        margins = read_margins(case) if case else None
        widgets.set_label_text(self.margins_label, format_margins(margins) if margins else "")
        headings = []
        rows = []
        if case is not None:
            self._show_case_settings(case)
            if case.is_done("evaluation"):
                metrics = results.read_metrics(case)
                headings = [
                    text.replace(" ", "\n", 1) for text in summaries.format_ade_headings(metrics)
                ]
                rows = summaries.format_ade_rows(metrics)
        widgets.fill_table(self.table, headings, rows)

    def list_summary_lines(self, case: CaseDirectory) -> list[str]:
        lines = []
        if case.is_done("evaluation"):
            lines += [f"{summaries.ADE_CAPTION}.", *list_notes(case, "evaluation")]
        return lines

    def _show_case_settings(self, case: CaseDirectory) -> None:
        """Show the case's settings, so that Report evaluates again only after the user's edits."""
        if self.consume_changed_settings(case, "evaluation"):
            option_fields = self.fields | self.host.simulation_fields
            for name, value in read_evaluation_options(case).items():
                option_fields[name].set_value(value)
        if self.consume_changed_settings(case, "report") is not None:
            latency_s, planning = read_planning(case)
            self.fields["latency"].set_value(latency_s)
            for name, option in PLANNING_OPTIONS.items():
                value = None if option == "stopping_power" else getattr(planning, name)
                self.fields[option].set_value(value)
        if self.logic.nodes.get_parameter(_TREATMENT_CASE_PARAMETER) not in (None, str(case.path)):
            self.logic.nodes.set_parameter(_TREATMENT_CASE_PARAMETER, None)

    def _collect_evaluation_options(self) -> dict[str, FieldValue]:
        options = {name: field.get_value() for name, field in self.host.simulation_fields.items()}
        options |= self.get_values("sequences") | self.host.device_options
        # A case does not store its second 4DCT's path. Empty fields therefore mean "no second
        # 4DCT" only after they were used for this case, and otherwise "unchanged".
        treatment_options = self.get_values(*_TREATMENT_FIELDS)
        if self.logic.case and any(treatment_options.values()):
            self.logic.nodes.set_parameter(_TREATMENT_CASE_PARAMETER, str(self.logic.case.path))
        if self.logic.nodes.get_parameter(_TREATMENT_CASE_PARAMETER):
            options |= treatment_options
        return options

    def _write_report(self) -> Task:
        latency_s = self.fields["latency"].get_value()
        options = self.get_values(*PLANNING_OPTIONS.values())
        options["label"] = options["label"] or ""  # None would keep the stored label
        return self.logic.report(latency_s, **options, **self._collect_evaluation_options())

    def _show_best_proton_angle(self, task: Task) -> None:
        self.host.add_message(
            f"The depth to the GTV's distal edge changes least at a gantry angle of "
            f"{task.data[0]['gantry_angle_deg']:g} degrees. This is geometry, not dose."
        )

    def _open_report(self, task: Task) -> None:
        widgets.open_in_browser(Path(task.case_path, results.REPORT))
