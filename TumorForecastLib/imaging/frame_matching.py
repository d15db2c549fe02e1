"""Rigid 2D registration of a whole frame to the planning CT's DRR.

Images are compared as gradients, normalised by local contrast. That makes the correlation
insensitive to scatter, beam hardening and a bow-tie filter, and confines a blade to its edge.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import fft, ndimage

from TumorForecastLib.core.frame import Frame, IntensityType, to_line_integrals
from TumorForecastLib.core.volume import Array, Volume
from TumorForecastLib.geometry.view import View
from TumorForecastLib.imaging.coarse_drr import CoarseProjector

SEARCH_RADIUS_MM = 30.0
_CELL_MM = 3.2
_MAX_CELL_COUNT = 160
_BACKGROUND_SIGMA_PX = 3.0
_CONTRAST_SIGMA_PX = 3.0
_MAX_RELATIVE_GRADIENT = 8.0
"""Edges that are this much steeper than the median are blades, metal or skin."""
_MIN_RELATIVE_RIDGE = 3.0
_MIN_EDGE_LENGTH_PX = 9
_MIN_RELATIVE_CONTRAST = 0.3
_MIN_COHERENCE = 0.3
_MIN_OVERLAP_PX = 200
_BONE_RADIUS_PX = 2
_REWEIGHTING_COUNT = 8
_OUTLIER_SHIFT_MM = 4.0
_MIN_RELATIVE_SINGULAR_VALUE = 0.25


@dataclass(frozen=True, eq=False)
class Texture:
    """The structure of an image, on cells of about `_CELL_MM`."""

    gradients: Array
    """Along rising columns and rows, (2, rows, columns)."""
    weights: Array
    """From 0, where there is only noise or no image, to 1, (rows, columns)."""

    def flip(self, columns: bool = False, rows: bool = False, values: bool = False) -> "Texture":
        """Return the texture of the image with its `columns`, `rows` or `values` reversed."""
        steps = np.where([columns, rows], -1, 1)
        window = (..., slice(None, None, steps[1]), slice(None, None, steps[0]))
        signs = (-steps if values else steps)[:, None, None]
        return Texture(self.gradients[window] * signs, self.weights[window])


@dataclass(frozen=True, eq=False)
class Sample:
    """A frame that is prepared for matching."""

    view: View
    texture: Texture

    @property
    def is_usable(self) -> bool:
        return bool(self.texture.weights.sum() >= _MIN_OVERLAP_PX)

    def flip(self, columns: bool = False, rows: bool = False, values: bool = False) -> "Sample":
        return replace(self, texture=self.texture.flip(columns, rows, values))


@dataclass(frozen=True, eq=False)
class Match:
    correlation: float
    """At the best shift. It is 0 if the frame and the CT do not overlap."""
    bone_shift_mm: Array
    """The bones' displacement from the DRR along rising columns and rows, (2,)."""
    axes: Array
    """The LPS unit vectors of rising columns and rows, (2, 3)."""


