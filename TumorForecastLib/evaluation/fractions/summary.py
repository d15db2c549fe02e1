"""The summary of one lesion in one fraction."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from TumorForecastLib.core.forecast import (
    HORIZONS_S,
    LOST,
    MAX_TRUTH_GAP_S,
    OK,
    sample_path_at_horizons,
)
from TumorForecastLib.core.fraction import (
    NO_FRAME,
    HorizonError,
    LesionSummary,
    LostSector,
    Segment,
    to_vector,
)
from TumorForecastLib.core.metrics import SECTOR_DEG
from TumorForecastLib.core.volume import Array
from TumorForecastLib.evaluation.fractions import coverage, motion
from TumorForecastLib.evaluation.fractions.commissioning import PhantomTruth, commission_track
from TumorForecastLib.evaluation.fractions.timeline import Timeline
from TumorForecastLib.tracking.context import TrackingContext
from TumorForecastLib.tracking.recorder import RecordedTrack


@dataclass(frozen=True, eq=False)
class LesionAnalysis:
    context: TrackingContext
    timeline: Timeline
    track: RecordedTrack
    ptv: coverage.Ptv
    truth: PhantomTruth | None = None

    @cached_property
    def offsets_mm(self) -> Array:
        """From the planned position, (frames, 3). NaN where the lesion is lost."""
        return self.track.positions_mm - self.context.lesion.centroid_mm

    @cached_property
    def is_tracked(self) -> Array:
        return np.isfinite(self.offsets_mm[:, 0])

    @cached_property
    def is_covered(self) -> Array:
        return coverage.find_covered_frames(self.ptv, self.offsets_mm)

    @cached_property
    def causal_offsets_mm(self) -> Array:
        """As `offsets_mm`, but without hindsight."""
        positions_mm = np.array([forecast.positions_mm[0] for forecast in self.track.forecasts])
        offsets_mm = positions_mm - self.context.lesion.centroid_mm
        return np.where(self.is_tracked[:, None], offsets_mm, np.nan)

    def summarise(self, checkpoint: str, tolerance_mm: Sequence[float]) -> LesionSummary:
        """`checkpoint` describes the network, and `tolerance_mm` applies to `truth`."""
        lesion, timeline, offsets_mm = self.context.lesion, self.timeline, self.offsets_mm
        is_hold = self.context.model.cycle.is_breath_hold
        depth_axis = self.context.depth_axis
        size_ratios = self.track.size_ratios[np.isfinite(self.track.size_ratios)]
        beam_on_mm = np.where(timeline.is_beam_on[:, None], offsets_mm, np.nan)
        holds = motion.find_holds(timeline, offsets_mm) if is_hold else []
        breathing_mm = offsets_mm.copy()
        for hold in holds:
            elapsed_s = timeline.time_s - timeline.time_s[0] - hold.start_s
            breathing_mm[(elapsed_s >= 0) & (elapsed_s <= hold.duration_s)] = np.nan
        commissioning = None
        if self.truth is not None:
            commissioning = commission_track(
                timeline.time_s, self.causal_offsets_mm, self.truth, to_vector(tolerance_mm)
            )
        return LesionSummary(
            name=lesion.name,
            planned_centre_mm=to_vector(lesion.centroid_mm),
            baseline_shift_mm=motion.compute_shift_mm(offsets_mm),
            beam_on_shift_mm=motion.compute_shift_mm(beam_on_mm),
            amplitude_mm=motion.compute_amplitude_mm(offsets_mm),
            planned_amplitude_mm=None if is_hold else to_vector(lesion.amplitude_mm),
            period_s=motion.measure_period_s(timeline, breathing_mm),
            drift_mm_per_min=motion.fit_drift_mm_per_min(timeline, beam_on_mm),
            size_ratio=round(float(np.median(size_ratios)), 3) if len(size_ratios) else None,
            unobserved_axis=to_vector(depth_axis) if depth_axis.any() else None,
            ptv=self.ptv.description,
            coverage=coverage.summarise_coverage(
                timeline, offsets_mm, self._get_covariances_mm2(), self.ptv
            ),
            lost_s_by_reason=self._sum_lost_time_s(),
            lost_by_angle=self._list_sectors(),
            segments=list(map(self._summarise_segment, timeline.segments)),
            forecast_errors=self._list_forecast_errors(),
            holds=holds,
            checkpoint=checkpoint,
            commissioning=commissioning,
        )

    def _get_covariances_mm2(self) -> Array:
        """Return each position's covariance on the observed axes, (frames, 3, 3). Zero if unknown."""
        visible = np.eye(3) - np.outer(self.context.depth_axis, self.context.depth_axis)
        stated_mm2 = np.nan_to_num([item.covariances_mm2[0] for item in self.track.forecasts])
        return visible @ stated_mm2 @ visible

    def _sum_lost_time_s(self) -> dict[str, float]:
        totals_s = defaultdict(float, {NO_FRAME: float(self.timeline.missing_s.sum())})
        for forecast, duration_s in zip(
            self.track.forecasts, self.timeline.durations_s.tolist(), strict=True
        ):
            if forecast.status == LOST:
                totals_s[forecast.reason] += duration_s
        ranked = sorted(totals_s.items(), key=lambda item: -item[1])
        return {reason: round(total_s, 2) for reason, total_s in ranked if total_s}

    def _list_sectors(self) -> list[LostSector]:
        timeline = self.timeline
        starts_deg = timeline.source_angles_deg % 360 // SECTOR_DEG * SECTOR_DEG
        imaged_s = timeline.durations_s + timeline.missing_s
        lost_s = imaged_s - timeline.durations_s * self.is_tracked
        return [
            LostSector(
                start_deg + SECTOR_DEG / 2,
                round(float(imaged_s[starts_deg == start_deg].sum()), 2),
                round(float(lost_s[starts_deg == start_deg].sum()), 2),
            )
            for start_deg in np.unique(starts_deg[np.isfinite(starts_deg)]).tolist()
        ]

    def _summarise_segment(self, rows: slice) -> Segment:
        timeline = self.timeline
        durations_s = timeline.durations_s[rows] + timeline.missing_s[rows]
        return Segment(
            round(float(timeline.time_s[rows.start] - timeline.time_s[0]), 2),
            round(float(np.ptp(timeline.time_s[rows]) + durations_s[-1]), 2),
            round(float(durations_s[timeline.is_beam_on[rows]].sum()), 2),
            motion.compute_shift_mm(self.offsets_mm[rows]),
            motion.compute_amplitude_mm(self.offsets_mm[rows]),
        )

    def _list_forecast_errors(self) -> list[HorizonError]:
        forecasts = [forecast for forecast in self.track.forecasts if forecast.status == OK]
        if not forecasts:
            return []
        later_mm = sample_path_at_horizons(
            self.timeline.time_s[self.is_tracked],
            self.track.positions_mm[self.is_tracked],
            np.array([forecast.time_s for forecast in forecasts]),
            MAX_TRUTH_GAP_S,
        )
        errors_mm = np.linalg.norm(later_mm - [item.positions_mm for item in forecasts], axis=2)
        return [
            HorizonError(
                horizon_s,
                round(float(np.nanmean(column)), 3),
                round(float(np.nanpercentile(column, 95)), 3),
            )
            for horizon_s, column in zip(HORIZONS_S.tolist(), errors_mm.T, strict=True)
            if horizon_s and np.isfinite(column).any()
        ]
