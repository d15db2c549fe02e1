"""The phases of a breath-hold case: its one CT, and that CT under an assumed residual motion."""

from collections.abc import Sequence

from TumorForecastLib.core.phases import Phase

HOLD_LABEL = "hold"
LEVELS = {HOLD_LABEL: 0.0, "deeper": 0.5, "shallower": -0.5}
"""The breathing level of each phase, by label. The labels are stored."""


def is_breath_hold(phases: Sequence[Phase]) -> bool:
    return phases[0].label == HOLD_LABEL


def create_hold_phases(series_uid: str, frame_of_reference_uid: str) -> list[Phase]:
    """Return the phases of the CT with these UIDs. Only the first one is that series."""
    return [
        Phase(
            label,
            round(100 * index / len(LEVELS), 1),
            1 / len(LEVELS),
            "" if index else series_uid,
            frame_of_reference_uid,
        )
        for index, label in enumerate(LEVELS)
    ]
