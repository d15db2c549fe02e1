"""A recording whose forecasts are played in place of the case's DRRs."""

from dataclasses import replace
from pathlib import Path

import msgspec

from TumorForecastLib.core.errors import InputError
from TumorForecastLib.core.volume import Volume
from TumorForecastLib.imaging.recording_check import check_recording
from TumorForecastLib.io.forecast_table import read_forecasts
from TumorForecastLib.io.projections.recording import open_recording
from TumorForecastLib.io.traces import read_tumour_path
from TumorForecastLib.scene.playback import PlaybackData, PlaybackReader, Track, read_planned_tracks
from TumorForecastLib.scene.runner import run_in_thread
from TumorForecastLib.storage import results
from TumorForecastLib.storage.case_directory import CaseDirectory


class Replay(msgspec.Struct, frozen=True):
    """The absolute paths and options of a replayed recording. Saved scenes store these fields."""

    frames: list[str]
    out: str
    truth: str | None = None
    times: str | None = None
    line_integrals: bool = False
    frame_rate: float | None = None
    source_checksums: list[int | None] = msgspec.field(default_factory=list, name="basis")
    """The checksums of the steps that the forecasts in `out` were computed from."""
    geometry: str | None = None

    @property
    def input_paths(self) -> list[Path]:
        paths = (*self.frames, self.truth, self.times, self.geometry)
        return [Path(path) for path in paths if path]

    @property
    def is_playable(self) -> bool:
        """Whether its files still exist. The truth is optional."""
        paths = (*self.frames, self.out, self.times, self.geometry)
        return all(Path(path).exists() for path in paths if path)


def read_replay_playback(case: CaseDirectory, replay: Replay, midp: Volume) -> PlaybackReader:
    """Open the recording with its forecasts. Its truth belongs to the first lesion."""
    tracks = yield from read_planned_tracks(case)
    return (yield from run_in_thread(lambda: _open_replay(case, replay, midp, tracks)))


def _open_replay(
    case: CaseDirectory, replay: Replay, midp: Volume, tracks: dict[str, Track]
) -> PlaybackData:
    imager = results.read_case_imager(case)
    recording = open_recording(
        [Path(path) for path in replay.frames],
        imager,
        Path(replay.times) if replay.times else None,
        replay.line_integrals,
        replay.frame_rate or imager.frame_rate_hz,
        geometry_file=Path(replay.geometry) if replay.geometry else None,
    )
    if recording.is_ambiguous:  # Its pixels settle the convention, as they did for the forecasts.
        recording = check_recording(recording, midp)
    for name, track in tracks.items():
        forecasts = read_forecasts(Path(replay.out), name)
        if len(forecasts) != len(recording):
            raise InputError(
                f"{replay.out} has {len(forecasts)} frames, but its recording now has "
                f"{len(recording)}. Replay the recording again."
            )
        tracks[name] = replace(track, forecasts=forecasts)
    if replay.truth and Path(replay.truth).is_file():
        first_name = next(iter(tracks))
        tracks[first_name] = replace(tracks[first_name], truth=read_tumour_path(Path(replay.truth)))
    return PlaybackData(recording.time_s, recording.read_frames, tracks)
