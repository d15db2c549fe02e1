"""The check of recordings that an independent projector made, and of real XVI images."""

from dataclasses import replace

import numpy as np
import pytest
from support.dicom import create_item
from support.linac_files import write_his_scan, write_rtk_geometry
from support.projections import expose_detector, project_ct
from support.recordings import write_dicom_stack

from TumorForecastLib.core.errors import InputError
from TumorForecastLib.core.volume import Grid, Volume
from TumorForecastLib.geometry.cone_beam import ConeBeamGeometry
from TumorForecastLib.geometry.imager import Imager
from TumorForecastLib.geometry.patient_setup import PatientSetup
from TumorForecastLib.geometry.presets import create_preset_imager
from TumorForecastLib.geometry.rotating_view import RotatingView
from TumorForecastLib.imaging.frame_matching import Match, fit_bone_offset_mm
from TumorForecastLib.imaging.recording_check import check_recording, check_recordings
from TumorForecastLib.io.images import read_volume
from TumorForecastLib.io.projections.recording import open_images, open_recording, write_stack

PANEL = ConeBeamGeometry(0, 1000, 1536, (4.8, 4.8), (48, 40), (-40.0, 0.0))
SETUP = PatientSetup((10.0, -5.0, 0.0))
IMAGER = Imager.from_rotating_view(RotatingView("kV", PANEL, SETUP))
ANGLES_DEG = np.array([20.0, 75.0, 130.0, 250.0])
SHIFT_MM = np.array([9.0, -8.0, 9.0])


def create_ct(seed):
    """Return a cylinder of water with random nodules of air and of bone."""
    grid = Grid.from_bounds((-90, -90, -100), (90, 90, 100), 5)
    points_mm = Volume(np.ones(grid.shape), grid).get_points_mm()
    hu = np.zeros(len(points_mm))
    for index, centre_mm in enumerate(np.random.default_rng(seed).uniform(-90, 90, (150, 3))):
        hu += (-1) ** index * 900 * np.exp(-((points_mm - centre_mm) ** 2).sum(1) / 80)
    hu[np.hypot(*points_mm.T[:2]) > 85] = -1000
    return Volume(hu.reshape(grid.shape).astype(np.float32), grid)


def render_frames(ct, geometries, position="HFS"):
    rng = np.random.default_rng(0)
    isocentre_mm = SETUP.isocentre_mm - SHIFT_MM
    return np.array(
        [
            expose_detector(project_ct(ct, item, isocentre_mm, position), item, rng)
            for item in geometries
        ]
    )


def list_geometries(angles_deg=ANGLES_DEG):
    return [replace(PANEL, source_angle_deg=angle_deg) for angle_deg in angles_deg]


@pytest.fixture(scope="module")
def ct():
    return create_ct(0)


@pytest.fixture(scope="module")
def frames(ct):
    return render_frames(ct, list_geometries())


@pytest.fixture
def check_stack(ct, tmp_path):
    def check_frames(frames, angles_deg=ANGLES_DEG, imager=IMAGER, **options):
        path = tmp_path / "a.nrrd"
        write_stack(frames.astype(np.float32), np.arange(len(frames)), np.ones(2), path, angles_deg)
        return check_recording(open_recording([path], imager, **options), ct)

    return check_frames


@pytest.mark.parametrize("position", ["HFS", "HFP", "FFS", "FFP"])
def test_every_patient_position_gives_the_setup_error(ct, check_stack, position):
    view = replace(IMAGER.rotating_view, setup=replace(SETUP, patient_position=position))
    frames = render_frames(ct, list_geometries(), position)
    recording = check_stack(frames, imager=Imager.from_rotating_view(view))
    assert recording.bone_offsets_mm[0] == pytest.approx(SHIFT_MM, abs=1)
    assert "The bones in a.nrrd are LPS (+" in recording.notes[-1]


@pytest.mark.parametrize(
    ("apply_fault", "cause"),
    [
        (lambda frames: (frames, ANGLES_DEG + 90), "TrueBeam's gantry angles"),
        (lambda frames: (frames, -ANGLES_DEG), "wrong direction"),
        (lambda frames: (frames[..., ::-1], ANGLES_DEG), "flipped left to right"),
        (lambda frames: (frames[:, ::-1], ANGLES_DEG), "flipped top to bottom"),
        (lambda frames: (2 * frames.max() - frames, ANGLES_DEG), "inverted"),
        (lambda _: (render_frames(create_ct(1), list_geometries()), ANGLES_DEG), "another patient"),
    ],
)
def test_fault_is_refused_with_its_cause(frames, check_stack, apply_fault, cause):
    with pytest.raises(InputError, match=rf"a\.nrrd do not match.*{cause}"):
        check_stack(*apply_fault(frames))


