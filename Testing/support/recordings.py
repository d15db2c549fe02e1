"""Small frame stacks, and imagers that match them."""

from dataclasses import replace

import numpy as np
from pydicom import uid

from support import dicom
from TumorForecastLib.geometry.cone_beam import ConeBeamGeometry
from TumorForecastLib.geometry.imager import Imager
from TumorForecastLib.geometry.patient_setup import PatientSetup
from TumorForecastLib.geometry.rotating_view import RotatingView
from TumorForecastLib.io.projections.recording import open_recording

FRAMES = np.random.default_rng(0).integers(100, 60_000, (12, 24, 32)).astype(np.uint16)
TIME_S = np.arange(len(FRAMES)) / 5
GEOMETRY = ConeBeamGeometry(0, 1000, 1500, (2.0, 3.0), (32, 24))
SETUP = PatientSetup((-70.0, 20.0, -1100.0))
ROTATION = [
    replace(
        GEOMETRY, source_angle_deg=(300.0 + 25 * index) % 360, detector_offset_mm=(-20.0, index / 4)
    )
    for index in range(len(FRAMES))
]


def create_rotating_imager(source_minus_gantry_deg=None, setup=SETUP, **changes):
    view = RotatingView("kV", replace(GEOMETRY, **changes), setup, source_minus_gantry_deg)
    return Imager.from_rotating_view(view)


def create_imager(*source_angles_deg, setup=SETUP, **changes):
    views = [
        replace(GEOMETRY, source_angle_deg=angle_deg, **changes).create_view(
            f"kV{angle_deg}", setup
        )
        for angle_deg in source_angles_deg or [0]
    ]
    return Imager(tuple(views))


def read_recording(*paths, **options):
    """Return the times and the pixels (times, views, rows, columns)."""
    recording = open_recording(paths, create_imager(*(0, 90)[: len(paths)]), **options)
    return recording.time_s, np.array([[frame.pixels for frame in frames] for frames in recording])


def write_dicom_stack(path, frames=FRAMES, sop_class=uid.RTImageStorage, **tags):
    defaults = {"Modality": "RTIMAGE", "NumberOfFrames": len(frames), "FrameTime": 200}
    return dicom.write_instance(
        path, sop_class, **dicom.create_pixel_attributes(frames) | defaults | tags
    )


def write_dicom_directory(directory, create_tags, indices=None):
    """Write one file for each frame, with names that do not sort in acquisition order."""
    for index in indices or range(len(FRAMES)):
        tags = {"FrameTime": None} | create_tags(index)
        write_dicom_stack(directory / f"RI.{index + 1}.dcm", FRAMES[index : index + 1], **tags)
    return directory
