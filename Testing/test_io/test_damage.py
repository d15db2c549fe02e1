"""Fuzz tests: a reader returns a result or raises `InputError` for any corrupted file."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydicom import uid
from support import dicom, linac_files
from support.recordings import FRAMES, ROTATION, TIME_S, create_rotating_imager, write_dicom_stack

from TumorForecastLib.core.errors import InputError
from TumorForecastLib.geometry.imager import Imager
from TumorForecastLib.geometry.presets import create_preset_imager
from TumorForecastLib.io.checkpoints import read_checkpoint_metadata, resolve_checkpoint_path
from TumorForecastLib.io.ct4d.scan import find_scan
from TumorForecastLib.io.inventory import build_inventory
from TumorForecastLib.io.plans import read_plan
from TumorForecastLib.io.projections.recording import open_recording, write_stack

EDITS = st.lists(
    st.tuples(
        st.floats(0, 1, exclude_max=True),
        st.binary(min_size=1, max_size=3) | st.sampled_from([b"9", b"-", b"0", b"\\"]),
    ),
    min_size=1,
    max_size=4,
)


def read_directory(path):
    inventory = build_inventory([path.parent])
    return inventory["problems"] or find_scan([path.parent]).load()


def read_stack(path):
    view = replace(create_preset_imager("ap", (0, 0, 0)).views[0], size=(4, 4))
    recording = open_recording([path], Imager((view,)))
    return recording.read_frames(len(recording.time_s) - 1)


def read_rotation(path, **options):
    return list(open_recording([path], create_rotating_imager(), **options))


def create_linac_cases(directory):
    scan = (FRAMES[:2, :4], ROTATION[:2], TIME_S[:2])
    xim = linac_files.write_xim_scan(directory / "xim", *scan)
    his = linac_files.write_his_scan(directory / "his", *scan)
    beams = [linac_files.create_beam((1, 2, 3)), linac_files.create_beam((1, 2, 30))]
    rt_image = write_dicom_stack(
        directory / "ri.dcm",
        scan[0],
        ExposureSequence=[dicom.create_item(GantryAngle=angle) for angle in (0, 5)],
        RTImageSID=1500,
        ImagePlanePixelSpacing=[1, 1],
        RTImagePosition=[-9, 9],
        PatientSupportAngle=0,
    )
    return {
        "xim": (next(xim.rglob("Proj*")), lambda _: read_rotation(xim)),
        "his": (next(his.glob("*.his")), lambda _: read_rotation(his)),
        "frames_xml": (his / "_Frames.xml", lambda _: read_rotation(his)),
        "rtk": (
            linac_files.write_rtk_geometry(directory / "rtk.xml", scan[1]),
            lambda path: read_rotation(xim, geometry_file=path),
        ),
        "rt_image": (rt_image, read_rotation),
        "plan": (linac_files.write_plan(directory / "rp.dcm", beams), read_plan),
    }


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    directory = tmp_path_factory.mktemp("damage")
    pixels = np.tile(np.int16([-1000, 0]), (3, 4, 2))
    for percent in (0, 25, 50, 75):
        dicom.write_series(directory / "ct", pixels, SeriesDescription=f"{percent}%")
    contours = {"GTV": [[(0, 0, z), (5, 0, z), (0, 5, z)] for z in (0, 3)]}
    counts = np.abs(pixels).astype(np.uint16)
    write_stack(counts, np.arange(3) / 5, np.ones(2), directory / "a.nrrd")
    (directory / "metadata").write_bytes(resolve_checkpoint_path("starter").read_bytes())
    cases = {
        "slice": (next(directory.glob("ct/*")), read_directory),
        "rtstruct": (dicom.write_rtstruct(directory / "ct/rs.dcm", contours), read_directory),
        "xa": (
            dicom.write_instance(
                directory / "xa",
                uid.XRayAngiographicImageStorage,
                NumberOfFrames=3,
                FrameTime=100,
                **dicom.create_pixel_attributes(counts),
            ),
            read_stack,
        ),
        "nrrd": (directory / "a.nrrd", read_stack),
        "checkpoint": (directory / "metadata", read_checkpoint_metadata),
        **create_linac_cases(directory),
    }
    assert all(read(path) for path, read in cases.values())
    return cases


@pytest.mark.parametrize(
    "kind",
    [
        "slice",
        "rtstruct",
        "xa",
        "nrrd",
        "checkpoint",
        "xim",
        "his",
        "frames_xml",
        "rtk",
        "rt_image",
        "plan",
    ],
)
@given(edits=EDITS)
def test_corrupted_file_gives_result_or_input_error(files, kind, edits):
    path, read = files[kind]
    original = path.read_bytes()
    damaged = bytearray(original)
    for fraction, replacement in edits:
        start = int(fraction * min(len(original), 2000))
        damaged[start : start + len(replacement)] = replacement
    path.write_bytes(damaged)
    try:
        with suppress(InputError):
            assert read(path)
    finally:
        path.write_bytes(original)
