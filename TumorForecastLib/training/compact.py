"""The training recipe of the compact network: first the localizer, then the predictor."""

from collections.abc import Sequence

from TumorForecastLib.core.settings import FINE_TUNING_STEPS, SCRATCH_STEPS
from TumorForecastLib.networks.compact import CompactNetwork
from TumorForecastLib.simulation.trajectories import TrajectorySource
from TumorForecastLib.training.frame_dataset import FrameDataset
from TumorForecastLib.training.loop import ContextFactory, TrainingResult, TrainingRun
from TumorForecastLib.training.losses import (
    compute_localizer_loss,
    compute_predictor_loss,
)
from TumorForecastLib.training.optimiser import Optimiser
from TumorForecastLib.training.trajectory_dataset import TrajectoryDataset

FRAME_BATCH_SIZE = 48
TRAJECTORY_BATCH_SIZE = 24
_PREDICTOR_STEP_FRACTION = 0.4
_USES_PER_FRAME = 5
_MAX_FRAME_COUNT = 600_000
_MAX_TRAJECTORY_COUNT = 200_000
_FRAMES_PER_PASS = 5000
_SCRATCH_RATES = (0.005, 0.005)
_FINE_TUNING_RATES = (0.004, 0.0005)
"""The localizer's and the predictor's: patients differ more in anatomy than in breathing."""


def train_compact_network(
    network: CompactNetwork,
    context_factories: Sequence[ContextFactory],
    is_fine_tuning: bool,
    run: TrainingRun,
) -> TrainingResult:
    settings = run.settings
    patient_count = len(context_factories)
    first = context_factories[0]()
    view_count = len(first.crops) if patient_count == 1 else 1
    crop_count = len(first.training_crops) if patient_count == 1 else 1
    default_steps = FINE_TUNING_STEPS if is_fine_tuning else SCRATCH_STEPS
    step_count = settings.steps or view_count * default_steps
    default_frames = min(step_count * FRAME_BATCH_SIZE // _USES_PER_FRAME + 1, _MAX_FRAME_COUNT)
    frame_count = settings.frames or default_frames
    pass_count = -(-frame_count // (patient_count * crop_count * _FRAMES_PER_PASS))
    parts: list[list[FrameDataset]] = []
    sources = []
    scan_ids = set()
    for index in run.progress.iterate(
        range(patient_count * pass_count), "Rendering training frames"
    ):
        if index % pass_count == 0:
            context = context_factories[index // pass_count]()
            sources.append(TrajectorySource.from_context(context))
            scan_ids.add(context.scan_id)
            parts += [[] for _ in context.training_crops]
        count = -(-frame_count // (patient_count * pass_count * len(context.training_crops)))
        rng = run.create_rng(0, index)
        for crop, crop_parts in zip(
            context.training_crops, parts[-len(context.training_crops) :], strict=True
        ):
            crop_parts.append(
                FrameDataset.render(
                    context.model, context.lesion, crop, count, rng, settings.treatment_days
                )
            )
    frames = FrameDataset.concatenate(parts)
    del parts
    frames.references.mul_(settings.conditioned)

    localizer_rate, predictor_rate = _FINE_TUNING_RATES if is_fine_tuning else _SCRATCH_RATES
    localizer = network.locator
    run.run_stage(
        1,
        "Training the localizer",
        step_count,
        network,
        Optimiser.create_muon(localizer, localizer_rate, [localizer.head]),
        lambda _, rng: compute_localizer_loss(
            localizer,
            frames.sample_batch(FRAME_BATCH_SIZE, rng, patient_count > 1, settings.treatment_days),
        ),
    )

    predictor = network.predictor
    predictor_steps = max(round(step_count * _PREDICTOR_STEP_FRACTION), 1)
    count = min(predictor_steps * TRAJECTORY_BATCH_SIZE // 2, _MAX_TRAJECTORY_COUNT)
    trajectories = TrajectoryDataset.simulate(
        sources, count, run.create_rng(2), run.device, settings.treatment_days
    )
    run.run_stage(
        3,
        "Training the predictor",
        predictor_steps,
        network,
        Optimiser.create_muon(predictor, predictor_rate, [predictor.filters, predictor.extras]),
        lambda _, rng: compute_predictor_loss(
            predictor, trajectories.sample_batch(TRAJECTORY_BATCH_SIZE, rng)
        ),
    )
    return TrainingResult(step_count, len(frames.images), scan_ids)
