"""Robust 2D/3D registration of the motion model to frames, by Gauss-Newton iteration."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from TumorForecastLib.core.volume import Array
from TumorForecastLib.geometry.view import View
from TumorForecastLib.imaging import layers
from TumorForecastLib.imaging.layers import LayeredProjector
from TumorForecastLib.motion.lesion import Lesion
from TumorForecastLib.motion.model import MotionModel
from TumorForecastLib.tracking.comparison import FitQuality, FrameComparison, Scale
from TumorForecastLib.tracking.registration_prior import (
    CONTRAST_SD,
    GAIN,
    PARAMETER_COUNT,
    SCATTER,
    Gaussian,
    ParameterProcess,
)

_MIN_HIGH_PASS_PX = 2.4
_MIN_HIGH_PASS_MM = 3.7
_HIGH_PASS_PER_VOXEL = 1.1
_LOW_PASS_PER_VOXEL = 0.3
_UNSMOOTHED_VOXEL_MM = 3.0
"""The band-pass filter is a difference of Gaussians. A narrow one confines an obstruction's effect,
but detail finer than the CT's voxels is aliasing, so both SDs grow with the voxel size."""
_COARSE_BAND_SCALES = (0.5, 1.5)
"""The SDs of the first iterations of a cold start, relative to the high-pass SD."""
_COARSE_ITERATION_COUNT = 3
_MAX_FINE_ITERATION_COUNT = 4
_CONVERGED_WARM_STEP_MM = 0.4
_CONVERGED_COLD_STEP_MM = 0.1
"""Smaller, because gain and scatter also start far from their values."""
_DENOISING_MM = 1.5
_WINDOW_MARGIN_MM = 4.0
"""The SD of the Gaussian window on the lesion, less the lesion's radius."""
_ANATOMY_MARGIN_MM = 11.0
_ANATOMY_WINDOW_FACTOR = 1.4
_INDEPENDENT_PIXEL_FRACTION = 0.5
"""Scales the likelihood, because model errors are correlated between pixels."""


@dataclass(frozen=True, eq=False)
class Fit:
    posterior: Gaussian
    lesion_snr: float
    """The matched-filter SNR of the lesion's layer, given all other parameters."""
    quality: FitQuality

    @property
    def contrast(self) -> float:
        """The lesion's contrast relative to the plan."""
        return float(self.posterior.mean[layers.CONTRAST]) - self.quality.contrast_deficit

    @property
    def position_mm(self) -> Array:
        return self.posterior.mean[layers.POSITION]

    @property
    def size_ratio(self) -> float:
        """The lesion's diameter relative to the plan."""
        return 1 / max(1 - float(self.posterior.mean[layers.SHAPE.start]), 0.3)

    @property
    def lesion_log_odds(self) -> float:
        """The log likelihood ratio of the planned contrast to no lesion."""
        precision = 1 / self.posterior.covariance[layers.CONTRAST, layers.CONTRAST]
        return float(precision * (self.contrast - 0.5) - 0.5 / CONTRAST_SD**2)

    @property
    def covariance_mm2(self) -> Array:
        return self.posterior.covariance[layers.POSITION, layers.POSITION]


