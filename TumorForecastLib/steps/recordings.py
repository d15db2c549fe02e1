"""Opening a recording, or single images, for a case."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from TumorForecastLib.core.errors import InputError, require_range, require_type
from TumorForecastLib.core.frame import Frame
from TumorForecastLib.core.limits import MAX_VIEWS, RECORDING_FRAME_RATE_RANGE_HZ
from TumorForecastLib.geometry.imager import Imager
from TumorForecastLib.imaging.recording_check import check_recording, check_recordings
from TumorForecastLib.io.projections.recording import Recording, open_images, open_recording
from TumorForecastLib.steps.context import StepContext
from TumorForecastLib.steps.imager import (
    is_isocentre_assumed,
    read_case_setup,
    read_preset_isocentre_mm,
    read_stated_case_frame_rate_hz,
)

ASSUMED_ISOCENTRE_NOTE = (
    "The isocentre is taken to be the GTV's centre. Any other shifts every position by the "
    "difference: simulate with `ImagerChoice.plan` or `ImagerChoice.isocentre_mm`."
)


@dataclass(frozen=True)
class RecordingFiles:
    stacks: Sequence[Path]
    """One for each fixed view, or the consecutive parts of a rotating view's recording."""
    times: Path | None = None
    line_integrals: bool = False
    frame_rate_hz: float | None = None
    """For frames without times. It defaults to a rate that the user stated for the imager."""
    geometry: Path | None = None
    """RTK's geometry XML."""

    def __post_init__(self) -> None:
        require_type(self.line_integrals, bool, "`line_integrals`")
        if self.frame_rate_hz is not None:
            require_range(self.frame_rate_hz, *RECORDING_FRAME_RATE_RANGE_HZ, "`frame_rate_hz`")
        if not self.stacks and (self.times or self.frame_rate_hz or self.geometry):
            raise InputError(
                "`times`, `geometry` and `frame_rate_hz` describe a recording, but no frames were given."
            )


def open_case_recording(
    context: StepContext, imager: Imager, files: RecordingFiles, check_pixels: bool = True
) -> Recording:
    """Open a recording, check it against the case's MidP CT, and emit its notes."""
    recording = open_recording(
        files.stacks,
        imager,
        files.times,
        files.line_integrals,
        files.frame_rate_hz or read_stated_case_frame_rate_hz(context),
        read_preset_isocentre_mm(context),
        files.geometry,
    )
    if check_pixels:
        recording = check_recording(recording, context.model.midp)
        recording = _add_isocentre_note(context, recording)
    _emit_notes(context, [recording])
    return recording


def open_case_images(
    context: StepContext, imager: Imager, paths: Sequence[Path], line_integrals: bool = False
) -> list[Frame]:
    """Read one moment's images, each in its header's geometry at the case's isocentre.

    They are checked like a recording. An image with no geometry takes the view of the same index.
    """
    require_range(len(paths), 1, MAX_VIEWS, "The number of images")
    recordings = open_images(paths, imager, read_case_setup(context, imager), line_integrals)
    recordings = check_recordings(recordings, context.model.midp)
    _emit_notes(context, [_add_isocentre_note(context, item) for item in recordings])
    return [recording.read_frame(0) for recording in recordings]


def _add_isocentre_note(context: StepContext, recording: Recording) -> Recording:
    is_in_header = recording.stacks[0].get_geometry(0).isocentre_mm is not None
    if recording.imager.is_rotating and not is_in_header and is_isocentre_assumed(context):
        return replace(recording, notes=(*recording.notes, ASSUMED_ISOCENTRE_NOTE))
    return recording


def _emit_notes(context: StepContext, recordings: Sequence[Recording]) -> None:
    for note in dict.fromkeys(note for recording in recordings for note in recording.notes):
        context.progress.emit_message(f"Note: {note}")
