"""The comparison of the strategies by the intervals of their PTV volumes."""

from collections.abc import Mapping
from itertools import combinations

from TumorForecastLib.core import margins
from TumorForecastLib.core.margins import Conclusion, StrategyMargins
from TumorForecastLib.evaluation.tracker_error import TrackerError

MAX_LOST_PERCENT = 10.0
_NAMES = {
    margins.ITV: "the ITV",
    margins.MIDP: "MidP",
    margins.BREATH_HOLD: "breath-hold",
    margins.GATING: "gating",
    margins.TRACKING: "tracking",
}


def select_reference(strategies: Mapping[str, StrategyMargins]) -> str:
    """Return the key of the smallest PTV among the strategies that need no tracker."""
    keys = [key for key in strategies if key not in margins.IMAGE_GUIDED_STRATEGIES]
    return min(keys, key=lambda key: strategies[key].ptv_ml)


def compare_strategies(
    strategies: Mapping[str, StrategyMargins], tracker: TrackerError | None
) -> tuple[Conclusion, str]:
    """Return the conclusion and its explanation."""
    if tracker is None:
        return Conclusion.UNDECIDED, "Gating and tracking need the case's evaluation."
    key = select_reference(strategies)
    reference = strategies[key]
    tracking = strategies[margins.TRACKING]
    if tracker.lost_percent > MAX_LOST_PERCENT:
        return Conclusion.TRACKING_UNRELIABLE, (
            f"Even in simulation, the tumour is lost in {tracker.lost_percent:.0f} % of the frames, "
            "so the margins for gating and tracking do not hold. Without them, the smallest PTV is "
            f"{reference.ptv_ml:.1f} mL, for {_NAMES[key]}."
        )
    itv = strategies.get(margins.ITV, reference)
    itv_text = "" if itv is reference else f" With the ITV it is {itv.ptv_ml:.1f} mL."
    explanation = (
        f"The PTV is {tracking.ptv_ml:.1f} mL with tracking and {reference.ptv_ml:.1f} mL with "
        f"{_NAMES[key]}, the smallest without imaging during the beam.{itv_text} "
        f"{_describe_equal_pairs(strategies)}"
    )
    is_equal = tracking.overlaps(reference)
    if not is_equal and tracking.ptv_ml < reference.ptv_ml:
        return Conclusion.TRACKING_SMALLER, (
            f"{explanation} Simulation cannot show that tracking works on this patient: that "
            "takes real frames."
        )
    if tracker.is_upper_bound:
        return Conclusion.UNDECIDED, f"{explanation} The figure for tracking is an upper bound."
    return Conclusion.EQUAL if is_equal else Conclusion.TRACKING_LARGER, explanation


def _describe_equal_pairs(strategies: Mapping[str, StrategyMargins]) -> str:
    pairs = [
        f"{_NAMES[first]} and {_NAMES[second]}"
        for first, second in combinations(strategies, 2)
        if strategies[first].overlaps(strategies[second])
    ]
    if not pairs:
        return "No two intervals overlap."
    return f"These are equal, since their intervals overlap: {'; '.join(pairs)}."
