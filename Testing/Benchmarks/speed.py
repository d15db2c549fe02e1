"""Speed benchmarks."""

import io
import subprocess
import tarfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import numpy as np
import scans
import SimpleITK as sitk
import torch
from harness import REPOSITORY, measure_call_s
from support import dicom

from TumorForecastLib import Case, ImagerChoice, Simulation, Training
from TumorForecastLib.geometry.imager import Imager
from TumorForecastLib.geometry.presets import create_preset_imager
from TumorForecastLib.imaging.crop import create_lesion_crop
from TumorForecastLib.imaging.exact import ExactProjector, StaticProjector
from TumorForecastLib.io.ct4d.scan import find_scan
from TumorForecastLib.io.imagers import write_imager
from TumorForecastLib.io.projections.recording import open_recording, write_stack
from TumorForecastLib.motion.states import DeformationStates
from TumorForecastLib.motion.threads import map_in_threads, set_torch_threads
from TumorForecastLib.networks.compact import CompactNetwork
from TumorForecastLib.simulation import breathing
from TumorForecastLib.simulation.variation import sample_treatment_variations
from TumorForecastLib.storage import results
from TumorForecastLib.training.frame_dataset import FrameDataset

RELEASE_COMMIT = "85e4d44"


def _time_command(harness, title, *arguments):
    cost = harness.run_command(*arguments)
    harness.write_row(title, f"{cost.wall_s:.2f} s, {cost.memory_gb:.2f} GB")


def measure_commands(harness):
    """Whole commands, from nothing."""
    _time_command(harness, "`--help`", "--help")
    _measure_clinical_commands(harness, "")


def measure_release_commands(harness):
    """The clinical-size commands of `RELEASE_COMMIT`, with the same libraries."""
    directory = harness.reset_directory("release")
    archive = subprocess.check_output(["git", "archive", RELEASE_COMMIT], cwd=REPOSITORY)
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(directory, filter="data")
    _measure_clinical_commands(replace(harness, source_directory=directory), f"{RELEASE_COMMIT}: ")


def _measure_clinical_commands(harness, prefix):
    scan, case = scans.create_clinical_scan(harness), harness.reset_directory("clinical-run")
    _time_command(harness, f"{prefix}`run`", "run", *scan.cli_arguments, "--out", case)
    quick, frames = harness.reset_directory("clinical-starter"), case / "drr/view1.nrrd"
    model = harness.run_command("model", *scan.cli_arguments, "--out", quick)
    forecast = harness.run_command(
        "forecast", quick, frames, "--checkpoint", "starter", "--out", quick / "out.csv"
    )
    harness.write_row(
        f"{prefix}`model`, then `forecast` with the starter",
        f"{model.wall_s:.1f} s ({model.cpu_s:.0f} s of CPU) + {forecast.wall_s:.1f} s",
    )
    _time_command(harness, f"{prefix}`simulate`", "simulate", quick)
    _time_command(harness, f"{prefix}`evaluate`, one sequence", "evaluate", case, "--sequences", 1)


def measure_concurrent_demos(harness):
    def run_demo(name):
        return harness.run_command("demo", "--out", harness.reset_directory(name)).wall_s

    single_s = run_demo("demo")
    with ThreadPoolExecutor(2) as pool:
        pair_s = max(pool.map(run_demo, ("demo", "second-demo")))
    harness.write_row("`demo`: one; two at once", f"{single_s:.0f} s; {pair_s:.0f} s")


def _load_contexts(harness):
    yield "POPI", harness.create_popi_case("popi-ap")._context
    harness.run_command(
        "model",
        *scans.create_clinical_scan(harness).cli_arguments,
        "--out",
        harness.work_directory / "clinical-model",
    )
    yield "clinical size", Case(harness.work_directory / "clinical-model", harness.device)._context


def _create_crop(lesion):
    return create_lesion_crop(lesion, create_preset_imager("ap", lesion.centroid_mm).views[0])


def measure_frame_rendering(harness):
    """Training frames with their labels, set-up included."""
    for name, context in _load_contexts(harness):
        model, lesion = context.model, context.lesion
        render = partial(
            FrameDataset.render,
            model,
            lesion,
            _create_crop(lesion),
            10_000,
            np.random.default_rng(0),
        )
        harness.write_row(
            f"Training frames, {name}", f"{10_000 / measure_call_s(render, 3):.0f} a second"
        )


