"""The steps that record a delivered fraction, and that report on the course."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import msgspec
import numpy as np

from TumorForecastLib import __version__
from TumorForecastLib.core.errors import InputError, require_range
from TumorForecastLib.core.fraction import (
    DEFAULT_COURSE_TOLERANCE_MM,
    CourseSummary,
    FractionSummary,
    Review,
)
from TumorForecastLib.core.frame import Frame
from TumorForecastLib.core.progress import SizedIterable
from TumorForecastLib.core.volume import Array
from TumorForecastLib.evaluation.fractions.commissioning import PhantomTruth
from TumorForecastLib.evaluation.fractions.course import summarise_course
from TumorForecastLib.evaluation.fractions.coverage import crop_gtv
from TumorForecastLib.evaluation.fractions.summary import LesionAnalysis
from TumorForecastLib.evaluation.fractions.timeline import Timeline
from TumorForecastLib.geometry.imager import Imager
from TumorForecastLib.geometry.view import View
from TumorForecastLib.io.files import write_atomically, write_json
from TumorForecastLib.io.forecast_table import write_forecasts
from TumorForecastLib.io.tables import write_csv
from TumorForecastLib.reporting.fraction_report import render_course_report, render_fraction_report
from TumorForecastLib.steps.context import CheckpointChoice, StepContext
from TumorForecastLib.steps.forecasting import create_case_trackers
from TumorForecastLib.steps.phantom_truth import read_phantom_truths
from TumorForecastLib.steps.ptv import create_ptvs
from TumorForecastLib.steps.recordings import RecordingFiles, open_case_recording
from TumorForecastLib.steps.trackers import prepare_in_background
from TumorForecastLib.storage import fractions, results
from TumorForecastLib.storage.fractions import FractionPlayback, StoredFraction
from TumorForecastLib.storage.writer import StepOutput
from TumorForecastLib.tracking.recorder import TrackRecorder


@dataclass(frozen=True, eq=False)
class FractionFrames:
    moments: SizedIterable[Sequence[Frame]]
    """A frame of each view at each time."""
    part_indices: Array
    notes: Sequence[str] = ()
    views: Iterable[View] = ()
    """The geometry of the frames, if it is known before they are read."""


def record_fraction_files(
    context: StepContext,
    imager: Imager,
    files: RecordingFiles,
    name: str,
    settings: Review,
    checkpoint: CheckpointChoice,
    truth_path: Path | None,
) -> FractionSummary:
    """As `record_fraction`, for a recording's files. The case must be locked."""
    fractions.validate_new_name(context.directory, name)
    truths = None if truth_path is None else read_phantom_truths(context.lesions, truth_path)
    recording = open_case_recording(context, imager, files)
    views = recording.iterate_views()
    frames = FractionFrames(recording, recording.part_indices, recording.notes, views)
    return record_fraction(context, imager, frames, name, settings, checkpoint, truths)


def record_fraction(
    context: StepContext,
    imager: Imager,
    frames: FractionFrames,
    name: str,
    settings: Review = Review(),
    checkpoint: CheckpointChoice = None,
    truths: Sequence[PhantomTruth | None] | None = None,
) -> FractionSummary:
    """Track every lesion, and store the record under the unused `name`, whole or not at all."""
    analyses = _track_lesions(context, imager, frames, settings, checkpoint, truths)
    timeline = analyses[0].timeline
    descriptions = [
        item.load_checkpoint(checkpoint).metadata.format_description()
        for item in context.split_by_lesion().values()
    ]
    summary = FractionSummary(
        name=name,
        created=datetime.now().astimezone().isoformat(),
        version=__version__,
        scan_id=context.scan_id,
        imager=", ".join(view.name for view in imager.views) + " (rotating)" * imager.is_rotating,
        is_breath_hold=context.model.cycle.is_breath_hold,
        frame_count=len(timeline.time_s),
        imaged_s=round(float(timeline.durations_s.sum() + timeline.missing_s.sum()), 2),
        beam_on_s=round(timeline.beam_on_s, 2),
        beam_record=timeline.beam_record,
        planned_period_s=settings.planned_period_s and float(settings.planned_period_s),
        lesions=[
            analysis.summarise(description, settings.truth_tolerance_mm)
            for analysis, description in zip(analyses, descriptions, strict=True)
        ],
        notes=list(frames.notes),
    )

    def compute(directory: Path) -> StepOutput:
        _write_record(StoredFraction(directory, summary), analyses)
        write_json(directory / results.IMAGER, imager.to_json())
        return StepOutput()

    context.writer.run_step(fractions.get_fraction_key(name), {"created": summary.created}, compute)
    return summary


