"""The robust comparison of frames with a layered DRR: one Gauss-Newton system, and the fit's quality."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from TumorForecastLib.core.compilation import compile_kernel
from TumorForecastLib.core.volume import Array
from TumorForecastLib.imaging import layers
from TumorForecastLib.imaging.filters import apply_gaussian_blur
from TumorForecastLib.imaging.layers import LayeredProjector
from TumorForecastLib.tracking.photometry import compute_darkening, fit_exposure
from TumorForecastLib.tracking.registration_prior import GAIN, PARAMETER_COUNT, SCATTER
from TumorForecastLib.tracking.residuals import (
    compute_geometric_mean,
    compute_gradient_energy,
    compute_gradients,
    sum_pixels,
    sum_products,
)

_EDGE_VARIANCE_FACTOR = 6.0
"""The variance that is added on an obstruction's edge, relative to the typical variance."""
_STRAIGHT_EDGE_WEIGHT = 0.15
"""The weight in the edge mask of a straight obstruction that is not opaque, and so is modelled."""
_SHADOW_LINE_INTEGRAL = 0.35
_MIN_SHADOW_CONTRAST = 0.4
"""A region that an obstruction darkens by `_SHADOW_LINE_INTEGRAL` is masked if the anatomy has
less than this fraction of its modelled contrast there."""


@dataclass(frozen=True)
class Scale:
    """The filters and the window of one resolution level."""

    band_px: tuple[float, float]
    """The SDs of the difference of Gaussians."""
    denoising_px: float
    window_sd_mm: float
    anatomy_sd_mm: float
    """The wider window in which the anatomy must match."""
    is_fine: bool

    @cached_property
    def noise_gain(self) -> float:
        """The variance of white noise after both filters, per unit of its gradient energy."""
        impulse = np.zeros((1, 65, 65), np.float32)
        impulse[0, 32, 32] = 1
        response = apply_gaussian_blur(_apply_band_pass(impulse, self.band_px), self.denoising_px)
        energy = compute_gradient_energy(compute_gradients(impulse))
        return float(2 * np.square(response).sum() / energy.sum())


class FitQuality(NamedTuple):
    correlation: float
    """Between the band-passed frame and the DRR, around the lesion."""
    visible_fraction: float
    """The fraction of the lesion's projection on pixels that are neither masked nor shadowed."""
    edge_fraction: float
    """The fraction of the lesion's outline that is masked, shadowed or on an obstruction's edge."""
    misfit: float
    """The RMS residual on the lesion's outline beyond the noise, relative to the contrast of that outline."""
    contrast_deficit: float
    """The share of the planned contrast that is missing, but was taken for a negative obstruction."""


