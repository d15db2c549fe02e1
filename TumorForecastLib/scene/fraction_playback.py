"""Playback of a recorded fraction, from the crops and DRRs that its record holds."""

from dataclasses import replace
from zipfile import BadZipFile

import numpy as np

from TumorForecastLib.core.errors import InputError
from TumorForecastLib.core.forecast import HORIZONS_S, LOST, OK, Forecast
from TumorForecastLib.core.frame import Frame, IntensityType
from TumorForecastLib.core.volume import Array
from TumorForecastLib.scene.playback import PlaybackData, PlaybackReader, Track, crop_mask
from TumorForecastLib.storage.case_directory import CaseDirectory
from TumorForecastLib.storage.fractions import read_fraction


def read_fraction_playback(case: CaseDirectory, name: str, lesion_name: str) -> PlaybackReader:
    """Open the fraction `name` at the lesion `lesion_name`, or its first if it has no such one."""
    fraction = read_fraction(case, name)
    names = [lesion.name for lesion in fraction.summary.lesions]
    lesion_index = names.index(lesion_name) if lesion_name in names else 0
    lesion = fraction.summary.lesions[lesion_index]
    try:
        stored = fraction.read_playback(lesion_index)
    except (BadZipFile, EOFError, KeyError, ValueError) as error:
        raise InputError(f"The frames in {fraction.directory} are damaged ({error}).") from error
    yield
    gtv = crop_mask(fraction.read_gtv(lesion_index))
    yield
    centre_mm = np.array(lesion.planned_centre_mm)
    track = Track(
        gtv,
        centre_mm,
        centre_mm + np.outer([-0.5, 0.5], lesion.planned_amplitude_mm or np.zeros(3)),
        list(map(_create_present_forecast, stored.time_s.tolist(), stored.positions_mm)),
        ptv=crop_mask(fraction.read_ptv(lesion_index)),
    )
    is_beam_recorded = fraction.summary.beam_record == "recorded"

    def read_frames(index: int) -> list[Frame]:
        angle_deg = float(stored.source_angles_deg[index])
        return [
            Frame(
                pixels,
                float(stored.time_s[index]),
                replace(
                    stored.get_view(index, view_index),
                    source_angle_deg=angle_deg if np.isfinite(angle_deg) else None,
                ),
                IntensityType.LINE_INTEGRALS,
                is_beam_on=bool(stored.is_beam_on[index]) if is_beam_recorded else None,
            )
            for view_index, pixels in enumerate(stored.frames[index])
        ]

    return PlaybackData(
        stored.time_s,
        read_frames,
        {lesion.name: track},
        read_drrs=lambda index: list(stored.drrs[index]),
    )


def _create_present_forecast(time_s: float, position_mm: Array) -> Forecast:
    positions_mm = np.full((len(HORIZONS_S), 3), np.nan)
    positions_mm[0] = position_mm
    status = OK if np.isfinite(position_mm).all() else LOST
    return Forecast(time_s, positions_mm, status, np.full((len(HORIZONS_S), 3, 3), np.nan))
