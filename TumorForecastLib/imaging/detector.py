"""A flat-panel detector model: blur, lag, scatter, gain and quantum noise."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from TumorForecastLib.core.volume import Array
from TumorForecastLib.imaging.filters import apply_gaussian_blur
from TumorForecastLib.motion.sampling import to_tensor

_BLUR_MM = 1.5


def _to_per_frame(values: Array, device: torch.device) -> Tensor:
    return to_tensor(values, device).view(-1, 1, 1)


@dataclass(frozen=True, eq=False)
class Detector:
    """Each setting has one value, or one for each frame."""

    photons_per_mm2: Array
    """Detected behind the patient, on average over the frame."""
    scatter: Array
    """The ratio of scattered to primary photons."""
    contrast: Array
    """The beam's attenuation, relative to the DRR's."""
    blur: Array
    """0 is none, 1 is a Gaussian of sd 1.5 mm, and below 0 sharpens."""
    lag: Array
    """The fraction of the previous frame that remains."""
    shading: Array
    """(n, 4): the slope and curvature of the gain across the frame."""

    @staticmethod
    def sample_clinical(rng: Generator) -> "Detector":
        """Sample one day's parameters of the `noisy` detector."""
        low, high = (400, 0.3, 0.8, 0.1, 0.01), (2000, 1.2, 1.15, 0.5, 0.05)
        return Detector(*rng.uniform(low, high)[:, None], rng.normal(0, 0.04, (1, 4)))  # type: ignore[call-arg]

    @staticmethod
    def sample_for_training(rng: Generator, count: int) -> "Detector":
        """Sample parameters for `count` frames, from ideal to worse than clinical."""
        severity = np.minimum(rng.uniform(0, 1.3, count), 1)
        return Detector(
            np.exp(rng.uniform(np.log(120), np.log(4000), count)) / (severity**2 + 1e-3),
            severity * rng.uniform(0, 2, count),
            rng.uniform(0.6, 1.4, count),
            rng.uniform(-0.8, 0.9, count),
            severity * rng.uniform(0, 0.06, count),
            rng.normal(0, 0.08, (count, 4)) * severity[:, None],
        )

    def __call__(self, line_integrals: Tensor, pixel_mm: float, rng: Generator) -> Tensor:
        """Return the measured line integrals, (frames, rows, columns)."""
        return self.add_noise(self.compute_counts(line_integrals, pixel_mm), pixel_mm, rng)

    def compute_counts(self, line_integrals: Tensor, pixel_mm: float) -> Tensor:
        """Return the expected counts (frames, rows, columns), relative to air."""
        device = line_integrals.device
        rows, columns = line_integrals.shape[1:]
        to_per_frame = partial(_to_per_frame, device=device)
        counts = (line_integrals * to_per_frame(-self.contrast)).exp_()
        counts = counts.lerp(
            apply_gaussian_blur(counts, _BLUR_MM / pixel_mm), to_per_frame(self.blur)
        ).clamp_(min=1e-7)
        counts = counts.lerp(torch.cat([counts[:1], counts[:-1]]), to_per_frame(self.lag))
        counts += to_per_frame(self.scatter) * apply_gaussian_blur(counts, 40 / pixel_mm)
        x, y = (
            torch.linspace(-1, 1, columns, device=device),
            torch.linspace(-1, 1, rows, device=device),
        )
        x_slope, x_curvature, y_slope, y_curvature = (
            to_per_frame(column) for column in self.shading.T
        )
        counts *= (x_slope * x + x_curvature * x**2).exp() * (
            y_slope * y[:, None] + y_curvature * y[:, None] ** 2
        ).exp()
        return counts

    def add_noise(self, counts: Tensor, pixel_mm: float, rng: Generator) -> Tensor:
        """Return noisy line integrals. It overwrites `counts` (frames, rows, columns)."""
        device = counts.device
        counts_per_photon = counts.mean((1, 2), keepdim=True) / _to_per_frame(
            self.photons_per_mm2 * pixel_mm**2, device
        )
        generator = torch.Generator(device).manual_seed(int(rng.integers(2**62)))
        noise = torch.randn(counts.shape, generator=generator, device=device)
        counts += noise.mul_((counts * counts_per_photon).sqrt_())
        return counts.maximum(counts_per_photon / 2).log_().neg_()
