"""The wire format, against the protocol's reference messages and against pyigtl."""

import io
import struct
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pyigtl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from support.live import pack_image, read_message

from TumorForecastLib.core.frame import IntensityType
from TumorForecastLib.io import openigtlink
from TumorForecastLib.io.frame_messages import (
    FrameMessage,
    FrameMetadata,
    decode_frame_message,
    encode_frame_message,
    parse_metadata,
)
from TumorForecastLib.io.openigtlink import HEADER_BYTES, MessageError

# The values of the reference messages in the protocol's Testing/igtlutil directory.
REFERENCE_TIMESTAMP_S = 1234567892 / 2**32
REFERENCE_POSE = struct.pack(
    ">12f",
    *(-0.954892, 0.196632, -0.222525, -0.196632, 0.142857, 0.970014),
    *(0.222525, 0.970014, -0.0977491, 46.0531, 19.4709, 46.0531),
)
REFERENCE_METADATA = {"First patient age": "22", "Second patient age": "25"}
PIXELS = np.arange(12, dtype=np.uint16).reshape(3, 4) * 1000
DTYPES = st.sampled_from(["i1", "u1", "i2", "u2", "i4", "u4", "f4", "f8"])
IMAGES = arrays.arrays(DTYPES, arrays.array_shapes(min_dims=2, max_dims=2, min_side=2, max_side=5))


def create_reference_header(version, message_type, body_bytes, crc):
    names = message_type.ljust(12, b"\0") + b"DeviceName".ljust(20, b"\0")
    return version.to_bytes(2) + names + bytes.fromhex(f"00000000499602d4{body_bytes:016x}{crc}")


def decode_frame(data):
    return decode_frame_message(openigtlink.decode_header(data[:HEADER_BYTES]), data[HEADER_BYTES:])


def replace_body(data, body):
    """Return the message `data` with another `body`, and the size and CRC of that."""
    return data[:42] + struct.pack(">QQ", len(body), pyigtl.messages.CRC64(bytes(body))) + body


def test_string_matches_reference_bytes():
    content = openigtlink.encode_string("Welcome to OpenIGTLink")
    data = openigtlink.encode_message("STRING", "DeviceName", REFERENCE_TIMESTAMP_S, content)
    header = create_reference_header(1, b"STRING", 0x1A, "cef1b42a701104d4")
    assert data == header + b"\x00\x03\x00\x16Welcome to OpenIGTLink"
    assert openigtlink.decode_string(content) == "Welcome to OpenIGTLink"


def test_transform_matches_reference_bytes():
    data = openigtlink.encode_message(
        "TRANSFORM", "DeviceName", REFERENCE_TIMESTAMP_S, REFERENCE_POSE
    )
    assert data[:58] == create_reference_header(1, b"TRANSFORM", 0x30, "f6dd2b8eb4df6dd2")
    content = openigtlink.encode_translation(np.array([46.0531, 19.4709, 46.0531]))
    assert content[36:] == bytes.fromhex("42383660 419bc467 42383660")


def test_reference_version_2_message_decodes():
    header = openigtlink.decode_header(
        create_reference_header(2, b"TRANSFORM", 0x75, "f698f64fdae266dd")
    )
    body = (
        bytes.fromhex("000c 0012 00000027 00000001")
        + REFERENCE_POSE
        + bytes.fromhex("0002 0011000300000002 0012000300000002")
        + b"First patient age22Second patient age25"
    )
    assert (header.device_name, header.timestamp_s) == ("DeviceName", REFERENCE_TIMESTAMP_S)
    assert openigtlink.decode_body(header, body) == (REFERENCE_POSE, REFERENCE_METADATA)


def test_reference_image_header_decodes():
    prefix = (
        bytes.fromhex("0001 01 03 02 01 003200320001")
        + REFERENCE_POSE
        + bytes.fromhex("000000000000 003200320001")
    )
    layout = openigtlink.decode_image_layout(prefix, 0xA0C)
    assert (layout.shape, layout.dtype) == ((50, 50), np.uint8)


