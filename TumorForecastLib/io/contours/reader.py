"""Reading the GTV from a mask file, a segment or a DICOM structure, and finding its phase."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from TumorForecastLib.core import limits
from TumorForecastLib.core.breath_hold import is_breath_hold
from TumorForecastLib.core.errors import InputError
from TumorForecastLib.core.phases import Phase, find_phase
from TumorForecastLib.core.settings import MIDP, Gtv
from TumorForecastLib.core.volume import Grid, Volume
from TumorForecastLib.io import images
from TumorForecastLib.io.contours.lesions import (
    Rasteriser,
    extract_lesions,
    format_volume_and_position,
)
from TumorForecastLib.io.contours.masks import read_mask
from TumorForecastLib.io.contours.names import match_names, strip_number
from TumorForecastLib.io.contours.structure import Structure
from TumorForecastLib.io.contours.structures import read_structures
from TumorForecastLib.io.dicom.files import is_dicom

_ITV_NAME = re.compile(r"(?<![a-z])(itv|igtv)", re.IGNORECASE)


@dataclass(frozen=True, eq=False)
class Contour:
    mask: Volume
    """One lesion on the scan's grid, uint8."""
    phase: int | None
    """The index of the contoured phase, or None for the MidP."""
    notes: tuple[str, ...] = ()
    name: str = ""
    """The name of its structure or segment, if it has one."""

    def format_description(self) -> str:
        return format_volume_and_position(self.mask.volume_ml, self.mask.get_points_mm().mean(0))


@dataclass(frozen=True)
class ScanContext:
    """The properties of the 4DCT that a contour is validated against."""

    phases: Sequence[Phase]
    grid: Grid
    structure_sets: Sequence[Path] = ()
    """The RTSTRUCT and SEG files in the 4DCT's directory."""
    other_series: Sequence[tuple[str, str]] = ()
    """The UID and the description of each series that is not a phase."""
    instance_uids: Sequence[Collection[str]] = ()
    """The SOPInstanceUIDs of each phase's slices, if known."""


def read_contours(gtv: Gtv, scan: ScanContext) -> list[Contour]:
    """Read `gtv.source`, a file or the name of a structure in `scan.structure_sets`.

    Returns:
        A contour for each separate lesion, by descending volume. The first has the notes.

    Raises:
        InputError: The source is ambiguous, empty, too large or of another scan.
    """
    path = Path(gtv.source or "")
    if images.is_image(path):
        return _read_mask_contour(path, gtv, scan)
    if path.is_file():
        if not (is_dicom(path) or path.suffix.lower() == ".dcm"):
            raise InputError(
                f"{path.name} is not a contour file. Expected an RTSTRUCT, a DICOM SEG, or a NRRD, "
                "NIfTI or MHA mask."
            )
        return _read_structure_contour([path], gtv.name, gtv, scan)
    if scan.structure_sets:
        return _read_structure_contour(scan.structure_sets, str(gtv.source), gtv, scan)
    raise InputError(
        f"'{gtv.source}' is not a file, and the 4DCT's directory has no RTSTRUCT or SEG. Give a "
        "mask, RTSTRUCT or SEG file as `Gtv.source`, or a point as `Gtv.point_mm`."
    )


def resolve_gtv_phase(gtv: Gtv, phases: Sequence[Phase]) -> int | None:
    """Return the index in `phases` that `gtv` specifies, or None for the MidP."""
    if is_breath_hold(phases):
        return 0
    phase = gtv.fallback_phase if gtv.phase is None else gtv.phase
    if phase is None:
        raise InputError(
            "The GTV's phase is not specified. Give `Gtv.phase` as that phase's percentage, or as "
            "'midp'."
        )
    return None if str(phase).lower() == MIDP else find_phase(phases, phase)


def _read_mask_contour(path: Path, gtv: Gtv, scan: ScanContext) -> list[Contour]:
    source = read_mask(path, gtv.name)
    _require_tumour_volume(source.volume_ml)
    masks, notes = _extract_gtv(
        source.rasterise(scan.grid), source.rasterise, source.compute_outside_fraction(scan.grid)
    )
    phase = resolve_gtv_phase(gtv, scan.phases)
    return _create_contours(masks, phase, [*source.notes, *notes], source.name)


