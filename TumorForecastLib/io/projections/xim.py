"""Varian XIM frames: one file, or a scan directory."""

import itertools
import math
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np

from TumorForecastLib.core.errors import InputError
from TumorForecastLib.core.volume import Array
from TumorForecastLib.geometry.reported import ReportedGeometry
from TumorForecastLib.io.projections.stack import (
    FrameStack,
    list_frame_files,
    validate_frame_size,
    validate_same_size,
)

FORMAT_NAME = "XIM"
SUFFIX = ".xim"
_SCAN_FILE_NAME = "scan.xml"
_TAG = b"VMS.XI"
_HEADER = struct.Struct("<8s6i")
_INT32 = struct.Struct("<i")
_SCALAR_TYPES = {0: _INT32, 1: struct.Struct("<d")}
_SIZED_TYPES = (2, 4, 5)
_MAX_PROPERTY_BYTES = 1 << 24
_MAX_NAME_BYTES = 256
_MAX_HISTOGRAM_BINS = 1 << 20
_MAX_PADDING_BYTES = 16
_CHUNK_PIXEL_COUNT = 1 << 16
"""Keeps the intermediate arrays of decompression in the CPU cache."""
_UNDEFINED = 1e38
_UNDEFINED_INT32 = 2**31 - 1
_BYTE_COUNTS = np.array([1, 2, 4, 0], np.uint8)[np.arange(256)[:, None] >> np.arange(0, 8, 2) & 3]
"""The sizes of the four differences that each value of a table byte describes. 0 is invalid."""


@dataclass(frozen=True)
class _Header:
    path: Path
    size: tuple[int, int]
    bytes_per_pixel: int
    table_bytes: int | None
    """The length of the table of size codes. None if the pixels are not compressed."""
    pixel_bytes: int
    geometry: ReportedGeometry
    clock_s: float
    """NaN if missing, like the next two."""
    beam_state: float
    table_position_mm: tuple[float, float, float]


def can_read(path: Path) -> bool:
    if path.is_file():
        return path.suffix.lower() == SUFFIX or path.name.lower() == _SCAN_FILE_NAME
    return bool(_list_scan_files(path))


def find_scan_directory(path: Path) -> Path | None:
    """Return the scan that the XIM file `path` belongs to, or None if it is an air scan."""
    parents = path.parents[:6]
    if any(parent.name.lower() == "calibrations" for parent in parents):
        return None
    return next((item.parent for item in parents[:2] if item.name == "Acquisitions"), path.parent)


def open_stack(path: Path) -> FrameStack:
    if path.name.lower() == _SCAN_FILE_NAME:
        path = path.parent
    paths = _list_scan_files(path) if path.is_dir() else [path]
    if not paths:
        raise InputError(f"{path} holds no XIM frame. Expected Acquisitions/*/Proj_*.xim.")
    slots = [_read_header(item) for item in paths]
    indices = [index for index, header in enumerate(slots) if header is not None]
    headers = [header for header in slots if header is not None]
    if not headers:
        return FrameStack.create_empty(FORMAT_NAME, len(paths))
    validate_same_size({header.path: header.size for header in headers})
    has_times = len({header.clock_s for header in headers}) == len(headers) and all(
        math.isfinite(header.clock_s) for header in headers
    )
    if has_times:
        headers.sort(key=lambda header: header.clock_s)
    by_index = dict(zip(indices, headers, strict=True))
    frames = [by_index.get(index, headers[0]) for index in range(len(paths))]
    origin_s = headers[0].clock_s
    return FrameStack(
        len(frames),
        headers[0].size,
        lambda index: _read_pixels(frames[index]),
        np.array([item.clock_s - origin_s for item in frames]).round(6) if has_times else None,
        origin_s if has_times else None,
        geometries=tuple(item.geometry for item in frames),
        format_name=FORMAT_NAME,
        skipped_indices=frozenset(range(len(paths))) - set(indices),
        beam_states=np.array([item.beam_state for item in frames]),
        table_positions_mm=np.array([item.table_position_mm for item in frames]),
        is_prefetched=True,
    )


