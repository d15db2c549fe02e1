"""The rotating estimator alone, on real arcs of markers in a phantom that a robot moved."""

import numpy as np

from TumorForecastLib.core.forecast import CHI2_95
from TumorForecastLib.core.interpolation import interpolate_path
from TumorForecastLib.geometry.cone_beam import ConeBeamGeometry
from TumorForecastLib.geometry.patient_setup import PatientSetup
from TumorForecastLib.tracking.measurement import Measurement, SetupState
from TumorForecastLib.tracking.prior import MotionPrior
from TumorForecastLib.tracking.rotating_estimator import RotatingStateEstimator
from TumorForecastLib.tracking.triangulation import triangulate_measurements

MEASUREMENT_SD_MM = 0.25
PRIOR = MotionPrior(np.zeros((1, 9, 3)), np.zeros((1, 9, 3)), 25 * np.eye(3))
"""There is no 4DCT, so the estimator starts with no coupling, within 5 mm of the isocentre."""
MAX_SI_MISMATCH_MM = 3.0
"""Beyond this the robot has stopped, or a marker was mistaken. Neither method is scored there."""


def read_log(path):
    """Return the times, the logger's mean marker position in LPS, and the measurement of that mean.

    The logger's estimate lies on the markers' ray, so its projection is the measured pixel after
    the logger's flex correction, which the file does not give otherwise.
    """
    table = np.genfromtxt(path, delimiter=",", skip_header=1, usecols=range(12))
    table = table[np.diff(table[:, 1], prepend=-1) > 0]
    anterior, left, superior = table[:, 3:].reshape(-1, 3, 3).mean(1).T
    logged_mm = np.column_stack([left, -anterior, superior])
    measurements = []
    for angle_deg, point_mm in zip(table[:, 2], logged_mm, strict=True):
        geometry = ConeBeamGeometry(angle_deg, 1000, 1000, (1, 1), (1, 1))
        view = geometry.create_view("kV", PatientSetup((0, 0, 0)))
        measurements.append(
            Measurement(view, view.project(point_mm), MEASUREMENT_SD_MM**2 * np.eye(2))
        )
    return table[:, 1], logged_mm, measurements


def align_robot_path(path, time_s, superior_mm):
    """Return the robot's LPS path at `time_s`, with the clock offset and rate that fit its SI motion."""
    robot_s, left, superior, anterior = np.loadtxt(path)[:, :4].T
    candidates_s = (
        np.arange(0, 70, 0.02)[:, None, None]
        + np.arange(0.98, 1.02, 0.001)[:, None] * (time_s - time_s[0])
    ).reshape(-1, len(time_s))
    residuals_mm = np.interp(candidates_s, robot_s, superior) - superior_mm
    costs = np.abs(residuals_mm - np.median(residuals_mm, 1, keepdims=True)).mean(1)
    path_mm = np.column_stack([left, -anterior, superior])
    return interpolate_path(robot_s, path_mm, candidates_s[costs.argmin()])


def score_log(path):
    """Return the 3D errors of the estimator and the logger in the arc, and the estimator's chi-square."""
    time_s, logged_mm, measurements = read_log(path)
    is_arc = np.arange(len(time_s)) > np.diff(time_s).argmax()
    estimator = RotatingStateEstimator(np.zeros(3), PRIOR, is_gated=False)
    estimates = []
    for frame_s, measurement, pause_count in zip(time_s, measurements, is_arc, strict=True):
        estimator.update_setup(SetupState(int(pause_count)))
        estimates.append(estimator.estimate([measurement], None, frame_s))
    rows = np.flatnonzero(is_arc)
    robot_path = path.with_name(f"robot_{path.stem.split('_')[1]}.txt")
    truth_mm = align_robot_path(robot_path, time_s[rows], logged_mm[rows, 2])
    mismatch_mm = logged_mm[rows, 2] - truth_mm[:, 2]
    is_scored = np.abs(mismatch_mm - np.median(mismatch_mm)) < MAX_SI_MISMATCH_MM
    rows = rows[is_scored]
    truth_mm = truth_mm[is_scored]
    # The robot's origin is fitted to all the rays, which favours neither method.
    relative = [
        Measurement(item.view, item.view.project(logged_mm[row] - point_mm), item.covariance_px2)
        for row, point_mm in zip(rows, truth_mm, strict=True)
        for item in [measurements[row]]
    ]
    truth_mm += triangulate_measurements(relative, np.zeros(3), np.zeros(3)).offset_mm
    errors_mm = np.array([estimates[row].offset_mm for row in rows]) - truth_mm
    covariances_mm2 = np.array([estimates[row].covariance_mm2 for row in rows])
    chi2 = (errors_mm * np.linalg.solve(covariances_mm2, errors_mm[..., None])[..., 0]).sum(1)
    return (
        np.linalg.norm(errors_mm, axis=1),
        np.linalg.norm(logged_mm[rows] - truth_mm, axis=1),
        chi2,
    )


def measure_marker_arcs(harness):
    for path in sorted((harness.data_directory / "linac/marker-arcs").glob("*.csv")):
        ours_mm, logger_mm, chi2 = score_log(path)
        harness.write_row(
            f"Marker arc {path.stem}, {len(chi2)} frames",
            f"mean {ours_mm.mean():.2f} mm (logger {logger_mm.mean():.2f}); within 2 mm "
            f"{100 * (ours_mm < 2).mean():.1f} % ({100 * (logger_mm < 2).mean():.1f}); "
            f"region holds {100 * (chi2 < CHI2_95).mean():.0f} %",
        )