def _read_structure_contour(
    paths: Sequence[Path], name: str | None, gtv: Gtv, scan: ScanContext
) -> list[Contour]:
    candidates, notes = _find_candidates(paths, name)
    structure = _select_structure(candidates, gtv, scan)
    notes += _check_frame_of_reference(structure, candidates[structure], scan)
    if not structure.polygons_mm:
        raise InputError(
            f"'{structure.name}' is empty: it has no pixels, or no contour with a closed "
            "ContourGeometricType. Choose another structure."
        )
    if structure.open_contour_count:
        notes.append(
            f"Ignored {structure.open_contour_count} of the contours of '{structure.name}', whose "
            "ContourGeometricType is not closed."
        )
    _require_tumour_volume(structure.compute_volume_ml(scan.grid.spacing_mm[2]))
    phase, phase_notes = _resolve_structure_phase(structure, gtv, scan)
    mask, interpolation_notes = structure.rasterise(scan.grid)
    masks, lesion_notes = _extract_gtv(
        mask,
        lambda grid: structure.rasterise(grid)[0],
        structure.compute_outside_fraction(scan.grid),
    )
    notes = [*phase_notes, *notes, *interpolation_notes, *lesion_notes]
    return _create_contours(masks, phase, notes, structure.name)


def _create_contours(
    masks: Sequence[Volume], phase: int | None, notes: Sequence[str], name: str
) -> list[Contour]:
    return [
        Contour(mask, phase, () if index else tuple(notes), name)
        for index, mask in enumerate(masks)
    ]


def _require_tumour_volume(volume_ml: float) -> None:
    if volume_ml > limits.MAX_GTV_ML:
        raise InputError(
            f"The GTV is {volume_ml:,.0f} mL, and the limit is {limits.MAX_GTV_ML:,} mL. "
            "Choose the tumour's own contour."
        )


def _extract_gtv(
    mask: Volume, rasterise: Rasteriser, outside_fraction: float
) -> tuple[list[Volume], list[str]]:
    if not mask.array.any():
        cause = "lies outside the scan" if outside_fraction > 0.5 else "is smaller than a voxel"
        raise InputError(f"The GTV {cause}. Check that it was contoured on this 4DCT.")
    masks, notes = extract_lesions(mask, rasterise)
    if outside_fraction:
        notes.append(
            f"About {max(100 * outside_fraction, 1):.0f} % of the GTV lies outside the scan and "
            "was clipped. The tracked point is the centre of the remainder."
        )
    return masks, notes


def _find_candidates(
    paths: Sequence[Path], name: str | None
) -> tuple[dict[Structure, Path], list[str]]:
    """Return the structures that match `name`, each with its file, and notes."""
    paths_by_structure: dict[Structure, Path] = {}
    errors = []
    for path in paths:
        try:
            paths_by_structure |= dict.fromkeys(read_structures(path), path)
        except InputError as error:
            errors.append(error)
    structures = list(paths_by_structure)
    if errors and not structures:
        raise errors[0]
    if not structures:
        raise InputError(
            f"{paths[0].name} has no structures: it is empty or truncated. Export it again."
        )
    try:
        indices = match_names(name, [structure.name for structure in structures], "structure")
    except InputError as error:
        raise InputError(" ".join(map(str, [error, *errors]))) from None
    notes = []
    if errors:
        notes.append(
            f"Skipped {len(errors)} of the {len(paths)} RTSTRUCT or SEG files as unreadable."
        )
    return {structures[index]: paths_by_structure[structures[index]] for index in indices}, notes