class FrameRegistration:
    def __init__(self, model: MotionModel, lesion: Lesion, view: View) -> None:
        self.projector = LayeredProjector(model, lesion, view)
        self.process = ParameterProcess(self.projector.lesion_layer.modes_mm)
        pixel_mm = float(self.projector.pixel_mm.mean())
        voxel_mm = float(model.midp.grid.spacing_mm.mean())
        low_px = (
            _LOW_PASS_PER_VOXEL * max(voxel_mm**2 - _UNSMOOTHED_VOXEL_MM**2, 0) ** 0.5 / pixel_mm
        )
        high_px = max(
            _MIN_HIGH_PASS_PX, max(_MIN_HIGH_PASS_MM, _HIGH_PASS_PER_VOXEL * voxel_mm) / pixel_mm
        )
        self._fine = Scale(
            (low_px, high_px),
            max(_DENOISING_MM / pixel_mm, 1.0),
            lesion.radius_mm + _WINDOW_MARGIN_MM,
            _ANATOMY_WINDOW_FACTOR * (lesion.radius_mm + _ANATOMY_MARGIN_MM),
            is_fine=True,
        )
        coarse_band_px = (_COARSE_BAND_SCALES[0] * high_px, _COARSE_BAND_SCALES[1] * high_px)
        self._coarse = replace(self._fine, band_px=coarse_band_px, is_fine=False)
        self._likelihood_scale = _INDEPENDENT_PIXEL_FRACTION / (1 + 2 * low_px**2)

    def register(
        self,
        images: Array,
        valid_masks: Array,
        priors: Sequence[Gaussian],
        starts: Sequence[Array],
        is_warm_start: bool,
        view: View,
    ) -> list[Fit]:
        """Fit each of the float32 `images` (n, size, size), under its prior and from its start parameters.

        `valid_masks` is 1 for pixels to use, and 0 for others. A warm start skips the coarse band.
        `view` is the geometry of `images`, which may be a few degrees from the projector's.
        """
        parallax = np.zeros(PARAMETER_COUNT)
        parallax[layers.SHIFTS] = self.projector.compute_parallax(view)
        means = np.array([prior.mean for prior in priors])
        precisions = np.linalg.inv([prior.covariance for prior in priors])
        parameters = np.array(starts)
        scales = [self._coarse] * (0 if is_warm_start else _COARSE_ITERATION_COUNT)
        scales += [self._fine] * _MAX_FINE_ITERATION_COUNT
        converged_step_mm = _CONVERGED_WARM_STEP_MM if is_warm_start else _CONVERGED_COLD_STEP_MM
        fits: dict[int, Fit] = {}
        active = np.arange(len(images))
        for iteration, scale in enumerate(scales, 1):
            current = parameters[active]
            theta = (current + parallax).astype(np.float32)
            comparison = FrameComparison(
                self.projector, scale, images[active], valid_masks[active], theta
            )
            normals = comparison.compute_normal_matrices() * self._likelihood_scale
            covariances = np.linalg.inv(normals[:, :-1, :-1] + precisions[active])
            pull = precisions[active] @ (means[active] - current)[..., None]
            steps = (covariances @ (normals[:, :-1, -1:] + pull))[..., 0]
            current += steps
            current[:, GAIN] = current[:, GAIN].clip(0.15, 6)
            current[:, SCATTER] = current[:, SCATTER].clip(0, 6)
            parameters[active] = current
            is_converged = np.linalg.norm(steps[:, layers.POSITION], axis=1) <= converged_step_mm
            is_final = (is_converged & scale.is_fine) | (iteration == len(scales))
            if is_final.any():
                qualities = comparison.measure_quality()
                contrast_precisions = normals[:, layers.CONTRAST, layers.CONTRAST]
                snrs = current[:, layers.CONTRAST] * np.sqrt(contrast_precisions)
                for row in np.flatnonzero(is_final).tolist():
                    posterior = Gaussian(current[row], covariances[row])
                    fits[int(active[row])] = Fit(posterior, snrs[row], qualities[row])
            active = active[~is_final]
            if not len(active):
                break
        return [fits[index] for index in range(len(images))]

    def render_fit(self, fit: Fit, view: View) -> Array:
        """Return the DRR (size, size) of `fit` in `view`, with its scatter, up to a constant."""
        parameters = fit.posterior.mean.copy()
        parameters[layers.SHIFTS] += self.projector.compute_parallax(view)
        drr = self.projector.render(parameters[None].astype(np.float32)).line_integrals[0]
        return -np.log(np.exp(drr.mean() - drr) + parameters[SCATTER])
