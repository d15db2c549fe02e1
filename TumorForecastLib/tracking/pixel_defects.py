"""Detection of defective detector pixels, and resampling of a frame to its crop without them."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from TumorForecastLib.core.compilation import compile_kernel
from TumorForecastLib.core.frame import Frame, IntensityType, to_line_integrals
from TumorForecastLib.core.volume import Array
from TumorForecastLib.imaging.crop import Crop
from TumorForecastLib.imaging.filters import select_quantile
from TumorForecastLib.motion.sampling import to_tensor

_MEDIAN_STRIDE_PX = 3
"""Points and lines up to this width are found as outliers."""
_SEGMENT_COUNT = 4
_MIN_OUTLIER = 0.4
_MIN_LINE_OUTLIER = 0.08
"""The least deviation in line integral of a defective pixel, and of the mean of a defective line."""
_OUTLIER_NOISE_FACTOR = 8.0
_MIN_PLATEAU_FRACTION = 0.005
_MIN_BOX_PX = 8
_SAMPLE_COUNT = 40
_MAX_PLAUSIBLE_STEP = 1.0
_PLAUSIBLE_SCALES = (0.15, 3.0)


def resample_frame(frame: Frame, crop: Crop, planned_contrast: float) -> tuple[Tensor, Tensor]:
    """Return the crop of `frame` as line integrals, NaN where unknown, and its validity mask.

    `planned_contrast` is `measure_contrast` of the planning DRR. It gives line integrals in an
    arbitrary unit, such as DICOM's logarithmic pixel values, a physical scale.
    """
    pixels = np.array(crop.get_pixels(frame.pixels), np.float32, order="C")
    is_counts = frame.intensity_type is IntensityType.COUNTS
    is_defective = ~np.isfinite(pixels)
    if is_counts:
        is_defective |= pixels <= 0
    if frame.valid_mask is not None:
        is_defective |= ~crop.get_pixels(frame.valid_mask)
    sample = _subsample(pixels)[~_subsample(is_defective)]
    if sample.size < 4:
        unknown = torch.full((crop.resolution, crop.resolution), torch.nan)
        return unknown, unknown.isfinite()
    median = select_quantile(sample, 0.5)
    pixels[is_defective] = median
    if is_counts:
        pixels /= median
        line_integrals = np.log(pixels.clip(1e-6, 1e6, out=pixels))
        line_integrals *= -1
    else:
        scale = measure_contrast(sample) / planned_contrast
        is_physical = _PLAUSIBLE_SCALES[0] < scale < _PLAUSIBLE_SCALES[1] or not scale
        pixels = line_integrals = ((pixels - median) / (1 if is_physical else scale)).clip(-20, 20)
    is_defective |= _find_outliers(line_integrals)
    is_saturated, is_stuck = _find_plateau(line_integrals, is_defective)
    if is_stuck:
        is_defective |= is_saturated
    pixels[is_defective] = 0
    total = crop.resample_pixels(pixels)
    defects, saturation = (
        crop.resample_pixels(mask) if mask.any() else np.zeros_like(total)
        for mask in (is_defective, is_saturated)
    )
    weight = 1 - defects
    image = to_line_integrals(total / np.maximum(weight, 0.05), frame.intensity_type)
    image[weight < 0.3] = np.nan
    return torch.from_numpy(image), torch.from_numpy((weight > 0.6) & (saturation < 0.1))


def resample_frame_at(
    frame: Frame, pixels: Array, planned_contrast: float
) -> tuple[Tensor, Tensor]:
    """As `resample_frame`, for the columns and rows `pixels` (size, size, 2), on or off the detector."""
    corners = pixels[[0, 0, -1, -1], [0, -1, 0, -1]]
    low = np.clip(np.floor(corners.min(0)) - 1, 0, frame.view.size).astype(int)
    extent = np.clip(np.ceil(corners.max(0)) + 2, 0, frame.view.size).astype(int) - low
    if extent.min() < _MIN_BOX_PX:
        unknown = torch.full(pixels.shape[:2], torch.nan)
        return unknown, unknown.isfinite()
    # Two linear interpolations, the first at this resolution, blur as much as a fixed crop's one.
    crop = Crop(frame.view, (*low.tolist(), *extent.tolist()), len(pixels) * 3 // 2)
    image, mask = resample_frame(frame, crop, planned_contrast)
    planes = torch.stack([image.nan_to_num(), image.isfinite(), mask])
    grid = to_tensor(2 * (pixels - low + 0.5) / extent - 1, "cpu")
    total, weight, validity = functional.grid_sample(
        planes[None], grid[None], "bilinear", "zeros", False
    )[0]
    return (total / weight).masked_fill_(weight < 0.3, torch.nan), validity > 0.7


def measure_contrast(line_integrals: Array) -> float:
    """Return the range between the 15th and 85th percentiles."""
    return float(np.ptp(np.percentile(line_integrals, [15, 85])))


def _subsample(image: Array) -> Array:
    step = max(max(image.shape) // _SAMPLE_COUNT, 3)
    return image[::step, ::step]


def _find_outliers(line_integrals: Array) -> Array:
    """Return a mask of the points, rows and columns that differ from their neighbours' median."""
    deviation, row_means, column_means = _compute_deviations(line_integrals)
    noise = float(select_quantile(_subsample(deviation), 0.75))
    is_outlier = deviation > max(_MIN_OUTLIER, _OUTLIER_NOISE_FACTOR * noise)
    threshold = _MIN_LINE_OUTLIER + noise / 2
    # A defective line deviates along its whole length, which a rib or the skin does not.
    for mask, means in ((is_outlier, row_means), (is_outlier.T, column_means)):
        mask[(means.min(0) > threshold) | (means.max(0) < -threshold)] = True
    return is_outlier


