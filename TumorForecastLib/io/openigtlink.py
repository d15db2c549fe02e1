"""The OpenIGTLink wire format: header versions 1 and 2, and IMAGE, STRING and TRANSFORM."""

import math
import struct
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from TumorForecastLib.core.errors import InputError
from TumorForecastLib.core.limits import MAX_DETECTOR_PIXELS
from TumorForecastLib.core.volume import Array

IMAGE = "IMAGE"
STRING = "STRING"
TRANSFORM = "TRANSFORM"
MAX_BODY_BYTES = 4 * MAX_DETECTOR_PIXELS**2 + (1 << 20)
"""The largest detector at 32 bits, with its metadata."""
MAX_TIMESTAMP_S = 2**32 - 1

_DEVICE_NAME_BYTES = 20
_HEADER = struct.Struct(f">H12s{_DEVICE_NAME_BYTES}sQQQ")
"""Version, type, device name, timestamp in 32.32 fixed point, body size and the body's CRC."""
_EXTENDED_HEADER = struct.Struct(">HHII")
"""Its own size, the sizes of the metadata's index and of the metadata, and a message ID."""
_METADATA_ENTRY = struct.Struct(">HHI")
"""Key size, value encoding and value size."""
_IMAGE_HEADER = struct.Struct(">HBBBB3H12f3H3H")
"""Version, components, scalar type, byte order, coordinates, size, pose, and a subvolume."""
HEADER_BYTES = _HEADER.size
EXTENDED_HEADER_BYTES = _EXTENDED_HEADER.size
IMAGE_HEADER_BYTES = _IMAGE_HEADER.size

_SCALAR_TYPES = {2: "i1", 3: "u1", 4: "i2", 5: "u2", 6: "i4", 7: "u4", 10: "f4", 11: "f8"}
_SCALAR_CODES = {name: code for code, name in _SCALAR_TYPES.items()}
_BYTE_ORDERS = {1: ">", 2: "<"}
_LITTLE_ENDIAN = 2
_RAS = 1
_US_ASCII = 3

type Bytes = bytes | memoryview


class MessageError(InputError):
    """A message that cannot be used. The text is a clause that gives the cause."""


@dataclass(frozen=True)
class Header:
    version: int
    message_type: str
    device_name: str
    timestamp_s: float
    body_bytes: int
    crc: int


@dataclass(frozen=True)
class BodyLayout:
    """The byte ranges of a body's parts. The metadata end with the body."""

    content: slice
    metadata: slice


@dataclass(frozen=True)
class ImageLayout:
    shape: tuple[int, int]
    """Rows, columns."""
    dtype: np.dtype


def to_device_name(name: str) -> str:
    """Return `name` as a header gives it back: cut to the 20 bytes of its field."""
    return _decode_name(name.encode()[:_DEVICE_NAME_BYTES])


def decode_header(data: bytes) -> Header:
    """Decode `HEADER_BYTES` bytes. After a `MessageError`, the next message cannot be found."""
    version, type_field, device_field, timestamp, body_bytes, crc = _HEADER.unpack(data)
    message_type = _decode_name(type_field)
    # Some senders write the protocol's version, 3, for the layout of header version 2.
    if not (1 <= version <= 3 and message_type.isascii() and message_type.isprintable()):
        raise MessageError("its data are not an OpenIGTLink header")
    if body_bytes > MAX_BODY_BYTES:
        raise MessageError(
            f"it declares a body of {body_bytes:,} bytes, and the limit is {MAX_BODY_BYTES:,}"
        )
    device_name = _decode_name(device_field)
    return Header(version, message_type, device_name, timestamp / 2**32, body_bytes, crc)


def decode_body(header: Header, body: Bytes) -> tuple[memoryview, dict[str, str]]:
    """Check the CRC of `body`, and return its content and its metadata."""
    if (crc := _compute_crc(body)) != header.crc:
        raise MessageError(f"its CRC is {crc:016x}, but its header says {header.crc:016x}")
    layout = decode_body_layout(header, body[:EXTENDED_HEADER_BYTES])
    return memoryview(body)[layout.content], decode_metadata(bytes(body[layout.metadata]))


def decode_body_layout(header: Header, prefix: Bytes) -> BodyLayout:
    """Locate the parts of a body from `prefix`, its first `EXTENDED_HEADER_BYTES` bytes."""
    content_start = 0
    content_stop = header.body_bytes
    if header.version > 1:
        content_start, index_bytes, metadata_bytes, _ = _unpack(_EXTENDED_HEADER, prefix)
        content_stop -= index_bytes + metadata_bytes
        if not EXTENDED_HEADER_BYTES <= content_start <= content_stop:
            raise MessageError("the sizes in its extended header do not fit its body")
    return BodyLayout(slice(content_start, content_stop), slice(content_stop, header.body_bytes))


