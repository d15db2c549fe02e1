"""The check of a recording against its pixels, on the anatomies, and the speed of XIM decoding."""

import csv
import time
from collections import defaultdict
from dataclasses import replace

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation
from support.linac_files import write_xim
from support.projections import expose_detector, project_ct

from TumorForecastLib.core.errors import InputError
from TumorForecastLib.geometry.cone_beam import ConeBeamGeometry
from TumorForecastLib.geometry.imager import Imager
from TumorForecastLib.geometry.patient_setup import PatientSetup
from TumorForecastLib.geometry.rotating_view import RotatingView
from TumorForecastLib.imaging.recording_check import check_recording
from TumorForecastLib.io import images
from TumorForecastLib.io.projections.recording import open_recording, open_stack, write_stack

PANEL = ConeBeamGeometry(0, 1000, 1500, (1.552, 1.552), (256, 192))
FRAME_COUNT = 8
SETUP_ERROR_MM = 15
EXPOSURES = {
    "Clinical dose": {},
    "Low dose, heavy scatter": {"photons_per_mm2": 40, "scatter": 3},
    "A field of 100 mm": {"field_mm": 150},
}
FAULTS = {
    "Gantry angles": (lambda frames, angles_deg: (frames, angles_deg + 90), "- 90 degrees"),
    "Reversed angles": (lambda frames, angles_deg: (frames, -angles_deg), "wrong direction"),
    "Flipped columns": (
        lambda frames, angles_deg: (frames[..., ::-1], angles_deg),
        "left to right",
    ),
    "Flipped rows": (lambda frames, angles_deg: (frames[:, ::-1], angles_deg), "top to bottom"),
    "Inverted": (lambda frames, angles_deg: (1.01 * frames.max() - frames, angles_deg), "inverted"),
}
"""Each fault's effect on the frames and their angles, and the words that name it."""


def read_anatomies(directory):
    """Yield each CT, with its lesion (or else a point in the right lung) as the isocentre."""
    with (directory / "index.csv").open() as file:
        for row in csv.DictReader(file):
            ct = images.read_volume(directory / row["file"])
            centre_mm = (ct.grid.origin_mm + ct.grid.end_mm) / 2
            lesion_mm = [float(row[f"tumour_{axis}"] or "nan") for axis in "xyz"]
            yield ct, np.where(np.isnan(lesion_mm), centre_mm - (70, 0, 0), lesion_mm).tolist()


def simulate_day(ct, isocentre_mm, geometry, angles_deg, rng):
    """Return line integrals at `angles_deg` and the setup error, with a rotation and breathing."""
    direction = rng.normal(size=3)
    shift_mm = SETUP_ERROR_MM * direction / np.linalg.norm(direction)
    rotation = Rotation.from_rotvec(rng.normal(0, 1.2, 3), degrees=True).as_matrix()
    pivot_mm = np.reshape(isocentre_mm, (3, 1, 1, 1))
    lung_mm = (ct.grid.origin_mm + ct.grid.end_mm) / 2
    coarse = replace(geometry, pixel_spacing_mm=(3.104, 3.104), detector_size=(128, 96))

    def deform(points_mm):
        x, y, z = (
            np.tensordot(rotation, points_mm - pivot_mm, 1)
            + pivot_mm
            - shift_mm.reshape(3, 1, 1, 1)
        )
        level = rng.uniform(-1, 1)
        is_inside = np.exp(-(((x - lung_mm[0]) / 120) ** 4) - ((y - lung_mm[1]) / 75) ** 4)
        descent_mm = 12 * level * is_inside * ((ct.grid.end_mm[2] - z) / 200).clip(0, 1)
        expansion_mm = 3 * level * ((lung_mm[1] + 80 - y) / 160).clip(0, 1)
        return np.stack([x, y + expansion_mm, z + descent_mm + expansion_mm / 2])

    frames = [
        project_ct(ct, replace(coarse, source_angle_deg=angle_deg), isocentre_mm, deform=deform)
        for angle_deg in angles_deg
    ]
    return [
        ndimage.zoom(frame, 2, order=1, grid_mode=True, mode="nearest") for frame in frames
    ], shift_mm


