import numpy as np
from support.recordings import SETUP, create_rotating_imager

from TumorForecastLib.tracking.hindsight import TrackedRay, smooth_depths
from TumorForecastLib.tracking.measurement import SetupState
from TumorForecastLib.tracking.prior import MotionPrior


def test_later_frames_give_the_depth_of_the_first_ones_across_a_couch_shift():
    centroid_mm = np.array(SETUP.isocentre_mm)
    time_s = np.arange(100) / 4
    breathing_mm = np.sin(1.5 * time_s)[:, None] * (0, 1, 6)
    couch_shifts_mm = np.outer(time_s > 3, (3, -4, 0))
    true_mm = centroid_mm + np.array([2, 4, -1]) + breathing_mm + couch_shifts_mm
    rotating_view = create_rotating_imager().rotating_view
    rays = []
    for index, position_mm in enumerate(true_mm):
        view = rotating_view.create_view(6 * time_s[index])
        direction = view.get_ray_direction(position_mm)
        planned_depth_mm = position_mm - direction * (direction @ (position_mm - centroid_mm))
        setup = SetupState(0, tuple(couch_shifts_mm[index]))
        rays.append(TrackedRay(time_s[index], planned_depth_mm, view, setup))
    prior = MotionPrior(breathing_mm[None], breathing_mm[None], 9 * np.eye(3))
    errors_mm = np.linalg.norm(smooth_depths(rays, centroid_mm, prior) - true_mm, axis=1)
    assert np.linalg.norm(rays[0].position_mm - true_mm[0]) > 3.9
    assert errors_mm.max() < 0.8
