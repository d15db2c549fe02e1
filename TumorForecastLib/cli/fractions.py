"""The commands `fraction`, `course` and `locate`."""

import math
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from typing import TYPE_CHECKING

import msgspec

from TumorForecastLib.cli import options
from TumorForecastLib.cli.text import format_table
from TumorForecastLib.core.fraction import (
    DEFAULT_COURSE_TOLERANCE_MM,
    DEFAULT_MARGIN_MM,
    CourseLesion,
    FractionSummary,
    LesionLocation,
    LesionSummary,
    Review,
)
from TumorForecastLib.reporting import fraction_summaries as summaries
from TumorForecastLib.reporting.fraction_summaries import format_vector
from TumorForecastLib.storage import fractions
from TumorForecastLib.storage.case_directory import CaseDirectory

if TYPE_CHECKING:
    from TumorForecastLib.cli.output import Output


def _parse_numbers(text: str) -> list[float]:
    try:
        return [float(part) for part in text.split(",")]
    except ValueError:
        raise ArgumentTypeError(f"'{text}' is not a list of numbers with commas") from None


def add_fraction_arguments(parser: ArgumentParser) -> None:
    options.add_recording_options(parser, "+")
    parser.add_argument("--name", required=True, help="the record's name, which must be new")
    options.add_checkpoint_option(parser, "(default: the case's network)")
    group = parser.add_argument_group(f"the PTV (default: the ITV plus {DEFAULT_MARGIN_MM:g} mm)")
    group.add_argument(
        "--ptv",
        action="append",
        default=[],
        metavar="FILE|NAME",
        help="a mask, an RTSTRUCT or SEG file, or a structure's name; repeat it for several lesions",
    )
    group.add_argument(
        "--ptv-name",
        action="append",
        default=[],
        metavar="NAME",
        help="the structure within the file",
    )
    group.add_argument(
        "--margin",
        type=_parse_numbers,
        metavar="MM|LR,AP,SI",
        help="expand the GTV at its planned position by this",
    )
    parser.add_argument(
        "--planned-period", type=float, metavar="S", help="the breathing period in the 4DCT"
    )
    group = parser.add_argument_group("commissioning")
    group.add_argument("--truth", metavar="FILE", help="a motion phantom's path, on any clock")
    group.add_argument(
        "--truth-tolerance",
        type=_parse_numbers,
        default=Review.truth_tolerance_mm,
        metavar="MEAN,SD,P95",
        help="in mm on each axis (default: {:g},{:g},{:g})".format(*Review.truth_tolerance_mm),
    )
    parser.add_argument("--json", action="store_true", help="print JSON")


def add_course_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--tolerance",
        type=float,
        metavar="MM",
        help=f"on a fraction's shift in 3D (default: the last one, or {DEFAULT_COURSE_TOLERANCE_MM:g})",
    )
    parser.add_argument("--json", action="store_true", help="print JSON")


def add_locate_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("images", nargs="+", metavar="IMAGE", help="one image for each view")
    options.add_checkpoint_option(
        parser, "(default: the case's network if it is for these views, or else the starter)"
    )
    parser.add_argument(
        "--line-integrals", action="store_true", help="the images are not counts: air is dark"
    )
    parser.add_argument("--json", action="store_true", help="print JSON")


def run_fraction(arguments: Namespace, output: "Output") -> None:
    settings = Review(
        arguments.ptv,
        arguments.ptv_name,
        arguments.margin,
        arguments.planned_period,
        arguments.truth_tolerance,
    )
    case = options.open_case(arguments, output)
    fraction = case.fraction(
        arguments.frames,
        arguments.name,
        settings,
        arguments.checkpoint,
        arguments.line_integrals,
        arguments.times,
        arguments.frame_rate,
        arguments.geometry,
        arguments.truth,
    )
    lines = [_format_lesion(fraction, lesion) for lesion in fraction.lesions]
    lines += [f"Note: {note}" for note in summaries.list_notes(fraction)]
    lines.append(f"Report: {fractions.read_fraction(case.folder, fraction.name).report_path}")
    _write_result(arguments, output, lines, fraction)


def run_course(arguments: Namespace, output: "Output") -> None:
    case = options.open_case(arguments, output)
    course = case.course(arguments.tolerance)
    lines = [_format_course_lesion(lesion, course.tolerance_mm) for lesion in course.lesions]
    lines.append(f"Report: {case.folder / fractions.COURSE_REPORT}")
    _write_result(arguments, output, lines, course)


def run_locate(arguments: Namespace, output: "Output") -> None:
    case = options.open_case(arguments, output)
    locations = case.locate(arguments.images, arguments.checkpoint, arguments.line_integrals)
    _write_result(arguments, output, list(map(_format_location, locations)), {"lesions": locations})


def format_report_paths(case: CaseDirectory) -> list[str]:
    return [
        f"Fraction '{item.name}': {item.report_path}" for item in fractions.list_fractions(case)
    ]


def _write_result(arguments: Namespace, output: "Output", lines: list[str], result: object) -> None:
    data = msgspec.to_builtins(result)
    if arguments.json:
        output.write_json(data)
    else:
        output.write_result("\n".join(lines), data)


def _format_lesion(fraction: FractionSummary, lesion: LesionSummary) -> str:
    lines = [
        f"{lesion.name}: {' '.join(summaries.format_conclusion(fraction, lesion))}",
        f"  Amplitude (LR / AP / SI mm): {format_vector(lesion.amplitude_mm)}",
        f"  Drift (mm/min): {format_vector(lesion.drift_mm_per_min, sign='+')}",
        f"  Margin on the GTV for 95 % (mm): {format_vector(lesion.coverage.margin_mm)}",
    ]
    if fraction.is_breath_hold:
        lines.append(f"  Breath-holds: {len(lesion.holds)}")
    if (result := lesion.commissioning) is not None:
        lines.append(f"  {' '.join(summaries.format_commissioning(result))}")
        statistics = {"Mean": result.mean_mm, "SD": result.sd_mm, "95th percentile": result.p95_mm}
        lines += [
            f"  {title} of the error (mm): {format_vector(values, 2)}, tolerance {limit_mm:g}"
            for (title, values), limit_mm in zip(
                statistics.items(), result.tolerance_mm, strict=True
            )
        ]
    return "\n".join(lines)


def _format_course_lesion(lesion: CourseLesion, tolerance_mm: float) -> str:
    rows = [
        [
            row.name,
            format_vector(row.shift_mm, sign="+"),
            format_vector(row.amplitude_mm),
            f"{row.inside_percent:.1f}",
        ]
        for row in lesion.fractions
    ]
    header = ["Fraction", "Shift (LR / AP / SI mm)", "Amplitude (mm)", "Inside PTV (%)"]
    lines = [
        f"{lesion.name}: {' '.join(summaries.format_course_conclusion(lesion, tolerance_mm))}",
        format_table([header, *rows]),
        f"Random error (mm): {format_vector(lesion.random_error_mm)}",
    ]
    return "\n".join([*lines, *(f"Note: {note}" for note in lesion.notes)])


def _format_location(location: LesionLocation) -> str:
    if location.shift_mm is None:
        return f"{location.name}: {location.status} ({location.reason})."
    text = (
        f"{location.name}: at LPS {format_vector(location.position_mm)} mm, "
        f"{math.hypot(*location.shift_mm):.1f} mm from the plan: "
        f"{summaries.format_shift(location.shift_mm)}."
    )
    if location.unobserved_axis:
        text += f"\nNote: {summaries.format_depth_note(location.unobserved_axis)}"
    return text
