"""A rotating view from files: a full-size XIM scan, and a half-fan scan that itk-rtk made."""

import pickle
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import SimpleITK as sitk
import torch
from rotation import format_scores, read_lung_conditions, score_frames
from support.linac_files import write_xim_scan

from TumorForecastLib import ImagerChoice, Simulation
from TumorForecastLib.core.forecast import sample_path_at_horizons
from TumorForecastLib.core.frame import Frame
from TumorForecastLib.core.volume import Grid
from TumorForecastLib.geometry.cone_beam import ConeBeamGeometry
from TumorForecastLib.imaging.exact import project_state
from TumorForecastLib.imaging.rays import get_attenuation
from TumorForecastLib.io.forecast_table import read_forecasts
from TumorForecastLib.io.projections.rtk import read_geometries
from TumorForecastLib.motion.sampling import compute_grid_points_mm, sample_images, to_index
from TumorForecastLib.motion.states import InverseMap
from TumorForecastLib.simulation.rotating import compute_source_angles_deg, render_rotating_frames
from TumorForecastLib.simulation.sequence import SequenceSimulator

FIRST_SCORED_S = 12
"""With the warm-up of 3 s, scoring starts after a quarter turn."""
RTK_STRIDE = 3
RTK_VOXEL_MM = 3.0


def create_rotating_case(harness):
    case = harness.create_popi_case("popi-truebeam")
    isocentre_mm = tuple(case._context.lesion.centroid_mm.round(1))
    case.simulate(ImagerChoice("truebeam", isocentre_mm=isocentre_mm), Simulation(frames=1))
    return case


def sample_day(context, conditions, rng, frame_count, frame_rate_hz):
    """Return the frames' times, states and truth at each horizon."""
    simulator = SequenceSimulator(context.model, context.lesion, (), frame_rate_hz)
    time_s = np.arange(frame_count + frame_rate_hz + 1) / frame_rate_hz
    states = simulator.sample_states(conditions, time_s, rng, random_trace_start=True)
    path_mm = simulator.compute_path_mm(states)
    truth_mm = sample_path_at_horizons(time_s, path_mm, time_s[:frame_count])
    return time_s[:frame_count], states[:frame_count], truth_mm


def score_scan(forecasts, time_s, truth_mm):
    frames = slice(int(np.searchsorted(time_s, FIRST_SCORED_S)), None)
    return score_frames(forecasts[frames], time_s[frames], truth_mm[frames])


def measure_xim_scan(harness):
    """900 compressed frames of 1024 x 768 at 15 Hz, from the files to the CSV."""
    case = create_rotating_case(harness)
    context = case.tracker("starter").context
    rotating_view = context.imager.rotating_view
    rng = np.random.default_rng(9)
    conditions = read_lung_conditions(harness)[0]
    time_s, states, truth_mm = sample_day(context, conditions, rng, 900, 15)
    directory = harness.work_directory / "xim-scan"
    if not (directory / "Scan.xml").exists():
        angles_deg = compute_source_angles_deg(time_s)
        detector = conditions.sample_detector(rng)
        frames = render_rotating_frames(
            context.model, context.lesion, rotating_view, angles_deg, states, detector, rng
        )
        write_xim_scan(
            directory,
            ((3e5 * (-frame).exp()).cpu().numpy().astype(np.int32) + 1 for frame in frames),
            [replace(rotating_view.geometry, source_angle_deg=angle) for angle in angles_deg],
            time_s,
        )
    out = harness.work_directory / "xim-scan.csv"
    usage = harness.run_command(
        "forecast", case.folder.path, directory, "--checkpoint", "starter", "--out", out
    )
    harness.write_row(
        "XIM scan of 900 frames",
        f"{usage.wall_s:.1f} s, {usage.cpu_s:.1f} s of CPU, {usage.memory_gb:.2f} GB; "
        + format_scores([score_scan(read_forecasts(out), time_s, truth_mm)]),
    )


