"""A recording: a stack for each fixed view, paired by time, or the parts of a rotating view's."""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from TumorForecastLib.core.errors import InputError, require_range
from TumorForecastLib.core.frame import Frame, IntensityType
from TumorForecastLib.core.limits import MAX_FRAMES
from TumorForecastLib.core.volume import Array
from TumorForecastLib.geometry.cone_beam import ConeBeamGeometry
from TumorForecastLib.geometry.imager import ROTATING_GANTRY_MESSAGE, Imager
from TumorForecastLib.geometry.patient_setup import PatientSetup
from TumorForecastLib.geometry.reported import (
    resolve_geometry,
    resolve_setup,
    validate_reported_geometries,
)
from TumorForecastLib.geometry.view import View
from TumorForecastLib.io.projections import rtk, stack_geometry, timing
from TumorForecastLib.io.projections.frame_table import FrameTable, read_frame_table
from TumorForecastLib.io.projections.itk import write_stack
from TumorForecastLib.io.projections.readers import open_stack
from TumorForecastLib.io.projections.stack import FrameStack

__all__ = ["Recording", "open_images", "open_recording", "open_stack", "write_stack"]

_PREFETCH_FRAME_COUNT = 4


@dataclass(frozen=True, eq=False)
class Recording:
    """The times at which every view has a frame. Iteration yields one `Frame` for each view."""

    imager: Imager
    paths: Sequence[Path]
    stacks: Sequence[FrameStack]
    """One for each path, read by the first of its `conventions`."""
    time_s: Array
    frame_indices: Array
    """The index in its stack of the frame at each time, (times, views)."""
    part_indices: Array
    """For a rotating imager, the index in `paths` of the frame at each time, (times,). Else zeros."""
    notes: tuple[str, ...] = ()
    """Messages for the user about how the files were interpreted."""
    bone_offsets_mm: Mapping[int, Array] = field(default_factory=dict)
    """The bones' LPS offset from the planning CT by part index, once the pixels are checked."""

    def __len__(self) -> int:
        return len(self.time_s)

    def __iter__(self) -> Iterator[list[Frame]]:
        if not all(stack.is_prefetched for stack in self.stacks):
            yield from map(self.read_frames, range(len(self)))
            return
        with ThreadPoolExecutor(1) as executor:
            pending: deque[Future[list[Frame]]] = deque()
            for index in range(len(self)):
                pending.append(executor.submit(self.read_frames, index))
                if len(pending) > _PREFETCH_FRAME_COUNT:
                    yield pending.popleft().result()
            for future in pending:
                yield future.result()

    @property
    def views(self) -> Sequence[View]:
        return self.imager.views

    @property
    def skipped_frame_count(self) -> int:
        return sum(len(stack.skipped_indices) for stack in self.stacks)

    @property
    def is_ambiguous(self) -> bool:
        """Whether the files leave a convention open, for `check_recording` to settle."""
        return any(
            len(stack.conventions) > 1 or stack.conventions[0].is_offset_y_uncertain
            for stack in self.stacks
        )

    def read_frames(self, index: int) -> list[Frame]:
        """Read the frame of each view at `time_s[index]`."""
        return [self.read_frame(index, view_index) for view_index in range(len(self.imager.views))]

    def read_frame(self, index: int, view_index: int = 0) -> Frame:
        stack = self.stacks[self.part_indices[index] + view_index]
        frame_index = int(self.frame_indices[index, view_index])
        pixels = stack.conventions[0].convert_pixels(stack.read_pixels(frame_index))
        if self.imager.geometries and not self.imager.is_rotating:
            pixels = stack_geometry.resample_to_view(
                pixels, stack.get_geometry(frame_index), self.imager.geometries[view_index]
            )
        return Frame(
            pixels,
            float(self.time_s[index]),
            self.get_view(index, view_index),
            stack.intensity_type,
            is_beam_on=stack.get_beam_state(frame_index),
            couch_shift_mm=stack.get_couch_shift_mm(frame_index),
        )

    def get_view(self, index: int, view_index: int = 0) -> View:
        view = self.imager.views[view_index]
        if self.imager.is_rotating:
            return self.get_geometry(index).create_view(view.name, self.get_setup(index))
        return view

    def iterate_views(self) -> Iterator[View]:
        """Yield the first view's geometry at each of `time_s`."""
        return map(self.get_view, range(len(self)))

    def get_geometry(self, index: int) -> ConeBeamGeometry:
        """Return the geometry of a rotating imager's frame at `time_s[index]`."""
        assert self.imager.rotating_view is not None
        stack = self.stacks[self.part_indices[index]]
        reported = stack.get_geometry(self.frame_indices[index, 0])
        geometry = resolve_geometry(reported, self.imager.rotating_view.geometry, stack.size)
        return stack.conventions[0].convert_geometry(geometry)

    def get_setup(self, index: int) -> PatientSetup:
        """Return the patient's setup in a rotating imager's frame at `time_s[index]`."""
        assert self.imager.rotating_view is not None
        reported = self.stacks[self.part_indices[index]].get_geometry(self.frame_indices[index, 0])
        return resolve_setup(reported, self.imager.rotating_view)


