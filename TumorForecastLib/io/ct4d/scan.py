"""Discovery of the phases of one 4DCT, in cycle order."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

from TumorForecastLib.core import limits
from TumorForecastLib.core.errors import InputError
from TumorForecastLib.io import images
from TumorForecastLib.io.ct4d import cycle, dicom_series, image_series, sets, single_ct
from TumorForecastLib.io.ct4d.labels import get_name_pattern, infer_labels
from TumorForecastLib.io.ct4d.listing import ScanListing
from TumorForecastLib.io.ct4d.sources import PhaseSource, SkippedItem, group_by
from TumorForecastLib.io.dicom.files import is_dicom

_ARCHIVE_SUFFIXES = (".zip", ".7z", ".rar", ".tar", ".tgz", ".gz", ".bz2", ".xz", ".zst")
_ARCHIVE_REASON = "an archive, which must be unpacked"
_DETACHED_DATA_SUFFIXES = (".raw", ".zraw", ".raw.gz")
_PREFIX_BYTES = 132
"""A DICOM file that is truncated below this size is recognised only by its suffix."""


def find_scan(
    paths: Sequence[Path],
    phase_order: Sequence[str] = (),
    series_set: int | None = None,
    breath_hold: bool = False,
) -> ScanListing:
    """Classify the files under `paths` from their headers.

    Args:
        paths: Files, and directories that are searched recursively.
        phase_order: The phases in cycle order, all by name, label or 1-based row number.
        series_set: The 1-based number of the 4DCT, if there are several.
        breath_hold: Expect a single CT, which becomes the only phase.
    """
    root, files = list_files(paths)
    listing = ScanListing()
    sources = _find_sources(files, root, listing)
    if not (sources or listing.structure_sets or any(item.series_uid for item in listing.skipped)):
        listing.validate()
        raise InputError(_format_no_image_message(paths[0], listing))
    if breath_hold:
        single_ct.select_ct(listing, sorted(sources, key=cycle.get_sort_key), series_set)
        return listing
    sources = _label_by_path(sources)
    if not phase_order and sum(source.label is not None for source in sources) > 1:
        listing.skip([source for source in sources if not source.label], "no phase in its name")
        sources = [source for source in sources if source.label]
    listing.phases = sets.select_set(listing, sources, series_set)
    listing.phases.sort(key=cycle.get_sort_key)
    if phase_order:
        cycle.apply_order(listing, phase_order)
    else:
        listing.notes += sorted({phase.note for phase in listing.phases if phase.note})
    cycle.check_phases(listing)
    return listing


def list_files(paths: Sequence[Path]) -> tuple[Path, list[Path]]:
    """Return the common ancestor directory and the sorted absolute paths of the files."""
    files: list[Path] = []
    for path in paths:
        if not path.exists():
            raise InputError(f"There is no file or directory {path}. Check the path.")
        contents = (item for item in path.rglob("*") if item.is_file()) if path.is_dir() else [path]
        files += islice(contents, limits.MAX_FILES + 1)
    if len(files) > limits.MAX_FILES:
        raise InputError(
            f"{paths[0]} holds over {limits.MAX_FILES:,} files. Give the directory of one patient."
        )
    files = sorted({file.absolute() for file in files})
    first_path = paths[0].absolute()
    root = next(
        directory
        for directory in (first_path, *first_path.parents)
        if directory.is_dir() and all(file.is_relative_to(directory) for file in files)
    )
    return root, files


def _find_sources(files: list[Path], root: Path, listing: ScanListing) -> list[PhaseSource]:
    dicom_files = []
    image_files = []
    for file in files:
        name = file.name.lower()
        if name.startswith(".") or name in ("dicomdir", "thumbs.db"):
            listing.skipped.append(SkippedItem(file.name, "an index or a hidden file"))
        elif images.is_image(file):
            image_files.append(file)
        elif name.endswith(_DETACHED_DATA_SUFFIXES):
            continue
        elif is_dicom(file) or (name.endswith(".dcm") and file.stat().st_size < _PREFIX_BYTES):
            dicom_files.append(file)
        else:
            reason = _ARCHIVE_REASON if name.endswith(_ARCHIVE_SUFFIXES) else "not an image"
            listing.skipped.append(SkippedItem(file.name, reason))
    sources = dicom_series.find_sources(dicom_files, root, listing)
    return sources + image_series.find_sources(image_files, root, listing)


def _format_no_image_message(path: Path, listing: ScanListing) -> str:
    if archives := [item.name for item in listing.skipped if item.reason == _ARCHIVE_REASON]:
        return f"{archives[0]} is an archive. Unpack it, and give the directory of its files."
    return (
        f"{path} holds no DICOM, NRRD, NIfTI or MHA image of a CT.{listing.format_skipped()} "
        "Check the path."
    )


def _label_by_path(sources: list[PhaseSource]) -> list[PhaseSource]:
    """Infer missing labels from the numbers in file names, directory names or descriptions."""
    result = [source for source in sources if source.label]
    unlabelled = (source for source in sources if not source.label)
    for group in group_by(unlabelled, lambda source: get_name_pattern(source.relative_path)):
        paths = [source.relative_path for source in group]
        names = [source.name for source in group]
        labels = infer_labels(paths, not group[0].series_uid or "phase" in paths[0].casefold())
        labels = labels or infer_labels(names, "phase" in names[0].casefold())
        result += [
            replace(source, label=labels[index]) if labels else source
            for index, source in enumerate(group)
        ]
    return result
