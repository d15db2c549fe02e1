"""The geometry that a frame's header reports, and its reconciliation with a view."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from TumorForecastLib.core.errors import InputError, require_range
from TumorForecastLib.core.volume import Array
from TumorForecastLib.geometry.cone_beam import ConeBeamGeometry
from TumorForecastLib.geometry.coordinates import LPS_TO_IEC
from TumorForecastLib.geometry.imager import ROTATING_GANTRY_MESSAGE
from TumorForecastLib.geometry.patient_setup import PatientSetup
from TumorForecastLib.geometry.rotating_view import RotatingView
from TumorForecastLib.geometry.view import View
from TumorForecastLib.geometry.view_parameters import NOMINAL_SAD_MM, ViewParameters, decompose_view

ANGLE_TOLERANCE_DEG = 1.0
_COUCH_TOLERANCE_DEG = 3.0
"""A six-axis couch rotates by up to 3 degrees to restore the planned pose."""
_LATERAL_TOLERANCE_MM = 1.0
"""Perpendicular to the beam, at the isocentre."""
_DEPTH_TOLERANCE_MM = 3.0
_RELATIVE_SCALE_TOLERANCE = 0.01
_DISTANCE_RANGE_MM = (200, 10_000)
_PIXEL_SPACING_RANGE_MM = (0.01, 20)
_MAX_DETECTOR_OFFSET_MM = 1000


@dataclass(frozen=True)
class ReportedGeometry:
    """None marks a value that the header omits. See `ConeBeamGeometry` and `PatientSetup`."""

    isocentre_mm: tuple[float, ...] | None = None
    sad_mm: float | None = None
    sid_mm: float | None = None
    pixel_spacing_mm: tuple[float, float] | None = None
    detector_offset_mm: tuple[float, float] | None = None
    """The image centre relative to the central ray: towards higher columns and lower rows."""
    patient_position: str | None = None
    couch_angle_deg: float | None = None
    gantry_angle_deg: float | None = None
    source_offsets_deg: tuple[float, ...] = (0.0,)
    """The possible values of the source angle minus `gantry_angle_deg`."""
    gantry_axis_in_image: tuple[float, float] = (0.0, -1.0)
    """The components of IEC +Y along rising columns and rising rows."""
    primary_angle_deg: float | None = None
    """A C-arm detector's angle about the patient: 0 is anterior, 90 is left."""
    secondary_angle_deg: float | None = None
    """A C-arm detector's angle towards the head."""
    source_angle_deg: float | None = None
    """The kV source's angle, where the format leaves no doubt. It excludes `gantry_angle_deg`."""

    def get_source_angle_deg(self) -> float | None:
        """Return the source angle, by the first of `source_offsets_deg` if it is not reported."""
        if self.gantry_angle_deg is None:
            return self.source_angle_deg
        return self.gantry_angle_deg + self.source_offsets_deg[0]


@dataclass(frozen=True)
class _Mismatch:
    reported: str
    expected: str


@dataclass(frozen=True)
class _RoomPose:
    """The pose of a view in IEC 61217 coordinates."""

    patient_position: str
    couch_angle_deg: float
    source_angle_deg: float
    tilt_deg: float
    """The angle between the central ray and the plane of gantry rotation."""


