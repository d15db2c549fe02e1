"""Results that were replaced or outdated. `history/ID/` holds one, with its `entry.json`."""

import json
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from TumorForecastLib.storage.case_directory import CaseDirectory
from TumorForecastLib.storage.manifest import StepKey, StepRecord

HISTORY_DIRECTORY = "history"
ENTRY_NAME = "entry.json"
LEGACY_DIRECTORY = "outdated"
"""Where earlier releases moved outdated files. It is never changed."""


@dataclass(frozen=True)
class ArchivedResult:
    """The schema of `entry.json`. Field names are stored keys."""

    key: str
    record: StepRecord
    inputs: dict[str, str]
    """The `result_id` of each dependency that the result was computed from, by stored key."""
    modified_files: list[str]
    """Files that the step did not write as they are. They prevent restoring."""
    archived_at: str
    lesion_names: list[str] = field(default_factory=list)
    """The names that the result shows, if it shows several."""


@dataclass(frozen=True)
class HistoryEntry:
    id: int
    step: str
    description: str
    """One line for a user."""
    size_bytes: int


def get_entry_location(entry_id: int) -> str:
    return f"{HISTORY_DIRECTORY}/{entry_id}"


def list_entry_ids(directory: CaseDirectory) -> list[int]:
    """Return the ID of every entry directory, even a damaged one, in ascending order."""
    names = (path.name for path in (directory / HISTORY_DIRECTORY).glob("[1-9]*/"))
    return sorted(int(name) for name in names if name.isascii() and name.isdecimal())


def read_archive(directory: CaseDirectory) -> dict[int, ArchivedResult]:
    """Return the archived results by ID, oldest first, without those whose entry is damaged."""
    archive = {}
    for entry_id in list_entry_ids(directory):
        path = directory / get_entry_location(entry_id) / ENTRY_NAME
        try:
            result = msgspec.convert(json.loads(path.read_bytes()), ArchivedResult)
            result.record.validate(result.key)
        except (FileNotFoundError, ValueError, msgspec.ValidationError):
            continue
        archive[entry_id] = result
    return archive


def list_history(directory: CaseDirectory) -> list[HistoryEntry]:
    """Return the case's history, oldest first."""
    return [
        HistoryEntry(
            entry_id,
            result.key,
            _format_description(result),
            sum(
                path.stat().st_size
                for path in _list_files(directory / get_entry_location(entry_id))
            ),
        )
        for entry_id, result in read_archive(directory).items()
    ]


def list_legacy_files(directory: CaseDirectory) -> list[Path]:
    return _list_files(directory / LEGACY_DIRECTORY)


def _list_files(directory: Path) -> list[Path]:
    return sorted(path for path in directory.rglob("*") if path.is_file())


def _format_description(result: ArchivedResult) -> str:
    key = StepKey.parse(result.key)
    details = _format_details(key.step, result.record)
    if result.modified_files:
        details = f"{', '.join(result.modified_files)} was edited or damaged"
    heading = f"{key.title[0].upper()}{key.title[1:]}, until {result.archived_at}"
    return f"{heading}: {details}" if details else heading


def _format_details(step: str, record: StepRecord) -> str:
    settings = record.settings
    summary = record.summary
    match step:
        case "phases":
            return ", ".join(phase["label"] for phase in summary["phases"])
        case "contour":
            return f"{summary['volume_ml']:.1f} mL"
        case "imager":
            stated = [f"{k} {v}" for k, v in settings.items() if k not in ("preset", "file")]
            return ", ".join([settings.get("preset", "from a file"), *stated])
        case "drr":
            return f"{summary['frames']} frames"
        case "network":
            return str(summary["description"])
        case "evaluation":
            return f"{settings.get('sequences')} sequences, {settings.get('detector')} detector"
        case "report":
            return f"latency {settings.get('latency_s')} s"
    return ""
