"""Positions, angles and the player's state, as the panel words them."""

from numpy.typing import ArrayLike

from TumorForecastLib.core.forecast import LOST, Forecast
from TumorForecastLib.geometry.coordinates import convert_lps_ras
from TumorForecastLib.scene.player import Player


def format_ras(position_mm: ArrayLike) -> str:
    """Format the LPS `position_mm` as Slicer's Data Probe does: "R 86.0, P 80.0, I 9.0"."""
    values = zip(convert_lps_ras(position_mm), ("RL", "AP", "SI"), strict=True)
    return ", ".join(f"{letters[int(value < 0)]} {abs(value):.1f}" for value, letters in values)


def format_angles(source_angle_deg: float, source_minus_gantry_deg: float | None) -> str:
    """Name the kV source's angle, and the gantry's if the machine is known."""
    text = f"kV source at {round(source_angle_deg) % 360}\u00b0"
    if source_minus_gantry_deg is None:
        return text
    return f"{text}, gantry at {round(source_angle_deg - source_minus_gantry_deg) % 360}\u00b0"


def format_forecast(forecast: Forecast, position_mm: ArrayLike) -> str:
    """Format the status, with the reason if it is `lost` and otherwise with `position_mm`."""
    if forecast.status == LOST:
        return f"{LOST} ({forecast.reason})" if forecast.reason else LOST
    return f"{forecast.status}, at {format_ras(position_mm)} mm"


def format_frame_state(player: Player) -> str:
    """Format the time of the frame that is shown, with its angles and beam state if known."""
    frame = player.frames[0]
    parts = [f"{player.time_s[player.frame]:.1f} s"]
    if player.rotating_view is not None and frame.view.source_angle_deg is not None:
        offset_deg = player.rotating_view.source_minus_gantry_deg
        parts.append(format_angles(frame.view.source_angle_deg, offset_deg))
    if frame.is_beam_on is not None:
        parts.append("beam on" if frame.is_beam_on else "beam off")
    return ", ".join(parts)


def format_player_status(player: Player) -> str:
    """Format the frame's state, and each lesion's forecast at the horizon that is drawn."""
    texts = {}
    for name, track in player.data.tracks.items():
        if track.forecasts:
            forecast = track.forecasts[player.frame]
            horizon = player.get_drawn_horizon(forecast)
            texts[name] = format_forecast(forecast, forecast.positions_mm[horizon])
            is_forecast_expected = forecast.status != LOST and player.data.read_drrs is None
            if horizon != player.horizon and is_forecast_expected:
                texts[name] += " (present position only)"
    if len(player.data.tracks) == 1:
        return ": ".join([format_frame_state(player), *texts.values()])
    lines = [f"{name}: {text}" for name, text in texts.items()]
    return "\n".join([format_frame_state(player), *lines])
