"""Accuracy and cost of several lesions, on the phantom with a second tumour in the other lung."""

import time

import numpy as np

from TumorForecastLib import Case, Gtv, Simulation, Training
from TumorForecastLib.core.volume import Volume
from TumorForecastLib.io import images
from TumorForecastLib.motion.sampling import compute_grid_points_mm
from TumorForecastLib.simulation import phantom

CENTRES_MM = np.array([phantom.TUMOUR_CENTRE_MM, (78.0, 25.0, 25.0)])
SECOND_RADIUS_MM = 9.0
PHASE_COUNT = 6
MOTION = phantom.AnalyticMotion()


def write_scan(directory):
    midp = phantom.create_thorax()
    points_mm = compute_grid_points_mm(midp.grid, "cpu")[0].movedim(0, -1).numpy()
    depth_mm = SECOND_RADIUS_MM - np.linalg.norm(points_mm - CENTRES_MM[1], axis=-1)
    coverage = np.clip(0.5 + depth_mm / midp.grid.spacing_mm[0], 0, 1)
    array = midp.array + coverage * (phantom.TISSUE_HU - midp.array)
    midp = Volume(array.round().astype(np.int16), midp.grid)
    phases = MOTION.simulate_scan(midp, np.random.default_rng(0), PHASE_COUNT, 15)
    for index, phase in enumerate(phases):
        images.write_volume(phase, directory / f"CT_{round(100 * index / PHASE_COUNT)}.nrrd")


def _measure_cpu_s(function, *arguments):
    start_s = time.process_time()
    function(*arguments)
    return time.process_time() - start_s


def measure_two_lesions(harness):
    scan = harness.reset_directory("two-lesion-scan")
    write_scan(scan)
    paths_mm = np.stack(
        [MOTION.move_points_mm(CENTRES_MM, index / PHASE_COUNT) for index in range(PHASE_COUNT)], 1
    )
    gtvs = [Gtv(point_mm=path_mm[0], phase=0) for path_mm in paths_mm]
    case = Case(harness.reset_directory("two-lesions"), harness.device)
    first_s = _measure_cpu_s(case.model, scan, gtvs[0])
    second_s = _measure_cpu_s(case.model, None, gtvs)
    harness.write_row("`model`, CPU", f"{first_s:.1f} s, and {second_s:.1f} s for a second lesion")
    case.simulate("ap", Simulation(frames=100, treatment_day=True, detector="noisy"))
    case.train(Training(steps=0))
    forecasts, _ = case.forecast_lesions()
    for lesion, path_mm in zip(case.list_lesions(), paths_mm, strict=True):
        selected = case.select_lesion(lesion.name)
        truth_path = selected.folder.get_lesion_path("drr/truth.csv")
        metrics = selected.score(forecasts[lesion.name], truth_path)
        error_mm = np.linalg.norm(lesion.trajectory_mm - path_mm, axis=1).max()
        harness.write_row(
            f"{lesion.name}, {lesion.mask.volume_ml:.1f} mL",
            f"trajectory within {error_mm:.2f} mm of the analytic one; present position "
            f"{metrics['in_plane_by_horizon_mm'][0]:.2f} mm in plane; "
            f"{metrics['lost_percent']:.0f} % lost",
        )
