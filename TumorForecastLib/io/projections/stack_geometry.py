"""Reconciliation of the geometry in a stack's headers with an imager's."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from TumorForecastLib.core.errors import InputError
from TumorForecastLib.core.volume import Array
from TumorForecastLib.geometry.cone_beam import ConeBeamGeometry
from TumorForecastLib.geometry.coordinates import LPS_TO_IEC
from TumorForecastLib.geometry.imager import Imager
from TumorForecastLib.geometry.patient_setup import PatientSetup
from TumorForecastLib.geometry.reported import (
    ReportedGeometry,
    resolve_geometry,
    validate_fixed_angles,
    validate_plausible_geometry,
    validate_rotating_geometry,
)
from TumorForecastLib.geometry.rotating_view import RotatingView
from TumorForecastLib.io.projections.conventions import Convention
from TumorForecastLib.io.projections.resampling import resample_detector
from TumorForecastLib.io.projections.stack import FrameStack


def prepare_fixed_stack(
    path: Path, stack: FrameStack, imager: Imager, view_index: int
) -> FrameStack:
    """Validate the angles and size of `stack`. A header overrides only a physical view's size."""
    view = imager.views[view_index]
    geometries = stack.list_distinct_geometries()
    validate_fixed_angles(path.name, geometries)
    for geometry in geometries if imager.geometries else ():
        validate_plausible_geometry(path.name, geometry)
    if not (imager.geometries and all(item.pixel_spacing_mm for item in geometries)):
        _validate_size(path, stack, view.name, view.size)
    conventions = dict.fromkeys(
        Convention(inversion_level=item.inversion_level) for item in stack.conventions
    )
    position = (imager.setup and imager.setup.patient_position) or geometries[0].patient_position
    return _convert_table_positions(
        replace(stack, conventions=tuple(conventions)), position or "HFS"
    )


def list_binding_geometries(stack: FrameStack, imager: Imager) -> list[ReportedGeometry]:
    """Return the headers' geometries, without the values that override a physical view's."""
    geometries = stack.list_distinct_geometries()
    if not imager.geometries:
        return geometries
    return [replace(item, sad_mm=None, sid_mm=None, detector_offset_mm=None) for item in geometries]


def resample_to_view(pixels: Array, reported: ReportedGeometry, view: ConeBeamGeometry) -> Array:
    size = (pixels.shape[1], pixels.shape[0])
    return resample_detector(pixels, resolve_geometry(reported, view, size), view)


def prepare_rotating_stacks(
    paths: Sequence[Path], stacks: Sequence[FrameStack], view: RotatingView
) -> list[FrameStack]:
    """Validate that each frame has a usable geometry, and list each stack's angle conventions."""
    # Formats measure the couch from different origins.
    has_common_origin = len({stack.format_name for stack in stacks}) == 1
    prepared = []
    for path, stack in zip(paths, stacks, strict=True):
        geometries = stack.list_distinct_geometries()
        if len(stack.geometries) not in (0, 1, stack.frame_count):
            raise InputError(
                f"{path.name} has {stack.frame_count} frames, but angles for {len(stack.geometries)}. "
                "Give each frame's source_angle_deg in `times`."
            )
        for geometry in geometries:
            validate_rotating_geometry(path.name, geometry, view.setup)
        if not all(item.pixel_spacing_mm for item in geometries):
            _validate_size(path, stack, view.name, view.geometry.detector_size)
        if geometries and geometries[0].source_angle_deg is None:
            stack = _add_angle_conventions(stack, geometries[0].source_offsets_deg)
        if has_common_origin:
            stack = _convert_table_positions(stack, view.setup.patient_position)
        prepared.append(stack)
    return prepared


def create_image_imager(
    path: Path, stack: FrameStack, imager: Imager, setup: PatientSetup
) -> Imager | None:
    """Return a rotating imager for one image, or None if its header lacks the geometry.

    The header's isocentre and patient position take precedence over `setup`.
    """
    reported = stack.get_geometry(0)
    if reported.source_angle_deg is None and reported.gantry_angle_deg is None:
        return None
    if reported.sad_mm and reported.sid_mm and reported.pixel_spacing_mm:
        nominal = ConeBeamGeometry(
            0, reported.sad_mm, reported.sid_mm, reported.pixel_spacing_mm, stack.size
        )
    elif imager.rotating_view is not None:
        nominal = imager.rotating_view.geometry
    else:
        return None
    x, y, z = reported.isocentre_mm or setup.isocentre_mm
    position = reported.patient_position or setup.patient_position
    own_setup = replace(setup, isocentre_mm=(x, y, z), patient_position=position)
    return Imager.from_rotating_view(RotatingView(path.name, nominal, own_setup))


def _validate_size(path: Path, stack: FrameStack, view_name: str, size: tuple[int, int]) -> None:
    if stack.size != tuple(size):
        raise InputError(
            f"The frames of {path.name} are {stack.size[0]} x {stack.size[1]} pixels, but view "
            f"'{view_name}' is {size[0]} x {size[1]}. Give whole frames, or simulate "
            "with the imager that made them as `ImagerChoice.imager`."
        )


def _add_angle_conventions(stack: FrameStack, source_offsets_deg: Sequence[float]) -> FrameStack:
    """`resolve_geometry` applies the first of `source_offsets_deg`. Add the others as conventions."""
    if len(source_offsets_deg) == 1:
        return stack
    conventions = [
        replace(
            convention,
            angle_description="GantryAngle is the treatment head's, with the kV source at "
            f"{offset_deg:+g} degrees from it"
            if offset_deg
            else "GantryAngle is the kV source's",
            source_offset_deg=offset_deg - source_offsets_deg[0],
        )
        for convention in stack.conventions
        for offset_deg in source_offsets_deg
    ]
    return replace(stack, conventions=tuple(conventions))


def _convert_table_positions(stack: FrameStack, patient_position: str) -> FrameStack:
    if stack.couch_shifts_mm is not None or stack.table_positions_mm is None:
        return stack
    shifts_mm = np.asarray(stack.table_positions_mm) @ LPS_TO_IEC[patient_position]
    return replace(stack, couch_shifts_mm=shifts_mm)
