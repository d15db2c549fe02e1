from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage
from support.desktop.rendering import SliceWindow, ThreeDWindow

from TumorForecastLib.core import colours
from TumorForecastLib.scene import views
from TumorForecastLib.storage import results


def read_series(slicer, logic, index):
    table = logic.nodes[f"player/plot/table{index}"]
    return [slicer.util.arrayFromTableColumn(table, name) for name in "xy"]


def test_chart_axes_follow_playback(slicer, logic, case):
    logic.open_case(case.folder.path)
    chart = logic.nodes["player/plot"]
    for frame in (20, 149):
        logic.player.show(frame)
        assert not chart.GetXAxisRangeAuto() and not chart.GetYAxisRangeAuto()
        assert chart.GetXAxisRange() == pytest.approx((frame / 5 - 12, frame / 5 + 1))
        low_mm, high_mm = chart.GetYAxisRange()
        for index in range(3):
            _, superior_mm = read_series(slicer, logic, index)
            assert low_mm < np.nanmin(superior_mm) < np.nanmax(superior_mm) < high_mm


def test_truth_is_not_plotted_or_drawn_inside_a_gap(slicer, logic, case):
    logic.open_case(case.folder.path)
    player = logic.player
    time_s, positions_mm = player.track.truth
    is_kept = (time_s < 10.1) | (time_s > 15.9)
    track = replace(player.track, truth=(time_s[is_kept], positions_mm[is_kept]))
    player.data = replace(player.data, tracks={player.lesion_name: track}, deformation=None)
    for frame, expected_visibility in ((60, False), (90, True)):
        player.show(frame)
        for role in ("player/ct/truth", "player/view0/true_dot"):
            assert bool(logic.nodes[role].GetDisplayVisibility()) == expected_visibility
    plotted_s, superior_mm = read_series(slicer, logic, 0)
    assert np.array_equal(np.isnan(superior_mm), (plotted_s > 10.05) & (plotted_s < 15.95))


def test_rendered_overlay_is_on_the_tumour(logic, case):
    logic.open_case(case.folder.path)
    _, coronal_view, _, three_d_view = views.get_ct_views()
    windows = [SliceWindow(node, (240, 240)) for node in (coronal_view, views.get_frame_view(0))]
    windows.append(ThreeDWindow(three_d_view, (240, 240)))
    logic.use_layout()
    superior_mm = results.read_truth(case.folder).positions_mm[20:150, 2]
    mean_rows = []
    for frame in 20 + superior_mm.argmin(), 20 + superior_mm.argmax():
        logic.player.show(frame, horizon=0)
        images = [window.render_pixels() for window in windows]
        overlay_masks = [
            np.abs(image / 255 - colours.to_rgb(colours.FORECAST)).max(-1) < 0.18
            for image in images
        ]
        assert all(mask.sum() > 20 for mask in overlay_masks)
        outline_px = np.argwhere(overlay_masks[0])
        centre_px = (outline_px.min(0) + outline_px.max(0)) // 2
        is_tissue = ndimage.binary_closing(images[0].min(-1) > 120, iterations=4)
        labels, _ = ndimage.label(ndimage.binary_fill_holes(is_tissue))
        tumour_px = np.argwhere(labels == labels[tuple(centre_px)])
        assert np.abs(tumour_px.mean(0) - centre_px).max() < 8, "8 pixels are 3 mm"
        assert np.ptp(tumour_px, axis=0) == pytest.approx(np.ptp(outline_px, axis=0), rel=0.3)
        mean_rows.append([np.argwhere(mask)[:, 0].mean() for mask in overlay_masks])
    assert np.all(np.diff(mean_rows, axis=0) < 0), "superior is up in every view"
    for window in windows:
        window.close()
