"""An imager: its views and frame rate."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NotRequired, TypedDict

import msgspec
import numpy as np

from TumorForecastLib.core.errors import InputError
from TumorForecastLib.core.volume import Array
from TumorForecastLib.geometry.cone_beam import ConeBeamGeometry
from TumorForecastLib.geometry.patient_setup import PatientSetup
from TumorForecastLib.geometry.rotating_view import Arc, RotatingView
from TumorForecastLib.geometry.view import View

DEFAULT_FRAME_RATE_HZ = 5.0
ROTATING_GANTRY_MESSAGE = (
    "For a rotating gantry, use a rotating imager: the preset 'truebeam' or 'elekta', or an imager "
    'file whose view has "source_angle_deg": "rotating".'
)
_MIN_STEREO_ANGLE_SINE = 0.17
"""Rays that are less than about 10 degrees apart do not resolve depth."""


class ViewJson(TypedDict):
    """Either `matrix`, or the physical values from `pixel_mm` on."""

    name: str
    size: list[int]
    matrix: NotRequired[list[list[float]]]
    pixel_mm: NotRequired[list[float]]
    sad_mm: NotRequired[float]
    sid_mm: NotRequired[float]
    source_angle_deg: NotRequired[float | Literal["rotating"]]
    offset_mm: NotRequired[list[float]]
    source_minus_gantry_deg: NotRequired[float]


class ArcJson(TypedDict):
    start_gantry_deg: float
    sweep_deg: float
    couch_angle_deg: float


class ImagerJson(TypedDict):
    """The stored form of an `Imager`, in `imager.json`, `case.json` and checkpoints."""

    frame_rate_hz: float
    views: list[ViewJson]
    isocentre_mm: NotRequired[list[float]]
    patient_position: NotRequired[str]
    couch_angle_deg: NotRequired[float]
    arcs: NotRequired[list[ArcJson]]


@dataclass(frozen=True, eq=False)
class Imager:
    views: tuple[View, ...]
    """A rotating imager has one, at source angle 0."""
    frame_rate_hz: float = DEFAULT_FRAME_RATE_HZ
    rotating_view: RotatingView | None = None
    setup: PatientSetup | None = None
    """Set if the views are physical: a rotating one, or fixed ones from an imager file."""
    geometries: tuple[ConeBeamGeometry, ...] = ()
    """The nominal geometry of each physical view, which a frame's header overrides."""

    @staticmethod
    def from_rotating_view(
        rotating_view: RotatingView, frame_rate_hz: float = DEFAULT_FRAME_RATE_HZ
    ) -> "Imager":
        views = (rotating_view.create_view(0),)
        geometries = (rotating_view.geometry,)
        return Imager(views, frame_rate_hz, rotating_view, rotating_view.setup, geometries)

    @property
    def is_rotating(self) -> bool:
        return self.rotating_view is not None

    def to_json(self) -> ImagerJson:
        if self.setup is not None:
            return _encode_physical_imager(self, self.setup)
        return {
            "frame_rate_hz": self.frame_rate_hz,
            "views": [
                {"name": view.name, "size": list(view.size), "matrix": view.matrix.tolist()}
                for view in self.views
            ],
        }

    @staticmethod
    def from_json(data: ImagerJson) -> "Imager":
        first = data["views"][0]
        if first.get("source_angle_deg") == "rotating":
            rotating_view = RotatingView(
                first["name"],
                decode_geometry(first),
                decode_setup(data),
                first.get("source_minus_gantry_deg"),
                tuple(Arc(**arc) for arc in data.get("arcs", ())),
            )
            return Imager.from_rotating_view(rotating_view, data["frame_rate_hz"])
        views = [
            View(view["name"], (view["size"][0], view["size"][1]), np.array(view["matrix"], float))
            if "matrix" in view
            else decode_geometry(view).create_view(view["name"], decode_setup(data))
            for view in data["views"]
        ]
        if any("matrix" in view for view in data["views"]):
            return Imager(tuple(views), data["frame_rate_hz"])
        geometries = tuple(map(decode_geometry, data["views"]))
        return Imager(tuple(views), data["frame_rate_hz"], None, decode_setup(data), geometries)

    def get_depth_axis(self, point_mm: Array) -> Array:
        """Return the unresolved LPS unit direction at `point_mm`: zeros if stereo or rotating."""
        if self.is_rotating:
            return np.zeros(3)
        first, *others = (view.get_ray_direction(point_mm) for view in self.views)
        is_stereo = any(
            np.linalg.norm(np.cross(first, other)) > _MIN_STEREO_ANGLE_SINE for other in others
        )
        return np.zeros(3) if is_stereo else first

    def validate_field_of_view(self, point_mm: Array, subject: str = "The GTV") -> None:
        """Raise `InputError` unless every view projects the GTV at `point_mm` onto its detector.

        A rotating view must do so at some angle: a half-fan scan loses it for part of the turn.
        """
        if self.rotating_view is not None and any(
            self.rotating_view.create_view(angle_deg).contains(point_mm)
            for angle_deg in range(0, 360, 10)
        ):
            return
        for view in self.views:
            if not view.contains(point_mm):
                pixel = view.project(point_mm)
                raise InputError(
                    f"{subject} falls outside the detector of view '{view.name}', at column "
                    f"{pixel[0]:.0f}, row {pixel[1]:.0f} of {view.size[0]} x {view.size[1]}. Check "
                    "the isocentre, and that the matrix maps the CT's LPS mm to pixels."
                )


