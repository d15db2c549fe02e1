"""`fraction` on simulated treatment days of POPI, and `locate` on real frames of a head phantom."""

import json
import os
from dataclasses import dataclass, replace

import numpy as np
import scans
import torch

from TumorForecastLib import Case, ImagerChoice, Review, Simulation
from TumorForecastLib.core.volume import Volume
from TumorForecastLib.geometry.expansion import compute_voxel_centres_mm
from TumorForecastLib.io import images
from TumorForecastLib.io.projections.recording import write_stack
from TumorForecastLib.io.tables import write_csv
from TumorForecastLib.io.traces import read_trace
from TumorForecastLib.simulation.rotating import FractionSchedule, render_rotating_frames
from TumorForecastLib.simulation.sequence import SequenceConditions, SequenceSimulator
from TumorForecastLib.simulation.traces import extend_trace

FRAME_RATE_HZ = 5
PANEL_MM = 240
BINNED_SIZE = 104
FULL_SIZE = 624
"""The same panel at a linac's 0.38 mm pixels."""
SOURCE_ANGLES_DEG = {"two views": (0, 90), "rotating": ("rotating",)}
DRIFT_MM = np.array([1.0, 2.0, -6.0])
"""Over the beam-on time."""
MARGIN_SLACK_MM = 3.0

# The head phantom.
ISOCENTRE_MM = (3.3, -21.1, -15.5)
COUCH_SHIFT_MM = np.array([-2.0, -3.0, 1.0])
TARGET_OFFSETS_MM = ((0, 0, 0), (20, 0, 0), (-20, 10, 10), (0, -25, -15), (10, 25, -20))
"""The phantom has no tumour, so the targets are spheres at these offsets from the isocentre."""
TARGET_RADIUS_MM = 12


@dataclass(frozen=True)
class SimulatedFraction:
    counts: np.ndarray
    """(views, frames, rows, columns)."""
    time_s: np.ndarray
    source_angles_deg: np.ndarray | None
    is_beam_on: np.ndarray
    offsets_mm: np.ndarray
    """The true centroid less the planned one."""
    size_ratio: float


def set_imager(case, kind, size=BINNED_SIZE):
    views = [
        {"name": f"kV {angle}", "size": [size, size], "pixel_mm": PANEL_MM / size}
        | {"sad_mm": 1000, "sid_mm": 1500, "source_angle_deg": angle}
        for angle in SOURCE_ANGLES_DEG[kind]
    ]
    isocentre_mm = case.list_lesions()[0].centroid_mm.tolist()
    path = case.folder.path.with_suffix(".json")
    path.write_text(
        json.dumps({"frame_rate_hz": FRAME_RATE_HZ, "isocentre_mm": isocentre_mm, "views": views})
    )
    case.simulate(ImagerChoice(path), Simulation(frames=2))


def simulate_fraction(case, trace, rng):
    """Simulate a CBCT and an arc, or 60 s of fixed views, with a drift while the beam is on."""
    context = case.tracker("starter").context
    model, lesion, imager = context.model, context.lesion, context.imager
    time_s = np.arange(60 * FRAME_RATE_HZ) / FRAME_RATE_HZ
    angles_deg, is_beam_on = None, time_s >= 10
    if imager.is_rotating:
        schedule = FractionSchedule.create(FRAME_RATE_HZ)
        time_s, angles_deg, is_beam_on = (
            schedule.time_s,
            schedule.source_angles_deg,
            schedule.is_arc,
        )
    simulator = SequenceSimulator(
        model, lesion, () if imager.is_rotating else imager.views, FRAME_RATE_HZ
    )
    conditions = SequenceConditions("natural", True, True, extend_trace(trace, time_s[-1] + 1))
    states = simulator.sample_states(conditions, time_s, rng)
    drift_mm = np.cumsum(is_beam_on)[:, None] / is_beam_on.sum() * DRIFT_MM
    variations = replace(states.variations, shift_mm=states.variations.shift_mm + drift_mm)
    states = replace(states, variations=variations)
    detector = conditions.sample_detector(rng)
    if imager.is_rotating:
        arguments = (imager.rotating_view, angles_deg, states, detector, rng)
        stacks = [torch.stack(list(render_rotating_frames(model, lesion, *arguments)))]
    else:
        stacks = [
            torch.cat(list(simulator.render_batches(index, states, detector, rng, 16)))
            for index in range(len(imager.views))
        ]
    counts = (-torch.stack(stacks)).exp().cpu().numpy()
    offsets_mm = simulator.compute_path_mm(states) - lesion.centroid_mm
    size_ratio = float(variations.shape[0, 0, 0])
    return SimulatedFraction(counts, time_s, angles_deg, is_beam_on, offsets_mm, size_ratio)


def write_fraction(fraction, directory):
    """Return the stacks and the table of times."""
    directory.mkdir(parents=True, exist_ok=True)
    paths = [directory / f"view{index}.nrrd" for index in range(len(fraction.counts))]
    for path, counts in zip(paths, fraction.counts, strict=True):
        write_stack(counts, fraction.time_s, np.ones(2), path, fraction.source_angles_deg)
    rows = zip(fraction.time_s, fraction.is_beam_on.astype(int), strict=True)
    write_csv(directory / "times.csv", ("time_s", "beam_on"), rows)
    return paths, directory / "times.csv"


