"""The case directories of a study's patients."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from TumorForecastLib.case import Case
from TumorForecastLib.core.errors import InputError
from TumorForecastLib.core.progress import SILENT
from TumorForecastLib.core.settings import Scan
from TumorForecastLib.io.ct4d.listing import AMBIGUOUS_SET, FAULT, UNKNOWN_ORDER, ScanListing
from TumorForecastLib.io.ct4d.scan import find_scan
from TumorForecastLib.io.files import compute_checksum
from TumorForecastLib.steps.context import StepContext
from TumorForecastLib.steps.imager import store_imager
from TumorForecastLib.steps.phases import load_phases
from TumorForecastLib.storage.case_directory import CaseDirectory
from TumorForecastLib.storage.schemas import ImagerSettings, PhasesSettings
from TumorForecastLib.study.design import PLANNING, TREATMENT, Design, Patient, Visit
from TumorForecastLib.study.failures import Failure, Stage, StageError, enter_stage

_PROBLEM_DESCRIPTIONS = {
    FAULT: "faulty files",
    AMBIGUOUS_SET: "several 4DCTs",
    UNKNOWN_ORDER: "unknown phase order",
}


@dataclass(frozen=True, eq=False)
class PreparedPatient:
    """A patient whose motion models are built."""

    patient: Patient
    planning_directory: Path
    treatment_directory: Path | None
    planning_checksum: str
    """Changes with the planning model or the imager. Stored file names depend on it."""
    treatment_checksum: str
    identities: frozenset[str]
    """Two entries that share any of these are one person. They are never stored."""


def open_case(directory: Path, device: str) -> StepContext:
    return StepContext(directory, device, 0, SILENT)


def list_scan(visit: Visit) -> ScanListing:
    """List the scan of `visit` from its headers. Raises `StageError` if it cannot be modelled."""
    with enter_stage(Stage.SCAN, visit.name):
        paths = list(map(Path, visit.scan.paths))
        if not all(path.exists() for path in paths):
            raise StageError(Failure(Stage.SCAN, "no such file or directory", visit.name))
        listing = find_scan(paths, visit.scan.phase_order, visit.scan.series_set)
        if listing.problems:
            problem = listing.problems[0]
            cause = f"{_PROBLEM_DESCRIPTIONS[problem.kind]}: {problem.code}"
            raise StageError(Failure(Stage.SCAN, cause, visit.name))
    return listing


def assign_case_directories(design: Design) -> dict[int, dict[str, Path]]:
    """Return a different case directory for each visit, by patient number and visit name.

    A visit gets the case that was loaded from its scan, so that reordering the study file rebuilds
    no motion model. Otherwise it gets `cases/NUMBER/VISIT`, with a suffix if that is assigned.
    """
    root = design.output_directory / "cases"
    stored = {directory: _read_stored_scan(directory) for directory in sorted(root.glob("*/*"))}
    scans = {
        root / f"{patient.number:02d}" / visit.name: visit.scan
        for patient in design.patients
        for visit in patient.visits
    }
    assigned = {default: default for default, scan in scans.items() if stored.get(default) == scan}
    for default, scan in scans.items():
        for directory, stored_scan in stored.items():
            if stored_scan == scan and directory not in assigned.values():
                assigned.setdefault(default, directory)
    directories: dict[int, dict[str, Path]] = {patient.number: {} for patient in design.patients}
    for default in scans:
        fallback = _find_unused_directory(default) if default in assigned.values() else default
        directories[int(default.parent.name)][default.name] = assigned.get(default, fallback)
    return directories


def _read_stored_scan(directory: Path) -> Scan | None:
    with suppress(InputError):
        if settings := CaseDirectory(directory).read_settings("phases", PhasesSettings):
            paths = list(map(Path, settings["paths"]))
            return Scan(paths, list(map(str, settings["phase_order"])), settings["set"])
    return None


def _find_unused_directory(directory: Path) -> Path:
    candidates = (directory.with_name(f"{directory.name}-{number}") for number in count(2))
    return next(candidate for candidate in candidates if not candidate.exists())


def prepare_patient(
    patient: Patient, directories: Mapping[str, Path], imager_preset: str, device: str
) -> PreparedPatient:
    """Build each visit's motion model in `directories[visit.name]`, and set the imager."""
    identities = set() if patient.person is None else {f"person {patient.person}"}
    model_keys = []
    for visit in patient.visits:
        patient_id = list_scan(visit).phases[0].set_attributes.get("patient")
        if patient_id and patient.person is None and visit.name == PLANNING:
            identities.add(f"ID {patient_id}")
        context = _build_model(visit, directories[visit.name], device)
        identities.add(f"scan {context.scan_id}")
        trajectory = context.directory.require_record("trajectory")
        model_keys.append([context.scan_id, trajectory.files, imager_preset])
    with enter_stage(Stage.IMAGER):
        store_imager(open_case(directories[PLANNING], device), ImagerSettings(preset=imager_preset))
    return PreparedPatient(
        patient,
        directories[PLANNING],
        directories.get(TREATMENT),
        compute_checksum(model_keys[0]),
        compute_checksum(model_keys[1:]),
        frozenset(identities),
    )


def _build_model(visit: Visit, directory: Path, device: str) -> StepContext:
    with enter_stage(Stage.CASE, visit.name):
        context = open_case(directory, device)
        context.writer.validate_directory()
    with enter_stage(Stage.SCAN, visit.name), context.writer.lock():
        # The study file decides which scan a case holds. The case's history keeps a replaced one.
        load_phases(context, visit.scan, replace_scan=True)
    case = Case(directory, device)
    with enter_stage(Stage.GTV, visit.name):
        case.contour(visit.gtv)
        if len(case.folder.list_lesion_names()) > 1:
            raise StageError(Failure(Stage.GTV, "several separate lesions", visit.name))
    with enter_stage(Stage.MODEL, visit.name):
        case.model()
    return context
