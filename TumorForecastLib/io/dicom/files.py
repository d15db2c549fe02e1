"""Reading and writing one DICOM file of any modality."""

import math
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pydicom
import SimpleITK as sitk
from pydicom import uid
from pydicom.dataset import Dataset, FileMetaDataset

from TumorForecastLib.core.errors import InputError
from TumorForecastLib.core.limits import require_fits_memory
from TumorForecastLib.core.volume import Array
from TumorForecastLib.io import images

_PIXEL_DATA_TAG = b"\xe0\x7f\x10\x00"
_PIXEL_KEYWORDS = (
    "SamplesPerPixel",
    "PhotometricInterpretation",
    "PlanarConfiguration",
    "NumberOfFrames",
    "Rows",
    "Columns",
    "BitsAllocated",
    "BitsStored",
    "HighBit",
    "PixelRepresentation",
    "PixelData",
)


def format_damage_message(path: Path) -> str:
    return f"{path.name} is a truncated or damaged DICOM file. Export or copy it again."


@contextmanager
def translate_dicom_errors(path: Path) -> Iterator[None]:
    """Convert pydicom's errors to `InputError`. Suppress its warnings, which quote values."""
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except (InputError, MemoryError):
        raise
    except Exception as error:  # pydicom raises many exception types on damaged files
        raise InputError(format_damage_message(path)) from error


def is_dicom(path: Path) -> bool:
    """Return whether `path` has the DICM prefix, or starts with an element of group 2 or 8."""
    with path.open("rb") as file:
        prefix = file.read(132)
    starts_with_element = prefix[:2] in (b"\x02\x00", b"\x08\x00") and prefix[3:4] == b"\x00"
    return prefix[128:] == b"DICM" or starts_with_element


def write_dataset(
    dataset: Dataset, path: Path, transfer_syntax: uid.UID = uid.ImplicitVRLittleEndian
) -> None:
    """Write `dataset`. The default is implicit VR, as long contours overflow explicit lengths."""
    meta = FileMetaDataset()
    meta.MediaStorageSOPClassUID = dataset.SOPClassUID
    meta.MediaStorageSOPInstanceUID = dataset.SOPInstanceUID
    meta.TransferSyntaxUID = transfer_syntax
    meta.FileMetaInformationGroupLength = 0
    pydicom.dataset.validate_file_meta(meta)
    pydicom.FileDataset(path, dataset, bytes(128), meta, transfer_syntax.is_implicit_VR).save_as(
        path
    )


