"""The steps that build the motion model and the GTV's trajectory."""

from pathlib import Path

import numpy as np

from TumorForecastLib.core.breath_hold import is_breath_hold
from TumorForecastLib.io import images
from TumorForecastLib.io.tables import write_csv
from TumorForecastLib.motion import breath_hold, checks
from TumorForecastLib.motion.fields import DisplacementFields
from TumorForecastLib.motion.lesion import Lesion
from TumorForecastLib.motion.midp import build_midp, propagate_to_midp
from TumorForecastLib.motion.model import MotionModel
from TumorForecastLib.motion.registration import register_phases
from TumorForecastLib.steps.context import StepContext
from TumorForecastLib.storage import results
from TumorForecastLib.storage.schemas import ContourSummary
from TumorForecastLib.storage.writer import StepOutput


def build_registration(context: StepContext) -> None:
    """Register the phases, and store the MidP and the field from it to each phase."""

    def compute(directory: Path) -> StepOutput:
        volumes = results.read_phase_volumes(context.directory)
        phases = context.directory.read_phases()
        if is_breath_hold(phases):
            fields = breath_hold.create_residual_fields(volumes[0], context.device)
        else:
            shares = np.array([phase.time_share for phase in phases])
            fields = DisplacementFields(
                *register_phases(volumes, shares, context.device, context.progress)
            )
        midp, residuals = build_midp(volumes, fields.forward, fields.grid, context.progress)
        if is_breath_hold(phases):
            midp = volumes[0]
        images.write_volume(midp, directory / results.MIDP)
        for index, field in enumerate(fields.to_volumes()):
            images.write_volume(field, directory / results.get_field_file_name(index))
        field_checks = checks.compute_field_quality(fields, midp)
        rows = [
            {**residual, **check} for residual, check in zip(residuals, field_checks, strict=True)
        ]
        return StepOutput({"checks": rows}, checks.format_field_notes(field_checks))

    context.directory.require_record("phases", verify=False)
    context.run_step("registration", {}, compute)


def build_trajectory(context: StepContext) -> None:
    """Propagate the GTV to the MidP, and store its centroid in each phase."""

    def compute(directory: Path) -> StepOutput:
        midp, fields = context.load_registration()
        phases = context.directory.read_phases()
        mask = results.read_step_volume(context.directory, "contour", results.CONTOUR)
        phase_index = context.directory.read_summary("contour", ContourSummary)["phase"]
        centre_mm = mask.get_points_mm().mean(0)
        if phase_index is not None:
            mask, centre_mm = propagate_to_midp(mask, fields.forward[phase_index], fields.grid)
        lesion = Lesion.from_mask(mask, centre_mm, fields)
        model = MotionModel.create(midp, fields, lesion)
        images.write_volume(mask, directory / results.GTV, compress=True)
        rows = [
            (f"{phase.percent:g}", *position_mm)
            for phase, position_mm in zip(phases, lesion.trajectory_mm, strict=True)
        ]
        write_csv(directory / results.TRAJECTORY, ("phase", "x_mm", "y_mm", "z_mm"), rows)
        measurements, notes = checks.check_tumour(
            model, lesion, results.read_phase_volumes(context.directory), phases
        )
        summary = {
            **measurements,
            "centre_mm": centre_mm.tolist(),
            "amplitude_mm": lesion.amplitude_mm.tolist(),
            "gtv_ml": mask.volume_ml,
            "levels": model.cycle.levels.tolist(),
        }
        return StepOutput(summary, [breath_hold.NOTE] if is_breath_hold(phases) else notes)

    context.run_step("trajectory", {}, compute)
