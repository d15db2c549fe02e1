"""The server: it receives frames, tracks the newest, and sends the reply to every client."""

import asyncio
import socket
import threading
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, InvalidStateError, ThreadPoolExecutor, wait
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Self

from msgspec import structs

from TumorForecastLib.core.errors import InputError
from TumorForecastLib.core.forecast import HORIZONS_S, LOST, Forecast
from TumorForecastLib.core.frame import Frame, IntensityType
from TumorForecastLib.geometry.imager import Imager
from TumorForecastLib.io.frame_messages import decode_frame_message
from TumorForecastLib.io.openigtlink import IMAGE, Header, MessageError
from TumorForecastLib.server.connection import Connection
from TumorForecastLib.server.feed import FrameFeed, FrameSet
from TumorForecastLib.server.recorder import Recorder
from TumorForecastLib.server.replies import encode_reply
from TumorForecastLib.server.reporter import Reporter
from TumorForecastLib.server.updates import (
    FrameCounts,
    LiveLostReason,
    LiveUpdate,
    create_lost_forecast,
)

if TYPE_CHECKING:
    from TumorForecastLib.tracking.tracker import Tracker

MAX_CONNECTIONS = 16
MAX_REPLY_AGE_S = float(HORIZONS_S[-1])
"""A reply that is later than the longest forecast says nothing about the present."""
_LOG_INTERVAL_S = 10.0
_ACCEPT_RETRY_INTERVAL_S = 0.1
_INTERRUPT_POLL_INTERVAL_S = 0.2


