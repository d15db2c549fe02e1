"""The kernels of the layered DRR. Coordinates are pixels of the layers, column before row."""

import numpy as np

from TumorForecastLib.core.compilation import compile_kernel
from TumorForecastLib.core.volume import Array

_BLOCK_SIZE = 512


@compile_kernel
def sample_layer(layer: Array, columns: Array, rows: Array, out: Array) -> None:
    """Write `layer` at the clamped `columns` and `rows`, which it overwrites, to `out` (n,)."""
    offsets = np.zeros(len(out), np.uint32)
    _split_coordinates(columns, layer.shape[1], 1, offsets)
    _split_coordinates(rows, layer.shape[0], layer.shape[1], offsets)
    values = layer.reshape(-1)
    right = np.uint64(1)
    down = np.uint64(layer.shape[1])
    for point in range(len(out)):
        first = np.uint64(offsets[point])
        second = first + down
        upper = values[first] + columns[point] * (values[first + right] - values[first])
        lower = values[second] + columns[point] * (values[second + right] - values[second])
        out[point] = upper + rows[point] * (lower - upper)


@compile_kernel
def _split_coordinates(coordinates: Array, size: int, stride: int, offsets: Array) -> None:
    """Add `stride` times the whole part of `coordinates` to `offsets`, and keep the fraction."""
    last = np.float32(size - 1)
    for point in range(len(offsets)):
        value = coordinates[point]
        value = value if value > 0 else np.float32(0)
        value = value if value < last else last
        whole = min(np.int32(value), np.int32(size - 2))
        coordinates[point] = value - np.float32(whole)
        offsets[point] += np.uint32(whole * np.int32(stride))


@compile_kernel
def sum_warped_slabs(
    slabs: Array,
    identity: Array,
    modes: Array,
    coefficients: Array,
    shifts: Array,
    profiles: Array,
    out: Array,
) -> None:
    """Warp each of `slabs`, and add it to each row of `out` (profiles, pixels).

    Args:
        identity: The coordinates without a warp, (2, pixels).
        modes: The three breathing displacements, (slabs, 2, 3, pixels), for `coefficients` (3,).
        shifts: Five displacements (2, 5, pixels), which the first five `profiles` weight.
        profiles: The weight of each slab in each row of `out`, (slabs, profiles).
    """
    pixel_count = out.shape[1]
    coordinates = np.empty((2, _BLOCK_SIZE), np.float32)
    samples = np.empty(_BLOCK_SIZE, np.float32)
    for start in range(0, pixel_count, _BLOCK_SIZE):
        count = min(_BLOCK_SIZE, pixel_count - start)
        first = np.uint64(start)
        for slab in range(len(slabs)):
            # Scalars in tuples stay in registers, and fixed loop counts are unrolled.
            levels = (coefficients[0], coefficients[1], coefficients[2])
            row = profiles[slab]
            weights = (row[0], row[1], row[2], row[3], row[4])
            for axis in range(2):
                for point in range(count):
                    pixel = first + np.uint64(point)
                    value = identity[axis, pixel]
                    for mode in range(3):
                        value += levels[mode] * modes[slab, axis, mode, pixel]
                    for shift in range(5):
                        value += weights[shift] * shifts[axis, shift, pixel]
                    coordinates[axis, point] = value
            sample_layer(slabs[slab], coordinates[0], coordinates[1], samples[:count])
            for profile in range(len(row)):
                weight = row[profile]
                for point in range(count):
                    out[profile, first + np.uint64(point)] += weight * samples[point]


@compile_kernel
def write_negative_gradients(images: Array, pixel_mm: Array, out: Array) -> None:
    """Write the central differences of `images` (n, rows, columns) to `out` (2, n, rows, columns)."""
    row_count, column_count = images.shape[1:]
    last = column_count - 1
    column_scale = np.float32(1 / pixel_mm[0])
    for image in range(len(images)):
        for row in range(row_count):
            above = max(row - 1, 0)
            below = min(row + 1, row_count - 1)
            row_scale = np.float32(1 / (pixel_mm[1] * (below - above)))
            for column in range(column_count):
                step = images[image, above, column] - images[image, below, column]
                out[1, image, row, column] = row_scale * step
            for column in range(last - 1):
                step = images[image, row, column] - images[image, row, column + 2]
                out[0, image, row, column + 1] = np.float32(0.5) * column_scale * step
            out[0, image, row, 0] = column_scale * (images[image, row, 0] - images[image, row, 1])
            step = images[image, row, last - 1] - images[image, row, last]
            out[0, image, row, last] = column_scale * step
