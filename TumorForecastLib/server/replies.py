"""The messages that answer a frame."""

from collections.abc import Iterable

from TumorForecastLib.core.forecast import OK, Forecast
from TumorForecastLib.geometry.coordinates import convert_lps_ras
from TumorForecastLib.io.openigtlink import (
    STRING,
    TRANSFORM,
    encode_message,
    encode_string,
    encode_translation,
)
from TumorForecastLib.server.updates import interpolate_position_mm


def get_device_names(lesion_index: int) -> tuple[str, str, str]:
    """Return the names of a lesion's status, present position and forecast position."""
    suffix = str(lesion_index + 1) if lesion_index else ""
    return f"TumorStatus{suffix}", f"TumorNow{suffix}", f"TumorForecast{suffix}"


def encode_reply(forecasts: Iterable[Forecast], timestamp_s: float, latency_s: float) -> bytes:
    """Return each lesion's status, and only if that is `ok`, its two positions in RAS."""
    messages = []
    for index, forecast in enumerate(forecasts):
        status_name, *position_names = get_device_names(index)
        content = encode_string(forecast.status)
        messages.append(encode_message(STRING, status_name, timestamp_s, content))
        if forecast.status == OK:
            for name, horizon_s in zip(position_names, (0, latency_s), strict=True):
                position_mm = convert_lps_ras(interpolate_position_mm(forecast, horizon_s))
                content = encode_translation(position_mm)
                messages.append(encode_message(TRANSFORM, name, timestamp_s, content))
    return b"".join(messages)