@compile_kernel
def _compute_deviations(image: Array) -> tuple[Array, Array, Array]:
    """Filter `image` by a median of three down the columns, and then along the rows.

    Returns the absolute change by both filters, the mean change by the first in each segment of
    each row (segments, rows), and that by the second in each segment of each column.
    """
    row_count, column_count = image.shape
    stride = _MEDIAN_STRIDE_PX
    deviation = np.empty_like(image)
    row_means = np.empty((min(_SEGMENT_COUNT, column_count), row_count), np.float32)
    column_means = np.zeros((min(_SEGMENT_COUNT, row_count), column_count), np.float32)
    padded = np.empty(column_count + 2 * stride, np.float32)
    down = padded[stride : stride + column_count]
    right = padded[2 * stride :]
    for row in range(row_count):
        values = image[row]
        above = image[max(row - stride, 0)]
        below = image[min(row + stride, row_count - 1)]
        for column in range(column_count):
            down[column] = _get_median(above[column], values[column], below[column])
        for margin in range(stride):
            padded[margin] = down[0]
            padded[-1 - margin] = down[-1]
        for segment in range(len(row_means)):
            start = segment * column_count // len(row_means)
            stop = (segment + 1) * column_count // len(row_means)
            total = np.float32(0)
            for column in range(np.uint32(start), np.uint32(stop)):
                total += values[column] - down[column]
            row_means[segment, row] = total / (stop - start)
        means = column_means[row * len(column_means) // row_count]
        weight = np.float32(len(column_means) / row_count)
        for column in range(column_count):
            both = _get_median(padded[column], down[column], right[column])
            deviation[row, column] = abs(values[column] - both)
            means[column] += weight * (down[column] - both)
    return deviation, row_means, column_means


@compile_kernel
def _get_median(first: float, second: float, third: float) -> float:
    low = first if first < third else third
    high = first if first > third else third
    second = second if second > low else low
    return second if second < high else high


def _find_plateau(line_integrals: Array, is_defective: Array) -> tuple[Array, bool]:
    """Return a mask of the pixels at the saturation level, and whether they are stuck there.

    Overexposed pixels continue the values next to them; stuck ones are far brighter than all others.
    """
    usable = (
        np.where(is_defective, np.inf, line_integrals) if is_defective.any() else line_integrals
    )
    brightest = usable.min()
    is_saturated = line_integrals == brightest
    if np.count_nonzero(is_saturated) < _MIN_PLATEAU_FRACTION * is_saturated.size:
        return np.zeros_like(is_saturated), False
    next_brightest = usable.min(initial=np.inf, where=~is_saturated)
    return is_saturated, bool(next_brightest - brightest > _MAX_PLAUSIBLE_STEP)
