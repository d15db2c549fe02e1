"""The expected tracking error and lost share by angle, and the sectors to avoid."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np

from TumorForecastLib.core.forecast import LOST
from TumorForecastLib.evaluation.conclusion import MAX_LOST_PERCENT
from TumorForecastLib.evaluation.evaluator import forecast_sequences
from TumorForecastLib.evaluation.metrics import project_out_depth
from TumorForecastLib.evaluation.scenarios import create_crop_simulator, create_sequence_rng
from TumorForecastLib.geometry.rotating_view import Arc, RotatingView
from TumorForecastLib.simulation.sequence import SequenceConditions
from TumorForecastLib.tracking.tracker import Tracker

FIXED_SOURCE_ANGLES_DEG = tuple(range(0, 180, 15))
"""Opposite views give nearly the same projection."""
FIXED_DAY_COUNT = 8
_CONDITIONS = SequenceConditions("natural", is_treatment_day=True, is_noisy=True, duration_s=1.0)


@dataclass(frozen=True)
class AngleError:
    """The error of the present position in the frames that are not lost. None if all are."""

    source_angle_deg: float
    mean_mm: float | None
    p95_mm: float | None
    lost_percent: float

    def compute_limit_ratios(self, tolerance_mm: float) -> tuple[float, float]:
        """Return the 95th percentile and the lost share, each relative to its limit."""
        p95_mm = np.inf if self.p95_mm is None else self.p95_mm
        return p95_mm / tolerance_mm, self.lost_percent / MAX_LOST_PERCENT

    def is_avoided(self, tolerance_mm: float) -> bool:
        return max(self.compute_limit_ratios(tolerance_mm)) > 1


def measure_fixed_angle(tracker: Tracker, source_angle_deg: float) -> AngleError:
    """Measure the in-plane error of `tracker`, whose one view is at `source_angle_deg`.

    Every angle gets the same days, so that differences between angles are not sampling noise.
    """
    simulator = create_crop_simulator(tracker.context)
    sequences = [
        simulator.simulate(_CONDITIONS, create_sequence_rng("angles", 0, number))
        for number in range(FIXED_DAY_COUNT)
    ]
    forecasts = forecast_sequences(tracker, sequences)
    is_lost = np.array([[item.status == LOST for item in items] for items in forecasts])
    residuals_mm = np.array([[item.positions_mm[0] for item in items] for items in forecasts])
    residuals_mm -= [sequence.truth_mm[:, 0] for sequence in sequences]
    in_plane_mm = project_out_depth(residuals_mm[~is_lost], tracker.context.depth_axis)
    errors_mm = np.linalg.norm(in_plane_mm, axis=-1)
    if not len(errors_mm):
        return AngleError(source_angle_deg, None, None, 100.0)
    values = np.round([errors_mm.mean(), np.percentile(errors_mm, 95), 100 * is_lost.mean()], 3)
    return AngleError(source_angle_deg, *values.tolist())


@dataclass(frozen=True)
class AngleProfile:
    """The errors at evenly spaced angles."""

    errors: tuple[AngleError, ...]
    is_rotating: bool
    """True for 3D errors during an arc; False for in-plane errors of a view that stands still."""
    source_minus_gantry_deg: float | None = None
    arcs: tuple[Arc, ...] = ()

    @staticmethod
    def from_rows(
        rows: Sequence[Mapping[str, Any]], is_rotating: bool, machine: RotatingView | None
    ) -> "AngleProfile":
        errors = tuple(AngleError(**row) for row in rows)
        if machine is None or machine.source_minus_gantry_deg is None:
            return AngleProfile(errors, is_rotating)
        return AngleProfile(errors, is_rotating, machine.source_minus_gantry_deg, machine.arcs)

    @property
    def angle_name(self) -> str:
        """The kind of angle that `list_full_turn` and `find_avoided_sectors` give."""
        return "kV source angle" if self.source_minus_gantry_deg is None else "gantry angle"

    def get_gantry_angle_deg(self, error: AngleError) -> float | None:
        if self.source_minus_gantry_deg is None:
            return None
        return (error.source_angle_deg - self.source_minus_gantry_deg) % 360

    def rank_errors(self, tolerance_mm: float) -> list[AngleError]:
        """Return `errors` with the best first, and those to avoid last."""
        return sorted(
            self.errors,
            key=lambda error: (
                error.is_avoided(tolerance_mm),
                sum(error.compute_limit_ratios(tolerance_mm)),
            ),
        )

    def list_full_turn(self) -> list[tuple[float, AngleError]]:
        """Return each angle from 0 to 360 degrees with its error. A fixed view has two."""
        offset_deg = self.source_minus_gantry_deg or 0
        pairs = [
            ((error.source_angle_deg + turn_deg - offset_deg) % 360, error)
            for error in self.errors
            for turn_deg in ((0,) if self.is_rotating else (0, 180))
        ]
        return sorted(pairs, key=lambda pair: pair[0])

    def find_avoided_sectors(self, tolerance_mm: float) -> list[tuple[float, float]]:
        """Return the start and the clockwise width in degrees of each sector to avoid."""
        turn = self.list_full_turn()
        step_deg = 360 / len(turn)
        flags = [error.is_avoided(tolerance_mm) for _, error in turn]
        # Starting at an acceptable angle keeps a sector that contains 0 degrees in one piece.
        first = flags.index(False) if False in flags else 0
        sectors = []
        for is_avoided, group in groupby(np.roll(range(len(turn)), -first), flags.__getitem__):
            indices = list(group)
            if is_avoided:
                start_deg = (turn[indices[0]][0] - step_deg / 2) % 360
                sectors.append((start_deg, len(indices) * step_deg))
        return sorted(sectors)


def get_arc_sector(arc: Arc) -> tuple[float, float]:
    """Return the start and the clockwise width in degrees of the gantry angles of `arc`."""
    return (arc.start_gantry_deg + min(arc.sweep_deg, 0)) % 360, abs(arc.sweep_deg)


def compute_avoided_percent(arc: Arc, sectors: Sequence[tuple[float, float]]) -> float:
    """Return the share of `arc` that lies in the `sectors` of `find_avoided_sectors`."""
    start_deg, width_deg = get_arc_sector(arc)
    angles_deg = start_deg + width_deg * (np.arange(720) + 0.5) / 720
    return float(100 * sum(np.mean((angles_deg - start) % 360 < width) for start, width in sectors))
