"""Separation of obstructions from the residual image of a registration.

An object that is not in the CT adds a piecewise smooth image with sharp edges. Its edges are the
residual gradients that neither noise nor a misalignment of the model explains.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy import fft

from TumorForecastLib.core.volume import Array
from TumorForecastLib.imaging.filters import apply_gaussian_blur

_NOISE_FACTOR = 6.0
_MODEL_FACTOR = 1.2
_MIN_EDGE_STEP = 0.015
"""An edge's squared gradient exceeds the sum of the noise's and the model's, times the factors
above, and the square of this step in line integral per pixel."""


def sum_pixels(images: Array) -> Array:
    """Sum `images` (n, rows, columns) to (n, 1, 1)."""
    return np.einsum("nij->n", images)[:, None, None]


def sum_products(first: Array, second: Array) -> Array:
    """As `sum_pixels` of the product, without storing it."""
    return np.einsum("nij,nij->n", first, second)[:, None, None]


def compute_geometric_mean(values: Array, weights: Array) -> Array:
    """Average positive `values` (n, rows, columns) with `weights`. Returns (n, 1, 1)."""
    return np.exp(sum_products(np.log(values), weights) / (sum_pixels(weights) + 1e-6))


class Obstructions(NamedTuple):
    line_integrals: Array
    """Up to a constant, (n, size, size)."""
    is_edge: Array
    """A soft mask, (n, size, size)."""
    noise: Array
    """The typical `compute_gradient_energy` of the residual, (n, 1, 1)."""


def compute_gradient_energy(gradients: Array) -> Array:
    """Return the square of the smoothed `gradients`, which are from `compute_gradients`."""
    return np.square(apply_gaussian_blur(gradients, 0.6))


def extract_obstructions(residual: Array, model: Array, window: Array) -> Obstructions:
    """All arguments are (n, size, size). The noise level is measured under `window`."""
    gradients = compute_gradients(residual)
    energy = compute_gradient_energy(gradients)
    mean_energy = apply_gaussian_blur(0.5 * (energy[:, 0] + energy[:, 1]), 1.0)
    noise = compute_geometric_mean(mean_energy + 1e-7, window)
    threshold = _MODEL_FACTOR * apply_gaussian_blur(np.square(compute_gradients(model)), 1.5)
    threshold += (_NOISE_FACTOR * noise + _MIN_EDGE_STEP**2)[:, None]
    ratio = (energy / threshold).clip(1e-3, 1e3)
    odds = ratio * ratio * ratio
    is_edge = np.minimum(2 * apply_gaussian_blur(odds / (1 + odds), 0.8), 1)
    line_integrals = _integrate_gradients(gradients * is_edge)
    return Obstructions(line_integrals, np.maximum(is_edge[:, 0], is_edge[:, 1]), noise)


def compute_gradients(images: Array) -> Array:
    """Return forward differences along columns and rows, (n, 2, size, size)."""
    gradients = np.zeros((len(images), 2, *images.shape[1:]), np.float32)
    np.subtract(images[:, :, 1:], images[:, :, :-1], out=gradients[:, 0, :, :-1])
    np.subtract(images[:, 1:], images[:, :-1], out=gradients[:, 1, :-1])
    return gradients


def _integrate_gradients(gradients: Array) -> Array:
    """Invert `compute_gradients` by least squares: a Poisson equation, diagonal in the DCT."""
    divergence = gradients[:, 0] + gradients[:, 1]
    divergence[:, :, 1:] -= gradients[:, 0, :, :-1]
    divergence[:, 1:] -= gradients[:, 1, :-1]
    dct, inverse_eigenvalues = _get_poisson_basis(divergence.shape[-1])
    return dct.T @ (dct @ divergence @ dct.T * inverse_eigenvalues) @ dct


@lru_cache(maxsize=8)
def _get_poisson_basis(size: int) -> tuple[Array, Array]:
    eigenvalues = 2 * np.cos(np.pi * np.arange(size) / size) - 2
    sums = eigenvalues[:, None] + eigenvalues
    sums[0, 0] = np.inf
    dct = fft.dct(np.eye(size), norm="ortho", axis=0)
    return dct.astype(np.float32), (1 / sums).astype(np.float32)