def compare_nanodrr(harness):
    """Our static and moving frames against its static one, with the fewest samples that are as accurate."""
    from support.reference_projector import create_nanodrr_projector

    for name, context in _load_contexts(harness):
        model, lesion = context.model, context.lesion
        view, time_s = _create_crop(lesion).view, np.arange(100) / 5
        project_reference = create_nanodrr_projector(model.midp, view)
        truth = project_reference(4000)

        def error(image, truth=truth):
            """Less its mean, which a detector's gain would hide."""
            return float((image.cpu() - truth).std() / (truth.max() - truth.min()))

        project = StaticProjector(model.midp, view, model.device).project_shifted
        ours = error(project(np.zeros((1, 3)))[0])
        shifts_mm = np.zeros((50, 2, 3))
        unmoved_ms = 10 * measure_call_s(partial(map_in_threads, project, shifts_mm), 3)
        samples = next(n for n in range(40, 4000, 10) if error(project_reference(n)) <= ours)
        rng = np.random.default_rng(0)
        level = breathing.generate_natural_signal(rng, 1, time_s)[0]
        states = DeformationStates.from_signal(
            model, level, time_s, sample_treatment_variations(rng, 1)
        )
        moving_ms = 10 * measure_call_s(partial(ExactProjector(model, lesion, view), states), 3)
        static_ms = min(
            1000 * measure_call_s(partial(project_reference, samples, n), 15) / n for n in (1, 2, 8)
        )
        harness.write_row(
            f"Exact DRR, {name}, at {100 * ours:.2f} % RMS",
            f"ours, static: {unmoved_ms:.2f} ms; moving: {moving_ms:.2f} ms; "
            f"nanodrr, static, {samples} samples: {static_ms:.2f} ms",
        )


def measure_tracker_latency(harness):
    """`Tracker.update` on whole frames, with a full history."""
    for name, imager in (("one 256 x 192 view", "ap"), ("two 1024 x 768 views", "orthogonal")):
        case = harness.create_popi_case("popi-tracking", imager)
        if imager == "orthogonal":
            centre_mm = results.read_centre_mm(case.folder)
            views = [create_preset_imager("kv", centre_mm, angle).views[0] for angle in (0, 90)]
            write_imager(Imager(tuple(views)), imager := harness.work_directory / "two-kv.json")
        stacks = case.simulate(ImagerChoice(imager), Simulation(frames=40, detector="noisy"))
        recording, tracker = (
            open_recording(stacks, results.read_case_imager(case.folder)),
            case.tracker("starter"),
        )
        frame_sets = [
            [np.array(f.pixels, np.uint16) for f in recording.read_frames(k)] for k in range(40)
        ]
        times_ms = [
            1000 * measure_call_s(partial(tracker.update, frame_sets[k % 40], k / 5))
            for k in range(1000)
        ]
        _write_latency(harness, f"One update, {name}", times_ms)

    network = CompactNetwork().eval()
    images = torch.rand(1, 64, 64), torch.rand(1, 2, 64, 64)
    path = torch.rand(1, 64, 3), torch.rand(1, 3), torch.rand(1, 4), torch.rand(1)

    def both():
        return network.locator(*images), network.predictor(*path)

    with torch.inference_mode(), set_torch_threads(1):
        _write_latency(
            harness, "The two networks alone", [1000 * measure_call_s(both) for _ in range(3000)]
        )


def _write_latency(harness, title, times_ms):
    median, worst = np.percentile(times_ms, [50, 99])
    harness.write_row(title, f"median {median:.2f} ms, 99th percentile {worst:.2f} ms")


def measure_scan_reading(harness):
    """Large folders."""
    scan, export = scans.create_clinical_scan(harness), harness.work_directory / "export-1500"
    if not export.exists():
        array = np.zeros((150, 512, 512), np.int16)
        for k in range(10):
            dicom.write_series(export / str(k), array, SeriesDescription=f"{10 * k}%")
    _time_command(harness, "`inspect`, 1,500 files", "inspect", export)
    _time_command(harness, "`inspect`, POPI", "inspect", harness.popi_directory)
    _time_command(harness, "`inspect`, one file", "inspect", next(export.glob("0/*")))
    many = harness.work_directory / "export-15000"
    if not many.exists():
        array = np.zeros((1500, 16, 16), np.int16)
        for k in range(10):
            dicom.write_series(many / str(k), array, SeriesDescription=f"{10 * k}%")
    _time_command(harness, "`inspect`, 15,000 files", "inspect", many)

    def with_simpleitk():
        for folder in (scan.directory / "dicom").iterdir():
            sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(folder)))

    def with_ours():
        find_scan([scan.directory / "dicom"]).load()

    timings_s = [[measure_call_s(read) for read in (with_ours, with_simpleitk)] for _ in range(9)]
    ours_s, theirs_s = np.median(timings_s, axis=0)
    harness.write_row(
        "Sorting and loading 1,300 slices", f"{ours_s:.2f} s; SimpleITK {theirs_s:.2f} s"
    )


def measure_long_recordings(harness):
    """Long recordings."""
    case = harness.create_popi_case("popi-tracking")
    case.train(Training(steps=0))
    drrs = open_recording(
        case.folder.list_files("drr", ".nrrd"), results.read_case_imager(case.folder)
    )
    loop = np.array([drrs.read_frames(k)[0].pixels for k in range(40)], np.uint16)
    for count in (1800, 18_000):
        stack = harness.work_directory / "long.nrrd"
        write_stack(loop[np.arange(count) % 40], np.arange(count) / 5, np.ones(2), stack)
        arguments = (
            "forecast",
            case.folder.path,
            stack,
            "--out",
            harness.work_directory / "long.csv",
        )
        _time_command(harness, f"`forecast`, {count:,} frames", *arguments)
        stack.unlink()
