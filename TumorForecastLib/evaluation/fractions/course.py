"""The summary of a course, from the summaries of its fractions."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from TumorForecastLib.core.fraction import (
    CourseFraction,
    CourseLesion,
    CourseSummary,
    FractionSummary,
    LesionSummary,
    Vector,
    to_vector,
)
from TumorForecastLib.core.volume import Array

_MIN_TREND_COUNT = 3
_SAME_CENTRE_MM = 1.0

type _Entry = tuple[FractionSummary, LesionSummary]


def summarise_course(fractions: Sequence[FractionSummary], tolerance_mm: float) -> CourseSummary:
    """Summarise `fractions`, which are in treatment order."""
    groups: dict[str, list[_Entry]] = defaultdict(list)
    # A renamed lesion keeps its planned centre, and its latest name stands for all its fractions.
    names: dict[tuple[str, Vector], str] = {}
    for fraction in fractions:
        names |= {
            (fraction.scan_id, item.planned_centre_mm): item.name for item in fraction.lesions
        }
    for fraction in fractions:
        for lesion in fraction.lesions:
            groups[names[fraction.scan_id, lesion.planned_centre_mm]].append((fraction, lesion))
    return CourseSummary(
        tolerance_mm, [_summarise_lesion(*group, tolerance_mm) for group in groups.items()]
    )


def _summarise_lesion(name: str, entries: Sequence[_Entry], tolerance_mm: float) -> CourseLesion:
    rows = [
        CourseFraction(
            fraction.name,
            lesion.beam_on_shift_mm,
            lesion.amplitude_mm,
            lesion.size_ratio,
            lesion.ptv,
            lesion.coverage.inside_percent,
            lesion.coverage.lost_percent,
            bool(np.linalg.norm(lesion.beam_on_shift_mm or 0) > tolerance_mm),
        )
        for fraction, lesion in entries
    ]
    shifts_mm = np.array([row.shift_mm for row in rows if row.shift_mm])
    shift_trend_mm = _fit_trend([row.shift_mm for row in rows])
    amplitude_trend_mm = _fit_trend([row.amplitude_mm for row in rows])
    size_trend = _fit_trend([row.size_ratio for row in rows])
    return CourseLesion(
        name,
        entries[-1][1].planned_amplitude_mm,
        rows,
        to_vector(shifts_mm.mean(0)) if len(shifts_mm) else None,
        to_vector(shifts_mm.std(0, ddof=1)) if len(shifts_mm) > 1 else None,
        None if shift_trend_mm is None else to_vector(shift_trend_mm),
        None if amplitude_trend_mm is None else to_vector(amplitude_trend_mm),
        None if size_trend is None else round(float(size_trend), 4),
        _list_notes(entries),
    )


def _fit_trend(values: Sequence[Vector | float | None]) -> Array | None:
    indices = [index for index, value in enumerate(values) if value is not None]
    if len(indices) < _MIN_TREND_COUNT:
        return None
    return np.polyfit(indices, np.array([values[index] for index in indices]), 1)[0]


def _list_notes(entries: Sequence[_Entry]) -> list[str]:
    notes = []
    centres_mm = np.array([lesion.planned_centre_mm for _, lesion in entries])
    has_several_scans = len({fraction.scan_id for fraction, _ in entries}) > 1
    if has_several_scans or np.ptp(centres_mm, axis=0).max() > _SAME_CENTRE_MM:
        notes.append(
            "The planning scan or the GTV changed during the course. Each shift and size is "
            "relative to the plan of its own fraction."
        )
    if any(lesion.unobserved_axis for _, lesion in entries):
        notes.append(
            "One fixed view does not observe a shift along its rays, so the errors along them are "
            "underestimated."
        )
    return notes
