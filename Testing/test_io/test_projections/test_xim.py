import struct
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from support.linac_files import XIM_UNDEFINED, write_xim, write_xim_scan
from support.recordings import FRAMES, GEOMETRY, ROTATION, TIME_S, create_rotating_imager

from TumorForecastLib.core.errors import InputError
from TumorForecastLib.io.projections.recording import open_recording, open_stack


@pytest.fixture
def scan(tmp_path):
    return write_xim_scan(tmp_path / "scan", FRAMES, ROTATION, TIME_S)


def test_truebeam_air_scan_has_its_known_pixels_and_geometry(data):
    recording = open_recording([data / "linac/xim/FilterBowtie.xim"], create_rotating_imager())
    (frame,) = recording.read_frames(0)
    assert frame.pixels.sum(dtype=np.int64) == 6_087_751_423
    assert frame.view.size == (1024, 768) and frame.is_beam_on is False
    assert frame.view.source_angle_deg == pytest.approx(360, abs=0.01)
    isocentre_px = frame.view.project(recording.get_setup(0).isocentre_mm)
    assert isocentre_px == pytest.approx([924, 383.5], abs=0.5)


@given(
    arrays(
        np.int32,
        array_shapes(min_dims=2, max_dims=2, min_side=2),
        elements=st.one_of(st.integers(0, 130), st.integers(32_700, 32_800), st.integers(0, 2**20)),
    ),
    st.booleans(),
)
def test_pixels_round_trip(tmp_path_factory, pixels, is_compressed):
    path = write_xim(tmp_path_factory.getbasetemp() / "a.xim", pixels, GEOMETRY, 0, is_compressed)
    assert np.array_equal(open_stack(path).read_pixels(0), pixels)


@pytest.mark.parametrize("name", [".", "Scan.xml", "Acquisitions", "Acquisitions/783958020"])
def test_scan_has_each_frames_geometry_and_no_air_scan(scan, name):
    recording = open_recording([scan / name], create_rotating_imager(sid_mm=1400))
    assert np.array_equal([frames[0].pixels for frames in recording], FRAMES)
    assert recording.time_s == pytest.approx(TIME_S)
    for index, geometry in enumerate(ROTATION):
        expected = geometry.create_view("", recording.get_setup(index))
        assert recording.read_frame(index).view.matrix == pytest.approx(expected.matrix)


def test_loose_files_are_ordered_by_their_clock(scan):
    recording = open_recording(sorted(scan.rglob("Proj*"), reverse=True), create_rotating_imager())
    assert recording.time_s == pytest.approx(TIME_S, abs=1e-5)
    assert np.array_equal(recording.read_frame(0).pixels, FRAMES[0])


@pytest.mark.parametrize("kept_bytes", [0, 20, 500, -3])
def test_truncated_and_empty_frames_are_skipped_and_counted(scan, kept_bytes):
    first, *_, last = sorted(scan.rglob("Proj*"))
    write_xim(first, np.zeros((0, 0)), GEOMETRY)
    last.write_bytes(last.read_bytes()[:kept_bytes])
    recording = open_recording([scan], create_rotating_imager())
    assert np.array_equal([frames[0].pixels for frames in recording], FRAMES[1:-1])
    assert recording.skipped_frame_count == 2 and "Skipped 2 of 12" in recording.notes[-1]


@pytest.mark.parametrize(
    ("offset", "value", "message"),
    [(0, 7, "damaged XIM header"), (12, 70_000, "70,000 x 24"), (32, -5, "code table is -5")],
)
def test_damaged_header_is_refused_by_file_name(scan, offset, value, message):
    path = next(scan.rglob("Proj_00004.xim"))
    content = bytearray(path.read_bytes())
    struct.pack_into("<i", content, offset, value)
    path.write_bytes(content)
    with pytest.raises(InputError, match=rf"Proj_00004\.xim.*{message}"):
        open_stack(scan)


def test_undefined_angle_raises_input_error(tmp_path):
    path = write_xim(tmp_path / "a.xim", FRAMES[0], GEOMETRY, KVSourceRtn=XIM_UNDEFINED)
    with pytest.raises(InputError, match="no source angle"):
        open_recording([path], create_rotating_imager())


def test_arc_follows_cbct_with_its_pause_couch_shift_and_beam_state(scan, tmp_path):
    couch = {"CouchLat": 100.2, "CouchLng": 100.3, "CouchVrt": 110.4, "CouchRtn": 170.0}
    arc = write_xim_scan(tmp_path / "arc", FRAMES, ROTATION, TIME_S + 300, MVBeamOn=1, **couch)
    recording = open_recording([scan, arc], create_rotating_imager())
    before, after = recording.read_frame(11), recording.read_frame(12)
    assert recording.part_indices.tolist() == [0] * 12 + [1] * 12
    assert (after.time_s, before.is_beam_on, after.is_beam_on) == (300, False, True)
    # The couch moved to the patient's left, towards the gantry, and down.
    assert np.subtract(after.couch_shift_mm, before.couch_shift_mm) == pytest.approx([2, 4, 3])
    assert recording.get_setup(12) == replace(recording.get_setup(11), couch_angle_deg=10)
