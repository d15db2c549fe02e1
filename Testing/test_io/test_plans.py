"""RT Plans, and their listing with the recordings by `inspect`."""

import pytest
from support.linac_files import create_beam, write_his_scan, write_plan, write_xim_scan
from support.recordings import FRAMES, ROTATION, TIME_S, write_dicom_directory, write_dicom_stack

from TumorForecastLib.core.errors import InputError
from TumorForecastLib.geometry.rotating_view import Arc
from TumorForecastLib.io.inventory import build_inventory
from TumorForecastLib.io.plans import read_plan

POINT_MM = (10.0, -20.0, 30.0)


@pytest.mark.parametrize(
    ("angles_deg", "direction", "expected"),
    [
        ((181, 270, 0, 179), "CW", Arc(181, 358)),
        ((179, 181), "CC", Arc(179, -358)),
        ((180, 180), "CW", Arc(180, 360)),
        ((30, 30), "NONE", Arc(30, 0)),
    ],
)
def test_beam_gives_its_arc(tmp_path, angles_deg, direction, expected):
    plan = read_plan(write_plan(tmp_path / "rp", [create_beam(POINT_MM, angles_deg, direction)]))
    assert plan.select_isocentre(None).arcs == (expected,)


def test_setup_beams_are_ignored_and_couch_is_the_most_coplanar(tmp_path):
    beams = [
        create_beam((0, 0, 0), TreatmentDeliveryType="SETUP"),
        create_beam(POINT_MM, couch_deg=20),
        create_beam(POINT_MM, couch_deg=350),
    ]
    isocentre = read_plan(write_plan(tmp_path / "rp", beams, "FFP")).select_isocentre(None)
    assert (isocentre.position_mm, isocentre.patient_position) == (POINT_MM, "FFP")
    assert isocentre.couch_angle_deg == -10 and len(isocentre.arcs) == 2


def test_two_isocentres_need_a_choice(tmp_path):
    plan = read_plan(write_plan(tmp_path / "rp", [create_beam(POINT_MM), create_beam((0, 0, 5))]))
    assert plan.select_isocentre((0, 0.4, 5)).position_mm == (0, 0, 5)
    for point_mm in (None, (0, 0, 20)):
        with pytest.raises(InputError, match=r"10\.0,-20\.0,30\.0 and 0\.0,0\.0,5\.0"):
            plan.select_isocentre(point_mm)


def test_unusable_plan_raises_input_error(tmp_path):
    with pytest.raises(InputError, match="PatientPosition 'HFDL'"):
        read_plan(write_plan(tmp_path / "rp", [create_beam(POINT_MM)], "HFDL"))
    with pytest.raises(InputError, match="No beam has an IsocenterPosition"):
        read_plan(write_plan(tmp_path / "rp", []))
    with pytest.raises(InputError, match="Modality is RTIMAGE"):
        read_plan(write_dicom_stack(tmp_path / "ri"))


def test_inventory_lists_recordings_and_plans(tmp_path):
    scan = write_xim_scan(tmp_path / "cbct", FRAMES, ROTATION, TIME_S)
    next(scan.rglob("Proj_00011.xim")).write_bytes(b"")
    write_his_scan(tmp_path / "xvi", FRAMES, ROTATION, TIME_S)
    write_dicom_directory(tmp_path / "triggered", lambda index: {"InstanceNumber": index})
    write_dicom_stack(tmp_path / "cine.dcm", FRAMES[:5])
    write_plan(tmp_path / "rp.dcm", [create_beam(POINT_MM)])
    inventory = build_inventory([tmp_path])
    assert [
        (item["format"], item["size"], item["frame_count"], item["skipped_frame_count"])
        for item in inventory["recordings"]
    ] == [
        ("XIM", [32, 24], 11, 1),
        ("DICOM", [32, 24], 5, 0),
        ("DICOM", [32, 24], 12, 0),
        ("HIS", [32, 24], 12, 0),
    ]
    (plan,) = inventory["plans"]
    assert plan["isocentres_mm"] == [list(POINT_MM)]
    assert plan["descriptions"] == ["HFS; gantry 181 CW to 179"]
    assert not inventory["problems"]
    assert [item["path"] for item in build_inventory([scan])["recordings"]] == [str(scan)]
