"""A rotating view on recorded paths of lung tumours, with the starter. Not `ok` is a miss."""

from collections import defaultdict
from dataclasses import replace
from itertools import batched

import numpy as np
from patients import create_held_out_patients, sample_regional_variations

from TumorForecastLib.core.forecast import CHI2_95, OK
from TumorForecastLib.evaluation.evaluator import forecast_sequences
from TumorForecastLib.evaluation.metrics import TOLERANCE_MM, select_scored_frames
from TumorForecastLib.evaluation.rotating import create_fraction_simulator, get_scenario_frames
from TumorForecastLib.geometry.presets import create_preset_imager
from TumorForecastLib.io.checkpoints import resolve_checkpoint_path
from TumorForecastLib.io.traces import read_trace
from TumorForecastLib.networks.checkpoint import Checkpoint
from TumorForecastLib.simulation.sequence import SequenceConditions
from TumorForecastLib.steps.devices import select_device
from TumorForecastLib.steps.trackers import create_tracker
from TumorForecastLib.tracking.context import TrackingContext

BATCH_SIZE = 40


def read_lung_conditions(harness):
    """Return a noisy, changed day's conditions for each lung trace."""
    return [
        SequenceConditions(
            "natural", True, True, read_trace(path), sample_anatomy=sample_regional_variations
        )
        for path in sorted((harness.data_directory / "traces/lung").glob("*.txt"))
    ]


def score_frames(forecasts, time_s, truth_mm):
    """Return, for each frame after the warm-up, the `ok` flag, 3D errors and region flags."""
    is_scored = select_scored_frames(time_s, truth_mm)
    is_ok = np.array([item.status == OK for item in forecasts])
    residuals_mm = np.array([item.positions_mm for item in forecasts]) - truth_mm
    covariances_mm2 = np.array([item.covariances_mm2 for item in forecasts])
    covariances_mm2[~is_ok] = np.eye(3)
    whitened = np.linalg.solve(covariances_mm2, residuals_mm[..., None])[..., 0]
    is_inside = (residuals_mm * whitened).sum(-1) <= CHI2_95
    errors_mm = np.linalg.norm(residuals_mm, axis=-1)
    columns = (errors_mm[:, 0], errors_mm[:, 1:].mean(1), is_inside[:, 0], is_inside[:, 1:].mean(1))
    return np.column_stack([is_ok, *columns])[is_scored]


def format_scores(scores):
    table = np.concatenate(scores)
    error_mm, ade_mm, is_inside, forecast_coverage = table[table[:, 0] > 0, 1:].T
    is_within = error_mm <= TOLERANCE_MM
    return (
        f"within 2 mm {100 * is_within.sum() / len(table):.1f} %; ok {100 * len(error_mm) / len(table):.1f} %; "
        f"present {error_mm.mean():.2f} mm; ADE {ade_mm.mean():.2f} mm; region holds "
        f"{100 * is_inside.mean():.1f} % (forecasts {100 * forecast_coverage.mean():.1f}); "
        f"ok and wrong {100 * np.sum(~is_within & (is_inside == 0)) / len(table):.2f} %"
    )


def track_days(harness, context, numbers, scores):
    """Add the scores of the days `numbers` to `scores`, by scenario."""
    starter = Checkpoint.load(resolve_checkpoint_path("starter"), context.model.device)
    tracker = create_tracker(starter, context)
    simulator = create_fraction_simulator(context)
    conditions = read_lung_conditions(harness)
    for batch in batched(numbers, BATCH_SIZE):
        sequences = simulator.simulate_batch(
            [conditions[number % len(conditions)] for number in batch],
            [np.random.default_rng([8, number]) for number in batch],
            context.lesion_views,
        )
        for day, forecasts in zip(sequences, forecast_sequences(tracker, sequences), strict=True):
            for name, frames in get_scenario_frames(simulator.schedule).items():
                scores[name].append(
                    score_frames(forecasts[frames], day.time_s[frames], day.truth_mm[frames])
                )


def write_scores(harness, title, scores):
    for name, items in scores.items():
        harness.write_row(f"{title}, {name}, {len(items)} days", format_scores(items))


def measure_popi_rotation(harness):
    """A TrueBeam with its isocentre on the tumour."""
    step_context = harness.create_popi_case("popi-ap")._context
    imager = create_preset_imager("truebeam", step_context.lesion.centroid_mm)
    context = TrackingContext.create(step_context.model, step_context.lesion, imager)
    scores = defaultdict(list)
    track_days(harness, context, range(harness.sequence_count), scores)
    write_scores(harness, "POPI", scores)


def measure_half_fan(harness):
    """The panel offset by 160 mm and the isocentre 60 mm from the tumour, which leaves the panel."""
    step_context = harness.create_popi_case("popi-ap")._context
    imager = create_preset_imager(
        "truebeam", step_context.lesion.centroid_mm + np.array([60, 0, 0])
    )
    geometry = replace(imager.rotating_view.geometry, detector_offset_mm=(-160, 0))
    imager = replace(imager, rotating_view=replace(imager.rotating_view, geometry=geometry))
    context = TrackingContext.create(step_context.model, step_context.lesion, imager)
    scores = defaultdict(list)
    track_days(harness, context, range(max(harness.sequence_count // 20, 1)), scores)
    write_scores(harness, "POPI, half-fan", scores)


def measure_virtual_rotation(harness):
    """Held-out chests, with small and faint tumours among them."""
    patients = create_held_out_patients(harness.data_directory)
    count = max(harness.sequence_count // len(patients), 1)
    scores = defaultdict(list)
    for index, (patient, _) in enumerate(patients):
        model, lesion = patient.create_model(select_device(harness.device))
        imager = create_preset_imager("truebeam", lesion.centroid_mm)
        numbers = range(index * count, (index + 1) * count)
        track_days(harness, TrackingContext.create(model, lesion, imager), numbers, scores)
        own_scores = {name: items[-count:] for name, items in scores.items()}
        write_scores(harness, f"Virtual patient {index + 1}", own_scores)
    write_scores(harness, "Virtual patients", scores)
