"""Separable image filters."""

from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from TumorForecastLib.core.compilation import compile_kernel
from TumorForecastLib.core.volume import Array
from TumorForecastLib.motion.sampling import compute_axis_weights, to_tensor


def apply_gaussian_blur[Images: (Tensor, Array)](frames: Images, sigma_px: float) -> Images:
    """Blur the last two axes of the float32 `frames`."""
    if isinstance(frames, Tensor):
        row_weights, column_weights = (
            _get_gaussian_matrix(size, sigma_px, frames.device) for size in frames.shape[-2:]
        )
        return row_weights @ frames @ column_weights.T
    stack = np.ascontiguousarray(frames).reshape(-1, *frames.shape[-2:])
    out = np.empty_like(stack)
    _convolve(stack, *_get_gaussian_taps(frames.shape[-2:], sigma_px), out)
    return out.reshape(frames.shape)


@lru_cache(maxsize=32)
def _get_gaussian_matrix(size: int, sigma: float, device: torch.device) -> Tensor:
    with torch.inference_mode(False):
        return to_tensor(compute_axis_weights(np.arange(size), np.arange(size), sigma), device)


@lru_cache(maxsize=256)
def _get_gaussian_taps(shape: tuple[int, ...], sigma: float) -> tuple[Array, Array]:
    """Return half of the Gaussian with a peak of 1, and the factor that normalises each pixel."""
    rows, columns = (compute_axis_weights(np.arange(n), np.arange(n), sigma) for n in shape)
    first_row = max(rows[0], columns[0], key=len)
    taps = first_row[first_row > 0] / first_row[0]
    return taps.astype(np.float32), np.outer(rows.diagonal(), columns.diagonal()).astype(np.float32)


@compile_kernel
def _convolve(images: Array, taps: Array, factors: Array, out: Array) -> None:
    """Convolve each of `images` with symmetric `taps` along both axes, with zeros around it."""
    row_count, column_count = factors.shape
    radius = len(taps) - 1
    # Rows are `radius` zeros apart in these, so that each tap is one long loop.
    width = column_count + radius
    start = (radius + 1) * width
    padded = np.zeros((3, row_count + 2 * radius + 2, width), np.float32)
    flat = padded.reshape(3, -1)
    for image in range(len(images)):
        for row in range(row_count):
            for column in range(column_count):
                padded[0, radius + 1 + row, column] = images[image, row, column]
        _convolve_range(flat[0], taps, 1, start, row_count * width, flat[1])
        _convolve_range(flat[1], taps, width, start, row_count * width, flat[2])
        for row in range(row_count):
            for column in range(column_count):
                value = padded[2, radius + 1 + row, column]
                out[image, row, column] = value * factors[row, column]


@compile_kernel
def _convolve_range(
    values: Array, taps: Array, stride: int, start: int, count: int, out: Array
) -> None:
    centre = values[start:]
    target = out[start:]
    for index in range(count):
        target[index] = centre[index]
    for tap in range(1, len(taps)):
        weight = taps[tap]
        before = values[start - tap * stride :]
        after = values[start + tap * stride :]
        for index in range(count):
            target[index] += weight * (before[index] + after[index])


def inpaint_frames(frames: Tensor, is_known: Tensor) -> Tensor:
    """Replace the pixels of `frames` (..., rows, columns) that are not known by a smooth fill."""
    weight = is_known.float()
    values = torch.where(is_known, frames, 0)
    fill = values.sum((-2, -1), keepdim=True) / weight.sum((-2, -1), keepdim=True).clamp(min=1)
    for sigma_px in (12.0, 4.0, 1.2):
        total = apply_gaussian_blur(values, sigma_px) + 0.01 * fill
        fill = total / (apply_gaussian_blur(weight, sigma_px) + 0.01)
    return torch.where(is_known, frames, fill)


def select_quantile(values: Array, fraction: float) -> np.float32:
    """Return the element of `values` at the quantile `fraction`, far faster than `np.quantile`."""
    rank = round(fraction * (values.size - 1))
    return np.partition(values, rank, axis=None)[rank]
