"""The detector's response to a DRR: gain, flat scatter, and the obstructions in a frame."""

from dataclasses import dataclass

import numpy as np

from TumorForecastLib.core.volume import Array
from TumorForecastLib.imaging.filters import select_quantile
from TumorForecastLib.tracking import straight_edges
from TumorForecastLib.tracking.residuals import Obstructions, extract_obstructions

_MIN_TRANSMISSION = 0.2
_OPAQUE_STEP = 0.7
"""In detected line integral. Behind such an edge, gain and scatter alone could imitate the anatomy."""


@dataclass(frozen=True, eq=False)
class Exposure:
    """A model of frames. Each image is (n, size, size)."""

    primary: Array
    """The primary intensity that reaches the detector, about 1 near the lesion."""
    unit_model: Array
    """The anatomy's line integrals at unit gain."""
    residual: Array
    """The frame less the anatomy and the obstructions."""
    obstructions: Obstructions
    """All of them, with the edges of the straight ones."""
    curved_obstructions: Obstructions
    """Those that remain once the straight ones are modelled."""
    is_opaque: Array
    """True behind a straight obstruction that passes too little to be modelled."""


def compute_darkening(obstructions: Array) -> Array:
    """Return the line integrals `obstructions` (n, size, size) above their unobstructed level."""
    levels = np.array([select_quantile(image[::4, ::4], 0.1) for image in obstructions])
    return obstructions - levels[:, None, None]


def fit_exposure(
    images: Array,
    primary: Array,
    gain: Array,
    scatter: Array,
    valid: Array,
    window: Array,
    is_aligned: bool,
) -> Exposure:
    """Compare `images` with the DRR intensities `primary`. `gain` and `scatter` are (n, 1, 1).

    Straight obstructions are fitted only if the model `is_aligned`. Before that, they would absorb
    the error of `gain` and `scatter` along the chest wall.
    """
    weights = window * valid
    unit_model = -np.log(primary + scatter)
    model = gain * unit_model
    residual = images - model
    obstructions = curved = extract_obstructions(residual, model, weights)
    is_opaque = np.zeros(images.shape, bool)
    rows = np.empty(0, int)
    if is_aligned:
        is_straight, angles = straight_edges.find_edge_direction(curved.line_integrals, window)
        rows = np.flatnonzero(is_straight)
    if len(rows):
        gain, scatter, valid = gain[rows], scatter[rows], valid[rows]
        is_opaque[rows] = compute_darkening(obstructions.line_integrals[rows]) > _OPAQUE_STEP
        angles, lines = straight_edges.refine_angles(residual[rows], valid, angles[rows])
        # An obstruction attenuates the primary beam but not the scatter, so it lowers the contrast.
        detected = np.exp(-np.maximum(compute_darkening(lines), 0) / gain)
        transmission = np.maximum(detected * (1 + scatter) - scatter, _MIN_TRANSMISSION)
        primary = primary.copy()
        primary[rows] *= transmission
        unit_model[rows] = np.log(
            (transmission + scatter) / (1 + scatter) / (primary[rows] + scatter)
        )
        model = gain * unit_model[rows]
        residual[rows] = images[rows] - model
        lines, _ = straight_edges.fit_lines(residual[rows], valid, angles)
        rest = extract_obstructions(residual[rows] - lines, model, weights[rows])
        curved = Obstructions(*map(np.copy, obstructions))
        for field, values in zip(curved, rest, strict=True):
            field[rows] = values
        obstructions.line_integrals[rows] = lines + rest.line_integrals
    return Exposure(
        primary, unit_model, residual - obstructions.line_integrals, obstructions, curved, is_opaque
    )
