"""Reading a motion phantom's path, and assigning it to the lesions."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from TumorForecastLib.core.errors import InputError
from TumorForecastLib.core.volume import Array
from TumorForecastLib.evaluation.fractions.commissioning import PhantomTruth
from TumorForecastLib.io.traces import read_trace, read_tumour_path
from TumorForecastLib.motion.lesion import Lesion

_MAX_DISTANCE_MM = 50.0


def read_phantom_truths(lesions: Sequence[Lesion], path: Path) -> list[PhantomTruth | None]:
    """Return each lesion's truth.

    LPS positions belong to the nearest lesion. A path that is nearer to zero than to any lesion is
    a displacement of the whole phantom from its planned position.
    """
    time_s, positions_mm = _read_path(path)
    median_mm = np.median(positions_mm, axis=0)
    centres_mm = np.array([*(lesion.centroid_mm for lesion in lesions), np.zeros(3)])
    distances_mm = np.linalg.norm(centres_mm - median_mm, axis=1)
    nearest = int(distances_mm.argmin())
    if distances_mm[nearest] > _MAX_DISTANCE_MM:
        raise InputError(
            f"The positions in {path.name} are around {median_mm.round(1).tolist()}, but the GTV is "
            f"at {centres_mm[0].round(1).tolist()}. Expected LPS millimetres of the planning CT, or "
            "displacements from the planned position."
        )
    truth = PhantomTruth(time_s, positions_mm - centres_mm[nearest], nearest == len(lesions))
    return [
        truth if truth.is_relative or index == nearest else None for index in range(len(lesions))
    ]


def _read_path(path: Path) -> tuple[Array, Array]:
    """Read a table of positions, or else the file that drove a robot or a HexaMotion."""
    try:
        return read_tumour_path(path)
    except InputError as table_error:
        try:
            trace = read_trace(path)
        except InputError:
            raise table_error from None
        if trace.tumour_mm is None:
            raise
        return trace.time_s, trace.tumour_mm
