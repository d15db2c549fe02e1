"""The sentences that state a fraction's and a course's results, in a report or a terminal."""

import math
from collections.abc import Sequence

from TumorForecastLib.core.fraction import (
    COVERAGE_GOAL_PERCENT,
    MAX_LOST_PERCENT,
    TRACKING_ERROR_MM,
    Commissioning,
    CourseLesion,
    FractionSummary,
    LesionSummary,
)

_DIRECTIONS = (("left", "right"), ("posterior", "anterior"), ("superior", "inferior"))
_BEAM_NOTES = {
    "unrecorded": "The frames have no beam state (column beam_on), so all of them count as beam-on.",
    "off": "The beam is off in every frame, so the coverage is of all the imaged time.",
}


def format_vector(values: Sequence[float] | None, digits: int = 1, sign: str = "") -> str:
    if values is None:
        return "not measured"
    return " / ".join(f"{round(value, digits) + 0.0:{sign}.{digits}f}" for value in values)


def format_shift(shift_mm: Sequence[float]) -> str:
    """Return an LPS vector in words: "1.0 mm left, 0.2 mm anterior and 3.1 mm inferior"."""
    parts = [
        f"{abs(value):.1f} mm {names[round(value, 1) < 0]}"
        for value, names in zip(shift_mm, _DIRECTIONS, strict=True)
    ]
    return "{}, {} and {}".format(*parts)


def format_depth_note(axis: Sequence[float]) -> str:
    names = [name for name, value in zip(("LR", "AP", "SI"), axis, strict=True) if abs(value) > 0.3]
    return (
        f"One view does not observe a shift along its rays ({' and '.join(names)}), so these results "
        "leave it out."
    )


def format_conclusion(fraction: FractionSummary, lesion: LesionSummary) -> tuple[str, str]:
    """Return the answer to whether the margin held, and its evidence."""
    coverage = lesion.coverage
    if coverage.inside_percent >= COVERAGE_GOAL_PERCENT:
        answer = "The margin held" + ", as far as one view shows" * bool(lesion.unobserved_axis)
    elif coverage.outside_percent > MAX_LOST_PERCENT:
        answer = "The margin did not hold"
    else:
        answer = "Too much time is lost to tell whether the margin held"
    time_name = "beam-on" if fraction.beam_record == "recorded" else "imaged"
    evidence = (
        f"The GTV was inside the PTV ({lesion.ptv}) for {coverage.inside_percent:.1f} % of the "
        f"{fraction.beam_on_s:.0f} s of {time_name} time, outside for "
        f"{coverage.outside_percent:.1f} % and lost for {coverage.lost_percent:.1f} %."
    )
    if (
        min_percent := coverage.min_inside_percent
    ) is not None and min_percent < coverage.inside_percent - 1:
        evidence += f" With a tracking error of {TRACKING_ERROR_MM:g} mm, inside could be {min_percent:.0f} %."
    if (shift_mm := lesion.beam_on_shift_mm) is not None:
        evidence += (
            f" Its mean position then was {math.hypot(*shift_mm):.1f} mm from the plan: "
            f"{format_shift(shift_mm)}."
        )
    return f"{answer}.", evidence


def format_commissioning(result: Commissioning) -> tuple[str, str]:
    """Return the verdict, and how the truth was aligned."""
    text = (
        f"{result.frame_count} frames were compared with the truth, and {result.lost_percent:.1f} % "
        f"were lost (limit {MAX_LOST_PERCENT:g} %). The truth's clock less the frames' is "
        f"{result.clock_offset_s:+.3f} s."
    )
    if result.is_offset_ambiguous:
        text += " The truth repeats, so other offsets fit as well."
    if result.is_relative:
        text += " The truth was read as a displacement from the planned position."
    return f"Commissioning: {'PASS' if result.passed else 'FAIL'}.", text


def list_notes(fraction: FractionSummary) -> list[str]:
    """Return the limits of the results, which follow from the summary."""
    notes = [_BEAM_NOTES[fraction.beam_record]] if fraction.beam_record in _BEAM_NOTES else []
    for lesion in fraction.lesions:
        if lesion.unobserved_axis:
            notes.append(format_depth_note(lesion.unobserved_axis))
        if sum(lesion.lost_s_by_reason.values()) > fraction.imaged_s / 2:
            notes.append(
                f"'{lesion.name}' is lost for most of the time. Check that the frames are of this "
                "patient and imager, and that the lesion is on the panel."
            )
    return list(dict.fromkeys(notes))


def format_course_conclusion(lesion: CourseLesion, tolerance_mm: float) -> tuple[str, str]:
    """Return which fractions are past the tolerance, and the other findings."""
    rows = lesion.fractions
    past = [row.name for row in rows if row.is_past_tolerance]
    answer = f"{len(past)} of {len(rows)} fractions past the tolerance of {tolerance_mm:g} mm"
    sentences = []
    if lesion.systematic_error_mm:
        sentences.append(f"The systematic error is {format_shift(lesion.systematic_error_mm)}.")
    if unknown := [row.name for row in rows if row.shift_mm is None]:
        sentences.append(f"The shift is unknown in: {', '.join(unknown)}.")
    if short := [row.name for row in rows if row.inside_percent < COVERAGE_GOAL_PERCENT]:
        sentences.append(
            f"The GTV was seen inside the PTV for under {COVERAGE_GOAL_PERCENT:g} % of the time in: "
            f"{', '.join(short)}."
        )
    return f"{answer}: {', '.join(past)}." if past else f"{answer}.", " ".join(sentences)