def open_recording(
    paths: Sequence[Path],
    imager: Imager,
    times_file: Path | None = None,
    line_integrals: bool = False,
    frame_rate_hz: float | None = None,
    isocentre_mm: ArrayLike | None = None,
    geometry_file: Path | None = None,
) -> Recording:
    """Open the stacks, validate their headers against `imager`, and put their frames in time order.

    Args:
        paths: One file or directory for each fixed view of `imager`, in the same order. For a
            rotating imager, the consecutive parts of one recording.
        imager: The geometry that the headers must not contradict.
        times_file: A `FrameTable`, which overrides the stacks' own values.
        line_integrals: Treat all pixels as line integrals, whatever the headers say.
        frame_rate_hz: The rate that the user has stated, for stacks without timestamps.
        isocentre_mm: The imager's LPS isocentre, (3,), if known. A matrix does not determine its
            SAD, so a header without an isocentre has its SAD checked only against this one.
        geometry_file: RTK's geometry XML, with a projection for each frame of a rotating imager.
    """
    if not paths or (len(paths) != len(imager.views) and not imager.is_rotating):
        raise InputError(
            f"The imager has {len(imager.views)} view(s), but {len(paths)} stack(s) were given. "
            "Give one for each view."
        )
    if geometry_file is not None and not imager.is_rotating:
        raise InputError(f"`geometry` describes a rotation. {ROTATING_GANTRY_MESSAGE}")
    table = None if times_file is None else read_frame_table(times_file, imager)
    stacks = _open_stacks(paths, line_integrals)
    if imager.is_rotating:
        recording = _join_parts(paths, stacks, imager, table, frame_rate_hz, geometry_file)
    else:
        recording = _pair_views(paths, stacks, imager, table, frame_rate_hz, isocentre_mm)
    notes = [*recording.notes, *(note for stack in stacks for note in stack.notes)]
    if table is None:
        notes += [stack.timing_note for stack in stacks if stack.timing_note]
        if frame_rate_hz and all(item.time_s is None and item.frame_count > 1 for item in stacks):
            notes.append(f"The frames have no timestamps. Using the stated {frame_rate_hz:g} Hz.")
    if recording.skipped_frame_count:
        notes.append(
            f"Skipped {recording.skipped_frame_count} of {sum(item.frame_count for item in stacks)} "
            "frames, which are truncated, empty, missing or not exposed."
        )
    return replace(recording, notes=tuple(notes))


def open_images(
    paths: Sequence[Path], imager: Imager, setup: PatientSetup, line_integrals: bool = False
) -> list[Recording]:
    """Open single images as recordings of one frame, each in the geometry of its own header.

    An image whose header has no angle takes the view of a fixed `imager` with the same index.
    """
    recordings = []
    for index, (path, stack) in enumerate(
        zip(paths, _open_stacks(paths, line_integrals), strict=True)
    ):
        if stack.frame_count != 1:
            raise InputError(f"{path.name} has {stack.frame_count} frames. Expected one image.")
        own_imager = stack_geometry.create_image_imager(path, stack, imager, setup)
        if own_imager is not None:
            recording = _join_parts([path], [stack], own_imager, None, None, None)
        elif imager.is_rotating or len(paths) != len(imager.views):
            raise InputError(
                f"The header of {path.name} has no angle and distances, so its view is unknown. Give "
                "DICOM RT Image, XIM or HIS files, or one image for each view of a fixed imager."
            )
        else:
            view_imager = replace(
                imager,
                views=imager.views[index : index + 1],
                geometries=imager.geometries[index : index + 1],
            )
            recording = _pair_views([path], [stack], view_imager, None, None, None)
        recordings.append(replace(recording, time_s=np.zeros(1)))
    return recordings


