"""Imager files: the projection matrix or the physical geometry of each view, as JSON."""

import json
import re
from pathlib import Path
from typing import Annotated, Literal

import msgspec
import numpy as np

from TumorForecastLib.core import limits
from TumorForecastLib.core.errors import InputError, require_choice, require_range
from TumorForecastLib.geometry.coordinates import LPS_TO_IEC
from TumorForecastLib.geometry.imager import (
    DEFAULT_FRAME_RATE_HZ,
    ROTATING_GANTRY_MESSAGE,
    Imager,
    ImagerJson,
    ViewJson,
    encode_arcs,
)
from TumorForecastLib.geometry.rotating_view import Arc
from TumorForecastLib.geometry.view import View
from TumorForecastLib.io.tables import read_text

_MIN_DETECTOR_PIXELS = 16
_ROTATION_KEY_PATTERN = re.compile(
    r"rotati|(^|_)(arcs?|matrices|angles)(_|$)|(deg|degrees)_per_|gantry_speed"
)
_MatrixElement = Annotated[float, msgspec.Meta(gt=-1e15, lt=1e15)]
_MatrixRow = tuple[_MatrixElement, _MatrixElement, _MatrixElement, _MatrixElement]
_Angle = Annotated[float, msgspec.Meta(ge=-360, le=360)]
_Coordinate = Annotated[float, msgspec.Meta(ge=-10_000, le=10_000)]
_Distance = Annotated[float, msgspec.Meta(ge=200, le=10_000)]
_Pitch = Annotated[float, msgspec.Meta(ge=0.01, le=20)]
_REQUIRED_PHYSICAL_KEYS = ("pixel_mm", "sad_mm", "sid_mm", "source_angle_deg")
_PHYSICAL_KEYS = (*_REQUIRED_PHYSICAL_KEYS, "offset_mm", "source_minus_gantry_deg")


class _ViewRecord(msgspec.Struct, forbid_unknown_fields=True):
    size: tuple[int, int]
    matrix: tuple[_MatrixRow, _MatrixRow, _MatrixRow] | None = None
    name: str | int | None = None
    pixel_mm: tuple[_Pitch, _Pitch] | None = None
    sad_mm: _Distance | None = None
    sid_mm: _Distance | None = None
    source_angle_deg: _Angle | Literal["rotating"] | None = None
    offset_mm: tuple[_Coordinate, _Coordinate] | None = None
    source_minus_gantry_deg: _Angle | None = None


class _ArcRecord(msgspec.Struct, forbid_unknown_fields=True):
    start_gantry_deg: _Angle
    sweep_deg: _Angle
    couch_angle_deg: _Angle = 0.0


class _ImagerRecord(msgspec.Struct, forbid_unknown_fields=True):
    views: list[_ViewRecord]
    frame_rate_hz: float | None = None
    isocentre_mm: tuple[_Coordinate, _Coordinate, _Coordinate] | None = None
    patient_position: str | None = None
    couch_angle_deg: _Angle | None = None
    arcs: list[_ArcRecord] = []


def read_imager(path: Path) -> Imager:
    """Read and validate an imager file. A missing `frame_rate_hz` takes the default."""
    data = read_imager_json(path)
    if "isocentre_mm" not in data and not all("matrix" in view for view in data["views"]):
        raise InputError(f"{path.name} has physical views, but no 'isocentre_mm'. Add it, in LPS.")
    return Imager.from_json(data)


def read_imager_json(path: Path) -> ImagerJson:
    """Read and validate an imager file, whose physical views may still lack an isocentre."""
    record = _read_record(path)
    views = [_convert_view(path, view, number) for number, view in enumerate(record.views, 1)]
    if len(views) > 1 and any(view.source_angle_deg == "rotating" for view in record.views):
        raise InputError(
            f"{path.name} has {len(views)} views. A rotating view must be the only one."
        )
    data = ImagerJson(frame_rate_hz=record.frame_rate_hz or DEFAULT_FRAME_RATE_HZ, views=views)
    if record.isocentre_mm is not None:
        data["isocentre_mm"] = list(record.isocentre_mm)
    if record.patient_position is not None:
        require_choice(record.patient_position, LPS_TO_IEC, f"'patient_position' in {path.name}:")
        data["patient_position"] = record.patient_position
    if record.couch_angle_deg is not None:
        data["couch_angle_deg"] = record.couch_angle_deg
    if record.arcs:
        data["arcs"] = encode_arcs([Arc(*msgspec.structs.astuple(arc)) for arc in record.arcs])
    return data


def read_stated_frame_rate_hz(path: Path) -> float | None:
    """Return the `frame_rate_hz` of an imager file, or None if the file omits it."""
    return _read_record(path).frame_rate_hz


def write_imager(imager: Imager, path: Path) -> None:
    path.write_text(json.dumps(imager.to_json(), indent=2) + "\n", encoding="utf-8")


