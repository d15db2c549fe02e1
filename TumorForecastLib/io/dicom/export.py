"""Writing a derived CT series with an RTSTRUCT, for a planning system."""

from collections.abc import Container, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from contourpy import contour_generator
from pydicom import uid
from pydicom.dataset import Dataset
from pydicom.valuerep import format_number_as_ds

from TumorForecastLib import __version__
from TumorForecastLib.core import colours
from TumorForecastLib.core.errors import InputError
from TumorForecastLib.core.resources import PRODUCT
from TumorForecastLib.core.volume import Array, Grid, Volume
from TumorForecastLib.io.dicom.files import is_dicom, translate_dicom_errors, write_dataset

_INHERITED_KEYWORDS = (
    *("PatientName", "PatientID", "PatientBirthDate", "PatientSex", "StudyDate", "StudyTime"),
    *("StudyID", "AccessionNumber", "ReferringPhysicianName", "PositionReferenceIndicator"),
)
_STUDY_SOP_CLASS_UID = "1.2.840.10008.3.1.2.3.1"


@dataclass(frozen=True, eq=False)
class Structure:
    name: str
    """Valid as a DICOM long string."""
    interpreted_type: str
    """An RT ROI Interpreted Type, such as GTV or PTV."""
    colour: str
    image: Volume
    """A mask, or any image whose 0.5 level is the outline. Its slices are slices of the CT."""
    description: str = ""


def read_scan_date(path: Path, series_uids: Container[str]) -> date | None:
    """Return the date of the slice at `path`, or None if it is not one of `series_uids`."""
    if not (path.is_file() and is_dicom(path)):
        return None
    with suppress(InputError, ValueError), translate_dicom_errors(path):
        source = pydicom.dcmread(path, stop_before_pixels=True, force=True)
        dates = (source.get(keyword) for keyword in ("AcquisitionDate", "SeriesDate", "StudyDate"))
        if source.get("SeriesInstanceUID") in series_uids:
            return date.fromisoformat(str(next(filter(None, dates), "")))
    return None


def read_planning_identity(path: Path | None) -> dict[str, str]:
    """Return the patient, study and frame of reference attributes of the slice at `path`.

    The keys are DICOM keywords. If `path` is None, the UIDs are new and the other values empty.
    """
    source = Dataset()
    if path is not None:
        with translate_dicom_errors(path):
            source = pydicom.dcmread(path, stop_before_pixels=True, force=True)
    with translate_dicom_errors(path or Path()):
        identity = {
            keyword: str(source.get(keyword) or "")
            for keyword in (*_INHERITED_KEYWORDS, "PatientPosition", "KVP")
        }
    return identity | {
        keyword: str(source.get(keyword) or uid.generate_uid())
        for keyword in ("StudyInstanceUID", "FrameOfReferenceUID")
    }


def write_dicom(
    midp: Volume,
    structures: Sequence[Structure],
    identity: Mapping[str, str],
    output_directory: Path,
) -> None:
    """Write `midp` as a CT series, and `structures` as its RTSTRUCT.

    `identity` comes from `read_planning_identity`.
    """
    series_uid = uid.generate_uid()
    grid = midp.grid
    now = datetime.now()
    identity = {
        **identity,
        "SeriesDate": now.strftime("%Y%m%d"),
        "SeriesTime": now.strftime("%H%M%S"),
    }
    image_references = []
    for index, pixels in enumerate(midp.array):
        image = _create_instance(
            identity, uid.CTImageStorage, "CT", series_uid, "MidP CT, derived (research)", index + 1
        )
        _set_attributes(
            image,
            ImageType=["DERIVED", "SECONDARY", "AXIAL"],
            DerivationDescription="Median of a 4DCT's phases, deformed to the time-averaged position",
            BodyPartExamined="CHEST",
            PatientPosition=identity["PatientPosition"],
            KVP=identity["KVP"] or None,
            AcquisitionNumber=None,
            ContentDate=image.SeriesDate,
            ContentTime=image.SeriesTime,
            ImagePositionPatient=_format_decimals(grid.to_mm([0, 0, index])),
            ImageOrientationPatient=[1, 0, 0, 0, 1, 0],
            PixelSpacing=_format_decimals(grid.spacing_mm[[1, 0]]),
            SliceThickness=_format_decimals(grid.spacing_mm[2:])[0],
            Rows=len(pixels),
            Columns=pixels.shape[1],
            SamplesPerPixel=1,
            PhotometricInterpretation="MONOCHROME2",
            BitsAllocated=16,
            BitsStored=16,
            HighBit=15,
            PixelRepresentation=1,
            RescaleIntercept=0,
            RescaleSlope=1,
            RescaleType="HU",
            PixelData=pixels.astype("<i2").tobytes(),
        )
        write_dataset(image, output_directory / f"CT{index + 1:04d}.dcm")
        image_references.append(
            _create_item(
                ReferencedSOPClassUID=uid.CTImageStorage,
                ReferencedSOPInstanceUID=image.SOPInstanceUID,
            )
        )
    write_dataset(
        _create_structure_set(structures, grid, identity, series_uid, image_references),
        output_directory / "RTSTRUCT.dcm",
    )


