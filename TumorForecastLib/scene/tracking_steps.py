"""The steps that simulate frames, train the network and forecast."""

import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from TumorForecastLib.core.errors import InputError
from TumorForecastLib.io.files import write_atomically
from TumorForecastLib.scene.replay import Replay
from TumorForecastLib.scene.runner import Task
from TumorForecastLib.scene.session import PathArgument, Session, find_unused_path
from TumorForecastLib.storage import fractions
from TumorForecastLib.storage.manifest import MANIFEST_NAME
from TumorForecastLib.storage.outputs import FORECAST_TABLE, validate_output_path

_REPLAY_DIRECTORY = "recordings"


class TrackingSteps(Session):
    def simulate(self, **options: Any) -> Task:
        """Set the imager, and generate the DRR sequence."""
        return self._run_playback_task(self._build_command("simulate", **options))

    # The network

    def train(self, **options: Any) -> Task:
        """Train this patient's network from the starter, or from `checkpoint=` (or "scratch")."""
        return self._run_task([self._build_command("train", **options)])

    def train_shared(
        self, other_cases: Sequence[PathArgument], out: PathArgument, **options: Any
    ) -> Task:
        """Train one network on this case and `other_cases`, save it as `out`, and use it here."""
        train_command = self._build_command("train", *other_cases, out=out, **options)
        load_command = self._build_command("train", checkpoint=out, steps=0)
        return self._run_task([train_command, load_command])

    def other_cases(self, folder: PathArgument) -> list[Path]:
        """List the case directories in `folder`, except the open one."""
        manifests = Path(folder).absolute().glob(f"*/{MANIFEST_NAME}")
        paths = sorted({path.parent for path in manifests} - {self._require_case().path})
        if not paths:
            raise InputError(f"{folder} has no other case. Choose the parent of the case folders.")
        return paths

    def load_checkpoint(self, checkpoint: PathArgument) -> Task:
        """Use a checkpoint file or "starter" without training. An incompatible one is refused."""
        return self.train(checkpoint=checkpoint, steps=0)

    # Forecasts

    def forecast(self, **options: Any) -> Task:
        """Forecast the case's DRR sequence."""
        return self._run_playback_task(self._build_command("forecast", **options))

    def replay(
        self,
        frames: Sequence[PathArgument],
        truth: PathArgument | None = None,
        times: PathArgument | None = None,
        line_integrals: bool = False,
        frame_rate: float | None = None,
        geometry: PathArgument | None = None,
        **options: Any,
    ) -> Task:
        """Forecast a recording into a new CSV file in the case's `recordings`, and play it.

        Args:
            frames: One stack for each view. For a rotating imager, the CBCT and then the arcs.
            truth: A CSV file with time_s, x_mm, y_mm and z_mm, in LPS.
            times: A CSV file with the time_s of each frame.
            line_integrals: The pixels are line integrals, not counts.
            frame_rate: The rate in Hz of a recording that has no times.
            geometry: An RTK geometry XML file, for a stack that has no angles.
        """
        if not frames:
            raise InputError("Choose the recording's frames first: one stack for each view.")
        replay = Replay(
            frames=[str(Path(path).absolute()) for path in frames],
            out=str(find_unused_path(self._require_case() / _REPLAY_DIRECTORY, "replay", ".csv")),
            truth=str(Path(truth).absolute()) if truth else None,
            times=str(Path(times).absolute()) if times else None,
            line_integrals=line_integrals,
            frame_rate=frame_rate,
            geometry=str(Path(geometry).absolute()) if geometry else None,
        )
        command = self._build_command(
            "forecast",
            *replay.frames,
            out=replay.out,
            truth=replay.truth,
            times=replay.times,
            line_integrals=line_integrals,
            frame_rate=frame_rate,
            geometry=replay.geometry,
            **options,
        )
        return self._run_playback_task(command, replay)

    def export_csv(self, path: PathArgument) -> None:
        """Save the forecasts being played. `path` may replace only an exported forecast CSV."""
        case = self._require_case()
        replay = self.display.replay
        if self.display.fraction_name is not None:
            source = fractions.read_fraction(case, self.display.fraction_name).forecast_path
        else:
            source = Path(replay.out) if replay else case.list_files("forecast")[0]
        destination = Path(path)
        if destination.resolve().is_relative_to((case / _REPLAY_DIRECTORY).resolve()):
            raise InputError(f"{destination} is part of a case. Give the CSV another file name.")
        try:
            validate_output_path(destination, FORECAST_TABLE, replay.input_paths if replay else [])
        except InputError as error:
            raise InputError(str(error).replace("`out`", "the CSV")) from None
        with write_atomically(destination) as temporary_path:
            shutil.copyfile(source, temporary_path)

    def _run_playback_task(self, command: list[str], replay: Replay | None = None) -> Task:
        """Run `command`, and then play `replay`, or with None the case's DRRs."""
        return self._run_task(
            [command],
            "frames",
            on_success=lambda _: self.display.set_replay(self._require_case(), replay),
        )
