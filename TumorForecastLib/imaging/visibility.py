"""A lesion without its surroundings, and coverage of a view's rays by the scan."""

import numpy as np

from TumorForecastLib.core.volume import AIR_HU, Volume
from TumorForecastLib.geometry.view import View
from TumorForecastLib.imaging.crop import create_lesion_crop
from TumorForecastLib.imaging.rays import compute_ray_points_mm
from TumorForecastLib.motion.lesion import Lesion
from TumorForecastLib.motion.model import MotionModel

_MIN_BODY_HU = -300


def isolate_lesion(lesion: Lesion) -> Volume:
    """Return a CT in HU of the GTV alone, as water surrounded by air."""
    gtv = lesion.mask.crop(*(lesion.centroid_mm + side * 2 * lesion.radius_mm for side in (-1, 1)))
    return Volume(np.where(gtv.array, 0, AIR_HU).astype(np.int16), gtv.grid)


def check_scan_coverage(model: MotionModel, lesion: Lesion, view: View) -> list[str]:
    """Return notes if the rays of `view` near `lesion` leave the scan inside the body."""
    crop = create_lesion_crop(lesion, view).view
    grid = model.midp.grid
    pixels = np.linspace(0.15, 0.85, 7) * (crop.size[0] - 1)
    depths_mm = lesion.centroid_mm @ view.axis + np.arange(-500, 500, 2.0)
    points_mm = compute_ray_points_mm(crop, pixels, pixels, depths_mm)
    index = np.round(grid.to_index(points_mm)).astype(int)
    nearest = index.clip(0, grid.size - 1)
    in_body = model.midp.array[nearest[..., 2], nearest[..., 1], nearest[..., 0]] > _MIN_BODY_HU
    in_field_of_view = (index == nearest)[..., :2].all(-1)
    in_scan_length = (index == nearest)[..., 2]
    notes = []
    if np.mean((in_body[1:] & (in_field_of_view[1:] != in_field_of_view[:-1])).any(0)) > 0.2:
        notes.append(
            f"The scan's field of view cuts through the body along view '{view.name}'. "
            "Real frames will show tissue that the DRRs lack."
        )
    if np.mean((in_body & in_field_of_view & ~in_scan_length).any(0)) > 0.1:
        notes.append(
            f"The scan ends close to the tumour, and the rays of view '{view.name}' pass beyond it. "
            "The DRRs repeat the end slice there."
        )
    return notes