def _create_structure_set(
    structures: Sequence[Structure],
    grid: Grid,
    identity: Mapping[str, str],
    series_uid: str,
    image_references: list[Dataset],
) -> Dataset:
    dataset = _create_instance(
        identity,
        uid.RTStructureSetStorage,
        "RTSTRUCT",
        uid.generate_uid(),
        "Targets on the MidP (research)",
        1,
    )
    frame_uid = identity["FrameOfReferenceUID"]
    numbered = list(enumerate(structures, 1))
    series = _create_item(SeriesInstanceUID=series_uid, ContourImageSequence=image_references)
    study = _create_item(
        ReferencedSOPClassUID=_STUDY_SOP_CLASS_UID,
        ReferencedSOPInstanceUID=identity["StudyInstanceUID"],
        RTReferencedSeriesSequence=[series],
    )
    return _set_attributes(
        dataset,
        OperatorsName="",
        StructureSetLabel="MidP",
        StructureSetDate=dataset.SeriesDate,
        StructureSetTime=dataset.SeriesTime,
        ApprovalStatus="UNAPPROVED",
        ReferencedFrameOfReferenceSequence=[
            _create_item(FrameOfReferenceUID=frame_uid, RTReferencedStudySequence=[study])
        ],
        StructureSetROISequence=[
            _create_item(
                ROINumber=number,
                ROIName=structure.name,
                ROIDescription=structure.description,
                ReferencedFrameOfReferenceUID=frame_uid,
                ROIGenerationAlgorithm="SEMIAUTOMATIC",
            )
            for number, structure in numbered
        ],
        ROIContourSequence=[
            _create_item(
                ReferencedROINumber=number,
                ROIDisplayColor=[round(255 * part) for part in colours.to_rgb(structure.colour)],
                ContourSequence=_create_contours(structure.image, grid, image_references),
            )
            for number, structure in numbered
        ],
        RTROIObservationsSequence=[
            _create_item(
                ObservationNumber=number,
                ReferencedROINumber=number,
                RTROIInterpretedType=structure.interpreted_type,
                ROIInterpreter="",
            )
            for number, structure in numbered
        ],
    )


def _create_contours(mask: Volume, ct_grid: Grid, image_references: list[Dataset]) -> list[Dataset]:
    """Return ContourSequence items for the 0.5 level of `mask`, on the slices of `ct_grid`."""
    first_slice = round(ct_grid.to_index(mask.grid.origin_mm)[2])
    contours = []
    for index in np.flatnonzero(mask.array.any((1, 2))):
        for line in contour_generator(z=np.pad(mask.array[index], 1), line_type="Separate").lines(
            0.5
        ):
            outline = np.asarray(line)[:-1] - 1
            points_mm = mask.grid.to_mm(np.column_stack([outline, np.full(len(outline), index)]))
            contours.append(
                _create_item(
                    ContourImageSequence=[image_references[first_slice + index]],
                    ContourGeometricType="CLOSED_PLANAR",
                    NumberOfContourPoints=len(points_mm),
                    ContourData=_format_decimals(points_mm.ravel().round(4)),
                )
            )
    return contours


def _create_instance(
    identity: Mapping[str, str],
    class_uid: str,
    modality: str,
    series_uid: str,
    description: str,
    instance_number: int,
) -> Dataset:
    return _create_item(
        SpecificCharacterSet="ISO_IR 192",
        SOPClassUID=class_uid,
        SOPInstanceUID=uid.generate_uid(),
        Modality=modality,
        SeriesInstanceUID=series_uid,
        SeriesDescription=description,
        SeriesNumber=9001 if modality == "CT" else 9002,
        InstanceNumber=instance_number,
        Manufacturer=PRODUCT,
        SoftwareVersions=__version__,
        **{
            keyword: identity[keyword]
            for keyword in (
                *_INHERITED_KEYWORDS,
                "StudyInstanceUID",
                "FrameOfReferenceUID",
                "SeriesDate",
                "SeriesTime",
            )
        },
    )


def _create_item(**values: Any) -> Dataset:
    return _set_attributes(Dataset(), **values)


def _set_attributes(dataset: Dataset, **values: Any) -> Dataset:
    for keyword, value in values.items():
        setattr(dataset, keyword, value)
    return dataset


def _format_decimals(values: Array) -> list[str]:
    return [format_number_as_ds(float(value)) for value in values]