def decode_metadata(data: bytes) -> dict[str, str]:
    entry_count = int.from_bytes(data[:2])
    offset = 2 + entry_count * _METADATA_ENTRY.size
    metadata = {}
    for index in range(entry_count):
        key_bytes, _, value_bytes = _unpack(_METADATA_ENTRY, data, 2 + index * _METADATA_ENTRY.size)
        value_offset = offset + key_bytes
        key = _decode_name(data[offset:value_offset])
        offset = value_offset + value_bytes
        if offset > len(data):
            raise MessageError("its metadata are shorter than their index declares")
        metadata[key] = _decode_name(data[value_offset:offset])
    return metadata


def decode_image_layout(prefix: Bytes, content_bytes: int) -> ImageLayout:
    """Decode the start of an IMAGE's content, which must be one whole greyscale plane."""
    fields = _unpack(_IMAGE_HEADER, prefix)
    component_count, scalar_type, byte_order = fields[1:4]
    size = fields[5:8]
    if scalar_type not in _SCALAR_TYPES or byte_order not in _BYTE_ORDERS:
        raise MessageError(f"its scalar type {scalar_type} or byte order {byte_order} is unknown")
    if component_count != 1 or min(size) != 1:
        raise MessageError(
            f"it is {' x '.join(map(str, size))} pixels of {component_count} component(s), and "
            "not one greyscale frame"
        )
    if fields[20:] != (0, 0, 0, *size):
        raise MessageError("it is a subvolume, and not a whole frame")
    # pyigtl sends a two-dimensional array as 1 x columns x rows.
    shape = list(size[::-1])
    shape.remove(1)
    dtype = np.dtype(_BYTE_ORDERS[byte_order] + _SCALAR_TYPES[scalar_type])
    expected_bytes = IMAGE_HEADER_BYTES + math.prod(size) * dtype.itemsize
    if content_bytes != expected_bytes:
        raise MessageError(
            f"its content has {content_bytes:,} bytes, but {shape[1]} x {shape[0]} pixels of "
            f"{dtype.name} need {expected_bytes:,}"
        )
    return ImageLayout((shape[0], shape[1]), dtype)


def decode_image(content: Bytes) -> Array:
    """Return the pixels (rows, columns), read-only. The image's spacing and pose are ignored."""
    layout = decode_image_layout(content, len(content))
    return np.frombuffer(content, layout.dtype, offset=IMAGE_HEADER_BYTES).reshape(layout.shape)


def decode_string(content: Bytes) -> str:
    return bytes(content[4 : 4 + int.from_bytes(content[2:4])]).decode(errors="replace")


def encode_image(pixels: Array) -> bytes:
    """Return the content for `pixels` (rows, columns). A type that IMAGE lacks becomes float32."""
    scalar_type = _SCALAR_CODES.get(pixels.dtype.str[1:], _SCALAR_CODES["f4"])
    size = (pixels.shape[1], pixels.shape[0], 1)
    fields = (1, 1, scalar_type, _LITTLE_ENDIAN, _RAS, *size, *np.eye(4, 3).flat, 0, 0, 0, *size)
    values = np.ascontiguousarray(pixels, "<" + _SCALAR_TYPES[scalar_type])
    return _IMAGE_HEADER.pack(*fields) + values.data


def encode_string(text: str) -> bytes:
    return struct.pack(">HH", _US_ASCII, len(text)) + text.encode("ascii")


def encode_translation(translation_mm: Array) -> bytes:
    """Return the content of a TRANSFORM without rotation."""
    return struct.pack(">12f", *np.eye(3).flat, *translation_mm)


def encode_message(
    message_type: str,
    device_name: str,
    timestamp_s: float,
    content: bytes,
    metadata: Mapping[str, str] | None = None,
) -> bytes:
    """Return a whole message. Its header version is 2 only if it has `metadata`, in ASCII."""
    parts = [content]
    if metadata:
        index = len(metadata).to_bytes(2) + b"".join(
            _METADATA_ENTRY.pack(len(key), _US_ASCII, len(value)) for key, value in metadata.items()
        )
        entries = "".join(key + value for key, value in metadata.items()).encode("ascii")
        extended_header = _EXTENDED_HEADER.pack(EXTENDED_HEADER_BYTES, len(index), len(entries), 0)
        parts = [extended_header, content, index, entries]
    header = _HEADER.pack(
        2 if metadata else 1,
        message_type.encode(),
        device_name.encode(),
        round(min(timestamp_s, MAX_TIMESTAMP_S) * 2**32),
        sum(map(len, parts)),
        _compute_crc(*parts),
    )
    return b"".join([header, *parts])


def _compute_crc(*parts: Bytes) -> int:
    # Slicer's GUI imports this module before the user has installed the packages.
    from fastcrc import crc64

    crc = 0
    for part in parts:
        crc = crc64.ecma_182(part, crc)
    return crc


def _decode_name(field: bytes) -> str:
    return field.partition(b"\0")[0].decode(errors="replace").strip()


def _unpack(layout: struct.Struct, data: Bytes, offset: int = 0) -> tuple[int, ...]:
    try:
        return layout.unpack_from(data, offset)
    except struct.error:
        raise MessageError("its body is shorter than its headers") from None
