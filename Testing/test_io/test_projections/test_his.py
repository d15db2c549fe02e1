from dataclasses import replace

import numpy as np
import pytest
from support.linac_files import write_his, write_his_scan
from support.recordings import FRAMES, ROTATION, TIME_S, create_rotating_imager

from TumorForecastLib.core.errors import InputError
from TumorForecastLib.io.projections.recording import open_recording, open_stack


@pytest.fixture
def scan(tmp_path):
    return write_his_scan(tmp_path / "img", FRAMES, ROTATION, TIME_S, MVOn=TIME_S > 1)


def test_scan_has_counts_times_and_geometry(scan):
    recording = open_recording([scan], create_rotating_imager())
    assert np.array_equal([frames[0].pixels for frames in recording], FRAMES)
    assert recording.time_s == pytest.approx(TIME_S)
    assert [frames[0].is_beam_on for frames in recording] == (TIME_S > 1).tolist()
    for index, geometry in enumerate(ROTATION):
        assert recording.get_geometry(index) == replace(
            geometry, sid_mm=1536, pixel_spacing_mm=(12.8, 12.8)
        )


def test_missing_truncated_and_inactive_frames_keep_the_others_angles(tmp_path):
    scan = write_his_scan(tmp_path, FRAMES, ROTATION, TIME_S, Inactive=TIME_S == 0)
    paths = sorted(scan.glob("*.his"))
    paths[1].unlink()
    paths[2].write_bytes(paths[2].read_bytes()[:-1])
    recording = open_recording([scan], create_rotating_imager())
    assert (len(recording), recording.skipped_frame_count) == (9, 3)
    assert np.array_equal(recording.read_frame(0).pixels, FRAMES[3])
    assert recording.get_geometry(0).source_angle_deg == ROTATION[3].source_angle_deg


def test_one_file_of_a_scan_has_its_own_angle(scan):
    recording = open_recording([next(scan.glob("00005*"))], create_rotating_imager())
    assert recording.get_geometry(0).source_angle_deg == ROTATION[4].source_angle_deg


def test_multi_frame_file_is_matched_in_order(scan):
    for path in scan.glob("*.his"):
        path.unlink()
    recording = open_recording([write_his(scan / "all.his", FRAMES)], create_rotating_imager())
    assert np.array_equal(recording.read_frame(7).pixels, FRAMES[7])
    write_his(scan / "all.his", FRAMES[1:])
    with pytest.raises(InputError, match="lists 12 frames, but there are 11"):
        open_stack(scan)


def test_parts_without_a_common_clock_get_a_nominal_pause(scan, tmp_path):
    arc = write_his_scan(tmp_path / "arc", FRAMES, ROTATION, TIME_S)
    recording = open_recording([scan, arc], create_rotating_imager())
    assert recording.time_s[12] - recording.time_s[11] == pytest.approx(60)
    assert "no common clock" in recording.notes[0]


def test_damaged_header_is_refused_by_file_name(scan):
    next(scan.glob("00003*")).write_bytes(bytes(2000))
    with pytest.raises(InputError, match=r"00003.*damaged HIS header"):
        open_stack(scan)


def test_scan_without_its_xml_raises_input_error(scan):
    (scan / "_Frames.xml").unlink()
    with pytest.raises(InputError, match=r"no source angle.*_Frames\.xml"):
        open_recording([scan], create_rotating_imager(), frame_rate_hz=5)
