"""Figures of a delivered fraction and of a course."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator
from scipy import ndimage

from TumorForecastLib.core import colours
from TumorForecastLib.core.fraction import CourseLesion, LesionSummary
from TumorForecastLib.core.metrics import SECTOR_DEG
from TumorForecastLib.core.volume import Array
from TumorForecastLib.evaluation.fractions.coverage import compute_axis_limits_mm, crop_gtv
from TumorForecastLib.evaluation.fractions.motion import find_runs
from TumorForecastLib.evaluation.fractions.summary import LesionAnalysis
from TumorForecastLib.evaluation.fractions.timeline import Timeline
from TumorForecastLib.geometry.expansion import Surface
from TumorForecastLib.geometry.view import View
from TumorForecastLib.reporting.figures import AXIS_NAMES, add_legend, create_panels

_AXIS_LABELS = ("Left\n(mm)", "Posterior\n(mm)", "Superior\n(mm)")
_AXIS_STYLES = ((colours.BASELINE, "o-"), (colours.TRUTH, "s-"), (colours.FORECAST, "^-"))
_BEAM_COLOUR = "#fcefc0"
_PTV_COLOUR = colours.PATH
_PAUSE_WIDTH_FRACTION = 0.02
_MAX_FRAME_COLUMN_COUNT = 8
_MAX_MOMENT_COUNT = 6
_OUTLINE_UPSAMPLING = 3
_MAX_LABELLED_FRACTION_COUNT = 15


def plot_track(analysis: LesionAnalysis, summary: LesionSummary) -> Figure:
    """Plot each axis over time, with the PTV's limits, the beam and the lost frames."""
    timeline, offsets_mm = analysis.timeline, analysis.offsets_mm
    figure, panels = create_panels(3, 1, 4.0, sharex=True, height_ratios=(1, 1, 1.5))
    x_s = _shorten_pauses(timeline)
    is_outside = timeline.is_beam_on & analysis.is_tracked & ~analysis.is_covered
    has_beam = timeline.is_beam_on & (timeline.beam_record == "recorded")
    limits_mm = compute_axis_limits_mm(analysis.ptv)
    true_mm = None
    if analysis.truth is not None and summary.commissioning is not None:
        true_s = timeline.time_s + summary.commissioning.clock_offset_s
        true_mm = analysis.truth.sample_offsets_mm(true_s)

    def shade_runs(axes: Axes, flags: Array, span: tuple[float, float], **style: Any) -> None:
        for rows in timeline.segments:
            start_s, end_s = x_s[rows], x_s[rows] + timeline.durations_s[rows]
            bars = [
                (start_s[run][0], end_s[run][-1] - start_s[run][0])
                for run in find_runs(flags[rows])
            ]
            axes.broken_barh(bars, span, transform=axes.get_xaxis_transform(), **style)

    for axis, (axes,) in enumerate(panels):
        shade_runs(axes, has_beam, (0, 1), color=_BEAM_COLOUR, alpha=0.8, linewidth=0)
        axes.axhspan(*limits_mm[axis], color=_PTV_COLOUR, alpha=0.12, linewidth=0, zorder=0)
        for limit_mm in limits_mm[axis]:
            axes.axhline(limit_mm, color=colours.BASELINE, linewidth=1, linestyle="--")
        shade_runs(
            axes, ~analysis.is_tracked, (0, 1), color=colours.NEUTRAL, alpha=0.55, linewidth=0.3
        )
        axes.axhline(0, color=colours.NEUTRAL, linewidth=0.6)
        for rows in timeline.segments:
            if true_mm is not None:
                axes.plot(x_s[rows], true_mm[rows, axis], color=colours.TRUTH, linewidth=2)
            axes.plot(x_s[rows], offsets_mm[rows, axis], "k.-", linewidth=0.7, markersize=1)
        axes.plot(
            x_s[is_outside],
            offsets_mm[is_outside, axis],
            ".",
            color=colours.WARNING,
            markersize=3.5,
        )
        axes.margins(y=0.12)
        axes.set(ylabel=_AXIS_LABELS[axis], xlim=(0, x_s[-1] + timeline.durations_s[-1]))
        if summary.unobserved_axis and abs(summary.unobserved_axis[axis]) > 0.5:
            axes.text(
                0.005,
                0.97,
                "Along the rays: inferred, not observed",
                transform=axes.transAxes,
                va="top",
            )
    _label_times(axes, timeline, x_s)
    handles = [
        (True, Line2D([], [], color="black", linewidth=0.7, label="Tracked, from the plan")),
        (true_mm is not None, Line2D([], [], color=colours.TRUTH, linewidth=2, label="Truth")),
        (True, Line2D([], [], color=colours.BASELINE, linestyle="--", label="Margin, on one axis")),
        (has_beam.any(), Patch(color=_BEAM_COLOUR, label="Beam on")),
        (
            True,
            Line2D(
                [], [], color=colours.WARNING, marker=".", linewidth=0, label="GTV outside the PTV"
            ),
        ),
        (True, Patch(color=colours.NEUTRAL, alpha=0.55, label="Lost")),
    ]
    shown = [handle for is_shown, handle in handles if is_shown]
    figure.legend(handles=shown, loc="outside upper center", ncols=len(shown))
    figure.align_ylabels()
    return figure


