"""The baseline tracker: template matching, then online ridge regression."""

from collections.abc import Sequence
from itertools import product

import numpy as np
import torch
from torch import Tensor

from TumorForecastLib.core.forecast import HORIZONS_S
from TumorForecastLib.core.volume import Array
from TumorForecastLib.geometry.view import View
from TumorForecastLib.imaging.detector import Detector
from TumorForecastLib.imaging.exact import ExactProjector
from TumorForecastLib.imaging.filters import apply_gaussian_blur
from TumorForecastLib.motion.deformation import AnatomicalVariations
from TumorForecastLib.motion.lesion import Lesion
from TumorForecastLib.motion.model import MotionModel
from TumorForecastLib.motion.states import DeformationStates, compute_lesion_positions_mm
from TumorForecastLib.networks.localizer import render_reference
from TumorForecastLib.simulation.trajectories import simulate_motion_prior
from TumorForecastLib.simulation.variation import sample_treatment_variations
from TumorForecastLib.tracking.context import TrackingContext
from TumorForecastLib.tracking.measurement import Measurement, Observation
from TumorForecastLib.tracking.pipeline import TrackingPipeline
from TumorForecastLib.tracking.prediction import PredictionInput
from TumorForecastLib.tracking.prior import MotionPrior
from TumorForecastLib.tracking.ridge import OnlineRidge
from TumorForecastLib.tracking.tracker import Tracker
from TumorForecastLib.tracking.view_cache import ViewCache

_MARGINS_MM = (3.0, 8.0, 16.0, 30.0)
_BANDS_MM = ((1.0, 4.0), (1.0, 10.0), (2.0, 5.0), (2.0, 20.0))
_SEARCHES_MM = (6.0, 12.0)
_TUNING_FRAME_COUNT = 64
_TUNING_ANGLE_COUNT = 3

type _MatcherSettings = tuple[float, tuple[float, float], float]
_CANDIDATES: list[_MatcherSettings] = list(product(_MARGINS_MM, _BANDS_MM, _SEARCHES_MM))


class TemplateMatcher:
    """Normalised cross-correlation with the tumour's DRR in every phase, to a fraction of a pixel."""

    def __init__(
        self,
        drrs: Tensor,
        pixels: Array,
        outline: Tensor,
        margin: float,
        band: Array,
        search: float,
    ) -> None:
        """`pixels` is the lesion's position in each of `drrs`, and `outline` its mask on the MidP DRR.

        `margin`, `band` and `search` are in pixels.
        """
        self._pixels = pixels
        self._band = band
        size = drrs.shape[-1]
        window = apply_gaussian_blur(
            (apply_gaussian_blur(outline.float(), margin / 2) > 0.03).float(), margin / 4
        )
        offsets_px = np.round(pixels - pixels.mean(0)).astype(int)
        weights = torch.stack(
            [window.roll((int(row), int(column)), (0, 1)) for column, row in offsets_px]
        )
        weights /= weights.sum((1, 2), keepdim=True)
        templates = self._apply_band_pass(drrs)
        templates = templates - (weights * templates).sum((1, 2), keepdim=True)
        templates *= weights / (weights * templates**2).sum((1, 2), keepdim=True).sqrt()
        self._templates, self._weights = (torch.fft.rfft2(t).conj() for t in (templates, weights))
        shift = torch.fft.fftfreq(size, 1 / size, device=drrs.device)
        self._shift = shift.cpu().numpy()
        # A weak prior on the day's shift penalises a distant rib that resembles the lesion.
        self._penalty = 0.05 * (shift[:, None] ** 2 + shift**2) / search**2

    def _apply_band_pass(self, images: Tensor) -> Tensor:
        return apply_gaussian_blur(images, float(self._band[0])) - apply_gaussian_blur(
            images, float(self._band[1])
        )

    def __call__(self, images: Tensor) -> Array:
        """Return the lesion's column and row in each of `images` (n, size, size)."""
        images, size = self._apply_band_pass(images), images.shape[-1]
        spectrum, squares = torch.fft.rfft2(images)[:, None], torch.fft.rfft2(images**2)[:, None]
        products = (spectrum * self._templates, spectrum * self._weights, squares * self._weights)
        cross, mean, power = (torch.fft.irfft2(p, (size, size)) for p in products)
        scores = cross / (power - mean**2).clamp(min=1e-12).sqrt()
        best = (scores - self._penalty).flatten(1).argmax(1).cpu().numpy()
        phase, row, column = np.unravel_index(best, scores.shape[1:])
        # The peak of a quadratic through the 3 x 3 scores around the best one.
        steps = np.arange(-1, 2)
        frame = np.arange(len(images))[:, None, None]
        rows, columns = (
            (row[:, None] + steps)[:, :, None] % size,
            (column[:, None] + steps)[:, None] % size,
        )
        neighbourhood = scores.cpu().numpy()[frame, phase[:, None, None], rows, columns]
        slope = (
            np.stack(
                [
                    neighbourhood[:, 1, 2] - neighbourhood[:, 1, 0],
                    neighbourhood[:, 2, 1] - neighbourhood[:, 0, 1],
                ],
                1,
            )
            / 2
        )
        xx, yy = (
            line @ (1, -2, 1) - 1e-6 for line in (neighbourhood[:, 1], neighbourhood[:, :, 1])
        )
        xy = neighbourhood @ steps @ steps / 4
        step = -np.linalg.pinv(np.array([[xx, xy], [xy, yy]]).transpose(2, 0, 1)) @ slope[..., None]
        return (
            self._pixels[phase] + self._shift[np.stack([column, row], 1)] + step[..., 0].clip(-1, 1)
        )