def run_check(path, ct, imager, frames, angles_deg):
    """Return the bones' offset or the error message, and the CPU time."""
    write_stack(frames.astype(np.float32), np.arange(len(frames)) / 5, np.ones(2), path, angles_deg)
    start_s = time.process_time()
    try:
        result = check_recording(open_recording([path], imager), ct).bone_offsets_mm.get(0)
    except InputError as error:
        result = str(error)
    return result, time.process_time() - start_s


def measure_recording_check(harness):
    path = harness.work_directory / "checked.nrrd"
    rng = np.random.default_rng(1)
    outcomes = defaultdict(list)
    previous_frames = {}
    for index, (ct, isocentre_mm) in enumerate(
        read_anatomies(harness.data_directory / "anatomies")
    ):
        geometry = replace(PANEL, detector_offset_mm=(-160.0 * (index % 2), 0.0))
        setup = PatientSetup(tuple(isocentre_mm))
        imager = Imager.from_rotating_view(RotatingView("kV", geometry, setup))
        angles_deg = rng.uniform(0, 360) + np.linspace(0, 360 if index % 2 else 200, FRAME_COUNT)
        line_integrals, shift_mm = simulate_day(ct, isocentre_mm, geometry, angles_deg, rng)
        exposed = {
            name: np.array(
                [expose_detector(item, geometry, rng, **options) for item in line_integrals]
            )
            for name, options in EXPOSURES.items()
        }
        for name, frames in exposed.items():
            result, cpu_s = run_check(path, ct, imager, frames, angles_deg)
            error_mm = (
                np.linalg.norm(result - shift_mm) if isinstance(result, np.ndarray) else np.nan
            )
            outcomes[name].append((isinstance(result, str), error_mm, cpu_s))
        frames = exposed["Clinical dose"]
        fixed_imager = Imager((imager.rotating_view.create_view(angles_deg[0]),))
        faulty = {
            name: (imager, *apply_fault(frames, angles_deg), words)
            for name, (apply_fault, words) in FAULTS.items()
        }
        faulty["No angles, fixed imager"] = (fixed_imager, frames, None, "gantry rotates")
        if index % 2 in previous_frames:
            faulty["Another patient"] = (imager, *previous_frames[index % 2], "another patient")
        previous_frames[index % 2] = (frames, angles_deg)
        for name, (*arguments, words) in faulty.items():
            result, cpu_s = run_check(path, ct, *arguments)
            outcomes[name].append((isinstance(result, str), words in str(result), cpu_s))
    for name, rows in outcomes.items():
        is_refused, values, cpu_s = np.array(rows, float).T
        detail = f"cause named in {values.sum():.0f}"
        if name in EXPOSURES:
            detail = (
                f"bone offset error {np.nanmean(values):.1f} mm, at most {np.nanmax(values):.1f}"
            )
        harness.write_row(
            f"Recording check: {name}",
            f"refused {is_refused.sum():.0f} of {len(rows)}; {detail}; CPU {np.median(cpu_s):.1f} s, "
            f"at most {cpu_s.max():.1f}",
        )


def measure_xim_decoding(harness):
    noise = np.random.default_rng(0).poisson(8000, (768, 1024))
    for name, path in (
        ("a TrueBeam air scan", harness.data_directory / "linac/xim/FilterBowtie.xim"),
        ("Poisson noise", write_xim(harness.work_directory / "noise.xim", noise, PANEL)),
    ):
        stack = open_stack(path)
        start_s = time.process_time()
        for _ in range(100):
            stack.read_pixels(0)
        harness.write_row(
            f"XIM decoding, {name}", f"CPU {10 * (time.process_time() - start_s):.1f} ms a frame"
        )
