"""NRRD, NIfTI and MHA files, and conversion between their images and volumes in LPS."""

import errno
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import SimpleITK as sitk

from TumorForecastLib.core import limits
from TumorForecastLib.core.errors import InputError
from TumorForecastLib.core.volume import AIR_HU, Array, Grid, Volume
from TumorForecastLib.io.itk_paths import provide_itk_file_name
from TumorForecastLib.io.nrrd_header import create_list_axis_header, read_nrrd_header

SUFFIXES = (".seq.nrrd", ".seg.nrrd", ".nrrd", ".nhdr", ".nii.gz", ".nii", ".mha", ".mhd")
MIN_HU = -1024
MAX_HU = 8000
_MAX_SFORM_SHEAR_DEG = 0.5
_TIME_SPACE_SIGNS = {
    "right-anterior-superior-time": (-1, -1, 1, 1),
    "left-anterior-superior-time": (1, -1, 1, 1),
}


def is_image(path: Path) -> bool:
    return path.name.lower().endswith(SUFFIXES)


def get_stem(path: Path) -> str:
    """Return the file name without its image suffix."""
    suffix = next((suffix for suffix in SUFFIXES if path.name.lower().endswith(suffix)), "")
    return path.name[: len(path.name) - len(suffix)]


@contextmanager
def translate_itk_errors(path: Path) -> Iterator[None]:
    """Convert ITK's failure to read `path` to `InputError`."""
    if not path.is_file():
        raise InputError(f"There is no file {path}. Check the path.")
    try:
        yield
    except RuntimeError as error:
        if "orthonormal" in str(error):
            raise _create_shear_error(path) from error
        raise InputError(
            f"{path.name} is truncated, damaged or not an image. Export or copy it again."
        ) from error


def read_header(path: Path) -> sitk.ImageFileReader:
    """Return a reader with the size, pixel type and metadata of `path`. No pixel is read."""
    with _open_reader(path) as reader:
        reader.ReadImageInformation()
    return reader


def read_image(path: Path) -> sitk.Image:
    """Read the image at `path`, with its geometry in LPS."""
    with _open_reader(path) as reader:
        image = reader.Execute()
    if path.name.lower().endswith((".nii", ".nii.gz")):
        _validate_nifti_length(path, image)
        _validate_nifti_axes(path, image)
    elif image.GetDimension() == 4 and image.HasMetaDataKey("NRRD_space"):
        # ITK converts only the three-dimensional spaces to LPS.
        signs = np.array(_TIME_SPACE_SIGNS.get(image.GetMetaData("NRRD_space"), (1, 1, 1, 1)))
        image.SetOrigin((signs * image.GetOrigin()).tolist())
        image.SetDirection((signs.repeat(4) * image.GetDirection()).tolist())
    return image


@contextmanager
def _open_reader(path: Path) -> Iterator[sitk.ImageFileReader]:
    reader = sitk.ImageFileReader()
    with (
        translate_itk_errors(path),
        _provide_readable_header(path) as header_path,
        provide_itk_file_name(header_path) as file_name,
    ):
        reader.SetFileName(file_name)
        yield reader


@contextmanager
def _provide_readable_header(path: Path) -> Iterator[Path]:
    """Yield `path`, or a temporary header for its data if it is a NRRD with a time axis."""
    if header := create_list_axis_header(read_nrrd_header(path)):
        with TemporaryDirectory() as directory:
            header_path = Path(directory, "image.nhdr")
            header_path.write_bytes(header)
            yield header_path
    else:
        yield path


def _validate_nifti_length(path: Path, image: sitk.Image) -> None:
    """ITK pads a truncated NIfTI file with zeros, without an error."""
    expected_bytes = int(float(image.GetMetaData("vox_offset")))
    expected_bytes += image.GetNumberOfPixels() * int(image.GetMetaData("bitpix")) // 8
    if path.suffix.lower() == ".gz":
        is_complete = (_read_gzip_size(path) - expected_bytes) % 2**32 < 2**16
    else:
        is_complete = path.stat().st_size >= expected_bytes
    if not is_complete:
        raise InputError(f"{path.name} is truncated. Export or copy it again.")


