"""The position of a lesion at one moment, as for a setup check."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from TumorForecastLib.core.errors import InputError
from TumorForecastLib.core.forecast import HORIZONS_S, LOST, OK, Forecast, LostReason
from TumorForecastLib.core.frame import Frame
from TumorForecastLib.tracking.estimator import GatedStateEstimator
from TumorForecastLib.tracking.measurement import Observation
from TumorForecastLib.tracking.pipeline import RefinedPipeline
from TumorForecastLib.tracking.refinement import SEARCH_LEVELS, ViewTrack
from TumorForecastLib.tracking.tracker import Tracker
from TumorForecastLib.tracking.validation import check_valid_fraction


@torch.inference_mode()
def locate_lesion(tracker: Tracker, frames: Sequence[Frame]) -> Forecast:
    """Return the position in simultaneous `frames` of any views. Later horizons are NaN.

    The status is `ok` or `lost`. From one view, the depth is the plan's, with a wide covariance.
    """
    pipeline = tracker.method
    if not isinstance(pipeline, RefinedPipeline):
        raise InputError(
            "The paper's network needs 16 frames, and cannot locate in one. Give another "
            "`checkpoint`, such as 'starter'."
        )
    cropped = tracker.validator.crop_free_frames(frames)
    images, valid_masks = (values[0] for values in tracker.validator.mask_shadows(cropped))
    reasons = tuple(map(check_valid_fraction, valid_masks.cpu().numpy()))
    observation = Observation(frames[0].time_s, images, valid_masks, reasons, cropped.views)
    state = replace(pipeline.create_state(), tracks=[ViewTrack() for _ in frames])
    # Each call searches from the next breathing level.
    (measurements,) = pipeline.measure([state], [observation], [None])
    for _ in SEARCH_LEVELS[1:]:
        if any(item.rejection_reason for item in measurements):
            (retried,) = pipeline.measure([state], [observation], [None])
            measurements = [
                new if old.rejection_reason and not new.rejection_reason else old
                for old, new in zip(measurements, retried, strict=True)
            ]
    lesion = tracker.context.lesion
    estimator = GatedStateEstimator(lesion, np.zeros(3), pipeline.prior.baseline_covariance_mm2)
    estimate = estimator.estimate(measurements, None, observation.time_s)
    positions_mm = np.full((len(HORIZONS_S), 3), np.nan)
    covariances_mm2 = np.full((len(HORIZONS_S), 3, 3), np.nan)
    if isinstance(estimate, LostReason):
        return Forecast(observation.time_s, positions_mm, LOST, covariances_mm2, str(estimate))
    positions_mm[0] = lesion.centroid_mm + estimate.offset_mm
    covariances_mm2[0] = estimate.covariance_mm2
    return Forecast(observation.time_s, positions_mm, OK, covariances_mm2)
