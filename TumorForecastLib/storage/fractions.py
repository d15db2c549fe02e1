"""The records of delivered fractions. Each is complete in itself, and is never outdated."""

from dataclasses import dataclass, fields
from datetime import datetime
from pathlib import Path

import msgspec
import numpy as np

from TumorForecastLib.core.errors import InputError, require_type
from TumorForecastLib.core.fraction import FractionSummary
from TumorForecastLib.core.volume import Array, Volume
from TumorForecastLib.geometry.view import View
from TumorForecastLib.io import images
from TumorForecastLib.storage import results
from TumorForecastLib.storage.case_directory import CaseDirectory
from TumorForecastLib.storage.lesions import WINDOWS_DEVICE_NAME
from TumorForecastLib.storage.manifest import StepKey

SUMMARY = "summary.json"
POSITIONS = "positions.csv"
COURSE_REPORT = "course.html"
COURSE_SUMMARY = "course.json"
_MAX_NAME_LENGTH = 48


@dataclass(frozen=True, eq=False)
class FractionPlayback:
    """The stored frames of one lesion. Field names are stored keys."""

    frame_indices: Array
    """The index of each one in the recording, (n,)."""
    time_s: Array
    source_angles_deg: Array
    """NaN unless the imager rotates, (n,)."""
    is_beam_on: Array
    positions_mm: Array
    """The GTV centroid in LPS, (n, 3). NaN if it is lost."""
    frames: Array
    """Crops about the lesion as uint8, (n, views, size, size). Dense is bright."""
    drrs: Array
    """As `frames`, of the fitted model, or of the plan where the lesion is lost."""
    matrices: Array
    """The `View.matrix` of each crop, (n, views, 3, 4)."""

    def get_view(self, index: int, view_index: int = 0) -> View:
        size = self.frames.shape[-1]
        return View(f"View {view_index + 1}", (size, size), self.matrices[index, view_index])


@dataclass(frozen=True)
class StoredFraction:
    """A `lesion_index` is an index in `summary.lesions`."""

    directory: Path
    summary: FractionSummary

    @property
    def name(self) -> str:
        return self.summary.name

    @property
    def report_path(self) -> Path:
        return self.directory / results.REPORT

    @property
    def forecast_path(self) -> Path:
        return self.directory / results.FORECAST

    def read_playback(self, lesion_index: int = 0) -> FractionPlayback:
        with np.load(self._get_path("playback", lesion_index, ".npz")) as arrays:
            return FractionPlayback(*(arrays[field.name] for field in fields(FractionPlayback)))

    def read_gtv(self, lesion_index: int = 0) -> Volume:
        return images.read_volume(self._get_path("gtv", lesion_index, ".nrrd"))

    def read_ptv(self, lesion_index: int = 0) -> Volume:
        return images.read_volume(self._get_path("ptv", lesion_index, ".nrrd"))

    def write_lesion(
        self, lesion_index: int, playback: FractionPlayback, gtv: Volume, ptv: Volume
    ) -> None:
        np.savez(self._get_path("playback", lesion_index, ".npz"), **vars(playback))
        for stem, mask in (("gtv", gtv), ("ptv", ptv)):
            images.write_volume(mask, self._get_path(stem, lesion_index, ".nrrd"), compress=True)

    def _get_path(self, stem: str, lesion_index: int, suffix: str) -> Path:
        return self.directory / f"{stem}{lesion_index + 1}{suffix}"


def get_fraction_key(name: str) -> StepKey:
    return StepKey("forecast", fraction=name)


def list_fraction_names(case: CaseDirectory) -> list[str]:
    """Return the names of the recorded fractions whose directories have not been deleted."""
    keys = map(StepKey.parse, case.read_records())
    return [key.fraction for key in keys if key.fraction and (case / key.prefix).is_dir()]


def read_fraction(case: CaseDirectory, name: str) -> StoredFraction:
    """Read a fraction's summary. Raises `InputError` if that is missing or damaged."""
    directory = case / get_fraction_key(name).prefix
    try:
        summary = msgspec.json.decode((directory / SUMMARY).read_bytes(), type=FractionSummary)
    except (OSError, msgspec.DecodeError) as error:
        raise InputError(
            f"The record of the fraction '{name}' is damaged ({error}). Restore {directory}, or "
            "delete that directory and run `tumorforecast fraction` again."
        ) from error
    return StoredFraction(directory, summary)


def list_fractions(case: CaseDirectory) -> list[StoredFraction]:
    """Return the fractions in the order in which they were recorded."""
    stored = [read_fraction(case, name) for name in list_fraction_names(case)]
    return sorted(stored, key=lambda fraction: datetime.fromisoformat(fraction.summary.created))


def validate_new_name(case: CaseDirectory, name: str) -> None:
    """Raise `InputError` unless `name` is unused, and is a directory name on every platform."""
    require_type(name, str, "`name`")
    if not 0 < len(name) <= _MAX_NAME_LENGTH or WINDOWS_DEVICE_NAME.match(name):
        raise InputError(
            f"`name` must have 1 to {_MAX_NAME_LENGTH} characters, and must not be a Windows device "
            "name such as 'aux'."
        )
    parent = (case / get_fraction_key(name).prefix).parent
    for path in parent.glob("*"):
        if path.name.casefold() == name.casefold():
            raise InputError(
                f"The fraction '{path.name}' already exists, and a record is never replaced. Give "
                "another `name`."
            )
