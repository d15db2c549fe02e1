"""Monte Carlo dose coverage of a PTV, which uses no margin recipe."""

import numpy as np
from scipy import special

_DIRECTIONS = np.random.default_rng(0).normal(size=(60, 3))
_DIRECTIONS /= np.linalg.norm(_DIRECTIONS, axis=1, keepdims=True)
_SAMPLE_COUNT = 100


def compute_coverage_percent(
    motion, expansion_mm, planning, bias_sd_mm=0, envelope_mm=((0, 0, 0),), patient_count=600
):
    """Return the share of patients whose whole target gets the prescribed isodose.

    The planned dose has a Gaussian edge, with that isodose on the PTV. Each patient has random
    delineation and setup errors, and in every fraction the motion of one row of `motion`.

    Args:
        expansion_mm: The semi-axes of the ellipsoid from the target to the PTV.
        envelope_mm: The GTV's offsets (n, 3) that the target includes, as an ITV does.
    """
    rng = np.random.default_rng(1)
    edge_mm = np.linalg.norm(_DIRECTIONS * expansion_mm, axis=1)
    edge_mm += (envelope_mm @ _DIRECTIONS.T).max(0)
    edge_mm += planning.penumbra_mm * special.ndtri(planning.isodose_percent / 100)
    is_beam_on = motion.is_beam_on
    covered_count = 0
    for row in rng.choice(np.flatnonzero(is_beam_on.any(1)), patient_count):
        errors_mm = rng.choice(motion.errors_mm[row, is_beam_on[row]], _SAMPLE_COUNT)
        for sd_mm in (planning.delineation_mm, planning.setup_systematic_mm, bias_sd_mm):
            errors_mm += rng.normal(0, sd_mm, 3)
        daily_mm = rng.normal(0, planning.setup_random_mm, (planning.fraction_count, 3))
        errors_mm += np.resize(daily_mm, errors_mm.shape)
        doses = special.ndtr((edge_mm - errors_mm @ _DIRECTIONS.T) / planning.penumbra_mm).mean(0)
        covered_count += 100 * doses.min() >= planning.isodose_percent
    return 100 * covered_count / patient_count
