"""Figures of forecasts and their errors."""

import math

import numpy as np
from matplotlib.figure import Figure

from TumorForecastLib.core import colours
from TumorForecastLib.core.forecast import HORIZONS_S
from TumorForecastLib.core.metrics import Excerpt, ScenarioMetrics, StressResult
from TumorForecastLib.evaluation.metrics import TOLERANCE_MM
from TumorForecastLib.reporting.figures import AXIS_NAMES, add_legend, create_panels
from TumorForecastLib.reporting.summaries import get_method_titles

_METHOD_STYLES = {
    "network": (colours.FORECAST, "o-"),
    "network_alone": (colours.TRUTH, "x-"),
    "template_ridge": (colours.BASELINE, "s--"),
    "last_position": (colours.GTV, "^-."),
    "no_motion": (colours.NEUTRAL, ":"),
}
_STRESS_LABELS = {
    "shift_mm": "Baseline shift (mm)",
    "amplitude": "Amplitude (x planned)",
    "period_s": "Breathing period (s)",
    "photons_per_mm2": "Photons per mm\u00b2",
}
_MIN_AXIS_RANGE_MM = 4
_MAX_COLUMN_COUNT = 5


def plot_forecast(excerpt: Excerpt, horizon_index: int) -> Figure:
    """Plot the forecast at `HORIZONS_S[horizon_index]` and the truth, one panel for each axis."""
    horizon_s = HORIZONS_S[horizon_index]
    time_s = np.array(excerpt["time_s"]) + horizon_s
    truth_mm = np.array(excerpt["truth_mm"])[:, horizon_index]
    forecast_mm = np.array(excerpt["network_mm"])[:, horizon_index]
    figure, panels = create_panels(3, 1, 4.0, sharex=True, height_ratios=(1, 1, 2))
    for axis, (axes,) in enumerate(panels):
        axes.plot(time_s, truth_mm[:, axis], color=colours.TRUTH, linewidth=2, label="Truth")
        axes.plot(
            time_s,
            forecast_mm[:, axis],
            "o--",
            color=colours.FORECAST,
            markersize=3,
            linewidth=1,
            label=f"Forecast made {horizon_s:g} s earlier",
        )
        low_mm, high_mm = axes.get_ylim()
        padding_mm = max(_MIN_AXIS_RANGE_MM - (high_mm - low_mm), 0) / 2
        axes.set(
            ylabel=f"{AXIS_NAMES[axis]} (mm)", ylim=(low_mm - padding_mm, high_mm + padding_mm)
        )
    axes.set_xlabel("Time (s)")
    add_legend(figure, axes)
    return figure


def plot_horizon_errors(scenarios: dict[str, ScenarioMetrics], has_one_view: bool = True) -> Figure:
    """Plot each method's mean in-plane error against the horizon, one panel for each scenario."""
    row_count = math.ceil(len(scenarios) / _MAX_COLUMN_COUNT)
    column_count = math.ceil(len(scenarios) / row_count)
    figure, panels = create_panels(row_count, column_count, 0.3 + 2.5 * row_count, sharey=True)
    titles = get_method_titles(scenarios.values())
    for axes, (name, scenario) in zip(panels.flat, scenarios.items(), strict=False):
        for method, title in titles.items():
            if method in scenario["methods"]:
                colour, style = _METHOD_STYLES[method]
                errors_mm = scenario["methods"][method]["in_plane_by_horizon_mm"]
                axes.plot(HORIZONS_S, errors_mm, style, color=colour, markersize=3.5, label=title)
        axes.set(title=name, xlabel="Horizon (s)")
        axes.grid(axis="y", alpha=0.3)
    for axes in panels.flat[len(scenarios) :]:
        axes.set_axis_off()
    for axes in panels[:, 0]:
        axes.set(ylabel=f"Mean error in {'plane' if has_one_view else '3D'} (mm)", ylim=(0, None))
    add_legend(figure, panels[0, 0])
    return figure


def plot_stress_tests(stress: dict[str, list[StressResult]]) -> Figure:
    """Plot the in-plane ADE against each stressed parameter, with any lost percentage."""
    figure, (panels,) = create_panels(1, len(stress), 2.6, sharey=True)
    for axes, (parameter, results) in zip(panels, stress.items(), strict=True):
        labels = [f"{result['value']:g}" for result in results]
        ades_mm = [result["ade_in_plane_mm"] for result in results]
        axes.plot(labels, ades_mm, "o-", color=colours.FORECAST, label="ADE")
        axes.axhline(TOLERANCE_MM, color=colours.NEUTRAL, linestyle=":", label="2 mm")
        for label, ade_mm, result in zip(labels, ades_mm, results, strict=True):
            if result["lost_percent"] >= 1:
                axes.annotate(
                    f"{result['lost_percent']:.0f} % lost",
                    (label, ade_mm),
                    (0, 7),
                    textcoords="offset points",
                    ha="center",
                    fontsize=7,
                )
        axes.set_xlabel(_STRESS_LABELS[parameter])
    panels[0].set(ylabel="mm", ylim=(0, None))
    add_legend(figure, panels[0])
    return figure
