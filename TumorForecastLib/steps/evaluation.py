"""The step that scores the network and the baselines in every scenario."""

import math
from dataclasses import asdict
from functools import partial
from pathlib import Path

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from TumorForecastLib.core.errors import InputError
from TumorForecastLib.core.forecast import HORIZONS_S
from TumorForecastLib.core.metrics import CaseMetrics
from TumorForecastLib.core.settings import Evaluation
from TumorForecastLib.evaluation.evaluator import Evaluator
from TumorForecastLib.evaluation.rotating import score_rotations
from TumorForecastLib.evaluation.scenarios import AcquiredScan, Scenario, create_scenarios
from TumorForecastLib.io.files import write_json
from TumorForecastLib.reporting.summaries import format_baseline_wins
from TumorForecastLib.steps.context import CheckpointChoice, StepContext, compute_input_fingerprint
from TumorForecastLib.steps.simulation import open_trace
from TumorForecastLib.steps.trackers import TRACKER_REVISION
from TumorForecastLib.storage import results
from TumorForecastLib.storage.schemas import TrajectorySummary
from TumorForecastLib.storage.writer import StepOutput
from TumorForecastLib.tracking.tracker import Tracker

_MAX_STRESS_SEQUENCE_COUNT = 10


def create_case_scenarios(
    context: StepContext, settings: Evaluation, treatment: StepContext | None = None
) -> dict[str, Scenario]:
    """Return the scenarios by name. `treatment`, the case of a second 4DCT, adds `repeat`."""
    scan = AcquiredScan(
        partial(results.read_phase_volumes, context.directory),
        np.array([phase.time_share for phase in context.directory.read_phases()]),
        np.array(context.directory.read_summary("trajectory", TrajectorySummary)["measured_mm"]),
    )
    treatment_model = (treatment.model, treatment.lesion) if treatment else None
    scenarios = create_scenarios(settings, open_trace(settings.trace), scan, treatment_model)
    if context.model.cycle.is_breath_hold:
        del scenarios["measured"]  # its phases were not acquired
    return scenarios


def match_treatment_lesions(context: StepContext, treatment: StepContext) -> dict[str, StepContext]:
    """Return the context on the second 4DCT of each lesion of `context.split_by_lesion()`.

    Lesions are paired by their positions relative to each other, because the order of a split
    mask follows the volumes, which change.
    """
    planned = context.split_by_lesion()
    repeated = list(treatment.split_by_lesion().values())
    if len(repeated) != len(planned):
        raise InputError(
            f"`treatment_gtv` has {len(repeated)} lesion(s). Expected {len(planned)}, one for each "
            "lesion that is evaluated."
        )
    planned_mm, repeated_mm = (
        np.array([results.read_centre_mm(item.directory) for item in contexts])
        for contexts in (planned.values(), repeated)
    )
    # A sum of squared distances has the same minimum under any offset between the scans.
    _, indices = linear_sum_assignment(cdist(planned_mm, repeated_mm, "sqeuclidean"))
    return {name: repeated[index] for name, index in zip(planned, indices, strict=True)}


def evaluate_network(
    context: StepContext,
    tracker: Tracker,
    checkpoint: CheckpointChoice,
    settings: Evaluation,
    treatment: StepContext | None,
) -> None:
    """Store `metrics.json` for `tracker`, which was created from `checkpoint`."""

    def compute(directory: Path) -> StepOutput:
        trace = open_trace(settings.trace)
        metadata = context.load_checkpoint(checkpoint).metadata
        evaluator = Evaluator(tracker, context.seed, context.progress)
        stress_sequence_count = min(math.ceil(settings.sequences / 4), _MAX_STRESS_SEQUENCE_COUNT)
        is_rotating = tracker.context.imager.is_rotating
        if is_rotating:
            scenarios = score_rotations(evaluator, settings.sequences, trace)
        else:
            scenarios = {
                name: evaluator.score_scenario(name, scenario, settings.sequences)
                for name, scenario in create_case_scenarios(context, settings, treatment).items()
            }
        metrics: CaseMetrics = {
            "network": metadata.format_description(),
            "saw_this_scan": context.scan_id in metadata.scan_ids,
            "horizons_s": HORIZONS_S.tolist(),
            "depth_axis": tracker.context.depth_axis.round(6).tolist(),
            "crops": [list(crop.box) for crop in tracker.context.crops],
            "detector": "noisy" if is_rotating else settings.detector,
            "breathing": "a recorded trace" if trace else "natural breathing",
            "seed": context.seed,
            "scenarios": scenarios,
            "stress": {} if is_rotating else evaluator.run_stress_tests(stress_sequence_count),
        }
        write_json(directory / results.METRICS, metrics)
        return StepOutput(notes=[*(trace.notes if trace else ()), *format_baseline_wins(metrics)])

    step_settings = asdict(settings) | {
        "tracker": TRACKER_REVISION,
        "seed": context.seed,
        "checkpoint": context.compute_checkpoint_fingerprint(checkpoint),
        "contents": compute_input_fingerprint(settings.trace.path) if settings.trace else None,
        "treatment": treatment
        and [treatment.scan_id, treatment.directory.require_record("trajectory").files],
    }
    context.run_step("evaluation", step_settings, compute)