@dataclass(frozen=True, eq=False)
class Pixels:
    """The frames of a file in any transfer syntax."""

    path: Path
    shape: tuple[int, int, int]
    """Frame count, row count, column count."""
    bits_allocated: int

    def open(self) -> Callable[[int], Array]:
        """Return a function from a frame index to its stored values, shape (rows, columns)."""
        require_fits_memory(math.prod(self.shape) * self.bits_allocated // 8, self.path)
        with translate_dicom_errors(self.path):
            dataset = pydicom.dcmread(self.path, force=True)
            dataset.file_meta.setdefault("TransferSyntaxUID", uid.ImplicitVRLittleEndian)
            _ = dataset.PixelData  # absent from a truncated file, which ITK would not report
            if not dataset.file_meta.TransferSyntaxUID.is_compressed:
                frames = dataset.pixel_array
            elif _is_offset_ct_slice(dataset):  # the common case needs no temporary file
                hu = sitk.GetArrayFromImage(images.read_image(self.path))
                frames = np.subtract(hu, int(dataset.RescaleIntercept), dtype=np.int32)
            else:
                frames = _decompress_frames(dataset)
            return frames.reshape(*self.shape, -1)[..., 0].__getitem__


def _is_offset_ct_slice(dataset: pydicom.FileDataset) -> bool:
    """Return whether ITK's only change to the stored values is to add an integer intercept."""
    intercept = dataset.get("RescaleIntercept")
    return (
        dataset.preamble is not None
        and dataset.get("SOPClassUID") == uid.CTImageStorage
        and dataset.get("PhotometricInterpretation") == "MONOCHROME2"
        and dataset.get("RescaleSlope") == 1
        and isinstance(intercept, float)
        and intercept.is_integer()
    )


def _decompress_frames(dataset: Dataset) -> Array:
    """Decode the stored values with ITK, since pydicom has no JPEG Lossless decoder.

    ITK gets a copy of the pixel attributes only. Given the whole file, it would invert MONOCHROME1
    and apply the first frame's rescale to every frame.
    """
    copy = Dataset({item.tag: item for item in map(dataset.get_item, _PIXEL_KEYWORDS) if item})
    copy.SOPClassUID = uid.MultiFrameGrayscaleWordSecondaryCaptureImageStorage
    copy.SOPInstanceUID = "2.25.1"
    if copy.get("PhotometricInterpretation") == "MONOCHROME1":
        copy.add_new("PhotometricInterpretation", "CS", "MONOCHROME2")
    with TemporaryDirectory() as directory:
        path = Path(directory, "pixels.dcm")
        write_dataset(copy, path, dataset.file_meta.TransferSyntaxUID)
        try:
            return sitk.GetArrayFromImage(images.read_image(path))
        except InputError:
            return dataset.pixel_array  # ITK rejects some valid RLE data


@dataclass(frozen=True, eq=False)
class _UncompressedPixels(Pixels):
    """Uncompressed little-endian frames, which are read from their byte offset."""

    offset: int
    is_signed: bool
    bits_stored: int

    def open(self) -> Callable[[int], Array]:
        dtype = np.dtype(f"<{'i' if self.is_signed else 'u'}{self.bits_allocated // 8}")
        pixel_count = math.prod(self.shape[1:])
        unused_bit_count = self.bits_allocated - self.bits_stored

        def read_frame(index: int) -> Array:
            with translate_dicom_errors(self.path):
                offset = self.offset + index * pixel_count * dtype.itemsize
                pixels = np.fromfile(self.path, dtype, pixel_count, offset=offset)
                pixels = pixels.reshape(self.shape[1:])
            # Discard the bits above BitsStored, which are undefined, and extend the sign.
            return pixels << unused_bit_count >> unused_bit_count if unused_bit_count else pixels

        return read_frame


class DicomFile:
    """The header of `path`, limited to `tags` if given. Use it in `translate_dicom_errors`."""

    def __init__(self, path: Path, tags: list[pydicom.tag.BaseTag] | None = None) -> None:
        self.path = path
        with path.open("rb") as file:
            self.header = pydicom.dcmread(
                file, stop_before_pixels=True, force=True, specific_tags=tags
            )
            self._element_offset = file.tell()
            self._element_prefix = file.read(12)

    def is_truncated(self) -> bool:
        """Return whether the pixel data is missing, or is uncompressed and incomplete."""
        try:
            self.locate_pixels()
        except EOFError:
            return True
        return len(self._element_prefix) < 12

    def locate_pixels(self) -> Pixels:
        """Locate the pixel data without reading it."""
        header = self.header
        prefix = self._element_prefix
        bits = header.BitsAllocated
        shape = (int(header.get("NumberOfFrames") or 1), int(header.Rows), int(header.Columns))
        value_offset = 12 if prefix[4:6] in (b"OB", b"OW") else 8
        length = int.from_bytes(prefix[value_offset - 4 : value_offset], "little")
        expected_length = 2 * math.ceil(math.prod(shape) * bits / 16)  # lengths are even
        if not (
            prefix.startswith(_PIXEL_DATA_TAG) and length == expected_length and bits in (8, 16, 32)
        ):
            return Pixels(self.path, shape, bits)
        offset = self._element_offset + value_offset
        if offset + length > self.path.stat().st_size:
            raise EOFError("PixelData is truncated")
        if not 0 < header.BitsStored <= bits:
            raise ValueError(f"BitsStored is {header.BitsStored}. Expected 1 to {bits}")
        is_signed = bool(header.PixelRepresentation)
        return _UncompressedPixels(self.path, shape, bits, offset, is_signed, header.BitsStored)
