"""Training of a network for one case, which stores it, or for several."""

import shutil
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path

from TumorForecastLib.core.architectures import COMPACT, SCRATCH
from TumorForecastLib.core.errors import InputError
from TumorForecastLib.core.settings import Training
from TumorForecastLib.geometry.imager import Imager
from TumorForecastLib.io.files import compute_checksum, write_atomically
from TumorForecastLib.networks.checkpoint import Checkpoint
from TumorForecastLib.steps.context import CheckpointChoice, StepContext
from TumorForecastLib.steps.imager import create_imager, resolve_imager_settings, store_imager
from TumorForecastLib.storage import results
from TumorForecastLib.storage.schemas import ImagerSettings, NetworkSummary
from TumorForecastLib.storage.writer import StepOutput
from TumorForecastLib.tracking.context import TrackingContext
from TumorForecastLib.training import trainer

_SNAPSHOT_PREFIX = ".training-"


@dataclass(frozen=True, eq=False)
class TrainingRequest:
    """Validated training settings, with the checkpoint that training starts from."""

    settings: Training
    """With the architecture of `initial_checkpoint`."""
    initial_path: Path | None = None
    initial_checkpoint: Checkpoint | None = None
    initial_fingerprint: list[int] | None = None

    def to_step_settings(self, seed: int) -> dict[str, object]:
        return asdict(self.settings) | {"seed": seed, "checkpoint": self.initial_fingerprint}


def resolve_training(
    context: StepContext, settings: Training, checkpoint: CheckpointChoice
) -> TrainingRequest:
    """Load and validate the initial checkpoint. None is the architecture's default."""
    checkpoint = checkpoint or settings.architecture.default_checkpoint
    if checkpoint == SCRATCH:
        if settings.steps == 0:
            raise InputError(
                "`Training.steps` is 0, which trains nothing. Give more, or a `checkpoint` to use "
                "as it is."
            )
        return TrainingRequest(settings)
    initial_checkpoint = context.load_checkpoint(checkpoint)
    metadata = initial_checkpoint.metadata
    # `Training.network` defaults to the compact network, so only another value is a request.
    if settings.architecture not in (COMPACT, metadata.architecture):
        raise InputError(
            f"This checkpoint holds the {metadata.network} network, but `Training.network` is "
            f"'{settings.network}'. Leave that out."
        )
    return TrainingRequest(
        replace(settings, network=metadata.network, conditioned=metadata.conditioned),
        context.get_checkpoint_path(checkpoint),
        initial_checkpoint,
        context.compute_checkpoint_fingerprint(checkpoint),
    )


def create_training_context(
    context: StepContext, settings: Training, imager: Imager | None = None
) -> TrackingContext:
    """Create the context that `settings` trains on, without writing anything.

    `imager` defaults to the case's, or to the preset that the architecture needs.
    """
    if imager is None:
        imager_settings = _resolve_imager_settings(context, settings)
        stored_settings = context.directory.read_settings("imager", ImagerSettings)
        if imager_settings == stored_settings and context.directory.is_done("imager"):
            imager = results.read_case_imager(context.directory)
        else:
            imager = create_imager(context, imager_settings)
    return TrackingContext.create(
        context.model,
        context.lesion,
        imager,
        settings.network,
        settings.crop_mm,
        settings.resolution,
        context.scan_id,
    )


def train_lesions(context: StepContext, request: TrainingRequest) -> None:
    """Store a network for each lesion. A new imager is committed with the first of them."""
    case_context = context.select_lesion(None)
    imager_settings = _resolve_imager_settings(case_context, request.settings)
    if imager_settings != resolve_imager_settings(case_context):
        context.progress.emit_message(
            "This network needs its own view, so the imager becomes "
            f"'{imager_settings['preset']}' when training has finished."
        )
    with context.writer.revert_on_input_error():
        for lesion_context in context.iterate_lesions():
            with context.open_transaction():
                _train_network(lesion_context, store_imager(case_context, imager_settings), request)


def _train_network(context: StepContext, imager: Imager, request: TrainingRequest) -> None:
    """Store a lesion's network for `imager`. With zero steps it is the initial checkpoint."""
    step_settings = request.to_step_settings(context.seed)

    def compute(directory: Path) -> StepOutput:
        checkpoint = request.initial_checkpoint
        if checkpoint is not None and request.settings.steps == 0:
            TrackingContext.from_checkpoint(  # refuses a checkpoint of another scan, GTV or imager
                checkpoint.metadata, context.model, context.lesion, imager, context.scan_id
            )
        else:
            checksum = compute_checksum([step_settings, _get_model_id(context), imager.to_json()])
            snapshot_path = context.directory / f"{_SNAPSHOT_PREFIX}{checksum}"
            checkpoint = trainer.run_training(
                [partial(create_training_context, context, request.settings, imager)],
                request.settings,
                context.device,
                context.seed,
                checkpoint,
                context.progress,
                snapshot_path,
            )
        checkpoint.save(directory / results.NETWORK)
        return StepOutput(NetworkSummary(description=checkpoint.metadata.format_description()))

    context.run_step("network", step_settings, compute)


def delete_snapshots(context: StepContext) -> None:
    """Delete the snapshots from which interrupted training runs of this case would resume."""
    for path in context.directory.path.glob(f"{_SNAPSHOT_PREFIX}*"):
        path.unlink()


def copy_network(context: StepContext, out: Path) -> None:
    with write_atomically(out) as temporary_path:
        shutil.copyfile(context.get_checkpoint_path(None), temporary_path)


def train_on_cases(
    contexts: Sequence[StepContext],
    settings: Training,
    seed: int,
    initial_checkpoint: Path | None,
    out: Path,
) -> None:
    """Train one network on every lesion of the cases, with their imagers, and save it as `out`.

    No case is changed, and they are loaded one at a time. An `initial_checkpoint` of None starts
    from scratch. An interrupted run resumes from a snapshot beside `out`. The device and the
    progress listener are those of the first context.
    """
    contexts = [item for context in contexts for item in context.split_by_lesion().values()]
    first = contexts[0]
    request = resolve_training(first, settings, initial_checkpoint or SCRATCH)
    inputs = [
        (_get_model_id(context), _resolve_imager_settings(context, request.settings))
        for context in contexts
    ]
    checksum = compute_checksum([out.name, request.to_step_settings(seed), inputs])

    def load_case(context: StepContext) -> TrackingContext:
        tracking_context = create_training_context(context, request.settings)
        context.clear_model_cache()
        return tracking_context

    checkpoint = trainer.run_training(
        [partial(load_case, context) for context in contexts],
        request.settings,
        first.device,
        seed,
        request.initial_checkpoint,
        first.progress,
        out.with_name(f"{_SNAPSHOT_PREFIX}{checksum}"),
    )
    checkpoint.save(out)


def _resolve_imager_settings(context: StepContext, settings: Training) -> ImagerSettings:
    return resolve_imager_settings(context, architecture=settings.architecture)


def _get_model_id(context: StepContext) -> str:
    return context.directory.require_record("trajectory").result_id
