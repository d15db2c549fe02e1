import numpy as np
import pytest

from TumorForecastLib import Forecast, InputError
from TumorForecastLib.io.forecast_table import read_forecasts, write_forecasts


def create_forecast(x_mm):
    positions_mm = np.full((6, 3), np.nan)
    positions_mm[0] = x_mm, 2, 3
    return Forecast(0.5, positions_mm, "warming", np.full((6, 3, 3), np.nan))


def test_unknown_positions_are_empty_cells(tmp_path):
    path = tmp_path / "forecast.csv"
    write_forecasts({"GTV": [create_forecast(1)]}, path)
    header, present, later, *_ = path.read_text().splitlines()
    assert header.endswith(",reason")
    assert (present, later) == ("0.5,0.0,1.0,2.0,3.0,warming,,,,,,,", "0.5,0.2,,,,warming,,,,,,,")
    np.testing.assert_equal(read_forecasts(path)[0].positions_mm, create_forecast(1).positions_mm)


def test_lesion_names_round_trip(tmp_path):
    path = tmp_path / "forecast.csv"
    names = ["-1", 'a, "b" #2', "'quoted", "肺"]
    write_forecasts({name: [create_forecast(x)] for x, name in enumerate(names)}, path)
    assert [read_forecasts(path, name)[0].positions_mm[0, 0] for name in names] == [0, 1, 2, 3]
    assert read_forecasts(path)[0].positions_mm[0, 0] == 0
    with pytest.raises(InputError, match="no forecasts of the lesion 'other'"):
        read_forecasts(path, "other")
