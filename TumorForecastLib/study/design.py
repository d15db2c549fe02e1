"""The design of a study: its patients and settings, resolved from the study file."""

import re
from dataclasses import dataclass
from pathlib import Path

import msgspec

from TumorForecastLib.core.architectures import ARCHITECTURES, Architecture
from TumorForecastLib.core.errors import InputError, require_choice, require_range
from TumorForecastLib.core.settings import SCRATCH_STEPS, Evaluation, Gtv, Scan, Training
from TumorForecastLib.geometry.presets import DEFAULT_PRESET, PRESETS
from TumorForecastLib.study.schema import (
    PatientTable,
    ScanOptions,
    ScanPairOptions,
    StudyTable,
    read_study_table,
)

PLANNING = "planning"
TREATMENT = "treatment"
ALL_PATIENTS = "All"
"""The default group, and the name of the whole cohort in the results."""
_MAX_SEED_COUNT = 100


@dataclass(frozen=True)
class Visit:
    """One 4DCT of a patient, with its GTV."""

    name: str
    """`PLANNING` or `TREATMENT`."""
    scan: Scan
    gtv: Gtv


@dataclass(frozen=True)
class Patient:
    number: int
    """The position in the study file, from 1."""
    label: str
    """The patient's name in the results: P01 and so on, unless the file gives a label."""
    group: str
    person: str | None
    planning: Visit
    treatment: Visit | None

    @property
    def visits(self) -> list[Visit]:
        return [self.planning, self.treatment] if self.treatment else [self.planning]


@dataclass(frozen=True)
class Design:
    output_directory: Path
    patients: list[Patient]
    seeds: list[int]
    frame_counts: list[int]
    """The sizes of the training sets, in ascending order."""
    step_count: int | None
    fold_count: int | None
    """None leaves one person out at a time."""
    evaluation: Evaluation
    architecture: Architecture
    imager_preset: str
    includes_paper_recipe: bool
    """Also train a compact MP network on the paper's data: unconditioned planning-day frames."""

    def create_training_settings(self, frame_count: int) -> Training:
        """Return the settings that all methods share. A fixed recipe has its own default steps."""
        default_step_count = None if self.architecture.has_fixed_recipe else SCRATCH_STEPS
        return Training(self.architecture.name, self.step_count or default_step_count, frame_count)


def read_design(path: Path) -> Design:
    """Read and validate the study file `path`. Its paths are relative to its directory."""
    table = read_study_table(path)
    try:
        return _create_design(table, path)
    except InputError as error:
        # The settings classes name their fields, which the study file has as keys.
        raise InputError(re.sub(r"`\w+\.(\w+)`", r"'\1'", str(error))) from error


def _create_design(table: StudyTable, path: Path) -> Design:
    directory = path.absolute().parent
    if len(table.patients) < 2:
        raise InputError(
            f"{path.name} needs at least two patients, each under [[patients]]. "
            f"It has {len(table.patients)}."
        )
    patients = [
        _create_patient(number, entry, table, directory)
        for number, entry in enumerate(table.patients, 1)
    ]
    numbers_by_label: dict[str, int] = {}
    for patient in patients:
        first_number = numbers_by_label.setdefault(patient.label, patient.number)
        if first_number != patient.number:
            raise InputError(
                f"Patients {first_number} and {patient.number} have the same 'label'. "
                "Give each a different one."
            )

    if isinstance(table.seeds, int):
        require_range(table.seeds, 1, _MAX_SEED_COUNT, "'seeds'")
    if table.steps is not None:
        require_range(table.steps, 1, 10**7, "'steps'")
    if table.folds is not None:
        require_range(table.folds, 2, len(patients), "'folds'")
    require_choice(table.network, ARCHITECTURES, "network")
    architecture = ARCHITECTURES[table.network]
    required_preset = architecture.imager_preset
    imager_preset = table.imager or required_preset or DEFAULT_PRESET
    fixed_presets = [name for name, preset in PRESETS.items() if not preset.is_rotating]
    require_choice(
        imager_preset,
        [required_preset] if required_preset else fixed_presets,
        "imager for this study",
    )
    design = Design(
        output_directory=_resolve_path(directory, table.out or f"{path.stem}-results"),
        patients=patients,
        seeds=sorted(range(table.seeds) if isinstance(table.seeds, int) else set(table.seeds)),
        frame_counts=sorted({table.frames} if isinstance(table.frames, int) else set(table.frames)),
        step_count=table.steps,
        fold_count=table.folds,
        evaluation=Evaluation(table.sequences, None, table.detector),
        architecture=architecture,
        imager_preset=imager_preset,
        includes_paper_recipe=table.paper_recipe and not architecture.has_fixed_recipe,
    )
    for frame_count in design.frame_counts:
        design.create_training_settings(frame_count)  # validates the range
    return design


def _create_patient(
    number: int, entry: PatientTable, study: StudyTable, directory: Path
) -> Patient:
    if not entry.planning:
        raise InputError(f"There is no 'planning' scan for patient {number}. Add its directory.")

    def create_visit(name: str, scan_path_text: str, prefix: str) -> Visit:
        options = _merge_scan_options([(study, ""), (study, prefix), (entry, prefix)])
        if (options.gtv is None) == (options.gtv_at is None):
            raise InputError(f"Give patient {number} either '{prefix}gtv' or '{prefix}gtv_at'.")
        scan_path = _resolve_path(directory, scan_path_text)
        source: str | Path | None = options.gtv
        if options.gtv:
            candidates = (_resolve_path(base, options.gtv) for base in (scan_path, directory))
            source = next((path for path in candidates if path.is_file()), source)
        return Visit(
            name,
            Scan([scan_path], list(map(str, options.phase_order or ())), options.set),
            Gtv(source, options.gtv_at, options.gtv_phase, options.gtv_name),
        )

    return Patient(
        number,
        entry.label or f"P{number:02d}",
        " ".join(entry.group.split()) or ALL_PATIENTS,
        None if entry.person is None else str(entry.person),
        create_visit(PLANNING, entry.planning, ""),
        create_visit(TREATMENT, entry.treatment, "treatment_") if entry.treatment else None,
    )


def _merge_scan_options(layers: list[tuple[ScanPairOptions, str]]) -> ScanOptions:
    """Merge each table's keys with the given prefix. Later `layers` override earlier ones."""
    merged = ScanOptions()
    for table, prefix in layers:
        overrides = {
            key: value
            for key in ScanOptions.__struct_fields__
            if (value := getattr(table, prefix + key)) is not None
        }
        if overrides.keys() & {"gtv", "gtv_at"}:
            overrides = dict.fromkeys(("gtv", "gtv_at", "gtv_name")) | overrides
        merged = msgspec.structs.replace(merged, **overrides)
    return merged


def _resolve_path(directory: Path, text: str) -> Path:
    return directory / Path(text.replace("\\", "/")).expanduser()
