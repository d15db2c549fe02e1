"""Draw the icon, and the README's picture from a case that has a forecast.

    python Tools/draw_pictures.py CASE

The views are Slicer's own, rendered off screen, and the panel is the real one under the tests' Qt.
The plot is drawn here from the scene's tables, because only desktop Slicer has a plot view.
"""

import argparse
import io
import sys
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Circle, FancyBboxPatch
from PIL import Image, ImageQt

from TumorForecastLib.core import colours

ROOT = Path(__file__).resolve().parents[1]
sys.path.append(str(ROOT / "Testing"))
_PANEL_WIDTH_PX = 540
_VIEWS_WIDTH_PX = 1080
_HEIGHT_PX = 1120
_GAP_PX = 4


def draw_icon() -> Figure:
    figure = Figure(figsize=(1, 1), dpi=128)
    axes = figure.add_axes((0, 0, 1, 1), xlim=(0, 1), ylim=(0, 1))
    axes.axis("off")
    axes.add_patch(FancyBboxPatch((0.16, 0.16), 0.68, 0.68, "round,pad=0.15", color="#1c2430"))
    x = np.linspace(0.1, 0.78, 69)
    y = 0.46 + 0.22 * np.cos((x - 0.78) * 11.5)
    axes.plot(x[:43], y[:43], color=colours.PATH, linewidth=3.5, solid_capstyle="round")
    axes.plot(x[48:60:5], y[48:60:5], "o", color=colours.FORECAST, markersize=3.5)
    axes.add_patch(Circle((0.76, 0.7), 0.13, color=colours.FORECAST))
    return figure


def _draw_chart(chart: Any, height_px: int) -> Image.Image:
    import slicer.util

    figure = Figure(figsize=(_VIEWS_WIDTH_PX / 100, height_px / 100), dpi=100, layout="constrained")
    axes = figure.subplots()
    for index in range(chart.GetNumberOfPlotSeriesNodes()):
        series = chart.GetNthPlotSeriesNode(index)
        x, y = (slicer.util.arrayFromTableColumn(series.GetTableNode(), name) for name in "xy")
        style = "--" if series.GetLineStyle() == series.LineStyleDash else "-"
        axes.plot(
            x,
            y,
            style + "o" * bool(series.GetMarkerStyle()),
            color=series.GetColor(),
            label=series.GetName(),
        )
    axes.set(xlabel=chart.GetXAxisTitle(), ylabel=chart.GetYAxisTitle())
    axes.set(xlim=chart.GetXAxisRange(), ylim=chart.GetYAxisRange())
    figure.legend(loc="outside right center", frameon=False)
    figure.savefig(buffer := io.BytesIO())
    return Image.open(buffer)


def render_screenshot(
    case: Path, frame: int, mode: str, expanded_steps: list[str], fraction: str | None
) -> Image.Image:
    from support.desktop import application, rendering

    widget = application.open_widget()
    panel = widget.panel
    from TumorForecastLib.scene import views

    application.click_button(panel, "Open case...", case)
    if fraction is not None:
        panel.run_action(None, lambda: panel.logic.play_fraction(fraction))
        application.wait_for_refresh(panel)
    *slice_views, three_d_view = views.get_ct_views()
    player = panel.logic.player
    frame_views = list(map(views.get_frame_view, range(len(player.frames))))
    three_d_views = (
        [three_d_view, views.get_room_view()] if player.rotating_view else [three_d_view]
    )
    frame_size_px = (_VIEWS_WIDTH_PX // len([*frame_views, *three_d_views]) - _GAP_PX, 400)
    rows = [
        [
            rendering.SliceWindow(node, (_VIEWS_WIDTH_PX // 3 - _GAP_PX, 330))
            for node in slice_views
        ],
        [
            *(rendering.SliceWindow(node, frame_size_px) for node in frame_views),
            *(rendering.ThreeDWindow(node, frame_size_px) for node in three_d_views),
        ],
    ]
    panel.refresh()
    (panel.fractions if fraction else panel.forecast).playback.slider.setValue(frame)
    panel.logic.display.set_mode(mode, zoom=True)
    for section in panel.sections:
        section.widget.collapsed = section.step not in expanded_steps
    widget.scroll_area.resize(_PANEL_WIDTH_PX, _HEIGHT_PX)
    panel.schedule_refresh()
    application.wait_for_refresh(panel)
    panel_image = ImageQt.fromqpixmap(widget.scroll_area.grab())

    picture = Image.new("RGB", (_PANEL_WIDTH_PX + _VIEWS_WIDTH_PX, _HEIGHT_PX), "white")
    picture.paste(panel_image)
    top = 0
    for row in rows:
        for column, window in enumerate(row):
            pixels = window.render_pixels()
            picture.paste(
                Image.fromarray(pixels),
                (_PANEL_WIDTH_PX + column * (pixels.shape[1] + _GAP_PX), top),
            )
        top += len(pixels) + _GAP_PX
    picture.paste(
        _draw_chart(panel.logic.player.chart.node, picture.height - top), (_PANEL_WIDTH_PX, top)
    )
    return picture


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", type=Path)
    parser.add_argument("--frame", type=int, default=70)
    parser.add_argument("--mode", default="frames", help="phases, contour, model or frames")
    parser.add_argument("--expand", nargs="+", default=["drr", "forecast", "fractions", "live"])
    parser.add_argument("--fraction", help="show this fraction in place of the DRRs")
    parser.add_argument("--out", type=Path, default=ROOT / "docs/slicer.png")
    args = parser.parse_args()
    draw_icon().savefig(ROOT / "Resources/Icons/TumorForecast.png", transparent=True)
    render_screenshot(args.case, args.frame, args.mode, args.expand, args.fraction).save(
        args.out, optimize=True
    )
