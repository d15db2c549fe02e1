"""The time that each frame of a fraction stands for, and the state of the beam in it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from TumorForecastLib.core.forecast import MIN_PAUSE_S
from TumorForecastLib.core.fraction import BeamRecord
from TumorForecastLib.core.volume import Array

_GAP_INTERVAL_RATIO = 1.75
_INTERVAL_WINDOW = 5


@dataclass(frozen=True, eq=False)
class Timeline:
    """Each array has a value for each frame."""

    time_s: Array
    durations_s: Array
    missing_s: Array
    """The beam-on time after each frame in which frames are missing."""
    is_beam_on: Array
    beam_record: BeamRecord
    source_angles_deg: Array
    """NaN unless the imager rotates."""
    segments: list[slice]
    """The runs of frames without a pause."""

    @staticmethod
    def create(
        time_s: Array,
        beam_states: Sequence[bool | None],
        part_indices: Array,
        source_angles_deg: Array,
    ) -> "Timeline":
        """A frame whose beam state is None counts as on, unless others are recorded as on."""
        is_on = np.array([bool(state) for state in beam_states])
        is_unknown = np.array([state is None for state in beam_states])
        record: BeamRecord = (
            "recorded" if is_on.any() else "unrecorded" if is_unknown.any() else "off"
        )
        is_pause = (np.diff(time_s) > MIN_PAUSE_S) | (np.diff(part_indices) != 0)
        bounds = [0, *(np.flatnonzero(is_pause) + 1).tolist(), len(time_s)]
        segments = list(map(slice, bounds, bounds[1:]))
        durations_s, gaps_s = np.full(len(time_s), np.nan), np.zeros(len(time_s))
        for rows in segments:
            if len(intervals_s := np.diff(time_s[rows])):
                nominal_s = ndimage.median_filter(intervals_s, _INTERVAL_WINDOW, mode="mirror")
                is_gap = intervals_s > _GAP_INTERVAL_RATIO * nominal_s
                durations_s[rows] = [*np.where(is_gap, nominal_s, intervals_s), nominal_s[-1]]
                gaps_s[rows][:-1] = is_gap * (intervals_s - nominal_s)
        is_isolated = np.isnan(durations_s)
        durations_s[is_isolated] = 1 if is_isolated.all() else np.nanmedian(durations_s)
        is_beam_on = {"recorded": is_on, "unrecorded": is_unknown, "off": ~is_on}[record]
        missing_s = gaps_s * (is_on & np.roll(is_on, -1))
        return Timeline(
            time_s, durations_s, missing_s, is_beam_on, record, source_angles_deg, segments
        )

    @property
    def beam_on_s(self) -> float:
        return float(self.durations_s[self.is_beam_on].sum() + self.missing_s.sum())