def score_fraction(case, fraction, name, directory):
    """Record `fraction` with a margin that holds its first breaths, and compare with the truth."""
    true_mm = fraction.offsets_mm
    margin_mm = np.percentile(np.abs(true_mm[:100]), 95, axis=0).round() + MARGIN_SLACK_MM
    paths, times = write_fraction(fraction, directory)
    (lesion,) = case.fraction(
        paths, name, Review(margin_mm=margin_mm), "starter", times=times
    ).lesions
    is_inside = np.linalg.norm(true_mm / margin_mm, axis=1) <= 1
    amplitude_mm = np.ptp(np.percentile(true_mm[:, 2], [5, 95]))
    return (
        f"shift error {np.linalg.norm(lesion.baseline_shift_mm - true_mm.mean(0)):.2f} mm; "
        f"SI amplitude {lesion.amplitude_mm[2]:.2f} for {amplitude_mm:.2f} mm; "
        f"inside {lesion.coverage.inside_percent:.1f} for "
        f"{100 * is_inside[fraction.is_beam_on].mean():.1f} %; "
        f"lost {lesion.coverage.lost_percent:.1f} %; "
        f"diameter {lesion.size_ratio:.2f} for {fraction.size_ratio:.2f}"
    )


def measure_fraction_accuracy(harness):
    case = harness.create_popi_case(harness.reset_directory("fraction-case").name)
    score_lung_traces(harness, "POPI", case)


def measure_clinical_fraction_accuracy(harness):
    """The same days on a CT of clinical resolution, with a real tumour and analytic breathing."""
    directory = harness.reset_directory("fraction-case")
    scan = scans.create_clinical_scan(harness)
    harness.run_command("model", *scan.cli_arguments, "--out", directory)
    score_lung_traces(harness, "clinical size", Case(directory, harness.device))


def score_lung_traces(harness, title, case):
    directory = harness.reset_directory("fraction-frames")
    for kind in SOURCE_ANGLES_DEG:
        set_imager(case, kind)
        for number, path in enumerate(sorted((harness.data_directory / "traces/lung").iterdir())):
            rng = np.random.default_rng([5, number])
            fraction = simulate_fraction(case, read_trace(path), rng)
            result = score_fraction(case, fraction, f"{kind} {number}", directory)
            harness.write_row(f"Fraction, {title}, {kind}, {path.stem}", result)


def measure_fraction_time(harness):
    """Time five rotating recordings of 600 frames as one fraction, at full resolution."""
    directory = harness.reset_directory("fraction-frames")
    case = harness.create_popi_case(harness.reset_directory("fraction-case").name)
    set_imager(case, "rotating")
    trace = read_trace(harness.data_directory / "traces/liver/1.Mean_motion_1_092.txt")
    fraction = simulate_fraction(case, trace, np.random.default_rng(0))
    time_command(harness, case, fraction, directory)


def time_command(harness, case, fraction, directory):
    binned = torch.from_numpy(fraction.counts[:, :600] / fraction.counts.max() * 30_000)
    counts = np.empty((1, 600, FULL_SIZE, FULL_SIZE), np.uint16)
    for index, frame in enumerate(binned[0]):
        counts[0, index] = torch.nn.functional.interpolate(
            frame[None, None], (FULL_SIZE, FULL_SIZE), mode="bilinear"
        )[0, 0].numpy()
    directory.mkdir(parents=True, exist_ok=True)
    paths = [directory / f"part{index}.nrrd" for index in range(5)]
    write_stack(
        counts[0], fraction.time_s[:600], np.ones(2), paths[0], fraction.source_angles_deg[:600]
    )
    for path in paths[1:]:
        os.link(paths[0], path)
    time_s = np.add.outer(300 * np.arange(5), fraction.time_s[:600]).reshape(-1, 1)
    write_csv(directory / "times.csv", ["time_s"], time_s)
    set_imager(case, "rotating", FULL_SIZE)
    options = ("--times", directory / "times.csv", "--checkpoint", "starter", "--name", "timed")
    usage = harness.run_command("fraction", case.folder.path, *paths, *options)
    harness.write_row(
        "Fraction of 3,000 rotating frames",
        f"{usage.wall_s:.0f} s, {usage.cpu_s:.0f} s of CPU, {usage.memory_gb:.1f} GB",
    )


def measure_located_couch_shift(harness):
    """Run `run --breath-hold` and `locate` on the head phantom's files as they were saved."""
    directory = harness.data_directory / "linac/head-phantom"
    grid = images.read_volume(directory / "ct.nrrd").grid
    case_directory = harness.reset_directory("head-phantom")
    mask_path = harness.work_directory / "head-target.nrrd"
    for number, offset_mm in enumerate(TARGET_OFFSETS_MM):
        centre_mm = np.add(ISOCENTRE_MM, offset_mm)
        distances_mm = np.linalg.norm(compute_voxel_centres_mm(grid) - centre_mm, axis=-1)
        images.write_volume(
            Volume((distances_mm < TARGET_RADIUS_MM).astype(np.uint8), grid), mask_path
        )
        case = Case(case_directory, harness.device)
        if number:
            case.model(gtv=mask_path)
        else:
            harness.run_command(
                *("run", directory / "ct.nrrd", "--breath-hold", "--gtv", mask_path),
                *("--isocentre={},{},{}".format(*ISOCENTRE_MM), "--out", case_directory),
                *("--steps", 0, "--sequences", 1),
            )
        before, after = (
            case.locate(
                [directory / f"{series}_{view}.dcm" for view in ("ap", "lateral")], "starter"
            )[0]
            for series in ("baseline", "shifted")
        )
        result = f"{before.reason or before.status}, {after.reason or after.status}"
        if before.shift_mm and after.shift_mm:
            shift_mm = np.subtract(after.shift_mm, before.shift_mm)
            error_mm = np.linalg.norm(shift_mm - COUCH_SHIFT_MM)
            result += f"; shift {shift_mm.round(2).tolist()}; error {error_mm:.2f} mm"
            result += f"; {np.linalg.norm(before.shift_mm):.1f} mm from the plan before it"
        harness.write_row(f"`locate` on the head phantom, target at {offset_mm}", result)
