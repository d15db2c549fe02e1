"""The chart of one lesion's superior position around the frame that is shown."""

import numpy as np

from TumorForecastLib.core import colours
from TumorForecastLib.core.forecast import HORIZONS_S
from TumorForecastLib.core.volume import Array
from TumorForecastLib.scene.nodes import NodeRegistry
from TumorForecastLib.scene.playback import Track
from TumorForecastLib.scene.plots import Chart, SeriesStyle, compute_axis_range

HISTORY_S = 12.0
_STYLES = (
    SeriesStyle("Truth", colours.TRUTH, is_dashed=True),
    SeriesStyle("Tracked", colours.BASELINE),
    SeriesStyle("Forecast", colours.FORECAST, has_markers=True),
)


class PositionChart(Chart):
    def __init__(self, nodes: NodeRegistry, role: str, title: str) -> None:
        super().__init__(nodes, role, title, ("Time (s)", "Superior (mm)"), _STYLES)

    def draw_track(self, track: Track, time_s: Array, positions_mm: Array) -> None:
        """Plot the frames at `time_s` (n,), which end with the current one.

        `positions_mm` (n, horizons, 3) is NaN where the lesion is lost.
        """
        now_s = time_s[-1]
        time_range_s = (now_s - HISTORY_S, now_s + HORIZONS_S[-1])
        truth_times_s = np.linspace(*time_range_s, 131)
        series = (
            (truth_times_s, track.sample_truth_mm(truth_times_s)),
            (time_s, positions_mm[:, 0]),
            (now_s + HORIZONS_S, positions_mm[-1]),
        )
        # The planned trajectory is always in range, which keeps the axis steady.
        superior_mm = [track.trajectory_mm[:, 2] - track.centre_mm[2]]
        for index, (series_s, path_mm) in enumerate(series):
            superior_mm.append(path_mm[:, 2] - track.centre_mm[2])
            self.set_points(index, series_s, superior_mm[-1])
        self.set_axis_ranges(time_range_s, compute_axis_range(np.concatenate(superior_mm)))