def test_wrong_isocentre_is_refused_with_its_distance(frames, check_stack):
    view = replace(IMAGER.rotating_view, setup=PatientSetup((10.0, -5.0, 45.0)))
    with pytest.raises(InputError, match=r"bones are about 5\d mm"):
        check_stack(frames, imager=Imager.from_rotating_view(view))


def test_fixed_imager_refuses_even_a_short_rotation(ct, check_stack):
    imager = Imager(IMAGER.views)
    assert check_stack(render_frames(ct, list_geometries([2, 2, 2])), None, imager).bone_offsets_mm
    with pytest.raises(InputError, match="the gantry rotates"):
        check_stack(render_frames(ct, list_geometries([0, 6, 12])), None, imager)


def test_blank_frames_are_left_to_the_tracker(frames, check_stack):
    assert check_stack(frames * np.reshape([0, 0, 1, 1], (4, 1, 1))).bone_offsets_mm
    assert "too little anatomy" in check_stack(np.ones_like(frames)).notes[-1]


@pytest.mark.parametrize(("offset_deg", "row_step"), [(0, 1), (90, 1), (0, -1)])
def test_pixels_select_the_axes_of_an_rtk_geometry(
    frames, check_stack, tmp_path, offset_deg, row_step
):
    path = write_rtk_geometry(tmp_path / "g.xml", list_geometries(ANGLES_DEG - offset_deg))
    (frame,) = check_stack(frames[:, ::row_step], None, geometry_file=path).read_frames(1)
    assert frame.view.source_angle_deg == ANGLES_DEG[1] and np.array_equal(frame.pixels, frames[1])


def test_pixels_select_the_angle_and_polarity_of_an_rt_image(ct, frames, tmp_path):
    counts = (frames / frames.max() * 60_000).round()
    path = write_dicom_stack(
        tmp_path / "a.dcm",
        (65536 - counts).astype(np.uint16),
        Manufacturer="Varian Medical Systems",
        ExposureSequence=[create_item(GantryAngle=angle_deg + 90) for angle_deg in ANGLES_DEG],
    )
    (frame,) = check_recording(open_recording([path], IMAGER), ct).read_frames(1)
    assert frame.view.source_angle_deg == ANGLES_DEG[1] and np.array_equal(frame.pixels, counts[1])


@pytest.mark.parametrize("sign", [1, -1])
def test_pixels_select_the_sign_of_the_panels_longitudinal_flex(ct, tmp_path, sign):
    flex_mm = -1.8 + np.sin(np.arange(8) * np.pi / 4)
    geometries = [
        ConeBeamGeometry(45 * index, 1000, 1536, (409.6 / 86,) * 2, (86, 40), (0, offset_mm))
        for index, offset_mm in enumerate(flex_mm)
    ]
    frames = render_frames(ct, geometries)
    write_his_scan(
        tmp_path, frames / frames.max() * 60_000, geometries, range(8), VCentre=sign * flex_mm
    )
    recording = check_recording(open_recording([tmp_path], IMAGER), ct)
    assert recording.get_geometry(0).detector_offset_mm[1] == pytest.approx(flex_mm[0])


def test_xvi_images_as_saved_give_the_couch_shift(data):
    directory = data / "linac/head-phantom"
    setup = PatientSetup((3.3, -21.1, -15.5))
    images = open_images(
        sorted(directory.glob("*.dcm")), create_preset_imager("ap", (0, 0, 0)), setup
    )
    checked = check_recordings(images, read_volume(directory / "ct.nrrd"))
    ap, lateral, shifted_ap, shifted_lateral = (item.bone_offsets_mm[0] for item in checked)
    assert shifted_ap - ap == pytest.approx([-2, 0, 1], abs=0.4)
    assert shifted_lateral - lateral == pytest.approx([0, -3, 1], abs=0.4)


def test_one_false_match_does_not_move_the_bone_offset():
    offset_mm = np.array([2.0, -1, 3])
    matches = []
    for index, angle in enumerate(np.arange(8) * np.pi / 4):
        axes = np.array([[np.cos(angle), np.sin(angle), 0], [0, 0, -1]])
        matches.append(Match(0.7, axes @ offset_mm + 20 * (index == 1), axes))
    assert fit_bone_offset_mm(matches) == pytest.approx(offset_mm, abs=0.3)
