"""The demo's short simulated fraction, in which a drift takes the GTV out of its PTV."""

from dataclasses import replace

import numpy as np

from TumorForecastLib.core.frame import Frame, IntensityType
from TumorForecastLib.geometry.imager import Imager
from TumorForecastLib.imaging.detector import Detector
from TumorForecastLib.motion.deformation import AnatomicalVariations
from TumorForecastLib.motion.states import DeformationStates
from TumorForecastLib.simulation.breathing import generate_natural_signal
from TumorForecastLib.simulation.sequence import SequenceSimulator
from TumorForecastLib.steps.context import StepContext
from TumorForecastLib.steps.fractions import FractionFrames, record_fraction, update_course
from TumorForecastLib.storage import fractions, results
from TumorForecastLib.tracking.context import TrackingContext

NAME = "demo"
_NOTE = "This fraction is simulated: the phantom drifts inferiorly by 10 mm a minute."
_FRAME_RATE_HZ = 5
_DURATION_S = 30
_BEAM_START_S = 5
_SHIFT_MM = np.array([1.0, 0.0, -1.0])
_DRIFT_MM_PER_S = np.array([0.0, 0.0, -10 / 60])


def record_demo_fraction(context: StepContext) -> None:
    """Record it, unless the case has it, or its imager was changed to a rotating one."""
    imager = results.read_case_imager(context.directory)
    is_recorded = NAME in map(str.casefold, fractions.list_fraction_names(context.directory))
    if is_recorded or imager.is_rotating:
        return
    frames = _simulate_frames(context, imager)
    record_fraction(context, imager, FractionFrames(frames, np.zeros(len(frames)), [_NOTE]), NAME)
    update_course(context)


def _simulate_frames(context: StepContext, imager: Imager) -> list[list[Frame]]:
    """Render only the tracker's crops, which is many times faster than whole detectors."""
    rng = np.random.default_rng([4, context.seed])
    time_s = np.arange(_DURATION_S * _FRAME_RATE_HZ) / _FRAME_RATE_HZ
    anatomy = replace(
        AnatomicalVariations.create_identity(len(time_s)),
        shift_mm=_SHIFT_MM + time_s[:, None] * _DRIFT_MM_PER_S,
    )
    weights = context.model.cycle.compute_weights(
        generate_natural_signal(rng, 1, time_s)[0], time_s
    )
    states = DeformationStates(weights, anatomy)
    metadata = context.load_checkpoint(None).metadata
    crops = TrackingContext.from_checkpoint(
        metadata, context.model, context.lesion, imager, context.scan_id
    ).crops
    views = [crop.detector.crop(crop.box, (crop.box[2], crop.box[3])) for crop in crops]
    simulator = SequenceSimulator(context.model, context.lesion, views, _FRAME_RATE_HZ)
    detector = Detector.sample_clinical(rng)
    frames: list[list[Frame]] = [[] for _ in time_s]
    for view_index, crop in enumerate(crops):
        (images,) = simulator.render_batches(view_index, states, detector, rng, len(states))
        for moment, image, frame_time_s in zip(
            frames, images.cpu().numpy(), time_s.tolist(), strict=True
        ):
            pixels = np.full(crop.detector.size[::-1], image.mean())
            crop.get_pixels(pixels)[:] = image
            is_beam_on = frame_time_s >= _BEAM_START_S
            moment.append(
                Frame(
                    pixels,
                    frame_time_s,
                    crop.detector,
                    IntensityType.LINE_INTEGRALS,
                    is_beam_on=is_beam_on,
                )
            )
    return frames
