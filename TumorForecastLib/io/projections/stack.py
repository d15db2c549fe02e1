"""The frame stack of one view, and the protocol of the modules that read one."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Protocol

import numpy as np

from TumorForecastLib.core import limits
from TumorForecastLib.core.errors import InputError, require_range
from TumorForecastLib.core.frame import IntensityType
from TumorForecastLib.core.volume import Array
from TumorForecastLib.geometry.reported import ReportedGeometry
from TumorForecastLib.io.projections.conventions import Convention


@dataclass(frozen=True, eq=False)
class FrameStack:
    frame_count: int
    size: tuple[int, int]
    """Columns, rows."""
    read_pixels: Callable[[int], Array]
    """Returns the frame with the given index, (rows, columns)."""
    time_s: Array | None = None
    """The time of each frame, (frames,), if the file records it."""
    clock_offset_s: float | None = None
    """The time of day at which `time_s` is 0, if the file records it."""
    may_be_regular: bool = True
    """False if the file shows that frames are missing, so that a frame rate cannot time them."""
    intensity_type: IntensityType = IntensityType.COUNTS
    geometries: tuple[ReportedGeometry, ...] = ()
    """What the headers report: one for each frame, or one for all."""
    notes: tuple[str, ...] = ()
    timing_note: str | None = None
    """A note that applies only if `time_s` is used."""
    format_name: str = ""
    skipped_indices: frozenset[int] = frozenset()
    """The frames that are truncated or empty. Their other values are placeholders."""
    conventions: tuple[Convention, ...] = (Convention(),)
    """The interpretations that the format permits, the most likely first."""
    start_clock_s: float | None = None
    """The time of day of the acquisition, too coarse to pair views by, for the order of parts."""
    beam_states: Array | None = None
    """Whether the treatment beam is on, (frames,). NaN is unknown, as in the next two."""
    couch_shifts_mm: Array | None = None
    """See `Frame.couch_shift_mm`, (frames, 3)."""
    table_positions_mm: Array | None = None
    """The table top's IEC 61217 lateral, longitudinal and vertical position, (frames, 3)."""
    image_spacing_mm: tuple[float, float] | None = None
    """The pitch in an image header, which is the detector's only beside an RTK geometry."""
    image_centre_mm: tuple[float, float] = (0.0, 0.0)
    """The image centre in the same header's coordinates, if it states an origin."""
    is_prefetched: bool = False
    """Whether `read_pixels` is thread-safe, and slow enough to run ahead of the tracker."""

    @staticmethod
    def create_empty(format_name: str, frame_count: int) -> "FrameStack":
        """Return a stack whose frames are all skipped."""
        return FrameStack(
            frame_count,
            (0, 0),
            lambda _: np.empty((0, 0)),
            format_name=format_name,
            skipped_indices=frozenset(range(frame_count)),
            is_prefetched=True,
        )

    @property
    def kept_indices(self) -> Array:
        return np.delete(np.arange(self.frame_count), list(self.skipped_indices))

    @property
    def source_angles_deg(self) -> Array | None:
        """The kV source's angle in each frame, (frames,), if the file states them all as such."""
        angles_deg = [
            self.get_geometry(index).source_angle_deg for index in range(self.frame_count)
        ]
        return None if None in angles_deg else np.array(angles_deg)

    def get_geometry(self, index: int) -> ReportedGeometry:
        if len(self.geometries) == self.frame_count:
            return self.geometries[index]
        return self.geometries[0] if self.geometries else ReportedGeometry()

    def list_distinct_geometries(self) -> list[ReportedGeometry]:
        """Return those of the frames that are not skipped."""
        if len(self.geometries) == self.frame_count:
            return list(dict.fromkeys(self.geometries[index] for index in self.kept_indices))
        return list(dict.fromkeys(self.geometries or [ReportedGeometry()] * bool(self.size[0])))

    def get_beam_state(self, index: int) -> bool | None:
        if self.beam_states is None or np.isnan(self.beam_states[index]):
            return None
        return bool(self.beam_states[index])

    def get_couch_shift_mm(self, index: int) -> tuple[float, float, float] | None:
        if self.couch_shifts_mm is None or np.isnan(self.couch_shifts_mm[index]).any():
            return None
        x, y, z = self.couch_shifts_mm[index].tolist()
        return x, y, z


class StackReader(Protocol):
    """A module that reads one format."""

    FORMAT_NAME: str

    def can_read(self, path: Path) -> bool:
        """Return whether the existing file or directory `path` has this format."""

    def open_stack(self, path: Path) -> FrameStack:
        """Open `path`, validating its frame size and count before any pixel is read."""


def validate_frame_size(path: Path, size: tuple[int, int]) -> None:
    """Raise `InputError` if `size` (columns, rows) exceeds the detector limit."""
    if not 1 <= min(size) <= max(size) <= limits.MAX_DETECTOR_PIXELS:
        raise InputError(
            f"The frames of {path.name} are {size[0]:,} x {size[1]:,} pixels. "
            f"Expected 1 to {limits.MAX_DETECTOR_PIXELS:,} pixels on each side."
        )


def validate_frame_count(path: Path, frame_count: int) -> None:
    require_range(frame_count, 1, limits.MAX_FRAMES, f"The number of frames in {path.name}")


def validate_same_size(sizes: Mapping[Path, tuple[int, int]]) -> None:
    first_path, first_size = next(iter(sizes.items()))
    for path, size in sizes.items():
        if size != first_size:
            raise InputError(
                f"{path.name} is {size[0]} x {size[1]} pixels, but {first_path.name} is "
                f"{first_size[0]} x {first_size[1]}. Expected one recording in each directory."
            )


def list_frame_files(directory: Path, pattern: str, suffix: str) -> list[Path]:
    """Return the visible files that match `pattern` and `suffix`, sorted by the numbers in their paths."""
    matches = (
        path
        for path in directory.glob(pattern)
        if path.suffix.lower() == suffix and not path.name.startswith(".") and path.is_file()
    )
    paths = list(islice(matches, limits.MAX_FRAMES + 1))
    require_range(len(paths), 0, limits.MAX_FRAMES, f"The number of frames in {directory.name}")
    return sorted(paths, key=lambda path: re.sub(r"\d+", lambda item: item[0].zfill(20), str(path)))
