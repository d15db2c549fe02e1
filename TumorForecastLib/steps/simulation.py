"""The step that simulates a DRR sequence with its ground truth."""

from collections.abc import Iterator
from dataclasses import asdict
from itertools import chain
from pathlib import Path

import numpy as np
from torch import Tensor

from TumorForecastLib.core import limits
from TumorForecastLib.core.errors import require_range
from TumorForecastLib.core.forecast import HORIZONS_S
from TumorForecastLib.core.settings import Simulation, TraceFile
from TumorForecastLib.core.volume import Array
from TumorForecastLib.geometry.imager import Imager
from TumorForecastLib.io.projections.recording import write_stack
from TumorForecastLib.io.tables import write_csv
from TumorForecastLib.io.traces import Trace, read_trace
from TumorForecastLib.motion.other_lesions import compute_other_positions_mm
from TumorForecastLib.motion.states import DeformationStates, compute_lesion_positions_mm
from TumorForecastLib.simulation.rotating import compute_source_angles_deg, render_rotating_frames
from TumorForecastLib.simulation.sequence import SequenceConditions, SequenceSimulator
from TumorForecastLib.steps.context import StepContext, compute_input_fingerprint
from TumorForecastLib.storage import results
from TumorForecastLib.storage.schemas import DrrSummary
from TumorForecastLib.storage.writer import StepOutput

AIR_COUNTS = 10_000
_BATCH_SIZE = 8
_RAY_SPACING_PER_VOXEL = 0.5
"""A CT holds no finer detail, so the pixels between these rays are interpolated."""
_MAX_DEFAULT_ROTATING_FRAME_COUNT = 150
"""Each frame of a linac's panel takes 3 MB."""


def open_trace(trace: TraceFile | None) -> Trace | None:
    return read_trace(Path(trace.path), trace.inhale, trace.column) if trace else None


def simulate_drrs(context: StepContext, imager: Imager, settings: Simulation) -> None:
    """Store one stack of counts for each view of `imager`, and each lesion's true path."""
    trace = open_trace(settings.trace)
    lookahead_count = int(np.ceil(HORIZONS_S[-1] * imager.frame_rate_hz))
    frame_count = _resolve_frame_count(imager, settings, trace, lookahead_count)

    def compute(directory: Path) -> StepOutput:
        rng = np.random.default_rng([3, context.seed])
        rotating_view = imager.rotating_view
        simulator = SequenceSimulator(
            context.model,
            context.lesion,
            () if rotating_view else imager.views,
            imager.frame_rate_hz,
            ray_spacing_mm=_RAY_SPACING_PER_VOXEL * context.model.midp.grid.spacing_mm.min(),
        )
        conditions = SequenceConditions(
            settings.breathing, settings.treatment_day, settings.detector == "noisy", trace
        )
        time_s = np.arange(frame_count + lookahead_count) / imager.frame_rate_hz
        states = simulator.sample_states(conditions, time_s, rng)
        detector = conditions.sample_detector(rng)
        frame_states = states[:frame_count]
        for index, view in enumerate(imager.views):
            if rotating_view is None:
                angles_deg = None
                batches = simulator.render_batches(index, frame_states, detector, rng, _BATCH_SIZE)
                frames: Iterator[Tensor] = chain.from_iterable(batches)
            else:
                angles_deg = compute_source_angles_deg(time_s[:frame_count])
                frames = render_rotating_frames(
                    context.model,
                    context.lesion,
                    rotating_view,
                    angles_deg,
                    frame_states,
                    detector,
                    rng,
                )
            counts = np.empty((frame_count, *view.size[::-1]), np.float32)
            for frame_index in context.progress.iterate(range(frame_count), "Projecting DRRs"):
                counts[frame_index] = (AIR_COUNTS * (-next(frames)).exp()).cpu().numpy()
            pixel_mm = view.get_pixel_mm(context.lesion.centroid_mm)
            path = directory / results.get_drr_file_name(index)
            write_stack(counts, time_s[:frame_count], pixel_mm, path, angles_deg)
        _write_truths(context, time_s, states, directory)
        return StepOutput(DrrSummary(frames=frame_count), list(trace.notes) if trace else [])

    contents = compute_input_fingerprint(settings.trace.path) if settings.trace else None
    context.run_step(
        "drr", asdict(settings) | {"seed": context.seed, "contents": contents}, compute
    )


def _write_truths(
    context: StepContext, time_s: Array, states: DeformationStates, directory: Path
) -> None:
    weight_columns = [f"weight_{index:02d}" for index in range(states.weights.shape[1])]
    columns = ("time_s", "x_mm", "y_mm", "z_mm", *weight_columns)
    model = context.model
    for lesion_context in context.split_by_lesion().values():
        if lesion_context.lesion is context.lesion:
            path_mm = compute_lesion_positions_mm(model, context.lesion, states)
        else:
            path_mm = compute_other_positions_mm(
                model, context.lesion, states, lesion_context.lesion
            )
        table = np.column_stack([time_s, path_mm, states.weights])
        name = lesion_context.directory.lesion_prefix + results.TRUTH
        write_csv(directory / name, columns, table.tolist())


def _resolve_frame_count(
    imager: Imager, settings: Simulation, trace: Trace | None, lookahead_count: int
) -> int:
    """Return `settings.frames`, or the default within the limits of memory and of the trace."""
    pixel_count = max(int(np.prod(view.size)) for view in imager.views)
    max_count = min(limits.MAX_SIMULATED_PIXELS // pixel_count, limits.MAX_FRAMES)
    if trace is not None:
        trace_count = int(trace.time_s[-1] * imager.frame_rate_hz) + 1
        max_count = min(max_count, trace_count - lookahead_count)
    default_count = min(round(settings.DEFAULT_S * imager.frame_rate_hz), max_count)
    if imager.is_rotating:
        default_count = min(default_count, _MAX_DEFAULT_ROTATING_FRAME_COUNT)
    frame_count = default_count if settings.frames is None else settings.frames
    require_range(frame_count, 1, max_count, "For this imager and breathing, `Simulation.frames`")
    return frame_count
