"""The region of a detector that is resampled as the network's input."""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from scipy import sparse

from TumorForecastLib.core.volume import Array
from TumorForecastLib.geometry.view import View
from TumorForecastLib.motion.lesion import Lesion

DEFAULT_RESOLUTION = 64
MIN_CROP_MM = 100.0
_MARGIN_MM = 25.0
_PAPER_MARGINS_MM = np.array([50.0, 100.0])


@dataclass(frozen=True, eq=False)
class Crop:
    """A rectangle of `detector`, resampled to `resolution` pixels on each side."""

    detector: View
    box: tuple[int, int, int, int]
    """First column, first row, width and height, in the detector's pixels."""
    resolution: int = DEFAULT_RESOLUTION

    @staticmethod
    def from_whole_view(view: View) -> "Crop":
        """Return the crop that keeps every pixel of the square `view`."""
        return Crop(view, (0, 0, *view.size), view.size[0])

    @cached_property
    def view(self) -> View:
        """The projection geometry of the resampled pixels."""
        return self.detector.crop(self.box, (self.resolution, self.resolution))

    def get_pixels(self, frame: Array) -> Array:
        """Return `box` of the detector image `frame` (rows, columns), without resampling."""
        column, row, width, height = self.box
        return frame[row : row + height, column : column + width]

    def resample_pixels(self, pixels: Array) -> Array:
        """Resample `pixels` (height, width) of `box` to float32 (resolution, resolution)."""
        column_weights, row_weights = (_get_weights(size, self.resolution) for size in self.box[2:])
        return (column_weights @ (row_weights @ np.asarray(pixels, np.float32)).T).T


@lru_cache(maxsize=256)
def _get_weights(size: int, resolution: int) -> sparse.csr_array:
    """Return the (resolution, size) matrix that resamples one axis.

    The kernel is triangular, with the larger of the input and output pixel as its half width.
    """
    scale = size / resolution
    centres = (np.arange(resolution) + 0.5) * scale - 0.5
    weights = np.maximum(1 - np.abs(centres[:, None] - np.arange(size)) / max(scale, 1), 0)
    return sparse.csr_array(weights / weights.sum(1, keepdims=True), dtype=np.float32)


def create_lesion_crop(
    lesion: Lesion,
    view: View,
    crop_mm: float | None = None,
    resolution: int = DEFAULT_RESOLUTION,
) -> Crop:
    """Create a square crop of `view` centred on the MidP centroid of `lesion`.

    Args:
        lesion: The target.
        view: The whole detector.
        crop_mm: The side length at the lesion. By default it covers the GTV in every phase plus
            `_MARGIN_MM`, and is at least `MIN_CROP_MM`.
        resolution: The side length in pixels after resampling.
    """
    size_px = (crop_mm or compute_crop_mm(lesion, view)) / view.get_pixel_mm(lesion.centroid_mm)
    return _create_centred_crop(view, view.project(lesion.centroid_mm), size_px, resolution)


def compute_crop_mm(lesion: Lesion, view: View) -> float:
    """Return the default side length of the crop of `view`, at the lesion."""
    extents_px = [
        np.ptp(view.project(points_mm), axis=0)
        for points_mm in (lesion.points_mm, lesion.trajectory_mm)
    ]
    extent_mm = float(np.max(sum(extents_px) * view.get_pixel_mm(lesion.centroid_mm)))
    return max(MIN_CROP_MM, extent_mm + 2 * _MARGIN_MM)


def create_paper_crop(lesion: Lesion, view: View) -> Crop:
    """Create the paper's crop: the MidP GTV plus 50 mm horizontally and 100 mm vertically."""
    gtv_px = view.project(lesion.points_mm)
    size = np.ptp(gtv_px, axis=0) + 2 * _PAPER_MARGINS_MM / view.get_pixel_mm(lesion.centroid_mm)
    return _create_centred_crop(view, (gtv_px.min(0) + gtv_px.max(0)) / 2, size, DEFAULT_RESOLUTION)


def _create_centred_crop(view: View, centre: Array, size: Array, resolution: int) -> Crop:
    """Create a crop of `size` at `centre`, in pixels, shifted and clipped to fit the detector."""
    size = np.clip(np.round(size), 2, view.size).astype(int)
    origin = np.clip(np.round(centre - (size - 1) / 2), 0, view.size - size).astype(int)
    return Crop(view, (int(origin[0]), int(origin[1]), int(size[0]), int(size[1])), resolution)
