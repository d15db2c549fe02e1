"""What a live server reports to its listener, and through JSON to a parent process."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from enum import StrEnum
from typing import Any

import numpy as np

from TumorForecastLib.core.forecast import HORIZONS_S, LOST, Forecast
from TumorForecastLib.core.interpolation import interpolate_path
from TumorForecastLib.core.volume import Array

DEFAULT_HOST = "127.0.0.1"
DEFAULT_PORT = 18944
_JSON_DECIMALS = 4


class LiveLostReason(StrEnum):
    """The keywords of `Forecast.reason` that the server adds to the tracker's."""

    NO_FRAMES = "no_frames"
    LATE_REPLY = "late_reply"
    TRACKER_ERROR = "tracker_error"


@dataclass(frozen=True)
class FrameCounts:
    """IMAGE messages, so a stereo pair counts as two."""

    received: int = 0
    answered: int = 0
    dropped: int = 0
    """Replaced by a newer frame while the tracker was busy, or without a frame in another view."""
    rejected: int = 0
    """Damaged, or of the wrong view, size or time."""

    def format_text(self) -> str:
        return (
            f"{self.received:,} frames received: {self.answered:,} answered, "
            f"{self.dropped:,} dropped, {self.rejected:,} rejected"
        )


@dataclass(frozen=True, eq=False)
class LiveUpdate:
    """The state after the server starts to listen, answers a frame, or finds that frames stopped."""

    port: int
    latency_s: float
    """The horizon of the position that is sent as `TumorForecast`."""
    forecasts: Mapping[str, Forecast] = field(default_factory=dict)
    """By lesion name. `time_s` counts from the feed's first frame, and a `lost` position is NaN."""
    processing_ms: float | None = None
    """From the frame's last byte to the reply. None if the update answers no frame."""
    counts: FrameCounts = FrameCounts()
    recording_paths: tuple[str, ...] = ()
    """The files that are being recorded, one for each view."""

    def to_json(self) -> dict[str, Any]:
        forecasts = {name: _encode_forecast(item) for name, item in self.forecasts.items()}
        return vars(self) | {"forecasts": forecasts, "counts": asdict(self.counts)}

    @staticmethod
    def from_json(data: Mapping[str, Any]) -> "LiveUpdate":
        return LiveUpdate(
            data["port"],
            data["latency_s"],
            {name: _decode_forecast(item) for name, item in data["forecasts"].items()},
            data["processing_ms"],
            FrameCounts(**data["counts"]),
            tuple(data["recording_paths"]),
        )


def interpolate_position_mm(forecast: Forecast, horizon_s: float) -> Array:
    """Return the LPS position (3,) at `horizon_s` after the frame, linear between horizons."""
    return interpolate_path(HORIZONS_S, forecast.positions_mm, np.array(horizon_s))


def create_lost_forecast(time_s: float, reason: str) -> Forecast:
    positions_mm = np.full((len(HORIZONS_S), 3), np.nan)
    return Forecast(time_s, positions_mm, LOST, np.full((len(HORIZONS_S), 3, 3), np.nan), reason)


def _encode_forecast(forecast: Forecast) -> dict[str, Any]:
    def encode_array(values: Array) -> list[Any]:
        rounded = values.astype(float).round(_JSON_DECIMALS).astype(object)
        rounded[~np.isfinite(values)] = None
        return rounded.tolist()

    return {
        "time_s": forecast.time_s,
        "positions_mm": encode_array(forecast.positions_mm),
        "status": forecast.status,
        "covariances_mm2": encode_array(forecast.covariances_mm2),
        "reason": str(forecast.reason),
    }


def _decode_forecast(data: Mapping[str, Any]) -> Forecast:
    return Forecast(
        data["time_s"],
        np.array(data["positions_mm"], float),
        data["status"],
        np.array(data["covariances_mm2"], float),
        data["reason"],
    )
