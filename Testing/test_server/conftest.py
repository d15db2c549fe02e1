import threading
from contextlib import ExitStack
from dataclasses import dataclass, field

import numpy as np
import pytest
from support.live import LOOPBACK, TIMEOUT_S, Client, wait_until
from support.recordings import create_imager

from TumorForecastLib.core.errors import InputError
from TumorForecastLib.core.forecast import HORIZONS_S, OK, Forecast
from TumorForecastLib.core.progress import Progress
from TumorForecastLib.server import live_server
from TumorForecastLib.server.connection import open_listening_socket
from TumorForecastLib.server.recorder import Recorder
from TumorForecastLib.server.reporter import Reporter


class FakeTracker:
    """Reports the first three pixels as the position, which rises by 10 mm a second."""

    def __init__(self, imager):
        self.imager = imager
        self.status = OK
        self.error = None
        self.may_finish = threading.Event()
        self.may_finish.set()
        self.frame_sets = []

    def reset(self):
        self.frame_sets = []

    def process_frames(self, frames):
        shapes = [frame.pixels.shape for frame in frames]
        if shapes != [frame.view.size[::-1] for frame in frames]:
            raise InputError("The frames have the wrong size.")
        if len(frames) != len(self.imager.views):
            raise InputError("The number of views is wrong.")
        if self.frame_sets and frames[0].time_s <= self.frame_sets[-1][0].time_s:
            raise InputError("Time must go forwards.")
        self.frame_sets.append(frames)
        assert self.may_finish.wait(TIMEOUT_S)
        if self.error:
            raise self.error
        positions_mm = frames[0].pixels[0, :3] + HORIZONS_S[:, None] * (0, 0, 10)
        return Forecast(frames[0].time_s, positions_mm, self.status, np.ones((6, 3, 3)))


@dataclass
class FakeSession:
    """A server with fake trackers, and all that it has reported."""

    stack: ExitStack
    trackers: dict
    server: live_server.LiveServer = None
    lines: list = field(default_factory=list)
    updates: list = field(default_factory=list)

    @property
    def tracker(self):
        return next(iter(self.trackers.values()))

    def connect_client(self, **options):
        client = self.stack.enter_context(Client(self.server.port, **options))
        self.wait_for_line(f":{client.socket.getsockname()[1]}")
        return client

    def wait_for_line(self, text):
        wait_until(lambda: any(text in line for line in self.lines))


@pytest.fixture(autouse=True)
def allow_slow_replies(monkeypatch):
    """On a busy machine, a reply may take longer than the server allows."""
    monkeypatch.setattr(live_server, "MAX_REPLY_AGE_S", TIMEOUT_S)


@pytest.fixture
def start_session():
    with ExitStack() as stack:

        def start_fake_session(imager=None, names=("GTV",), record=None, preview=None, **options):
            imager = imager or create_imager()
            session = FakeSession(stack, {name: FakeTracker(imager) for name in names})
            progress = Progress(lambda event: session.lines.append(event.message))
            reporter = Reporter(progress, options.pop("listener", session.updates.append), preview)
            recorder = record and Recorder(record, imager, reporter.log_line)
            listening_socket = open_listening_socket(LOOPBACK, 0)
            session.server = live_server.LiveServer(
                listening_socket, imager, session.trackers, 0.3, reporter, recorder, **options
            )
            stack.enter_context(session.server)
            return session

        yield start_fake_session
