"""The user's inputs to the margins and the planning report."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from types import NoneType
from typing import NamedTuple

from TumorForecastLib.core.errors import InputError, require_range, require_type
from TumorForecastLib.core.parameters import PATH_TYPES

MAX_LABEL_LENGTH = 120

type StoppingPowerChoice = str | Path | Sequence[Sequence[float]] | None
"""A table file, rows of HU and relative stopping power, or "default" for the generic table."""


class PlanningField(NamedTuple):
    option: str
    """The name on the command line and in Slicer's console, with underscores."""
    title: str
    unit: str
    low: float
    high: float


PLANNING_FIELDS = {
    "isodose_percent": PlanningField("isodose", "Prescription isodose", "%", 50, 99),
    "delineation_mm": PlanningField("delineation", "Delineation error, SD", "mm", 0, 10),
    "setup_systematic_mm": PlanningField(
        "setup_systematic", "Systematic setup error, SD", "mm", 0, 10
    ),
    "setup_random_mm": PlanningField("setup_random", "Random setup error, SD", "mm", 0, 10),
    "penumbra_mm": PlanningField("penumbra", "Penumbra, SD", "mm", 1, 15),
    "gating_window_mm": PlanningField("gating_window", "Gating window", "mm", 1, 30),
    "drift_mm": PlanningField("drift", "SI drift in 10 min, SD", "mm", 0, 10),
    "fraction_count": PlanningField("fractions", "Fractions", "", 1, 50),
    "fraction_minutes": PlanningField("fraction_minutes", "Fraction duration", "min", 1, 60),
    "tolerance_mm": PlanningField("tolerance", "Tracking tolerance", "mm", 0.1, 20),
}
"""The numeric fields of `Planning`."""
PLANNING_OPTIONS = {name: field.option for name, field in PLANNING_FIELDS.items()} | {
    "label": "label",
    "stopping_power": "stopping_power",
}


@dataclass(frozen=True)
class Planning:
    """The clinic's part of the margin recipe. Field names are stored keys."""

    isodose_percent: float = 80.0
    """The isodose that must enclose the target, relative to the plateau dose."""
    delineation_mm: float = 2.0
    setup_systematic_mm: float = 1.0
    """What remains after a daily match on the tumour. So does `setup_random_mm`."""
    setup_random_mm: float = 1.0
    penumbra_mm: float = 6.4
    """The default is for lung. In water it is 3.2."""
    gating_window_mm: float = 5.0
    """The full width of the gate, along the tumour's main direction of motion."""
    drift_mm: float = 2.0
    fraction_count: int = 5
    fraction_minutes: float = 10.0
    """The time from the daily match to the end of the last beam."""
    tolerance_mm: float = 2.0
    """The 95th percentile of the tracking error above which an angle is to be avoided."""
    label: str = ""
    """Free text that identifies the report."""
    stopping_power: StoppingPowerChoice = None

    def __post_init__(self) -> None:
        require_type(self.fraction_count, int, "`Planning.fraction_count`")
        for name, field in PLANNING_FIELDS.items():
            value = getattr(self, name)
            require_range(value, field.low, field.high, f"`Planning.{name}`")
            object.__setattr__(self, name, int(value) if name == "fraction_count" else float(value))
        require_type(self.label, str, "`Planning.label`")
        label = " ".join(self.label.split())
        if len(label) > MAX_LABEL_LENGTH or not label.isprintable():
            raise InputError(
                f"`Planning.label` has {len(label)} characters. Expected at most "
                f"{MAX_LABEL_LENGTH}, all of them printable."
            )
        object.__setattr__(self, "label", label)
        require_type(
            self.stopping_power, (*PATH_TYPES, list, tuple, NoneType), "`Planning.stopping_power`"
        )
