"""The margins of a case's lesions, from its motion model and its evaluation."""

import numpy as np

from TumorForecastLib import __version__
from TumorForecastLib.core.errors import InputError
from TumorForecastLib.core.margins import CaseMargins, LesionMargins
from TumorForecastLib.core.planning import PLANNING_FIELDS, Planning
from TumorForecastLib.core.settings import TraceFile
from TumorForecastLib.core.volume import Volume
from TumorForecastLib.evaluation.conclusion import compare_strategies, select_reference
from TumorForecastLib.evaluation.ptv import TargetAnatomy
from TumorForecastLib.evaluation.residual_motion import simulate_residual_motion
from TumorForecastLib.evaluation.strategies import compute_strategies
from TumorForecastLib.evaluation.tracker_error import TrackerError
from TumorForecastLib.io.traces import Trace
from TumorForecastLib.motion.midp import compute_itv
from TumorForecastLib.simulation.fraction_paths import (
    SIMULATED_FRACTION_COUNT,
    simulate_fraction_paths,
)
from TumorForecastLib.steps.context import StepContext, compute_input_fingerprint
from TumorForecastLib.steps.simulation import open_trace
from TumorForecastLib.storage import results
from TumorForecastLib.storage.planning import read_margins, read_planning
from TumorForecastLib.storage.schemas import ContourSummary

RANDOM_STREAM = 4
"""It does not depend on the case's seed, so that equal inputs give equal margins."""


def get_margins(context: StepContext) -> CaseMargins:
    """Return the margins of the current report, or else compute them with the stored settings."""
    context.writer.recover_interrupted_commit()
    return read_margins(context.directory) or compute_margins(
        context, *read_planning(context.directory)
    )


def compute_margins(context: StepContext, latency_s: float, planning: Planning) -> CaseMargins:
    settings = {name: getattr(planning, name) for name in PLANNING_FIELDS}
    lesions = [
        compute_lesion_margins(item, latency_s, planning, np.random.default_rng(RANDOM_STREAM))
        for item in context.select_lesion(None).split_by_lesion().values()
    ]
    return CaseMargins(__version__, {"latency_s": latency_s} | settings, tuple(lesions))


def compute_lesion_margins(
    context: StepContext, latency_s: float, planning: Planning, rng: np.random.Generator
) -> LesionMargins:
    """Without an evaluation, the strategies that need the tracker are left out."""
    lesion = context.lesion
    tracker = None
    trace = None
    notes = []
    if context.directory.is_done("evaluation"):
        tracker = TrackerError.from_metrics(results.read_metrics(context.directory), latency_s)
        try:
            trace = _open_evaluated_trace(context)
        except InputError as error:
            notes.append(f"{error} The margins use synthetic breathing instead.")
        if tracker.is_upper_bound:
            notes.append(
                "The margins for gating and tracking are upper bounds. This evaluation is from an "
                "earlier version, which did not separate an oblique view's error in depth from "
                "the rest. For exact margins, evaluate the case again."
            )
    paths = simulate_fraction_paths(
        context.model, lesion, planning, trace, SIMULATED_FRACTION_COUNT, rng
    )
    motions = simulate_residual_motion(paths, tracker, latency_s, planning.gating_window_mm, rng)
    anatomy = create_target_anatomy(context)
    strategies = compute_strategies(motions, tracker, anatomy, lesion.amplitude_mm, planning, rng)
    synthetic_breathing = "holds at assumed levels" if paths.is_breath_hold else "natural breathing"
    return LesionMargins(
        lesion.name,
        *compare_strategies(strategies, tracker),
        select_reference(strategies),
        strategies,
        round(lesion.mask.volume_ml, 2),
        "a recorded trace" if trace else synthetic_breathing,
        tuple(notes),
    )


def create_target_anatomy(context: StepContext) -> TargetAnatomy:
    """The ITV is the GTV's envelope over all phases, including the contour as it was drawn."""
    fields = context.model.fields
    itv = compute_itv(context.lesion.mask, fields.inverse, fields.grid)
    if context.directory.read_summary("contour", ContourSummary)["phase"] is not None:
        contour = results.read_step_volume(context.directory, "contour", results.CONTOUR)
        itv = Volume(np.maximum(itv.array, contour.array), itv.grid)
    return TargetAnatomy(context.model.midp, context.lesion.mask, itv)


def _open_evaluated_trace(context: StepContext) -> Trace | None:
    settings = context.directory.require_record("evaluation", verify=False).settings
    if not settings.get("trace"):
        return None
    trace_file = TraceFile(**settings["trace"])
    if compute_input_fingerprint(trace_file.path) != settings.get("contents"):
        raise InputError("The breathing trace of the evaluation was moved or changed.")
    return open_trace(trace_file)
