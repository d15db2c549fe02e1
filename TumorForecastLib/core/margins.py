"""The schema of `margins.json`. Vectors are (LR, AP, SI), and intervals are (low, high) at 95 %."""

from dataclasses import dataclass
from enum import StrEnum

type Vector = tuple[float, float, float]
type Interval = tuple[float, float]

ITV = "itv"
MIDP = "midp"
BREATH_HOLD = "breath_hold"
GATING = "gating"
TRACKING = "tracking"
STRATEGY_TITLES = {
    ITV: "ITV",
    MIDP: "MidP",
    BREATH_HOLD: "Breath-hold",
    GATING: "Gating",
    TRACKING: "Tracking",
}
IMAGE_GUIDED_STRATEGIES = (GATING, TRACKING)
"""The strategies that need the tracker while the beam is on."""


class Conclusion(StrEnum):
    """Tracking against the strategy with the smallest PTV among those that need no tracker."""

    TRACKING_SMALLER = "tracking_smaller"
    EQUAL = "equal"
    TRACKING_LARGER = "tracking_larger"
    TRACKING_UNRELIABLE = "tracking_unreliable"
    UNDECIDED = "undecided"


@dataclass(frozen=True)
class StrategyMargins:
    margin_mm: Vector
    """From the GTV to the PTV, including `envelope_mm`."""
    margin_ci95_mm: tuple[Vector, Vector]
    envelope_mm: Vector
    """Half the scanned amplitude for the ITV, and otherwise zero."""
    systematic_mm: Vector
    """The SD of all systematic errors, including delineation and setup."""
    random_mm: Vector
    offset_mm: Vector
    """The planned position of the GTV less its MidP position, in LPS. Only gating has one."""
    ptv_ml: float
    ptv_ci95_ml: Interval
    lung_ml: float
    """The lung inside the PTV and outside the GTV."""
    lung_ci95_ml: Interval
    mean_error_mm: float
    """The 3D distance from the tumour to the beam's aim during beam-on, after an exact match."""
    p95_error_mm: float
    duty_cycle_percent: float
    duty_cycle_ci95_percent: Interval
    window_mm: float | None = None

    def overlaps(self, other: "StrategyMargins") -> bool:
        """Whether the intervals of the two PTV volumes overlap."""
        lows_ml, highs_ml = zip(self.ptv_ci95_ml, other.ptv_ci95_ml, strict=True)
        return max(lows_ml) <= min(highs_ml)


@dataclass(frozen=True)
class LesionMargins:
    name: str
    conclusion: Conclusion
    explanation: str
    reference: str
    """The key of the strategy that `conclusion` compares tracking with."""
    strategies: dict[str, StrategyMargins]
    gtv_ml: float
    breathing: str
    """What drove the simulated fractions."""
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class CaseMargins:
    version: str
    settings: dict[str, float]
    """`latency_s`, and the numeric fields of `Planning`."""
    lesions: tuple[LesionMargins, ...]
