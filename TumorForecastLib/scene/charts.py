"""The charts of the angle rankings and of the training loss."""

from collections.abc import Mapping, Sequence

import numpy as np

from TumorForecastLib.core import colours
from TumorForecastLib.scene.nodes import NodeRegistry
from TumorForecastLib.scene.plots import Chart, SeriesStyle, compute_axis_range

_ANGLES_ROLE = "trajectory/angles"
_LOSS_ROLE = "trajectory/loss"
_LOSS_STYLES = (
    SeriesStyle("First stage", colours.BASELINE),
    SeriesStyle("Second stage", colours.FORECAST, is_dashed=True),
)


def show_angle_chart(nodes: NodeRegistry, ranking: Sequence[Mapping[str, float]]) -> None:
    """Plot the tracking error in the rows of `angles` against the kV source's angle."""
    columns = {"p95_mm": "95th percentile", "mean_mm": "Mean"}
    axis_titles = ("kV source angle, not the gantry's (degrees)", "Error (mm)")
    _show_ranking(nodes, "Tracking error", axis_titles, ranking, "angle_deg", columns)


def show_proton_chart(nodes: NodeRegistry, ranking: Sequence[Mapping[str, float]]) -> None:
    """Plot the change in depth in the rows of `protons` against the gantry's angle."""
    columns = {"fixed_p95_mm": "Fixed beam", "following_p95_mm": "Following the tumour"}
    axis_titles = ("Gantry angle (degrees)", "95th percentile (mm)")
    title = "Change in water-equivalent depth (geometry, not dose)"
    _show_ranking(nodes, title, axis_titles, ranking, "gantry_angle_deg", columns)


def _show_ranking(
    nodes: NodeRegistry,
    title: str,
    axis_titles: tuple[str, str],
    ranking: Sequence[Mapping[str, float]],
    angle_key: str,
    columns: Mapping[str, str],
) -> None:
    """Plot two `columns`, which map a row's key to a series name. None leaves a gap."""
    first_name, second_name = columns.values()
    styles = (
        SeriesStyle(first_name, colours.BASELINE, has_markers=True),
        SeriesStyle(second_name, colours.FORECAST, is_dashed=True),
    )
    chart = Chart(nodes, _ANGLES_ROLE, title, axis_titles, styles)
    rows = sorted(ranking, key=lambda row: row[angle_key])
    angles_deg = [row[angle_key] for row in rows]
    values = np.array([[row[key] for row in rows] for key in columns], float)
    for index, series_values in enumerate(values):
        chart.set_points(index, angles_deg, series_values)
    chart.set_axis_ranges(compute_axis_range(angles_deg), compute_axis_range(values))
    chart.show(switch_layout=True)


class LossChart:
    """One series for each stage of a training run. The first point creates the nodes."""

    def __init__(self, nodes: NodeRegistry) -> None:
        self._nodes = nodes
        self._chart: Chart | None = None
        self._points_by_stage: dict[str, list[tuple[float, float]]] = {}

    def add_point(self, stage: str, completed_fraction: float, loss: float) -> None:
        if self._chart is None:
            self._chart = Chart(
                self._nodes, _LOSS_ROLE, "Training loss", ("Progress (%)", "Loss"), _LOSS_STYLES
            )
            self._chart.show(switch_layout=True)
        points = self._points_by_stage.setdefault(stage, [])
        points.append((100 * completed_fraction, loss))
        index = list(self._points_by_stage).index(stage)
        self._chart.rename_series(index, stage)
        self._chart.set_points(index, *zip(*points, strict=True))
        losses = [value for series in self._points_by_stage.values() for _, value in series]
        self._chart.set_axis_ranges((0, 100), compute_axis_range(losses))
