"""Write access to a case directory: locking, running steps and committing transactions."""

import json
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from filelock import FileLock, Timeout

from TumorForecastLib.core.errors import InputError
from TumorForecastLib.core.progress import Progress
from TumorForecastLib.io.files import compute_fingerprint, encode_json_value
from TumorForecastLib.storage import history
from TumorForecastLib.storage.case_directory import CaseDirectory
from TumorForecastLib.storage.journal import JOURNAL_NAME, STAGING_DIRECTORY, apply_journal
from TumorForecastLib.storage.lesions import format_notes, list_directory_names
from TumorForecastLib.storage.manifest import MANIFEST_NAME, JsonObject, StepKey, StepRecord
from TumorForecastLib.storage.transaction import StepResult, Transaction, write_manifest

_LOCK_NAME = ".lock"
_IGNORED_NAMES = {_LOCK_NAME, f".{MANIFEST_NAME}.part", ".DS_Store", "Thumbs.db", "desktop.ini"}


@dataclass(frozen=True)
class StepOutput:
    """What a step records besides its files."""

    summary: Mapping[str, object] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


type StepFunction = Callable[[Path], StepOutput]
"""Writes a step's files into the directory that it is given."""


class CaseWriter:
    def __init__(self, directory: CaseDirectory, progress: Progress) -> None:
        self._directory = directory
        self._progress = progress
        self._lock = FileLock(directory / _LOCK_NAME, timeout=0)
        self._transaction: Transaction | None = None
        self._emitted_notes: set[str] = set()

    def validate_directory(self) -> None:
        """Raise `InputError` unless the directory is a case, empty or absent."""
        path = self._directory.path
        if self._directory.exists:
            self._directory.read_records()
        elif path.exists() and (
            not path.is_dir() or {item.name for item in path.iterdir()} - _IGNORED_NAMES
        ):
            raise InputError(f"{path} exists and is not a case. Give a new or empty directory.")

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Hold the case's lock, which is re-entrant. A new case that stays empty is deleted."""
        self.validate_directory()
        is_new = not self._directory.path.exists()
        self._directory.path.mkdir(parents=True, exist_ok=True)
        try:
            self._lock.acquire()
        except Timeout:
            raise InputError(
                f"Another command is working on {self._directory.path}. Wait for it to finish."
            ) from None
        try:
            if not self._directory.exists:
                write_manifest(self._directory / MANIFEST_NAME, {})
            if self._lock.lock_counter == 1:
                apply_journal(self._directory)
            yield
        finally:
            self._lock.release()
            has_staged_files = (self._directory / STAGING_DIRECTORY).exists()
            if is_new and not has_staged_files and not self._directory.read_records():
                shutil.rmtree(self._directory.path)

    def recover_interrupted_commit(self) -> None:
        """Complete the commit of a process that was killed. Otherwise write nothing."""
        if (self._directory / JOURNAL_NAME).is_file():
            with self.lock():
                pass

    @contextmanager
    def open_transaction(self, is_silent: bool = False) -> Iterator[Transaction]:
        """Commit all enclosed steps together, or none after an exception or a kill.

        A nested call joins the outer transaction. Until the commit, `CaseDirectory` reads the
        earlier state, and new files are read through `StepResult.directory`.
        """
        if self._transaction is not None:
            yield self._transaction
            return
        with self.lock():
            transaction = Transaction(self._directory)
            self._transaction = transaction
            try:
                yield transaction
                transaction.write_journal()
            finally:
                self._transaction = None
                apply_journal(self._directory)
        if not is_silent:
            self._emit_history_messages(transaction)

    @contextmanager
    def revert_on_input_error(self) -> Iterator[None]:
        """Hold the lock, and undo what the enclosed steps replaced if one raises `InputError`.

        This is for commands that commit step by step, where some input can only be validated
        against a computed result.
        """
        with self.lock():
            records = self._directory.read_records()
            archive = history.read_archive(self._directory)
            try:
                yield
            except InputError:
                self._revert(records, archive)
                raise

    def run_step(
        self, step: str | StepKey, settings: Mapping[str, object], compute: StepFunction
    ) -> StepResult:
        """Make the step's result for `settings` current.

        `compute` is called only if neither the case nor its history holds that result.
        """
        key = StepKey.parse(step)
        stored_settings = _normalise_json(settings)
        is_nested = self._transaction is not None
        with self.open_transaction() as transaction:
            if not (
                transaction.is_current(key, stored_settings)
                or transaction.restore_result(key, stored_settings)
            ):
                location = transaction.create_staging_location()
                record = _compute_record(self._directory / location, key, stored_settings, compute)
                transaction.install_result(key, record, location)
            result = transaction.get_result(key)
        for note in format_notes(transaction.records, key):
            if note not in self._emitted_notes:
                self._emitted_notes.add(note)
                self._progress.emit_message(f"Note: {note}", is_stored_note=True)
        return result if is_nested else StepResult(result.record, self._directory / key.prefix)

    def require_result(self, step: str | StepKey, verify: bool = True) -> StepResult:
        """Return a step's result, which may belong to the open transaction."""
        key = StepKey.parse(step)
        if self._transaction is not None and self._transaction.is_pending(key):
            return self._transaction.get_result(key)
        return StepResult(self._directory.require_record(key, verify), self._directory / key.prefix)

    def clear_history(self) -> None:
        with self.open_transaction() as transaction:
            transaction.delete_entries(history.list_entry_ids(self._directory))

    def _revert(
        self, records: dict[str, StepRecord], archive: dict[int, history.ArchivedResult]
    ) -> None:
        """Make `records` current again, and delete the results that had replaced them."""
        latest_records = self._directory.read_records()
        added_lesions = set(list_directory_names(latest_records)).difference(
            list_directory_names(records)
        )
        if not (added_lesions and "contour" in records) and all(
            latest_records.get(key) == record for key, record in records.items() if record.current
        ):
            return
        with self.open_transaction(is_silent=True) as transaction:
            for lesion in added_lesions:
                transaction.remove_lesion(lesion)
            for key, record in records.items():
                if record.current and transaction.restore_result_id(
                    StepKey.parse(key), record.result_id
                ):
                    transaction.records[key] = record
            for key, record in list(transaction.records.items()):
                if not record.current and key not in records:
                    del transaction.records[key]
                elif not record.current and not records[key].current:
                    transaction.records[key] = records[key]
        earlier_records = [*records.values(), *(result.record for result in archive.values())]
        earlier_ids = {record.result_id for record in earlier_records}
        with self.open_transaction() as transaction:
            transaction.delete_entries(
                entry_id
                for entry_id, result in list(transaction.archive.items())
                if not result.modified_files and result.record.result_id not in earlier_ids
            )
        self._progress.emit_message("The input was refused, so the earlier results were restored.")

    def _emit_history_messages(self, transaction: Transaction) -> None:
        if titles := [key.title for key in transaction.list_restored_keys()]:
            self._progress.emit_message(f"Restored from the history: {', '.join(titles)}.")
        entries = []
        for entry_id, result in transaction.list_archived_entries().items():
            for name in result.modified_files:
                path = self._directory / history.get_entry_location(entry_id) / name
                self._progress.emit_message(
                    f"{name} was edited or damaged. That version is kept as {path}."
                )
            if not result.modified_files:
                entries.append(f"{StepKey.parse(result.key).title} (ID {entry_id})")
        if entries:
            self._progress.emit_message(
                f"Replaced or outdated, and kept in {self._directory / history.HISTORY_DIRECTORY}: "
                f"{', '.join(entries)}. To restore one, return to the earlier settings, or run "
                f'`tumorforecast history "{self._directory.path}" --restore ID`.'
            )


def _normalise_json(values: Mapping[str, object]) -> JsonObject:
    """Return `values` as they are after a round trip through `case.json`."""
    return dict(json.loads(json.dumps(values, default=encode_json_value)))


def _compute_record(
    root: Path, key: StepKey, settings: JsonObject, compute: StepFunction
) -> StepRecord:
    (root / key.prefix).mkdir(parents=True)
    output = compute(root / key.prefix)
    paths = sorted(path for path in root.rglob("*") if path.is_file())
    files = {path.relative_to(root).as_posix(): compute_fingerprint(path) for path in paths}
    return StepRecord(settings, files, _normalise_json(output.summary), list(output.notes))
