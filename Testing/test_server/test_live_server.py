"""The server's replies and its handling of faults, with fake trackers."""

import itertools
import json
import socket
import struct
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyigtl
import pytest
from support.live import LOOPBACK, TIMEOUT_S, Client, create_image, pack_image, wait_until
from support.recordings import FRAMES, GEOMETRY, SETUP, create_imager

from TumorForecastLib.core.frame import IntensityType
from TumorForecastLib.geometry.imager import Imager
from TumorForecastLib.geometry.rotating_view import RotatingView
from TumorForecastLib.server import connection, live_server, reporter
from TumorForecastLib.server.preview import read_preview
from TumorForecastLib.server.updates import FrameCounts, LiveUpdate

VIEW = "kV0"
PIXELS = FRAMES[0]
VALID = pack_image(PIXELS, 2, VIEW)


def test_pyigtl_client_gets_status_and_ras_positions(start_session):
    session = start_session()
    client = pyigtl.OpenIGTLinkClient(LOOPBACK, session.server.port)
    try:
        client.send_message(create_image(PIXELS, 1_800_000_000.25, VIEW), wait=False)
        now, forecast = (
            client.wait_for_message(name, TIMEOUT_S) for name in ("TumorNow", "TumorForecast")
        )
        assert client.wait_for_message("TumorStatus", TIMEOUT_S).string in ("ok", "lost")
    finally:
        client.stop()
    x_mm, y_mm, z_mm = PIXELS[0, :3].tolist()
    assert now.timestamp == forecast.timestamp == 1_800_000_000.25
    assert now.matrix[:3, 3].tolist() == [-x_mm, -y_mm, z_mm]
    assert forecast.matrix[:3, 3].tolist() == [-x_mm, -y_mm, z_mm + 3]


def test_every_client_gets_each_lesion_and_no_position_unless_ok(start_session):
    session = start_session(names=("upper", "middle", "lower", "hilar"))
    session.trackers["upper"].status = "warming"
    session.trackers["lower"].status = "lost"
    observer = session.connect_client()
    session.connect_client().send_bytes(VALID)
    messages = [observer.read_message() for _ in range(8)]
    assert [(item.device_name, getattr(item, "string", None)) for item in messages] == [
        ("TumorStatus", "warming"),
        *[("TumorStatus2", "ok"), ("TumorNow2", None), ("TumorForecast2", None)],
        ("TumorStatus3", "lost"),
        *[("TumorStatus4", "ok"), ("TumorNow4", None), ("TumorForecast4", None)],
    ]


def test_lost_is_sent_once_when_frames_stop(start_session):
    session = start_session()
    client = session.connect_client()
    for index in range(3):  # at 15 Hz, where the imager says 5 Hz
        start_s = time.perf_counter()
        assert client.exchange_frame(PIXELS, index / 15, VIEW).status == "ok"
    message = client.read_message()
    assert time.perf_counter() - start_s > 1 / 15
    assert (message.device_name, message.string) == ("TumorStatus", "lost")
    assert 3 / 15 < message.timestamp < 4 / 15
    session.server.stop()
    assert client.read_message() is None
    forecast = session.updates[-1].forecasts["GTV"]
    assert forecast.reason == "no_frames"
    assert np.isnan(forecast.positions_mm).all()


def test_stop_sends_lost(start_session):
    session = start_session()
    client = session.connect_client()
    assert client.exchange_frame(PIXELS, 1, VIEW).status == "ok"
    session.server.stop()
    assert [message.string for message in iter(client.read_message, None)] == ["lost"]


def test_busy_tracker_gets_only_the_newest_frame(start_session):
    session = start_session()
    client = session.connect_client()
    session.tracker.may_finish.clear()
    client.send_bytes(pack_image(FRAMES[0], 0, VIEW))
    wait_until(lambda: session.tracker.frame_sets)
    client.send_bytes(b"".join(pack_image(FRAMES[i], i / 5, VIEW) for i in range(1, 12)))
    wait_until(lambda: session.server.counts.dropped == 10)
    session.tracker.may_finish.set()
    assert np.array_equal(client.read_reply(2.2).now_mm, FRAMES[11, 0, :3])
    session.server.stop()
    assert [frames[0].time_s for frames in session.tracker.frame_sets] == [0, 2.2]
    assert session.server.counts == FrameCounts(received=12, answered=2, dropped=10)
    assert sum("Dropped" in line for line in session.lines) == reporter.MAX_SIMILAR_LINES
    assert session.lines[-1].startswith("5 more line(s)")


