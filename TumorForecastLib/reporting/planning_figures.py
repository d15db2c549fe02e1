"""Figures of the strategies' volumes, and of the tracking error and proton range by angle."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from TumorForecastLib.core import colours
from TumorForecastLib.core.margins import STRATEGY_TITLES, LesionMargins
from TumorForecastLib.core.volume import Array
from TumorForecastLib.evaluation.angles import AngleProfile, get_arc_sector
from TumorForecastLib.evaluation.conclusion import MAX_LOST_PERCENT
from TumorForecastLib.evaluation.protons import ProtonAngle
from TumorForecastLib.reporting.figures import add_legend, create_panels


def plot_volumes(lesion: LesionMargins) -> Figure:
    """Plot each strategy's PTV and the lung inside it, with their intervals."""
    figure, ((ptv_axes, lung_axes),) = create_panels(1, 2, 1.7, sharey=True)
    for row, values in enumerate(lesion.strategies.values()):
        for axes, volume_ml, interval_ml in (
            (ptv_axes, values.ptv_ml, values.ptv_ci95_ml),
            (lung_axes, values.lung_ml, values.lung_ci95_ml),
        ):
            axes.plot(interval_ml, [row, row], "|-", color=colours.BASELINE)
            axes.plot(volume_ml, row, "o", color=colours.BASELINE, markersize=4)
    titles = [STRATEGY_TITLES[key] for key in lesion.strategies]
    ptv_axes.set_yticks(range(len(titles)), titles)
    ptv_axes.set(xlabel="PTV (mL)", ylim=(len(titles) - 0.5, -0.5))
    lung_axes.set_xlabel("Lung inside the PTV (mL)")
    for axes in (ptv_axes, lung_axes):
        axes.grid(axis="x", alpha=0.3)
    return figure


def plot_angle_errors(profile: AngleProfile, tolerance_mm: float) -> Figure:
    """Plot the error and the lost share over a turn, with the sectors to avoid and any arcs."""
    angles_deg, errors = zip(*profile.list_full_turn(), strict=True)
    height_ratios = (2, 1, 0.2 + 0.2 * len(profile.arcs))[: 3 if profile.arcs else 2]
    figure, panels = create_panels(
        len(height_ratios), 1, 0.5 + sum(height_ratios), sharex=True, height_ratios=height_ratios
    )
    error_axes, lost_axes = panels[:2, 0]
    p95_mm = np.array([error.p95_mm for error in errors], float)
    means_mm = np.array([error.mean_mm for error in errors], float)
    lost_percent = np.array([error.lost_percent for error in errors])
    _plot_turn(error_axes, angles_deg, p95_mm, "o-", colours.FORECAST, "95th percentile")
    _plot_turn(error_axes, angles_deg, means_mm, "s--", colours.BASELINE, "Mean")
    _plot_turn(lost_axes, angles_deg, lost_percent, "o-", colours.FORECAST, "")
    for axes, limit, values, label in (
        (
            error_axes,
            tolerance_mm,
            p95_mm,
            f"Error {'in 3D' if profile.is_rotating else 'in plane'} (mm)",
        ),
        (lost_axes, MAX_LOST_PERCENT, lost_percent, "Lost (%)"),
    ):
        axes.axhline(limit, color=colours.NEUTRAL, linestyle=":", label="Tolerance")
        top = 1.15 * np.nanmax([limit, *values])
        axes.set(ylabel=label, ylim=(-0.03 * top, top))
    sectors = profile.find_avoided_sectors(tolerance_mm)
    for axes in panels[:, 0] if sectors else ():
        axes.broken_barh(
            [(start - turn, width) for start, width in sectors for turn in (0, 360)],
            (0, 1),
            transform=axes.get_xaxis_transform(),
            color=colours.WARNING,
            alpha=0.15,
            linewidth=0,
            label="Avoid",
        )
    for row, arc in enumerate(profile.arcs):
        start_deg, width_deg = get_arc_sector(arc)
        spans = [(start_deg - turn, max(width_deg, 1)) for turn in (0, 360)]
        panels[2, 0].broken_barh(spans, (row + 0.75, 0.5), color=colours.TRUTH)
        panels[2, 0].set(ylabel="Beam", yticks=range(1, row + 2), ylim=(row + 1.6, 0.4))
    _format_angle_axis(panels[-1, 0], profile.angle_name)
    add_legend(figure, error_axes)
    return figure


def plot_proton_angles(rows: Sequence[ProtonAngle]) -> Figure:
    """Plot the change in water-equivalent depth against the gantry angle."""
    rows = sorted(rows, key=lambda row: row.gantry_angle_deg)
    figure, ((axes,),) = create_panels(1, 1, 2.6)
    angles_deg = [row.gantry_angle_deg for row in rows]
    for name, style, colour, label in (
        ("fixed_mean_mm", "o-", colours.BASELINE, "Fixed beam, mean"),
        ("fixed_p95_mm", ":", colours.BASELINE, "Fixed beam, 95th percentile"),
        ("following_mean_mm", "s-", colours.FORECAST, "Following, mean"),
        ("following_p95_mm", "--", colours.FORECAST, "Following, 95th percentile"),
    ):
        values = np.array([getattr(row, name) for row in rows])
        _plot_turn(axes, angles_deg, values, style, colour, label)
    axes.set(ylabel="Change in depth (mm of water)", ylim=(0, None))
    _format_angle_axis(axes, "gantry angle")
    add_legend(figure, axes)
    return figure


def _plot_turn(
    axes: Axes, angles_deg: Sequence[float], values: Array, style: str, colour: str, label: str
) -> None:
    """Plot a periodic curve, continued beyond 0 and 360 degrees."""
    repeated_deg = np.add.outer([-360, 0, 360], angles_deg).ravel()
    axes.plot(repeated_deg, np.tile(values, 3), style, color=colour, markersize=3, label=label)


def _format_angle_axis(axes: Axes, name: str) -> None:
    label = name if name.startswith("kV") else name.capitalize()
    axes.set(xlabel=f"{label} (degrees)", xticks=range(0, 361, 30), xlim=(0, 360))
