"""A case's setup: from an RT Plan, and for single images."""

import json

import numpy as np
import pytest
from support import dicom
from support.linac_files import create_beam, write_plan, write_xim
from support.projections import project_ct

from TumorForecastLib import ImagerChoice
from TumorForecastLib.core.errors import InputError
from TumorForecastLib.core.progress import SILENT
from TumorForecastLib.geometry.cone_beam import ConeBeamGeometry
from TumorForecastLib.geometry.patient_setup import PatientSetup
from TumorForecastLib.geometry.rotating_view import Arc
from TumorForecastLib.steps import imager as step
from TumorForecastLib.steps.context import StepContext
from TumorForecastLib.steps.recordings import open_case_images


@pytest.fixture(scope="module")
def context(finished_case):
    return StepContext(finished_case, "cpu", 0, SILENT)


def create_imager(context, *arguments, **options):
    settings = step.resolve_imager_settings(context, ImagerChoice(*arguments, **options))
    return step.create_imager(context, settings)


def test_plan_sets_up_a_preset_and_a_physical_file(context, tmp_path):
    point_mm = tuple((context.lesion.centroid_mm + 10).round().tolist())
    beams = [create_beam(point_mm, couch_deg=15), create_beam((0, 0, 0))]
    plan = write_plan(tmp_path / "rp.dcm", beams, "FFS", FrameOfReferenceUID=dicom.FRAME_UID)
    view = {"size": [99, 99], "pixel_mm": 2, "sad_mm": 1000, "sid_mm": 1500}
    path = tmp_path / "room.json"
    path.write_text(json.dumps({"views": [view | {"source_angle_deg": "rotating"}]}))
    for name in ("truebeam", path):
        rotating_view = create_imager(context, name, isocentre_mm=point_mm, plan=plan).rotating_view
        assert rotating_view.setup == PatientSetup(point_mm, "FFS", 15)
        assert rotating_view.arcs == (Arc(181, 358, 15),)
    with pytest.raises(InputError, match="2 isocentre"):
        create_imager(context, "truebeam", plan=plan)


def test_plan_of_another_scan_raises_input_error(context, tmp_path):
    plan = write_plan(tmp_path / "rp.dcm", [create_beam((0, 0, 0))], FrameOfReferenceUID="1.2.3")
    with pytest.raises(InputError, match="another FrameOfReferenceUID"):
        create_imager(context, "elekta", plan=plan)


def test_rotating_preset_refuses_an_angle(context):
    with pytest.raises(InputError, match="only a fixed preset"):
        create_imager(context, "elekta", angle_deg=30)


def test_single_images_take_their_own_geometry_at_the_cases_isocentre(context, tmp_path):
    isocentre_mm = context.lesion.centroid_mm.round(2)
    paths = []
    for angle_deg in (30, 120):
        geometry = ConeBeamGeometry(angle_deg, 1000, 1400, (5, 5), (48, 40), (10, 0))
        counts = 50_000 * np.exp(-project_ct(context.model.midp, geometry, isocentre_mm))
        paths.append(write_xim(tmp_path / f"{angle_deg}.xim", counts.astype(int), geometry))
    frames = open_case_images(context, create_imager(context), paths)
    assert [(frame.view.source_angle_deg, frame.time_s) for frame in frames] == [(30, 0), (120, 0)]
    assert frames[1].view.project(isocentre_mm) == pytest.approx([21.5, 19.5])
