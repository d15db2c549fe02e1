"""Error metrics of forecasts."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress

import msgspec
import numpy as np
from scipy import special

from TumorForecastLib.core.forecast import CHI2_95, LOST, STEP_S, WARM_UP_SAMPLE_COUNT, Forecast
from TumorForecastLib.core.metrics import MethodMetrics
from TumorForecastLib.core.volume import Array

TOLERANCE_MM = 2.0


@dataclass(frozen=True, eq=False)
class SequenceErrors:
    residuals_mm: Array
    """Forecast less truth, (frames, 6, 3)."""
    is_lost: Array
    """(frames,)."""
    covariances_mm2: Array | None = None
    lost_reasons: tuple[str, ...] = ()
    """The reason of each lost frame."""

    @staticmethod
    def from_forecasts(forecasts: Sequence[Forecast], truth_mm: Array) -> "SequenceErrors":
        """Compare the scored `forecasts` with `truth_mm` (frames, 6, 3)."""
        time_s = np.array([forecast.time_s for forecast in forecasts])
        is_scored = select_scored_frames(time_s, truth_mm)
        positions_mm = np.array([forecast.positions_mm for forecast in forecasts])
        # A triggered frame has no forecast, so its present position stands for every horizon.
        positions_mm = np.where(np.isnan(positions_mm), positions_mm[:, :1], positions_mm)
        return SequenceErrors(
            (positions_mm - truth_mm)[is_scored],
            np.array([forecast.status == LOST for forecast in forecasts])[is_scored],
            np.array([forecast.covariances_mm2 for forecast in forecasts])[is_scored],
            tuple(item.reason for item in compress(forecasts, is_scored) if item.reason),
        )

    @property
    def ade_mm(self) -> float:
        return float(np.linalg.norm(self.residuals_mm[:, 1:], axis=-1).mean())


def select_scored_frames(time_s: Array, truth_mm: Array) -> Array:
    """Return a mask of the frames after the first 3 s whose `truth_mm` (frames, 6, 3) is known.

    The mask ignores each method's status, so that all methods are scored on the same frames.
    """
    is_warm = time_s - time_s[0] > (WARM_UP_SAMPLE_COUNT - 1) * STEP_S - 1e-3
    return is_warm & np.isfinite(truth_mm).all((1, 2))


def project_out_depth(vectors_mm: Array, depth_axis: Array) -> Array:
    """Remove from `vectors_mm` (..., 3) the component along `depth_axis`, a unit or zero vector."""
    return vectors_mm - (vectors_mm @ depth_axis)[..., None] * depth_axis


def summarise_errors(sequences: Sequence[SequenceErrors], depth_axis: Array) -> MethodMetrics:
    """Compute the metrics of one method. A lost frame keeps its error, and is never within 2 mm."""
    residuals_mm = np.concatenate([errors.residuals_mm for errors in sequences])
    is_lost = np.concatenate([errors.is_lost for errors in sequences])
    distance_mm = np.linalg.norm(residuals_mm, axis=-1)
    depth_mm = np.abs(residuals_mm @ depth_axis)
    in_plane_mm = np.linalg.norm(project_out_depth(residuals_mm, depth_axis), axis=-1)
    is_within = (distance_mm <= TOLERANCE_MM) & ~is_lost[:, None]
    interval_mm = compute_confidence_interval([errors.ade_mm for errors in sequences])
    means_mm = np.array([errors.residuals_mm.mean(0) for errors in sequences])
    variances_mm2 = np.array([errors.residuals_mm.var(0) for errors in sequences])
    visible_means_mm = project_out_depth(means_mm, depth_axis)
    metrics = {
        "ade_mm": distance_mm[:, 1:].mean(),
        "ade_ci95_mm": None if interval_mm is None else interval_mm.clip(0),
        "fde_mm": distance_mm[:, -1].mean(),
        "ade_in_plane_mm": in_plane_mm[:, 1:].mean(),
        "ade_depth_mm": depth_mm[:, 1:].mean(),
        "p95_mm": np.percentile(distance_mm[:, 1:], 95),
        "within_2mm_percent": 100 * is_within[:, 1:].mean(),
        "lost_percent": 100 * is_lost.mean(),
        "by_horizon_mm": distance_mm.mean(0),
        "in_plane_by_horizon_mm": in_plane_mm.mean(0),
        "depth_by_horizon_mm": depth_mm.mean(0),
        "within_2mm_by_horizon_percent": 100 * is_within.mean(0),
        "systematic_by_horizon_mm": np.sqrt((means_mm**2).mean(0)),
        "random_by_horizon_mm": np.sqrt(variances_mm2.mean(0)),
        "systematic_visible_by_horizon_mm": np.sqrt((visible_means_mm**2).mean(0)),
    } | _compute_region_metrics(sequences, residuals_mm, depth_axis)
    rounded = {
        name: None if value is None else np.round(value, 4).tolist()
        for name, value in metrics.items()
    }
    reason_counts = Counter(reason for errors in sequences for reason in errors.lost_reasons)
    rounded["lost_by_reason_percent"] = {
        reason: round(100 * count / len(is_lost), 4)
        for reason, count in reason_counts.most_common()
    }
    return msgspec.convert(rounded, MethodMetrics)


def _compute_region_metrics(
    sequences: Sequence[SequenceErrors], residuals_mm: Array, depth_axis: Array
) -> dict[str, float]:
    stated = [errors.covariances_mm2 for errors in sequences if errors.covariances_mm2 is not None]
    covariances = np.concatenate(stated) if stated else np.full((1, 1, 1, 1), np.nan)
    has_region = np.isfinite(covariances).all((1, 2, 3))
    if not has_region.any():
        return {}
    covariances = covariances[has_region]
    residuals_mm = residuals_mm[has_region][..., None]
    is_inside = (residuals_mm * np.linalg.solve(covariances, residuals_mm)).sum((-2, -1)) <= CHI2_95
    # The radius of the disc (one view) or sphere (two views) with the size of the region.
    depth = np.outer(depth_axis, depth_axis)
    visible = np.eye(3) - depth
    variance = np.linalg.det(visible @ covariances @ visible + depth) ** (1 / np.trace(visible))
    return {
        "coverage_percent": 100 * is_inside[:, 1:].mean(),
        "region_radius_mm": np.sqrt(CHI2_95 * variance[:, 1:]).mean(),
    }


def compute_confidence_interval(values: Sequence[float] | Array) -> Array | None:
    """Return Student's 95 % interval of the mean, or None for fewer than two `values`."""
    if len(values) < 2:
        return None
    error = np.std(values, ddof=1) / np.sqrt(len(values)) * special.stdtrit(len(values) - 1, 0.975)
    return np.mean(values) + np.array([-error, error])