def _shorten_pauses(timeline: Timeline) -> Array:
    """Return the time of each frame from the first, with every pause made short."""
    intervals_s = np.diff(timeline.time_s, prepend=timeline.time_s[0])
    starts = [rows.start for rows in timeline.segments[1:]]
    intervals_s[starts] = np.minimum(
        intervals_s[starts],
        _PAUSE_WIDTH_FRACTION * timeline.durations_s.sum() + timeline.durations_s[starts],
    )
    return np.cumsum(intervals_s)


def _label_times(axes: Axes, timeline: Timeline, x_s: Array) -> None:
    elapsed_s = timeline.time_s - timeline.time_s[0]
    step_s = np.diff(MaxNLocator(12, steps=[1, 2, 5, 10]).tick_values(0, max(x_s[-1], 1)))[0]
    ticks_s = np.concatenate(
        [
            step_s * np.arange(np.ceil(elapsed_s[rows][0] / step_s), elapsed_s[rows][-1] / step_s)
            for rows in timeline.segments
        ]
    )
    axes.set_xticks(np.interp(ticks_s, elapsed_s, x_s), [f"{tick_s:g}" for tick_s in ticks_s])
    has_pauses = len(timeline.segments) > 1
    axes.set_xlabel("Time from the first frame (s)" + ", with pauses shortened" * has_pauses)