def validate_reported_geometries(
    stack_names: Sequence[str],
    geometries: Sequence[Sequence[ReportedGeometry]],
    views: Sequence[View],
    isocentre_mm: ArrayLike | None = None,
) -> list[str]:
    """Raise `InputError` if a header contradicts its view.

    Args:
        stack_names: The name of each view's stack, for messages.
        geometries: For each view, the geometries of its frames.
        views: The imager's views.
        isocentre_mm: The LPS isocentre of `views`, (3,), if known.

    Returns:
        Notes on the angle conventions that had to be assumed.
    """
    notes = []
    source_offset_deg = None
    for name, view_geometries, view in zip(stack_names, geometries, views, strict=True):
        parameters = decompose_view(view)
        for geometry in view_geometries:
            pose = _compute_room_pose(geometry, parameters)
            # All views share one convention. Otherwise, swapped orthogonal stacks would pass.
            offsets_deg = geometry.source_offsets_deg
            if source_offset_deg is not None:
                offsets_deg = (source_offset_deg,)
            mismatches = [
                *_compare_room_pose(geometry, pose, offsets_deg),
                *_compare_positioner_angles(geometry, parameters),
                *_compare_scale(geometry, parameters),
                *_compare_position(geometry, view, parameters, isocentre_mm),
            ]
            if mismatches:
                details = " ".join(
                    f"The header has {item.reported}, but the view has {item.expected}."
                    for item in mismatches
                )
                raise InputError(
                    f"The geometry of {name} contradicts view '{view.name}'. {details} Give the stacks "
                    "in the order of the views, or simulate with the geometry that made them "
                    "(`ImagerChoice.imager`, `ImagerChoice.angle_deg`, `ImagerChoice.isocentre_mm`)."
                )
            if geometry.gantry_angle_deg is not None:
                source_offset_deg = _match_source_offset(
                    geometry.gantry_angle_deg, pose, offsets_deg
                )
            if source_offset_deg and geometry.gantry_angle_deg is not None:
                notes.append(
                    f"The gantry angle of {name} is taken as the treatment head's, with the kV source "
                    f"at {source_offset_deg:+g} degrees from it, to match view '{view.name}'."
                )
            if _is_beam_reversed(geometry, parameters):
                notes.append(
                    f"The positioner angles of {name} put the detector, not the source, on the "
                    f"source side of view '{view.name}'. They are taken as the source's angles."
                )
    return list(dict.fromkeys(notes))


def validate_plausible_geometry(stack_name: str, geometry: ReportedGeometry) -> None:
    """Raise `InputError` if a value that will be used as it is cannot be an imager's."""
    for name, distance_mm in (("SAD", geometry.sad_mm), ("SID", geometry.sid_mm)):
        if distance_mm is not None:
            require_range(distance_mm, *_DISTANCE_RANGE_MM, f"The {name} of {stack_name}, in mm,")
    for spacing_mm in geometry.pixel_spacing_mm or ():
        subject = f"The pixel spacing of {stack_name}, in mm,"
        require_range(spacing_mm, *_PIXEL_SPACING_RANGE_MM, subject)
    for offset_mm in geometry.detector_offset_mm or ():
        subject = f"The detector offset of {stack_name}, in mm,"
        require_range(offset_mm, -_MAX_DETECTOR_OFFSET_MM, _MAX_DETECTOR_OFFSET_MM, subject)


def validate_rotating_geometry(
    stack_name: str, geometry: ReportedGeometry, setup: PatientSetup
) -> None:
    """Raise `InputError` unless a rotating view with `setup` can take a frame of `geometry`."""
    angle_deg = geometry.get_source_angle_deg()
    if angle_deg is None or not np.isfinite(angle_deg):
        raise InputError(
            f"The imager rotates, but {stack_name} has no source angle for its frames. Give `times` "
            "with a column source_angle_deg, or RTK's XML as `geometry`. HIS files need their "
            "_Frames.xml beside them."
        )
    validate_plausible_geometry(stack_name, geometry)
    receptor_angle_deg = np.degrees(
        np.arctan2(*np.multiply(geometry.gantry_axis_in_image, (1, -1)))
    )
    if abs(receptor_angle_deg) > ANGLE_TOLERANCE_DEG:
        raise InputError(
            f"The images of {stack_name} are turned by {_format_angle(receptor_angle_deg)} "
            "(XRayImageReceptorAngle, RTImageOrientation). Expected row 0 nearest to the gantry."
        )
    mismatches = []
    if geometry.patient_position not in (None, setup.patient_position):
        mismatches.append((f"patient position {geometry.patient_position}", setup.patient_position))
    if geometry.isocentre_mm is not None and (
        np.linalg.norm(np.subtract(geometry.isocentre_mm, setup.isocentre_mm))
        > _LATERAL_TOLERANCE_MM
    ):
        mismatches.append(
            (
                f"isocentre {_format_vector(geometry.isocentre_mm)} mm",
                f"{_format_vector(setup.isocentre_mm)} mm",
            )
        )
    if mismatches:
        details = " ".join(
            f"The header has {reported}, but the case has {expected}."
            for reported, expected in mismatches
        )
        raise InputError(
            f"The setup of {stack_name} contradicts the case's. {details} Simulate with the plan that "
            "was treated (`ImagerChoice.plan`, `ImagerChoice.isocentre_mm`, "
            "`ImagerChoice.patient_position`)."
        )


