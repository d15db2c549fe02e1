"""Live recordings: the OpenIGTLink IMAGE messages of one view, one after another."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np

from TumorForecastLib.core import limits
from TumorForecastLib.core.errors import InputError
from TumorForecastLib.core.volume import Array
from TumorForecastLib.io import openigtlink
from TumorForecastLib.io.frame_messages import (
    TIME_DECIMALS,
    FrameMetadata,
    decode_frame_message,
    parse_metadata,
)
from TumorForecastLib.io.openigtlink import Header, MessageError
from TumorForecastLib.io.projections.stack import (
    FrameStack,
    validate_frame_count,
    validate_frame_size,
)
from TumorForecastLib.io.projections.timing import DAY_S

FORMAT_NAME = "OpenIGTLink"
SUFFIX = ".igtl"


@dataclass(frozen=True)
class _Entry:
    header: Header
    body_offset: int
    shape: tuple[int, int]
    metadata: FrameMetadata


def can_read(path: Path) -> bool:
    return path.is_file() and path.suffix.lower() == SUFFIX


def open_stack(path: Path) -> FrameStack:
    """Open `path`. Its last message may be incomplete, as after a kill or while it is written."""
    entries: list[_Entry] = []
    file_bytes = path.stat().st_size
    end_offset = 0
    with path.open("rb") as file:
        while len(entries) <= limits.MAX_FRAMES:
            with _translate_message_errors(path, len(entries)):
                if (entry := _read_entry(file, end_offset, file_bytes)) is None:
                    break
            entries.append(entry)
            end_offset = entry.body_offset + entry.header.body_bytes
    validate_frame_count(path, len(entries))
    first = entries[0]
    size = first.shape[::-1]
    validate_frame_size(path, size)
    kinds = {
        (item.header.device_name, item.shape, item.metadata.intensity_type) for item in entries
    }
    if len(kinds) > 1:
        raise InputError(
            f"The frames of {path.name} differ in device name, size or intensity type. Expected "
            "one file for each view."
        )

    def read_pixels(index: int) -> Array:
        entry = entries[index]
        with path.open("rb") as file, _translate_message_errors(path, index):
            file.seek(entry.body_offset)
            return decode_frame_message(entry.header, file.read(entry.header.body_bytes)).pixels

    origin_s = first.header.timestamp_s
    metadata = [item.metadata for item in entries]
    note = f"The last frame of {path.name} is incomplete, and is left out."
    return FrameStack(
        len(entries),
        size,
        read_pixels,
        np.array([round(item.header.timestamp_s - origin_s, TIME_DECIMALS) for item in entries]),
        origin_s % DAY_S,
        intensity_type=first.metadata.intensity_type,
        notes=(note,) if end_offset < file_bytes else (),
        geometries=tuple(item.to_reported_geometry() for item in metadata),
        beam_states=np.array([item.is_beam_on for item in metadata], float),
        couch_shifts_mm=np.array([item.couch_shift_mm or (np.nan,) * 3 for item in metadata]),
    )


def _read_entry(file: BinaryIO, offset: int, file_bytes: int) -> _Entry | None:
    """Read the headers and metadata of the message at `offset`, or None if it is incomplete."""

    def read_bytes(start: int, count: int) -> bytes:
        file.seek(start)
        return file.read(count)

    body_offset = offset + openigtlink.HEADER_BYTES
    if body_offset > file_bytes:
        return None
    header = openigtlink.decode_header(read_bytes(offset, openigtlink.HEADER_BYTES))
    if header.message_type != openigtlink.IMAGE:
        raise MessageError(f"its type is {header.message_type!r}, and not {openigtlink.IMAGE}")
    if body_offset + header.body_bytes > file_bytes:
        return None
    prefix = read_bytes(body_offset, openigtlink.EXTENDED_HEADER_BYTES)
    layout = openigtlink.decode_body_layout(header, prefix)
    image_header = read_bytes(body_offset + layout.content.start, openigtlink.IMAGE_HEADER_BYTES)
    image = openigtlink.decode_image_layout(
        image_header, layout.content.stop - layout.content.start
    )
    metadata = read_bytes(
        body_offset + layout.metadata.start, layout.metadata.stop - layout.metadata.start
    )
    return _Entry(
        header, body_offset, image.shape, parse_metadata(openigtlink.decode_metadata(metadata))
    )


@contextmanager
def _translate_message_errors(path: Path, index: int) -> Iterator[None]:
    try:
        yield
    except MessageError as error:
        raise InputError(
            f"Frame {index + 1} of {path.name} is damaged: {error}. Copy the file again."
        ) from error
