"""The result of `inspect`: the phases, structures, recordings and plans in a patient's files."""

from collections.abc import Sequence
from pathlib import Path
from typing import TypedDict

from TumorForecastLib.core.errors import InputError
from TumorForecastLib.io.contours.structure import Structure
from TumorForecastLib.io.contours.structures import read_structures
from TumorForecastLib.io.ct4d.listing import ScanListing
from TumorForecastLib.io.ct4d.scan import find_scan, list_files
from TumorForecastLib.io.ct4d.sources import SkippedItem
from TumorForecastLib.io.dicom.files import is_dicom
from TumorForecastLib.io.treatment_files import find_treatment_files

_DEFAULT_SLICE_SPACING_MM = 2.5


class PhaseEntry(TypedDict):
    label: str | None
    source: str
    place: str
    size: list[int]


class SkippedEntry(TypedDict):
    name: str
    reason: str


class StructureEntry(TypedDict):
    name: str
    volume_ml: float
    phase: str | None


class RecordingEntry(TypedDict):
    path: str
    format: str
    size: list[int]
    """Columns, rows."""
    frame_count: int
    """Without the skipped frames."""
    skipped_frame_count: int


class PlanEntry(TypedDict):
    path: str
    isocentres_mm: list[list[float]]
    """LPS."""
    descriptions: list[str]
    """The patient position and the beams of each isocentre."""


class Inventory(TypedDict):
    """The JSON object of `inspect --json`."""

    phases: list[PhaseEntry]
    skipped: list[SkippedEntry]
    structures: list[StructureEntry]
    recordings: list[RecordingEntry]
    plans: list[PlanEntry]
    sets: list[str]
    notes: list[str]
    problems: list[str]
    problem_kinds: list[str]


def build_inventory(
    paths: Sequence[Path],
    phase_order: Sequence[str] = (),
    series_set: int | None = None,
    breath_hold: bool = False,
) -> Inventory:
    """List the contents of `paths`. The arguments are those of `find_scan`."""
    _, files = list_files(paths)
    try:
        listing = find_scan(paths, phase_order, series_set, breath_hold)
        scan_error = None
    except InputError as error:
        listing = ScanListing()
        scan_error = error
    phase_files = {file for phase in listing.phases if phase.series_uid for file in phase.files}
    treatment = find_treatment_files([file for file in files if file not in phase_files], paths)
    has_treatment = bool(treatment.recordings or treatment.plans)
    if scan_error is not None and (phase_order or series_set or not has_treatment):
        raise InputError(next(iter(treatment.errors.values()), str(scan_error))) from scan_error
    listing.phases = [
        phase for phase in listing.phases if not treatment.members >= set(phase.files)
    ]
    if has_treatment and not (listing.phases or listing.sets):
        listing.problems = []
    listed_names = {file.name for file in treatment.members if not is_dicom(file)}
    if treatment.recordings:
        listed_names |= {"Scan.xml", "_Frames.xml"}
    listing.skipped = [item for item in listing.skipped if item.name not in listed_names]
    listing.notes += treatment.errors.values()
    structures, damaged_files = list_structures(listing)
    slice_spacing_mm = next(
        (phase.slice_spacing_mm for phase in listing.phases if phase.slice_spacing_mm),
        _DEFAULT_SLICE_SPACING_MM,
    )
    return Inventory(
        phases=[
            PhaseEntry(
                label=phase.label.text if phase.label else None,
                source=phase.name,
                place=phase.relative_path,
                size=list(phase.size),
            )
            for phase in listing.phases
        ],
        skipped=[
            SkippedEntry(name=item.name, reason=item.reason)
            for item in (*listing.skipped, *damaged_files)
        ],
        structures=[
            StructureEntry(
                name=structure.name,
                volume_ml=round(structure.compute_volume_ml(slice_spacing_mm), 2),
                phase=_find_phase_label(structure, listing),
            )
            for structure in structures
        ],
        recordings=[
            RecordingEntry(
                path=str(path),
                format=stack.format_name,
                size=list(stack.size),
                frame_count=len(stack.kept_indices),
                skipped_frame_count=len(stack.skipped_indices),
            )
            for path, stack in treatment.recordings.items()
        ],
        plans=[
            PlanEntry(
                path=str(plan.path),
                isocentres_mm=[list(item.position_mm) for item in plan.isocentres],
                descriptions=[item.describe() for item in plan.isocentres],
            )
            for plan in treatment.plans
        ],
        sets=listing.sets,
        notes=listing.notes,
        problems=[problem.message for problem in listing.problems],
        problem_kinds=[problem.kind for problem in listing.problems],
    )


def list_structures(listing: ScanListing) -> tuple[list[Structure], list[SkippedItem]]:
    """Return the structures of every RTSTRUCT and SEG, and the files that cannot be read."""
    structures = []
    damaged_files = []
    for path in listing.structure_sets:
        try:
            structures += read_structures(path)
        except InputError:
            damaged_files.append(SkippedItem(path.name, "a damaged RTSTRUCT or SEG"))
    return structures, damaged_files


def _find_phase_label(structure: Structure, listing: ScanListing) -> str | None:
    """Return the label of the only phase whose slices, or else series, `structure` references."""
    phases = [
        phase
        for phase in listing.phases
        if not structure.instance_uids.isdisjoint(phase.instance_uids)
    ] or [
        phase
        for phase in listing.phases
        if phase.series_uid and phase.series_uid == structure.series_uid
    ]
    return phases[0].label.text if len(phases) == 1 and phases[0].label else None
