"""The journal that makes a change to several files atomic.

Writing the journal is the commit point. Applying it only renames and deletes, so it needs no
disk space, and it can be repeated after a kill.
"""

import shutil
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from itertools import chain
from pathlib import Path

import msgspec

from TumorForecastLib.core.errors import InputError
from TumorForecastLib.io.files import write_json
from TumorForecastLib.storage.case_directory import CaseDirectory
from TumorForecastLib.storage.history import HISTORY_DIRECTORY, get_entry_location
from TumorForecastLib.storage.manifest import LESIONS_DIRECTORY, validate_relative_path

STAGING_DIRECTORY = ".staging"
JOURNAL_NAME = f"{STAGING_DIRECTORY}/journal.json"


@dataclass(frozen=True)
class Journal:
    """Moves are (source, target) paths relative to the case. Fields are in execution order."""

    archive_moves: list[tuple[str, str]] = field(default_factory=list)
    install_moves: list[tuple[str, str]] = field(default_factory=list)
    deleted_entry_ids: list[int] = field(default_factory=list)


def write_journal(directory: CaseDirectory, journal: Journal) -> None:
    write_json(directory / JOURNAL_NAME, asdict(journal))


def apply_journal(directory: CaseDirectory) -> None:
    """Complete a committed change, if there is one, and delete the staging directory."""
    if (directory / JOURNAL_NAME).is_file():
        journal = _read_journal(directory / JOURNAL_NAME)
        for source, target in journal.archive_moves:
            # On a repeat, `source` may already be the newly installed file.
            if not (directory / target).exists():
                _move_file(directory / source, directory / target)
        for source, target in journal.install_moves:
            _move_file(directory / source, directory / target)
        for entry_id in journal.deleted_entry_ids:
            _delete_directory(directory / get_entry_location(entry_id))
        lesion_directories = sorted((directory / LESIONS_DIRECTORY).glob("**/"), reverse=True)
        for path in (directory / HISTORY_DIRECTORY, *lesion_directories):
            with suppress(OSError):  # it is absent or not empty
                path.rmdir()
        (directory / JOURNAL_NAME).unlink()
    _delete_directory(directory / STAGING_DIRECTORY)


def _read_journal(path: Path) -> Journal:
    try:
        journal = msgspec.json.decode(path.read_bytes(), type=Journal)
        for name in chain(*journal.archive_moves, *journal.install_moves):
            validate_relative_path(name)
    except (ValueError, msgspec.DecodeError) as error:
        raise InputError(f"{path} is damaged ({error}). Delete it and try again.") from error
    return journal


def _move_file(source: Path, target: Path) -> None:
    if source.is_file():
        target.parent.mkdir(parents=True, exist_ok=True)
        source.replace(target)


def _delete_directory(path: Path) -> None:
    if path.exists():
        shutil.rmtree(path)
