"""Resampling of frames from their header's detector to a fixed view's."""

import numpy as np
from PIL import Image

from TumorForecastLib.core.volume import Array
from TumorForecastLib.geometry.cone_beam import ConeBeamGeometry

_NEGLIGIBLE_SHIFT_PX = 0.05


def resample_detector(pixels: Array, source: ConeBeamGeometry, target: ConeBeamGeometry) -> Array:
    """Return `pixels` of `source` on the detector of `target`, with NaN where they do not reach.

    The mapping is exact at equal SADs, and otherwise in the plane of the isocentre.
    """
    source_corner_mm, source_pixel_mm = _project_to_isocentre(source)
    target_corner_mm, target_pixel_mm = _project_to_isocentre(target)
    low_px = (target_corner_mm - source_corner_mm) / source_pixel_mm
    scale = target_pixel_mm / source_pixel_mm
    high_px = low_px + scale * target.detector_size
    if source.detector_size == target.detector_size and (
        np.abs([low_px, high_px - source.detector_size]).max() < _NEGLIGIBLE_SHIFT_PX
    ):
        return pixels
    # The target's pixels that lie wholly on the source.
    first = np.ceil(-low_px / scale - 1e-6).clip(0, target.detector_size).astype(int)
    stop = np.floor((source.detector_size - low_px) / scale + 1e-6)
    stop = stop.clip(0, target.detector_size).astype(int)
    result = np.full(target.detector_size[::-1], np.nan, np.float32)
    if np.all(stop > first):
        box = (low_px + scale * np.array([first, stop])).clip(0, source.detector_size)
        result[first[1] : stop[1], first[0] : stop[0]] = Image.fromarray(
            pixels.astype(np.float32)
        ).resize((stop - first).tolist(), Image.Resampling.BILINEAR, box.ravel().tolist())
    return result


def _project_to_isocentre(geometry: ConeBeamGeometry) -> tuple[Array, Array]:
    """Return the outer corner of pixel (0, 0) and the pitch, along rising columns and rows."""
    scale = geometry.sad_mm / geometry.sid_mm
    pixel_mm = scale * np.array(geometry.pixel_spacing_mm)
    centre_mm = scale * np.multiply(geometry.detector_offset_mm, (1, -1))
    return centre_mm - pixel_mm * geometry.detector_size / 2, pixel_mm
