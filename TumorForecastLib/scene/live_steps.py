"""The steps that forecast a live OpenIGTLink feed."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from TumorForecastLib.core.errors import InputError
from TumorForecastLib.scene import packages
from TumorForecastLib.scene.live import LiveSession
from TumorForecastLib.scene.playback import read_planned_tracks
from TumorForecastLib.scene.runner import run_to_completion
from TumorForecastLib.scene.session import PathArgument, Session
from TumorForecastLib.scene.worker import start_idle_worker


class LiveSteps(Session):
    live: LiveSession | None = None
    """The running or last session: `live.format_status()`, `live.update` and `live.error`."""

    def start_live(self, **options: Any) -> LiveSession:
        """Start `serve` and return at once. The views follow the feed until `stop_live`."""
        self._require_idle()
        packages.install_requirements()
        case = self._require_case()
        run_to_completion(self._sync_scene())
        self.live = LiveSession(
            case,
            self.display,
            run_to_completion(read_planned_tracks(case)),
            self._build_command("serve", **options),
            Path(tempfile.mkdtemp(dir=self._temporary_directory.name), "preview.npz"),
            lambda event: self.listener(event) if event.message else None,
        )
        return self.live

    def stream_to_live(self, frames: Sequence[PathArgument] = (), **options: Any) -> None:
        """Stream a recording, or the case's DRRs, to the running server at its own pace."""
        if self.live is None or not self.live.is_running:
            raise InputError("Live is not running. Start it first.")
        self.live.start_feed(self._build_command("replay", *frames, **options))

    def stop_live(self) -> None:
        if self.live is not None and self.live.is_running:
            self.live.stop()
            start_idle_worker()

    def abandon(self) -> None:
        if self.live is not None and self.live.is_running:
            self.live.stop()
        super().abandon()
