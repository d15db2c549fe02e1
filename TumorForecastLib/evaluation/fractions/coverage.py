"""Whether the GTV was inside its PTV, and the margin that it needed."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol

import numpy as np
from scipy.spatial import KDTree

from TumorForecastLib.core.fraction import (
    COVERAGE_GOAL_PERCENT,
    TRACKING_ERROR_MM,
    Coverage,
    Vector,
    to_vector,
)
from TumorForecastLib.core.interpolation import interpolate_path
from TumorForecastLib.core.volume import Array, Grid, Volume, compute_bounds_mm
from TumorForecastLib.evaluation.fractions.timeline import Timeline
from TumorForecastLib.geometry.expansion import Surface, expand_mask
from TumorForecastLib.motion.lesion import Lesion

_PATH_STEP_COUNT = 40
"""Points from each phase to the next."""
_MAX_SURFACE_POINT_COUNT = 1500
_SMOOTHING_RANGE_MM = (1.5, 3.5)
"""The corners of the voxels of two unsmoothed masks would touch about 1 mm too early."""
_CHUNK_FRAME_COUNT = 256
_SAMPLE_PAIR_COUNT = 3
_SHAPE_PADDINGS_MM = np.geomspace(0.25, 64, 17)
"""Added to each axis's own quantile, to give shapes from that ellipsoid to a sphere."""
_NOMINAL_GTV_RADIUS_MM = 10.0
_LIMIT_STEP_MM = 0.1
_MAX_LIMIT_MM = 50.0


class Ptv(Protocol):
    @property
    def description(self) -> str: ...

    def contains_gtv(self, offsets_mm: Array) -> Array:
        """Return whether the whole GTV is inside at each of `offsets_mm` (n, 3) from the plan."""

    def to_mask(self) -> Volume: ...


@dataclass(frozen=True, eq=False)
class MarginPtv:
    """The GTV swept along a closed path, and expanded by an ellipsoid.

    The GTV is inside if its offset is within that ellipsoid of the path. This is exact for a convex
    GTV, and conservative for any other.
    """

    description: str
    gtv: Volume
    margin_mm: Array
    path_mm: Array
    """Offsets from the planned position, (n, 3)."""

    @cached_property
    def _points_mm(self) -> Array:
        count = len(self.path_mm)
        steps = np.arange(count * _PATH_STEP_COUNT) / _PATH_STEP_COUNT
        loop_mm = np.vstack([self.path_mm, self.path_mm[:1]])
        return np.unique(interpolate_path(np.arange(count + 1), loop_mm, steps), axis=0)

    def contains_gtv(self, offsets_mm: Array) -> Array:
        return KDTree(self._points_mm / self.margin_mm).query(offsets_mm / self.margin_mm)[0] <= 1

    def to_mask(self) -> Volume:
        expanded = expand_mask(self.gtv, self.margin_mm)
        grid = expanded.grid
        shifts = np.unique(np.round(self._points_mm / grid.spacing_mm).astype(int), axis=0)
        low = shifts.min(0)
        swept_grid = Grid(grid.to_mm(low), grid.spacing_mm, grid.size + np.ptp(shifts, axis=0))
        array = np.zeros(swept_grid.shape, np.uint8)
        for start in shifts - low:
            array[tuple(map(slice, start[::-1], (start + grid.size)[::-1]))] |= expanded.array
        return Volume(array, swept_grid)