def _open_stacks(paths: Sequence[Path], line_integrals: bool) -> list[FrameStack]:
    stacks = [open_stack(path) for path in paths]
    if not line_integrals:
        return stacks
    return [
        replace(
            stack,
            intensity_type=IntensityType.LINE_INTEGRALS,
            conventions=tuple(item for item in stack.conventions if item.inversion_level is None),
        )
        for stack in stacks
    ]


def _pair_views(
    paths: Sequence[Path],
    stacks: Sequence[FrameStack],
    imager: Imager,
    table: FrameTable | None,
    frame_rate_hz: float | None,
    isocentre_mm: ArrayLike | None,
) -> Recording:
    for path, stack in zip(paths, stacks, strict=True):
        _require_frames(path, [stack])
        if table is not None:
            timing.validate_table_times(table, path, stack.frame_count)
    if table is not None:
        # A table's angle cannot be that of several views.
        own_table = table if len(stacks) == 1 else table.drop_constant_angles()
        stacks = [own_table.apply_rows(stack) for stack in stacks]
    stacks = [
        stack_geometry.prepare_fixed_stack(path, stack, imager, view_index)
        for view_index, (path, stack) in enumerate(zip(paths, stacks, strict=True))
    ]
    notes = validate_reported_geometries(
        [path.name for path in paths],
        [stack_geometry.list_binding_geometries(stack, imager) for stack in stacks],
        imager.views,
        isocentre_mm,
    )
    times_s = timing.resolve_frame_times(paths, stacks, table, frame_rate_hz)
    kept = [stack.kept_indices for stack in stacks]
    time_s, paired = timing.pair_frames(
        [item[indices] for item, indices in zip(times_s, kept, strict=True)]
    )
    frame_indices = np.column_stack(
        [indices[column] for indices, column in zip(kept, paired.T, strict=True)]
    )
    part_indices = np.zeros(len(time_s), int)
    return Recording(imager, paths, stacks, time_s, frame_indices, part_indices, tuple(notes))


def _join_parts(
    paths: Sequence[Path],
    stacks: Sequence[FrameStack],
    imager: Imager,
    table: FrameTable | None,
    frame_rate_hz: float | None,
    geometry_file: Path | None,
) -> Recording:
    assert imager.rotating_view is not None
    if len({path.resolve() for path in paths}) < len(paths):
        raise InputError("A stack is given twice. Give each part of the recording once.")
    _require_frames(paths[0], stacks)
    starts = np.cumsum([0, *(stack.frame_count for stack in stacks)]).tolist()
    require_range(starts[-1], 1, MAX_FRAMES, "The number of frames in the recording")
    if geometry_file is not None:
        stacks = rtk.apply_geometry_file(stacks, geometry_file)
    if table is not None:
        timing.validate_table_times(table, paths[0], starts[-1])
        stacks = [table.apply_rows(*pair) for pair in zip(stacks, starts, strict=False)]
    stacks = stack_geometry.prepare_rotating_stacks(paths, stacks, imager.rotating_view)
    if table is None:
        times_s, notes = timing.resolve_part_times(paths, stacks, frame_rate_hz)
    else:
        times_s, notes = np.split(table.time_s, starts[1:-1]), []
    kept = [stack.kept_indices for stack in stacks]
    time_s = np.concatenate([item[indices] for item, indices in zip(times_s, kept, strict=True)])
    part_indices = np.repeat(np.arange(len(stacks)), [len(indices) for indices in kept])
    order = np.argsort(time_s)
    frame_indices = np.concatenate(kept)[order, None]
    return Recording(
        imager, paths, stacks, time_s[order], frame_indices, part_indices[order], tuple(notes)
    )


def _require_frames(path: Path, stacks: Sequence[FrameStack]) -> None:
    if not any(len(stack.kept_indices) for stack in stacks):
        raise InputError(f"Every frame of {path.name} is truncated or empty. Copy it again.")
