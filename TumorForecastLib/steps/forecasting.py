"""Forecasting of a recording or of the case's DRRs, and scoring against a ground truth."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from TumorForecastLib.core.errors import InputError
from TumorForecastLib.core.forecast import LOST, MAX_TRUTH_GAP_S, Forecast, sample_path_at_horizons
from TumorForecastLib.core.metrics import RecordingMetrics
from TumorForecastLib.core.volume import Array
from TumorForecastLib.evaluation.metrics import SequenceErrors, summarise_errors
from TumorForecastLib.geometry.imager import Imager
from TumorForecastLib.io.files import write_atomically
from TumorForecastLib.io.forecast_table import read_forecasts, write_forecasts
from TumorForecastLib.io.traces import read_tumour_path
from TumorForecastLib.steps.context import CheckpointChoice, StepContext
from TumorForecastLib.steps.recordings import RecordingFiles, open_case_recording
from TumorForecastLib.steps.trackers import create_tracker, prepare_in_background
from TumorForecastLib.storage import results
from TumorForecastLib.storage.writer import StepOutput
from TumorForecastLib.tracking.context import TrackingContext
from TumorForecastLib.tracking.tracker import Tracker

_MAX_TRUTH_OFFSET_MM = 50.0

type LesionForecasts = dict[str, list[Forecast]]
"""A forecast for each frame, by lesion name."""


@dataclass(frozen=True, eq=False)
class TruePath:
    time_s: Array
    positions_mm: Array
    """The GTV centroid in LPS, (times, 3)."""


def create_case_tracker(
    context: StepContext, imager: Imager, checkpoint: CheckpointChoice, line_integrals: bool = False
) -> Tracker:
    """Create a tracker for `checkpoint`, or for the case's network if that is None."""
    loaded = context.load_checkpoint(checkpoint)
    tracking_context = TrackingContext.from_checkpoint(
        loaded.metadata, context.model, context.lesion, imager, context.scan_id
    )
    return create_tracker(loaded, tracking_context, line_integrals)


def create_case_trackers(
    context: StepContext, imager: Imager, checkpoint: CheckpointChoice, line_integrals: bool = False
) -> dict[str, Tracker]:
    """Create a tracker for each lesion, by name."""
    return {
        name: create_case_tracker(lesion_context, imager, checkpoint, line_integrals)
        for name, lesion_context in context.split_by_lesion().items()
    }


def forecast_recording(
    context: StepContext,
    imager: Imager,
    checkpoint: CheckpointChoice,
    files: RecordingFiles,
    check_pixels: bool = True,
) -> LesionForecasts:
    """Forecast each lesion in one pass over a recording. Nothing is stored."""
    trackers = create_case_trackers(context, imager, checkpoint)
    recording = open_case_recording(context, imager, files, check_pixels)
    forecasts: LesionForecasts = {name: [] for name in trackers}
    with prepare_in_background(trackers.values(), recording.iterate_views()):
        for frames in context.progress.iterate(recording, "Forecasting"):
            for name, tracker in trackers.items():
                forecasts[name].append(tracker.process_frames(frames))
    for name, lesion_forecasts in forecasts.items():
        lost_fraction = np.mean([forecast.status == LOST for forecast in lesion_forecasts])
        if lost_fraction > 0.5:
            subject = f"the lesion '{name}'" if len(forecasts) > 1 else "the tumour"
            context.progress.emit_message(
                f"Note: {subject} is lost in {100 * lost_fraction:.0f} % of the frames. Check "
                "that they are of this patient and imager, not flipped, and counts (air is "
                "bright) unless `line_integrals` is given."
            )
    return forecasts


def forecast_case_drrs(
    context: StepContext, imager: Imager, checkpoint: CheckpointChoice
) -> LesionForecasts:
    """Store and return every lesion's forecasts of the case's own DRR sequence."""
    context = context.select_lesion(None)

    def compute(directory: Path) -> StepOutput:
        files = RecordingFiles(context.directory.list_files("drr", ".nrrd"))
        forecasts = forecast_recording(context, imager, checkpoint, files, check_pixels=False)
        write_forecasts(forecasts, directory / results.FORECAST)
        return StepOutput()

    context.directory.require_record("drr", verify=False)
    fingerprints = {
        name: lesion_context.compute_checkpoint_fingerprint(checkpoint)
        for name, lesion_context in context.split_by_lesion().items()
    }
    settings = {
        "checkpoint": fingerprints if len(fingerprints) > 1 else next(iter(fingerprints.values()))
    }
    path = context.run_step("forecast", settings, compute).directory / results.FORECAST
    return {name: read_forecasts(path, name) for name in fingerprints}


def save_forecasts(forecasts: LesionForecasts, out: Path) -> None:
    with write_atomically(out) as temporary_path:
        write_forecasts(forecasts, temporary_path)


def read_true_path(context: StepContext, path: Path) -> TruePath:
    """Read a ground truth, and refuse one that is not near the case's GTV."""
    truth = TruePath(*read_tumour_path(path))
    median_mm = np.median(truth.positions_mm, axis=0)
    centre_mm = results.read_centre_mm(context.directory)
    distances_mm = {
        name: np.linalg.norm(median_mm - results.read_centre_mm(directory))
        for name, directory in context.directory.split_by_lesion().items()
    }
    nearest_name = min(distances_mm, key=distances_mm.__getitem__)
    name = context.directory.read_lesion_name()
    if nearest_name != name and distances_mm[nearest_name] <= _MAX_TRUTH_OFFSET_MM:
        raise InputError(
            f"The positions in {path.name} are nearer to the lesion '{nearest_name}' than to "
            f"'{name}'. Choose that one with `select_lesion`."
        )
    if distances_mm[name] > _MAX_TRUTH_OFFSET_MM:
        raise InputError(
            f"The positions in {path.name} are around {median_mm.round(1).tolist()}, but the GTV "
            f"is at {centre_mm.round(1).tolist()}. Expected LPS millimetres of the planning CT."
        )
    return truth


def score_forecasts(
    context: StepContext, imager: Imager, forecasts: Sequence[Forecast], truth: TruePath
) -> RecordingMetrics:
    """Score the frames after the warm-up for which `truth` is known at every horizon."""
    frame_times_s = np.array([forecast.time_s for forecast in forecasts])

    def compute_errors(max_gap_s: float) -> SequenceErrors:
        truth_mm = sample_path_at_horizons(
            truth.time_s, truth.positions_mm, frame_times_s, max_gap_s
        )
        return SequenceErrors.from_forecasts(forecasts, truth_mm)

    errors = compute_errors(MAX_TRUTH_GAP_S)
    scored_count = len(errors.is_lost)
    skipped_count = len(compute_errors(np.inf).is_lost) - scored_count
    gap_text = (
        f"{skipped_count} frames are not scored, because the truth has gaps of over "
        f"{MAX_TRUTH_GAP_S} s there."
    )
    if not scored_count:
        raise InputError(
            f"The truth runs from {truth.time_s[0]:g} to {truth.time_s[-1]:g} s and the frames from "
            f"{frame_times_s[0]:g} to {frame_times_s[-1]:g} s, which leaves nothing to score after "
            f"the first 3 s. {gap_text if skipped_count else 'Use one clock for both.'}"
        )
    if skipped_count:
        context.progress.emit_message(f"Note: {gap_text}")
    depth_axis = imager.get_depth_axis(results.read_centre_mm(context.directory))
    return RecordingMetrics(**summarise_errors([errors], depth_axis), frames=scored_count)
