"""The file names of a case's results, and their readers."""

import json
from dataclasses import dataclass

import numpy as np

from TumorForecastLib.core.metrics import CaseMetrics
from TumorForecastLib.core.volume import Array, Volume
from TumorForecastLib.geometry.imager import Imager
from TumorForecastLib.io import images
from TumorForecastLib.io.imagers import read_imager
from TumorForecastLib.io.tables import read_table
from TumorForecastLib.storage.case_directory import CaseDirectory
from TumorForecastLib.storage.history import HISTORY_DIRECTORY, LEGACY_DIRECTORY
from TumorForecastLib.storage.manifest import LESIONS_DIRECTORY
from TumorForecastLib.storage.planning import ANGLES, MARGINS
from TumorForecastLib.storage.schemas import TrajectorySummary

MIDP = "midp.nrrd"
CONTOUR = "contour.nrrd"
GTV = "gtv.nrrd"
TRAJECTORY = "trajectory.csv"
IMAGER = "imager.json"
TRUTH = "drr/truth.csv"
NETWORK = "model.safetensors"
FORECAST = "forecast.csv"
METRICS = "metrics.json"
REPORT = "report.html"
TREATMENT_DIRECTORY = "treatment"
RESERVED_NAMES = (
    *(MIDP, CONTOUR, GTV, TRAJECTORY, IMAGER, NETWORK, FORECAST, METRICS, REPORT, MARGINS, ANGLES),
    *("phases", "fields", "drr", "fractions", "course.html", "course.json"),
    *(LESIONS_DIRECTORY, TREATMENT_DIRECTORY, HISTORY_DIRECTORY, LEGACY_DIRECTORY),
)
"""The top-level files and directories that only the steps write."""


def get_phase_file_name(index: int) -> str:
    return f"phases/{index:02d}.nrrd"


def get_field_file_name(index: int) -> str:
    return f"fields/{index:02d}.nrrd"


def get_drr_file_name(index: int) -> str:
    return f"drr/view{index + 1}.nrrd"


@dataclass(frozen=True, eq=False)
class Truth:
    """The ground truth of the DRR sequence. It ends one second after the last frame."""

    time_s: Array
    positions_mm: Array
    """The GTV centroid in LPS, (times, 3)."""
    weights: Array
    """The weight of each phase's displacement field, (times, phases)."""


def read_phase_volumes(case: CaseDirectory) -> list[Volume]:
    return [images.read_stored_ct(path) for path in case.list_files("phases")]


def read_step_volume(case: CaseDirectory, step: str, name: str) -> Volume:
    case.require_record(step)
    return images.read_volume(case / case.get_key(step).prefix / name)


def read_registration(case: CaseDirectory) -> tuple[Volume, list[Volume]]:
    """Return the MidP, and the displacement field to each phase."""
    *fields, midp = (images.read_volume(path) for path in case.list_files("registration"))
    return midp, fields


def read_centre_mm(case: CaseDirectory) -> Array:
    return np.array(case.read_summary("trajectory", TrajectorySummary)["centre_mm"])


def read_trajectory_mm(case: CaseDirectory) -> Array:
    """Return the GTV centroid in each phase, (phases, 3)."""
    case.require_record("trajectory")
    return read_table(case.get_lesion_path(TRAJECTORY)).values[:, 1:]


def read_case_imager(case: CaseDirectory) -> Imager:
    case.require_record("imager")
    return read_imager(case / IMAGER)


def read_truth(case: CaseDirectory, verify: bool = True) -> Truth:
    """With `verify`, the DRR stacks are checksummed too."""
    case.require_record("drr", verify)
    values = read_table(case.get_lesion_path(TRUTH)).values
    return Truth(values[:, 0], values[:, 1:4], values[:, 4:])


def read_metrics(case: CaseDirectory) -> CaseMetrics:
    case.require_record("evaluation")
    return json.loads(case.get_lesion_path(METRICS).read_bytes())
