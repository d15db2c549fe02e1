"""NRRD, MHA and NIfTI stacks."""

import math
import re
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from TumorForecastLib.core.errors import InputError
from TumorForecastLib.core.limits import require_fits_memory
from TumorForecastLib.core.volume import Array
from TumorForecastLib.geometry.reported import ReportedGeometry
from TumorForecastLib.io import images
from TumorForecastLib.io.projections.stack import (
    FrameStack,
    validate_frame_count,
    validate_frame_size,
)

FORMAT_NAME = "NRRD, MHA, NIfTI"
_FORMAT_NAMES = {".nrrd": "NRRD", ".nhdr": "NRRD", ".mha": "MHA", ".mhd": "MHA"}
_TIME_KEY = "time_s"
_ANGLE_KEY = "source_angle_deg"
_TIME_KEY_PATTERN = re.compile(rf"Seq_Frame\d+_Timestamp|{_TIME_KEY}|timestamps")
_MAX_HEADER_BYTES = 1 << 24
_UNMAPPABLE_FIELD_PATTERN = re.compile(
    rb"encoding: (?!raw)|endian: big|skip:|data ?file:|(CompressedData|MSB) = True|BinaryData = False"
)


def can_read(path: Path) -> bool:
    return path.is_file() and images.is_image(path)


def has_timestamps(path: Path) -> bool:
    return _read_timestamps_s(images.read_header(path)) is not None


def open_stack(path: Path) -> FrameStack:
    header = images.read_header(path)
    dimensions = header.GetSize()
    component_count = header.GetNumberOfComponents()
    if "complex" in sitk.GetPixelIDValueAsString(header.GetPixelID()):
        raise InputError(f"{path.name} has complex pixels. Expected real intensities.")
    if len(dimensions) < 2 or sum(length > 1 for length in dimensions[2:]) > 1:
        raise InputError(
            f"{path.name} is {len(dimensions)}D, of size {' x '.join(map(str, dimensions))}. "
            "Expected columns x rows x frames."
        )
    with images.translate_itk_errors(path):
        dtype = sitk.GetArrayFromImage(sitk.Image([1, 1], header.GetPixelID())).dtype
    plane_count = math.prod(dimensions[2:])
    # ITK reads a NRRD's list axis as components: in a single plane they are frames, not colours.
    is_colour = component_count in (3, 4) and (plane_count > 1 or dtype == np.uint8)
    if component_count > 1 and plane_count > 1 and not is_colour:
        raise InputError(
            f"{path.name} has {plane_count} frames of {component_count} components per pixel. "
            "Expected greyscale, RGB or RGBA frames."
        )
    frame_count = plane_count if is_colour else plane_count * component_count
    size = (dimensions[0], dimensions[1])
    validate_frame_size(path, size)
    validate_frame_count(path, frame_count)
    array = _load_array(path, dtype, (plane_count, size[1], size[0], component_count))

    def read_pixels(index: int) -> Array:
        if is_colour:
            return array[index, ..., :3].mean(-1, dtype=np.float32)
        return array[index, ..., 0] if component_count == 1 else array[0, ..., index]

    angles_deg = _read_numbers(header, [_ANGLE_KEY] * header.HasMetaDataKey(_ANGLE_KEY))
    spacing_mm = (header.GetSpacing()[0], header.GetSpacing()[1])
    origin_mm = header.GetOrigin()[:2]
    axes = np.reshape(header.GetDirection(), (len(dimensions), -1))[:2, :2]
    x_mm, y_mm = (origin_mm + axes @ ((np.array(size) - 1) / 2 * spacing_mm)).tolist()
    return FrameStack(
        frame_count,
        size,
        read_pixels,
        _read_timestamps_s(header),
        geometries=tuple(
            ReportedGeometry(source_angle_deg=float(angle_deg))
            for angle_deg in (() if angles_deg is None else angles_deg)
        ),
        format_name=_FORMAT_NAMES.get(path.suffix.lower(), "NIfTI"),
        image_spacing_mm=None if spacing_mm == (1, 1) else spacing_mm,
        image_centre_mm=(x_mm, y_mm) if any(origin_mm) else (0.0, 0.0),
    )


def write_stack(
    frames: Array,
    time_s: Array,
    pixel_mm: Array,
    path: Path,
    source_angles_deg: Array | None = None,
) -> None:
    """Write `frames` (frames, rows, columns) with their `time_s` and `pixel_mm` (width, height).

    The frames of a rotating view also need `source_angles_deg`, (frames,).
    """
    image = sitk.GetImageFromArray(frames)
    image.SetSpacing([*pixel_mm.tolist(), 1])
    image.SetMetaData(_TIME_KEY, " ".join(f"{t:.6g}" if t < 10 else f"{t:.5f}" for t in time_s))
    if source_angles_deg is not None:
        image.SetMetaData(_ANGLE_KEY, " ".join(f"{angle:.5f}" for angle in source_angles_deg))
    images.write_image(image, path)


def _read_timestamps_s(header: sitk.ImageFileReader) -> Array | None:
    """Return the header's timestamps. Invalid ones give NaN, since `times` may replace them."""
    keys = sorted(
        filter(_TIME_KEY_PATTERN.fullmatch, header.GetMetaDataKeys()),
        key=lambda key: (len(key), key),
    )
    return _read_numbers(header, keys)


def _read_numbers(header: sitk.ImageFileReader, keys: list[str]) -> Array | None:
    if not keys:
        return None
    try:
        return np.array(" ".join(map(header.GetMetaData, keys)).replace(",", " ").split(), float)
    except ValueError:
        return np.array([np.nan])


def _load_array(path: Path, dtype: np.dtype, shape: tuple[int, ...]) -> Array:
    """Memory-map the pixels where the layout permits, since ITK reads the whole file."""
    size_bytes = math.prod(shape) * dtype.itemsize
    # A NRRD's component axis may be stored at any position.
    offset = _find_raw_data_offset(path) if shape[-1] == 1 else None
    if offset is None:
        require_fits_memory(size_bytes, path)
        return sitk.GetArrayFromImage(images.read_image(path)).reshape(shape)
    if path.stat().st_size - offset < size_bytes:
        raise InputError(f"{path.name} is truncated. Export or copy it again.")
    return np.memmap(path, dtype, "r", offset, shape)


def _find_raw_data_offset(path: Path) -> int | None:
    """Return the byte offset of uncompressed little-endian pixels within `path`, if it has them."""
    if path.suffix.lower() not in (".nrrd", ".mha"):
        return None
    with path.open("rb") as file:
        prefix = file.read(_MAX_HEADER_BYTES)
    terminator = rb"\n\r?\n" if prefix.startswith(b"NRRD") else rb"ElementDataFile = LOCAL\r?\n"
    match = re.search(terminator, prefix)
    if match is None or _UNMAPPABLE_FIELD_PATTERN.search(prefix, 0, match.end()):
        return None
    return match.end()
