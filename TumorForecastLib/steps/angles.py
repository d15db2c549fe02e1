"""The step that measures the tracking error by angle."""

import json
from dataclasses import asdict
from pathlib import Path

import numpy as np

from TumorForecastLib.evaluation import angles
from TumorForecastLib.geometry.imager import Imager
from TumorForecastLib.geometry.presets import DEFAULT_PRESET, create_preset_imager
from TumorForecastLib.io.files import write_json
from TumorForecastLib.steps.context import StepContext
from TumorForecastLib.steps.trackers import TRACKER_REVISION, create_tracker
from TumorForecastLib.storage import results
from TumorForecastLib.storage.planning import ANGLES, read_case_setup, read_planning
from TumorForecastLib.storage.writer import StepOutput
from TumorForecastLib.tracking.context import TrackingContext

_CHECKPOINT = "starter"
"""A case's own network knows only its own view."""

type AngleRow = dict[str, float | bool | None]


def rank_angles(context: StepContext) -> list[AngleRow]:
    """Return a row for each kV source angle, the best first.

    An evaluated rotating imager has them from its arc. Otherwise fixed views are measured and stored.
    """
    with context.lock_case():
        profile = read_angle_profile(context)
        if profile is None or not profile.is_rotating:
            _store_fixed_angles(context)
            profile = read_angle_profile(context)
    assert profile is not None
    lesion = context.lesion
    tolerance_mm = read_planning(context.directory)[1].tolerance_mm
    rows: list[AngleRow] = []
    for error in profile.rank_errors(tolerance_mm):
        view = _create_imager(context, error.source_angle_deg).views[0]
        unseen_mm = np.ptp(lesion.trajectory_mm @ view.get_ray_direction(lesion.centroid_mm))
        rows.append(
            {
                "angle_deg": error.source_angle_deg,
                "gantry_angle_deg": profile.get_gantry_angle_deg(error),
                "mean_mm": error.mean_mm,
                "p95_mm": error.p95_mm,
                "lost_percent": error.lost_percent,
                "unseen_motion_mm": float(unseen_mm),
                "is_avoided": error.is_avoided(tolerance_mm),
            }
        )
    return rows


def read_angle_profile(context: StepContext) -> angles.AngleProfile | None:
    """Return the errors along the evaluated arc, or else those of the step `angles`, if any."""
    case = context.directory
    machine = results.read_case_imager(case).rotating_view if case.is_done("imager") else None
    if machine is not None and case.is_done("evaluation"):
        rows = results.read_metrics(case)["scenarios"]["arc"]["by_angle"]
        return angles.AngleProfile.from_rows(rows, True, machine)
    if case.get_status("angles", verify=True).state != "done":
        return None
    measured_position = case.require_record("angles").settings["patient_position"]
    if measured_position != read_case_setup(case).patient_position:
        return None
    rows = json.loads(case.get_lesion_path(ANGLES).read_bytes())
    return angles.AngleProfile.from_rows(rows, False, machine)


def _store_fixed_angles(context: StepContext) -> None:
    def compute(directory: Path) -> StepOutput:
        checkpoint = context.load_checkpoint(_CHECKPOINT)
        rows = []
        for angle_deg in context.progress.iterate(angles.FIXED_SOURCE_ANGLES_DEG, "Ranking angles"):
            imager = _create_imager(context, angle_deg)
            tracking_context = TrackingContext.create(context.model, context.lesion, imager)
            tracker = create_tracker(checkpoint, tracking_context)
            rows.append(asdict(angles.measure_fixed_angle(tracker, angle_deg)))
        write_json(directory / ANGLES, rows)
        return StepOutput()

    context.directory.require_record("trajectory", verify=False)
    settings = {
        "tracker": TRACKER_REVISION,
        "checkpoint": context.compute_checkpoint_fingerprint(_CHECKPOINT),
        "patient_position": read_case_setup(context.directory).patient_position,
    }
    context.run_step("angles", settings, compute)


def _create_imager(context: StepContext, source_angle_deg: float) -> Imager:
    return create_preset_imager(
        DEFAULT_PRESET,
        context.lesion.centroid_mm,
        source_angle_deg,
        patient_position=read_case_setup(context.directory).patient_position,
    )
