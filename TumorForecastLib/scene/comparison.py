"""One image of a frame and its DRR, in which a mismatch shows as a double or a broken edge."""

from dataclasses import replace

import numpy as np

from TumorForecastLib.core.frame import Frame, IntensityType, to_line_integrals
from TumorForecastLib.core.volume import Array

COMPARISONS = {
    "checkerboard": "Checkerboard",
    "blend": "Blend",
    "frame": "Frame alone",
    "drr": "DRR alone",
}
"""The title of each mode. Saved scenes store the keys, and the first is the default."""
_SQUARES_PER_SIDE = 6


def combine_with_drr(frame: Frame, drr: Array, comparison: str) -> Frame:
    """Mix `frame` with the line integrals `drr`, scaled to the frame's mean and contrast."""
    pixels = to_line_integrals(frame.pixels, frame.intensity_type)
    drr = np.asarray(drr, np.float32)
    is_valid = np.isfinite(pixels) & np.isfinite(drr)
    if is_valid.any() and (drr_sd := drr[is_valid].std()) > 0:
        scale = pixels[is_valid].std() / drr_sd
        drr = (drr - drr[is_valid].mean()) * scale + pixels[is_valid].mean()
    square_size_px = max(max(pixels.shape) // _SQUARES_PER_SIDE, 1)
    is_drr_square = (np.indices(pixels.shape) // square_size_px).sum(0) % 2 == 1
    combined = {
        "checkerboard": np.where(is_drr_square, drr, pixels),
        "blend": (pixels + drr) / 2,
        "frame": pixels,
        "drr": drr,
    }[comparison]
    return replace(frame, pixels=combined, intensity_type=IntensityType.LINE_INTEGRALS)
