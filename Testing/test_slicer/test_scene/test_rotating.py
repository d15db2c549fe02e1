"""Playback with an imager that turns with the gantry."""

from dataclasses import replace

import numpy as np
import pytest

from TumorForecastLib.core.frame import Frame
from TumorForecastLib.geometry.coordinates import convert_lps_ras
from TumorForecastLib.geometry.presets import create_preset_imager
from TumorForecastLib.scene import layouts, views
from TumorForecastLib.scene.player import Player
from TumorForecastLib.scene.status_text import format_player_status, format_ras


def get_points_ras(slicer, logic, role):
    return slicer.util.arrayFromModelPoints(logic.nodes[role])


@pytest.mark.parametrize(
    ("patient_position", "source_angle_deg", "expected_ras", "expected_text"),
    [
        ("HFS", 0, (0, 1, 0), "kV source at 0°, gantry at 90°"),
        ("HFS", 90, (-1, 0, 0), "kV source at 90°, gantry at 180°"),
        ("FFP", 180, (0, 1, 0), "kV source at 180°, gantry at 270°"),
        ("FFS", 270, (-1, 0, 0), "kV source at 270°, gantry at 0°"),
    ],
)
def test_frame_view_source_and_panel_follow_the_angle(
    slicer, logic, case, patient_position, source_angle_deg, expected_ras, expected_text
):
    logic.open_case(case.folder.path)
    centre_mm = logic.player.track.centre_mm
    imager = create_preset_imager("truebeam", centre_mm, patient_position=patient_position)

    def read_frames(index):
        view = imager.rotating_view.create_view(source_angle_deg if index else 45)
        return [Frame(np.ones(view.size[::-1]), 0, view)]

    data = replace(logic.player.data, read_frames=read_frames, deformation=None)
    player = Player(logic.nodes, data, "GTV", imager.rotating_view)
    player.show(30, horizon=0)
    centre_ras = convert_lps_ras(centre_mm)
    direction_ras = np.array(expected_ras)
    source_ras = get_points_ras(slicer, logic, "player/gantry/source").mean(0)
    assert source_ras == pytest.approx(centre_ras + 1000 * direction_ras, abs=1)
    corners_ras = get_points_ras(slicer, logic, "player/gantry/panel")
    assert corners_ras.mean(0) == pytest.approx(centre_ras - 500 * direction_ras, abs=0.1)
    assert sorted(np.ptp(corners_ras, axis=0)) == pytest.approx([0, 298.0, 397.3], abs=0.1)
    normal_ras = slicer.util.arrayFromVTKMatrix(views.get_frame_view(0).GetSliceToRAS())[:3, 2]
    assert abs(normal_ras @ direction_ras) == pytest.approx(1)
    outline_ras = get_points_ras(slicer, logic, "player/view0/gtv")
    assert np.abs((outline_ras - centre_ras) @ direction_ras).max() < 0.01
    assert np.sort(np.ptp(outline_ras, axis=0))[1] > 20, "the outline is not seen edge-on"
    assert expected_text in format_player_status(player)


def test_rotating_drrs_open_in_the_layout_with_the_room_view(logic, case):
    logic.open_case(case.folder.path)
    logic.simulate(imager="truebeam", frames=2)
    logic.use_layout()
    assert layouts.get_layout_node().GetViewArrangement() == layouts.ROTATING_LAYOUT_ID
    angles_deg = set()
    for index in range(2):
        logic.player.show(index)
        angles_deg.add(logic.player.frames[0].view.source_angle_deg)
    assert len(angles_deg) == 2


def test_positions_are_worded_in_ras():
    assert format_ras((-86, 80, -9.04)) == "R 86.0, P 80.0, I 9.0"
    assert format_ras((1, -2, 3)) == "L 1.0, A 2.0, S 3.0"
