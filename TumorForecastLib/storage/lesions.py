"""The lesions of a case, which are those that have a `contour` record."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from TumorForecastLib.core.errors import InputError
from TumorForecastLib.core.settings import DEFAULT_LESION_NAME
from TumorForecastLib.storage.manifest import StepKey, StepRecord

_MAX_DIRECTORY_NAME_LENGTH = 48
WINDOWS_DEVICE_NAME = re.compile(r"(con|prn|aux|nul|com\d|lpt\d) *(\.|$)", re.IGNORECASE)


@dataclass(frozen=True)
class LesionEntry:
    name: str
    """The user's text."""
    directory_name: str
    """Its directory in `lesions/`, and its `StepKey.lesion`. Empty for the first lesion."""


def list_lesions(records: Mapping[str, StepRecord]) -> list[LesionEntry]:
    """Return the lesions in the order in which they were given."""
    keys = [key for key in map(StepKey.parse, records) if key.step == "contour"]
    keys.sort(key=lambda key: (bool(key.lesion), records[str(key)].summary.get("index", 0)))
    return [
        LesionEntry(records[str(key)].summary.get("name", DEFAULT_LESION_NAME), key.lesion)
        for key in keys
    ]


def list_directory_names(records: Mapping[str, StepRecord]) -> list[str]:
    """Return the `StepKey.lesion` of each lesion after the first."""
    return [entry.directory_name for entry in list_lesions(records) if entry.directory_name]


def create_lesion_entries(names: Sequence[str]) -> list[LesionEntry]:
    """Give each lesion after the first a directory that is valid and unique on every platform."""
    require_unique_names(names)
    entries = [LesionEntry(names[0], "")]
    for name in names[1:]:
        used_names = {entry.directory_name.casefold() for entry in entries}
        stem = _to_directory_name(name)
        candidates = (stem, *(f"{stem}-{number}" for number in range(2, len(names) + 1)))
        entries.append(
            LesionEntry(
                name, next(item for item in candidates if item.casefold() not in used_names)
            )
        )
    return entries


def require_unique_names(names: Sequence[str]) -> None:
    for name in names:
        if names.count(name) > 1:
            raise InputError(
                f"{names.count(name)} lesions would be named '{name}'. Give each its own "
                "`Gtv.lesion_name`."
            )


def format_notes(records: Mapping[str, StepRecord], key: StepKey) -> list[str]:
    """Return a step's notes. With several lesions, each starts with the name of its lesion."""
    names = {entry.directory_name: entry.name for entry in list_lesions(records)}
    is_named = len(names) > 1 and not (key.definition.is_shared or key.fraction)
    prefix = f"{names.get(key.lesion, key.lesion)}: " if is_named else ""
    return [prefix + note for note in records[str(key)].notes]


def _to_directory_name(name: str) -> str:
    text = re.sub(r"[^\w .-]+", "_", unicodedata.normalize("NFC", name))
    text = text[:_MAX_DIRECTORY_NAME_LENGTH].strip(" .-_") or "lesion"
    return f"_{text}" if WINDOWS_DEVICE_NAME.match(text) else text