class FrameComparison:
    """Compares `images` (n, size, size) with the DRRs of `parameters`, where `valid` is 1."""

    def __init__(
        self,
        projector: LayeredProjector,
        scale: Scale,
        images: Array,
        valid: Array,
        parameters: Array,
    ) -> None:
        self._projector = projector
        self._scale = scale
        self._parameters = parameters
        self._frames = frames = projector.render(parameters)
        window = frames.create_window(scale.window_sd_mm)
        mean = sum_products(frames.line_integrals, window) / sum_pixels(window)
        self._gain = gain = parameters[:, GAIN, None, None]
        scatter = parameters[:, SCATTER, None, None]
        primary = np.exp(mean - frames.line_integrals)
        exposure = fit_exposure(images, primary, gain, scatter, valid, window, scale.is_fine)
        obstructions, is_any_edge, _ = exposure.obstructions
        self._curved = exposure.curved_obstructions
        intensity = exposure.primary + scatter
        self._slope = gain * exposure.primary / intensity
        # The channels are the derivatives by gain and by scatter, and the residual.
        photometric = np.stack([exposure.unit_model, -gain / intensity, exposure.residual], 1)
        self._filtered = filtered = _apply_band_pass(photometric, scale.band_px, valid[:, None])
        self._filtered_sums = _apply_band_pass(frames.layer_sums, scale.band_px)

        anatomy = gain * filtered[:, 0]
        unobstructed = anatomy * (gain * primary / (primary + scatter) / self._slope)
        is_shadow = exposure.is_opaque | _find_shadows(
            obstructions, unobstructed, anatomy + filtered[:, 2], valid * (1 - is_any_edge)
        )
        self._unshadowed = valid * ~is_shadow
        has_shadow = is_shadow.any((1, 2), keepdims=True)
        edge_weights = np.where(has_shadow, 1, _STRAIGHT_EDGE_WEIGHT).astype(np.float32)
        self._is_edge = np.maximum(self._curved.is_edge, edge_weights * is_any_edge)
        self._window = window = window * self._unshadowed

        energy = apply_gaussian_blur(np.square(filtered[:, 2]), 2.0)
        variance = energy / (apply_gaussian_blur(valid, 2.0) + 1e-6) + 1e-6
        self._typical_variance = compute_geometric_mean(variance, window)
        self._variance = variance + self._typical_variance * (
            0.1 + _EDGE_VARIANCE_FACTOR * apply_gaussian_blur(self._is_edge, 1.0)
        )

    def compute_normal_matrices(self) -> Array:
        """Return the weighted Gram matrices of the Jacobian and the residual, (n, rows, rows)."""
        count = len(self._window)
        weights = np.sqrt(self._window / self._variance).reshape(count, 1, -1)
        system = np.empty((count, PARAMETER_COUNT + 1, weights.shape[2]), np.float32)
        jacobian = system[:, : layers.PARAMETER_COUNT]
        self._projector.write_jacobian(
            self._parameters, self._frames, self._filtered_sums, jacobian
        )
        jacobian *= self._slope.reshape(weights.shape) * weights
        system[:, layers.PARAMETER_COUNT :] = self._filtered.reshape(count, 3, -1) * weights
        return _compute_gram_matrices(system)

    def measure_quality(self) -> list[FitQuality]:
        scale = self._scale
        unshadowed = self._unshadowed
        # Smoothing removes most of the noise, so the correlation measures the anatomy alone.
        smooth = apply_gaussian_blur(self._filtered[:, ::2], scale.denoising_px)
        model, residual = smooth.swapaxes(0, 1)
        frame = residual + self._gain * model
        # The lesion is left out, because a round one also matches in a mirrored frame.
        lesion = self._frames.layer_sums[:, -1]
        is_background = lesion < 0.1 * lesion.max((1, 2), keepdims=True)
        reliability = self._typical_variance / (self._variance + 2 * self._typical_variance)
        window = self._frames.create_window(scale.anatomy_sd_mm)
        weight = window * unshadowed * is_background * reliability
        energies = sum_products(weight, model**2) * sum_products(weight, frame**2)
        correlation = sum_products(weight, model * frame) / (np.sqrt(energies) + 1e-12)
        visible_fraction = sum_products(lesion, unshadowed) / (sum_pixels(lesion) + 1e-9)

        footprint = apply_gaussian_blur(self._filtered_sums[:, -1] ** 2, 1.5)
        footprint /= sum_pixels(footprint) + 1e-12
        edge_fraction = sum_products(footprint, np.maximum(self._is_edge, 1 - unshadowed))
        signal = self._filtered_sums[:, -1] * self._slope
        contrast = np.minimum(self._parameters[:, layers.CONTRAST, None, None], 1)
        signal_energy = sum_products(footprint, (signal * contrast) ** 2)
        excess = residual**2 - scale.noise_gain * self._curved.noise
        excess_energy = sum_products(footprint * unshadowed * (1 - self._is_edge), excess)
        misfit = np.sqrt(np.maximum(excess_energy, 0) / (signal_energy + 1e-12))

        signal *= unshadowed
        curved = _apply_band_pass(self._curved.line_integrals, scale.band_px)
        deficit = -sum_products(curved, signal) / (sum_products(signal, signal) + 1e-12)
        columns = [correlation, visible_fraction, edge_fraction, misfit, np.maximum(deficit, 0)]
        return [FitQuality(*row) for row in np.hstack(columns)[..., 0].tolist()]


@compile_kernel
def _compute_gram_matrices(systems: Array) -> Array:
    """Return `systems` (n, rows, pixels) times its transpose. BLAS would start threads for this."""
    count, row_count, pixel_count = systems.shape
    products = np.empty((count, row_count, row_count))
    for index in range(count):
        for row in range(row_count):
            for other in range(row + 1):
                total = np.float32(0)
                for pixel in range(pixel_count):
                    total += systems[index, row, pixel] * systems[index, other, pixel]
                products[index, row, other] = products[index, other, row] = total
    return products


def _apply_band_pass(
    images: Array, band_px: tuple[float, float], valid: Array | None = None
) -> Array:
    """Filter `images` (n, channels, size, size), by normalised convolution if `valid` is given."""
    low_px, high_px = band_px
    if valid is None:
        detail = images - apply_gaussian_blur(images, high_px)
    else:
        smooth = apply_gaussian_blur(images * valid, high_px)
        detail = (images - smooth / (apply_gaussian_blur(valid, high_px) + 1e-6)) * valid
    return apply_gaussian_blur(detail, low_px) if low_px else detail


def _find_shadows(obstructions: Array, model: Array, frame: Array, weight: Array) -> Array:
    """Return a mask of the pixels behind an opaque obstruction, where only scatter arrives."""
    is_dark = compute_darkening(obstructions) > _SHADOW_LINE_INTEGRAL
    weighted_model = weight * is_dark * model
    contrast = sum_products(weighted_model, frame) / (sum_products(weighted_model, model) + 1e-9)
    return is_dark & (contrast < _MIN_SHADOW_CONTRAST)
