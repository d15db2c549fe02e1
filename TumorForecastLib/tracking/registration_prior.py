"""The Gaussian prior of the registration's parameters, and its evolution between frames."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from TumorForecastLib.core.volume import Array
from TumorForecastLib.imaging import layers

GAIN = layers.PARAMETER_COUNT
"""The frame's line integrals per unit of the DRR's."""
SCATTER = GAIN + 1
"""Flat scatter, relative to the primary intensity near the lesion."""
PARAMETER_COUNT = SCATTER + 1

CONTRAST_SD = 0.5
_MEMORYLESS_S = 1e-6
_PRIORS: tuple[tuple[slice | int, Any, Any, Any], ...] = (
    # Parameters, mean, SD, correlation time in seconds.
    (layers.MODES, 0, 2, _MEMORYLESS_S),
    # The regional shifts change within a breath, because a real path leaves the 4DCT's loop.
    (layers.SHIFTS, 0, np.repeat([4, 1.5, 2, 3, 3], 2), np.repeat([70, 40, 2, 0.4, 0.4], 2)),
    (layers.ROTATION, 0, 0.02, 40),
    (layers.LOCAL_STRAIN, 0, 0.3, 40),
    (layers.POSITION, 0, 0.6, 10),  # relative to the surrounding tissue
    (layers.SHAPE, 0, (0.2, 0.05, 0.05), (60, 1, 1)),
    (
        layers.CONTRAST,
        1,
        CONTRAST_SD,
        _MEMORYLESS_S,
    ),  # so that each frame tests the lesion's presence
    (GAIN, 1, 0.5, 20),
    (SCATTER, 0.5, 1, 20),
)

_DECAY_PER_DEG = np.full(PARAMETER_COUNT, 1 / 100)
"""A rotation of the view changes all parameters but the shifts along the axis of rotation."""
_DECAY_PER_DEG[layers.SHIFTS][[1, 5, 7, 9]] = 0
_DECAY_PER_DEG[layers.POSITION][1] = 0


@dataclass(frozen=True, eq=False)
class Gaussian:
    mean: Array
    covariance: Array

    def condition_on_position(self, position_mm: Array) -> Array:
        """Return the most probable parameters that put the lesion at `position_mm` (2,)."""
        cross = self.covariance[:, layers.POSITION]
        innovation_mm = position_mm - self.mean[layers.POSITION]
        return self.mean + cross @ np.linalg.solve(cross[layers.POSITION], innovation_mm)


class ParameterProcess:
    """Independent Ornstein-Uhlenbeck processes, of which the lesion's position is a linear sum."""

    def __init__(self, lesion_modes_mm: Array) -> None:
        mean, sd, self._correlation_times_s = np.zeros((3, PARAMETER_COUNT))
        for index, *values in _PRIORS:
            mean[index], sd[index], self._correlation_times_s[index] = values
        self._mixing = np.eye(PARAMETER_COUNT)
        self._mixing[layers.POSITION, layers.MODES] = lesion_modes_mm
        self._mixing[layers.POSITION, layers.SHIFTS] = np.kron([1, 0, 1, 1, 1], np.eye(2))
        self._unmixing = np.linalg.inv(self._mixing)
        self.stationary = Gaussian(mean, self._mixing * sd**2 @ self._mixing.T)

    def propagate(
        self, state: Gaussian, source: "ParameterProcess", elapsed_s: float, rotation_deg: float
    ) -> Gaussian:
        """Return the distribution after `state` of `source`. It tends to `stationary`."""
        decay = elapsed_s / self._correlation_times_s + rotation_deg * _DECAY_PER_DEG
        transition = self._mixing * np.exp(-decay) @ source._unmixing
        stationary = self.stationary
        excess = state.covariance - source.stationary.covariance
        return Gaussian(
            stationary.mean + transition @ (state.mean - stationary.mean),
            stationary.covariance + transition @ excess @ transition.T,
        )