def decode_geometry(view: ViewJson) -> ConeBeamGeometry:
    """Return the geometry of a physical `view`. A rotating one is at source angle 0."""
    angle_deg = view["source_angle_deg"]
    offset_mm = view.get("offset_mm", [0.0, 0.0])
    return ConeBeamGeometry(
        0.0 if angle_deg == "rotating" else angle_deg,
        view["sad_mm"],
        view["sid_mm"],
        (view["pixel_mm"][0], view["pixel_mm"][1]),
        (view["size"][0], view["size"][1]),
        (offset_mm[0], offset_mm[1]),
    )


def decode_setup(data: ImagerJson) -> PatientSetup:
    """Return the patient setup of an imager that has `isocentre_mm`."""
    x, y, z = data["isocentre_mm"]
    return PatientSetup(
        (x, y, z), data.get("patient_position", "HFS"), data.get("couch_angle_deg", 0.0)
    )


def encode_arcs(arcs: Sequence[Arc]) -> list[ArcJson]:
    return msgspec.to_builtins(list(arcs))


def _encode_physical_imager(imager: Imager, setup: PatientSetup) -> ImagerJson:
    views = [
        ViewJson(
            name=view.name,
            size=list(geometry.detector_size),
            pixel_mm=list(map(float, geometry.pixel_spacing_mm)),
            sad_mm=float(geometry.sad_mm),
            sid_mm=float(geometry.sid_mm),
            source_angle_deg="rotating" if imager.is_rotating else geometry.source_angle_deg,
            offset_mm=list(map(float, geometry.detector_offset_mm)),
        )
        for view, geometry in zip(imager.views, imager.geometries, strict=True)
    ]
    data = ImagerJson(
        frame_rate_hz=imager.frame_rate_hz,
        isocentre_mm=list(map(float, setup.isocentre_mm)),
        patient_position=setup.patient_position,
        couch_angle_deg=float(setup.couch_angle_deg),
        views=views,
    )
    if (rotating_view := imager.rotating_view) is not None:
        data["arcs"] = encode_arcs(rotating_view.arcs)
        if rotating_view.source_minus_gantry_deg is not None:
            views[0]["source_minus_gantry_deg"] = rotating_view.source_minus_gantry_deg
    return data
