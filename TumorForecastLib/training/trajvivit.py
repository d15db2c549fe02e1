"""The published training data and schedule of TrajViViT."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from TumorForecastLib.core.forecast import STEP_S
from TumorForecastLib.core.progress import SILENT, Progress, format_duration
from TumorForecastLib.core.volume import Array
from TumorForecastLib.imaging.exact import ExactProjector
from TumorForecastLib.motion.deformation import AnatomicalVariations
from TumorForecastLib.motion.sampling import to_tensor
from TumorForecastLib.motion.states import DeformationStates, compute_lesion_positions_mm
from TumorForecastLib.networks.trajvivit import (
    INPUT_FRAME_COUNT,
    OUTPUT_POSITION_COUNT,
    TrajViViT,
    compute_absorption,
    get_label_scale_mm,
)
from TumorForecastLib.simulation import breathing
from TumorForecastLib.tracking.context import TrackingContext
from TumorForecastLib.training.loop import TrainingResult, TrainingRun
from TumorForecastLib.training.optimiser import Optimiser

DRR_COUNT = 25_000
BATCH_SIZE = 16
EPOCH_COUNT = 100
WARM_UP_EPOCH_COUNT = 10
MIN_LEARNING_RATE = 5e-7
MAX_LEARNING_RATE = 5e-5
WINDOW_LENGTH = INPUT_FRAME_COUNT + OUTPUT_POSITION_COUNT
_RENDER_BATCH_SIZE = 64


def compute_learning_rate(fraction: float) -> float:
    """Return the rate at `fraction` of the run: a linear warm-up, then a cosine decay."""
    warm_up = WARM_UP_EPOCH_COUNT / EPOCH_COUNT
    decay = (fraction - warm_up) / (1 - warm_up)
    scale = fraction / warm_up if decay < 0 else (1 + np.cos(np.pi * decay)) / 2
    return float(MIN_LEARNING_RATE + (MAX_LEARNING_RATE - MIN_LEARNING_RATE) * scale)


def count_default_steps(frame_count: int) -> int:
    return EPOCH_COUNT * ((frame_count - WINDOW_LENGTH + 1) // BATCH_SIZE)


@dataclass(frozen=True, eq=False)
class WindowDataset:
    """Each patient's planning model under regular breathing, at 5 Hz."""

    frames: Tensor
    labels: Tensor
    window_starts: Array

    @staticmethod
    def render(
        contexts: Sequence[TrackingContext], frame_count: int, rng: Generator, progress: Progress
    ) -> "WindowDataset":
        length = max(frame_count // len(contexts), WINDOW_LENGTH)
        time_s = np.arange(length) * STEP_S
        frames = []
        labels = []
        for context in contexts:
            model = context.model
            lesion = context.lesion
            project = ExactProjector(model, lesion, context.crops[0].view)
            level = breathing.generate_regular_signal(rng, 1, time_s)[0]
            states = DeformationStates.from_signal(
                model, level, time_s, AnatomicalVariations.create_identity(1)
            )
            for start in progress.iterate(
                range(0, length, _RENDER_BATCH_SIZE), "Rendering training frames"
            ):
                frames.append(
                    compute_absorption(project(states[start : start + _RENDER_BATCH_SIZE]))
                )
            offsets_mm = compute_lesion_positions_mm(model, lesion, states) - lesion.centroid_mm
            labels.append(offsets_mm / get_label_scale_mm(lesion))
        starts = length * np.arange(len(contexts))[:, None] + np.arange(length - WINDOW_LENGTH + 1)
        return WindowDataset(
            torch.cat(frames), to_tensor(np.concatenate(labels), model.device), starts.ravel()
        )

    def compute_loss(self, network: TrajViViT, step: int, seed: int) -> Tensor:
        """Return the RMSE of one teacher-forced batch. Each epoch uses every window once."""
        epoch, batch = divmod(step, max(len(self.window_starts) // BATCH_SIZE, 1))
        shuffled = np.random.default_rng([seed, epoch]).permutation(self.window_starts)
        starts = shuffled[batch * BATCH_SIZE : (batch + 1) * BATCH_SIZE]
        rows = torch.from_numpy(starts[:, None] + np.arange(WINDOW_LENGTH)).to(self.frames.device)
        labels = self.labels[rows[:, INPUT_FRAME_COUNT:]]
        memory = network.encode(self.frames[rows[:, :INPUT_FRAME_COUNT]])
        return (network.decode(memory, labels[:, :-1]) - labels).square().mean().sqrt()


def train_trajvivit(
    network: TrajViViT, contexts: Sequence[TrackingContext], run: TrainingRun
) -> TrainingResult:
    frame_count = run.settings.frames or DRR_COUNT
    step_count = run.settings.steps or count_default_steps(frame_count)
    # A run too short to use all frames renders only those that it can use.
    frame_count = min(frame_count, step_count * BATCH_SIZE + WINDOW_LENGTH * len(contexts))
    duration_s = _estimate_duration_s(network, contexts[0], frame_count, step_count)
    run.progress.emit_message(
        f"The paper's network will take about {format_duration(duration_s)} on this "
        f"{run.device.type.upper()}: {step_count:,} steps on {frame_count:,} DRRs."
    )
    dataset = WindowDataset.render(contexts, frame_count, run.create_rng(0), run.progress)

    def compute_loss(step: int, rng: Generator) -> tuple[Tensor, Tensor]:
        torch.manual_seed(int(rng.integers(2**62)))  # so that dropout repeats after a resume
        loss = dataset.compute_loss(network, step, run.seed)
        return loss, loss

    optimiser = Optimiser(network.train(), compute_learning_rate)
    run.run_stage(1, "Training TrajViViT", step_count, network, optimiser, compute_loss)
    return TrainingResult(step_count, len(dataset.frames), {item.scan_id for item in contexts})


def _estimate_duration_s(
    network: TrajViViT, context: TrackingContext, frame_count: int, step_count: int
) -> float:
    """Extrapolate from the time of a few frames and of a quarter of a batch."""
    # Only the second run of each is timed, because the first also initialises the device.
    for _ in range(2):
        start_s = time.perf_counter()
        sample = WindowDataset.render(
            [context], WINDOW_LENGTH + BATCH_SIZE // 4 - 1, np.random.default_rng(0), SILENT
        )
    frame_s = (time.perf_counter() - start_s) / len(sample.frames)
    for _ in range(2):
        start_s = time.perf_counter()
        sample.compute_loss(network, 0, 0).backward()
        float(network.head.bias.grad.sum())  # type: ignore[union-attr]  # synchronises a GPU
    batch_factor = 1 if context.model.device.type == "cuda" else 4
    return frame_count * frame_s + step_count * batch_factor * (time.perf_counter() - start_s)
