"""A client that sends frames to a live server at their own pace, and collects the statuses."""

import socket
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
from msgspec import structs

from TumorForecastLib.core.errors import InputError, require_integer, require_type
from TumorForecastLib.core.progress import SILENT, Progress
from TumorForecastLib.io import openigtlink
from TumorForecastLib.io.frame_messages import (
    TIME_DECIMALS,
    FrameMessage,
    FrameMetadata,
    encode_frame_message,
)
from TumorForecastLib.io.projections.recording import Recording
from TumorForecastLib.server.connection import MAX_PORT
from TumorForecastLib.server.replies import get_device_names

MAX_PAUSE_S = 10.0
"""A longer pause is shortened to this. The timestamps keep its real length."""
CONNECT_TIMEOUT_S = 60.0
"""A server that was started at the same time must first load the case."""
_RETRY_INTERVAL_S = 0.2
_SOCKET_TIMEOUT_S = 2 * MAX_PAUSE_S


@dataclass(frozen=True)
class ReplayedFrame:
    timestamp_s: float
    status: str | None
    """The first lesion's, or None if the server dropped or rejected the frame."""
    latency_ms: float | None
    """From sending the frame's last byte to receiving its status."""


def to_messages(recording: Recording, index: int) -> list[FrameMessage]:
    """Return the frames at `index`, with all that the tracker would get from the files."""
    geometry = recording.get_geometry(index) if recording.imager.is_rotating else None
    # A timestamp cannot be negative.
    timestamp_s = float(recording.time_s[index] - min(recording.time_s[0], 0))
    messages = []
    for frame in recording.read_frames(index):
        metadata = FrameMetadata(
            couch_shift_mm=frame.couch_shift_mm,
            is_beam_on=frame.is_beam_on,
            intensity_type=frame.intensity_type,
        )
        if geometry is not None:
            metadata = structs.replace(
                metadata,
                source_angle_deg=geometry.source_angle_deg,
                sad_mm=geometry.sad_mm,
                sid_mm=geometry.sid_mm,
                pixel_mm=geometry.pixel_spacing_mm,
                offset_mm=geometry.detector_offset_mm,
                couch_angle_deg=recording.get_setup(index).couch_angle_deg,
            )
        messages.append(FrameMessage(frame.view.name, timestamp_s, frame.pixels, metadata))
    return messages


def replay_recording(
    recording: Recording, host: str, port: int, progress: Progress
) -> list[ReplayedFrame]:
    require_type(host, str, "`host`")
    require_integer(port, 1, MAX_PORT, "`port`")
    indices = progress.iterate(range(len(recording)), "Replaying")
    message_sets = (to_messages(recording, index) for index in indices)
    return replay_messages(message_sets, host, port, progress)


def replay_messages(
    message_sets: Iterable[Sequence[FrameMessage]],
    host: str,
    port: int,
    progress: Progress = SILENT,
) -> list[ReplayedFrame]:
    """Send each of `message_sets`, one message for each view, when its timestamp is due."""
    with ThreadPoolExecutor(1) as executor, _connect(host, port, progress) as client:
        statuses = executor.submit(_receive_statuses, client)
        try:
            sent_s = _send_messages(client, message_sets)
            with suppress(OSError):  # The reader reports a broken connection.
                client.shutdown(socket.SHUT_WR)
            received = statuses.result()
        except (ConnectionError, TimeoutError, openigtlink.MessageError) as error:
            raise InputError(
                f"The connection to {host}, port {port} failed: {error}. Check the server's log."
            ) from error
        finally:
            with suppress(OSError):
                client.shutdown(socket.SHUT_RDWR)
    frames = []
    for timestamp_s, start_s in sent_s.items():
        status, end_s = received.get(timestamp_s, (None, None))
        latency_ms = None if end_s is None else 1000 * (end_s - start_s)
        frames.append(ReplayedFrame(timestamp_s, status, latency_ms))
    return frames


def format_replay_summary(frames: Sequence[ReplayedFrame]) -> str:
    counts = Counter(frame.status or "unanswered" for frame in frames)
    lines = [
        f"Sent {len(frames):,} frames: "
        + ", ".join(f"{count:,} {status}" for status, count in counts.most_common())
        + "."
    ]
    if latencies_ms := [frame.latency_ms for frame in frames if frame.latency_ms is not None]:
        median_ms, p99_ms = np.percentile(latencies_ms, [50, 99])
        lines.append(
            f"Replies took {median_ms:.1f} ms (median), {p99_ms:.1f} ms (99th percentile)."
        )
    if len(latencies_ms) < len(frames):
        lines.append("The server's log says why a frame was not answered.")
    return "\n".join(lines)


def _connect(host: str, port: int, progress: Progress) -> socket.socket:
    deadline_s = time.monotonic() + CONNECT_TIMEOUT_S
    is_first_attempt = True
    while True:
        try:
            client = socket.create_connection((host, port), _SOCKET_TIMEOUT_S)
        except (OSError, UnicodeError) as error:
            if not isinstance(error, ConnectionRefusedError) or time.monotonic() > deadline_s:
                raise InputError(
                    f"Cannot connect to {host}, port {port}: {error}. Start `tumorforecast serve`, "
                    "and give its `host` and `port`."
                ) from error
            if is_first_attempt:
                progress.emit_message(f"Waiting for a server on {host}, port {port}.")
            is_first_attempt = False
            time.sleep(_RETRY_INTERVAL_S)
        else:
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            return client


def _send_messages(
    client: socket.socket, message_sets: Iterable[Sequence[FrameMessage]]
) -> dict[float, float]:
    """Return the time at which each timestamp's last byte was sent."""
    sent_s = {}
    due_s = None
    previous_timestamp_s = 0.0
    for messages in message_sets:
        timestamp_s = round(max(item.timestamp_s for item in messages), TIME_DECIMALS)
        data = b"".join(
            encode_frame_message(replace(item, timestamp_s=timestamp_s)) for item in messages
        )
        interval_s = min(timestamp_s - previous_timestamp_s, MAX_PAUSE_S)
        now_s = time.perf_counter()
        # After a delay, the pace continues from now: catching up would flood the server.
        due_s = now_s if due_s is None else max(due_s + interval_s, now_s)
        time.sleep(due_s - now_s)
        client.sendall(memoryview(data)[:-1])
        sent_s[timestamp_s] = time.perf_counter()
        client.sendall(data[-1:])
        previous_timestamp_s = timestamp_s
    return sent_s


def _receive_statuses(client: socket.socket) -> dict[float, tuple[str, float]]:
    """Return each timestamp's status and time of arrival, once the server has disconnected."""
    statuses = {}
    status_name = get_device_names(0)[0]
    with client.makefile("rb") as stream:
        while len(data := stream.read(openigtlink.HEADER_BYTES)) == openigtlink.HEADER_BYTES:
            header = openigtlink.decode_header(data)
            content, _ = openigtlink.decode_body(header, stream.read(header.body_bytes))
            if (header.message_type, header.device_name) == (openigtlink.STRING, status_name):
                timestamp_s = round(header.timestamp_s, TIME_DECIMALS)
                statuses[timestamp_s] = (openigtlink.decode_string(content), time.perf_counter())
    return statuses
