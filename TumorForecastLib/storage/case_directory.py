"""Read-only access to a case directory: its records and the status of each step."""

import json
from copy import deepcopy
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import cast

import msgspec

from TumorForecastLib.core.errors import InputError
from TumorForecastLib.core.phases import Phase
from TumorForecastLib.core.resources import PRODUCT
from TumorForecastLib.core.settings import DEFAULT_LESION_NAME
from TumorForecastLib.io.files import compute_fingerprint
from TumorForecastLib.storage.lesions import format_notes, list_directory_names, list_lesions
from TumorForecastLib.storage.manifest import (
    FORMAT_VERSION,
    MANIFEST_NAME,
    STEPS,
    Manifest,
    ManifestHeader,
    StepKey,
    StepRecord,
)
from TumorForecastLib.storage.schemas import ContourSummary, PhasesSummary


@dataclass(frozen=True)
class StepStatus:
    state: str
    """One of "done", "ready", "out of date" and "waiting"."""
    reason: str = ""


@lru_cache(maxsize=4)
def _parse_manifest(directory: Path, contents: bytes) -> dict[str, StepRecord]:
    """Cached, because one refresh of the panel reads the records some hundred times."""
    data = json.loads(contents)
    header = msgspec.convert(data, ManifestHeader)
    if header.product == PRODUCT and header.format_version > FORMAT_VERSION:
        raise InputError(
            f"{directory} has format {header.format_version}, from a later {PRODUCT}. "
            f"This one reads format {FORMAT_VERSION}: update it."
        )
    records = msgspec.convert(data, Manifest).steps
    for key, record in records.items():
        record.validate(key)
    return records


class CaseDirectory:
    """A `step` argument is a `StepKey`, or its stored form such as "network".

    A step's name alone refers to the lesion whose `StepKey.lesion` is `lesion`.
    """

    def __init__(self, path: Path | str, lesion: str = "") -> None:
        self.path = Path(path).absolute()
        self.lesion = lesion

    def __truediv__(self, name: str) -> Path:
        return self.path / name

    @property
    def exists(self) -> bool:
        return (self / MANIFEST_NAME).is_file()

    def require_case(self) -> None:
        if not self.exists:
            raise InputError(
                f"{self.path} is not a case: it has no {MANIFEST_NAME}. Create one with "
                "`tumorforecast model`."
            )

    def read_records(self) -> dict[str, StepRecord]:
        """Return the validated records by stored key, which callers share and must not modify."""
        if not self.exists:
            return {}
        try:
            return dict(_parse_manifest(self.path, (self / MANIFEST_NAME).read_bytes()))
        except (ValueError, msgspec.ValidationError) as error:
            raise InputError(
                f"{self / MANIFEST_NAME} is damaged, or this directory is not a case ({error}). "
                "Restore the file, or run `tumorforecast model` with a new directory."
            ) from error

    def list_lesion_names(self) -> list[str]:
        return [entry.name for entry in list_lesions(self.read_records())]

    def read_lesion_name(self) -> str:
        return self.read_summary("contour", ContourSummary).get("name", DEFAULT_LESION_NAME)

    def split_by_lesion(self) -> dict[str, "CaseDirectory"]:
        """Return this case as each of its lesions reads it, by name and in order."""
        return {
            entry.name: CaseDirectory(self.path, entry.directory_name)
            for entry in list_lesions(self.read_records())
        }

    def select_lesion(self, name: str) -> "CaseDirectory":
        self.require_case()
        directories = self.split_by_lesion()
        if name not in directories:
            known = ", ".join(f"'{item}'" for item in directories) or "none"
            raise InputError(f"This case has no lesion '{name}'. Its lesions are: {known}.")
        return directories[name]

    def get_key(self, step: str | StepKey) -> StepKey:
        if isinstance(step, str) and step in STEPS and not STEPS[step].is_shared:
            return StepKey(step, self.lesion)
        return StepKey.parse(step)

    @property
    def lesion_prefix(self) -> str:
        """The lesion's directory in the case: empty, or with a trailing slash."""
        return self.get_key("contour").prefix

    def get_lesion_path(self, name: str) -> Path:
        """Return the path of a file that each lesion has, such as "gtv.nrrd"."""
        return self.path / self.lesion_prefix / name

    def get_status(self, step: str | StepKey, verify: bool = False) -> StepStatus:
        """Compare the step's files by size, and with `verify` also by CRC-32."""
        key = self.get_key(step)
        records = self.read_records()
        record = records.get(str(key))
        if record is None:
            for dependency in key.list_direct_dependencies(list_directory_names(records)):
                if not self.is_done(dependency):
                    return StepStatus("waiting", f"needs {dependency.title}")
            return StepStatus("ready")
        if not record.current:
            return StepStatus("out of date", record.reason)
        for name, expected in record.files.items():
            path = self / name
            if not path.is_file():
                return StepStatus("out of date", f"{name} is missing")
            if path.stat().st_size != expected[0] or (
                verify and compute_fingerprint(path) != expected
            ):
                return StepStatus("out of date", f"{name} was changed or damaged")
        return StepStatus("done")

    def is_done(self, step: str | StepKey) -> bool:
        return self.get_status(step).state == "done"

    def require_record(self, step: str | StepKey, verify: bool = True) -> StepRecord:
        """Return the record of a step that is done. Otherwise raise `InputError`."""
        self.require_case()
        key = self.get_key(step)
        status = self.get_status(key, verify)
        if status.state == "done":
            return self.read_records()[str(key)]
        if status.state == "out of date":
            cause = f"In this case {key.title} is out of date: {status.reason}"
        else:
            cause = f"This case does not have {key.title} yet"
        raise InputError(f"{cause}. Run `tumorforecast {key.definition.command}` on it.")

    def read_summary[Summary](self, step: str | StepKey, schema: type[Summary]) -> Summary:
        """Return the summary of a step that is done, typed as its `schema`."""
        return cast(Summary, deepcopy(self.require_record(step, verify=False).summary))

    def read_settings[Settings](
        self, step: str | StepKey, schema: type[Settings]
    ) -> Settings | None:
        """Return the settings of a step's last run, even if it is outdated, typed as `schema`."""
        record = self.read_records().get(str(self.get_key(step)))
        return cast(Settings, deepcopy(record.settings)) if record else None

    def list_files(self, step: str | StepKey, suffix: str = "", verify: bool = True) -> list[Path]:
        names = sorted(self.require_record(step, verify).files)
        return [self / name for name in names if name.endswith(suffix)]

    def read_phases(self) -> list[Phase]:
        return [Phase(**phase) for phase in self.read_summary("phases", PhasesSummary)["phases"]]

    def read_notes(self) -> list[str]:
        """Return the notes of all current steps."""
        records = self.read_records()
        keys = [StepKey.parse(key) for key, record in records.items() if record.current]
        return [note for key in keys for note in format_notes(records, key)]
