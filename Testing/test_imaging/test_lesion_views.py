import numpy as np
import pytest
from scipy import ndimage

from TumorForecastLib.geometry.cone_beam import ConeBeamGeometry
from TumorForecastLib.geometry.patient_setup import PatientSetup
from TumorForecastLib.imaging.lesion_views import LesionViews
from TumorForecastLib.imaging.linac import RoomRays


@pytest.mark.parametrize("seed", range(12))
def test_any_point_has_the_same_ray_in_the_lesion_view_and_on_the_detector(seed):
    rng = np.random.default_rng(seed)
    position = ("HFS", "HFP", "FFS", "FFP")[seed % 4]
    setup = PatientSetup(tuple(rng.normal(0, 50, 3)), position, rng.uniform(-30, 30))
    geometry = ConeBeamGeometry(
        rng.uniform(0, 360), 1000, 1500, (0.4, 0.5), (1024, 768), tuple(rng.normal(0, 80, 2))
    )
    detector = geometry.create_view("kV", setup)
    views = LesionViews(rng.normal(setup.isocentre_mm, 40), 1.5, 64)
    view = views.create_view(detector)
    points_mm = views.centroid_mm + rng.uniform(-20, 20, (20, 3))
    pixels = views.compute_detector_pixels(view, detector)
    rows_and_columns = view.project(points_mm).T[::-1]
    mapped = [ndimage.map_coordinates(pixels[..., i], rows_and_columns, order=1) for i in (0, 1)]
    assert np.transpose(mapped) == pytest.approx(detector.project(points_mm), abs=0.01)
    assert view.project(views.centroid_mm) == pytest.approx([31.5, 31.5])
    column, row = view.project(views.centroid_mm + np.array([0, 0, 10]))
    assert column == pytest.approx(31.5) and row < 27, "superior is at the top"
    assert np.degrees(np.arccos(views.get_reference(view).axis @ view.axis)) < 3.3


@pytest.mark.parametrize(("angle_deg", "expected_mm"), [(0, 40), (90, 24), (45, 24 * 2**0.5)])
def test_central_ray_has_the_analytic_chord(angle_deg, expected_mm):
    setup = PatientSetup((10, 20, 30))
    view = ConeBeamGeometry(angle_deg, 1000, 1500, (1, 1), (9, 9)).create_view("kV", setup)
    chords_mm = RoomRays.from_view(view, setup).compute_chords_mm(np.zeros(2), np.array([12, 20]))
    assert chords_mm[:, 13] == pytest.approx(expected_mm)
