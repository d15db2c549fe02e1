"""Obstructions that are constant along one direction, such as a couch rail.

Averaging the residual along that direction gives the obstruction's profile. A lesion covers only a
small part of each line, so its outline stays in the residual even where it touches an edge.
"""

import numpy as np

from TumorForecastLib.core.compilation import compile_kernel
from TumorForecastLib.core.volume import Array
from TumorForecastLib.imaging.filters import apply_gaussian_blur
from TumorForecastLib.tracking.residuals import sum_products

_MIN_STEP_ENERGY = 5e-4
"""The excess of squared gradients in the dominant direction, per row of the image."""
_MIN_COHERENCE = 0.5
_COARSE_BIN_PX = 2.0
_FINE_BIN_PX = 0.5
_TREND_PX = 5.0


def find_edge_direction(obstructions: Array, window: Array) -> tuple[Array, Array]:
    """Return whether each image (n, size, size) has one dominant gradient under `window`, and its angle."""
    smooth = apply_gaussian_blur(obstructions, 1.0)
    diagonal = smooth[:, 1:, 1:] - smooth[:, :-1, :-1]
    antidiagonal = smooth[:, 1:, :-1] - smooth[:, :-1, 1:]
    along_x = (diagonal - antidiagonal) / 2
    along_y = (diagonal + antidiagonal) / 2
    xx, xy, yy = (
        sum_products(first * window[:, 1:, 1:], second).ravel()
        for first, second in ((along_x, along_x), (along_x, along_y), (along_y, along_y))
    )
    threshold = np.maximum(_MIN_COHERENCE * (xx + yy), _MIN_STEP_ENERGY * obstructions.shape[1])
    return np.hypot(xx - yy, 2 * xy) > threshold, np.arctan2(2 * xy, xx - yy) / 2


def refine_angles(residual: Array, weights: Array, angles: Array) -> tuple[Array, Array]:
    """Return `angles` (n,) after a Gauss-Newton step, and `fit_lines` at the given ones."""
    lines, remainder = fit_lines(residual, weights, angles)
    along_rows, along_columns = np.gradient(lines, axis=(1, 2))
    cosine = np.cos(angles)[:, None, None]
    sine = np.sin(angles)[:, None, None]
    along_px = _project_pixels(residual.shape[-1], angles + np.pi / 2)
    derivative = (along_columns * cosine + along_rows * sine) * along_px
    weighted = weights * derivative
    steps = (weighted * remainder).sum((1, 2)) / ((weighted * derivative).sum((1, 2)) + 1e-9)
    return angles + steps, lines


def fit_lines(residual: Array, weights: Array, angles: Array) -> tuple[Array, Array]:
    """Split `residual` (n, size, size) into the part that varies only along `angles`, and detail."""
    across_px = _project_pixels(residual.shape[-1], angles)
    coarse = _average_lines(residual, weights, across_px / _COARSE_BIN_PX)
    detail = residual - coarse
    # A fine bin holds only a part of a nearly vertical line, so it would absorb a trend.
    trend = apply_gaussian_blur(np.stack([detail * weights, weights]), _TREND_PX)
    detail -= trend[0] / (trend[1] + 1e-6)
    fine = _average_lines(detail, weights, across_px / _FINE_BIN_PX)
    return coarse + fine, detail - fine


def _project_pixels(size: int, angles: Array) -> Array:
    axis_px = np.arange(size, dtype=np.float32) - (size - 1) / 2
    return (
        axis_px * np.cos(angles)[:, None, None] + axis_px[:, None] * np.sin(angles)[:, None, None]
    )


def _average_lines(images: Array, weights: Array, coordinates: Array) -> Array:
    """Replace each pixel by the weighted mean of those with the same `coordinates`, in unit bins."""
    coordinates = coordinates - coordinates.min((1, 2), keepdims=True)
    bin_count = 4 * images.shape[-1]
    means = np.empty(images.shape, np.float32)
    for index, out in enumerate(means):
        _write_bin_means(
            images[index].ravel(),
            weights[index].ravel(),
            coordinates[index].ravel(),
            out.ravel(),
            bin_count,
        )
    return means


@compile_kernel
def _write_bin_means(
    values: Array, weights: Array, coordinates: Array, out: Array, bin_count: int
) -> None:
    """Each value is shared linearly between the two bins next to its coordinate."""
    totals = np.zeros(bin_count)
    counts = np.full(bin_count, 1e-3)
    for pixel in range(len(values)):
        lower = min(max(int(coordinates[pixel]), 0), bin_count - 2)
        upper_weight = (coordinates[pixel] - lower) * weights[pixel]
        totals[lower] += (weights[pixel] - upper_weight) * values[pixel]
        counts[lower] += weights[pixel] - upper_weight
        totals[lower + 1] += upper_weight * values[pixel]
        counts[lower + 1] += upper_weight
    for index in range(bin_count):
        totals[index] /= counts[index]
    for pixel in range(len(values)):
        lower = min(max(int(coordinates[pixel]), 0), bin_count - 2)
        out[pixel] = totals[lower] + (coordinates[pixel] - lower) * (
            totals[lower + 1] - totals[lower]
        )