class _TemplateSource:
    """The DRRs of every phase in one view."""

    def __init__(self, model: MotionModel, lesion: Lesion, view: View) -> None:
        self._model = model
        self._lesion = lesion
        self._view = view
        self.pixel_mm = view.get_mean_pixel_mm(lesion.centroid_mm)
        self._projector = ExactProjector(model, lesion, view)
        phase_count = len(lesion.trajectory_mm)
        identity = AnatomicalVariations.create_identity(phase_count)
        self._drrs = self._projector(DeformationStates(np.eye(phase_count), identity))
        self._outline = render_reference(model, lesion, view)[1] > 0.1

    def create_matcher(self, settings: _MatcherSettings) -> TemplateMatcher:
        margin_mm, band_mm, search_mm = settings
        return TemplateMatcher(
            self._drrs,
            self._view.project(self._lesion.trajectory_mm),
            self._outline,
            margin_mm / self.pixel_mm,
            np.divide(band_mm, self.pixel_mm),
            search_mm / self.pixel_mm,
        )

    def measure_errors_px(self) -> Array:
        """Return the mean error of each of `_CANDIDATES` on simulated treatment days."""
        rng = np.random.default_rng([1, 0, 9])
        phase_count = len(self._drrs)
        weights = np.eye(phase_count)[rng.integers(phase_count, size=_TUNING_FRAME_COUNT)]
        weights *= rng.uniform(0.6, 1.3, (_TUNING_FRAME_COUNT, 1))
        states = DeformationStates(weights, sample_treatment_variations(rng, _TUNING_FRAME_COUNT))
        frames = self._projector(states)
        truth = self._view.project(compute_lesion_positions_mm(self._model, self._lesion, states))
        for frame in frames[::2]:
            frame[:] = Detector.sample_clinical(rng)(frame[None], self.pixel_mm, rng)[0]
        positions = np.array([self.create_matcher(settings)(frames) for settings in _CANDIDATES])
        return np.linalg.norm(positions - truth, axis=2).mean(1)


class TemplateLocalizer:
    """Tunes the window, filter and search range for each fixed view, or once for all angles."""

    def __init__(self, context: TrackingContext) -> None:
        self._context = context
        self._shared_index = None
        if context.imager.is_rotating:
            crops = context.training_crops[:: len(context.training_crops) // _TUNING_ANGLE_COUNT]
            errors_px = [self._create_source(crop.view).measure_errors_px() for crop in crops]
            self._shared_index = int(np.mean(errors_px, 0).argmin())
        self._matchers = ViewCache(context, self._create_matcher)

    def _create_source(self, view: View) -> _TemplateSource:
        return _TemplateSource(self._context.model, self._context.lesion, view)

    def _create_matcher(self, view: View) -> TemplateMatcher:
        source = self._create_source(view)
        index = self._shared_index
        if index is None:
            index = int(source.measure_errors_px().argmin())
        return source.create_matcher(_CANDIDATES[index])

    def prepare_view(self, view: View) -> None:
        self._matchers.get_value(view)

    def measure(self, observations: Sequence[Observation]) -> list[list[Measurement]]:
        images = torch.stack([item.images for item in observations], 1)
        views = zip(observations[0].views, images, self._context.pixel_sizes_mm, strict=True)
        by_view = [
            [
                Measurement(view, position_px, np.eye(2) / pixel_mm**2)
                for position_px in self._matchers.get_value(view)(batch)
            ]
            for view, batch, pixel_mm in views
        ]
        return list(map(list, zip(*by_view, strict=True)))


class RidgePredictor:
    def __init__(self, prior: MotionPrior, depth_axis: Array) -> None:
        self._ridge = OnlineRidge(prior, depth_axis)

    def predict(self, inputs: Sequence[PredictionInput]) -> list[tuple[Array, Array]]:
        no_covariance = np.full((len(HORIZONS_S), 3, 3), np.nan)
        return [(self._ridge.predict(item.history_mm), no_covariance) for item in inputs]


def create_baseline_tracker(context: TrackingContext) -> Tracker:
    prior = simulate_motion_prior(context)
    predictor = RidgePredictor(prior, context.depth_axis)
    return Tracker(TrackingPipeline(context, TemplateLocalizer(context), predictor, prior))
