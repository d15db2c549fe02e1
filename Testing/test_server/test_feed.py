"""The feed's clock and its pairing of views, with stated arrival times."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.recordings import FRAMES, GEOMETRY, SETUP, create_imager

from TumorForecastLib.io.frame_messages import FrameMessage, FrameMetadata
from TumorForecastLib.io.openigtlink import MessageError
from TumorForecastLib.server.feed import FrameFeed


def create_feed(*source_angles_deg):
    return FrameFeed(create_imager(*source_angles_deg), lambda line: None)


def add_frame(feed, timestamp_s, view_name="kV0", sender="grabber", arrival_s=0):
    message = FrameMessage(view_name, timestamp_s, FRAMES[0], FrameMetadata())
    return feed.add_message(message, sender, arrival_s)


def test_times_since_1970_become_exact_intervals():
    feed = create_feed()
    sets = [add_frame(feed, 1_800_000_000.123 + index / 10) for index in range(50)]
    assert [item.frames[0].time_s for item in sets] == [index / 10 for index in range(50)]


@pytest.mark.parametrize("rate_hz", [3, 5.5, 15, 30])
def test_timeout_follows_the_feed_and_ignores_a_pause(rate_hz):
    feed = create_feed()
    for timestamp_s in [*np.arange(4) / rate_hz, 120]:
        add_frame(feed, timestamp_s)
    assert 1.5 / rate_hz < feed.frame_timeout_s < 1.9 / rate_hz


def test_timeout_after_a_frame_and_a_pause_stays_short():
    feed = create_feed()
    add_frame(feed, 0)
    add_frame(feed, 120)
    assert feed.frame_timeout_s < 2


def test_timestamp_far_in_the_future_does_not_block_the_feed():
    feed = create_feed()
    accepted = []
    for timestamp_s in [0, 1e9, *np.arange(1, 9) / 4]:
        with suppress(MessageError):
            frame_set = add_frame(feed, timestamp_s)
            accepted.append((frame_set.feed_number, frame_set.timestamp_s))
    assert accepted == [(1, 0), (1, 1e9), (2, 1.25), (2, 1.5), (2, 1.75), (2, 2)]


def test_second_sender_is_refused_until_the_first_stops():
    feed = create_feed()
    add_frame(feed, 100, arrival_s=10)
    with pytest.raises(MessageError, match="another client"):
        add_frame(feed, 0, sender="replay", arrival_s=10.2)
    assert add_frame(feed, 0, sender="replay", arrival_s=10.4).feed_number == 2


def test_other_size_needs_pixel_mm_and_a_physical_view():
    pixels = np.zeros((48, 64), np.uint16)
    pixels[10:12, 20:22] = 1000
    message = FrameMessage("kV0", 0, pixels, FrameMetadata(pixel_mm=(1, 1.5)))
    imager = replace(create_imager(), setup=SETUP, geometries=(GEOMETRY,))
    [frame] = FrameFeed(imager, print).add_message(message, "grabber", 0).frames
    assert np.unravel_index(frame.pixels.argmax(), (24, 32)) == (5, 10)
    for refusing_imager, refused in [
        (imager, replace(message, metadata=FrameMetadata())),
        (create_imager(), message),
    ]:
        with pytest.raises(MessageError, match="64 x 48 pixels"):
            FrameFeed(refusing_imager, print).add_message(refused, "grabber", 0)


def test_unpaired_frames_are_dropped_and_bounded():
    feed = create_feed(0, 90)
    assert not any(add_frame(feed, index / 5) for index in range(100))
    assert feed.unpaired_count >= 90
    assert add_frame(feed, 19.61, "kV90").timestamp_s == 19.61
    assert feed.unpaired_count == 98
    assert add_frame(feed, 19.7, "kV90") is None


@given(st.lists(st.tuples(st.sampled_from(["kV0", "kV90"]), st.integers(0, 60)), max_size=40))
def test_tracker_times_rise_within_a_feed_in_any_order_of_arrival(messages):
    feed = create_feed(0, 90)
    keys = []
    for view_name, step in messages:
        with suppress(MessageError):
            if frame_set := add_frame(feed, step / 20, view_name):
                assert [frame.view.name for frame in frame_set.frames] == ["kV0", "kV90"]
                keys.append((frame_set.feed_number, frame_set.frames[0].time_s))
    assert keys == sorted(set(keys))