class FrameMatcher:
    def __init__(self, ct: Volume) -> None:
        self._projector = CoarseProjector(ct)
        self._references: dict[bytes, tuple[Texture, Texture]] = {}

    @property
    def centre_mm(self) -> Array:
        return self._projector.centre_mm

    def prepare_frame(self, frame: Frame) -> Sample:
        size = np.array(frame.view.size)
        factors = np.round(_CELL_MM / frame.view.get_pixel_mm(self.centre_mm))
        factors = np.maximum(factors, np.ceil(size / _MAX_CELL_COUNT)).clip(1, size).astype(int)
        column_count, row_count = (size // factors).tolist()
        column, row = (size % factors // 2).tolist()
        window = np.s_[
            row : row + row_count * factors[1], column : column + column_count * factors[0]
        ]
        pixels = np.asarray(frame.pixels[window], np.float32)
        is_valid = np.isfinite(pixels)
        if frame.intensity_type is IntensityType.COUNTS:
            is_valid &= pixels > 0
        planes = np.stack([np.where(is_valid, pixels, 0), is_valid], dtype=np.float32)
        strips = planes.reshape(2, row_count, factors[1], -1).sum(2, dtype=float)
        cells = strips.reshape(2, row_count, column_count, factors[0])
        # The left and right halves of a cell have the same structure, but independent noise.
        middle = factors[0] // 2
        totals, counts = np.stack(
            [cells[..., : max(middle, 1)].sum(3), cells[..., middle:].sum(3)], 1
        )
        halves = to_line_integrals(totals / np.maximum(counts, 1), frame.intensity_type)
        return Sample(frame.view, _compute_frame_texture(halves.astype(float), counts.min(0) > 0))

    def match_sample(self, sample: Sample, radius_mm: float = SEARCH_RADIUS_MM) -> Match:
        """Find the shift of up to `radius_mm` along each image axis at which `sample` fits best."""
        size = np.array(sample.view.size)
        cell_counts = np.array(sample.texture.weights.shape[::-1])
        factors = size // cell_counts
        cell_mm = sample.view.get_pixel_mm(self.centre_mm) * factors
        margins = np.ceil(radius_mm / cell_mm).clip(1, _MAX_CELL_COUNT).astype(int)
        column_count, row_count = (cell_counts + 2 * margins).tolist()
        corner = (size - factors * cell_counts) // 2 - margins * factors
        box = [*corner, *(factors * (column_count, row_count))]
        total, bone = self._get_reference(sample.view.crop(box, (column_count, row_count)))
        correlations = _correlate_textures(sample.texture, total)
        peak = np.array(np.unravel_index(correlations.argmax(), correlations.shape))
        bone_peak = _refine_peak(_correlate_textures(sample.texture, bone), peak)
        jacobian = sample.view.get_jacobian(self.centre_mm)
        axes = np.cross(sample.view.axis, np.cross(jacobian, sample.view.axis))
        return Match(
            float(correlations.max()),
            (margins - bone_peak[::-1]) * cell_mm,
            axes / np.linalg.norm(axes, axis=1, keepdims=True),
        )

    def correlate_samples(self, samples: Sequence[Sample]) -> float:
        """Return the mean correlation of `samples`, or 0 if there are none."""
        return sum(self.match_sample(item).correlation for item in samples) / max(len(samples), 1)

    def _get_reference(self, view: View) -> tuple[Texture, Texture]:
        """Return the textures of the whole DRR and of its bones."""
        key = np.append(view.matrix, view.size).tobytes()
        if key not in self._references:
            drr = self._projector.render(view)
            gradients, is_valid = _compute_gradients(drr.total, drr.is_covered)
            is_valid &= ~_find_steep_edges(gradients, is_valid)
            gradients = _subtract_background(gradients, is_valid)
            contrast = _measure_contrast(gradients, is_valid)
            bones = _subtract_background(_compute_gradients(drr.bone, is_valid)[0], is_valid)
            self._references[key] = (
                Texture(gradients / contrast, is_valid.astype(float)),
                Texture(bones / contrast, is_valid.astype(float)),
            )
        return self._references[key]


def fit_bone_offset_mm(matches: Sequence[Match]) -> Array:
    """Return the LPS translation (3,) that fits `matches`. It is 0 along a ray that they share."""
    axes = np.vstack([match.axes for match in matches])
    shifts_mm = np.concatenate([match.bone_shift_mm for match in matches])
    weights = np.ones(len(shifts_mm))
    # Reweighting discounts a frame that matched at a false shift, as a half-blank one may.
    for _ in range(_REWEIGHTING_COUNT):
        offset_mm = np.linalg.lstsq(
            axes * weights[:, None], shifts_mm * weights, rcond=_MIN_RELATIVE_SINGULAR_VALUE
        )[0]
        weights = 1 / np.hypot(1, (axes @ offset_mm - shifts_mm) / _OUTLIER_SHIFT_MM)
    return offset_mm


def is_depth_resolved(matches: Sequence[Match]) -> bool:
    values = np.linalg.svd(np.vstack([match.axes for match in matches]), compute_uv=False)
    return len(values) == 3 and values[2] > _MIN_RELATIVE_SINGULAR_VALUE * values[0]


def _blur_image(image: Array, sigma_px: float) -> Array:
    return ndimage.gaussian_filter(image, sigma_px, mode="constant", truncate=3, axes=(-2, -1))


def _average_locally(images: Array, is_valid: Array, sigma_px: float) -> Array:
    weight = _blur_image(is_valid.astype(float), sigma_px)
    return _blur_image(images * is_valid, sigma_px) / np.maximum(weight, 1e-3)


def _compute_gradients(images: Array, is_valid: Array) -> tuple[Array, Array]:
    """Return the gradients (2, ..., rows, columns), and the cells at which they are known."""
    padded = np.pad(images, [(0, 0)] * (images.ndim - 2) + [(1, 1)] * 2, "edge")
    along_columns = padded[..., 1:-1, 2:] - padded[..., 1:-1, :-2]
    along_rows = padded[..., 2:, 1:-1] - padded[..., :-2, 1:-1]
    return np.stack([along_columns, along_rows]), ndimage.binary_erosion(is_valid)


def _get_typical_value(values: Array, mask: Array) -> float:
    """Return the median of the non-negative `values` in `mask`, less those of flat regions."""
    selected = values[mask]
    selected = selected[selected > 1e-3 * selected.max(initial=0)]
    return float(np.median(selected)) if len(selected) else np.inf


def _find_steep_edges(gradients: Array, mask: Array) -> Array:
    magnitude = np.hypot(*gradients)
    is_steep = magnitude > _MAX_RELATIVE_GRADIENT * _get_typical_value(magnitude, mask)
    return ndimage.binary_dilation(is_steep)


def _find_straight_edges(gradients: Array, mask: Array) -> Array:
    """Return the sharp edges that run along a row or a column: blades and couch rails."""
    edges = []
    for gradient, own_mask in ((gradients[0], mask), (gradients[1].T, mask.T)):
        padded = np.pad(gradient, [(0, 0), (3, 3)], "edge")
        ridge = gradient - np.median([padded[:, :-6], gradient, padded[:, 6:]], axis=0)
        threshold = _MIN_RELATIVE_RIDGE * _get_typical_value(np.abs(ridge), own_mask)
        line = np.ones((_MIN_EDGE_LENGTH_PX, 1))
        rising, falling = (
            ndimage.binary_opening(sign * ridge > threshold, line) for sign in (1, -1)
        )
        edges.append(ndimage.binary_dilation(rising | falling, np.ones((_MIN_EDGE_LENGTH_PX, 3))))
    return edges[0] | edges[1].T


def _subtract_background(gradients: Array, is_valid: Array) -> Array:
    return (gradients - _average_locally(gradients, is_valid, _BACKGROUND_SIGMA_PX)) * is_valid


def _measure_contrast(gradients: Array, is_valid: Array) -> Array:
    contrast = np.sqrt(_average_locally((gradients**2).sum(0), is_valid, _CONTRAST_SIGMA_PX))
    return np.hypot(contrast, _MIN_RELATIVE_CONTRAST * _get_typical_value(contrast, is_valid))


def _measure_coherence(halves: Array, is_valid: Array) -> Array:
    """Return the local correlation of the gradients (2, 2, rows, columns) of two half-images."""
    products = np.stack([halves.prod(1).sum(0), (halves**2).sum(0).mean(0)])
    cross, energy = _average_locally(products, is_valid, _CONTRAST_SIGMA_PX)
    return cross / np.maximum(energy, np.finfo(float).tiny)


def _compute_frame_texture(halves: Array, is_valid: Array) -> Texture:
    gradients, is_valid = _compute_gradients(halves, is_valid)
    is_coherent = _measure_coherence(gradients, is_valid) > _MIN_COHERENCE
    for find_edges in (_find_straight_edges, _find_steep_edges):
        is_valid &= ~find_edges(gradients.mean(1), is_valid & is_coherent)
    gradients = _subtract_background(gradients, is_valid)
    coherence = _measure_coherence(gradients, is_valid)
    is_valid &= coherence > _MIN_COHERENCE
    mean = gradients.mean(1)
    normalised = mean / _measure_contrast(mean, is_valid)
    return Texture(normalised * is_valid, coherence.clip(0, 1) * is_valid)


def _correlate_textures(frame: Texture, reference: Texture) -> Array:
    """Return the weighted correlation at each position of `frame` within the larger `reference`."""
    shape = [fft.next_fast_len(length, True) for length in reference.weights.shape]

    def transform(texture: Texture) -> Array:
        planes = [*texture.gradients, (texture.gradients**2).sum(0), np.ones_like(texture.weights)]
        return fft.rfft2(planes * texture.weights, shape)

    first = transform(frame).conj()
    second = transform(reference)
    products = [
        (first * second)[:2].sum(0),
        first[2] * second[3],
        first[3] * second[2],
        first[3] * second[3],
    ]
    row_count, column_count = np.subtract(reference.weights.shape, frame.weights.shape) + 1
    cross, frame_energy, reference_energy, overlap = fft.irfft2(products, shape)[
        :, :row_count, :column_count
    ]
    # A small overlap correlates by chance.
    is_overlapping = overlap > max(_MIN_OVERLAP_PX / 2, overlap.max() / 2)
    return is_overlapping * cross / np.sqrt(np.maximum(frame_energy * reference_energy, 1e-6))


def _refine_peak(correlations: Array, start: Array) -> Array:
    """Return the sub-pixel row and column of the maximum within `_BONE_RADIUS_PX` of `start`."""
    low = np.maximum(start - _BONE_RADIUS_PX, 1)
    high = np.minimum(start + _BONE_RADIUS_PX, np.subtract(correlations.shape, 2)) + 1
    window = correlations[low[0] : high[0], low[1] : high[1]]
    if window.max() < 1e-6:
        return start.astype(float)
    row, column = low + np.unravel_index(window.argmax(), window.shape)
    before, centre, after = np.transpose(
        [correlations[row - 1 : row + 2, column], correlations[row, column - 1 : column + 2]]
    )
    curvature = np.minimum(before - 2 * centre + after, -1e-9)
    return np.array([row, column]) + ((before - after) / (2 * curvature)).clip(-1, 1)
