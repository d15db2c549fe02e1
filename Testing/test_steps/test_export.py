import shutil
import subprocess

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from matplotlib.path import Path as Polygon
from support import dicom

from TumorForecastLib import Case, Gtv, InputError
from TumorForecastLib.core.volume import Volume
from TumorForecastLib.io import images
from TumorForecastLib.storage import results
from TumorForecastLib.storage.case_directory import CaseDirectory


@pytest.fixture(scope="module")
def export_directory(finished_case, tmp_path_factory):
    directory = tmp_path_factory.mktemp("export") / "to planning"
    Case(finished_case, "cpu").export(directory)
    return directory


def test_exported_series_equals_midp(export_directory, finished_case):
    series = pydicom.dcmread(export_directory / "CT0001.dcm").SeriesInstanceUID
    image = sitk.ReadImage(
        sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(export_directory), series)
    )
    midp = sitk.ReadImage(finished_case / "midp.nrrd")
    assert np.array_equal(sitk.GetArrayViewFromImage(image), sitk.GetArrayViewFromImage(midp))
    assert image.GetOrigin() + image.GetSpacing() == pytest.approx(
        midp.GetOrigin() + midp.GetSpacing()
    )


def test_export_is_derived_with_new_uids_in_planning_frame(export_directory, tiny_scan):
    planning_datasets = [pydicom.dcmread(path) for path in tiny_scan.rglob("*.dcm")]
    for dataset in map(pydicom.dcmread, export_directory.iterdir()):
        assert (dataset.FrameOfReferenceUID, dataset.PatientID) == (
            dicom.FRAME_UID,
            dicom.PATIENT_ID,
        )
        assert dataset.SeriesInstanceUID not in {
            item.SeriesInstanceUID for item in planning_datasets
        }
        assert dataset.Modality == "RTSTRUCT" or dataset.ImageType[0] == "DERIVED"


def test_contours_match_gtv_and_itv(export_directory, finished_case):
    gtv, itv = (
        [np.reshape(c.ContourData, (-1, 3)) for c in roi.ContourSequence]
        for roi in pydicom.dcmread(export_directory / "RTSTRUCT.dcm").ROIContourSequence[:2]
    )

    def contains_point(contours, point):
        return (
            sum(
                Polygon(c[:, :2]).contains_point(point[:2])
                for c in contours
                if abs(c[0, 2] - point[2]) <= 2.5
            )
            > 0
        )

    mask = images.read_volume(finished_case / "gtv.nrrd")
    assert all(
        contains_point(gtv, point) and contains_point(itv, point) for point in mask.get_points_mm()
    )
    case = CaseDirectory(finished_case)
    for shift_mm in results.read_trajectory_mm(case) - results.read_centre_mm(case):
        assert (
            np.mean([contains_point(itv, point + shift_mm) for point in mask.get_points_mm()])
            > 0.85
        )
    assert not contains_point(gtv, mask.get_points_mm().max(0) + np.array([5, 0, -10]))


def test_ptvs_extend_gtv_by_their_margins(export_directory, finished_case):
    dataset = pydicom.dcmread(export_directory / "RTSTRUCT.dcm")
    names = [roi.ROIName for roi in dataset.StructureSetROISequence]
    assert names == ["GTV", "ITV", "PTV_ITV", "PTV_MidP", "PTV_Gating", "PTV_Tracking"]
    assert {item.RTROIInterpretedType for item in dataset.RTROIObservationsSequence[2:]} == {"PTV"}
    slices_mm = {
        image.SOPInstanceUID: image.ImagePositionPatient[2]
        for image in map(pydicom.dcmread, export_directory.glob("CT*"))
    }
    bounds_mm = []
    for roi in dataset.ROIContourSequence:
        for contour in roi.ContourSequence:
            slice_mm = slices_mm[contour.ContourImageSequence[0].ReferencedSOPInstanceUID]
            assert contour.ContourData[2] == pytest.approx(slice_mm)
        points_mm = np.vstack([np.reshape(c.ContourData, (-1, 3)) for c in roi.ContourSequence])
        bounds_mm.append(np.array([points_mm.min(0), points_mm.max(0)]))
    strategies = Case(finished_case, "cpu").get_margins().lesions[0].strategies
    for (key, values), actual_mm in zip(strategies.items(), bounds_mm[2:], strict=True):
        expansion_mm = np.subtract(values.margin_mm, values.envelope_mm)
        expected_mm = bounds_mm[key == "itv"] + [-expansion_mm, expansion_mm] + values.offset_mm
        assert np.all(np.abs(actual_mm - expected_mm) < [0.6, 0.6, 3]), key


def test_unevaluated_lesions_have_unique_structures_without_tracking(case, tmp_path):
    gtv = images.read_volume(case.folder / "gtv.nrrd")
    images.write_volume(Volume(np.roll(gtv.array, -8, 1), gtv.grid), tmp_path / "second.nrrd")
    case.contour(
        Gtv(tmp_path / "second.nrrd", phase="midp", lesion_name="a\\" + "ü" * 30), add=True
    )
    case.model()
    case.export(tmp_path / "dicom")
    dataset = pydicom.dcmread(tmp_path / "dicom/RTSTRUCT.dcm")
    names = [roi.ROIName for roi in dataset.StructureSetROISequence]
    kinds = ("GTV", "ITV", "PTV_ITV", "PTV_MidP")
    assert names == [kind + end for end in ("_1_GTV", "_2_a_" + "ü" * 19) for kind in kinds]


@pytest.mark.skipif(not shutil.which("dciodvfy"), reason="dicom3tools is not installed")
@pytest.mark.parametrize("name", ["CT0001.dcm", "RTSTRUCT.dcm"])
def test_dciodvfy_finds_no_error(export_directory, name):
    output = subprocess.run(
        ["dciodvfy", export_directory / name], capture_output=True, text=True
    ).stderr
    assert ("CTImage" in output or "RTStructureSet" in output) and "Error" not in output, output


def test_non_empty_directory_raises_input_error(export_directory, finished_case):
    with pytest.raises(InputError, match="not empty"):
        Case(finished_case, "cpu").export(export_directory)


def test_export_into_empty_working_directory(cli, finished_case, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert cli("export", finished_case, "--out", ".")[0] == 0
    assert {path.suffix for path in tmp_path.iterdir()} == {".dcm"}
