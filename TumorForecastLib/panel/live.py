"""Section 9: forecasts of a live OpenIGTLink feed."""

from TumorForecastLib.panel import fields, widgets
from TumorForecastLib.panel.recording_fields import add_recording_fields, get_recording_values
from TumorForecastLib.panel.section import Section
from TumorForecastLib.server.updates import DEFAULT_HOST, DEFAULT_PORT
from TumorForecastLib.storage.case_directory import CaseDirectory, StepStatus


class LiveSection(Section):
    title = "9. Live"
    step = "live"
    required_steps = ("network",)
    patient_fields = ("paths", "times", "geometry", "record")

    def create_widgets(self) -> None:
        self.add_field(
            "port",
            "Port",
            "Where the server listens for OpenIGTLink. With 0 the system assigns one.",
            fields.create_number_field(0, 65_535, default=DEFAULT_PORT),
            is_advanced=False,
        )
        self.add_field(
            "latency",
            "Forecast ahead by",
            "The delay from a frame to the beam's response. TumorForecast is sent for this horizon.",
            fields.create_number_field(0, 1, " s", decimals=3, none_text="The report's latency"),
            is_advanced=False,
        )
        start_button = self.create_action_button(
            "Start", "Listen for frames, and answer each one", self._start_server, "network"
        )
        self._stop_button = widgets.create_button("Stop", "Stop the server", self.logic.stop_live)
        self._feed_button = widgets.create_button(
            "Stream test frames",
            "Send the DRRs of step 4, or the recording under Advanced, at their own pace",
            lambda: self.host.run_action(self, self._start_feed),
        )
        self.form.addRow(widgets.create_row(start_button, self._stop_button, self._feed_button))
        self.status_label = widgets.create_label()
        self.form.addRow(self.status_label)
        self.add_field(
            "record",
            "Record to",
            "A folder for the frames that arrive, to review them as a fraction",
            fields.create_path_field("Record to", is_directory=True, placeholder="No recording"),
        )
        self.add_field(
            "host",
            "Listen on",
            "OpenIGTLink has no authentication: anyone who reaches this address can send frames",
            fields.create_text_field(f"{DEFAULT_HOST} (this computer only)"),
        )
        add_recording_fields(self, is_advanced=True)

    def get_status(self, case: CaseDirectory | None) -> StepStatus:
        return StepStatus("running") if self.logic.display.is_live else self.get_readiness(case)

    def update_widgets(self, case: CaseDirectory | None) -> None:
        self._show_session()

    def _show_session(self) -> None:
        live = self.logic.live if self.logic.display.is_live else None
        self._stop_button.setEnabled(live is not None)
        self._feed_button.setEnabled(live is not None and not live.is_feeding)
        widgets.set_label_text(self.status_label, live.format_status() if live else "")

    def _start_server(self) -> None:
        options = self.get_values("port", "latency", "record", "host", "line_integrals")
        self.logic.start_live(**options, **self.host.device_options).on_change = self._handle_change

    def _start_feed(self) -> None:
        paths, options = get_recording_values(self)
        self.logic.stream_to_live(paths, **options)

    def _handle_change(self) -> None:
        live = self.logic.live
        assert live is not None
        self._show_session()
        if live.is_running:
            return
        if live.error is not None:
            self.host.add_message(str(live.error), is_error=True)
        elif live.update is not None and live.update.recording_paths:
            self.host.offer_fraction(live.update.recording_paths)
        self.host.defer_action(None, self.logic.sync)
