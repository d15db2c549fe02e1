"""The motion model's error, time and memory, including file input and output."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import scans
import torch
from harness import POPI_GTV, measure_process
from support.landmarks import compute_landmark_errors_mm, read_popi_landmarks

from TumorForecastLib.io import images
from TumorForecastLib.motion.fields import DisplacementFields
from TumorForecastLib.storage import results
from TumorForecastLib.storage.case_directory import CaseDirectory

_PEER_REQUIREMENTS = {
    "OpenTPS": ("python3.12", "opentps-core==3.0.1", "matplotlib", "SimpleITK"),
    "greedy": ("python3.12", "picsl-greedy==1.4.0.3", "SimpleITK"),
    "elastix": (sys.executable, "itk-elastix"),
}


def _write_error_row(harness, title, directory, points_mm, reference_index, usage):
    volumes = [images.read_volume(path) for path in sorted((directory / "fields").glob("*.nrrd"))]
    errors_mm = compute_landmark_errors_mm(
        DisplacementFields.from_volumes(volumes, torch.device("cpu")), points_mm, reference_index
    )
    harness.write_row(
        title,
        f"mean {errors_mm.mean():.3f} mm, 95th percentile {np.percentile(errors_mm, 95):.2f} mm; "
        f"{usage.wall_s:.1f} s, {usage.cpu_s:.0f} CPU s, {usage.memory_gb:.2f} GB",
    )


def _build_model(harness, name, *arguments):
    directory = harness.reset_directory(f"{name}-model")
    return directory, harness.run_command("model", *arguments, "--out", directory)


def measure_landmark_error(harness):
    directory, usage = _build_model(harness, "popi", harness.popi_directory, *POPI_GTV)
    _write_error_row(
        harness, "POPI landmarks", directory, read_popi_landmarks(harness.data_directory), 1, usage
    )


def _measure_known_motion(harness, name, scan):
    directory, usage = _build_model(harness, name, *scan.cli_arguments)
    _write_error_row(
        harness,
        f"Known motion, {name}",
        directory,
        scan.move_points_mm(scan.lung_points_mm),
        0,
        usage,
    )
    case = CaseDirectory(directory)
    residuals_mm = results.read_trajectory_mm(case) - scan.move_points_mm(
        scan.gtv.get_points_mm()
    ).mean(1)
    folded_percent = max(
        row["folded_percent"] for row in case.require_record("registration").summary["checks"]
    )
    harness.write_row(
        f"Known motion, {name}: the tumour's path",
        f"within {np.linalg.norm(residuals_mm, axis=1).max():.2f} mm; folding {folded_percent:.3f} % of the lung",
    )


def measure_clinical_model(harness):
    _measure_known_motion(harness, "clinical", scans.create_clinical_scan(harness))


def measure_deep_breath_model(harness):
    _measure_known_motion(harness, "deep", scans.create_deep_breath_scan(harness))


def _run_peer(harness, name, title, phase_directory, points_mm, reference_index):
    python, *packages = _PEER_REQUIREMENTS[name]
    environment = harness.work_directory / name.lower()
    output_directory = harness.work_directory / f"{name}-{title}"
    if not environment.exists():
        subprocess.run([python, "-m", "venv", environment], check=True)
        subprocess.run([environment / "bin/pip", "install", "-q", *packages], check=True)
    (output_directory / "fields").mkdir(parents=True, exist_ok=True)
    script = Path(__file__).with_name("peers") / f"{name.lower()}_model.py"
    usage = measure_process(
        environment / "bin/python", script, phase_directory, reference_index, output_directory
    )
    _write_error_row(
        harness, f"{name}, {title}", output_directory, points_mm, reference_index, usage
    )


def compare_peers_on_popi(harness):
    measure_landmark_error(harness)
    for name in _PEER_REQUIREMENTS:
        _run_peer(
            harness,
            name,
            "POPI",
            harness.work_directory / "popi-model/phases",
            read_popi_landmarks(harness.data_directory),
            1,
        )


def compare_peer_at_clinical_size(harness):
    measure_clinical_model(harness)
    scan = scans.create_clinical_scan(harness)
    _run_peer(
        harness,
        "OpenTPS",
        "clinical",
        scan.directory / "nrrd",
        scan.move_points_mm(scan.lung_points_mm),
        0,
    )


def compare_peer_on_deep_breath(harness):
    measure_deep_breath_model(harness)
    scan = scans.create_deep_breath_scan(harness)
    _run_peer(
        harness,
        "OpenTPS",
        "deep",
        scan.directory / "nrrd",
        scan.move_points_mm(scan.lung_points_mm),
        0,
    )
