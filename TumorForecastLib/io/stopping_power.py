"""Tables from CT number to proton stopping power relative to water."""

from pathlib import Path

import numpy as np

from TumorForecastLib.core.errors import InputError
from TumorForecastLib.core.planning import StoppingPowerChoice
from TumorForecastLib.core.volume import Array
from TumorForecastLib.io.tables import read_table

GENERIC_TABLE = ((-1000.0, 0.001), (0.0, 1.0), (100.0, 1.09), (1500.0, 1.85), (3000.0, 2.6))
"""A typical curve, calibrated to no scanner."""
_MAX_ROW_COUNT = 10_000
_WATER_RANGE = (0.9, 1.1)
_MAX_AIR_STOPPING_POWER = 0.1


def read_stopping_power(choice: StoppingPowerChoice) -> Array:
    """Return rows (n, 2) of increasing HU and relative stopping power."""
    if choice is None or choice == "default":
        return np.array(GENERIC_TABLE)
    if isinstance(choice, str | Path):
        table = read_table(Path(choice))
        columns = np.flatnonzero(np.isfinite(table.values).any(0))
        return _validate_rows(table.get_columns(*columns), table.path.name)
    try:
        rows = np.array(choice, float)
    except (TypeError, ValueError):
        rows = np.empty((0, 0))
    return _validate_rows(rows, "`stopping_power`")


def _validate_rows(rows: Array, subject: str) -> Array:
    if (
        rows.shape[1:] != (2,)
        or not 2 <= len(rows) <= _MAX_ROW_COUNT
        or not np.isfinite(rows).all()
    ):
        raise InputError(
            f"{subject} is not a stopping-power table. Expected 2 to {_MAX_ROW_COUNT:,} rows of two "
            "numbers: HU, and the stopping power relative to water."
        )
    # Only the HU column has negative values, so either order is unambiguous.
    if rows[:, 1].min() < 0 <= rows[:, 0].min():
        rows = rows[:, ::-1]
    rows = np.unique(rows, axis=0)
    hu, stopping_power = rows.T
    if not np.diff(hu).all():
        raise InputError(
            f"{subject} has two stopping powers for {hu[np.diff(hu).argmin()]:g} HU. Expected one."
        )
    air, water = np.interp([-1000, 0], hu, stopping_power)
    is_plausible = air < _MAX_AIR_STOPPING_POWER and _WATER_RANGE[0] < water < _WATER_RANGE[1]
    if not is_plausible or stopping_power.min() < 0 or hu[-1] <= 0:
        raise InputError(
            f"{subject} covers {hu[0]:g} to {hu[-1]:g} HU, and gives {air:.3g} at -1000 HU and "
            f"{water:.3g} at 0 HU. Expected stopping powers relative to water, from air to bone: "
            "about 0 and 1 there, and none negative."
        )
    return rows
