"""The options and the tables of `report`, `angles` and `protons`."""

from argparse import ArgumentParser, Namespace
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from TumorForecastLib.cli.text import format_table
from TumorForecastLib.core.planning import PLANNING_FIELDS, PLANNING_OPTIONS, Planning
from TumorForecastLib.core.settings import DEFAULT_LATENCY_S
from TumorForecastLib.storage.case_directory import CaseDirectory
from TumorForecastLib.storage.planning import read_planning


def add_planning_options(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("report (an option that is left out keeps the case's value)")
    group.add_argument(
        "--latency",
        type=float,
        metavar="S",
        help=f"the delay from a frame to the beam's response (default: {DEFAULT_LATENCY_S})",
    )
    for name, field in PLANNING_FIELDS.items():
        default = getattr(Planning, name)
        group.add_argument(
            f"--{field.option.replace('_', '-')}",
            type=type(default),
            metavar=field.unit.replace("%", "percent").upper() or "N",
            help=f"{field.title} (default: {default:g})",
        )
    group.add_argument("--label", metavar="TEXT", help="printed on every page")
    add_stopping_power_option(group)


def add_stopping_power_option(parser: Any) -> None:
    parser.add_argument(
        "--stopping-power",
        metavar="TABLE",
        help="rows of HU and relative proton stopping power, or 'default' for the generic table",
    )


def parse_planning(arguments: Namespace, case: CaseDirectory) -> Planning:
    """Return the case's stored settings, changed by the options that were given."""
    values = {name: getattr(arguments, option) for name, option in PLANNING_OPTIONS.items()}
    given = {name: value for name, value in values.items() if value is not None}
    return replace(read_planning(case)[1], **given)


def format_angles(rows: Sequence[Mapping[str, Any]]) -> str:
    columns = {
        "angle_deg": ("Source angle", "g"),
        "gantry_angle_deg": ("Gantry angle", "g"),
        "mean_mm": ("Mean error (mm)", ".2f"),
        "p95_mm": ("95th percentile", ".2f"),
        "lost_percent": ("Lost (%)", ".0f"),
        "unseen_motion_mm": ("Motion along the rays (mm)", ".1f"),
    }
    if rows[0]["gantry_angle_deg"] is None:
        del columns["gantry_angle_deg"]
    avoided = sorted(row["angle_deg"] for row in rows if row["is_avoided"])
    return (
        f"{_format_rows(rows, columns)}\n"
        f"Source angles to avoid: {', '.join(f'{angle:g}' for angle in avoided) or 'none'}.\n"
        "The error is the present position's: in 3D for an evaluated rotating imager, and otherwise "
        "in plane.\nThe kV source's angle for a head-first supine patient is 0 when anterior, and "
        "90 on the left."
    )


def format_proton_angles(rows: Sequence[Mapping[str, Any]]) -> str:
    columns = {
        "gantry_angle_deg": ("Gantry angle", "g"),
        "fixed_mean_mm": ("Fixed beam: mean", ".1f"),
        "fixed_p95_mm": ("95th percentile", ".1f"),
        "following_mean_mm": ("Following: mean", ".1f"),
        "following_p95_mm": ("95th percentile", ".1f"),
        "depth_mm": ("Depth", ".0f"),
    }
    return (
        f"{_format_rows(rows, columns)}\nThe change in water-equivalent depth (mm) to the GTV's "
        "distal edge over the breathing cycle. This is geometry, not dose."
    )


def _format_rows(rows: Sequence[Mapping[str, Any]], columns: Mapping[str, tuple[str, str]]) -> str:
    """`columns` has the heading and the number format of each key."""
    cells = [
        ["-" if row[key] is None else format(row[key], spec) for key, (_, spec) in columns.items()]
        for row in rows
    ]
    return format_table([[heading for heading, _ in columns.values()], *cells])
