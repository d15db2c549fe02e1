"""The scenarios of a rotating view: `cbct`, and the `arc` that follows it on the same day."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import batched

import numpy as np

from TumorForecastLib.core.metrics import SECTOR_DEG, AngleMetrics, ScenarioMetrics
from TumorForecastLib.core.volume import Array
from TumorForecastLib.evaluation.evaluator import BATCH_SIZE, Evaluator, Trial, forecast_sequences
from TumorForecastLib.evaluation.metrics import SequenceErrors, select_scored_frames
from TumorForecastLib.evaluation.scenarios import create_sequence_rng
from TumorForecastLib.io.traces import Trace
from TumorForecastLib.simulation.rotating import FractionSchedule, FractionSimulator
from TumorForecastLib.simulation.sequence import SequenceConditions, SimulatedSequence
from TumorForecastLib.tracking.context import TrackingContext

_MAX_FRAME_RATE_HZ = 5.0
"""A faster imager is evaluated at this rate, which bounds the cost and does not flatter it."""
_CBCT_START_S = 12.0
"""Scoring starts 3 s later, after the first quarter turn."""


def create_fraction_simulator(context: TrackingContext) -> FractionSimulator:
    imager = context.imager
    assert imager.rotating_view is not None
    frame_rate_hz = min(imager.frame_rate_hz, _MAX_FRAME_RATE_HZ)
    return FractionSimulator(context.model, context.lesion, imager.rotating_view, frame_rate_hz)


def get_scenario_frames(schedule: FractionSchedule) -> dict[str, slice]:
    """Return the frames of each scenario, with those of its warm-up."""
    arc_start = int(schedule.is_arc.argmax())
    cbct_start = int(np.searchsorted(schedule.time_s, _CBCT_START_S - 1e-6))
    return {"cbct": slice(cbct_start, arc_start), "arc": slice(arc_start, None)}


def score_rotations(
    evaluator: Evaluator, sequence_count: int, trace: Trace | None
) -> dict[str, ScenarioMetrics]:
    """Score every method on treatment days with a noisy detector, breathing as `trace` or naturally."""
    conditions = SequenceConditions("natural", is_treatment_day=True, is_noisy=True, trace=trace)
    simulator = create_fraction_simulator(evaluator.tracker.context)
    scenario_frames = get_scenario_frames(simulator.schedule)
    trials: dict[str, list[Trial]] = defaultdict(list)
    for numbers in batched(range(sequence_count), BATCH_SIZE):
        sequences = {
            context: simulator.simulate_batch(
                [conditions] * len(numbers),
                [create_sequence_rng("cbct", evaluator.seed, number) for number in numbers],
                context.lesion_views,
                evaluator.progress,
            )
            for context in {tracker.context for tracker in evaluator.trackers.values()}
        }
        forecasts = {
            method: forecast_sequences(tracker, sequences[tracker.context], evaluator.progress)
            for method, tracker in evaluator.trackers.items()
        }
        for index, day in enumerate(sequences[evaluator.tracker.context]):
            for name, frames in scenario_frames.items():
                no_images = day.images.new_empty(0)
                part = SimulatedSequence(
                    day.time_s[frames], no_images, day.truth_mm[frames], day.baseline_shift_mm
                )
                errors = {
                    method: SequenceErrors.from_forecasts(items[index][frames], part.truth_mm)
                    for method, items in forecasts.items()
                }
                trials[name].append(evaluator.complete_trial(part, errors))
    scenarios = {}
    for name, frames in scenario_frames.items():
        first = trials[name][0][0]
        is_scored = select_scored_frames(first.time_s, first.truth_mm)
        scenarios[name] = evaluator.summarise_trials(trials[name])
        scenarios[name]["by_angle"] = summarise_by_angle(
            simulator.schedule.source_angles_deg[frames][is_scored],
            [errors["network"] for _, errors in trials[name]],
        )
    return scenarios


def summarise_by_angle(
    source_angles_deg: Array, sequences: Sequence[SequenceErrors]
) -> list[AngleMetrics]:
    """Summarise the present position of `sequences`, whose frames are at `source_angles_deg`."""
    errors_mm = np.linalg.norm([item.residuals_mm[:, 0] for item in sequences], axis=-1)
    is_lost = np.array([item.is_lost for item in sequences])
    centres_deg = np.floor(source_angles_deg / SECTOR_DEG + 0.5) * SECTOR_DEG % 360
    sectors = []
    for centre_deg in np.unique(centres_deg).tolist():
        is_in_sector = centres_deg == centre_deg
        found_mm = errors_mm[is_in_sector & ~is_lost]
        sectors.append(
            AngleMetrics(
                source_angle_deg=centre_deg,
                mean_mm=round(float(found_mm.mean()), 4) if len(found_mm) else None,
                p95_mm=round(float(np.percentile(found_mm, 95)), 4) if len(found_mm) else None,
                lost_percent=round(100 * float(is_lost[:, is_in_sector].mean()), 4),
            )
        )
    return sectors