def _read_gzip_size(path: Path) -> int:
    """Return the uncompressed size, modulo 2^32, from the gzip trailer at the end of `path`."""
    with path.open("rb") as file:
        file.seek(-4, os.SEEK_END)
        return int.from_bytes(file.read(), "little")


def _validate_nifti_axes(path: Path, image: sitk.Image) -> None:
    """ITK replaces a sheared sform by the qform, which cannot represent a gantry tilt."""
    if int(image.GetMetaData("sform_code")) <= 0:
        return
    axes = np.array([image.GetMetaData(f"srow_{axis}").split()[:3] for axis in "xyz"], float)
    dot_products = axes.T @ axes
    lengths = np.sqrt(dot_products.diagonal())
    tolerance = math.sin(math.radians(_MAX_SFORM_SHEAR_DEG)) * np.outer(lengths, lengths)
    if np.any(np.triu(np.abs(dot_products), 1) > tolerance):
        raise _create_shear_error(path)


def _create_shear_error(path: Path) -> InputError:
    return InputError(
        f"The axes in the sform of {path.name} are sheared. Expected perpendicular axes in a NIfTI "
        "file. Resample it, or give the image as DICOM, NRRD or MHA, which may have sheared axes."
    )


def read_volume(path: Path) -> Volume:
    """Read a file that is known to hold a 3D image or vector field."""
    return to_volume(read_image(path))


def read_stored_ct(path: Path) -> Volume:
    """Read an int16 volume that `write_volume` stored as raw NRRD, without ITK's two copies."""
    header = read_header(path)
    grid = Grid(*map(np.array, (header.GetOrigin(), header.GetSpacing(), header.GetSize())))
    values = np.fromfile(path, "<i2", offset=read_nrrd_header(path).data_offset)
    return Volume(values.reshape(grid.shape), grid)


def write_volume(volume: Volume, path: Path, compress: bool = False) -> None:
    write_image(to_image(volume), path, compress)