class LiveServer:
    """A server that runs in its own threads until `stop`. Get one from `Case.serve`.

    It owns `listening_socket`, `reporter` and `recorder`, and closes them when it stops.
    """

    def __init__(
        self,
        listening_socket: socket.socket,
        imager: Imager,
        trackers: Mapping[str, "Tracker"],
        latency_s: float,
        reporter: Reporter,
        recorder: Recorder | None = None,
        line_integrals: bool = False,
    ) -> None:
        self.port: int = listening_socket.getsockname()[1]
        self._socket = listening_socket
        self._trackers = trackers
        self._latency_s = latency_s
        self._reporter = reporter
        self._log_line = reporter.log_line
        self._recorder = recorder
        self._line_integrals = line_integrals
        self._feed = FrameFeed(imager, self._log_line)
        self._connections: dict[Connection, asyncio.Task[None]] = {}
        self._counts: Counter[str] = Counter()
        self._newest: FrameSet | None = None
        self._has_frames = asyncio.Event()
        self._is_idle = asyncio.Event()
        self._tracked_feed_number = 1
        self._logged_statuses: dict[str, str] = {}
        self._stop_request: Future[None] = Future()
        self._outcome: Future[None] = Future()
        self._publish_update({})
        threading.Thread(target=self._run_thread, name="the live server", daemon=True).start()

    @property
    def counts(self) -> FrameCounts:
        counts = FrameCounts(**self._counts.copy())
        return replace(counts, dropped=counts.dropped + self._feed.unpaired_count)

    def wait(self) -> None:
        """Block until another thread or the listener calls `stop`, or until Ctrl+C."""
        # On Windows, Ctrl+C does not interrupt a wait that has no timeout.
        while wait([self._outcome], _INTERRUPT_POLL_INTERVAL_S).not_done:
            pass
        self._outcome.result()

    def stop(self) -> None:
        """Send `lost`, close the connections, and finish the recording."""
        with suppress(InvalidStateError):  # It has been called before.
            self._stop_request.set_result(None)
        if not self._reporter.is_listener_thread:
            self.wait()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def _run_thread(self) -> None:
        try:
            with ExitStack() as stack:
                stack.callback(self._reporter.close)
                if self._recorder is not None:
                    stack.callback(self._recorder.close)
                stack.enter_context(self._socket)
                executor = stack.enter_context(ThreadPoolExecutor(1, "the live tracker"))
                asyncio.run(self._serve(executor))
        except Exception as error:
            self._outcome.set_exception(error)
        else:
            self._outcome.set_result(None)

    async def _serve(self, executor: ThreadPoolExecutor) -> None:
        # The clients are closed last, so that they get the final `lost`.
        async with asyncio.TaskGroup() as clients:
            async with asyncio.TaskGroup() as group:
                jobs = (
                    self._accept_clients(clients),
                    self._answer_frames(executor),
                    self._log_counts(),
                )
                tasks = [group.create_task(job) for job in jobs]
                await asyncio.wrap_future(self._stop_request)
                for task in tasks:
                    task.cancel()
            for task in self._connections.values():
                task.cancel()

    # Receiving

    async def _accept_clients(self, clients: asyncio.TaskGroup) -> None:
        self._socket.setblocking(False)
        while True:
            try:
                client, address = await asyncio.get_running_loop().sock_accept(self._socket)
            except OSError as error:  # The client has already left, or no descriptor is free.
                self._log_line(f"Could not accept a client: {error.strerror or error}.")
                await asyncio.sleep(_ACCEPT_RETRY_INTERVAL_S)
                continue
            connection = Connection(client, f"{address[0]}:{address[1]}", self._log_line)
            self._connections[connection] = clients.create_task(self._handle_client(connection))
            await asyncio.sleep(0)

    async def _handle_client(self, connection: Connection) -> None:
        try:
            if len(self._connections) > MAX_CONNECTIONS:
                raise MessageError(f"there are already {MAX_CONNECTIONS} clients")
            connection.configure_socket()
            self._log_line(f"Client {connection.name} connected.")
            while message := await connection.read_message():
                self._handle_message(connection, *message)
                # A read does not yield while data are waiting, which would delay the replies.
                await asyncio.sleep(0)
            self._log_line(f"Client {connection.name} disconnected.")
            if self._feed.release_sender(connection):
                # It may have closed only its sending half, and still expect the last reply.
                await _wait_for_event(self._is_idle, MAX_REPLY_AGE_S)
        except MessageError as error:
            self._log_line(f"Closed the connection of {connection.name}: {error}.")
        except OSError as error:
            self._log_line(f"Client {connection.name} disconnected: {error.strerror or error}.")
        except Exception as error:  # No message may stop the server for the other clients.
            self._log_line(f"Closed the connection of {connection.name} after {error!r}.")
        finally:
            self._feed.release_sender(connection)
            del self._connections[connection]
            await connection.close()

    def _handle_message(self, connection: Connection, header: Header, body: memoryview) -> None:
        arrival_s = time.perf_counter()
        if header.message_type != IMAGE:
            self._log_line(
                f"Ignored a message of type {header.message_type!r} from {connection.name}. Only "
                f"{IMAGE} is read."
            )
            return
        self._counts["received"] += 1
        try:
            message = decode_frame_message(header, body)
            if self._line_integrals:
                metadata = structs.replace(
                    message.metadata, intensity_type=IntensityType.LINE_INTEGRALS
                )
                message = replace(message, metadata=metadata)
            frame_set = self._feed.add_message(message, connection, arrival_s)
        except MessageError as error:
            self._counts["rejected"] += 1
            self._log_line(f"Rejected a frame from {connection.name}: {error}.")
            return
        if frame_set is not None:
            if self._newest is not None:
                self._counts["dropped"] += len(self._newest.frames)
                self._log_line("Dropped a frame for a newer one: the tracker was still busy.")
            self._newest = frame_set
            self._has_frames.set()
            self._is_idle.clear()
        if self._recorder is not None:
            view_index = self._feed.get_view_index(message)
            self._recorder.add_message(message, view_index, self._feed.number)

    # Answering

    async def _answer_frames(self, executor: ThreadPoolExecutor) -> None:
        """Answer the newest frames until cancelled, and send `lost` once when they stop."""
        last: FrameSet | None = None
        try:
            while True:
                if last is not None:
                    remaining_s = self._feed.frame_timeout_s - _get_age_s(last)
                    if not await _wait_for_event(self._has_frames, remaining_s):
                        self._send_frames_stopped(last)
                        self._is_idle.set()
                        last = None
                await self._has_frames.wait()
                self._has_frames.clear()
                last, self._newest = self._newest, None
                assert last is not None
                await self._answer_frame_set(last, executor)
        finally:
            if last is not None:
                self._send_frames_stopped(last)

    async def _answer_frame_set(self, frame_set: FrameSet, executor: ThreadPoolExecutor) -> None:
        result = asyncio.wrap_future(executor.submit(self._track_frames, frame_set))
        await asyncio.wait([result], timeout=MAX_REPLY_AGE_S - _get_age_s(frame_set))
        if _get_age_s(frame_set) < MAX_REPLY_AGE_S and result.done():
            forecasts = result.result()
        else:
            forecasts = self._create_lost(frame_set.frames[0].time_s, LiveLostReason.LATE_REPLY)
        self._send_reply(forecasts, frame_set.timestamp_s)
        self._counts["answered"] += len(frame_set.frames)
        self._publish_update(forecasts, frame_set.frames, 1000 * _get_age_s(frame_set))
        await result

    def _track_frames(self, frame_set: FrameSet) -> dict[str, Forecast]:
        """Run in the tracker's thread."""
        if frame_set.feed_number != self._tracked_feed_number:
            self._tracked_feed_number = frame_set.feed_number
            for tracker in self._trackers.values():
                tracker.reset()
        return {
            name: self._track_lesion(tracker, frame_set.frames)
            for name, tracker in self._trackers.items()
        }

    def _track_lesion(self, tracker: "Tracker", frames: Sequence[Frame]) -> Forecast:
        reason: str = LiveLostReason.TRACKER_ERROR
        try:
            forecast = tracker.process_frames(frames)
            if forecast.status != LOST:
                return forecast
            reason = forecast.reason
        except InputError as error:
            self._log_line(f"The tracker refused a frame: {error}")
        except Exception as error:  # The next frames may be usable, but the state may not be.
            self._log_line(f"The tracker failed on a frame, and starts again: {error!r}.")
            tracker.reset()
        return create_lost_forecast(frames[0].time_s, reason)

    def _send_frames_stopped(self, last: FrameSet) -> None:
        timeout_s = self._feed.frame_timeout_s
        forecasts = self._create_lost(last.frames[0].time_s + timeout_s, LiveLostReason.NO_FRAMES)
        self._send_reply(forecasts, last.timestamp_s + timeout_s)
        self._publish_update(forecasts)

    def _create_lost(self, time_s: float, reason: str) -> dict[str, Forecast]:
        return dict.fromkeys(self._trackers, create_lost_forecast(time_s, reason))

    def _send_reply(self, forecasts: Mapping[str, Forecast], timestamp_s: float) -> None:
        reply = encode_reply(forecasts.values(), timestamp_s, self._latency_s)
        lost_reply = encode_reply(self._create_lost(0, "").values(), timestamp_s, self._latency_s)
        for connection in self._connections:
            connection.send_reply(reply, lost_reply)

    # Reporting

    def _publish_update(
        self,
        forecasts: Mapping[str, Forecast],
        frames: Sequence[Frame] = (),
        processing_ms: float | None = None,
    ) -> None:
        for name, forecast in forecasts.items():
            status = forecast.status + (f" ({forecast.reason})" if forecast.reason else "")
            if status != self._logged_statuses.get(name):
                self._logged_statuses[name] = status
                self._log_line(f"{name} at {forecast.time_s:.1f} s: {status}.")
        paths = () if self._recorder is None else self._recorder.paths
        update = LiveUpdate(
            self.port, self._latency_s, forecasts, processing_ms, self.counts, paths
        )
        self._reporter.publish_update(update, frames)

    async def _log_counts(self) -> None:
        logged_counts = self.counts
        while True:
            await asyncio.sleep(_LOG_INTERVAL_S)
            self._reporter.reset_line_limit()
            if self.counts != logged_counts:
                logged_counts = self.counts
                self._log_line(f"{logged_counts.format_text()}.")


async def _wait_for_event(event: asyncio.Event, timeout_s: float) -> bool:
    with suppress(TimeoutError):
        async with asyncio.timeout(timeout_s):
            await event.wait()
    return event.is_set()


def _get_age_s(frame_set: FrameSet) -> float:
    return time.perf_counter() - frame_set.arrival_s