def write_course(context: StepContext, tolerance_mm: float | None = None) -> CourseSummary:
    """Write the course's report and summary. `tolerance_mm` defaults to the last one used."""
    directory = context.directory
    if tolerance_mm is None:
        tolerance_mm = _read_tolerance_mm(directory / fractions.COURSE_SUMMARY)
    require_range(tolerance_mm, 0.1, 50, "`tolerance_mm`")
    with context.lock_case():
        summaries = [fraction.summary for fraction in fractions.list_fractions(directory)]
        if not summaries:
            raise InputError("This case has no fractions yet. Run `tumorforecast fraction` on it.")
        course = summarise_course(summaries, float(tolerance_mm))
        with write_atomically(directory / fractions.COURSE_REPORT) as path:
            path.write_text(render_course_report(course, summaries), encoding="utf-8")
        write_json(directory / fractions.COURSE_SUMMARY, msgspec.to_builtins(course))
    return course


def update_course(context: StepContext) -> None:
    """As `write_course`, but a damaged earlier record does not fail the fraction just stored."""
    try:
        write_course(context)
    except InputError as error:
        context.progress.emit_message(f"Note: the course report was not updated. {error}")


def _read_tolerance_mm(path: Path) -> float:
    try:
        return msgspec.json.decode(path.read_bytes(), type=CourseSummary).tolerance_mm
    except (OSError, msgspec.DecodeError):
        return DEFAULT_COURSE_TOLERANCE_MM


def _track_lesions(
    context: StepContext,
    imager: Imager,
    frames: FractionFrames,
    settings: Review,
    checkpoint: CheckpointChoice,
    truths: Sequence[PhantomTruth | None] | None,
) -> list[LesionAnalysis]:
    ptvs = create_ptvs(context, settings)
    trackers = list(create_case_trackers(context, imager, checkpoint).values())
    recorders = [TrackRecorder(tracker, len(frames.moments)) for tracker in trackers]
    beam_states = []
    angles_deg = []
    with prepare_in_background(trackers, frames.views):
        for moment in context.progress.iterate(frames.moments, "Tracking the fraction"):
            states = [frame.is_beam_on for frame in moment if frame.is_beam_on is not None]
            beam_states.append(any(states) if states else None)
            angles_deg.append(moment[0].view.source_angle_deg if imager.is_rotating else None)
            for recorder in recorders:
                recorder.process_frames(moment)
    tracks = [recorder.create_track() for recorder in recorders]
    time_s = np.array([forecast.time_s for forecast in tracks[0].forecasts])
    timeline = Timeline.create(
        time_s, beam_states, frames.part_indices, np.array(angles_deg, float)
    )
    return [
        LesionAnalysis(tracker.context, timeline, track, ptv, truth)
        for tracker, track, ptv, truth in zip(
            trackers, tracks, ptvs, truths or [None] * len(ptvs), strict=True
        )
    ]


def _write_record(fraction: StoredFraction, analyses: Sequence[LesionAnalysis]) -> None:
    write_json(fraction.directory / fractions.SUMMARY, msgspec.to_builtins(fraction.summary))
    forecasts = {item.context.lesion.name: item.track.forecasts for item in analyses}
    write_forecasts(forecasts, fraction.forecast_path)
    _write_positions(fraction.directory / fractions.POSITIONS, analyses)
    for index, analysis in enumerate(analyses):
        timeline, track = analysis.timeline, analysis.track
        rows = track.stored_indices
        playback = FractionPlayback(
            rows,
            timeline.time_s[rows],
            timeline.source_angles_deg[rows],
            timeline.is_beam_on[rows],
            track.positions_mm[rows],
            track.frames,
            track.drrs,
            track.matrices,
        )
        gtv = crop_gtv(analysis.context.lesion)
        fraction.write_lesion(index, playback, gtv, analysis.ptv.to_mask())
    report = render_fraction_report(fraction.summary, analyses)
    fraction.report_path.write_text(report, encoding="utf-8")


def _write_positions(path: Path, analyses: Sequence[LesionAnalysis]) -> None:
    timeline = analyses[0].timeline
    columns = ("time_s", "source_angle_deg", "x_mm", "y_mm", "z_mm", "beam_on", "in_ptv", "lesion")
    rows = (
        [
            *("" if np.isnan(value) else value for value in values),
            int(timeline.is_beam_on[index]),
            int(analysis.is_covered[index]),
            analysis.context.lesion.name,
        ]
        for analysis in analyses
        for index, values in enumerate(
            np.column_stack(
                [timeline.time_s, timeline.source_angles_deg, analysis.track.positions_mm]
            ).tolist()
        )
    )
    write_csv(path, columns, rows)
