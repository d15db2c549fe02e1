"""Export of the MidP, the GTVs, the ITVs and the PTVs as DICOM, for the planning system."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import cast

from TumorForecastLib.core import colours, margins
from TumorForecastLib.core.errors import InputError
from TumorForecastLib.io.dicom.export import Structure, read_planning_identity, write_dicom
from TumorForecastLib.io.dicom.files import is_dicom
from TumorForecastLib.reporting.planning_text import format_ptv_description
from TumorForecastLib.steps.context import StepContext
from TumorForecastLib.steps.margins import create_target_anatomy, get_margins
from TumorForecastLib.storage.outputs import validate_parent_directory
from TumorForecastLib.storage.schemas import PhasesSettings

_PTV_COLOURS = {
    margins.ITV: colours.BASELINE,
    margins.MIDP: colours.TRUTH,
    margins.BREATH_HOLD: colours.TRUTH,
    margins.GATING: colours.GTV,
    margins.TRACKING: colours.WARNING,
}
_UNRELIABLE = margins.Conclusion.TRACKING_UNRELIABLE
_MAX_NAME_BYTES = 40


def export_dicom(context: StepContext, out: Path, reference: Path | None) -> None:
    """Write a CT series and an RTSTRUCT into the new or empty directory `out`.

    A case stores no patient identity, so it is read from `reference`, a planning slice. That
    defaults to the first file of the scan that the case was loaded from.
    """
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise InputError(f"{out.resolve()} exists and is not empty. Give a new or empty directory.")
    validate_parent_directory(out / "RTSTRUCT.dcm")
    midp = context.model.midp
    frame_uid = context.directory.read_phases()[0].frame_of_reference_uid
    if reference is None and frame_uid:
        settings = cast(PhasesSettings, context.directory.read_settings("phases", PhasesSettings))
        reference = Path(settings["first_file"])
    if reference is not None and not (reference.is_file() and is_dicom(reference)):
        raise InputError(
            "The patient's identity is read from the planning scan, whose file is missing or not "
            "DICOM. Give one of the scan's DICOM files as `reference`."
        )
    identity = read_planning_identity(reference)
    if frame_uid and identity["FrameOfReferenceUID"] != frame_uid:
        raise InputError(
            "`reference` is in another frame of reference than this 4DCT. Give one of the 4DCT's "
            "own slices."
        )
    if reference is None:
        context.progress.emit_message(
            "The 4DCT was not DICOM, so the export has no patient and a new frame of reference. "
            "Give `reference` to copy them from a DICOM file."
        )
    structures = _create_structures(context)
    with _stage_directory(out) as staging_directory:
        write_dicom(midp, structures, identity, staging_directory)


def _create_structures(context: StepContext) -> list[Structure]:
    """Return each lesion's GTV, ITV and PTVs. With several lesions, its name ends theirs."""
    contexts = context.split_by_lesion()
    case_margins = get_margins(context)
    structures = []
    for number, lesion in enumerate(case_margins.lesions, 1):
        suffix = _format_name_suffix(number, lesion.name) if len(contexts) > 1 else ""
        anatomy = create_target_anatomy(contexts[lesion.name])
        structures.append(Structure(f"GTV{suffix}", "GTV", colours.FORECAST, anatomy.gtv))
        if margins.ITV in lesion.strategies:
            structures.append(Structure(f"ITV{suffix}", "GTV", colours.PATH, anatomy.itv))
        for key, values in lesion.strategies.items():
            name = f"PTV_{margins.STRATEGY_TITLES[key]}{suffix}"
            description = format_ptv_description(key, values, case_margins)
            if key in margins.IMAGE_GUIDED_STRATEGIES and lesion.conclusion == _UNRELIABLE:
                context.progress.emit_message(f"{name} is left out. {lesion.explanation}")
                continue
            ptv = anatomy.create_ptv(key, values)
            structures.append(Structure(name, "PTV", _PTV_COLOURS[key], ptv, description))
            context.progress.emit_message(f"{name}: {description}")
        if margins.TRACKING not in lesion.strategies:
            context.progress.emit_message(lesion.explanation)
    return structures


def _format_name_suffix(number: int, name: str) -> str:
    """`number` keeps names unique when they are cut to fit a DICOM long string."""
    text = "".join(c if c.isprintable() and c != "\\" else "_" for c in name)
    return f"_{number}_" + text.encode()[:_MAX_NAME_BYTES].decode(errors="ignore").rstrip()


@contextmanager
def _stage_directory(out: Path) -> Iterator[Path]:
    """Yield a temporary directory whose files become those of `out` if the block completes."""
    # An existing `out` may be the working directory or a mount point, which cannot be replaced.
    is_existing = out.exists()
    parent = out if is_existing else out.absolute().parent
    parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".export-", dir=parent) as temporary_directory:
        staging_directory = Path(temporary_directory, "dicom")
        staging_directory.mkdir()
        yield staging_directory
        if is_existing:
            for path in list(staging_directory.iterdir()):
                path.rename(out / path.name)
        else:
            staging_directory.rename(out)
