"""The margins as text, for the terminal, the panel and DICOM."""

from collections.abc import Iterable

from TumorForecastLib.core import margins
from TumorForecastLib.core.margins import CaseMargins, Conclusion, StrategyMargins

HEADLINES = {
    Conclusion.TRACKING_SMALLER: "Tracking gives a smaller PTV, in simulation.",
    Conclusion.EQUAL: "No: it is equal to the best strategy without it.",
    Conclusion.TRACKING_LARGER: "No: tracking gives a larger PTV.",
    Conclusion.TRACKING_UNRELIABLE: "No: tracking is unreliable.",
    Conclusion.UNDECIDED: "This evaluation cannot decide.",
}


def format_margins(case_margins: CaseMargins) -> str:
    """Return each lesion's conclusion, and a line for each of its strategies."""
    lines = []
    for lesion in case_margins.lesions:
        lines.append(f"Would tracking help {lesion.name}? {HEADLINES[lesion.conclusion]}")
        lines += [
            f"  {margins.STRATEGY_TITLES[key]}: {_format_vector(values.margin_mm)} mm (LR / AP / "
            f"SI), PTV {values.ptv_ml:.1f} mL ({values.ptv_ci95_ml[0]:.1f} to "
            f"{values.ptv_ci95_ml[1]:.1f})"
            for key, values in lesion.strategies.items()
        ]
    return "\n".join(lines)


def format_ptv_description(key: str, values: StrategyMargins, case_margins: CaseMargins) -> str:
    """Return how the PTV of strategy `key` is made."""
    expansion_mm = (a - b for a, b in zip(values.margin_mm, values.envelope_mm, strict=True))
    description = (
        f"{'ITV' if key == margins.ITV else 'GTV'} + {_format_vector(expansion_mm)} mm (LR / AP / "
        f"SI), for the {case_margins.settings['isodose_percent']:g} % isodose"
    )
    if any(round(value_mm, 1) for value_mm in values.offset_mm):
        description += f", moved by LPS {_format_vector(values.offset_mm)} mm into the gate"
    return description


def _format_vector(values: Iterable[float]) -> str:
    return " / ".join(f"{value:.1f}" for value in values)