class StructurePtv:
    def __init__(self, description: str, gtv: Volume, mask: Volume) -> None:
        self.description = description
        self._mask = mask
        smoothing_mm = mask.grid.spacing_mm.clip(*_SMOOTHING_RANGE_MM)
        self._surface = Surface(mask, smoothing_mm)
        points_mm = np.random.default_rng(0).permutation(Surface(gtv, smoothing_mm).points_mm)
        self._gtv_points_mm = points_mm[:_MAX_SURFACE_POINT_COUNT]

    def contains_gtv(self, offsets_mm: Array) -> Array:
        chunks = np.array_split(offsets_mm, len(offsets_mm) // _CHUNK_FRAME_COUNT + 1)
        return np.concatenate(
            [
                self._surface.contains_points(chunk[:, None] + self._gtv_points_mm).all(1)
                for chunk in chunks
            ]
        )

    def to_mask(self) -> Volume:
        return self._mask.crop(*self._surface.get_bounds_mm(self._mask.grid.spacing_mm))


def crop_gtv(lesion: Lesion) -> Volume:
    """Return the lesion's mask, cropped, and translated so that it is centred on its centroid."""
    mask = lesion.mask
    low_mm, high_mm = compute_bounds_mm(mask.array, mask.grid)
    cropped = mask.crop(low_mm - mask.grid.spacing_mm, high_mm + mask.grid.spacing_mm)
    shift_mm = lesion.centroid_mm - cropped.get_points_mm().mean(0)
    return Volume(cropped.array, replace(cropped.grid, origin_mm=cropped.grid.origin_mm + shift_mm))


def compute_axis_limits_mm(ptv: Ptv) -> Array:
    """Return how far the GTV can move along each axis alone, as negative and positive (3, 2)."""
    steps_mm = np.arange(0, _MAX_LIMIT_MM, _LIMIT_STEP_MM)
    directions = np.eye(3)[:, None] * np.array([[-1], [1]])
    offsets_mm = directions[:, :, None] * steps_mm[:, None]
    is_inside = ptv.contains_gtv(offsets_mm.reshape(-1, 3)).reshape(3, 2, -1)
    return (is_inside * steps_mm).max(2) * (-1, 1)


def find_covered_frames(ptv: Ptv, offsets_mm: Array) -> Array:
    """As `Ptv.contains_gtv`, and False for the NaN offset of a lost frame."""
    is_covered = np.isfinite(offsets_mm[:, 0])
    is_covered[is_covered.copy()] = ptv.contains_gtv(offsets_mm[is_covered])
    return is_covered


def summarise_coverage(
    timeline: Timeline, offsets_mm: Array, covariances_mm2: Array, ptv: Ptv
) -> Coverage:
    """Summarise the beam-on time. Lost frames have NaN in `offsets_mm`, and are never covered.

    The results are expected values under `covariances_mm2` (frames, 3, 3). The estimates alone
    would overstate the coverage, because they lie nearer to the plan than the truth does.
    """
    is_tracked = timeline.is_beam_on & np.isfinite(offsets_mm[:, 0])
    percents = 100 * timeline.durations_s[is_tracked] / timeline.beam_on_s
    tracked_percent = float(percents.sum())
    tracked_mm = offsets_mm[is_tracked]
    errors_mm = TRACKING_ERROR_MM * np.vstack([np.eye(3), -np.eye(3)])
    inside_percents = [float(percents @ ptv.contains_gtv(tracked_mm + item)) for item in errors_mm]
    tracked_mm = _sample_positions_mm(tracked_mm, covariances_mm2[is_tracked])
    percents = percents.repeat(2 * _SAMPLE_PAIR_COUNT) / (2 * _SAMPLE_PAIR_COUNT)
    inside_percent = float(percents @ ptv.contains_gtv(tracked_mm))
    radius_mm = _find_quantile(np.linalg.norm(tracked_mm, axis=1), percents)
    return Coverage(
        round(inside_percent, 2),
        round(tracked_percent - inside_percent, 2) + 0.0,
        round(100 - tracked_percent, 2) + 0.0,
        _fit_margin_mm(tracked_mm, percents),
        None if radius_mm is None else round(radius_mm, 3),
        _fit_margin_mm(tracked_mm, 100 * percents / (tracked_percent or 1)),
        round(min(inside_percent, *inside_percents), 2),
    )


def _sample_positions_mm(means_mm: Array, covariances_mm2: Array) -> Array:
    """Return `_SAMPLE_PAIR_COUNT` consecutive antithetic pairs for each of `means_mm`, (n, 3)."""
    variances_mm2, axes = np.linalg.eigh(covariances_mm2)
    normals = np.random.default_rng(0).normal(size=(len(means_mm), _SAMPLE_PAIR_COUNT, 3))
    errors_mm = normals * np.sqrt(variances_mm2.clip(0))[:, None] @ axes.swapaxes(1, 2)
    return (means_mm[:, None] + np.concatenate([errors_mm, -errors_mm], 1)).reshape(-1, 3)


def _find_quantile(values: Array, percents: Array) -> float | None:
    """Return the value below which `percents` add up to the goal, or None if they never do."""
    order = np.argsort(values)
    index = np.searchsorted(np.cumsum(percents[order]), COVERAGE_GOAL_PERCENT - 1e-6)
    return float(values[order[index]]) if index < len(values) else None


def _fit_margin_mm(offsets_mm: Array, percents: Array) -> Vector | None:
    """Return the ellipsoid with the smallest PTV that holds the goal in 3D, of several shapes."""
    quantiles_mm = np.array(
        [_find_quantile(np.abs(item), percents) for item in offsets_mm.T], float
    )
    margins_mm = [
        scale * radii_mm
        for radii_mm in quantiles_mm + _SHAPE_PADDINGS_MM[:, None]
        if (scale := _find_quantile(np.linalg.norm(offsets_mm / radii_mm, axis=1), percents))
        is not None
    ]
    if not margins_mm:
        return None
    return to_vector(min(margins_mm, key=lambda item: np.prod(item + _NOMINAL_GTV_RADIUS_MM)))
