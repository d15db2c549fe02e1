"""The table given as `times`: each frame's time, and optionally its angle, beam state and couch shift."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from TumorForecastLib.core.errors import InputError
from TumorForecastLib.core.volume import Array
from TumorForecastLib.geometry.imager import Imager
from TumorForecastLib.geometry.reported import ANGLE_TOLERANCE_DEG
from TumorForecastLib.io.projections.stack import FrameStack
from TumorForecastLib.io.tables import Table, read_table
from TumorForecastLib.io.time_columns import read_times_s


@dataclass(frozen=True, eq=False)
class FrameTable:
    path: Path
    time_s: Array
    source_angles_deg: Array | None
    beam_states: Array | None
    couch_shifts_mm: Array | None
    """LPS, (frames, 3)."""

    def drop_constant_angles(self) -> "FrameTable":
        return (
            self if _is_rotating(self.source_angles_deg) else replace(self, source_angles_deg=None)
        )

    def apply_rows(self, stack: FrameStack, first_row: int = 0) -> FrameStack:
        """Return `stack` with the values of the rows from `first_row` on, except their times."""
        rows = slice(first_row, first_row + stack.frame_count)
        if self.beam_states is not None:
            stack = replace(stack, beam_states=self.beam_states[rows])
        if self.couch_shifts_mm is not None:
            stack = replace(stack, couch_shifts_mm=self.couch_shifts_mm[rows])
        if self.source_angles_deg is None:
            return stack
        geometries = [
            replace(
                stack.get_geometry(index),
                source_angle_deg=angle_deg,
                gantry_angle_deg=None,
                primary_angle_deg=None,
            )
            for index, angle_deg in enumerate(self.source_angles_deg[rows].tolist())
        ]
        conventions = dict.fromkeys(
            replace(item, angle_description="", source_offset_deg=0.0) for item in stack.conventions
        )
        return replace(stack, geometries=tuple(geometries), conventions=tuple(conventions))


def read_frame_table(path: Path, imager: Imager) -> FrameTable:
    table = read_table(path)
    couch_columns = [
        _find_column(table, f"couch_{axis}_mm", f"couch_shift_{axis}_mm") for axis in "xyz"
    ]
    couch_shifts_mm = None
    if any(column is not None for column in couch_columns):
        zeros = np.zeros(len(table.values))
        couch_shifts_mm = np.column_stack(
            [zeros if column is None else column for column in couch_columns]
        )
    return FrameTable(
        path,
        read_times_s(table),
        _read_source_angles_deg(table, imager),
        _find_column(table, "beam_on", "is_beam_on"),
        couch_shifts_mm,
    )


def _is_rotating(angles_deg: Array | None) -> bool:
    return (
        angles_deg is not None and np.ptp(np.unwrap(angles_deg, period=360)) > ANGLE_TOLERANCE_DEG
    )


def _find_column(table: Table, *names: str) -> Array | None:
    """Return the first column with one of `names`, (rows,), which must have no missing value."""
    index = next((index for index, name in enumerate(table.names) if name in names), None)
    if index is None:
        return None
    values = table.get_columns(index)[:, 0]
    if not np.isfinite(values).all():
        line_number = table.line_numbers[np.argmin(np.isfinite(values))]
        raise InputError(
            f"Line {line_number} of {table.path.name} has no {table.names[index]}. Expected a number."
        )
    return values


def _read_source_angles_deg(table: Table, imager: Imager) -> Array | None:
    source_angles_deg = _find_column(table, "source_angle_deg", "kv_source_angle_deg")
    if source_angles_deg is not None:
        return source_angles_deg
    gantry_angles_deg = _find_column(table, "gantry_angle_deg")
    if gantry_angles_deg is None:
        return None
    if imager.rotating_view is None:
        # Only a rotation matters to a fixed imager, and that does not depend on the offset.
        return gantry_angles_deg if _is_rotating(gantry_angles_deg) else None
    if imager.rotating_view.source_minus_gantry_deg is None:
        raise InputError(
            f"{table.path.name} has gantry_angle_deg, but the imager does not say where its kV source "
            "is. Give source_angle_deg: the gantry angle - 90 on a TrueBeam, and + 90 on an Elekta."
        )
    return gantry_angles_deg + imager.rotating_view.source_minus_gantry_deg