def project_with_rtk(harness, context, states, geometry_path, directory):
    """Deform the MidP for each of `states`, and let itk-rtk project it."""
    environment = harness.work_directory / "rtk"
    if not environment.exists():
        subprocess.run(["python3.12", "-m", "venv", environment], check=True)
        subprocess.run([environment / "bin/pip", "install", "-q", "itk-rtk"], check=True)
    model = context.model
    attenuation, ct_grid = get_attenuation(model.midp, model.device)
    grid = Grid.from_bounds(ct_grid.origin_mm, ct_grid.end_mm, RTK_VOXEL_MM)
    points_mm = compute_grid_points_mm(grid, "cpu")[0].movedim(0, -1).numpy()
    inverse_map = InverseMap(model, context.lesion, points_mm)
    isocentre_mm = context.imager.rotating_view.setup.isocentre_mm
    # For a head-first supine patient, IEC X, Y and Z are left, superior and anterior.
    x_mm, _, z_mm = (grid.origin_mm - isocentre_mm).tolist()
    origin_mm = [x_mm, z_mm, float(isocentre_mm[1] - grid.end_mm[1])]
    script = Path(__file__).with_name("peers") / "rtk_projector.py"
    command = [environment / "bin/python", script, geometry_path, str(RTK_STRIDE), directory]
    with subprocess.Popen(command, stdin=subprocess.PIPE) as process:
        for index in range(len(states)):
            indices = to_index(inverse_map(states[index : index + 1]), ct_grid)
            values = sample_images(attenuation, indices).view(grid.shape).cpu().numpy()
            volume = np.ascontiguousarray(values.transpose(1, 0, 2)[::-1])
            pickle.dump((volume, origin_mm, grid.spacing_mm[[0, 2, 1]].tolist()), process.stdin)
    if process.returncode:
        raise RuntimeError(f"{script.name} exited with {process.returncode}.")


def compare_rtk_frames(harness):
    """The same days from both projectors, in a real Varian half-fan geometry with panel flex."""
    case = create_rotating_case(harness)
    tracker = case.tracker("starter")
    context = tracker.context
    geometry_path = harness.data_directory / "linac/rtk/geometry_varian.xml"
    views = [
        ConeBeamGeometry(
            item.source_angle_deg,
            item.sad_mm,
            item.sid_mm,
            (1.552, 1.552),
            (256, 192),
            item.detector_offset_mm,
        ).create_view("kV", context.imager.rotating_view.setup)
        for item in read_geometries(geometry_path)[::RTK_STRIDE]
    ]
    pixel_mm = views[0].get_mean_pixel_mm(context.lesion.centroid_mm)
    scores = {"itk-rtk's frames, from files": [], "our frames": []}
    for day, conditions in enumerate(read_lung_conditions(harness)[: harness.sequence_count]):
        rng = np.random.default_rng([9, day])
        time_s, states, truth_mm = sample_day(context, conditions, rng, len(views), 5)
        detector = conditions.sample_detector(rng)
        directory = harness.reset_directory("rtk-scan")
        directory.mkdir()
        project_with_rtk(harness, context, states, geometry_path, directory)
        image = sitk.ReadImage(directory / "frames.mha")
        ideal = torch.from_numpy(sitk.GetArrayFromImage(image))
        noisy = sitk.GetImageFromArray((-detector(ideal, pixel_mm, rng)).exp().numpy())
        noisy.CopyInformation(image)
        sitk.WriteImage(noisy, directory / "counts.mha")
        from_files = case.forecast(
            directory / "counts.mha",
            checkpoint="starter",
            frame_rate_hz=5,
            geometry=directory / "geometry.xml",
        )
        ideal = torch.stack(
            [
                project_state(context.model, context.lesion, view, states[index : index + 1])
                for index, view in enumerate(views)
            ]
        )
        counts = (-detector(ideal, pixel_mm, rng)).exp().cpu().numpy()
        tracker.reset()
        direct = [
            tracker.process_frames([Frame(*values)])
            for values in zip(counts, time_s, views, strict=True)
        ]
        for items, forecasts in zip(scores.values(), (from_files, direct), strict=True):
            items.append(score_scan(forecasts, time_s, truth_mm))
    for name, items in scores.items():
        harness.write_row(f"Half-fan CBCT, {len(items)} days: {name}", format_scores(items))