def write_image(image: sitk.Image, path: Path, compress: bool = False) -> None:
    """Write `image` to `path`. An incomplete write raises `OSError` and leaves no file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with provide_itk_file_name(path) as file_name:
            sitk.WriteImage(image, file_name, compress)
    except RuntimeError as error:
        raise _diagnose_write_failure(path) from error
    if not _is_completely_written(image, path):
        raise _diagnose_write_failure(path)


def _is_completely_written(image: sitk.Image, path: Path) -> bool:
    """ITK ignores a failure to flush the last buffer of a file."""
    if path.suffix.lower() != ".nrrd":
        try:
            return read_image(path).GetNumberOfPixels() == image.GetNumberOfPixels()
        except InputError:
            return False
    header = read_nrrd_header(path)
    expected_bytes = sitk.GetArrayViewFromImage(image).nbytes
    if header.get_field(b"encoding") == b"gzip":
        return _read_gzip_size(path) == expected_bytes % 2**32
    return path.stat().st_size - header.data_offset == expected_bytes


def _diagnose_write_failure(path: Path) -> OSError:
    """Delete the partial file, and return the error of a further write: ITK reports no errno."""
    error_number = errno.EIO
    file = path.open("ab")  # if this fails, ITK has not changed the file either
    try:
        with file:
            file.write(bytes(1 << 20))
    except OSError as error:
        error_number = error.errno or errno.EIO
    path.unlink()
    return OSError(error_number, os.strerror(error_number), str(path))


def to_image(volume: Volume) -> sitk.Image:
    image = sitk.GetImageFromArray(volume.array, isVector=volume.array.ndim == 4)
    image.SetOrigin(volume.grid.origin_mm.tolist())
    image.SetSpacing(volume.grid.spacing_mm.tolist())
    return image


def to_volume(image: sitk.Image, outside: float = AIR_HU) -> Volume:
    """Convert a 3D image with any axes to a volume along +L, +P, +S, padded with `outside`."""
    axes_mm = np.reshape(image.GetDirection(), (3, 3)) * image.GetSpacing()
    return reorient_array(
        sitk.GetArrayFromImage(image), np.array(image.GetOrigin()), axes_mm, outside
    )


def reorient_array(
    array: Array, origin_mm: Array, axes_mm: Array, outside: float = AIR_HU
) -> Volume:
    """Reorient `array[k, j, i]`, whose voxel lies at `origin_mm + axes_mm @ (i, j, k)`.

    Flipped and swapped axes keep their voxels exactly. Tilted or sheared ones are resampled.
    """
    size = np.array(array.shape[2::-1])
    spacing_mm = np.linalg.norm(axes_mm, axis=0)
    order = np.abs(axes_mm / spacing_mm).argmax(1)
    corners_mm = origin_mm + np.array(list(product(*[(0, n - 1) for n in size]))) @ axes_mm.T
    low_mm = corners_mm.min(0)
    high_mm = corners_mm.max(0)
    aligned_extent_mm = ((size - 1) * spacing_mm)[order]
    if len(set(order)) == 3 and np.abs(high_mm - low_mm - aligned_extent_mm).max() < 0.02:
        array = array.transpose(*(2 - order[::-1]), *range(3, array.ndim))
        flipped_axes = tuple(2 - axis for axis in range(3) if axes_mm[axis, order[axis]] < 0)
        grid = Grid(low_mm, spacing_mm[order], size[order])
        return Volume(np.ascontiguousarray(np.flip(array, flipped_axes)), grid)
    voxel_count = np.prod((high_mm - low_mm) / spacing_mm[order] + 1)
    if not voxel_count <= limits.MAX_VOXELS:
        raise InputError(
            f"The image has oblique axes and a spacing of {spacing_mm.round(4).tolist()} mm, so it "
            f"has {voxel_count:.3g} voxels along the patient's axes. The limit is {limits.MAX_VOXELS:,}."
        )
    is_integer = array.dtype.kind in "iu"  # ITK truncates integers, which would erode a mask
    image = sitk.GetImageFromArray(array.astype(np.float32) if is_integer else array)
    image.SetOrigin(origin_mm.tolist())
    image.SetSpacing(spacing_mm.tolist())
    image.SetDirection((axes_mm / spacing_mm).ravel().tolist())
    volume = resample_image(image, Grid.from_bounds(low_mm, high_mm, spacing_mm[order]), outside)
    if not is_integer:
        return volume
    value_range = np.iinfo(array.dtype)
    return Volume(
        volume.array.round().clip(value_range.min, value_range.max).astype(array.dtype), volume.grid
    )


def resample_image(image: sitk.Image, grid: Grid, outside: float) -> Volume:
    """Interpolate `image` linearly on `grid`. Voxels beyond the image get the value `outside`."""
    result = sitk.Resample(
        image,
        grid.size.tolist(),
        outputOrigin=grid.origin_mm.tolist(),
        outputSpacing=grid.spacing_mm.tolist(),
        outputDirection=np.eye(3).ravel().tolist(),
        defaultPixelValue=outside,
    )
    return Volume(sitk.GetArrayFromImage(result), grid)


def to_hounsfield(volume: Volume, name: str) -> Volume:
    """Convert `volume` to int16 HU from `MIN_HU` to `MAX_HU`, in place if it is int16.

    Raises `InputError`, naming the image as `name`, if the values cannot be HU.
    """
    sample = volume.array.ravel()[:: max(volume.array.size // 200_000, 1) | 1]
    air_fraction = np.mean((sample > -1100) & (sample < -500))
    tissue_fraction = np.mean((sample > -250) & (sample < 250))
    if not (air_fraction > 0.01 and tissue_fraction > 0.001):
        raise InputError(
            f"The values of {name} are not Hounsfield units (HU): they range from "
            f"{np.nanmin(sample):g} to {np.nanmax(sample):g}, where a chest has air near -1000 and "
            "tissue near 0. Export it again with the rescale slope and intercept applied."
        )
    hu = volume.array if volume.array.dtype == np.int16 else np.empty(volume.grid.shape, np.int16)
    for plane, values in zip(hu, volume.array, strict=True):  # slice by slice, to stay in the cache
        if values.dtype != np.int16:
            values = np.nan_to_num(values.astype(np.float32), nan=AIR_HU).round()
        values.clip(np.int16(MIN_HU), np.int16(MAX_HU), out=plane, casting="unsafe")
    return Volume(hu, volume.grid)
