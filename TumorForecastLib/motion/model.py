"""The motion model: the MidP CT, a displacement field to each phase, and the breathing cycle."""

from dataclasses import dataclass

import numpy as np
import torch

from TumorForecastLib.core.errors import InputError
from TumorForecastLib.core.volume import Volume
from TumorForecastLib.motion.cycle import BreathingCycle
from TumorForecastLib.motion.fields import DisplacementFields
from TumorForecastLib.motion.lesion import Lesion

_MIN_LESION_MOTION_MM = 2.0


@dataclass(frozen=True, eq=False)
class MotionModel:
    midp: Volume
    fields: DisplacementFields
    cycle: BreathingCycle

    @staticmethod
    def create(
        midp: Volume, fields: DisplacementFields, lesion: Lesion, is_breath_hold: bool = False
    ) -> "MotionModel":
        """Create a model whose breathing level is the inferior displacement of `lesion`.

        Below `_MIN_LESION_MOTION_MM` of SI motion, the mean of `fields` defines the level.
        """
        chest_descent_mm = -fields.forward[:, 2].mean((1, 2, 3)).cpu().numpy().astype(float)
        lesion_descent_mm = lesion.centroid_mm[2] - lesion.trajectory_mm[:, 2]
        use_lesion = (
            np.ptp(lesion_descent_mm) > _MIN_LESION_MOTION_MM
            and lesion_descent_mm @ chest_descent_mm > 0
        )
        descent_mm = lesion_descent_mm if use_lesion else chest_descent_mm
        if not descent_mm.min() < 0 < descent_mm.max():
            raise InputError(
                f"The phases show no breathing motion: their SI range is {np.ptp(descent_mm):.2f} "
                "mm. Check that they are different phases of one 4DCT."
            )
        cycle = BreathingCycle(descent_mm / np.ptp(descent_mm), is_breath_hold)
        return MotionModel(midp, fields, cycle)

    @property
    def device(self) -> torch.device:
        return self.fields.forward.device