def resolve_geometry(
    reported: ReportedGeometry, nominal: ConeBeamGeometry, size: tuple[int, int]
) -> ConeBeamGeometry:
    """Return `nominal` for a frame of `size` (columns, rows), overridden by its header's values."""
    angle_deg = reported.get_source_angle_deg()
    return ConeBeamGeometry(
        nominal.source_angle_deg if angle_deg is None else angle_deg,
        reported.sad_mm or nominal.sad_mm,
        reported.sid_mm or nominal.sid_mm,
        reported.pixel_spacing_mm or nominal.pixel_spacing_mm,
        size,
        reported.detector_offset_mm or nominal.detector_offset_mm,
    )


def resolve_setup(reported: ReportedGeometry, view: RotatingView) -> PatientSetup:
    """Return the setup of `view` at the header's couch angle, less any six-axis correction."""
    angle_deg = reported.couch_angle_deg
    if angle_deg is None:
        return view.setup
    planned_deg = min(
        (view.setup.couch_angle_deg, 0.0, *(arc.couch_angle_deg for arc in view.arcs)),
        key=lambda item: abs(_wrap_deg(item - angle_deg)),
    )
    is_planned = abs(_wrap_deg(planned_deg - angle_deg)) <= _COUCH_TOLERANCE_DEG
    return replace(view.setup, couch_angle_deg=planned_deg if is_planned else angle_deg)


def _wrap_deg(angle_deg: float) -> float:
    return (angle_deg + 180) % 360 - 180


def _format_number(value: float) -> str:
    return f"{round(float(value), 1) + 0.0:g}"


def _format_vector(values: ArrayLike) -> str:
    return f"({', '.join(map(_format_number, np.ravel(values)))})"


def _format_angle(angle_deg: float) -> str:
    return f"{_format_number(round(angle_deg, 1) % 360)} degrees"


def validate_fixed_angles(stack_name: str, geometries: Sequence[ReportedGeometry]) -> None:
    for kind in ("source", "gantry", "primary", "secondary"):
        values = [getattr(geometry, f"{kind}_angle_deg") for geometry in geometries]
        angles_deg = np.unwrap([value for value in values if value is not None], period=360)
        if len(angles_deg) and np.ptp(angles_deg) > ANGLE_TOLERANCE_DEG:
            raise InputError(
                f"The frames of {stack_name} have {kind} angles from {_format_angle(angles_deg.min())} to "
                f"{_format_angle(angles_deg.max())}. {ROTATING_GANTRY_MESSAGE}"
            )


def _compute_room_pose(geometry: ReportedGeometry, parameters: ViewParameters) -> _RoomPose:
    """Express a view in the room, for the patient position that is nearest to the header's.

    Without a reported position the patient is taken as supine: a prone patient's view equals a
    supine one's from the opposite angle.
    """
    gantry_axis = np.array(geometry.gantry_axis_in_image) @ parameters.image_axes

    def compute_couch_angle_deg(patient_position: str) -> float:
        x, y, _ = LPS_TO_IEC[patient_position] @ gantry_axis
        return float(np.degrees(np.arctan2(x, y)))

    is_prone = geometry.patient_position in ("HFP", "FFP")
    patient_position = min(
        ("HFP", "FFP") if is_prone else ("HFS", "FFS"),
        key=lambda position: (
            abs(_wrap_deg(compute_couch_angle_deg(position) - (geometry.couch_angle_deg or 0)))
            - _COUCH_TOLERANCE_DEG * (position == geometry.patient_position)
        ),
    )
    couch_angle_deg = compute_couch_angle_deg(patient_position)
    lps_to_iec = PatientSetup((0, 0, 0), patient_position, couch_angle_deg).lps_to_iec[:3, :3]
    x, y, z = lps_to_iec @ -parameters.beam_direction
    source_angle_deg = float(np.degrees(np.arctan2(x, z)))
    tilt_deg = float(np.degrees(np.arctan2(y, np.hypot(x, z))))
    return _RoomPose(patient_position, couch_angle_deg, source_angle_deg, tilt_deg)


