"""The imaging geometry in a DICOM header."""

from dataclasses import replace

import numpy as np
from pydicom import Dataset

from TumorForecastLib.core.errors import require_choice
from TumorForecastLib.core.volume import Array
from TumorForecastLib.geometry.coordinates import LPS_TO_IEC
from TumorForecastLib.geometry.reported import ReportedGeometry
from TumorForecastLib.io.projections.dicom.attributes import (
    get_number,
    get_numbers,
    list_frame_items,
)

_TABLE_AXES = ("Lateral", "Longitudinal", "Vertical")
_DEFAULT_ORIENTATION = (1.0, 0.0, 0.0, 0.0, -1.0, 0.0)


def read_geometries(header: Dataset, frame_count: int) -> tuple[ReportedGeometry, ...]:
    """Return the geometry of each frame that `header` describes, or one for all."""
    if any(keyword in header for keyword in ("GantryAngle", "RTImageSID", "ExposureSequence")) or (
        header.get("Modality") == "RTIMAGE"
    ):
        geometries = _read_rt_image_geometries(header)
    else:
        geometries = _read_positioner_geometries(header, frame_count)
    return tuple(geometries if len(set(geometries)) > 1 else geometries[:1])


def read_table_positions_mm(header: Dataset, frame_count: int) -> Array:
    """Return `FrameStack.table_positions_mm`."""
    positions_mm = [
        [get_number([exposure, header], f"TableTop{axis}Position") for axis in _TABLE_AXES]
        for exposure in _list_exposures(header)
    ]
    if len(positions_mm) != frame_count:
        positions_mm = positions_mm[:1] * frame_count
    return np.array(positions_mm, float)


def is_xvi_image(header: Dataset) -> bool:
    return "elekta" in str(header.get("Manufacturer")).lower() and (
        str(header.get("RTImageLabel")).startswith("XVI")
    )


def _list_exposures(header: Dataset) -> list[Dataset]:
    exposures = header.get("ExposureSequence") or [header]
    return sorted(exposures, key=lambda item: get_number([item], "ReferencedFrameNumber") or 0)


def _read_rt_image_geometries(header: Dataset) -> list[ReportedGeometry]:
    patient_position = str(header.get("PatientPosition") or "") or None
    if patient_position:
        require_choice(patient_position, LPS_TO_IEC, "PatientPosition")
    spacing_mm = _get_pixel_spacing_mm([header], "ImagePlanePixelSpacing")
    receptor_angle_rad = np.radians(get_number([header], "XRayImageReceptorAngle") or 0)
    cosine = np.cos(receptor_angle_rad)
    sine = np.sin(receptor_angle_rad)
    gantry_to_receptor = np.array([[cosine, sine], [-sine, cosine]])
    orientation = get_numbers([header], "RTImageOrientation", 6) or _DEFAULT_ORIENTATION
    receptor_to_image = np.reshape(orientation, (2, 3))[:, :2]
    gantry_to_image = receptor_to_image @ gantry_to_receptor

    # The offset of the image centre from the central ray, along rising columns and rows.
    translation_mm = get_numbers([header], "XRayImageReceptorTranslation", 3)
    first_pixel_mm = get_numbers([header], "RTImagePosition", 2)
    offset_mm = gantry_to_image @ (translation_mm or (0, 0))[:2]
    is_offset_reported = translation_mm is not None
    if first_pixel_mm and spacing_mm:
        half_size_mm = (np.array([header.Columns, header.Rows]) - 1) / 2 * spacing_mm
        centre_mm = receptor_to_image @ first_pixel_mm + half_size_mm
        offset_mm = offset_mm + centre_mm
        # An image that is centred on the receptor says nothing about the receptor's position.
        is_offset_reported |= is_xvi_image(header) or bool(np.any(np.abs(centre_mm) > spacing_mm))

    geometry = ReportedGeometry(
        isocentre_mm=get_numbers([header], "IsocenterPosition", 3),
        sad_mm=get_number([header], "RadiationMachineSAD") or None,
        sid_mm=get_number([header], "RTImageSID") or None,
        pixel_spacing_mm=spacing_mm,
        detector_offset_mm=(float(offset_mm[0]), -float(offset_mm[1]))
        if is_offset_reported
        else None,
        patient_position=patient_position,
        source_offsets_deg=_get_source_offsets_deg(header),
        gantry_axis_in_image=(gantry_to_image[0, 1], gantry_to_image[1, 1]),
    )
    return [
        replace(
            geometry,
            gantry_angle_deg=get_number([exposure, header], "GantryAngle"),
            couch_angle_deg=get_number([exposure, header], "PatientSupportAngle"),
        )
        for exposure in _list_exposures(header)
    ]


def _get_source_offsets_deg(header: Dataset) -> tuple[float, ...]:
    """Return the possible values of source angle minus GantryAngle.

    Exporters write the angle of either the kV source or the treatment head.
    """
    manufacturer = str(header.get("Manufacturer") or "").lower()
    if "elekta" in manufacturer:
        return (0,) if is_xvi_image(header) else (0, 90)
    return (0, -90) if "varian" in manufacturer else (0, -90, 90)


def _read_positioner_geometries(header: Dataset, frame_count: int) -> list[ReportedGeometry]:
    datasets = [
        *list_frame_items(header, "XRayGeometrySequence"),
        *list_frame_items(header, "FramePixelDataPropertiesSequence"),
        header,
    ]
    geometry = ReportedGeometry(
        sad_mm=get_number(datasets, "DistanceSourceToIsocenter")
        or get_number(datasets, "DistanceSourceToPatient")
        or None,
        sid_mm=get_number(datasets, "DistanceSourceToDetector") or None,
        pixel_spacing_mm=_get_pixel_spacing_mm(datasets, "ImagerPixelSpacing"),
    )
    angles_deg = zip(
        _list_positioner_angles_deg(header, "PositionerPrimaryAngle", frame_count),
        _list_positioner_angles_deg(header, "PositionerSecondaryAngle", frame_count),
        strict=False,
    )
    return [
        replace(geometry, primary_angle_deg=primary_deg, secondary_angle_deg=secondary_deg)
        for primary_deg, secondary_deg in dict.fromkeys(angles_deg)
    ]


def _list_positioner_angles_deg(
    header: Dataset, keyword: str, frame_count: int
) -> list[float | None]:
    if items := list_frame_items(header, "PositionerPositionSequence"):
        return [get_number([item], keyword) for item in items]
    first_angle_deg = get_number([header], keyword)
    increments_deg = np.array(get_numbers([header], f"{keyword}Increment") or [0])
    if first_angle_deg is None and not increments_deg.any():
        return [None] * frame_count
    if len(increments_deg) == 1:  # A single value is the change between consecutive frames.
        increments_deg = increments_deg * np.arange(frame_count)
    return ((first_angle_deg or 0) + increments_deg).tolist()


def _get_pixel_spacing_mm(datasets: list[Dataset], keyword: str) -> tuple[float, float] | None:
    """Return the column and row pitch. DICOM lists them in the opposite order."""
    spacing_mm = get_numbers(datasets, keyword, 2)
    return (spacing_mm[1], spacing_mm[0]) if spacing_mm and min(spacing_mm) > 0 else None
