"""The depth of a rotating view's positions, from the later frames as well as the earlier ones."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from TumorForecastLib.core.volume import Array
from TumorForecastLib.geometry.view import View
from TumorForecastLib.tracking.measurement import Measurement, SetupState, StateEstimate
from TumorForecastLib.tracking.prior import MotionPrior
from TumorForecastLib.tracking.rotating_estimator import RotatingStateEstimator

_RAY_SD_MM = 0.3


@dataclass(frozen=True, eq=False)
class TrackedRay:
    """The ray of `view` through `position_mm`."""

    time_s: float
    position_mm: Array
    view: View
    setup: SetupState


def smooth_depths(rays: Sequence[TrackedRay], centroid_mm: Array, prior: MotionPrior) -> Array:
    """Return a position (n, 3) on each of `rays`.

    The state estimator runs forwards and backwards in time, and the two depths are weighted by
    their precisions. This removes the plan's depth from the first seconds and from after a pause.
    """
    positions_mm = np.array([ray.position_mm for ray in rays])
    directions = np.array([ray.view.get_ray_direction(ray.position_mm) for ray in rays])
    noise_px2 = (_RAY_SD_MM / rays[0].view.get_mean_pixel_mm(centroid_mm)) ** 2 * np.eye(2)
    measurements = [
        Measurement(ray.view, ray.view.project(ray.position_mm), noise_px2) for ray in rays
    ]
    depths_mm, precisions = np.empty((2, 2, len(rays)))
    for row, step in enumerate((1, -1)):
        directed_prior = replace(prior, true_mm=prior.true_mm[:, ::step])
        estimator = RotatingStateEstimator(centroid_mm, directed_prior, is_gated=False)
        for index in range(len(rays))[::step]:
            estimator.update_setup(rays[index].setup)
            estimate = estimator.estimate([measurements[index]], None, step * rays[index].time_s)
            assert isinstance(estimate, StateEstimate)
            direction = directions[index]
            depths_mm[row, index] = direction @ (
                centroid_mm + estimate.offset_mm - positions_mm[index]
            )
            precisions[row, index] = 1 / (direction @ estimate.covariance_mm2 @ direction)
    return positions_mm + np.average(depths_mm, 0, precisions)[:, None] * directions
