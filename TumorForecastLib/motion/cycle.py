"""The mapping from a breathing level to weights of the phases."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from TumorForecastLib.core.volume import Array

_BRANCH_TRANSITION_RATE_PER_S = 0.1
_RATE_WINDOW_S = 0.25


@dataclass(frozen=True, eq=False)
class BreathingCycle:
    levels: Array
    """The breathing level of each phase in cycle order, (phases,). It is 0 at the MidP."""
    is_breath_hold: bool = False
    """Whether the phases are assumed levels of a hold, so that simulations use holds."""

    def compute_weights(self, level: Array, time_s: Array) -> Array:
        """Return the weights of the phases' fields, (..., times, phases).

        A rising level interpolates the inhale branch and a falling one the exhale branch, which
        gives hysteresis. Outside the range of `levels`, the extreme phase's field is scaled.

        Args:
            level: The breathing signal in the units of `levels`, (..., times).
            time_s: The sample times, (times,).
        """
        step_s = float(np.median(np.diff(time_s)))
        smoothed_level = ndimage.gaussian_filter1d(level, _RATE_WINDOW_S / step_s, mode="nearest")
        rate_per_s = np.gradient(smoothed_level, time_s, axis=-1)
        inhale_fraction = 0.5 + 0.5 * np.tanh(rate_per_s[..., None] / _BRANCH_TRANSITION_RATE_PER_S)
        inhale_weights = self._compute_branch_weights(level, 1)
        exhale_weights = self._compute_branch_weights(level, -1)
        return inhale_fraction * inhale_weights + (1 - inhale_fraction) * exhale_weights

    def _compute_branch_weights(self, level: Array, direction: int) -> Array:
        """Interpolate from end-exhale to end-inhale, in phase order (`direction` 1) or reverse (-1)."""
        phase_count = len(self.levels)
        phase = int(self.levels.argmin())
        indices = [phase]
        while phase != self.levels.argmax():
            phase = (phase + direction) % phase_count
            if self.levels[phase] > self.levels[indices[-1]]:
                indices.append(phase)
        knots = self.levels[indices]
        weights = np.stack(
            [np.interp(level, knots, row) for row in np.eye(phase_count)[:, indices]], -1
        )
        extrapolation_factor = np.maximum(np.maximum(level / knots[0], level / knots[-1]), 1)
        return weights * extrapolation_factor[..., None]
