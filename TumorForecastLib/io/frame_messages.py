"""A frame as an OpenIGTLink IMAGE message, on the network and in a live recording."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated

import msgspec

from TumorForecastLib.core.frame import IntensityType
from TumorForecastLib.core.volume import Array
from TumorForecastLib.geometry.reported import ReportedGeometry
from TumorForecastLib.io import openigtlink
from TumorForecastLib.io.openigtlink import Bytes, Header, MessageError

TIME_DECIMALS = 6
"""Times are rounded to microseconds: as a float, a timestamp since 1970 has a step of 0.24."""

_Number = Annotated[float, msgspec.Meta(ge=-100_000, le=100_000)]
"""The bounds exclude NaN."""
_LIST_KEYS = ("pixel_mm", "offset_mm", "couch_shift_mm")


class FrameMetadata(msgspec.Struct, frozen=True, omit_defaults=True):
    """The keys that are read and recorded. Others may identify the patient, and are discarded."""

    source_angle_deg: _Number | None = None
    sad_mm: _Number | None = None
    sid_mm: _Number | None = None
    pixel_mm: tuple[_Number, _Number] | None = None
    offset_mm: tuple[_Number, _Number] | None = None
    couch_angle_deg: _Number | None = None
    couch_shift_mm: tuple[_Number, _Number, _Number] | None = None
    is_beam_on: bool | None = None
    intensity_type: IntensityType = IntensityType.COUNTS

    def to_reported_geometry(self) -> ReportedGeometry:
        return ReportedGeometry(
            source_angle_deg=self.source_angle_deg,
            sad_mm=self.sad_mm,
            sid_mm=self.sid_mm,
            pixel_spacing_mm=self.pixel_mm,
            detector_offset_mm=self.offset_mm,
            couch_angle_deg=self.couch_angle_deg,
        )


@dataclass(frozen=True, eq=False)
class FrameMessage:
    view_name: str
    timestamp_s: float
    pixels: Array
    """(rows, columns)."""
    metadata: FrameMetadata


def decode_frame_message(header: Header, body: Bytes) -> FrameMessage:
    content, metadata = openigtlink.decode_body(header, body)
    pixels = openigtlink.decode_image(content)
    return FrameMessage(header.device_name, header.timestamp_s, pixels, parse_metadata(metadata))


def encode_frame_message(message: FrameMessage) -> bytes:
    metadata = {
        key: " ".join(map(str, value)) if key in _LIST_KEYS else str(value).lower()
        for key, value in msgspec.to_builtins(message.metadata, enc_hook=float).items()
    }
    content = openigtlink.encode_image(message.pixels)
    return openigtlink.encode_message(
        openigtlink.IMAGE, message.view_name, message.timestamp_s, content, metadata
    )


def parse_metadata(metadata: Mapping[str, str]) -> FrameMetadata:
    values: dict[str, object] = {
        key: _parse_value(key, text)
        for key, text in metadata.items()
        if text and key in FrameMetadata.__struct_fields__
    }
    try:
        return msgspec.convert(values, FrameMetadata, strict=False)
    except msgspec.ValidationError as error:
        cause = str(error).replace("`", "").replace("$.", "")
        raise MessageError(f"its metadata are invalid ({cause[-200:]})") from None


def _parse_value(key: str, text: str) -> object:
    if key not in _LIST_KEYS:
        return _parse_number(text)
    numbers = [_parse_number(part) for part in text.strip("[]()").replace(",", " ").split()]
    return numbers * 2 if key == "pixel_mm" and len(numbers) == 1 else numbers


def _parse_number(text: str) -> float | str:
    """Accept forms such as +090. that JSON does not, and leave other text for msgspec to judge."""
    try:
        return text if text in ("0", "1") else float(text)
    except ValueError:
        return text
