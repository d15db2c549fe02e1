"""Evaluation of a tracker and the baselines on scenarios."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import batched

import numpy as np
import torch

from TumorForecastLib.core.forecast import Forecast
from TumorForecastLib.core.metrics import Excerpt, ScenarioMetrics, StressResult
from TumorForecastLib.core.progress import SILENT, Progress
from TumorForecastLib.core.volume import Array
from TumorForecastLib.evaluation.baselines import create_baseline_tracker
from TumorForecastLib.evaluation.metrics import (
    SequenceErrors,
    compute_confidence_interval,
    project_out_depth,
    select_scored_frames,
    summarise_errors,
)
from TumorForecastLib.evaluation.scenarios import (
    Scenario,
    create_crop_simulator,
    create_sequence_rng,
)
from TumorForecastLib.motion.threads import map_in_threads
from TumorForecastLib.simulation.sequence import SequenceConditions, SimulatedSequence
from TumorForecastLib.tracking.context import TrackingContext
from TumorForecastLib.tracking.measurement import CroppedFrames
from TumorForecastLib.tracking.pipeline import RefinedPipeline
from TumorForecastLib.tracking.tracker import Tracker

WORST_EXCERPT_S = 10.0
STRESS_VALUES: dict[str, tuple[float, ...]] = {
    "shift_mm": (0, 3, 5, 10, 15),
    "amplitude": (0.5, 1, 1.5, 2),
    "period_s": (2, 3, 4, 6),
    "photons_per_mm2": (2000, 400, 100, 25),
}
"""The values that each field of `SequenceConditions` takes in the stress tests."""
BATCH_SIZE = 20
_FIRST_EXCERPT_FRAME_COUNT = 150


type Trial = tuple[SimulatedSequence, dict[str, SequenceErrors]]
"""A sequence, with the errors of each method."""


def forecast_sequences(
    tracker: Tracker, sequences: Sequence[SimulatedSequence], progress: Progress = SILENT
) -> list[list[Forecast]]:
    """Track `sequences` as one batch with the method of `tracker`, whose state is not changed."""
    trackers = [tracker.clone() for _ in sequences]
    forecasts: list[list[Forecast]] = [[] for _ in sequences]
    frame_count = max(len(sequence.time_s) for sequence in sequences)
    for frame in progress.iterate(range(frame_count), "Tracking"):
        indices = [index for index, item in enumerate(sequences) if frame < len(item.time_s)]
        active = [sequences[index] for index in indices]
        views = active[0].views
        outputs = Tracker.update_batch(
            [trackers[index] for index in indices],
            [float(item.time_s[frame]) for item in active],
            CroppedFrames(
                torch.stack([item.images[frame] for item in active]),
                tracker.context.crop_views if views is None else views[frame],
            ),
            [
                None if item.couch_shifts_mm is None else tuple(item.couch_shifts_mm[frame])
                for item in active
            ],
        )
        for index, forecast in zip(indices, outputs, strict=True):
            forecasts[index].append(forecast)
    return forecasts


def track_sequences(
    tracker: Tracker, sequences: Sequence[SimulatedSequence]
) -> list[SequenceErrors]:
    """Return the errors of `forecast_sequences`."""
    return [
        SequenceErrors.from_forecasts(items, sequence.truth_mm)
        for items, sequence in zip(forecast_sequences(tracker, sequences), sequences, strict=True)
    ]


@dataclass(eq=False)
class Evaluator:
    tracker: Tracker
    seed: int = 0
    progress: Progress = SILENT
    others: Mapping[str, Tracker] = field(default_factory=dict)
    """More trackers with the same context, by method name. They get the same frames."""

    @cached_property
    def _baseline_tracker(self) -> Tracker:
        """The baseline always gets the default crop, because another one might handicap it."""
        context = self.tracker.context
        default = TrackingContext.create(context.model, context.lesion, context.imager)
        has_same_crops = all(
            (first.box, first.resolution) == (second.box, second.resolution)
            for first, second in zip(default.crops, context.crops, strict=True)
        )
        return create_baseline_tracker(context if has_same_crops else default)

    @cached_property
    def trackers(self) -> dict[str, Tracker]:
        """The tracker of each method, by name."""
        trackers = {
            "network": self.tracker,
            "template_ridge": self._baseline_tracker,
            **self.others,
        }
        return trackers | {
            f"{key}_alone": tracker.clone(tracker.method.unrefined)
            for key, tracker in trackers.items()
            if isinstance(tracker.method, RefinedPipeline)
        }

    def run_trials(self, name: str, scenario: Scenario, numbers: range) -> Iterator[Trial]:
        """Yield each sequence of `numbers` in scenario `name`, with the errors of each method."""
        trackers = self.trackers
        factories = {key: scenario(key) for key in {item.context for item in trackers.values()}}
        batches = list(batched(numbers, BATCH_SIZE))
        for batch in self.progress.iterate(batches, f"Evaluating: {name}"):
            sequences = {
                key: map_in_threads(
                    simulate, [create_sequence_rng(name, self.seed, number) for number in batch]
                )
                for key, simulate in factories.items()
            }
            jobs = [(tracker, sequences[tracker.context]) for tracker in trackers.values()]
            results = map_in_threads(lambda job: track_sequences(*job), jobs)
            errors = dict(zip(trackers, results, strict=True))
            for index, sequence in enumerate(sequences[self.tracker.context]):
                yield self.complete_trial(
                    sequence, {method: values[index] for method, values in errors.items()}
                )

    def complete_trial(
        self, sequence: SimulatedSequence, errors: dict[str, SequenceErrors]
    ) -> Trial:
        """Add the two baselines that need no tracker to the `errors` of `trackers`."""
        truth_mm = sequence.truth_mm[select_scored_frames(sequence.time_s, sequence.truth_mm)]
        is_lost = errors["network"].is_lost
        present_mm = (errors["network"].residuals_mm + truth_mm)[:, :1]
        centroid_mm = self.tracker.context.lesion.centroid_mm
        return sequence, errors | {
            "last_position": SequenceErrors(present_mm - truth_mm, is_lost),
            "no_motion": SequenceErrors(centroid_mm - truth_mm, np.zeros_like(is_lost)),
        }

    def score_scenario(self, name: str, scenario: Scenario, sequence_count: int) -> ScenarioMetrics:
        return self.summarise_trials(self.run_trials(name, scenario, range(sequence_count)))

    def summarise_trials(self, trials: Iterable[Trial]) -> ScenarioMetrics:
        depth_axis = self.tracker.context.depth_axis
        errors = defaultdict(list)
        shifts_mm = []
        times_s = []
        for sequence, trial in trials:
            for method, method_errors in trial.items():
                errors[method].append(method_errors)
            shifts_mm.append(sequence.baseline_shift_mm)
            times_s.append(
                sequence.time_s[select_scored_frames(sequence.time_s, sequence.truth_mm)]
            )
        gains_mm = [
            baseline.ade_mm - network.ade_mm
            for network, baseline in zip(errors["network"], errors["template_ridge"], strict=True)
        ]
        interval_mm = compute_confidence_interval(gains_mm)
        return {
            "sequences": len(times_s),
            "frames": sum(map(len, times_s)),
            "unseen_shift_mm": float(np.abs(np.array(shifts_mm) @ depth_axis).mean()),
            "gain_over_rival_ci95_mm": None
            if interval_mm is None
            else interval_mm.round(4).tolist(),
            "methods": {key: summarise_errors(value, depth_axis) for key, value in errors.items()},
            "first": _extract_excerpt(errors, times_s, 0, slice(_FIRST_EXCERPT_FRAME_COUNT)),
            "worst": _find_worst_excerpt(errors, times_s, depth_axis),
        }

    def run_stress_tests(self, sequence_count: int) -> dict[str, list[StressResult]]:
        """Score the tracker on a noisy treatment day, with one of `STRESS_VALUES` set at a time."""
        simulator = create_crop_simulator(self.tracker.context)
        simulator.cache_frames()  # the doses, and two of the other values, share their states
        default = SequenceConditions(is_treatment_day=True, is_noisy=True, duration_s=8)
        results: dict[str, list[StressResult]] = {name: [] for name in STRESS_VALUES}
        for name in self.progress.iterate(STRESS_VALUES, "Running stress tests"):
            jobs = [
                (
                    replace(default, **{name: value}),  # type: ignore[arg-type]
                    create_sequence_rng("stress", self.seed, number),
                )
                for value in STRESS_VALUES[name]
                for number in range(sequence_count)
            ]
            sequences = map_in_threads(lambda job: simulator.simulate(*job), jobs)
            groups = batched(track_sequences(self.tracker, sequences), sequence_count)
            for value, errors in zip(STRESS_VALUES[name], groups, strict=True):
                metrics = summarise_errors(errors, self.tracker.context.depth_axis)
                results[name].append(
                    StressResult(
                        value=value,
                        ade_mm=metrics["ade_mm"],
                        ade_in_plane_mm=metrics["ade_in_plane_mm"],
                        lost_percent=metrics["lost_percent"],
                    )
                )
        return results


def _extract_excerpt(
    errors: dict[str, list[SequenceErrors]], times_s: list[Array], sequence: int, frames: slice
) -> Excerpt:
    truth_mm = -errors["no_motion"][sequence].residuals_mm[frames]
    network_mm = truth_mm + errors["network"][sequence].residuals_mm[frames]
    return {
        "time_s": times_s[sequence][frames].round(3).tolist(),
        "truth_mm": truth_mm.round(2).tolist(),
        "network_mm": network_mm.round(2).tolist(),
    }


def _find_worst_excerpt(
    errors: dict[str, list[SequenceErrors]], times_s: list[Array], depth_axis: Array
) -> Excerpt:
    """Return the `WORST_EXCERPT_S` with the tracker's largest in-plane ADE."""
    candidates = []
    for sequence, (network, time_s) in enumerate(zip(errors["network"], times_s, strict=True)):
        in_plane_mm = project_out_depth(network.residuals_mm, depth_axis)
        frame_ade_mm = np.linalg.norm(in_plane_mm[:, 1:], axis=-1).mean(1)
        length = int(np.sum(time_s < time_s[0] + WORST_EXCERPT_S - 1e-3))
        means_mm = np.convolve(frame_ade_mm, np.ones(length) / length, "valid")
        candidates.append((float(means_mm.max()), sequence, int(means_mm.argmax()), length))
    ade_mm, sequence, start, length = max(candidates)
    excerpt = _extract_excerpt(errors, times_s, sequence, slice(start, start + length))
    excerpt["ade_in_plane_mm"] = ade_mm
    return excerpt
