"""Figures of the motion model and the imager."""

import math
from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy import ndimage

from TumorForecastLib.core import colours
from TumorForecastLib.core.volume import Array
from TumorForecastLib.geometry.expansion import Surface
from TumorForecastLib.geometry.view import View
from TumorForecastLib.motion.lesion import Lesion
from TumorForecastLib.motion.model import MotionModel
from TumorForecastLib.reporting.figures import AXIS_NAMES, add_legend, create_panels

_LPS_LABELS = ("Left (mm)", "Posterior (mm)", "Superior (mm)")
_DRR_MARGIN_MM = 45.0
_SILHOUETTE_CELL_MM = 0.5


class DrrPanel(NamedTuple):
    title: str
    view: View
    counts: Array
    position_mm: Array
    """The GTV's true centroid."""


def plot_midp(model: MotionModel, lesion: Lesion) -> Figure:
    """Plot three orthogonal MidP slices through the centroid of `lesion`, with its outline."""
    grid = model.midp.grid
    body_grid = model.fields.grid
    low_mm = grid.to_mm([-0.5] * 3)
    high_mm = grid.to_mm(grid.size - 0.5)
    x, y, z = np.round(grid.to_index(lesion.centroid_mm)).astype(int)
    figure, (panels,) = create_panels(1, 3, 3.0)
    planes = (
        ("Axial", np.s_[z], 0, 1),
        ("Coronal", np.s_[:, y], 0, 2),
        ("Sagittal", np.s_[:, :, x], 1, 2),
    )
    for axes, (title, index, horizontal, vertical) in zip(panels, planes, strict=True):
        axes.imshow(
            model.midp.array[index],
            "gray",
            vmin=-1000,
            vmax=300,
            origin="lower",
            extent=(low_mm[horizontal], high_mm[horizontal], low_mm[vertical], high_mm[vertical]),
            interpolation="bilinear",
        )
        if lesion.mask.array[index].any():
            axes.contour(
                grid.get_axis_mm(horizontal),
                grid.get_axis_mm(vertical),
                lesion.mask.array[index],
                [0.5],
                colors=colours.FORECAST,
                linewidths=1.2,
            )
        axes.set(
            title=title,
            xlabel=_LPS_LABELS[horizontal],
            ylabel=_LPS_LABELS[vertical],
            xlim=(body_grid.origin_mm[horizontal], body_grid.end_mm[horizontal]),
            ylim=(body_grid.origin_mm[vertical], body_grid.end_mm[vertical]),
        )
    panels[0].invert_yaxis()
    return figure


def plot_trajectory(lesion: Lesion, measured_mm: Array, phase_labels: Sequence[str]) -> Figure:
    """Plot the trajectory of `lesion` and `measured_mm` (phases, 3), relative to its centroid."""
    modelled_mm = lesion.trajectory_mm - lesion.centroid_mm
    measured_mm = measured_mm - lesion.centroid_mm
    figure, ((sagittal, *panels),) = create_panels(1, 4, 3.0, width_ratios=(1.2, 1, 1, 1))
    loop_mm = np.vstack([modelled_mm, modelled_mm[:1]])
    sagittal.plot(*loop_mm.T[1:], "o-", color=colours.BASELINE, markersize=3.5, label="Model")
    sagittal.plot(*measured_mm.T[1:], "x", color=colours.WARNING, label="Measured in each phase")
    midline = np.polyfit(modelled_mm[:, 2], modelled_mm[:, 1], 1)
    for label, point_mm in zip(phase_labels, modelled_mm, strict=True):
        is_right = point_mm[1] >= np.polyval(midline, point_mm[2])
        sagittal.annotate(
            label,
            point_mm[1:],
            (6 if is_right else -6, -2),
            textcoords="offset points",
            fontsize=7,
            ha="left" if is_right else "right",
        )
    sagittal.set(title="Sagittal", xlabel=_LPS_LABELS[1], ylabel=_LPS_LABELS[2])
    sagittal.set_aspect("equal", "datalim")
    limit_mm = 1.15 * max(np.abs(modelled_mm).max(), np.abs(measured_mm).max(), 1)
    ticks = range(0, len(phase_labels), math.ceil(len(phase_labels) / 4))
    for axis, axes in enumerate(panels):
        axes.plot(modelled_mm[:, axis], "o-", color=colours.BASELINE, markersize=3.5)
        axes.plot(measured_mm[:, axis], "x", color=colours.WARNING)
        axes.set_xticks(ticks, [phase_labels[index] for index in ticks])
        axes.set(title=AXIS_NAMES[axis], xlabel="Phase", ylabel=_LPS_LABELS[axis])
        axes.set_ylim(-limit_mm, limit_mm)
    add_legend(figure, sagittal)
    return figure


def plot_drrs(rows: Sequence[Sequence[DrrPanel]], lesion: Lesion) -> Figure:
    """Plot the surroundings of `lesion` in each DRR, with its outline at the true position."""
    surface_mm = Surface(lesion.mask).points_mm - lesion.centroid_mm
    figure, panels = create_panels(len(rows), len(rows[0]), 2.7 * len(rows))
    for axes, drr in zip(panels.flat, chain(*rows), strict=True):
        centre_px = drr.view.project(lesion.centroid_mm)
        reach_px = (lesion.radius_mm + _DRR_MARGIN_MM) / drr.view.get_pixel_mm(lesion.centroid_mm)
        integrals = -np.log(np.maximum(drr.counts, 1e-6))
        left, top = np.clip(centre_px - reach_px, 0, np.subtract(drr.view.size, 2)).astype(int)
        right, bottom = np.maximum(centre_px + reach_px, (left + 2, top + 2)).astype(int)
        low, high = np.percentile(integrals[top:bottom, left:right], [0.5, 97])
        axes.imshow(integrals, "gray", vmin=low, vmax=high, interpolation="bilinear")
        draw_silhouette(axes, drr.view, surface_mm + drr.position_mm, colours.FORECAST)
        axes.set(
            title=drr.title,
            xticks=[],
            yticks=[],
            xlim=centre_px[0] + 1.3 * reach_px[0] * np.array([-1, 1]),
            ylim=centre_px[1] + reach_px[1] * np.array([1, -1]),
        )
    return figure


def draw_silhouette(axes: Axes, view: View, surface_mm: Array, colour: str) -> None:
    """Draw the outline of the points `surface_mm` (n, 3), at most 1 mm apart, in pixels of `view`."""
    cell_px = _SILHOUETTE_CELL_MM / view.get_pixel_mm(surface_mm.mean(0))
    cells = np.round(view.project(surface_mm) / cell_px).astype(int)
    origin = cells.min(0) - 5
    raster = np.zeros((cells.max(0) - origin + 6)[::-1], bool)
    raster[tuple((cells - origin).T[::-1])] = True
    raster = ndimage.binary_closing(raster, np.ones((5, 5)))
    axes.contour(
        (origin[0] + np.arange(raster.shape[1])) * cell_px[0],
        (origin[1] + np.arange(raster.shape[0])) * cell_px[1],
        ndimage.gaussian_filter(raster.astype(float), 1.5),
        [0.5],
        colors=colour,
        linewidths=1,
    )
