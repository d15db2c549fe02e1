"""The planning report: stability across seeds, dose coverage, and proton depths."""

import time

import numpy as np
from support import proton_phantom
from support.dose_coverage import compute_coverage_percent

from TumorForecastLib import Planning
from TumorForecastLib.core.margins import IMAGE_GUIDED_STRATEGIES
from TumorForecastLib.core.settings import DEFAULT_LATENCY_S, Evaluation
from TumorForecastLib.evaluation.conclusion import compare_strategies
from TumorForecastLib.evaluation.evaluator import track_sequences
from TumorForecastLib.evaluation.metrics import summarise_errors
from TumorForecastLib.evaluation.protons import rank_proton_angles
from TumorForecastLib.evaluation.residual_motion import simulate_residual_motion
from TumorForecastLib.evaluation.scenarios import create_sequence_rng
from TumorForecastLib.evaluation.strategies import compute_strategies
from TumorForecastLib.evaluation.tracker_error import TrackerError
from TumorForecastLib.io.traces import read_trace
from TumorForecastLib.simulation.fraction_paths import (
    SIMULATED_FRACTION_COUNT,
    simulate_fraction_paths,
)
from TumorForecastLib.steps.evaluation import create_case_scenarios
from TumorForecastLib.steps.margins import RANDOM_STREAM, create_target_anatomy
from TumorForecastLib.steps.protons import compute_proton_angles

_SEEDS = (0, 1, 2, 3)
_MAX_SEQUENCE_COUNT = Evaluation().sequences


def measure_margins(harness):
    """Measure POPI's margins with the starter and one anterior view."""
    case = harness.create_popi_case("planning")
    context = case._context
    tracker = case.tracker("starter")
    sequence_count = min(harness.sequence_count, _MAX_SEQUENCE_COUNT)
    errors = [_evaluate_tracker(context, tracker, seed, sequence_count) for seed in _SEEDS]
    for title, runs in (
        (
            f"{len(_SEEDS)} seeds of {sequence_count} sequences",
            [(e, RANDOM_STREAM) for e in errors],
        ),
        ("The same, with other simulated fractions too", list(zip(errors, _SEEDS, strict=True))),
    ):
        results = [_compute_strategies(context, Planning(), *run) for run in runs]
        margins_mm = [[item.margin_mm for item in result.values()] for result in results]
        conclusions = [
            compare_strategies(result, error)[0]
            for result, error in zip(results, errors, strict=True)
        ]
        spread_mm = np.ptp(margins_mm, axis=0).max()
        harness.write_row(title, f"within {spread_mm:.2f} mm; {', '.join(conclusions)}")

    for isodose_percent in (60, 80, 95):
        planning = Planning(isodose_percent=isodose_percent)
        _write_coverage(harness, f"{isodose_percent} % isodose", context, planning, errors[0])
    for path in sorted((harness.data_directory / "traces/lung").iterdir()):
        _write_coverage(harness, path.stem, context, Planning(), errors[0], read_trace(path))

    start_s = time.process_time()
    _compute_strategies(context, Planning(), errors[0], RANDOM_STREAM)
    compute_proton_angles(context, None)
    harness.write_row("Margins and protons", f"{time.process_time() - start_s:.1f} s of CPU")


def measure_proton_depths(harness):
    for spacing_mm in (1, 2):
        phases, lesion = proton_phantom.create_phases_and_lesion(spacing_mm)
        rows = rank_proton_angles(
            phases, lesion, proton_phantom.STOPPING_POWER, "HFS", (0, 90, 180)
        )
        actual_mm = [(row.fixed_mean_mm, row.following_mean_mm, row.depth_mm) for row in rows]
        expected_mm = [proton_phantom.compute_expected_mm(row.gantry_angle_deg) for row in rows]
        fixed_mm, following_mm, depth_mm = np.abs(np.subtract(actual_mm, expected_mm)).max(0)
        harness.write_row(
            f"Proton phantom, {spacing_mm} mm voxels",
            f"change: {fixed_mm:.2f} mm fixed, {following_mm:.2f} following; depth {depth_mm:.2f}",
        )


def _evaluate_tracker(context, tracker, seed, sequence_count):
    """Score only what the margins read of an evaluation."""
    depth_axis = tracker.context.depth_axis
    scenarios = create_case_scenarios(context, Evaluation())
    metrics = {"depth_axis": depth_axis, "scenarios": {}}
    for name in ("treatment", "treatment-irregular"):
        simulate = scenarios[name](tracker.context)
        sequences = [simulate(create_sequence_rng(name, seed, n)) for n in range(sequence_count)]
        methods = {"network": summarise_errors(track_sequences(tracker, sequences), depth_axis)}
        metrics["scenarios"][name] = {"sequences": sequence_count, "methods": methods}
    return TrackerError.from_metrics(metrics, DEFAULT_LATENCY_S)


def _simulate_motions(context, planning, error, rng, trace=None):
    paths = simulate_fraction_paths(
        context.model, context.lesion, planning, trace, SIMULATED_FRACTION_COUNT, rng
    )
    return simulate_residual_motion(paths, error, DEFAULT_LATENCY_S, planning.gating_window_mm, rng)


def _compute_strategies(context, planning, error, stream, trace=None):
    rng = np.random.default_rng(stream)
    motions = _simulate_motions(context, planning, error, rng, trace)
    anatomy = create_target_anatomy(context)
    return compute_strategies(motions, error, anatomy, context.lesion.amplitude_mm, planning, rng)


def _write_coverage(harness, title, context, planning, error, trace=None):
    """Apply the margins to fractions that they were not computed from."""
    strategies = _compute_strategies(context, planning, error, RANDOM_STREAM, trace)
    motions = _simulate_motions(context, planning, error, np.random.default_rng(100), trace)
    cells = []
    for key, values in strategies.items():
        percent = compute_coverage_percent(
            motions[key],
            np.subtract(values.margin_mm, values.envelope_mm),
            planning,
            error.compute_bias_sd_mm() * (key in IMAGE_GUIDED_STRATEGIES),
            (context.lesion.trajectory_mm - context.lesion.centroid_mm) * (key == "itv"),
            patient_count=2000,
        )
        cells.append(f"{key} {percent:.0f} %")
    harness.write_row(f"Coverage, {title}", ", ".join(cells))
