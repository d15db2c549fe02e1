"""Markerless forecasting of lung tumour motion. Research software: it controls no beam.

Positions are LPS millimetres and times are seconds throughout.
"""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Slicer's GUI imports this package and must never load torch, so the exports are lazy.
_EXPORTS = {
    "Case": "case",
    "Forecast": "core.forecast",
    "InputError": "core.errors",
    "Planning": "core.planning",
    "Review": "core.fraction",
    "Study": "study.experiment",
    "Tracker": "tracking.tracker",
} | dict.fromkeys(
    ("Evaluation", "Gtv", "ImagerChoice", "Scan", "Simulation", "TraceFile", "Training"),
    "core.settings",
)
__all__ = list(_EXPORTS)


def __getattr__(name: str) -> Any:
    if name not in _EXPORTS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_EXPORTS[name]}"), name)
