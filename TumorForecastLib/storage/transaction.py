"""A change to a case's records and history, which is planned in memory and then committed.

A result's *location* is the directory, relative to the case, that holds its files until the
commit: the case itself, a staging directory or a history entry.
"""

import platform
import shutil
import time
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, replace
from importlib.metadata import version
from itertools import count
from pathlib import Path

from TumorForecastLib import __version__
from TumorForecastLib.core.errors import InputError
from TumorForecastLib.core.resources import PRODUCT
from TumorForecastLib.io.files import compute_fingerprint, write_json
from TumorForecastLib.storage import history
from TumorForecastLib.storage.case_directory import CaseDirectory
from TumorForecastLib.storage.history import ArchivedResult, get_entry_location
from TumorForecastLib.storage.journal import STAGING_DIRECTORY, Journal, write_journal
from TumorForecastLib.storage.lesions import (
    list_directory_names,
    list_lesions,
    require_unique_names,
)
from TumorForecastLib.storage.manifest import (
    FORMAT_VERSION,
    MANIFEST_NAME,
    JsonObject,
    Manifest,
    StepKey,
    StepRecord,
)

_CASE_LOCATION = "."
_RENAME_REASON = "a lesion was renamed"


@dataclass(frozen=True)
class StepResult:
    record: StepRecord
    directory: Path
    """Where the step's files are until its transaction is committed."""


