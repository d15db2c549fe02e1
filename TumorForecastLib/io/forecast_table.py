"""Forecast CSV files. With several lesions, the last column is each row's `lesion`."""

import csv
import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from TumorForecastLib.core.errors import InputError
from TumorForecastLib.core.forecast import HORIZONS_S, Forecast
from TumorForecastLib.core.volume import Array
from TumorForecastLib.io.tables import write_csv

_UPPER_TRIANGLE = np.triu_indices(3)
COLUMNS = (
    *("time_s", "horizon_s", "x_mm", "y_mm", "z_mm", "status"),
    *(f"cov_{'xyz'[row]}{'xyz'[column]}_mm2" for row, column in zip(*_UPPER_TRIANGLE, strict=True)),
    "reason",
)


def write_forecasts(forecasts: Mapping[str, Sequence[Forecast]], path: Path) -> None:
    """Write the forecasts of each lesion, by name, in the order of frame, lesion and horizon."""
    has_lesion_column = len(forecasts) > 1
    rows = (
        [*row, name] if has_lesion_column else row
        for frame_forecasts in zip(*forecasts.values(), strict=True)
        for name, forecast in zip(forecasts, frame_forecasts, strict=True)
        for row in _format_rows(forecast)
    )
    write_csv(path, (*COLUMNS, "lesion") if has_lesion_column else COLUMNS, rows)


def _format_rows(forecast: Forecast) -> Iterator[list[object]]:
    values = np.column_stack([forecast.positions_mm, forecast.covariances_mm2[:, *_UPPER_TRIANGLE]])
    for horizon_s, row in zip(HORIZONS_S.tolist(), values.tolist(), strict=True):
        cells = ["" if math.isnan(value) else value for value in row]
        yield [forecast.time_s, horizon_s, *cells[:3], forecast.status, *cells[3:], forecast.reason]


def read_forecasts(path: Path, lesion: str | None = None) -> list[Forecast]:
    """Read the forecasts of `lesion`, or of the first one, from a file of `write_forecasts`.

    A file of one lesion does not name it, so `lesion` is then ignored. The `reason` column may be
    absent.
    """
    with path.open(newline="", encoding="utf-8") as file:
        header, *rows = csv.reader(file)
    if header[-1] == "lesion":
        # `write_csv` escapes a name that a spreadsheet would evaluate with an apostrophe.
        names = [row[-1] for row in rows]
        name = names[0] if lesion is None else lesion if lesion in names else f"'{lesion}"
        rows = [row[:-1] for row in rows if row[-1] == name]
        if not rows:
            raise InputError(f"{path.name} has no forecasts of the lesion '{lesion}'.")
    cells = np.array(rows).reshape(-1, len(HORIZONS_S), len(rows[0]))
    positions_mm = _parse_numbers(cells[..., 2:5])
    covariances_mm2 = np.empty((*cells.shape[:2], 3, 3))
    upper_mm2 = _parse_numbers(cells[..., 6:12])
    covariances_mm2[..., *_UPPER_TRIANGLE] = upper_mm2
    covariances_mm2[..., *_UPPER_TRIANGLE[::-1]] = upper_mm2
    return [
        Forecast(float(row[0]), position_mm, str(row[5]), covariance_mm2, "".join(row[12:]))
        for row, position_mm, covariance_mm2 in zip(
            cells[:, 0], positions_mm, covariances_mm2, strict=True
        )
    ]


def _parse_numbers(cells: Array) -> Array:
    return np.where(cells == "", "nan", cells).astype(float)
