import pytest

from TumorForecastLib.evaluation.angles import AngleError, AngleProfile, compute_avoided_percent
from TumorForecastLib.geometry.rotating_view import Arc

ERRORS = {260: (0.9, 2.5, 0), 280: (None, None, 100), 100: (0.5, 1, 11), 40: (0.3, 0.6, 0)}
PROFILE = AngleProfile(
    tuple(AngleError(angle, *ERRORS.get(angle, (0.5, 1, 0))) for angle in range(0, 360, 20)),
    is_rotating=True,
    source_minus_gantry_deg=-90,
)


def test_sectors_are_gantry_angles_and_wrap_around():
    assert PROFILE.find_avoided_sectors(2) == [(180, 20), (340, 40)]
    assert PROFILE.find_avoided_sectors(3) == [(0, 20), (180, 20)]
    assert PROFILE.find_avoided_sectors(0.5) == [(0, 360)]


def test_fixed_view_shares_result_with_opposite_angle():
    errors = (AngleError(0, 1, 3, 0), AngleError(60, 1, 1, 0), AngleError(120, 1, 1, 0))
    assert AngleProfile(errors, False).find_avoided_sectors(2) == [(150, 60), (330, 60)]


def test_ranking_ends_with_avoided_angles():
    angles_deg = [error.source_angle_deg for error in PROFILE.rank_errors(2)]
    assert angles_deg[0] == 40 and angles_deg[-3:] == [260, 100, 280]


@pytest.mark.parametrize(
    ("arc", "expected_percent"),
    [(Arc(30, -100), 40), (Arc(30, 100), 0), (Arc(190, 0), 100), (Arc(190, 200), 25)],
)
def test_avoided_share_follows_direction_of_arc(arc, expected_percent):
    percent = compute_avoided_percent(arc, PROFILE.find_avoided_sectors(2))
    assert percent == pytest.approx(expected_percent, abs=0.5)
