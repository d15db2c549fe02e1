import numpy as np

from TumorForecastLib import Forecast
from TumorForecastLib.cli.text import format_status_counts


def test_lost_frames_are_counted_by_reason():
    frames = [("lost", "blank"), ("ok", ""), ("lost", "outlier"), ("lost", "blank")]
    forecasts = [
        Forecast(0, np.zeros((6, 3)), status, np.zeros((6, 3, 3)), reason)
        for status, reason in frames
    ]
    assert format_status_counts(forecasts) == "4 frames (1 ok, 3 lost: 2 blank, 1 outlier)"
    assert format_status_counts(forecasts[1:2]) == "1 frames (1 ok)"