class Transaction:
    def __init__(self, directory: CaseDirectory) -> None:
        self._directory = directory
        self._stored_records = directory.read_records()
        self.records = dict(self._stored_records)
        self.archive = history.read_archive(directory)
        self._locations = dict.fromkeys(self.records, _CASE_LOCATION)
        self._entry_locations = {id_: get_entry_location(id_) for id_ in self.archive}
        self._entry_ids = count(max(history.list_entry_ids(directory), default=0) + 1)
        self._staging_indices = count()
        self._deleted_entry_ids: set[int] = set()

    @property
    def other_lesions(self) -> list[str]:
        """The `StepKey.lesion` of each lesion after the first."""
        return list_directory_names(self.records)

    def get_result(self, key: StepKey) -> StepResult:
        location = self._locations[str(key)]
        return StepResult(self.records[str(key)], self._directory / location / key.prefix)

    def is_pending(self, key: StepKey) -> bool:
        """Return whether the step's result will be moved into the case by the commit."""
        return self._locations.get(str(key), _CASE_LOCATION) != _CASE_LOCATION

    def is_current(self, key: StepKey, settings: JsonObject) -> bool:
        """Return whether the step has a current, intact result for `settings`."""
        record = self._get_current_record(key)
        return (
            record is not None
            and record.settings == settings
            and self._is_intact(record, self._locations[str(key)])
        )

    def create_staging_location(self) -> str:
        return f"{STAGING_DIRECTORY}/{next(self._staging_indices)}"

    def install_result(self, key: StepKey, record: StepRecord, location: str) -> None:
        """Make `record` current, and archive the results that it replaces or outdates.

        Archived dependents that were computed from the same result are restored.
        """
        previous = self._get_current_record(key)
        is_changed = previous is None or previous.result_id != record.result_id
        if previous is not None and (is_changed or self._list_modified_files(key)):
            self._archive_result(key)
        if is_changed:
            self._outdate_results(self._list_dependents(key, self.records), f"{key.title} changed")
        elif previous is not None and previous.summary.get("name") != record.summary.get("name"):
            named_keys = [item for item in _sort_keys(self.records) if self._get_shown_names(item)]
            self._outdate_results(named_keys, _RENAME_REASON)
        self._archive_unrecorded_files(key, record)
        self.records[str(key)] = record
        self._locations[str(key)] = location
        if is_changed:
            self._restore_dependents(key)

    def remove_lesion(self, lesion: str) -> None:
        """Archive the results of a lesion after the first, and those that included it."""
        key = StepKey("contour", lesion)
        if self._get_current_record(key):
            self._archive_result(key)
        dependents = self._list_dependents(key, self.records)
        self._outdate_results(dependents, f"the lesion {lesion} was removed")
        for other in self._list_lesion_keys(lesion):
            del self.records[str(other)]
        self._restore_dependents(key)

    def move_lesion(self, lesion: str, new_lesion: str) -> None:
        """Copy a lesion's results to an unused directory, and archive the originals."""
        drr = StepKey("drr")  # it has a file in each lesion's directory
        self._outdate_results([drr, *self._list_dependents(drr, self.records)], _RENAME_REASON)
        keys = self._list_lesion_keys(lesion)
        for key in filter(self._get_current_record, keys):
            self._archive_result(key)
        for key in keys:
            target = replace(key, lesion=new_lesion)
            source_root = self._directory / self._locations[str(key)]
            record = self.records.pop(str(key))
            location = self.create_staging_location()
            files = {}
            for name, fingerprint in record.files.items():
                new_name = target.prefix + name.removeprefix(key.prefix)
                files[new_name] = fingerprint
                if record.current and (source_root / name).is_file():
                    (self._directory / location / new_name).parent.mkdir(
                        parents=True, exist_ok=True
                    )
                    shutil.copyfile(source_root / name, self._directory / location / new_name)
            self.records[str(target)] = replace(record, files=files)
            self._locations[str(target)] = location

    def restore_result(self, key: StepKey, settings: JsonObject | None = None) -> bool:
        """Restore the newest result that has the current inputs, and `settings` if given.

        Returns whether there was one.
        """
        entry_id = self._find_entry(key, settings=settings)
        if entry_id is not None:
            self._install_entry(entry_id)
        return entry_id is not None

    def restore_entry(self, entry_id: int) -> None:
        """Restore one entry, after the results that it was computed from."""
        if entry_id not in self.archive:
            known = ", ".join(map(str, self.archive)) or "none"
            raise InputError(f"The history has no entry {entry_id}. Its entries are: {known}.")
        result = self.archive[entry_id]
        key = StepKey.parse(result.key)
        files_remedy = f"Its files are in {self._directory / get_entry_location(entry_id)}."
        if not self._is_restorable(entry_id):
            raise InputError(
                f"Entry {entry_id} cannot be restored, because a file in it was edited or "
                f"damaged. {files_remedy}"
            )
        location = self._remove_entry(entry_id)
        dependencies = _sort_keys(result.inputs)
        if StepKey("imager") in (key, *dependencies):
            # The imager was aimed at all the lesions of its time, and at no others.
            for lesion in set(self.other_lesions) - {item.lesion for item in dependencies}:
                self.remove_lesion(lesion)
        for dependency in dependencies:
            if not self.restore_result_id(dependency, result.inputs[str(dependency)]):
                raise InputError(
                    f"Entry {entry_id} needs {dependency.title} that it was computed from, which "
                    f"the history no longer holds intact. Run `tumorforecast "
                    f"{dependency.definition.command}` with the earlier settings. {files_remedy}"
                )
        if result.lesion_names != self._get_shown_names(key):
            raise InputError(
                f"Entry {entry_id} names the lesions {', '.join(result.lesion_names)}. Give them "
                f"those names again, or run `tumorforecast {key.definition.command}`."
            )
        self.install_result(key, result.record, location)
        require_unique_names([entry.name for entry in list_lesions(self.records)])

    def restore_result_id(self, key: StepKey, result_id: str) -> bool:
        """Make the result with `result_id` current. Returns whether it is available."""
        record = self._get_current_record(key)
        if record is not None and record.result_id == result_id:
            return True
        entry_id = self._find_entry(key, result_id=result_id)
        if entry_id is not None:
            self._install_entry(entry_id)
        return entry_id is not None

    def delete_entries(self, entry_ids: Iterable[int]) -> None:
        """Delete entries that were committed before this transaction."""
        for entry_id in entry_ids:
            self.archive.pop(entry_id, None)
            self._deleted_entry_ids.add(entry_id)

    def list_archived_entries(self) -> dict[int, ArchivedResult]:
        """Return the entries for the files that this transaction moves out of the case."""
        return {
            entry_id: result
            for entry_id, result in self.archive.items()
            if self._entry_locations[entry_id] == _CASE_LOCATION
        }

    def list_restored_keys(self) -> list[StepKey]:
        return [
            key
            for key in _sort_keys(self.records)
            if self._get_current_record(key)
            and self._locations[str(key)].startswith(history.HISTORY_DIRECTORY)
        ]

    def write_journal(self) -> None:
        """Commit the change, if there is one. `apply_journal` then moves the files."""
        journal = Journal(deleted_entry_ids=sorted(self._deleted_entry_ids))
        for entry_id, result in self.archive.items():
            source = self._entry_locations[entry_id]
            target = get_entry_location(entry_id)
            if source != target:
                journal.archive_moves.extend(self._list_moves(result.record, source, target))
                entry_name = f"{target}/{history.ENTRY_NAME}"
                staged_name = f"{STAGING_DIRECTORY}/{entry_name}"
                write_json(self._directory / staged_name, asdict(result))
                journal.install_moves.append((staged_name, entry_name))
        for key, record in self.records.items():
            if record.current and self._locations[key] != _CASE_LOCATION:
                moves = self._list_moves(record, self._locations[key], _CASE_LOCATION)
                journal.install_moves.extend(moves)
        if self.records != self._stored_records:
            staged_name = f"{STAGING_DIRECTORY}/{MANIFEST_NAME}"
            write_manifest(self._directory / staged_name, self.records)
            journal.install_moves.append((staged_name, MANIFEST_NAME))
        if journal != Journal():
            write_journal(self._directory, journal)

    def _list_moves(self, record: StepRecord, source: str, target: str) -> list[tuple[str, str]]:
        return [
            (f"{source}/{name}", f"{target}/{name}")
            for name in record.files
            if (self._directory / source / name).is_file()
        ]

    def _get_current_record(self, key: StepKey) -> StepRecord | None:
        record = self.records.get(str(key))
        return record if record is not None and record.current else None

    def _get_inputs(self, key: StepKey) -> dict[str, str]:
        dependencies = key.list_dependencies(self.other_lesions)
        records = {str(other): self._get_current_record(other) for other in dependencies}
        return {other: record.result_id for other, record in records.items() if record}

    def _list_dependents(self, key: StepKey, candidates: Iterable[str]) -> list[StepKey]:
        lesions = [*self.other_lesions, key.lesion]
        return [item for item in _sort_keys(candidates) if key in item.list_dependencies(lesions)]

    def _list_lesion_keys(self, lesion: str) -> list[StepKey]:
        return [
            key for key in _sort_keys(self.records) if (key.lesion, key.fraction) == (lesion, "")
        ]

    def _get_shown_names(self, key: StepKey) -> list[str]:
        names = [entry.name for entry in list_lesions(self.records)]
        is_shown = len(names) > 1 and key.definition.shows_lesion_names and not key.fraction
        return names if is_shown else []

    def _outdate_results(self, keys: Iterable[StepKey], reason: str) -> None:
        current_keys = list(filter(self._get_current_record, keys))
        for key in current_keys:
            self._archive_result(key)
        for key in current_keys:
            self.records[str(key)] = replace(self.records[str(key)], current=False, reason=reason)

    def _is_intact(self, record: StepRecord, location: str) -> bool:
        paths = {self._directory / location / name: value for name, value in record.files.items()}
        return all(
            path.is_file() and compute_fingerprint(path) == expected
            for path, expected in paths.items()
        )

    def _list_modified_files(self, key: StepKey) -> list[str]:
        root = self._directory / self._locations[str(key)]
        return [
            name
            for name, expected in self.records[str(key)].files.items()
            if (root / name).is_file() and compute_fingerprint(root / name) != expected
        ]

    def _is_restorable(self, entry_id: int) -> bool:
        result = self.archive[entry_id]
        location = self._entry_locations[entry_id]
        return not result.modified_files and self._is_intact(result.record, location)

    def _find_entry(
        self, key: StepKey, settings: JsonObject | None = None, result_id: str | None = None
    ) -> int | None:
        inputs = _select_own_inputs(key, self._get_inputs(key))
        for entry_id, result in reversed(self.archive.items()):
            if (
                result.key == str(key)
                and _select_own_inputs(key, result.inputs) == inputs
                and result.lesion_names == self._get_shown_names(key)
                and settings in (None, result.record.settings)
                and result_id in (None, result.record.result_id)
                and self._is_restorable(entry_id)
            ):
                return entry_id
        return None

    def _add_entry(
        self, key: StepKey, record: StepRecord, location: str, modified_files: list[str]
    ) -> None:
        entry_id = next(self._entry_ids)
        self.archive[entry_id] = ArchivedResult(
            str(key),
            record,
            self._get_inputs(key),
            modified_files,
            time.strftime("%Y-%m-%d %H:%M"),
            self._get_shown_names(key),
        )
        self._entry_locations[entry_id] = location

    def _archive_result(self, key: StepKey) -> None:
        location = self._locations[str(key)]
        self._add_entry(key, self.records[str(key)], location, self._list_modified_files(key))

    def _archive_unrecorded_files(self, key: StepKey, record: StepRecord) -> None:
        """Archive the user's own files at the paths that `record` is about to use."""
        owners = [
            *(item for item in self._stored_records.values() if item.current),
            *(result.record for result in self.list_archived_entries().values()),
        ]
        files = {
            name: fingerprint
            for name, fingerprint in record.files.items()
            if (self._directory / name).is_file() and not any(name in item.files for item in owners)
        }
        if files:
            self._add_entry(key, replace(record, files=files), _CASE_LOCATION, list(files))

    def _remove_entry(self, entry_id: int) -> str:
        """Remove an entry from the archive, and return the location of its files."""
        del self.archive[entry_id]
        self._deleted_entry_ids.add(entry_id)
        return self._entry_locations[entry_id]

    def _install_entry(self, entry_id: int) -> None:
        result = self.archive[entry_id]
        self.install_result(StepKey.parse(result.key), result.record, self._remove_entry(entry_id))

    def _restore_dependents(self, key: StepKey) -> None:
        for other in self._list_dependents(key, {result.key for result in self.archive.values()}):
            record = self.records.get(str(other))
            is_removed = other.lesion not in ("", *self.other_lesions)
            if not is_removed and (record is None or not record.current):
                is_fixed = record is not None and other.definition.has_persistent_settings
                self.restore_result(other, record.settings if record and is_fixed else None)


def write_manifest(path: Path, records: Mapping[str, StepRecord]) -> None:
    libraries = {name: version(name) for name in ("torch", "numpy", "pydicom")}
    manifest = Manifest(
        PRODUCT,
        FORMAT_VERSION,
        versions={PRODUCT: __version__, "python": platform.python_version(), **libraries},
        steps={str(key): records[str(key)] for key in _sort_keys(records)},
    )
    write_json(path, asdict(manifest))


def _select_own_inputs(key: StepKey, inputs: Mapping[str, str]) -> dict[str, str]:
    """Omit the other lesions from a lesion's inputs: they affect it only through the imager."""
    return {
        str(other): inputs[str(other)]
        for other in _sort_keys(inputs)
        if key.definition.is_shared or other.definition.is_shared or other.lesion == key.lesion
    }


def _sort_keys(keys: Iterable[str]) -> list[StepKey]:
    return sorted(map(StepKey.parse, keys), key=lambda key: key.execution_order)
