"""The source and detector of one projection, in IEC 61217 fixed coordinates."""

from dataclasses import dataclass

import numpy as np

from TumorForecastLib.geometry.patient_setup import PatientSetup
from TumorForecastLib.geometry.view import View


@dataclass(frozen=True)
class ConeBeamGeometry:
    source_angle_deg: float
    """The kV source's angle: 0 is above the isocentre, 90 at the left of an HFS patient."""
    sad_mm: float
    """The source-to-axis distance. Infinity gives a parallel beam."""
    sid_mm: float
    """The source-to-detector distance. A parallel beam ignores it."""
    pixel_spacing_mm: tuple[float, float]
    """The column and row pitch on the detector."""
    detector_size: tuple[int, int]
    """Columns, rows."""
    detector_offset_mm: tuple[float, float] = (0.0, 0.0)
    """The detector centre relative to the central ray: towards higher columns, and towards IEC +Y."""

    def create_view(self, name: str, setup: PatientSetup) -> View:
        """Return the projection of the planning CT. Row 0 is nearest to the gantry."""
        cosine = np.cos(np.radians(self.source_angle_deg))
        sine = np.sin(np.radians(self.source_angle_deg))
        # The rows are the directions of rising columns, rising rows and the central ray.
        rotation = np.array([[cosine, 0, -sine], [0, -1, 0], [-sine, 0, -cosine]])
        extrinsic = rotation @ setup.lps_to_iec[:3]
        if np.isinf(self.sad_mm):
            extrinsic[2] = (0, 0, 0, 1)
            focal_length_mm = 1.0
        else:
            extrinsic[2, 3] += self.sad_mm
            focal_length_mm = self.sid_mm
        offset_px = np.divide(self.detector_offset_mm, self.pixel_spacing_mm) * (1, -1)
        intrinsic = np.diag([*np.divide(focal_length_mm, self.pixel_spacing_mm), 1])
        intrinsic[:2, 2] = (np.array(self.detector_size) - 1) / 2 - offset_px
        return View(name, self.detector_size, intrinsic @ extrinsic, self.source_angle_deg)