def _read_record(path: Path) -> _ImagerRecord:
    text = read_text(path, "an imager file: UTF-8 JSON with each view's size and geometry")
    try:
        # msgspec 0.19 raises SystemError for an integer that overflows a float.
        document = json.loads(text, parse_int=float)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path.name} is not valid JSON: {error}. Correct it.") from error
    _validate_keys(path, document, _ImagerRecord)
    views = document.get("views") if isinstance(document, dict) else None
    for view in views if isinstance(views, list) else []:
        _validate_keys(path, view, _ViewRecord)
        _expand_scalars(view)
    try:
        # Lax mode accepts a size of 256.0, as MATLAB and NumPy write it.
        record = msgspec.convert(document, _ImagerRecord, strict=False)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise InputError(f"{path.name} is not a valid imager file: {error}.") from error
    require_range(len(record.views), 1, limits.MAX_VIEWS, f"The number of views in {path.name}")
    if record.frame_rate_hz is not None:
        require_range(
            record.frame_rate_hz, *limits.FRAME_RATE_RANGE_HZ, f"'frame_rate_hz' in {path.name}"
        )
    return record


def _validate_keys(path: Path, value: object, record_type: type[msgspec.Struct]) -> None:
    """Add what msgspec's errors lack: the nearest known key, and the diagnosis of a rotation."""
    if not isinstance(value, dict):
        return
    for key, item in value.items():
        is_unknown = key not in record_type.__struct_fields__
        if (is_unknown and _ROTATION_KEY_PATTERN.search(key.lower())) or (
            key == "matrix" and _is_matrix_list(item)
        ):
            raise InputError(
                f"'{key}' in {path.name} describes a rotation. {ROTATING_GANTRY_MESSAGE}"
            )
    for key in value:
        require_choice(key, record_type.__struct_fields__, f"key in {path.name}:")


def _expand_scalars(view: object) -> None:
    """Replace scalars by pairs. A union of a bounded float and a tuple crashes msgspec's GC."""
    if not isinstance(view, dict):
        return
    if isinstance(pixel_mm := view.get("pixel_mm"), float):
        view["pixel_mm"] = [pixel_mm, pixel_mm]
    if isinstance(offset_mm := view.get("offset_mm"), float):
        view["offset_mm"] = [offset_mm, 0.0]


def _is_matrix_list(value: object) -> bool:
    match value:
        case [[list(), list(), list()], *_]:
            return True
    return False


def _convert_view(path: Path, record: _ViewRecord, number: int) -> ViewJson:
    label = f"view {number} in {path.name}"
    if (
        not _MIN_DETECTOR_PIXELS
        <= min(record.size)
        <= max(record.size)
        <= limits.MAX_DETECTOR_PIXELS
    ):
        raise InputError(
            f"The size of {label} is {record.size[0]} x {record.size[1]}. Expected "
            f"{_MIN_DETECTOR_PIXELS} to {limits.MAX_DETECTOR_PIXELS:,} pixels on each side."
        )
    name = str(record.name or f"view {number}")
    if record.matrix is None:
        return _convert_physical_view(record, name, label)
    if keys := [key for key in _PHYSICAL_KEYS if getattr(record, key) is not None]:
        raise InputError(f"Both 'matrix' and '{keys[0]}' are given for {label}. Give one geometry.")
    view = View(name, record.size, np.array(record.matrix))
    rows = view.matrix[: 2 if view.is_parallel else 3, :3]
    if (rank := np.linalg.matrix_rank(rows)) < len(rows):
        raise InputError(
            f"The matrix of {label} is singular: its first three columns have rank {rank}. "
            f"Expected {len(rows)}."
        )
    return ViewJson(name=name, size=list(record.size), matrix=view.matrix.tolist())


def _convert_physical_view(record: _ViewRecord, name: str, label: str) -> ViewJson:
    if (
        record.pixel_mm is None
        or record.sad_mm is None
        or record.sid_mm is None
        or record.source_angle_deg is None
    ):
        missing_keys = [key for key in _REQUIRED_PHYSICAL_KEYS if getattr(record, key) is None]
        raise InputError(
            f"There is no geometry for {label}. Give 'matrix', or add: {', '.join(missing_keys)}."
        )
    if record.sid_mm < record.sad_mm:
        raise InputError(
            f"'sid_mm' of {label} is {record.sid_mm:g}, less than 'sad_mm' {record.sad_mm:g}. "
            "Both are measured from the source."
        )
    view = ViewJson(
        name=name,
        size=list(record.size),
        pixel_mm=list(record.pixel_mm),
        sad_mm=record.sad_mm,
        sid_mm=record.sid_mm,
        source_angle_deg=record.source_angle_deg,
        offset_mm=list(record.offset_mm or (0.0, 0.0)),
    )
    if record.source_minus_gantry_deg is not None:
        view["source_minus_gantry_deg"] = record.source_minus_gantry_deg
    return view
