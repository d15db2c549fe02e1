"""Validation of output paths, so that an output replaces only an earlier one of its kind."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from TumorForecastLib.core.architectures import STARTER
from TumorForecastLib.core.errors import InputError
from TumorForecastLib.io.checkpoints import read_checkpoint_metadata, resolve_checkpoint_path
from TumorForecastLib.io.forecast_table import COLUMNS
from TumorForecastLib.storage import results
from TumorForecastLib.storage.case_directory import CaseDirectory
from TumorForecastLib.storage.manifest import MANIFEST_NAME

_FORECAST_HEADER = ",".join(COLUMNS[:6]).encode()


@dataclass(frozen=True)
class OutputKind:
    title: str
    matches_file: Callable[[Path], bool]


def _is_forecast_table(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(_FORECAST_HEADER)) == _FORECAST_HEADER


def _is_checkpoint(path: Path) -> bool:
    try:
        read_checkpoint_metadata(path)
    except InputError:
        return False
    return True


FORECAST_TABLE = OutputKind("a forecast CSV", _is_forecast_table)
CHECKPOINT = OutputKind("a checkpoint", _is_checkpoint)


def validate_output_path(
    out: Path, kind: OutputKind, inputs: Iterable[Path | None], parameter: str = "out"
) -> None:
    """Raise `InputError` unless `out` is a new file, an empty one or an earlier one of `kind`.

    `inputs`, the starter and the files of any case are never replaced.
    """
    remedy = f"Give `{parameter}` another file name."
    if _is_part_of_case(out.resolve()):
        raise InputError(f"{out} is part of a case. {remedy}")
    if out.exists():
        if not out.is_file():
            raise InputError(f"{out} is a directory or a device, not a file. {remedy}")
        protected_paths = filter(None, (*inputs, resolve_checkpoint_path(STARTER)))
        if any(path.exists() and out.samefile(path) for path in protected_paths):
            raise InputError(f"{out} is an input, and would be overwritten. {remedy}")
        if out.stat().st_size and not kind.matches_file(out):
            raise InputError(f"{out} exists and is not {kind.title}. {remedy}")
    validate_parent_directory(out, parameter)


def validate_parent_directory(out: Path, parameter: str = "out") -> None:
    """Raise `InputError` if `out` cannot be created, before any time is spent on computing it."""
    parent = next(path for path in out.absolute().parents if path.exists())
    if not (parent.is_dir() and os.access(parent, os.W_OK)):
        raise InputError(f"{parent} is not a writable directory. Give `{parameter}` another path.")


def _is_part_of_case(path: Path) -> bool:
    for directory in map(CaseDirectory, path.parents):
        if directory.exists:
            try:
                records = directory.read_records()
            except InputError:  # an unrelated file that is also named case.json
                continue
            relative_path = path.relative_to(directory.path)
            if relative_path.parts[0].casefold() in (MANIFEST_NAME, *results.RESERVED_NAMES) or any(
                relative_path.as_posix() in record.files for record in records.values()
            ):
                return True
    return False
