"""The `StackReader` for DICOM files and directories."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pydicom import Dataset

from TumorForecastLib.core import limits
from TumorForecastLib.core.errors import InputError, require_range
from TumorForecastLib.core.frame import IntensityType
from TumorForecastLib.core.volume import Array
from TumorForecastLib.geometry.reported import ReportedGeometry
from TumorForecastLib.io.dicom.files import DicomFile, is_dicom, translate_dicom_errors
from TumorForecastLib.io.projections.conventions import Convention
from TumorForecastLib.io.projections.dicom import timing
from TumorForecastLib.io.projections.dicom.attributes import (
    get_number,
    list_frame_items,
    translate_header_errors,
)
from TumorForecastLib.io.projections.dicom.geometry import (
    is_xvi_image,
    read_geometries,
    read_table_positions_mm,
)
from TumorForecastLib.io.projections.stack import (
    FrameStack,
    validate_frame_count,
    validate_frame_size,
)

FORMAT_NAME = "DICOM"
_OTHER_MODALITIES = (
    "CT",
    "MR",
    "PT",
    "RTSTRUCT",
    "RTPLAN",
    "RTDOSE",
    "RTRECORD",
    "REG",
    "SEG",
    "SR",
    "PR",
)


@dataclass(frozen=True, eq=False)
class _FrameFile:
    """The summary of one header in a directory, which may have too many to keep whole."""

    path: Path
    size: tuple[int, int]
    intensity_type: IntensityType
    patient_id: str
    geometry: ReportedGeometry
    table_position_mm: Array
    conventions: tuple[Convention, ...]
    is_truncated: bool
    timestamps: timing.FrameTimestamps
    interval_s: float | None


def can_read(path: Path) -> bool:
    return path.is_dir() or is_dicom(path)


def open_stack(path: Path) -> FrameStack:
    return _open_directory(path) if path.is_dir() else _open_file(path)


def _open_file(path: Path) -> FrameStack:
    with translate_dicom_errors(path):
        file = DicomFile(path)
        header = file.header
        if header.get("Modality") in _OTHER_MODALITIES:
            raise InputError(
                f"{path.name} is DICOM {header.Modality}, not X-ray frames. Expected RT Image, XA or RF."
            )
        frame_count = int(header.get("NumberOfFrames") or 1)
        size = (int(header.Columns), int(header.Rows))
        validate_frame_size(path, size)
        validate_frame_count(path, frame_count)
    with translate_header_errors(path):
        geometries = read_geometries(header, frame_count)
        time_s, clock_offset_s = timing.read_frame_times_s(header, frame_count)
        intensity_type = _get_intensity_type(header)
        conventions = _list_conventions(header)
        table_positions_mm = read_table_positions_mm(header, frame_count)
        clocks_s = timing.read_timestamps(header).clocks_s
    return FrameStack(
        frame_count,
        size,
        _create_pixel_reader(file),
        time_s,
        clock_offset_s,
        intensity_type=intensity_type,
        geometries=geometries,
        conventions=conventions,
        start_clock_s=next(filter(np.isfinite, clocks_s), None),
        table_positions_mm=table_positions_mm,
    )


def _open_directory(directory: Path) -> FrameStack:
    files, skipped_count = _list_frame_files(directory)
    first = files[0]
    validate_frame_size(directory, first.size)
    validate_frame_count(directory, len(files))
    for file in files:
        if file.patient_id != first.patient_id:
            raise InputError(
                f"The frames in {directory.name} have several PatientID values. Expected one recording."
            )
        if (file.size, file.intensity_type) != (first.size, first.intensity_type):
            raise InputError(
                f"{file.path.name} has {_describe_pixels(file)}, but {first.path.name} has "
                f"{_describe_pixels(first)}. Expected one recording of one view in each directory."
            )
    order = timing.sort_frames(directory, [file.timestamps for file in files])
    frames = [files[index] for index in order.indices]
    time_s: Array | None = None
    clock_offset_s = None
    if order.clock_s is not None:
        clock_offset_s = float(order.clock_s[0])
        time_s = (order.clock_s - clock_offset_s).round(6)
    elif first.interval_s and order.may_be_regular:
        time_s = first.interval_s * np.arange(len(files))

    def read_pixels(index: int) -> Array:
        path = frames[index].path
        with translate_dicom_errors(path):
            return _create_pixel_reader(DicomFile(path))(0)

    note = f"Skipped {skipped_count} DICOM file(s) in {directory.name}: duplicates, or not X-ray frames."
    return FrameStack(
        len(files),
        first.size,
        read_pixels,
        time_s,
        clock_offset_s,
        order.may_be_regular,
        first.intensity_type,
        tuple(file.geometry for file in frames),
        (note,) if skipped_count else (),
        skipped_indices=frozenset(index for index, file in enumerate(frames) if file.is_truncated),
        conventions=first.conventions,
        table_positions_mm=np.array([file.table_position_mm for file in frames]),
    )


def _list_frame_files(directory: Path) -> tuple[list[_FrameFile], int]:
    """Return the distinct X-ray frames in `directory`, and the number of other DICOM files."""
    paths = sorted(path for path in directory.iterdir() if not path.name.startswith("."))
    require_range(len(paths), 0, limits.MAX_FRAMES, f"The number of files in {directory.name}")
    paths = [path for path in paths if path.is_file() and is_dicom(path)]
    files = {}
    for path in paths:
        with translate_dicom_errors(path):
            dicom_file = DicomFile(path)
            header = dicom_file.header
        with translate_header_errors(path):
            if header.get("Modality") in _OTHER_MODALITIES or "DirectoryRecordSequence" in header:
                continue
            file = _summarise_header(dicom_file)
            # Some converters give all frames one UID, so a duplicate must match in its times too.
            files[str(header.get("SOPInstanceUID") or path), repr(file.timestamps)] = file
    if not files:
        raise InputError(f"{directory} holds no DICOM X-ray frame. Give one stack for each view.")
    return list(files.values()), len(paths) - len(files)


def _summarise_header(file: DicomFile) -> _FrameFile:
    header = file.header
    frame_count = int(header.get("NumberOfFrames") or 1)
    if frame_count > 1:
        raise InputError(
            f"NumberOfFrames is {frame_count}. Expected 1 in a directory. Give a multi-frame file by itself."
        )
    return _FrameFile(
        file.path,
        (int(header.Columns), int(header.Rows)),
        _get_intensity_type(header),
        str(header.get("PatientID") or ""),
        read_geometries(header, frame_count)[0],
        read_table_positions_mm(header, frame_count)[0],
        _list_conventions(header),
        file.is_truncated(),
        timing.read_timestamps(header),
        timing.read_frame_interval_s(header),
    )


def _describe_pixels(file: _FrameFile) -> str:
    return f"{file.size[0]} x {file.size[1]} pixels of {file.intensity_type.replace('_', ' ')}"


def _list_pixel_property_items(header: Dataset) -> list[Dataset]:
    return [*list_frame_items(header, "FramePixelDataPropertiesSequence"), header]


def _get_intensity_type(header: Dataset) -> IntensityType:
    items = _list_pixel_property_items(header)
    is_logarithmic = any(item.get("PixelIntensityRelationship") == "LOG" for item in items)
    return IntensityType.LINE_INTEGRALS if is_logarithmic else IntensityType.COUNTS


def _list_conventions(header: Dataset) -> tuple[Convention, ...]:
    """Linacs and record-and-verify systems export inverted RT Images with no tag that says so."""
    if (
        header.get("Modality") != "RTIMAGE"
        or _get_intensity_type(header) is not IntensityType.COUNTS
        or get_number([header], "PixelIntensityRelationshipSign") is not None
    ):
        return (Convention(),)
    slope = get_number([header], "RescaleSlope") or 1
    intercept = get_number([header], "RescaleIntercept") or 0
    inverted = Convention(inversion_level=2 ** int(header.BitsStored) * slope + intercept)
    return (inverted, Convention()) if is_xvi_image(header) else (Convention(), inverted)


def _create_pixel_reader(file: DicomFile) -> Callable[[int], Array]:
    """Return a function from a frame index to pixels of the header's `IntensityType`."""
    header = file.header
    with translate_header_errors(file.path):
        slope = get_number([header], "RescaleSlope") or 1
        intercept = get_number([header], "RescaleIntercept") or 0
        sign = get_number(_list_pixel_property_items(header), "PixelIntensityRelationshipSign") or 1
        max_stored_value = 2 ** int(header.BitsStored) - 1
        # Counts rise with the beam's intensity, and line integrals fall with it.
        expected_sign = 1 if _get_intensity_type(header) is IntensityType.COUNTS else -1
        is_inverted = sign * expected_sign < 0 and slope > 0
    with translate_dicom_errors(file.path):
        pixels = file.locate_pixels()
        read_frame = pixels.open()

    def read_pixels(index: int) -> Array:
        values = read_frame(index)
        if is_inverted:
            return max_stored_value - values.astype(np.float32)
        if (slope, intercept) == (1, 0):
            return values
        return values * np.float32(slope) + np.float32(intercept)

    return read_pixels
