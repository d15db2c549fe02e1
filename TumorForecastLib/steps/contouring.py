"""The step that sets the GTV of each lesion."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from itertools import combinations, count
from pathlib import Path
from typing import cast

import numpy as np

from TumorForecastLib.core.errors import InputError
from TumorForecastLib.core.phases import Phase
from TumorForecastLib.core.settings import (
    DEFAULT_LESION_NAME,
    MAX_LESION_NAME_LENGTH,
    Gtv,
    require_lesion_name,
)
from TumorForecastLib.core.volume import Volume
from TumorForecastLib.io import images
from TumorForecastLib.io.contours.lesions import require_lesion_count
from TumorForecastLib.io.contours.reader import (
    Contour,
    ScanContext,
    read_contours,
    resolve_gtv_phase,
)
from TumorForecastLib.motion import checks
from TumorForecastLib.motion.segmentation import grow_gtv
from TumorForecastLib.steps.context import StepContext, compute_input_fingerprint
from TumorForecastLib.storage import results
from TumorForecastLib.storage.case_directory import CaseDirectory
from TumorForecastLib.storage.lesions import create_lesion_entries
from TumorForecastLib.storage.manifest import JsonObject, StepKey, StepRecord
from TumorForecastLib.storage.schemas import ContourSummary, PhasesSettings, PhasesSummary
from TumorForecastLib.storage.writer import StepOutput

_MAX_OVERLAP_FRACTION = 0.5


@dataclass(frozen=True, eq=False)
class _LesionContour:
    contour: Contour
    settings: JsonObject
    """The step settings that describe its source."""
    name: str
    is_name_fixed: bool
    """Whether `name` was stated or stored. Otherwise it is numbered if it is repeated."""


def needs_midp(context: StepContext, gtvs: Sequence[Gtv]) -> bool:
    """Return whether one of `gtvs` is grown on the MidP, so that the registration comes first."""
    phases = _get_phases(context.writer.require_result("phases", verify=False).record)
    return any(gtv.point_mm is not None and resolve_gtv_phase(gtv, phases) is None for gtv in gtvs)


def set_contours(
    context: StepContext, gtvs: Sequence[Gtv], add: bool = False, replaced_name: str | None = None
) -> None:
    """Make the lesions of `gtvs` the case's, `add` them, or put them in place of `replaced_name`.

    They are validated against the phases, which may be uncommitted.
    """
    require_lesion_count(len(gtvs))
    phases_result = context.writer.require_result("phases")
    volumes = [
        images.read_volume(phases_result.directory / results.get_phase_file_name(index))
        for index in range(len(_get_phases(phases_result.record)))
    ]
    keeps_others = add or replaced_name is not None
    directories = context.directory.split_by_lesion() if keeps_others else {}
    index = len(directories)
    if replaced_name is not None:
        context.directory.select_lesion(replaced_name)
        index = list(directories).index(replaced_name)
        del directories[replaced_name]
        gtvs = [replace(gtvs[0], lesion_name=gtvs[0].lesion_name or replaced_name), *gtvs[1:]]
    kept = [_read_stored_lesion(directory) for directory in directories.values()]
    lesions: list[_LesionContour] = []
    for gtv in gtvs:
        lesions += _read_lesions(context, gtv, phases_result.record, volumes)
        require_lesion_count(len(kept) + len(lesions))
    _store_lesions(context, [*kept[:index], *lesions, *kept[index:]])


def rename_lesion(context: StepContext, name: str, new_name: str) -> None:
    context.directory.select_lesion(name)
    require_lesion_name(new_name, "`new_name`")
    new_name = _normalise_name(new_name)
    directories = context.directory.split_by_lesion()
    lesions = {key: _read_stored_lesion(directory) for key, directory in directories.items()}
    settings = lesions[name].settings | {"lesion_name": new_name}
    lesions[name] = replace(lesions[name], settings=settings, name=new_name)
    entries = create_lesion_entries([lesion.name for lesion in lesions.values()])
    with context.open_transaction() as transaction:
        for directory, entry in zip(directories.values(), entries, strict=True):
            if entry.directory_name not in ("", *transaction.other_lesions):
                transaction.move_lesion(directory.lesion, entry.directory_name)
        _store_lesions(context, list(lesions.values()))


def remove_lesion(context: StepContext, name: str) -> None:
    """Move the results of the lesion `name` to the history."""
    context.directory.select_lesion(name)
    directories = context.directory.split_by_lesion()
    del directories[name]
    if not directories:
        raise InputError(f"'{name}' is the case's only lesion. To replace it, give another GTV.")
    _store_lesions(context, [_read_stored_lesion(item) for item in directories.values()])


def _read_lesions(
    context: StepContext, gtv: Gtv, phases_record: StepRecord, volumes: Sequence[Volume]
) -> list[_LesionContour]:
    phases = _get_phases(phases_record)
    scan_settings = cast(PhasesSettings, phases_record.settings)
    structure_sets = [path for path in map(Path, scan_settings["structure_sets"]) if path.is_file()]
    if gtv.point_mm is None:
        scan = ScanContext(
            phases,
            volumes[0].grid,
            structure_sets,
            scan_settings["other_series"],
            cast(PhasesSummary, phases_record.summary).get("instance_uids", ()),
        )
        contours = read_contours(gtv, scan)
    else:
        phase_index = resolve_gtv_phase(gtv, phases)
        if phase_index is None:
            image = results.read_step_volume(context.directory, "registration", results.MIDP)
        else:
            image = volumes[phase_index]
        contours = [Contour(grow_gtv(image, np.array(gtv.point_mm, float)), phase_index)]
    for contour in contours:
        _validate_contour(contour, volumes, phases, is_part=len(contours) > 1)
    input_paths = (gtv.source, *structure_sets) if gtv.source else ()
    settings = asdict(gtv) | {"contents": [compute_input_fingerprint(path) for path in input_paths]}
    if gtv.lesion_name is None:
        del settings["lesion_name"]  # keeps the cache key of cases that predate the field
    name = _normalise_name(gtv.lesion_name or contours[0].name)
    is_name_fixed = gtv.lesion_name is not None and len(contours) == 1
    return [_LesionContour(contour, settings, name, is_name_fixed) for contour in contours]


def _validate_contour(
    contour: Contour, volumes: Sequence[Volume], phases: Sequence[Phase], is_part: bool
) -> None:
    try:
        if contour.phase is None:
            checks.require_tissue(contour.mask, volumes)
        else:
            checks.check_contour(contour.mask, volumes, phases, contour.phase)
    except InputError as error:
        if not is_part:
            raise
        raise InputError(
            f"The GTV has a separate part of {contour.format_description()}. {error}"
        ) from None


def _read_stored_lesion(directory: CaseDirectory) -> _LesionContour:
    record = directory.require_record("contour")
    mask = results.read_step_volume(directory, "contour", results.CONTOUR)
    contour = Contour(mask, record.summary["phase"], tuple(record.notes))
    return _LesionContour(contour, record.settings, directory.read_lesion_name(), True)


def _store_lesions(context: StepContext, lesions: Sequence[_LesionContour]) -> None:
    entries = create_lesion_entries(_assign_names(lesions))
    _require_separate_masks(
        {entry.name: lesion.contour for entry, lesion in zip(entries, lesions, strict=True)}
    )
    with context.writer.open_transaction() as transaction:
        for index, (entry, lesion) in enumerate(zip(entries, lesions, strict=True)):
            identity = {"lesion": [index, entry.name]} if len(lesions) > 1 else {}
            context.writer.run_step(
                StepKey("contour", entry.directory_name),
                lesion.settings | identity,
                partial(_write_contour, lesion.contour, entry.name, index),
            )
        for removed in set(transaction.other_lesions) - {item.directory_name for item in entries}:
            transaction.remove_lesion(removed)


def _write_contour(contour: Contour, name: str, index: int, directory: Path) -> StepOutput:
    images.write_volume(contour.mask, directory / results.CONTOUR, compress=True)
    summary = ContourSummary(
        phase=contour.phase, volume_ml=contour.mask.volume_ml, name=name, index=index
    )
    return StepOutput(summary, list(contour.notes))


def _normalise_name(text: str) -> str:
    words = "".join(character if character.isprintable() else " " for character in text).split()
    return " ".join(words)[:MAX_LESION_NAME_LENGTH] or DEFAULT_LESION_NAME


def _assign_names(lesions: Sequence[_LesionContour]) -> list[str]:
    """Number the names that are repeated and not fixed: 'GTV 1', 'GTV 2'."""
    counts = Counter(lesion.name for lesion in lesions)
    names: list[str] = []
    for lesion in lesions:
        name = lesion.name
        if not lesion.is_name_fixed and (counts[name] > 1 or f"{name} 1" in counts):
            candidates = (f"{lesion.name} {number}" for number in count(1 + (name in names)))
            name = next(item for item in candidates if item not in (*names, *counts))
        names.append(name)
    return names


def _require_separate_masks(contours: dict[str, Contour]) -> None:
    for (name, contour), (other_name, other) in combinations(contours.items(), 2):
        overlap_ml = Volume(contour.mask.array & other.mask.array, contour.mask.grid).volume_ml
        fraction = overlap_ml / min(contour.mask.volume_ml, other.mask.volume_ml)
        if fraction > _MAX_OVERLAP_FRACTION:
            raise InputError(
                f"'{name}' and '{other_name}' overlap by {100 * fraction:.0f} %, so they are one "
                "lesion. Give only one of them."
            )


def _get_phases(record: StepRecord) -> list[Phase]:
    return [Phase(**phase) for phase in cast(PhasesSummary, record.summary)["phases"]]
