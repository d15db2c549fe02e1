"""Assembly of a tracker from a checkpoint, and its preparation for a recording."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from itertools import takewhile
from threading import Event

from TumorForecastLib.geometry.view import View
from TumorForecastLib.motion.threads import set_torch_threads
from TumorForecastLib.networks.checkpoint import Checkpoint
from TumorForecastLib.networks.trajvivit import TrajViViT
from TumorForecastLib.simulation.trajectories import simulate_motion_prior
from TumorForecastLib.tracking.context import TrackingContext
from TumorForecastLib.tracking.localization import NetworkLocalizer
from TumorForecastLib.tracking.pipeline import RefinedPipeline, TrackingPipeline
from TumorForecastLib.tracking.prediction import NetworkPredictor
from TumorForecastLib.tracking.refinement import ViewRefiner
from TumorForecastLib.tracking.tracker import Tracker
from TumorForecastLib.tracking.trajvivit import TrajViViTMethod
from TumorForecastLib.tracking.view_cache import ViewCache

TRACKER_REVISION = 4
"""Part of the settings of an evaluation, so that repeating one uses this tracker."""
_KNOWN_PATIENT_INFLATION = 0.5
"""The predictor's variance already contains the localizer's frame-to-frame error."""
_NEW_PATIENT_INFLATION = 2.0
"""The localizer underestimates its error on a patient that it was not trained on."""
_REGISTRATION_INFLATION = 0.6
"""The same for the registration, whose variance does not depend on the training. It does not
apply to a rotating view, most of whose variance is in depth and unknown to the predictor."""


def create_tracker(
    checkpoint: Checkpoint, context: TrackingContext, line_integrals: bool = False
) -> Tracker:
    network, metadata = checkpoint.network, checkpoint.metadata
    if isinstance(network, TrajViViT):
        return Tracker(TrajViViTMethod(network, context), line_integrals)
    is_known = context.scan_id in metadata.scan_ids
    # The same anatomical change biases all views, so their errors do not average out.
    inflation = len(context.crops) * (
        _KNOWN_PATIENT_INFLATION if is_known else _NEW_PATIENT_INFLATION
    )
    localizer = NetworkLocalizer(network.locator, context, metadata.conditioned)
    prior = simulate_motion_prior(context)
    predictor = NetworkPredictor(network.predictor, context, prior, inflation)
    pipeline = RefinedPipeline(
        context,
        localizer,
        predictor.with_variance_inflation(
            1 if context.imager.is_rotating else _REGISTRATION_INFLATION
        ),
        prior,
        ViewCache(context, partial(ViewRefiner, context.model, context.lesion)),
        TrackingPipeline(context, localizer, predictor, prior),
    )
    return Tracker(pipeline, line_integrals)


@contextmanager
def prepare_in_background(trackers: Iterable[Tracker], views: Iterable[View]) -> Iterator[None]:
    """Precompute a rotating imager's `views` on a second core, while the block tracks the frames."""
    is_stopped = Event()
    rotating = [tracker for tracker in trackers if tracker.context.imager.is_rotating]

    def prepare_views() -> None:
        for view in takewhile(lambda _: rotating and not is_stopped.is_set(), views):
            for tracker in rotating:
                tracker.prepare_view(view)

    with set_torch_threads(1), ThreadPoolExecutor(1) as executor:
        preparation = executor.submit(prepare_views)
        try:
            yield
        finally:
            is_stopped.set()
        preparation.result()
