"""Elekta XVI's HIS frames, with the `_Frames.xml` beside them."""

import math
import re
import struct
from dataclasses import dataclass, replace
from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np

from TumorForecastLib.core.errors import InputError
from TumorForecastLib.core.volume import Array
from TumorForecastLib.geometry.reported import ReportedGeometry
from TumorForecastLib.geometry.rotating_view import ELEKTA_SOURCE_MINUS_GANTRY_DEG
from TumorForecastLib.io.projections.conventions import Convention
from TumorForecastLib.io.projections.stack import (
    FrameStack,
    list_frame_files,
    validate_frame_count,
    validate_frame_size,
    validate_same_size,
)
from TumorForecastLib.io.projections.xml_files import get_number, read_xml

FORMAT_NAME = "HIS"
SUFFIX = ".his"
_FRAMES_FILE_NAME = "_frames.xml"
_TAG = b"\x00\x70\x44\x00"
_HEADER = struct.Struct("<4s6x6H46x")
_PANEL_MM = 409.6
_SAD_MM = 1000.0
_SID_MM = 1536.0
_INVERSION_LEVEL = 65536.0
_TABLE_TAGS = [f"Image/AbsoluteTable{axis}PosIEC1217_MM" for axis in ("Lat", "Long", "Vert")]


@dataclass(frozen=True)
class _Location:
    path: Path
    size: tuple[int, int]
    offset: int


def can_read(path: Path) -> bool:
    if path.is_file():
        return path.suffix.lower() == SUFFIX or path.name.lower() == _FRAMES_FILE_NAME
    return bool(list_frame_files(path, "*", SUFFIX))


def open_stack(path: Path) -> FrameStack:
    if path.name.lower() == _FRAMES_FILE_NAME:
        path = path.parent
    directory = path if path.is_dir() else path.parent
    paths = list_frame_files(path, "*", SUFFIX) if path.is_dir() else [path]
    located = [(item, location) for item in paths for location in _locate_frames(item)]
    validate_frame_count(path, len(located))
    sizes = {item: location.size for item, location in located if location is not None}
    if not sizes:
        return FrameStack.create_empty(FORMAT_NAME, len(located))
    validate_same_size(sizes)
    size = next(iter(sizes.values()))
    pixel_mm = _PANEL_MM / size[0]
    geometry = ReportedGeometry(
        sad_mm=_SAD_MM, sid_mm=_SID_MM, pixel_spacing_mm=(pixel_mm, pixel_mm)
    )
    xml_path = next(
        (item for item in directory.iterdir() if item.name.lower() == _FRAMES_FILE_NAME), None
    )
    if xml_path is None:
        return _create_stack([location for _, location in located], size, (geometry,))

    root = read_xml(xml_path)
    elements, locations = _match_frames(xml_path, list(root.iter("Frame")), located, path.is_dir())
    geometries = tuple(_read_geometry(element, geometry, xml_path) for element in elements)
    times_ms = [get_number(element, "DeltaMs", xml_path) for element in elements]
    table_mm = np.array([get_number(root, tag, xml_path) for tag in _TABLE_TAGS], float)
    exposed = [
        None if _get_flag(element, "Inactive") == 1 or _get_flag(element, "Exposed") == 0 else item
        for element, item in zip(elements, locations, strict=True)
    ]
    return replace(
        _create_stack(exposed, size, geometries),
        time_s=np.array(times_ms, float) / 1000 if any(times_ms) else None,
        beam_states=np.array([_get_flag(element, "MVOn") for element in elements]),
        table_positions_mm=np.tile(table_mm, (len(elements), 1)),
    )


def _create_stack(
    locations: list[_Location | None],
    size: tuple[int, int],
    geometries: tuple[ReportedGeometry, ...],
) -> FrameStack:
    def read_pixels(index: int) -> Array:
        location = locations[index]
        assert location is not None
        values = np.fromfile(location.path, "<u2", math.prod(size), offset=location.offset)
        if len(values) < math.prod(size):
            raise InputError(f"{location.path.name} is truncated. Copy it again.")
        return np.float32(_INVERSION_LEVEL) - values.reshape(size[::-1])

    return FrameStack(
        len(locations),
        size,
        read_pixels,
        geometries=geometries,
        format_name=FORMAT_NAME,
        skipped_indices=frozenset(index for index, item in enumerate(locations) if item is None),
        conventions=(Convention(is_offset_y_uncertain=True),),
    )


def _locate_frames(path: Path) -> list[_Location | None]:
    """Return the frames of one file, with None for one that is truncated or empty."""
    with path.open("rb") as file:
        header = file.read(_HEADER.size)
    if len(header) < _HEADER.size:
        return [None]
    tag, extra_bytes, left, top, right, bottom, frame_count = _HEADER.unpack(header)
    if tag != _TAG:
        raise InputError(
            f"{path.name} has a damaged HIS header: it starts with {tag.hex(' ')}, and not "
            f"{_TAG.hex(' ')}. Copy it again, or remove it."
        )
    size = (right - left + 1, bottom - top + 1)
    validate_frame_size(path, size)
    frame_bytes = 2 * math.prod(size)
    start = _HEADER.size + extra_bytes
    file_bytes = path.stat().st_size
    return [
        _Location(path, size, offset) if offset + frame_bytes <= file_bytes else None
        for offset in range(start, start + frame_count * frame_bytes, frame_bytes)
    ] or [None]


def _match_frames(
    xml_path: Path,
    elements: list[Element],
    located: list[tuple[Path, _Location | None]],
    is_whole_scan: bool,
) -> tuple[list[Element], list[_Location | None]]:
    """Pair the Frame elements with the files, whose names start with `Seq` as XVI writes them."""
    validate_frame_count(xml_path, len(elements))
    by_seq = {get_number(element, "Seq", xml_path): element for element in elements}
    matches = [re.match(r"\d{1,9}", path.name) for path, _ in located]
    locations = {
        float(match[0]): location
        for match, (_, location) in zip(matches, located, strict=True)
        if match
    }
    if (
        len(by_seq) == len(elements)
        and len(locations) == len(located)
        and set(locations) <= set(by_seq)
    ):
        seqs = sorted(
            seq for seq in by_seq if seq is not None and (is_whole_scan or seq in locations)
        )
        return [by_seq[seq] for seq in seqs], [locations.get(seq) for seq in seqs]
    if len(elements) != len(located):
        raise InputError(
            f"{xml_path.name} lists {len(elements)} frames, but there are {len(located)} HIS frames, "
            "whose file names do not start with their Seq. Copy the whole directory as XVI saved it."
        )
    return elements, [location for _, location in located]


def _read_geometry(element: Element, nominal: ReportedGeometry, path: Path) -> ReportedGeometry:
    u_mm = get_number(element, "UCentre", path)
    v_mm = get_number(element, "VCentre", path)
    return replace(
        nominal,
        gantry_angle_deg=get_number(element, "GantryAngle", path),
        source_offsets_deg=(ELEKTA_SOURCE_MINUS_GANTRY_DEG,),
        # The centres locate the central ray along rising columns and rows, and rows rise towards -Y.
        detector_offset_mm=None if u_mm is None else (-u_mm, v_mm or 0.0),
    )


def _get_flag(element: Element, tag: str) -> float:
    """Return 1, 0, or NaN if `tag` is absent."""
    text = (element.findtext(tag) or "").strip().lower()
    return {"true": 1.0, "1": 1.0, "false": 0.0, "0": 0.0}.get(text, math.nan)
