"""The CPU kernels of trilinear sampling. Volumes are (z, y, x), and indices run x, y, z."""

import numpy as np

from TumorForecastLib.core.compilation import compile_kernel
from TumorForecastLib.core.volume import Array

_BLOCK_SIZE = 512


@compile_kernel
def _add_samples(volume: Array, index: Array, count: int, offsets: Array, out: Array) -> None:
    """Add `volume` at the first `count` of `index` (3, n) to `out`. It overwrites `index`."""
    slice_count, row_count, column_count = volume.shape
    offsets[:count] = 0
    stride = 1
    # Indices are split in loops of their own, because only those can be vectorised.
    for axis, size in enumerate((column_count, row_count, slice_count)):
        coordinates = index[axis]
        last = np.float32(size - 1)
        last_lower = np.int32(max(size - 2, 0))
        for point in range(count):
            value = coordinates[point]
            value = value if value > 0 else np.float32(0)
            value = value if value < last else last
            lower = min(np.int32(value), last_lower)
            coordinates[point] = value - np.float32(lower)
            offsets[point] += np.uint32(lower * np.int32(stride))
        stride *= size
    values = volume.reshape(-1)
    right = np.uint64(column_count > 1)
    down = np.uint64(column_count * (row_count > 1))
    up = np.uint64(column_count * row_count * (slice_count > 1))
    # A loop that only loads keeps many cache misses in flight, and the next one can be vectorised.
    corners = np.empty((8, count), volume.dtype)
    for point in range(count):
        first = np.uint64(offsets[point])
        for pair, start in enumerate((first, first + down, first + up, first + up + down)):
            corners[2 * pair, point] = values[start]
            corners[2 * pair + 1, point] = values[start + right]
    x = index[0]
    y = index[1]
    z = index[2]
    for point in range(count):
        near = _interpolate(
            _interpolate(corners[0, point], corners[1, point], x[point]),
            _interpolate(corners[2, point], corners[3, point], x[point]),
            y[point],
        )
        far = _interpolate(
            _interpolate(corners[4, point], corners[5, point], x[point]),
            _interpolate(corners[6, point], corners[7, point], x[point]),
            y[point],
        )
        out[point] += _interpolate(near, far, z[point])


@compile_kernel
def _interpolate(start: np.number, end: np.number, fraction: np.float32) -> np.float32:
    return np.float32(start) + fraction * (np.float32(end) - np.float32(start))


@compile_kernel
def add_point_samples(volume: Array, index: Array, out: Array) -> None:
    """Add `volume` at `index` (3, n), clamped to its bounds, to `out` (n,)."""
    block = np.empty((3, _BLOCK_SIZE), np.float32)
    offsets = np.empty(_BLOCK_SIZE, np.uint32)
    for start in range(0, len(out), _BLOCK_SIZE):
        count = min(_BLOCK_SIZE, len(out) - start)
        for axis in range(3):
            source = index[axis, start:]
            target = block[axis]
            for point in range(count):
                target[point] = source[point]
        _add_samples(volume, block, count, offsets, out[start:])


@compile_kernel
def _interpolate_lines(knots: Array, plane: int, columns: Array, lines: Array) -> None:
    """Write `plane` of `knots` at `columns` to `lines` (3, knot rows, columns)."""
    for column in range(len(columns)):
        lower = np.uint32(min(int(columns[column]), knots.shape[3] - 2))
        upper = lower + np.uint32(1)
        fraction = columns[column] - np.float32(lower)
        for axis in range(3):
            for row in range(knots.shape[2]):
                lines[axis, row, column] = _interpolate(
                    knots[axis, plane, row, lower], knots[axis, plane, row, upper], fraction
                )


@compile_kernel
def add_lattice_samples(
    volume: Array, knots: Array, planes: Array, rows: Array, columns: Array, out: Array
) -> None:
    """Add `volume` at the indices that are interpolated from `knots` (3, planes, rows, columns).

    `planes`, `rows` and `columns` are fractional indices of `knots`. `out` has one image for each of
    `planes`. An image of one row gets the sum over `rows`.
    """
    column_count = len(columns)
    lines = np.empty((2, 3, knots.shape[2], column_count), np.float32)
    line_planes = np.full(2, -1)
    blended = np.empty(lines.shape[1:], np.float32)
    block_row_count = max(_BLOCK_SIZE // column_count, 1)
    block = np.empty((3, block_row_count, column_count), np.float32)
    index = block.reshape(3, -1)
    offsets = np.empty(index.shape[1], np.uint32)
    is_summed = out.shape[1] == 1
    sums = np.empty((block_row_count, column_count), np.float32)
    for plane in range(len(planes)):
        lower_plane = min(int(planes[plane]), knots.shape[1] - 2)
        for knot_plane in range(lower_plane, lower_plane + 2):
            if line_planes[knot_plane % 2] != knot_plane:
                _interpolate_lines(knots, knot_plane, columns, lines[knot_plane % 2])
                line_planes[knot_plane % 2] = knot_plane
        _blend(
            lines[lower_plane % 2].reshape(-1),
            lines[1 - lower_plane % 2].reshape(-1),
            planes[plane] - np.float32(lower_plane),
            blended.reshape(-1),
        )
        sums[:] = 0
        image = (sums if is_summed else out[plane]).reshape(-1)
        for start in range(0, len(rows), block_row_count):
            row_count = min(block_row_count, len(rows) - start)
            for row in range(row_count):
                lower = min(int(rows[start + row]), knots.shape[2] - 2)
                fraction = rows[start + row] - np.float32(lower)
                for axis in range(3):
                    for column in range(column_count):
                        block[axis, row, column] = _interpolate(
                            blended[axis, lower, column], blended[axis, lower + 1, column], fraction
                        )
            count = row_count * column_count
            _add_samples(
                volume, index, count, offsets, image[0 if is_summed else start * column_count :]
            )
        if is_summed:
            for row in range(block_row_count):
                for column in range(column_count):
                    out[plane, 0, column] += sums[row, column]


@compile_kernel
def _blend(start: Array, end: Array, fraction: np.float32, out: Array) -> None:
    for index in range(len(start)):
        out[index] = _interpolate(start[index], end[index], fraction)
