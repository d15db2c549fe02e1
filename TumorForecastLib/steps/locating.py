"""The position of each lesion in the images of one moment."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from TumorForecastLib.core.architectures import ARCHITECTURES, STARTER, TRAJVIVIT
from TumorForecastLib.core.forecast import LOST
from TumorForecastLib.core.fraction import LesionLocation, to_vector
from TumorForecastLib.core.frame import Frame
from TumorForecastLib.core.volume import Array
from TumorForecastLib.geometry.imager import Imager
from TumorForecastLib.geometry.view import View
from TumorForecastLib.steps.context import CheckpointChoice, StepContext
from TumorForecastLib.steps.forecasting import create_case_tracker
from TumorForecastLib.steps.recordings import open_case_images
from TumorForecastLib.tracking.single_shot import locate_lesion

_SAME_VIEW_RAD = 0.05
_MAX_OBSERVED_SD_MM = 1.5


def locate_lesions(
    context: StepContext,
    imager: Imager,
    paths: Sequence[Path],
    checkpoint: CheckpointChoice,
    line_integrals: bool,
) -> list[LesionLocation]:
    """Locate each lesion with `checkpoint`, or else its own network if that serves these views."""
    frames = open_case_images(context, imager, paths, line_integrals)
    return [
        _locate_lesion(item, imager, frames, checkpoint or _select_checkpoint(item, imager, frames))
        for item in context.split_by_lesion().values()
    ]


def _select_checkpoint(
    context: StepContext, imager: Imager, frames: Sequence[Frame]
) -> CheckpointChoice:
    if not context.directory.is_done("network"):
        return STARTER
    if ARCHITECTURES[context.load_checkpoint(None).metadata.network] == TRAJVIVIT:
        return STARTER
    centroid_mm = context.lesion.centroid_mm

    def is_trained_view(view: View) -> bool:
        return any(
            np.allclose(
                _get_axes(view, centroid_mm), _get_axes(other, centroid_mm), atol=_SAME_VIEW_RAD
            )
            for other in imager.views
        )

    is_served = imager.is_rotating or all(is_trained_view(frame.view) for frame in frames)
    return None if is_served else STARTER


def _get_axes(view: View, point_mm: Array) -> Array:
    """Return the LPS directions (2, 3) of the columns and the rows of `view`."""
    return view.get_jacobian(point_mm) * view.get_pixel_mm(point_mm)[:, None]


def _locate_lesion(
    context: StepContext, imager: Imager, frames: Sequence[Frame], checkpoint: CheckpointChoice
) -> LesionLocation:
    lesion = context.lesion
    forecast = locate_lesion(create_case_tracker(context, imager, checkpoint), frames)
    if forecast.status == LOST:
        return LesionLocation(lesion.name, LOST, None, None, None, None, forecast.reason)
    # The covariance also shows a second view that was rejected.
    variances_mm2, axes = np.linalg.eigh(forecast.covariances_mm2[0])
    views = tuple(frame.view for frame in frames)
    is_unobserved = Imager(views).get_depth_axis(lesion.centroid_mm).any()
    is_unobserved |= variances_mm2[-1] > _MAX_OBSERVED_SD_MM**2
    return LesionLocation(
        lesion.name,
        forecast.status,
        to_vector(forecast.positions_mm[0]),
        to_vector(forecast.positions_mm[0] - lesion.centroid_mm),
        to_vector(np.sqrt(forecast.covariances_mm2[0].diagonal())),
        to_vector(axes[:, -1]) if is_unobserved else None,
        "",
    )
