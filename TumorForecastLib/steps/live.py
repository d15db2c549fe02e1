"""The live forecast of a case, and the replay of a recording to it."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from TumorForecastLib.core.errors import InputError, require_integer, require_type
from TumorForecastLib.geometry.imager import Imager
from TumorForecastLib.io.openigtlink import to_device_name
from TumorForecastLib.io.projections.openigtlink import can_read
from TumorForecastLib.io.projections.recording import Recording
from TumorForecastLib.server.connection import (
    MAX_PORT,
    format_listening_message,
    open_listening_socket,
)
from TumorForecastLib.server.live_server import LiveServer
from TumorForecastLib.server.preview import read_preview
from TumorForecastLib.server.recorder import Recorder, get_recording_path
from TumorForecastLib.server.replies import get_device_names
from TumorForecastLib.server.reporter import Reporter
from TumorForecastLib.server.updates import LiveUpdate
from TumorForecastLib.steps.context import CheckpointChoice, StepContext
from TumorForecastLib.steps.forecasting import create_case_trackers
from TumorForecastLib.steps.imager import is_isocentre_assumed
from TumorForecastLib.steps.recordings import (
    ASSUMED_ISOCENTRE_NOTE,
    RecordingFiles,
    open_case_recording,
)
from TumorForecastLib.steps.report import resolve_report_settings
from TumorForecastLib.storage.outputs import OutputKind, validate_output_path

_RECORDING = OutputKind("a live recording", can_read)
_PREVIEW = OutputKind("a live preview", lambda path: read_preview(path) is not None)

type LiveListener = Callable[[LiveUpdate], object]


@dataclass(frozen=True)
class ServerSettings:
    host: str
    port: int
    latency_s: float | None = None
    """None is the latency of the case's report, which its margins assume."""
    line_integrals: bool = False
    record_directory: Path | None = None
    preview_path: Path | None = None
    listener: LiveListener | None = None

    def __post_init__(self) -> None:
        require_type(self.host, str, "`host`")
        require_integer(self.port, 0, MAX_PORT, "`port`")
        require_type(self.line_integrals, bool, "`line_integrals`")
        if not (self.listener is None or callable(self.listener)):
            raise InputError(f"`listener` is {self.listener!r}. Expected a function of one update.")


def start_server(
    context: StepContext, imager: Imager, checkpoint: CheckpointChoice, settings: ServerSettings
) -> LiveServer:
    """Prepare each lesion's tracker, and only then listen, so that no frame has to wait."""
    latency_s, _ = resolve_report_settings(context, settings.latency_s, None)
    _validate_server(imager, settings)
    trackers = create_case_trackers(context, imager, checkpoint)
    if imager.is_rotating:
        if is_isocentre_assumed(context):
            context.progress.emit_message(f"Note: {ASSUMED_ISOCENTRE_NOTE}")
        context.progress.emit_message("Preparing every source angle.")
    for tracker in trackers.values():
        tracker.prepare()
    with ExitStack() as stack:
        listening_socket = stack.enter_context(open_listening_socket(settings.host, settings.port))
        reporter = Reporter(context.progress, settings.listener, settings.preview_path)
        stack.callback(reporter.close)
        recorder = None
        if settings.record_directory is not None:
            recorder = Recorder(settings.record_directory, imager, reporter.log_line)
        reporter.log_line(format_listening_message(listening_socket))
        reporter.log_line(_format_device_names(imager, list(trackers), latency_s))
        stack.pop_all()
    return LiveServer(
        listening_socket,
        imager,
        trackers,
        latency_s,
        reporter,
        recorder,
        settings.line_integrals,
    )


def open_replay_recording(context: StepContext, imager: Imager, files: RecordingFiles) -> Recording:
    """Open `files`, or the case's own DRRs if it has no stacks."""
    if files.stacks:
        return open_case_recording(context, imager, files)
    drr_files = RecordingFiles(context.directory.list_files("drr", ".nrrd"))
    return open_case_recording(context, imager, drr_files, check_pixels=False)


def _validate_server(imager: Imager, settings: ServerSettings) -> None:
    """Refuse what would otherwise fail only after the trackers have been prepared."""
    names = [to_device_name(view.name) for view in imager.views]
    if len(set(names)) < len(names):
        raise InputError(
            f"The views' OpenIGTLink device names are {names}. Rename the views in the imager file, "
            "so that they differ within their first 20 bytes."
        )
    if settings.record_directory is not None:
        path = get_recording_path(settings.record_directory.absolute(), 1, 0)
        validate_output_path(path, _RECORDING, [], "record")
    if settings.preview_path is not None:
        validate_output_path(settings.preview_path, _PREVIEW, [], "preview")
    open_listening_socket(settings.host, settings.port).close()


def _format_device_names(imager: Imager, lesion_names: list[str], latency_s: float) -> str:
    lines = [
        f"In: IMAGE '{to_device_name(view.name)}' of {view.size[0]} x {view.size[1]} pixels"
        + (", with source_angle_deg in its metadata." if imager.is_rotating else ".")
        for view in imager.views
    ]
    for index, lesion_name in enumerate(lesion_names):
        status, now, forecast = get_device_names(index)
        lines.append(
            f"Out, for {lesion_name}: {status}, {now}, {forecast} ({latency_s:g} s ahead)."
        )
    return "\n".join(lines)