@given(IMAGES, st.floats(0, 2**32 - 2), st.floats(-360, 360))
def test_images_interoperate_with_pyigtl(pixels, timestamp_s, angle_deg):
    received = decode_frame(pack_image(pixels, timestamp_s, "kV", source_angle_deg=angle_deg))
    assert received.pixels.dtype == pixels.dtype
    np.testing.assert_array_equal(received.pixels, pixels)
    assert received.timestamp_s == pytest.approx(timestamp_s, abs=1e-6)
    assert (received.view_name, received.metadata.source_angle_deg) == ("kV", angle_deg)

    data = encode_frame_message(received)
    returned = read_message(io.BytesIO(data))
    np.testing.assert_array_equal(returned.image, pixels[None])
    assert float(returned.metadata["source_angle_deg"]) == angle_deg
    assert data[50:58] == pyigtl.messages.CRC64(data[58:]).to_bytes(8)


def test_two_dimensional_pyigtl_array_keeps_its_rows():
    data = pyigtl.ImageMessage(PIXELS, timestamp=1, device_name="kV").pack()
    assert np.array_equal(decode_frame(data).pixels, PIXELS)


def test_big_endian_pixels_decode():
    data = pack_image(PIXELS.byteswap(), 1, "kV")
    body = bytearray(data[58:])
    body[4] = 1
    assert np.array_equal(decode_frame(replace_body(data, bytes(body))).pixels, PIXELS)


def test_metadata_survive_encoding():
    metadata = FrameMetadata(
        np.float64(12.5), 1000, 1500, (0.4, 0.5), (-160, 1), 10, (1, 2, -3), False,
        IntensityType.LINE_INTEGRALS,
    )  # fmt: skip
    message = FrameMessage("kV", 3.0, PIXELS.T.astype(np.int64), metadata)
    decoded = decode_frame(encode_frame_message(message))
    assert decoded.metadata == metadata
    assert np.array_equal(decoded.pixels, PIXELS.T)
    assert encode_frame_message(replace(message, metadata=FrameMetadata()))[:2] == b"\x00\x01"


@pytest.mark.parametrize(
    ("key", "text", "expected"),
    [
        ("source_angle_deg", "+090.", 90),
        ("source_angle_deg", "1", 1),
        ("source_angle_deg", "", None),
        ("pixel_mm", "0.388", (0.388, 0.388)),
        ("offset_mm", "[-160, 0]", (-160, 0)),
        ("is_beam_on", "True", True),
        ("is_beam_on", "0", False),
    ],
)
def test_metadata_forms_parse(key, text, expected):
    assert getattr(parse_metadata({key: text, "PatientName": "Doe"}), key) == expected


@pytest.mark.parametrize(
    ("key", "text"),
    [
        ("source_angle_deg", "nan"),
        ("source_angle_deg", "inf"),
        ("source_angle_deg", "12,5"),
        ("sad_mm", "100 cm"),
        ("couch_shift_mm", "1 2"),
        ("intensity_type", "dose"),
    ],
)
def test_invalid_metadata_name_their_key(key, text):
    with pytest.raises(MessageError, match=key):
        parse_metadata({key: text})


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (np.zeros((2, 3, 4), "u1"), "4 x 3 x 2 pixels"),
        (np.zeros((1, 3, 4, 3), "u1"), "3 component"),
    ],
)
def test_volumes_and_colour_images_are_refused(image, message):
    with pytest.raises(MessageError, match=message):
        decode_frame(pyigtl.ImageMessage(image, timestamp=1).pack())


@given(st.data())
def test_damaged_body_raises_only_message_error(data):
    message = pack_image(PIXELS, 1, "kV", source_angle_deg=10)
    body = bytearray(message[58:])
    body[data.draw(st.integers(0, len(body) - 1))] ^= data.draw(st.integers(1, 255))
    with pytest.raises(MessageError, match="CRC"):
        decode_frame(message[:58] + body)
    del body[data.draw(st.just(len(body)) | st.integers(0, len(body))) :]
    with suppress(MessageError):
        assert decode_frame(replace_body(message, bytes(body))).pixels.shape == PIXELS.shape