def _list_scan_files(directory: Path) -> list[Path]:
    """List the frames of a scan, of its Acquisitions or of one acquisition. Never Calibrations."""
    patterns = ["Acquisitions/*/*", "*/*" if directory.resolve().name == "Acquisitions" else "*"]
    return next(
        filter(None, (list_frame_files(directory, pattern, SUFFIX) for pattern in patterns)), []
    )


def _read_header(path: Path) -> _Header | None:
    """Return None for a file that is truncated or has no pixels."""
    try:
        with path.open("rb") as file:
            return _parse_header(path, file)
    except struct.error:
        return None
    except ValueError as error:
        raise InputError(
            f"{path.name} has a damaged XIM header: {error}. Copy it again, or remove it."
        ) from error


def _parse_header(path: Path, file: BinaryIO) -> _Header | None:
    """Raise `struct.error` at the end of the file, and `ValueError` for an impossible value."""

    def read_length(name: str, low: int, high: int) -> int:
        (value,) = _INT32.unpack(file.read(4))
        if not low <= value <= high:
            raise ValueError(f"{name} is {value:,}, outside {low:,} to {high:,}")
        return value

    tag, _, width, height, _, bytes_per_pixel, compression = _HEADER.unpack(file.read(_HEADER.size))
    if _TAG not in tag:
        raise ValueError(f"it does not start with {_TAG.decode()}")
    if width * height == 0:
        return None
    validate_frame_size(path, (width, height))
    if bytes_per_pixel not in (1, 2, 4) or compression not in (0, 1):
        raise ValueError(f"it has {bytes_per_pixel} bytes per pixel and compression {compression}")
    pixel_count = width * height
    table_bytes = None
    if compression:
        least_bytes = math.ceil((pixel_count - width - 1) / 4)
        table_bytes = read_length("the size of the code table", least_bytes, pixel_count // 4 + 4)
        file.seek(table_bytes, 1)
        pixel_bytes = read_length(
            "the size of the pixel data", pixel_count, 4 * pixel_count + _MAX_PADDING_BYTES
        )
        file.seek(pixel_bytes + 4, 1)
    else:
        expected_bytes = pixel_count * bytes_per_pixel
        pixel_bytes = read_length("the size of the pixel data", expected_bytes, expected_bytes)
        file.seek(pixel_bytes, 1)
    file.seek(4 * read_length("the number of histogram bins", 0, _MAX_HISTOGRAM_BINS), 1)
    property_count = read_length("the number of properties", 0, 10_000)
    values = _parse_properties(file.read(_MAX_PROPERTY_BYTES), property_count)

    def get_value(name: str) -> float:
        return values.get(name, math.nan)

    return _Header(
        path,
        (width, height),
        bytes_per_pixel,
        table_bytes,
        pixel_bytes,
        _create_geometry(values),
        get_value("StartTime") + values.get("StartTimeRemainder", 0) / 1e9,
        get_value("MVBeamOn"),
        # On Varian's scale, CouchVrt rises as the couch descends.
        (10 * get_value("CouchLat"), 10 * get_value("CouchLng"), -10 * get_value("CouchVrt")),
    )


def _parse_properties(data: bytes, property_count: int) -> dict[str, float]:
    """Return the scalar properties that are defined."""
    values = {}
    offset = 0
    for number in range(1, property_count + 1):
        (name_bytes,) = _INT32.unpack_from(data, offset)
        if not 0 <= name_bytes <= _MAX_NAME_BYTES:
            raise ValueError(f"the name of property {number} has {name_bytes:,} bytes")
        name = data[offset + 4 : offset + 4 + name_bytes].decode("latin-1")
        (type_code,) = _INT32.unpack_from(data, offset + 4 + name_bytes)
        offset += 8 + name_bytes
        field = _SCALAR_TYPES.get(type_code, _INT32)
        (value,) = field.unpack_from(data, offset)
        offset += field.size
        if type_code in _SCALAR_TYPES:
            if abs(value) < _UNDEFINED and value != _UNDEFINED_INT32:
                values[name] = value
        elif type_code in _SIZED_TYPES and 0 <= value <= _MAX_PROPERTY_BYTES:
            offset += value
        else:
            raise ValueError(f"property {number} has type {type_code} and length {value:,}")
    return values


def _create_geometry(values: dict[str, float]) -> ReportedGeometry:
    """Convert from centimetres and from Varian's angular scale."""

    def get_pair_mm(first: str, second: str) -> tuple[float, float] | None:
        return (10 * values[first], 10 * values[second]) if {first, second} <= set(values) else None

    def get_angle_deg(name: str) -> float | None:
        return (180 - values[name]) % 360 if name in values else None

    distances_mm = get_pair_mm("KVSourceVrt", "KVDetectorVrt")
    return ReportedGeometry(
        sad_mm=distances_mm[0] if distances_mm else None,
        sid_mm=distances_mm[0] - distances_mm[1] if distances_mm else None,
        pixel_spacing_mm=get_pair_mm("PixelWidth", "PixelHeight"),
        detector_offset_mm=get_pair_mm("KVDetectorLat", "KVDetectorLng"),
        couch_angle_deg=get_angle_deg("CouchRtn"),
        source_angle_deg=get_angle_deg("KVSourceRtn"),
    )


def _read_pixels(header: _Header) -> Array:
    width, height = header.size
    data = header.path.read_bytes()
    offset = _HEADER.size + 4
    try:
        if header.table_bytes is None:
            dtype = "<i4" if header.bytes_per_pixel == 4 else f"<u{header.bytes_per_pixel}"
            return np.frombuffer(data, dtype, width * height, offset).reshape(height, width)
        table = np.frombuffer(data, np.uint8, header.table_bytes, offset)
        buffer = np.frombuffer(data, np.uint8, header.pixel_bytes, offset + len(table) + 4)
        return _decompress_pixels(table, buffer, width, height)
    except (ValueError, TypeError) as error:
        raise InputError(
            f"The pixels of {header.path.name} are damaged. Copy it again, or remove it."
        ) from error


def _decompress_pixels(table: Array, buffer: Array, width: int, height: int) -> Array:
    """Undo the prediction of each pixel by left + above - above-left, after `width` + 1 plain ones."""
    pixels = np.empty(width * height, np.int32)
    pixels[: width + 1] = buffer[: 4 * (width + 1)].view("<i4")
    differences = pixels[width + 1 :]
    byte_counts = _BYTE_COUNTS.view(np.uint32).take(table).view(np.uint8)[: len(differences)]
    if not byte_counts.all():
        raise ValueError("a size code is 3")
    start = 4 * width
    for first in range(0, len(differences), _CHUNK_PIXEL_COUNT):
        counts = byte_counts[first : first + _CHUNK_PIXEL_COUNT]
        values = differences[first : first + _CHUNK_PIXEL_COUNT]
        ends = np.cumsum(counts, dtype=np.intp)
        # Each value is the top of the int32 that ends with it, so one shift extends its sign.
        words = np.ndarray(ends[-1] + 1, "<i4", buffer, start, (1,))
        np.take(words, ends, out=values, mode="clip")
        values >>= 32 - 8 * counts
        start += int(ends[-1])
    if len(buffer) - 4 - start > _MAX_PADDING_BYTES:
        raise ValueError("the size codes do not match the pixel data")
    pixels[width] -= pixels[0]
    np.cumsum(pixels[width:], dtype=np.int32, out=pixels[width:])
    rows = pixels.reshape(height, width)
    for above, row in itertools.pairwise(rows):  # several times faster than cumsum on axis 0
        row += above
    return rows
