"""Section 6: forecasts of the DRRs or of a recording."""

from collections.abc import Mapping

import qt

from TumorForecastLib.core import limits
from TumorForecastLib.panel import fields, widgets
from TumorForecastLib.panel.fields import FieldValue
from TumorForecastLib.panel.playback import LEGEND, PlaybackControls
from TumorForecastLib.panel.recording_fields import add_recording_fields, get_recording_values
from TumorForecastLib.panel.section import Section
from TumorForecastLib.scene.runner import Task
from TumorForecastLib.storage.case_directory import CaseDirectory


class ForecastSection(Section):
    title = "6. Forecast"
    step = "forecast"
    required_steps = ("drr", "network")
    patient_fields = ("paths", "times", "geometry", "truth")

    def create_widgets(self) -> None:
        add_recording_fields(self)
        replay_button = self.create_action_button(
            "Replay the recording",
            "Forecast the recording above, and play it with the overlay",
            self._replay_recording,
            "network",
            on_success=lambda task: self.host.add_message(task.text),
        )
        forecast_button = self.create_action_button(
            "Forecast the DRRs",
            "Forecast the simulated frames of step 4, and play them",
            lambda: self.logic.forecast(**self.host.device_options),
            "network",
        )
        export_button = self.create_action_button(
            "Export CSV...",
            "Save the forecasts that are being played. The file has LPS coordinates.",
            self._export_csv,
            "network",
        )
        self.form.addRow(widgets.create_row(replay_button, forecast_button, export_button))
        self.playback = PlaybackControls(self.logic.display, is_for_fractions=False)
        self.form.addRow(self.playback.widget)
        self.form.addRow(
            self.create_action_button(
                "Use the forecast layout",
                "Slice views, the X-ray frame, 3D and the plot",
                self.logic.use_layout,
            )
        )
        self.add_field(
            "truth",
            "Truth",
            "A CSV with time_s, x_mm, y_mm and z_mm, in LPS",
            fields.create_path_field("Truth"),
        )

    def restore_values(self, values: Mapping[str, FieldValue]) -> None:
        """Older scenes have one field for each view in place of `paths`."""
        view_paths = (values.get(f"view{index}") for index in range(limits.MAX_VIEWS))
        super().restore_values({"paths": list(filter(None, view_paths)), **values})

    def update_widgets(self, case: CaseDirectory | None) -> None:
        self.playback.refresh()

    def list_summary_lines(self, case: CaseDirectory) -> list[str]:
        player = self.playback.player
        if not (player and player.forecast):
            return []
        if player.data.deformation is None:
            return [f"{LEGEND} The CT is the MidP, at rest: check the track on the frame."]
        return [LEGEND]

    def _export_csv(self) -> None:
        if path := qt.QFileDialog.getSaveFileName(
            self.widget, "Save the forecasts", "forecast.csv", "CSV (*.csv)"
        ):
            self.logic.export_csv(path)

    def _replay_recording(self) -> Task:
        paths, options = get_recording_values(self)
        options |= self.get_values("truth") | self.host.device_options
        return self.logic.replay(paths, **options)
