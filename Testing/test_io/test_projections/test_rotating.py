"""Angles from a table, an RTK geometry or RT Image headers, and headers that override a view."""

from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.dicom import create_item
from support.linac_files import write_rtk_geometry, write_xim
from support.recordings import (
    FRAMES,
    GEOMETRY,
    ROTATION,
    SETUP,
    TIME_S,
    create_imager,
    create_rotating_imager,
    write_dicom_directory,
    write_dicom_stack,
)

from TumorForecastLib.core.errors import InputError
from TumorForecastLib.geometry.patient_setup import PatientSetup
from TumorForecastLib.io.projections import rtk
from TumorForecastLib.io.projections.recording import open_recording, write_stack
from TumorForecastLib.io.projections.resampling import resample_detector

ANGLES_DEG = np.array([geometry.source_angle_deg for geometry in ROTATION])


@pytest.fixture
def stack(tmp_path):
    write_stack(FRAMES, TIME_S, np.array(GEOMETRY.pixel_spacing_mm), tmp_path / "a.nrrd")
    return tmp_path / "a.nrrd"


def write_table(path, **columns):
    rows = np.column_stack(list(columns.values()))
    np.savetxt(path, rows, delimiter=",", header=",".join(columns), comments="")
    return path


def get_angles_deg(recording):
    return [frames[0].view.source_angle_deg for frames in recording]


@pytest.mark.parametrize("time_s", [TIME_S + 400 * (TIME_S > 1), 3.0 * np.arange(12)])
def test_table_gives_angles_beam_state_and_couch_shift(stack, tmp_path, time_s):
    table = write_table(
        tmp_path / "t.csv",
        time_s=time_s,
        source_angle_deg=ANGLES_DEG,
        beam_on=TIME_S > 1,
        couch_y_mm=TIME_S,
    )
    recording = open_recording([stack], create_rotating_imager(), table)
    assert get_angles_deg(recording) == pytest.approx(ANGLES_DEG)
    frame = recording.read_frame(10)
    assert (frame.time_s, frame.is_beam_on, frame.couch_shift_mm) == (time_s[10], True, (0, 2, 0))
    with pytest.raises(InputError, match=r"source angles from .* rotating gantry"):
        open_recording([stack], create_imager(), table)


def test_gantry_angles_need_a_known_machine(stack, tmp_path):
    table = write_table(tmp_path / "t.csv", time_s=TIME_S, gantry_angle_deg=ANGLES_DEG + 90)
    recording = open_recording([stack], create_rotating_imager(-90), table)
    assert get_angles_deg(recording) == pytest.approx(ANGLES_DEG)
    with pytest.raises(InputError, match="Give source_angle_deg"):
        open_recording([stack], create_rotating_imager(), table)


def test_written_stack_keeps_its_angles_and_needs_them(stack):
    with pytest.raises(InputError, match="no source angle"):
        open_recording([stack], create_rotating_imager())
    write_stack(FRAMES, TIME_S, np.ones(2), stack, ANGLES_DEG)
    recording = open_recording([stack], create_rotating_imager())
    assert get_angles_deg(recording) == pytest.approx(ANGLES_DEG)


@pytest.mark.parametrize("vendor", ["varian", "elekta"])
def test_rtk_geometry_reproduces_the_files_matrices(data, vendor):
    path = data / f"linac/rtk/geometry_{vendor}.xml"
    matrices = [item.text.split() for item in ElementTree.parse(path).iter("Matrix")]
    x, y, z = (40.0, -70.0, 90.0)
    for reported, values in zip(rtk.read_geometries(path), matrices, strict=True):
        u, v, w = np.array(values, float).reshape(3, 4) @ (x, y, z, 1)
        geometry = replace(
            GEOMETRY,
            source_angle_deg=reported.source_angle_deg,
            sid_mm=reported.sid_mm,
            detector_offset_mm=reported.detector_offset_mm,
        )
        pixel = geometry.create_view("", PatientSetup((0, 0, 0))).project((x, -z, y))
        assert (pixel - (15.5, 11.5)) * (2, -3) == pytest.approx([u / w, v / w], abs=1e-4)