def _match_source_offset(
    gantry_angle_deg: float, pose: _RoomPose, offsets_deg: Sequence[float]
) -> float | None:
    difference_deg = pose.source_angle_deg - gantry_angle_deg
    return next(
        (
            item
            for item in offsets_deg
            if abs(_wrap_deg(difference_deg - item)) <= ANGLE_TOLERANCE_DEG
        ),
        None,
    )


def _compare_room_pose(
    geometry: ReportedGeometry, pose: _RoomPose, offsets_deg: Sequence[float]
) -> Iterator[_Mismatch]:
    if geometry.patient_position not in (None, pose.patient_position):
        yield _Mismatch(f"patient position {geometry.patient_position}", pose.patient_position)
    if (
        geometry.couch_angle_deg is not None
        and abs(_wrap_deg(geometry.couch_angle_deg - pose.couch_angle_deg)) > _COUCH_TOLERANCE_DEG
    ):
        yield _Mismatch(
            f"couch angle {_format_angle(geometry.couch_angle_deg)}",
            _format_angle(pose.couch_angle_deg),
        )
    kind, angle_deg = "gantry", geometry.gantry_angle_deg
    if angle_deg is None:
        kind, angle_deg, offsets_deg = "source", geometry.source_angle_deg, (0,)
    if angle_deg is None:
        return
    reported = f"{kind} angle {_format_angle(angle_deg)}"
    if _match_source_offset(angle_deg, pose, offsets_deg) is None:
        yield _Mismatch(
            reported,
            f"source angle {_format_angle(pose.source_angle_deg)} for patient position "
            f"{pose.patient_position}",
        )
    elif abs(pose.tilt_deg) > _COUCH_TOLERANCE_DEG:
        yield _Mismatch(
            reported, f"its source {abs(pose.tilt_deg):.1f} degrees outside the gantry's plane"
        )


def _compute_positioner_angles_deg(detector_direction: Array) -> tuple[float, float]:
    left, posterior, superior = detector_direction
    return (
        float(np.degrees(np.arctan2(left, -posterior))),
        float(np.degrees(np.arctan2(superior, np.hypot(left, posterior)))),
    )


def _match_positioner_angles(geometry: ReportedGeometry, detector_direction: Array) -> bool:
    reported_deg = (geometry.primary_angle_deg, geometry.secondary_angle_deg)
    expected_deg = _compute_positioner_angles_deg(detector_direction)
    return all(
        reported is None or abs(_wrap_deg(reported - expected)) <= ANGLE_TOLERANCE_DEG
        for reported, expected in zip(reported_deg, expected_deg, strict=True)
    )


def _is_beam_reversed(geometry: ReportedGeometry, parameters: ViewParameters) -> bool:
    """Return whether the positioner angles match the view only as the source's angles."""
    return not _match_positioner_angles(
        geometry, parameters.beam_direction
    ) and _match_positioner_angles(geometry, -parameters.beam_direction)


def _compare_positioner_angles(
    geometry: ReportedGeometry, parameters: ViewParameters
) -> Iterator[_Mismatch]:
    direction = parameters.beam_direction
    if not any(_match_positioner_angles(geometry, sign * direction) for sign in (1, -1)):
        reported_deg = (geometry.primary_angle_deg or 0, geometry.secondary_angle_deg or 0)
        yield _Mismatch(
            f"positioner angles {_format_vector(reported_deg)} degrees (primary, secondary)",
            f"its detector at {_format_vector(_compute_positioner_angles_deg(direction))}",
        )


