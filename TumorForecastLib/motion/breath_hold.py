"""The assumed residual motion of a single CT, between and within breath-holds."""

import numpy as np
import SimpleITK as sitk
import torch
from scipy import ndimage

from TumorForecastLib.core.breath_hold import LEVELS
from TumorForecastLib.core.volume import Array, Grid, Volume
from TumorForecastLib.io import images
from TumorForecastLib.motion.checks import segment_lungs
from TumorForecastLib.motion.fields import DisplacementFields
from TumorForecastLib.motion.sampling import Resampler, to_tensor

NOTE = (
    "This is a breath-hold case. Its motion is an assumed residual of up to 5 mm about the CT, and "
    "was not measured."
)
_DISPLACEMENT_PER_LEVEL_MM = np.array([0.0, -3.0, -10.0])
"""At the diaphragm: a deeper hold is anterior and inferior."""
_CHEST_WALL_GAIN = 0.25
_APEX_GAIN = 0.4
_MIN_LUNG_ML = 500.0
"""Less enclosed air than this is a cavity of a rigid phantom."""
_SLIDING_SD_MM = 10.0
_FIELD_SPACING_MM = 8.0


def create_residual_fields(ct: Volume, device: torch.device) -> DisplacementFields:
    """Return the field from `ct` (HU) to each of `LEVELS`. Without lungs it is a translation."""
    grid = Grid.from_bounds(ct.grid.origin_mm, ct.grid.end_mm, _FIELD_SPACING_MM)
    lungs = segment_lungs(ct)
    gains = torch.ones(grid.shape, device=device)
    if lungs.volume_ml >= _MIN_LUNG_ML:
        gains = Resampler(lungs.grid, grid, device)(to_tensor(_compute_gains(lungs), device))
    displacements_mm = to_tensor(np.outer([*LEVELS.values()], _DISPLACEMENT_PER_LEVEL_MM), device)
    return DisplacementFields(displacements_mm[..., None, None, None] * gains, grid)


def create_hold_volumes(ct: Volume) -> list[Volume]:
    """Return `ct` itself, and `ct` at each other one of `LEVELS`."""
    fields = create_residual_fields(ct, torch.device("cpu"))
    image = images.to_image(ct)
    volumes = [ct]
    for inverse in DisplacementFields(fields.inverse, fields.grid).to_volumes()[1:]:
        field = sitk.Cast(images.to_image(inverse), sitk.sitkVectorFloat64)
        warped = sitk.Resample(
            image, sitk.DisplacementFieldTransform(field), useNearestNeighborExtrapolator=True
        )
        volumes.append(Volume(sitk.GetArrayFromImage(warped), ct.grid))
    return volumes


def _compute_gains(lungs: Volume) -> Array:
    """Return a gain that rises from the apex to 1 at the diaphragm, and is low outside the lungs."""
    is_moving = np.logical_or.accumulate(lungs.array[::-1])[::-1]  # with the abdomen below them
    sigma = _SLIDING_SD_MM / lungs.grid.spacing_mm[::-1]
    inside = np.minimum(2 * ndimage.gaussian_filter(is_moving.astype(np.float32), sigma), 1)
    base_mm, apex_mm = np.percentile(lungs.get_points_mm()[:, 2], [10, 99])
    ramp = np.interp(lungs.grid.get_axis_mm(2), [base_mm, apex_mm], [1, _APEX_GAIN])
    return _CHEST_WALL_GAIN + (1 - _CHEST_WALL_GAIN) * inside * ramp[:, None, None]