def test_late_result_is_replaced_by_lost(start_session, monkeypatch):
    monkeypatch.setattr(live_server, "MAX_REPLY_AGE_S", 0.01)
    session = start_session()
    client = session.connect_client()
    session.tracker.may_finish.clear()
    assert client.exchange_frame(PIXELS, 1, VIEW).status == "lost"
    session.tracker.may_finish.set()
    session.wait_for_line("lost (no_frames)")
    session.server.stop()
    assert [message.string for message in iter(client.read_message, None)] == ["lost"]
    assert session.updates[1].forecasts["GTV"].reason == "late_reply"


@pytest.mark.parametrize(
    ("data", "line"),
    [
        (VALID[:-1] + bytes([VALID[-1] ^ 1]), "its CRC is"),
        (pack_image(PIXELS.T, 2, VIEW), "it is 24 x 32 pixels, but view 'kV0' is 32 x 24"),
        (pack_image(PIXELS, 1, VIEW), "its timestamp, 1.000000 s, is repeated"),
        (pack_image(PIXELS, 0.5, VIEW), "0.500000 s before the last frame's"),
        (pack_image(PIXELS, 2, "MV\x1b"), r"its device name is 'MV\x1b', and not 'kV0'"),
        (pack_image(PIXELS, 2, VIEW, is_beam_on="maybe"), "is_beam_on"),
        (pack_image(PIXELS, 2, VIEW, source_angle_deg=40), "source angle 40"),
        (pack_image(PIXELS, 2, VIEW, sad_mm=100), "the SAD of the frame, in mm, is 100"),
        (pyigtl.StringMessage("hello", 2).pack(), "Ignored a message of type 'STRING'"),
        (struct.pack(">H12s20sQQQ", 1, b"GET_STATUS", b"", 0, 0, 0), "'GET_STATUS'"),
    ],
    ids=[
        "crc",
        "size",
        "repeated",
        "earlier",
        "device",
        "metadata",
        "angle",
        "SAD",
        "string",
        "no body",
    ],
)
def test_invalid_message_costs_only_itself(start_session, data, line):
    session = start_session()
    client = session.connect_client()
    client.exchange_frame(PIXELS, 1, VIEW)
    client.send_bytes(data)
    assert client.exchange_frame(PIXELS, 2, VIEW).status == "ok"
    session.wait_for_line(line)
    assert [frames[0].time_s for frames in session.tracker.frame_sets] == [0, 1]
    assert session.server.counts.rejected == data.count(b"IMAGE")


@pytest.mark.parametrize(
    ("data", "disconnects", "line"),
    [
        (VALID[:42] + (1 << 60).to_bytes(8) + VALID[50:58], False, "it declares a body of"),
        (VALID[7:], False, "not an OpenIGTLink header"),
        (VALID[:100], False, "incomplete after"),
        (VALID[:100], True, "disconnected in the middle of a message"),
    ],
    ids=["oversized", "misaligned", "stalled", "disconnected"],
)
def test_broken_stream_costs_only_its_connection(
    start_session, monkeypatch, data, disconnects, line
):
    session = start_session()
    sender = session.connect_client()
    sender.exchange_frame(PIXELS, 1, VIEW)
    faulty = session.connect_client()
    with monkeypatch.context() as patch:
        if "incomplete" in line:
            patch.setattr(connection, "MESSAGE_TIMEOUT_S", 0.01)
        faulty.send_bytes(data)
        if disconnects:
            faulty.socket.shutdown(socket.SHUT_WR)
        assert all(message.string == "lost" for message in iter(faulty.read_message, None))
    session.wait_for_line(line)
    assert sender.exchange_frame(PIXELS, 2, VIEW).status == "ok"
    assert len(session.tracker.frame_sets) == 2


def test_reconnection_keeps_the_state_unless_the_clock_restarts(start_session):
    session = start_session()
    for count, (timestamp_s, expected_s) in enumerate([(10, [0]), (130, [0, 120]), (5, [0])], 1):
        with session.connect_client() as client:
            client.send_bytes(pack_image(PIXELS, timestamp_s, VIEW))
            client.socket.shutdown(socket.SHUT_WR)
            assert client.read_reply(timestamp_s).status == "ok"
        wait_until(lambda: sum("disconnected" in line for line in session.lines) == count)  # noqa: B023
        assert [frames[0].time_s for frames in session.tracker.frame_sets] == expected_s


def test_slow_reader_delays_nobody_and_its_backlog_ends_with_lost(start_session):
    session = start_session()
    slow = session.connect_client(receive_buffer_bytes=1024)
    sender = session.connect_client()
    for index in range(400):
        assert sender.exchange_frame(PIXELS, index, VIEW).status == "ok"
    session.wait_for_line("is not reading")

    def read_statuses():
        statuses = []
        while (message := slow.read_message()).timestamp < 500:
            if message.device_name == "TumorStatus":
                statuses.append(message.string)
        return statuses

    with ThreadPoolExecutor(1) as executor:
        backlog = executor.submit(read_statuses)
        timestamps_s = itertools.count(500)
        wait_until(
            lambda: sender.exchange_frame(PIXELS, next(timestamps_s), VIEW) and backlog.done()
        )
    assert backlog.result().count("ok") < 300
    assert backlog.result()[-1] == "lost"