def _select_structure(candidates: dict[Structure, Path], gtv: Gtv, scan: ScanContext) -> Structure:
    structures = list(candidates)
    if len(structures) > 1 and (gtv.phase, gtv.fallback_phase) != (None, None):
        phase = resolve_gtv_phase(gtv, scan.phases)
        structures = [item for item in structures if _find_phase(item, scan) == phase] or structures
    if len({strip_number(item.name) for item in structures}) == 1:
        structures = [item for item in structures if item.polygons_mm] or structures[:1]
    if all(_is_copy(item, structures[0], scan) for item in structures[1:]):
        return structures[0]
    descriptions = [f"'{item.name}'" for item in structures]
    if len({strip_number(item.name) for item in structures}) < len(structures):
        descriptions = [_format_structure(item, candidates[item], scan) for item in structures]
    raise InputError(
        f"{len(structures)} structures match: {', '.join(descriptions)}. Give one's file as "
        "`Gtv.source` and its full name as `Gtv.name`, or its phase as `Gtv.phase`."
    )


def _is_copy(structure: Structure, original: Structure, scan: ScanContext) -> bool:
    return (
        strip_number(structure.name) == strip_number(original.name)
        and structure.series_uid == original.series_uid
        and _find_phase(structure, scan) == _find_phase(original, scan)
        and len(structure.polygons_mm) == len(original.polygons_mm)
        and all(map(np.array_equal, structure.polygons_mm, original.polygons_mm))
    )


def _format_structure(structure: Structure, path: Path, scan: ScanContext) -> str:
    details = "empty"
    if structure.polygons_mm:
        details = format_volume_and_position(
            structure.compute_volume_ml(scan.grid.spacing_mm[2]),
            np.concatenate(structure.polygons_mm).mean(0),
        )
    return f"'{structure.name}' in {path.name} ({details})"


def _check_frame_of_reference(structure: Structure, path: Path, scan: ScanContext) -> list[str]:
    """Accept another FrameOfReferenceUID, with a note, only if a phase's slices are referenced."""
    frame_uids = {phase.frame_of_reference_uid for phase in scan.phases} - {""}
    if not frame_uids or structure.frame_of_reference_uid in {"", *frame_uids}:
        return []
    if any(not structure.instance_uids.isdisjoint(uids) for uids in scan.instance_uids):
        return [
            f"The FrameOfReferenceUID of '{structure.name}' differs from the 4DCT's. It was "
            "accepted because it references this 4DCT's slices."
        ]
    message = f"'{structure.name}' in {path.name} belongs to another frame of reference."
    if _find_phase(structure, scan) is None:
        raise InputError(f"{message} Export the structure set that was drawn on this 4DCT.")
    raise InputError(
        f"{message} It references this 4DCT's series, and only its FrameOfReferenceUID differs: "
        f"{structure.frame_of_reference_uid}, expected {min(frame_uids)}. Export it again with "
        "that UID, or as a mask."
    )


def _find_phase(structure: Structure, scan: ScanContext) -> int | None:
    """Return the index of the one phase whose slices, or else series, `structure` references."""
    indices = [
        index
        for index, uids in enumerate(scan.instance_uids)
        if not structure.instance_uids.isdisjoint(uids)
    ] or [
        index
        for index, phase in enumerate(scan.phases)
        if phase.series_uid and phase.series_uid == structure.series_uid
    ]
    return indices[0] if len(indices) == 1 else None


def _resolve_structure_phase(
    structure: Structure, gtv: Gtv, scan: ScanContext
) -> tuple[int | None, list[str]]:
    """Return the index of the contoured phase, or None for the MidP, and notes."""
    series = dict(scan.other_series).get(structure.series_uid, "") if structure.series_uid else ""
    is_itv = _ITV_NAME.search(structure.name)
    if is_itv or "average" in series or "projection" in series:
        reason = "is an ITV by its name" if is_itv else f"was drawn on {series}"
        return None, [
            f"'{structure.name}' {reason}, so it is not one phase's GTV. It is placed on the MidP, "
            "and the tracked point is its centre."
        ]
    phase = _find_phase(structure, scan)
    if phase is None:
        return resolve_gtv_phase(gtv, scan.phases), []
    if gtv.phase is not None and resolve_gtv_phase(gtv, scan.phases) != phase:
        raise InputError(
            f"'{structure.name}' was drawn on phase {scan.phases[phase].label}, but `Gtv.phase` is "
            f"{gtv.phase}. Omit `Gtv.phase`."
        )
    return phase, []
