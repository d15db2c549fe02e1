"""Measurements from the localizer network."""

from collections.abc import Sequence

import numpy as np
import torch

from TumorForecastLib.core.forecast import LostReason
from TumorForecastLib.geometry.view import View
from TumorForecastLib.networks.localizer import Localizer, render_reference
from TumorForecastLib.tracking.context import TrackingContext
from TumorForecastLib.tracking.measurement import Measurement, Observation
from TumorForecastLib.tracking.view_cache import ViewCache

_MEAN_DISTANCE_PER_SD = 1.25
"""The mean of a Rayleigh distribution, which the network's error output estimates."""


class NetworkLocalizer:
    def __init__(self, network: Localizer, context: TrackingContext, is_conditioned: bool) -> None:
        self._network = network.eval()
        self._references = ViewCache(
            context,
            lambda view: render_reference(context.model, context.lesion, view) * is_conditioned,
        )

    def prepare_view(self, view: View) -> None:
        self._references.get_value(view)

    def measure(self, observations: Sequence[Observation]) -> list[list[Measurement]]:
        """Return a measurement for each view of each of `observations`."""
        views = observations[0].views
        references = torch.stack([self._references.get_value(view) for view in views])
        images = torch.cat([item.images for item in observations]).to(references.device)
        outputs = self._network(images, references.repeat(len(observations), 1, 1, 1))
        position, log_error, logit = (output.cpu().numpy().astype(float) for output in outputs)
        half_size_px = images.shape[-1] / 2
        positions_px = (position + 1) * half_size_px - 0.5
        variances_px2 = (np.exp(log_error) * half_size_px / _MEAN_DISTANCE_PER_SD) ** 2
        return [
            [
                Measurement(
                    view,
                    positions_px[index],
                    variances_px2[index] * np.eye(2),
                    None if logit[index] > 0 else LostReason.NOT_RECOGNISED,
                )
                for index, view in enumerate(views, start)
            ]
            for start in range(0, len(images), len(views))
        ]
