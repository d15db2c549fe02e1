"""A kV imager that turns with the gantry."""

from dataclasses import dataclass, replace

from TumorForecastLib.geometry.cone_beam import ConeBeamGeometry
from TumorForecastLib.geometry.patient_setup import PatientSetup
from TumorForecastLib.geometry.view import View

VARIAN_SOURCE_MINUS_GANTRY_DEG = -90.0
ELEKTA_SOURCE_MINUS_GANTRY_DEG = 90.0


@dataclass(frozen=True)
class Arc:
    """One treatment beam. Its angles are the treatment head's, by IEC 61217."""

    start_gantry_deg: float
    sweep_deg: float
    """Positive is clockwise (rising angles). A static beam has 0."""
    couch_angle_deg: float = 0.0

    @property
    def stop_gantry_deg(self) -> float:
        return (self.start_gantry_deg + self.sweep_deg) % 360

    def describe(self) -> str:
        text = f"gantry {self.start_gantry_deg:g}"
        if self.sweep_deg:
            text += f" {'CW' if self.sweep_deg > 0 else 'CC'} to {self.stop_gantry_deg:g}"
        return f"{text}, couch {self.couch_angle_deg:g}" if self.couch_angle_deg else text


@dataclass(frozen=True)
class RotatingView:
    name: str
    geometry: ConeBeamGeometry
    """The nominal geometry, at source angle 0. A frame's header overrides it."""
    setup: PatientSetup
    source_minus_gantry_deg: float | None = None
    """The kV source's angle minus the treatment head's, if the machine is known."""
    arcs: tuple[Arc, ...] = ()
    """The beams of the RT Plan, if one was given."""

    def create_view(self, source_angle_deg: float) -> View:
        geometry = replace(self.geometry, source_angle_deg=float(source_angle_deg))
        return geometry.create_view(self.name, self.setup)
