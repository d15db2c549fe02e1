"""The schema of `case.json`, and the dependencies between steps."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath
from typing import Any

import msgspec

from TumorForecastLib.core.errors import InputError
from TumorForecastLib.io.files import compute_checksum
from TumorForecastLib.storage.schemas import (
    INFORMATIVE_SUMMARY_KEYS,
    SETTINGS_SCHEMAS,
    SUMMARY_SCHEMAS,
)

FORMAT_VERSION = 1
MANIFEST_NAME = "case.json"
LESIONS_DIRECTORY = "lesions"
_NAME_PATTERN = r"\w(?:[\w .-]*\w)?"
_KEY_PATTERN = re.compile(
    r"(?:lesions/(?P<lesion>[^/]+)/)?(?:fractions/(?P<fraction>[^/]+)/)?(?P<step>\w+)"
)

type JsonObject = dict[str, Any]
"""A decoded JSON object. `storage.schemas` has the schema for each step."""


@dataclass(frozen=True)
class StepDefinition:
    title: str
    command: str
    """The command that runs the step."""
    needs: tuple[str, ...] = ()
    """The steps whose results it reads."""
    is_shared: bool = False
    """Whether one result serves every lesion. It then reads `needs` of every lesion."""
    has_persistent_settings: bool = False
    """Whether its settings stay in force when its result is outdated."""
    shows_lesion_names: bool = False
    """Whether renaming one of several lesions outdates its result."""


STEPS = {
    "phases": StepDefinition("the 4DCT", "model", is_shared=True),
    "contour": StepDefinition("the GTV", "model", ("phases",)),
    "registration": StepDefinition("the MidP", "model", ("phases",), is_shared=True),
    "trajectory": StepDefinition("the tumour's trajectory", "model", ("contour", "registration")),
    "imager": StepDefinition(
        "the imager", "simulate", ("trajectory",), is_shared=True, has_persistent_settings=True
    ),
    "drr": StepDefinition("the DRR sequence", "simulate", ("imager", "trajectory"), is_shared=True),
    "network": StepDefinition("the network", "train", ("imager", "trajectory")),
    "forecast": StepDefinition(
        "the forecast", "forecast", ("network", "drr"), is_shared=True, shows_lesion_names=True
    ),
    "evaluation": StepDefinition("the evaluation", "evaluate", ("network", "imager", "trajectory")),
    "angles": StepDefinition("the ranking of angles", "angles", ("trajectory",)),
    "report": StepDefinition(
        "the report", "report", ("evaluation", "drr"), is_shared=True, shows_lesion_names=True
    ),
}
"""In execution order."""


@dataclass(frozen=True)
class StepKey:
    """Identifies a step record. `str(key)` is its key in `case.json`."""

    step: str
    lesion: str = ""
    """Empty for the first lesion."""
    fraction: str = ""
    """Empty for planning results."""

    def __post_init__(self) -> None:
        for name in filter(None, (self.lesion, self.fraction)):
            if not re.fullmatch(_NAME_PATTERN, name):
                raise InputError(
                    f"'{name}' cannot name a lesion or a fraction. Expected letters and digits, "
                    "with spaces, dots or hyphens between them."
                )

    @staticmethod
    def parse(key: "str | StepKey") -> "StepKey":
        """Parse a stored key. Raises `ValueError` if it names no step."""
        match = _KEY_PATTERN.fullmatch(str(key))
        if match is None or match["step"] not in STEPS:
            raise ValueError(f"Unknown step key '{key}'")
        return StepKey(**match.groupdict(""))

    def __str__(self) -> str:
        return self.prefix + self.step

    @property
    def prefix(self) -> str:
        """The directory of the step's files in the case: empty, or with a trailing slash."""
        parts = ((LESIONS_DIRECTORY, self.lesion), ("fractions", self.fraction))
        return "".join(f"{kind}/{name}/" for kind, name in parts if name)

    @property
    def definition(self) -> StepDefinition:
        return STEPS[self.step]

    @property
    def title(self) -> str:
        parts = (("lesion", self.lesion), ("fraction", self.fraction))
        return self.definition.title + "".join(f" of {kind} {name}" for kind, name in parts if name)

    @property
    def execution_order(self) -> tuple[int, str, str]:
        return list(STEPS).index(self.step), self.lesion, self.fraction

    def list_direct_dependencies(self, other_lesions: Sequence[str]) -> list["StepKey"]:
        """Return the steps that it reads, in a case with `other_lesions` after the first.

        A fraction records a past treatment, so it has none and is never outdated.
        """
        if self.fraction:
            return []
        lesions = ("", *other_lesions) if self.definition.is_shared else (self.lesion,)
        return [
            StepKey(step, lesion)
            for step in self.definition.needs
            for lesion in (("",) if STEPS[step].is_shared else lesions)
        ]

    def list_dependencies(self, other_lesions: Sequence[str]) -> list["StepKey"]:
        """Return the direct and indirect dependencies, in execution order."""
        keys: set[StepKey] = set()
        pending = [self]
        while pending:
            direct = set(pending.pop().list_direct_dependencies(other_lesions))
            pending += direct - keys
            keys |= direct
        return sorted(keys, key=lambda key: key.execution_order)


@dataclass(frozen=True)
class StepRecord:
    """The settings and the result of one step. Field names are stored keys."""

    settings: JsonObject
    files: dict[str, list[int]]
    """The size and CRC-32 of each file, by its path in the case."""
    summary: JsonObject = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    current: bool = True
    reason: str = ""
    """Why it is not current."""

    @property
    def result_id(self) -> str:
        """A checksum of the result. Different settings that give the same result share it."""
        summary = {k: v for k, v in self.summary.items() if k not in INFORMATIVE_SUMMARY_KEYS}
        return compute_checksum([self.files, summary])

    def validate(self, key: str) -> None:
        """Raise `ValueError` or `msgspec.ValidationError` if the record is invalid for `key`."""
        step = StepKey.parse(key).step
        msgspec.convert(self.settings, SETTINGS_SCHEMAS.get(step, dict), strict=False)
        msgspec.convert(self.summary, SUMMARY_SCHEMAS.get(step, dict), strict=False)
        for name in self.files:
            validate_relative_path(name)


@dataclass(frozen=True)
class ManifestHeader:
    product: str
    format_version: int


@dataclass(frozen=True, kw_only=True)
class Manifest(ManifestHeader):
    versions: dict[str, str] = field(default_factory=dict)
    steps: dict[str, StepRecord]


def validate_relative_path(name: str) -> None:
    """Raise `ValueError` unless `name` is a path inside the case on every platform."""
    path = PureWindowsPath(name)
    if path.anchor or ".." in path.parts or not Path(name).parts:
        raise ValueError(f"The path '{name}' is outside the case")
