"""Live recordings, read back by the ordinary readers."""

import errno

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.live import pack_image, wait_until
from support.recordings import FRAMES, GEOMETRY, SETUP, create_imager

from TumorForecastLib.core.errors import InputError
from TumorForecastLib.geometry.imager import Imager
from TumorForecastLib.geometry.rotating_view import RotatingView
from TumorForecastLib.io.projections.recording import open_recording, open_stack
from TumorForecastLib.server import recorder
from TumorForecastLib.server.feed import FrameFeed
from TumorForecastLib.server.replay import to_messages

START_S = 1_800_000_000.123
ROTATING_IMAGER = Imager.from_rotating_view(RotatingView("kV", GEOMETRY, SETUP))
MESSAGES = [pack_image(FRAMES[index], index / 5, "kV0", is_beam_on=1) for index in range(3)]


def test_stereo_frames_are_on_disk_while_the_server_runs(start_session, tmp_path):
    imager = create_imager(0, 90)
    session = start_session(imager, record=tmp_path / "new")
    client = session.connect_client()
    session.tracker.may_finish.clear()  # Dropped frames are recorded too.
    messages = [
        pack_image(FRAMES[2 * index + view_index], START_S + index / 5 + view_index / 100, name)
        for index in range(6)
        for view_index, name in enumerate(["kV0", "kV90"])
    ]
    client.send_bytes(b"".join(messages))
    paths = [tmp_path / "new/feed001-1.igtl", tmp_path / "new/feed001-2.igtl"]
    wait_until(lambda: paths[1].exists() and paths[1].stat().st_size == 6 * len(messages[0]))
    recording = open_recording(paths, imager)
    session.tracker.may_finish.set()
    assert recording.time_s == pytest.approx(np.arange(6) / 5 + 0.01, abs=1e-6)
    assert np.array_equal([frame.pixels for frames in recording for frame in frames], FRAMES)
    session.server.stop()
    assert session.updates[-1].recording_paths == tuple(map(str, paths))


def test_rotating_frames_read_back_and_replay_as_the_tracker_got_them(start_session, tmp_path):
    session = start_session(ROTATING_IMAGER, record=tmp_path)
    client = session.connect_client()
    half_fan = {"offset_mm": "-160 1", "sid_mm": 1540, "PatientName": "Doe^Jane"}
    arc = {
        "pixel_mm": "4 6",
        "is_beam_on": "true",
        "couch_shift_mm": "1 -2 3",
        "couch_angle_deg": 10,
    }
    for pixels, time_s, metadata in [
        (FRAMES[0], 0, half_fan),
        (FRAMES[1], 0.2, half_fan),
        (FRAMES[2, ::2, ::2], 120, arc),
        (FRAMES[3, ::2, ::2], 120.2, arc),
    ]:
        client.exchange_frame(pixels, START_S + time_s, "kV", source_angle_deg=time_s, **metadata)
    session.server.stop()
    paths = sorted(tmp_path.iterdir())
    assert not any(b"Doe" in path.read_bytes() for path in paths)
    recording = open_recording(paths, ROTATING_IMAGER)
    assert recording.part_indices.tolist() == [0, 0, 1, 1]
    assert recording.get_geometry(1).detector_offset_mm == (-160, 1)
    assert recording.get_setup(2).couch_angle_deg == 10

    feed = FrameFeed(ROTATING_IMAGER, print)
    for index, [expected] in enumerate(session.tracker.frame_sets):
        [message] = to_messages(recording, index)
        for [frame] in (recording.read_frames(index), feed.add_message(message, "", 0).frames):
            assert frame.time_s == pytest.approx(expected.time_s, abs=1e-6)
            assert np.array_equal(frame.pixels, expected.pixels)
            assert np.array_equal(frame.view.matrix, expected.view.matrix)
            assert frame.is_beam_on == expected.is_beam_on
            assert frame.couch_shift_mm == expected.couch_shift_mm


def test_each_feed_gets_new_files(start_session, tmp_path):
    (tmp_path / "feed007-1.igtl").write_bytes(b"earlier")
    session = start_session(record=tmp_path)
    client = session.connect_client()
    client.send_bytes(b"".join(pack_image(FRAMES[0], t, "kV0") for t in (50, 1, 1.5, 2, 2.5)))
    client.read_reply(2.5)
    session.server.stop()
    assert (tmp_path / "feed007-1.igtl").read_bytes() == b"earlier"
    counts = [open_stack(tmp_path / f"feed00{number}-1.igtl").frame_count for number in (8, 9)]
    assert counts == [1, 2]


def test_full_disk_stops_only_the_recording(start_session, tmp_path, monkeypatch):
    def raise_disk_full(message):
        raise OSError(errno.ENOSPC, "No space left on device")

    session = start_session(record=tmp_path)
    client = session.connect_client()
    client.exchange_frame(FRAMES[0], 1, "kV0")
    path = tmp_path / "feed001-1.igtl"
    wait_until(lambda: path.exists() and path.stat().st_size)
    monkeypatch.setattr(recorder, "encode_frame_message", raise_disk_full)
    client.exchange_frame(FRAMES[1], 2, "kV0")
    session.wait_for_line("Recording has stopped: No space left on device")
    assert client.exchange_frame(FRAMES[2], 3, "kV0").status == "ok"
    assert open_stack(path).frame_count == 1


@given(st.integers(0, len(MESSAGES[2]) - 1))
def test_file_cut_at_any_byte_keeps_its_whole_frames(tmp_path_factory, byte_count):
    path = tmp_path_factory.getbasetemp() / "cut.igtl"
    path.write_bytes(MESSAGES[0] + MESSAGES[1] + MESSAGES[2][:byte_count])
    recording = open_recording([path], create_imager())
    assert np.array_equal([frame.pixels for [frame] in recording], FRAMES[:2])
    assert any("incomplete" in note for note in recording.notes) == (byte_count > 0)


@pytest.mark.parametrize(
    ("second", "message"),
    [
        (MESSAGES[1][:500] + b"\xff\x00" + MESSAGES[1][502:], "Frame 2 of .* is damaged: its CRC"),
        (MESSAGES[1][3:], "Frame 2 of .* is damaged"),
        (pack_image(FRAMES[1], 0.2, "kV90"), "one file for each view"),
    ],
    ids=["pixels", "header", "two views"],
)
def test_damaged_file_is_refused(tmp_path, second, message):
    path = tmp_path / "damaged.igtl"
    path.write_bytes(MESSAGES[0] + second + MESSAGES[2])
    with pytest.raises(InputError, match=message):
        list(open_recording([path], create_imager()))