def test_connection_limit_refuses_only_the_extra_client(start_session, monkeypatch):
    monkeypatch.setattr(live_server, "MAX_CONNECTIONS", 1)
    session = start_session()
    first = session.connect_client()
    assert session.connect_client().read_message() is None
    assert first.exchange_frame(PIXELS, 1, VIEW).status == "ok"


def test_tracker_error_costs_one_frame_of_one_lesion(start_session):
    session = start_session(names=("upper", "lower"))
    client = session.connect_client()
    session.tracker.error = np.linalg.LinAlgError("Singular matrix")
    assert client.exchange_frame(PIXELS, 1, VIEW).status == "lost"
    assert client.read_reply(1, "2").status == "ok"
    session.wait_for_line("Singular matrix")
    session.tracker.error = None
    assert client.exchange_frame(PIXELS, 2, VIEW).status == "ok"


def test_rotating_frame_gets_the_view_of_its_metadata(start_session):
    session = start_session(Imager.from_rotating_view(RotatingView("kV", GEOMETRY, SETUP)))
    client = session.connect_client()
    client.send_bytes(pack_image(PIXELS, 1, "kV"))
    session.wait_for_line("no source_angle_deg")
    client.exchange_frame(
        PIXELS, 1, "kV", source_angle_deg=90, is_beam_on=True, couch_shift_mm="1 2 3"
    )
    [[frame]] = session.tracker.frame_sets
    # From the patient's left, 10 mm posterior is 15 mm on the detector, or 7.5 columns.
    assert frame.view.project(np.add(SETUP.isocentre_mm, (0, 10, 0))) == pytest.approx((23, 11.5))
    assert (frame.is_beam_on, frame.couch_shift_mm) == (True, (1, 2, 3))


def test_stereo_views_may_come_from_two_clients(start_session):
    session = start_session(create_imager(0, 90), line_integrals=True)
    clients = [session.connect_client(), session.connect_client()]
    clients[1].send_bytes(pack_image(FRAMES[1], 1.01, "kV90"))
    clients[0].send_bytes(pack_image(FRAMES[0], 1.0, "kV0"))
    assert np.array_equal(clients[0].read_reply(1.01).now_mm, FRAMES[0, 0, :3])
    [frames] = session.tracker.frame_sets
    assert np.array_equal([frame.pixels for frame in frames], FRAMES[:2])
    assert {frame.intensity_type for frame in frames} == {IntensityType.LINE_INTEGRALS}


def test_blocked_listener_delays_no_reply_and_may_stop_the_server(start_session):
    may_continue = threading.Event()

    def stop_when_released(update):
        assert may_continue.wait(TIMEOUT_S)
        session.server.stop()

    session = start_session(listener=stop_when_released)
    with Client(session.server.port) as client:
        assert client.exchange_frame(PIXELS, 1, VIEW).status == "ok"
    may_continue.set()
    session.server.wait()


def test_updates_and_preview_describe_the_frame(start_session, tmp_path):
    imager = create_imager(detector_size=(1025, 600), pixel_spacing_mm=(0.4, 0.4))
    path = tmp_path / "preview"
    assert read_preview(path) is None
    session = start_session(imager, preview=path)
    pixels = np.zeros((600, 1025), np.uint16)
    pixels[90:93, 600:603] = 900
    session.connect_client().exchange_frame(pixels, 1, VIEW)
    session.server.stop()
    updates = [
        LiveUpdate.from_json(json.loads(json.dumps(update.to_json(), allow_nan=False)))
        for update in session.updates
    ]
    assert [update.processing_ms is None for update in updates] == [True, False, True]
    assert (updates[0].port, updates[0].forecasts) == (session.server.port, {})
    assert updates[1].forecasts["GTV"].positions_mm[-1].tolist() == [0, 0, 10]
    assert np.isnan(updates[2].forecasts["GTV"].positions_mm).all()

    preview = read_preview(path)
    [frame] = preview.frames
    assert preview.update.counts == FrameCounts(received=1, answered=1)
    assert frame.pixels.shape == frame.view.size[::-1] == (200, 341)
    point_mm = imager.views[0].unproject((601, 91), imager.views[0].axis @ SETUP.isocentre_mm)
    assert frame.view.project(point_mm) == pytest.approx((200, 30))
    assert frame.pixels[30, 200] == frame.pixels.sum() == 900
