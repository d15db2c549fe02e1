"""Van Herk's margin recipe, for any isodose level, penumbra and number of fractions."""

import numpy as np
from scipy import special

from TumorForecastLib.core.planning import Planning
from TumorForecastLib.core.volume import Array

SYSTEMATIC_FACTOR = 2.5
"""The radius in SDs that holds the 3D systematic error of 90 % of patients."""


def compute_isodose_factor(isodose_percent: float) -> float:
    """Return the distance in SDs of the penumbra from the 50 % isodose to `isodose_percent`."""
    return float(special.ndtri(isodose_percent / 100))


def combine_errors(
    systematic_mm: Array, random_mm: Array, planning: Planning
) -> tuple[Array, Array]:
    """Add the delineation and setup errors to the SDs of the motion, and return both totals.

    The mean of the random setup error over few fractions is not zero, and so is systematic.
    """
    setup_mean_mm2 = planning.setup_random_mm**2 / planning.fraction_count
    systematic_mm2 = planning.delineation_mm**2 + planning.setup_systematic_mm**2 + setup_mean_mm2
    random_mm2 = planning.setup_random_mm**2 - setup_mean_mm2
    return (
        np.sqrt(np.square(systematic_mm) + systematic_mm2),
        np.sqrt(np.square(random_mm) + random_mm2),
    )


def compute_margin_mm(systematic_mm: Array, random_mm: Array, planning: Planning) -> Array:
    """Return the margin for the total SDs `systematic_mm` and `random_mm`."""
    blur_mm = np.hypot(random_mm, planning.penumbra_mm) - planning.penumbra_mm
    isodose_factor = compute_isodose_factor(planning.isodose_percent)
    return SYSTEMATIC_FACTOR * systematic_mm + isodose_factor * blur_mm
