"""Imager presets."""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from TumorForecastLib.core.errors import require_choice
from TumorForecastLib.geometry.cone_beam import ConeBeamGeometry
from TumorForecastLib.geometry.imager import DEFAULT_FRAME_RATE_HZ, Imager
from TumorForecastLib.geometry.patient_setup import PatientSetup
from TumorForecastLib.geometry.rotating_view import (
    ELEKTA_SOURCE_MINUS_GANTRY_DEG,
    VARIAN_SOURCE_MINUS_GANTRY_DEG,
    Arc,
    RotatingView,
)

DEFAULT_PRESET = "ap"
_FULL_PANEL = ConeBeamGeometry(0, 1000, 1500, (0.388, 0.388), (1024, 768))
_BINNED_PANEL = ConeBeamGeometry(0, 1000, 1500, (1.552, 1.552), (256, 192))
_ELEKTA_PANEL = ConeBeamGeometry(0, 1000, 1536, (0.4, 0.4), (1024, 1024))
_PARALLEL_BEAM = ConeBeamGeometry(0, math.inf, math.inf, (1.5, 1.5), (256, 256))


@dataclass(frozen=True)
class Preset:
    description: str
    source_angles_deg: dict[str, float]
    """The source angle of each view, by view name."""
    geometry: ConeBeamGeometry
    frame_rate_hz: float = DEFAULT_FRAME_RATE_HZ
    source_minus_gantry_deg: float | None = None
    """Set for an imager that turns with the gantry."""

    @property
    def is_rotating(self) -> bool:
        return self.source_minus_gantry_deg is not None


PRESETS = {
    "ap": Preset("One anterior cone-beam view", {"AP": 0}, _BINNED_PANEL),
    "paper": Preset("The paper's parallel coronal view", {"AP": 0}, _PARALLEL_BEAM),
    "kv": Preset("A linac's kV imager at full resolution", {"kV": 0}, _FULL_PANEL),
    "orthogonal": Preset("An anterior and a lateral view", {"AP": 0, "LAT": 90}, _BINNED_PANEL),
    "oblique": Preset(
        "Two views at 45 degrees either side", {"LAO": 45, "RAO": -45}, _BINNED_PANEL
    ),
    "truebeam": Preset(
        "A TrueBeam's rotating kV imager",
        {"kV": 0},
        _FULL_PANEL,
        15.0,
        VARIAN_SOURCE_MINUS_GANTRY_DEG,
    ),
    "elekta": Preset(
        "An Elekta's rotating XVI imager",
        {"kV": 0},
        _ELEKTA_PANEL,
        5.5,
        ELEKTA_SOURCE_MINUS_GANTRY_DEG,
    ),
}


def create_preset_imager(
    name: str,
    isocentre_mm: ArrayLike,
    angle_deg: float = 0.0,
    frame_rate_hz: float | None = None,
    patient_position: str = "HFS",
    couch_angle_deg: float = 0.0,
    arcs: tuple[Arc, ...] = (),
) -> Imager:
    """Create preset `name`, with `angle_deg` added to the source angle of every fixed view."""
    require_choice(name, PRESETS, "imager")
    preset = PRESETS[name]
    frame_rate_hz = frame_rate_hz or preset.frame_rate_hz
    x, y, z = np.asarray(isocentre_mm, float).tolist()
    setup = PatientSetup((x, y, z), patient_position, couch_angle_deg)
    if preset.is_rotating:
        (label,) = preset.source_angles_deg
        return Imager.from_rotating_view(
            RotatingView(label, preset.geometry, setup, preset.source_minus_gantry_deg, arcs),
            frame_rate_hz,
        )
    views = [
        replace(preset.geometry, source_angle_deg=source_angle_deg + angle_deg).create_view(
            f"{label}{angle_deg:+g}" if angle_deg else label, setup
        )
        for label, source_angle_deg in preset.source_angles_deg.items()
    ]
    return Imager(tuple(views), frame_rate_hz)
