"""Temporally correlated noise."""

import numpy as np

from TumorForecastLib.core.volume import Array


def apply_ar1_filter(innovations: Array, correlation: float) -> Array:
    """Return y[:, k] = `correlation` * y[:, k - 1] + `innovations`[:, k], from a zero state.

    `innovations` has shape (sequences, steps, ...). With an SD of sqrt(1 - `correlation`**2), the
    stationary SD of y is 1.
    """
    # Importing `scipy.signal` for its `lfilter` would add a second to each command.
    values = np.array(innovations, float)
    for step in range(1, values.shape[1]):
        values[:, step] += correlation * values[:, step - 1]
    return values
