"""Section 3: the motion model."""

from TumorForecastLib.panel import fields, widgets
from TumorForecastLib.panel.section import Section, list_notes
from TumorForecastLib.reporting.summaries import format_model_summary
from TumorForecastLib.storage.case_directory import CaseDirectory


class ModelSection(Section):
    title = "3. Motion model"
    step = "trajectory"
    required_steps = ("phases", "contour")

    def create_widgets(self) -> None:
        build_button = self.create_action_button(
            "Build the motion model",
            "Register the phases and map the GTV onto the MidP. Without a GTV, it builds the MidP to contour on.",
            lambda: self.logic.build_model(**self.host.device_options),
            "phases",
        )
        self._cine_button = self.create_cine_button(
            "Breathe",
            "Play or pause the MidP and the GTV through the fields",
            "registration/browser",
            "model",
        )
        self.form.addRow(widgets.create_row(build_button, self._cine_button))
        self.add_field(
            "dicom",
            "DICOM folder",
            "A new or empty folder for the export",
            fields.create_path_field("DICOM folder", is_directory=True),
        )
        export_button = self.create_action_button(
            "Export DICOM",
            "Write the MidP as a CT series, with an RTSTRUCT of the GTV and the ITV",
            lambda: self.logic.export_dicom(self.require_value("dicom", "DICOM folder")),
            "trajectory",
            on_success=lambda task: self.host.add_message(task.text),
        )
        self.advanced_form.addRow(export_button)

    def update_widgets(self, case: CaseDirectory | None) -> None:
        self._cine_button.setEnabled(case is not None and case.is_done("registration"))

    def list_summary_lines(self, case: CaseDirectory) -> list[str]:
        if not case.is_done("registration"):
            return []
        return [format_model_summary(case), *list_notes(case, "registration", "trajectory")]
