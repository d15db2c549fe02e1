"""The frames, forecasts and ground truth to play, and the reader of the case's own DRRs."""

from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from TumorForecastLib.core.errors import InputError
from TumorForecastLib.core.forecast import MAX_TRUTH_GAP_S, Forecast
from TumorForecastLib.core.frame import Frame
from TumorForecastLib.core.interpolation import interpolate_known_path
from TumorForecastLib.core.volume import Array, Volume, compute_bounds_mm
from TumorForecastLib.io import images
from TumorForecastLib.io.forecast_table import read_forecasts
from TumorForecastLib.io.nrrd_header import read_nrrd_header
from TumorForecastLib.io.projections.recording import open_recording
from TumorForecastLib.io.projections.stack import FrameStack
from TumorForecastLib.storage import results
from TumorForecastLib.storage.case_directory import CaseDirectory


@dataclass(frozen=True, eq=False)
class Track:
    """One lesion: its planned shape and motion, and its positions during the frames."""

    gtv: Volume
    centre_mm: Array
    """The GTV's centroid on the MidP, (3,)."""
    trajectory_mm: Array
    """The centroid in each phase, (phases, 3)."""
    forecasts: Sequence[Forecast] = ()
    """One for each frame, or none."""
    truth: tuple[Array, Array] | None = None
    """Times in s (n,), and LPS positions in mm (n, 3)."""
    ptv: Volume | None = None

    def sample_truth_mm(self, time_s: Array | float) -> Array:
        """Return the truth at `time_s`, (..., 3). It is NaN where unknown, as inside a gap."""
        if self.truth is None:
            return np.full((*np.shape(time_s), 3), np.nan)
        return interpolate_known_path(*self.truth, np.asarray(time_s), MAX_TRUTH_GAP_S)


@dataclass(frozen=True, eq=False)
class Deformation:
    """The motion of the simulated patient."""

    fields: Sequence[Volume]
    """The displacement from the MidP to each phase."""
    weights: Array
    """The weight of each field in each frame, (frames, phases)."""


@dataclass(frozen=True, eq=False)
class PlaybackData:
    time_s: Array
    read_frames: Callable[[int], Sequence[Frame]]
    """Returns the frame of each view at an index of `time_s`."""
    tracks: Mapping[str, Track]
    """By lesion name."""
    deformation: Deformation | None = None
    """Known only for DRRs. A CT that was moved to fit a forecast would hide a wrong track."""
    read_drrs: Callable[[int], Sequence[Array]] | None = None
    """For a fraction, returns the DRR of each of `read_frames`, on the same pixels."""


type PlaybackReader = Generator[None, None, PlaybackData]
"""Yields between files, so that the GUI can process its events."""


def crop_mask(mask: Volume) -> Volume:
    """Return a copy of the bounding box of `mask`, so that the rest can be freed."""
    cropped = mask.crop(*compute_bounds_mm(mask.array, mask.grid))
    return Volume(cropped.array.copy(), cropped.grid)


def read_planned_tracks(case: CaseDirectory) -> Generator[None, None, dict[str, Track]]:
    """Read each lesion's track, without forecasts or truth."""
    tracks = {}
    for name, lesion in case.split_by_lesion().items():
        mask = results.read_step_volume(lesion, "trajectory", results.GTV)
        yield
        tracks[name] = Track(
            crop_mask(mask),
            results.read_centre_mm(lesion),
            results.read_trajectory_mm(lesion),
        )
    return tracks


def read_drr_playback(case: CaseDirectory) -> PlaybackReader:
    """Open the case's DRR sequence, with its forecasts if it has any."""
    tracks = yield from read_planned_tracks(case)
    for name, lesion in case.split_by_lesion().items():
        truth = results.read_truth(lesion, verify=False)
        forecasts = []
        if case.is_done("forecast"):
            forecasts = read_forecasts(case.list_files("forecast")[0], name)
        tracks[name] = replace(
            tracks[name], forecasts=forecasts, truth=(truth.time_s, truth.positions_mm)
        )
        yield
    fields = []
    for index in range(len(case.read_phases())):
        yield
        fields.append(images.read_volume(case / results.get_field_file_name(index)))
    paths = case.list_files("drr", ".nrrd", verify=False)
    recording = open_recording(paths, results.read_case_imager(case))
    recording = replace(recording, stacks=list(map(_unmap_stack, paths, recording.stacks)))
    deformation = Deformation(fields, truth.weights)
    return PlaybackData(recording.time_s, recording.read_frames, tracks, deformation)


def _unmap_stack(path: Path, stack: FrameStack) -> FrameStack:
    """Open `path` for each frame, because on Windows the worker cannot replace a mapped file."""
    header = read_nrrd_header(path)
    if header.get_field(b"encoding") != b"raw":
        return stack
    first = np.array(stack.read_pixels(0))

    def read_pixels(index: int) -> Array:
        offset = header.data_offset + index * first.nbytes
        pixels = np.fromfile(path, first.dtype, first.size, offset=offset)
        if pixels.size != first.size:
            raise InputError(f"{path} has changed: it has no frame {index}.")
        return pixels.reshape(first.shape)

    return replace(stack, read_pixels=read_pixels)
