"""A scan's geometry, and GTV files in each supported format."""

import numpy as np
import SimpleITK as sitk
from pydicom import uid

from support import dicom
from TumorForecastLib.core.phases import Phase
from TumorForecastLib.core.settings import Gtv
from TumorForecastLib.core.volume import Grid, Volume
from TumorForecastLib.io import images
from TumorForecastLib.io.contours.reader import ScanContext, read_contours

GRID = Grid.from_bounds((-30, -30, 0), (30, 30, 60), (1, 1, 3))
PHASES = [
    Phase(f"{percent}%", percent, 0.25, f"1.2.{percent + 1}", dicom.FRAME_UID)
    for percent in (0, 25, 50, 75)
]
INSTANCE_UIDS = [[f"{phase.series_uid}.{index}" for index in range(3)] for phase in PHASES]
AVERAGE_SERIES_UID = "1.9"
HEIGHTS_MM = (12, 15, 18, 21, 24)


def read_gtv(*arguments, **options):
    (contour,) = read_lesions(*arguments, **options)
    return contour


def read_lesions(source, structure_sets=(), grid=GRID, **gtv_arguments):
    other_series = [(AVERAGE_SERIES_UID, "an average of the phases")]
    scan = ScanContext(PHASES, grid, structure_sets, other_series, INSTANCE_UIDS)
    return read_contours(Gtv(source, **gtv_arguments), scan)


def get_centroid_mm(contour):
    return contour.mask.get_points_mm().mean(0)


def create_cylinder_polygons(heights_mm=HEIGHTS_MM, radius_mm=9.5, centre_mm=(5, -5)):
    return [dicom.create_circle(*centre_mm, height_mm, radius_mm) for height_mm in heights_mm]


def create_cylinder_mask(heights_mm=HEIGHTS_MM, radius_mm=9.5, centre_mm=(5, -5)):
    """Return a boolean array on `GRID`."""
    z, y, x = np.meshgrid(*[GRID.get_axis_mm(axis) for axis in (2, 1, 0)], indexing="ij")
    return (np.hypot(x - centre_mm[0], y - centre_mm[1]) < radius_mm) & np.isin(z, heights_mm)


def write_mask(path, array, **metadata):
    """Write `array` (z, y, x[, layers]) on `GRID`, with `metadata` as header keys."""
    image = images.to_image(Volume(array.astype(np.uint8) if array.dtype == bool else array, GRID))
    for key, value in metadata.items():
        image.SetMetaData(key, str(value))
    sitk.WriteImage(image, str(path))
    return path


def write_seg(path, segments, segmentation_type="BINARY", is_transposed=False, **attributes):
    """Write (label, boolean array on `GRID`) pairs as a SEG of phase 25 %, without empty frames."""
    arrays = [array for _, array in segments]
    if segmentation_type == "LABELMAP":
        arrays = [sum(number * array for number, array in enumerate(arrays, 1))]
    frames = []
    frame_groups = []
    for number, array in enumerate(arrays, 1):
        for index in np.flatnonzero(array.any((1, 2)))[::-1]:
            frames.append(array[index].T if is_transposed else array[index])
            position = dicom.create_item(
                ImagePositionPatient=dicom.format_decimals(GRID.to_mm([0, 0, index]))
            )
            frame_groups.append(
                dicom.create_item(
                    PlanePositionSequence=[position],
                    SegmentIdentificationSequence=[
                        dicom.create_item(ReferencedSegmentNumber=number)
                    ],
                )
            )
    pixels = np.array(frames, np.uint8)
    if segmentation_type == "BINARY":
        pixels = np.packbits(pixels, bitorder="little")
    elif segmentation_type == "FRACTIONAL":
        pixels = pixels * 160 + 40
    bit_count = 1 if segmentation_type == "BINARY" else 8
    cosines = [0, 1, 0, 1, 0, 0] if is_transposed else [1, 0, 0, 0, 1, 0]
    defaults = {
        "Modality": "SEG",
        "SegmentationType": segmentation_type,
        "MaximumFractionalValue": 255,
        "NumberOfFrames": len(frames),
        "Rows": frames[0].shape[0],
        "Columns": frames[0].shape[1],
        "SamplesPerPixel": 1,
        "PhotometricInterpretation": "MONOCHROME2",
        "BitsAllocated": bit_count,
        "BitsStored": bit_count,
        "HighBit": bit_count - 1,
        "PixelRepresentation": 0,
        "PixelData": pixels.tobytes() + bytes(pixels.size % 2),
        "SegmentSequence": [
            dicom.create_item(SegmentNumber=number, SegmentLabel=label)
            for number, (label, _) in enumerate(segments, 1)
        ],
        "ReferencedSeriesSequence": [dicom.create_item(SeriesInstanceUID=PHASES[1].series_uid)],
        "SharedFunctionalGroupsSequence": [
            dicom.create_item(
                PlaneOrientationSequence=[dicom.create_item(ImageOrientationPatient=cosines)],
                PixelMeasuresSequence=[dicom.create_item(PixelSpacing=[1, 1])],
            )
        ],
        "PerFrameFunctionalGroupsSequence": frame_groups,
    }
    return dicom.write_instance(path, uid.SegmentationStorage, **defaults | attributes)