def _compare_scale(geometry: ReportedGeometry, parameters: ViewParameters) -> Iterator[_Mismatch]:
    if geometry.sid_mm is None:
        return
    if parameters.source_mm is None:
        yield _Mismatch(f"SID {geometry.sid_mm:g} mm", "a parallel beam")
    elif geometry.pixel_spacing_mm is not None:
        # A matrix determines only the ratio of the SID to the pixel spacing.
        view_sid_mm = parameters.focal_length_px * geometry.pixel_spacing_mm
        if np.any(np.abs(view_sid_mm / geometry.sid_mm - 1) > _RELATIVE_SCALE_TOLERANCE):
            view_spacing_mm = geometry.sid_mm / parameters.focal_length_px
            yield _Mismatch(
                "SID {:g} mm and pixel spacing {:g} x {:g} mm".format(
                    geometry.sid_mm, *geometry.pixel_spacing_mm
                ),
                "SID {:.0f} mm at that spacing, or spacing {:.4g} x {:.4g} mm at that SID".format(
                    view_sid_mm.mean(), *view_spacing_mm
                ),
            )


def _compare_position(
    geometry: ReportedGeometry,
    view: View,
    parameters: ViewParameters,
    view_isocentre_mm: ArrayLike | None,
) -> Iterator[_Mismatch]:
    """Compare the isocentre, the SAD and the detector offset."""
    sad_mm = geometry.sad_mm or NOMINAL_SAD_MM
    mm_per_px = (1 if parameters.source_mm is None else sad_mm) / parameters.focal_length_px
    centre_px = (np.array(view.size) - 1) / 2

    def is_same_pixel(first_px: Array, second_px: Array) -> bool:
        return bool(np.linalg.norm((first_px - second_px) * mm_per_px) <= _LATERAL_TOLERANCE_MM)

    reported_px = parameters.principal_point_px
    if geometry.detector_offset_mm and geometry.pixel_spacing_mm:
        detector_mm_per_px = np.multiply(geometry.pixel_spacing_mm, (1, -1))
        reported_px = centre_px - geometry.detector_offset_mm / detector_mm_per_px
    # A calibrated matrix may have a tilted detector. Then its principal point differs from the
    # header's, but it still projects the isocentre to the reported pixel.
    is_isocentre_aligned = geometry.isocentre_mm is not None and is_same_pixel(
        view.project(geometry.isocentre_mm), reported_px
    )
    if not is_isocentre_aligned and not is_same_pixel(reported_px, parameters.principal_point_px):
        view_offset_mm = (centre_px - parameters.principal_point_px) * detector_mm_per_px
        yield _Mismatch(
            f"receptor offset {_format_vector(geometry.detector_offset_mm or ())} mm",
            f"{_format_vector(view_offset_mm)} mm",
        )

    if geometry.isocentre_mm is not None:
        point_mm = np.array(geometry.isocentre_mm)
        depth_mm = point_mm @ view.axis
        if view_isocentre_mm is not None:
            depth_mm = np.asarray(view_isocentre_mm) @ view.axis
        elif parameters.source_mm is not None and geometry.sad_mm is not None:
            depth_mm = (parameters.source_mm + sad_mm * parameters.beam_direction) @ view.axis
        is_on_central_ray = is_isocentre_aligned or is_same_pixel(
            view.project(point_mm), parameters.principal_point_px
        )
        if not is_on_central_ray or abs(point_mm @ view.axis - depth_mm) > _DEPTH_TOLERANCE_MM:
            expected_mm = view.unproject(parameters.principal_point_px, depth_mm)
            is_derived = view_isocentre_mm is None and geometry.sad_mm is not None
            yield _Mismatch(
                f"isocentre {_format_vector(point_mm)} mm",
                f"{_format_vector(expected_mm)} mm"
                + (f" at SAD {sad_mm:g} mm" if is_derived else ""),
            )
            if not is_on_central_ray:
                return

    isocentre_mm = geometry.isocentre_mm if view_isocentre_mm is None else view_isocentre_mm
    if geometry.sad_mm and isocentre_mm is not None and parameters.source_mm is not None:
        view_sad_mm = (isocentre_mm - parameters.source_mm) @ parameters.beam_direction
        if abs(view_sad_mm - sad_mm) > _DEPTH_TOLERANCE_MM:
            yield _Mismatch(
                f"SAD {sad_mm:g} mm", f"{_format_number(float(view_sad_mm))} mm to the isocentre"
            )