def plot_frames(analysis: LesionAnalysis) -> Figure:
    """Plot the worst frames and a typical one above their DRRs, with the GTV and PTV outlines."""
    track, timeline = analysis.track, analysis.timeline
    view_count, size = track.frames.shape[1:3]
    moments = select_moments(
        analysis, min(_MAX_FRAME_COLUMN_COUNT // view_count, _MAX_MOMENT_COUNT)
    )
    column_count = max(len(moments) * view_count, _MAX_MOMENT_COUNT)
    figure, panels = create_panels(2, column_count, 0.45 + 18.6 / column_count)
    gtv = Surface(crop_gtv(analysis.context.lesion))
    ptv_points_mm = Surface(analysis.ptv.to_mask()).points_mm
    for axes in panels.flat:
        axes.set(xticks=[], yticks=[], frame_on=False)
    for column, (order, view_index) in enumerate(np.ndindex(len(moments), view_count)):
        row, title = list(moments.items())[order]
        index = track.stored_indices[row]
        view = View("", (size, size), track.matrices[row, view_index])
        for axes, crops in zip(panels[:, column], (track.frames, track.drrs), strict=True):
            axes.imshow(crops[row, view_index], "gray", vmin=0, vmax=255, interpolation="bicubic")
            _draw_outline(axes, view, ptv_points_mm, _PTV_COLOUR, "dashed")
            if analysis.is_tracked[index]:
                points_mm = gtv.points_mm + analysis.offsets_mm[index]
                _draw_outline(axes, view, points_mm, colours.FORECAST, "solid")
        angle_deg = timeline.source_angles_deg[index]
        details = [f"{timeline.time_s[index] - timeline.time_s[0]:.1f} s"]
        details += [f"{angle_deg:.0f}\u00b0"] if np.isfinite(angle_deg) else []
        details += [analysis.context.imager.views[view_index].name[:12]] * (view_count > 1)
        panels[0, column].set_title(f"{title}\n{', '.join(details)}", fontsize=8.5)
    panels[0, 0].set_ylabel("Frame")
    panels[1, 0].set_ylabel("DRR")
    return figure


def select_moments(analysis: LesionAnalysis, max_count: int) -> dict[int, str]:
    """Return a title for each row of the stored frames that is worth showing, worst first."""
    indices = analysis.track.stored_indices
    is_tracked = analysis.is_tracked[indices]
    is_treated = is_tracked & analysis.timeline.is_beam_on[indices]
    distances_mm = np.linalg.norm(analysis.offsets_mm[indices], axis=1)
    correlations = np.fmin.reduce(analysis.track.correlations[indices], axis=1)
    fitted = np.flatnonzero(np.isfinite(correlations))
    tracked = np.flatnonzero(is_tracked)
    by_match = fitted[np.argsort(correlations[fitted])]
    treated = np.flatnonzero(is_treated) if is_treated.any() else tracked
    lost = np.arange(len(indices))[
        max(find_runs(~is_tracked), key=lambda run: run.stop - run.start, default=slice(0))
    ]
    candidates = {
        "Largest shift": treated[np.argsort(-distances_mm[treated])],
        "Poorest match": by_match,
        "Lost": lost[len(lost) // 2 :],
        "Typical match": by_match[len(by_match) // 2 :],
        "First tracked": tracked,
        "Last tracked": tracked[::-1],
        "Smallest shift": treated[np.argsort(distances_mm[treated])],
    }
    moments: dict[int, str] = {}
    for title, rows in candidates.items():
        if len(rows) and len(moments) < max_count:
            moments.setdefault(int(rows[0]), title)
    return moments


def _draw_outline(axes: Axes, view: View, points_mm: Array, colour: str, style: str) -> None:
    """Outline the projection of the surface `points_mm`."""
    size = view.size[0]
    margin_px = size // 2  # so that a surface that leaves the crop is still closed
    edges_px = np.linspace(-margin_px, size + margin_px, _OUTLINE_UPSAMPLING * 2 * size + 1)
    columns, rows = view.project(points_mm).T
    is_hit = np.histogram2d(rows, columns, [edges_px, edges_px])[0] > 0
    is_inside = ndimage.binary_fill_holes(ndimage.binary_closing(is_hit, iterations=3))
    if is_inside.any():
        centres_px = (edges_px[1:] + edges_px[:-1]) / 2
        smooth = ndimage.gaussian_filter(is_inside.astype(np.float32), 1.5)
        axes.contour(
            centres_px, centres_px, smooth, [0.5], colors=colour, linewidths=0.8, linestyles=style
        )
    axes.set(xlim=(-0.5, size - 0.5), ylim=(size - 0.5, -0.5))


def plot_lost_by_angle(summary: LesionSummary) -> Figure:
    figure, ((axes,),) = create_panels(1, 1, 1.9)
    sectors = summary.lost_by_angle
    angles_deg = [sector.source_angle_deg for sector in sectors]
    width_deg = 0.85 * SECTOR_DEG
    axes.bar(
        angles_deg, [item.imaged_s for item in sectors], width_deg, color="#dde3ea", label="Imaged"
    )
    axes.bar(
        angles_deg,
        [item.lost_s for item in sectors],
        width_deg,
        color=colours.NEUTRAL,
        label="Lost",
    )
    axes.set(
        xlabel="kV source angle (\u00b0)",
        ylabel="Time (s)",
        xlim=(0, 360),
        xticks=range(0, 361, 45),
    )
    add_legend(figure, axes)
    return figure


def plot_course(lesion: CourseLesion, tolerance_mm: float) -> Figure:
    """Plot the shift, the amplitude, the size and the coverage of each fraction."""
    figure, panels = create_panels(2, 2, 4.6, sharex=True)
    (shift, amplitude), (size, inside) = panels
    rows = lesion.fractions
    numbers = np.arange(1, len(rows) + 1)
    shifts_mm = np.array([row.shift_mm or [np.nan] * 3 for row in rows])
    amplitudes_mm = np.array([row.amplitude_mm or [np.nan] * 3 for row in rows])
    for axis, (colour, style) in enumerate(_AXIS_STYLES):
        shift.plot(numbers, shifts_mm[:, axis], style, color=colour, label=AXIS_NAMES[axis])
        amplitude.plot(numbers, amplitudes_mm[:, axis], style, color=colour)
        if lesion.planned_amplitude_mm:
            amplitude.axhline(lesion.planned_amplitude_mm[axis], color=colour, linestyle=":")
    shift.plot(numbers, np.linalg.norm(shifts_mm, axis=1), "kx--", linewidth=0.8, label="3D")
    shift.axhline(tolerance_mm, color=colours.WARNING, linewidth=1, label="Tolerance on 3D")
    shift.axhline(0, color=colours.NEUTRAL, linewidth=0.6)
    shift.set(title="Shift with the beam on", ylabel="mm")
    title = "Amplitude" + ", and the 4DCT's (dotted)" * bool(lesion.planned_amplitude_mm)
    amplitude.set(title=title, ylabel="mm", ylim=(0, None))
    size.plot(numbers, 100 * np.array([row.size_ratio for row in rows], float), "ko-")
    size.axhline(100, color=colours.NEUTRAL, linestyle=":")
    size.set(title="Diameter", ylabel="% of planned")
    inside.bar(numbers, [row.inside_percent for row in rows], 0.6, color=_PTV_COLOUR)
    lost_percents = np.array([row.lost_percent for row in rows])
    inside.bar(numbers, lost_percents, 0.6, bottom=100 - lost_percents, color=colours.NEUTRAL)
    inside.set(
        title="GTV inside the PTV, and lost (grey)", ylabel="% of beam-on time", ylim=(0, 100)
    )
    for axes in panels[1]:
        axes.set(xlabel="Fraction", xlim=(0.5, len(rows) + 0.5))
        axes.set_xticks(numbers[:: len(rows) // _MAX_LABELLED_FRACTION_COUNT + 1])
    add_legend(figure, shift)
    return figure
