"""RTK's geometry XML, which gives the projections of a stack."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from xml.etree.ElementTree import Element

from TumorForecastLib.core.errors import InputError
from TumorForecastLib.geometry.reported import ReportedGeometry
from TumorForecastLib.geometry.rotating_view import ELEKTA_SOURCE_MINUS_GANTRY_DEG
from TumorForecastLib.io.projections.conventions import Convention
from TumorForecastLib.io.projections.stack import FrameStack, validate_frame_count
from TumorForecastLib.io.projections.xml_files import get_number, read_xml

_ROOT_TAG = "RTKThreeDCircularGeometry"
_UNSUPPORTED_TAGS = (
    "OutOfPlaneAngle",
    "InPlaneAngle",
    "SourceOffsetX",
    "SourceOffsetY",
    "RadiusCylindricalDetector",
)
_NEGLIGIBLE_VALUE = 0.05
"""In degrees or mm."""
_CONVENTIONS = (
    Convention("RTK's angle is the kV source's", is_offset_y_uncertain=True),
    Convention(
        "RTK's angle is an Elekta's gantry angle, with the kV source at +90 degrees from it",
        ELEKTA_SOURCE_MINUS_GANTRY_DEG,
        is_offset_y_reversed=True,
        is_offset_y_uncertain=True,
    ),
    Convention("RTK's angle is the kV source's, and row 0 is inferior", is_bottom_up=True),
)
"""A file does not say whether it has a vendor reader's axes, or IEC's as RTK's projectors do."""


def apply_geometry_file(stacks: Sequence[FrameStack], path: Path) -> list[FrameStack]:
    """Return the consecutive `stacks` with the projections of `path` in place of their headers'."""
    geometries = read_geometries(path)
    frame_counts = [stack.frame_count for stack in stacks]
    indices = [list(range(count)) for count in frame_counts]
    if len(geometries) != sum(frame_counts):  # RTK's vendor readers leave out empty frames.
        indices = [stack.kept_indices.tolist() for stack in stacks]
    if len(geometries) != sum(map(len, indices)):
        raise InputError(
            f"{path.name} has {len(geometries)} projections, but there are {sum(frame_counts)} "
            "frames. Give the `geometry` of these frames."
        )
    remaining = iter(geometries)
    return [
        _apply_geometries(stack, dict(zip(own_indices, remaining, strict=False)))
        for stack, own_indices in zip(stacks, indices, strict=True)
    ]


def read_geometries(path: Path) -> list[ReportedGeometry]:
    """Return each projection, with RTK's GantryAngle as `source_angle_deg`."""
    root = read_xml(path)
    if root.tag != _ROOT_TAG:
        raise InputError(f"{path.name} is not an RTK geometry. Expected the element {_ROOT_TAG}.")
    projections = root.findall("Projection")
    validate_frame_count(path, len(projections))
    # Values that are the same in every projection stand once, at the top.
    shared = Element(_ROOT_TAG)
    shared.extend([child for child in root if child.tag != "Projection"])
    return [_read_projection(projection, shared, path) for projection in projections]


def _apply_geometries(stack: FrameStack, geometries: dict[int, ReportedGeometry]) -> FrameStack:
    merged = []
    for index in range(stack.frame_count):
        header = stack.get_geometry(index)
        geometry = geometries.get(index, header)
        x_mm, y_mm = geometry.detector_offset_mm or (0, 0)
        merged.append(
            replace(
                geometry,
                pixel_spacing_mm=stack.image_spacing_mm or header.pixel_spacing_mm,
                detector_offset_mm=(
                    x_mm + stack.image_centre_mm[0],
                    y_mm + stack.image_centre_mm[1],
                ),
            )
        )
    levels = dict.fromkeys(item.inversion_level for item in stack.conventions)
    conventions = [
        replace(item, inversion_level=level) for level in levels for item in _CONVENTIONS
    ]
    return replace(stack, geometries=tuple(merged), conventions=tuple(conventions))


def _read_projection(projection: Element, shared: Element, path: Path) -> ReportedGeometry:
    def get_value(tag: str) -> float:
        value = get_number(projection, tag, path)
        return (get_number(shared, tag, path) if value is None else value) or 0.0

    for tag in _UNSUPPORTED_TAGS:
        value = get_value(tag)
        if abs((value + 180) % 360 - 180 if "Angle" in tag else value) > _NEGLIGIBLE_VALUE:
            raise InputError(
                f"{tag} in {path.name} is {value:g}. Expected 0: a flat panel that faces the source "
                "on a circular orbit."
            )
    return ReportedGeometry(
        sad_mm=get_value("SourceToIsocenterDistance"),
        sid_mm=get_value("SourceToDetectorDistance"),
        detector_offset_mm=(get_value("ProjectionOffsetX"), get_value("ProjectionOffsetY")),
        source_angle_deg=get_value("GantryAngle"),
    )
