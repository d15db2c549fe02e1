import numpy as np
import pytest

from TumorForecastLib.core.errors import InputError
from TumorForecastLib.geometry.presets import create_preset_imager
from TumorForecastLib.geometry.view_parameters import estimate_isocentre_mm


def test_default_preset_magnifies_by_sid_over_depth():
    view = create_preset_imager("ap", (10, 20, 30)).views[0]
    assert view.project((10, 20, 30)) == pytest.approx((127.5, 95.5))
    # 10 mm left, 20 mm superior, and 100 mm nearer to the anterior source.
    expected = np.array([10, -20]) * 1500 / 900 / 1.552 + (127.5, 95.5)
    assert view.project((20, -80, 50)) == pytest.approx(expected)


def test_only_a_single_view_has_a_depth_axis():
    origin_mm = np.zeros(3)
    lateral_imager = create_preset_imager("ap", origin_mm, 90)
    assert abs(lateral_imager.get_depth_axis(origin_mm)) == pytest.approx((1, 0, 0))
    assert not create_preset_imager("oblique", origin_mm).get_depth_axis(origin_mm).any()


def test_point_outside_the_detector_raises_input_error():
    imager = create_preset_imager("ap", (0, 0, 0))
    with pytest.raises(InputError, match="view 'AP', at column 321, row 96 of 256 x 192"):
        imager.validate_field_of_view(np.array([200, 0, 0]))


@pytest.mark.parametrize("name", ["ap", "oblique"])
def test_isocentre_is_recovered_from_matrices(name):
    views = create_preset_imager(name, (-70, 20, -300), 25).views
    assert estimate_isocentre_mm(views, np.zeros(3)) == pytest.approx([-70, 20, -300])