def test_rtk_geometry_must_fit_its_stack(stack, tmp_path):
    path = write_rtk_geometry(tmp_path / "g.xml", ROTATION)
    recording = open_recording([stack], create_rotating_imager(), geometry_file=path)
    assert [recording.get_geometry(index) for index in range(12)] == ROTATION
    path.write_text(
        path.read_text().replace("<Projection>", "<Projection><InPlaneAngle>5</InPlaneAngle>")
    )
    with pytest.raises(InputError, match=r"InPlaneAngle in g\.xml is 5"):
        open_recording([stack], create_rotating_imager(), geometry_file=path)
    with pytest.raises(InputError, match="11 projections, but there are 12"):
        open_recording(
            [stack], create_rotating_imager(), geometry_file=write_rtk_geometry(path, ROTATION[1:])
        )


def test_multi_frame_rt_image_has_each_exposures_angle(tmp_path):
    exposures = [
        create_item(ReferencedFrameNumber=index + 1, GantryAngle=angle_deg)
        for index, angle_deg in enumerate(ANGLES_DEG)
    ]
    path = write_dicom_stack(tmp_path / "a.dcm", ExposureSequence=exposures[::-1])
    assert get_angles_deg(open_recording([path], create_rotating_imager())) == ANGLES_DEG.tolist()
    write_dicom_stack(path, ExposureSequence=exposures[:5])
    with pytest.raises(InputError, match="12 frames, but angles for 5"):
        open_recording([path], create_rotating_imager())


def test_triggered_rt_images_keep_their_clock_and_skip_a_truncated_one(tmp_path):
    write_dicom_directory(
        tmp_path, lambda k: {"AcquisitionTime": f"10{k:02d}00", "GantryAngle": ANGLES_DEG[k]}
    )
    (tmp_path / "RI.3.dcm").write_bytes((tmp_path / "RI.3.dcm").read_bytes()[:-100])
    recording = open_recording([tmp_path], create_rotating_imager())
    assert recording.time_s[:3].tolist() == [0, 60, 180] and recording.skipped_frame_count == 1
    assert get_angles_deg(recording) == np.delete(ANGLES_DEG, 2).tolist()


@pytest.mark.parametrize(
    ("tags", "message"),
    [
        ({"PatientPosition": "FFS"}, "patient position FFS, but the case has HFS"),
        ({"IsocenterPosition": [0, 0, 0]}, r"isocentre \(0, 0, 0\) mm, but the case has \(-70"),
        ({"XRayImageReceptorAngle": 90}, "turned by"),
        ({"RTImageSID": 150}, r"SID of a\.dcm, in mm, is 150"),
    ],
)
def test_contradicting_header_raises_input_error(tmp_path, tags, message):
    path = write_dicom_stack(tmp_path / "a.dcm", GantryAngle=0, **tags)
    with pytest.raises(InputError, match=message):
        open_recording([path], create_rotating_imager())


@given(st.floats(1400, 1600), st.floats(-15, 15), st.floats(-15, 15), st.floats(0.5, 3))
def test_resampled_pixels_stay_on_their_rays(sid_mm, x_mm, y_mm, pitch_mm):
    source = replace(
        GEOMETRY,
        sid_mm=sid_mm,
        detector_offset_mm=(x_mm, y_mm),
        pixel_spacing_mm=(pitch_mm,) * 2,
        detector_size=(90, 90),
    )
    point_mm = GEOMETRY.create_view("", SETUP).unproject((16, 12), SETUP.isocentre_mm[1])
    ramps = np.meshgrid(np.arange(90.0), np.arange(90.0))
    values = [resample_detector(ramp, source, GEOMETRY)[12, 16] for ramp in ramps]
    assert values == pytest.approx(source.create_view("", SETUP).project(point_mm), abs=0.1)


def test_header_overrides_a_fixed_physical_view_but_not_a_matrix(tmp_path):
    path = write_xim(tmp_path / "a.xim", FRAMES[0], replace(GEOMETRY, detector_offset_mm=(8, 0)))
    imager = replace(create_imager(), setup=SETUP, geometries=(GEOMETRY,))
    pixels = open_recording([path], imager).read_frame(0).pixels
    assert np.isnan(pixels[:, :4]).all() and pixels[:, 4:] == pytest.approx(FRAMES[0, :, :-4])
    with pytest.raises(InputError, match=r"receptor offset \(8, 0\)"):
        open_recording([path], create_imager())
