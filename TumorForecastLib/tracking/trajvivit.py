"""Tracking with TrajViViT, as published."""

from collections.abc import Sequence

import numpy as np

from TumorForecastLib.core.forecast import HORIZONS_S, OK, WARMING, Forecast, LostReason
from TumorForecastLib.geometry.view import View
from TumorForecastLib.motion.sampling import to_tensor
from TumorForecastLib.networks.trajvivit import (
    IMAGE_SIZE,
    INPUT_FRAME_COUNT,
    TrajViViT,
    compute_absorption,
    get_label_scale_mm,
)
from TumorForecastLib.tracking.context import TrackingContext
from TumorForecastLib.tracking.history import History
from TumorForecastLib.tracking.measurement import Observation


class TrajViViTMethod:
    """Forecast directly from the last 16 frames, with no measurement and no covariance."""

    def __init__(self, network: TrajViViT, context: TrackingContext) -> None:
        self.context = context
        self._network = network.eval()

    def create_state(self) -> History:
        return History(INPUT_FRAME_COUNT)

    def prepare_view(self, view: View) -> None:
        """Nothing depends on the view."""

    def update(
        self, states: Sequence[History], observations: Sequence[Observation]
    ) -> list[Forecast | LostReason]:
        return [self._predict(*pair) for pair in zip(states, observations, strict=True)]

    def _predict(self, history: History, observation: Observation) -> Forecast:
        lesion = self.context.lesion
        absorption = compute_absorption(observation.images[0]).flatten().cpu().numpy()
        samples = history.append(absorption, observation.time_s)
        padded = samples[np.arange(-INPUT_FRAME_COUNT, 0).clip(-len(samples))]
        frames = to_tensor(padded, self.context.model.device).view(1, -1, IMAGE_SIZE, IMAGE_SIZE)
        future_mm = self._network(frames)[0].cpu().numpy() * get_label_scale_mm(lesion)
        # The network outputs no present position, so it is extrapolated from the first two.
        offsets_mm = np.vstack([2 * future_mm[0] - future_mm[1], future_mm])
        return Forecast(
            observation.time_s,
            lesion.centroid_mm + offsets_mm,
            OK if len(samples) == INPUT_FRAME_COUNT else WARMING,
            np.full((len(HORIZONS_S), 3, 3), np.nan),
        )
