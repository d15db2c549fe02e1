"""A case with several lesions. The second is a part of the phantom's liver."""

import csv
import shutil

import numpy as np
import pytest
from support import TINY_GTV, TINY_GTV_ARGUMENTS
from support.cases import compute_fingerprints, get_states

from TumorForecastLib import Case, Gtv, InputError, Simulation, Training
from TumorForecastLib.core.volume import Volume
from TumorForecastLib.io import images
from TumorForecastLib.io.forecast_table import read_forecasts
from TumorForecastLib.motion.sampling import compute_grid_points_mm
from TumorForecastLib.simulation import phantom
from TumorForecastLib.steps.evaluation import match_treatment_lesions
from TumorForecastLib.storage import results

SECOND_CENTRE_MM = (-60.0, -20.0, -70.0)
SECOND_NAME = '=Liver, "dome"/../<b>'
SECOND_DIRECTORY = "lesions/Liver_ _dome_.._b"


def create_sphere(grid, centre_mm, radius_mm=9):
    points_mm = compute_grid_points_mm(grid, "cpu")[0].movedim(0, -1).numpy()
    return (np.linalg.norm(points_mm - centre_mm, axis=-1) < radius_mm).astype(np.uint8)


@pytest.fixture(scope="module")
def second_mask(tiny_phases, tmp_path_factory):
    grid = tiny_phases[0].grid
    path = tmp_path_factory.mktemp("masks") / "second.nrrd"
    images.write_volume(Volume(create_sphere(grid, SECOND_CENTRE_MM), grid), path)
    return path


@pytest.fixture(scope="module")
def two_lesion_directory(finished_case, second_mask, tmp_path_factory):
    directory = tmp_path_factory.mktemp("lesions") / "case"
    case = Case(shutil.copytree(finished_case, directory), "cpu")
    case.contour(Gtv(second_mask, phase=0, lesion_name=SECOND_NAME), add=True)
    case.model()
    case.simulate(settings=Simulation(frames=4))
    case.train(Training(steps=0))
    case.forecast()
    return directory


@pytest.fixture
def two_lesion_case(two_lesion_directory, tmp_path):
    return Case(shutil.copytree(two_lesion_directory, tmp_path / "two"), "cpu")


def test_lesions_share_the_registration_and_have_their_own_files(two_lesion_case, finished_case):
    fingerprints = compute_fingerprints(two_lesion_case.folder.path)
    original = compute_fingerprints(finished_case)
    for name in ("midp.nrrd", "contour.nrrd", "gtv.nrrd", "trajectory.csv"):
        assert fingerprints[name] == original[name]
    names = ("contour.nrrd", "gtv.nrrd", "trajectory.csv", "drr/truth.csv", "model.safetensors")
    assert {name for name in fingerprints if name.startswith("lesions/")} == {
        f"{SECOND_DIRECTORY}/{name}" for name in names
    }


def test_values_of_each_lesion_match_the_phantom(two_lesion_case):
    first, second = two_lesion_case.list_lesions()
    assert (first.name, second.name) == ("GTV", SECOND_NAME)
    motion = phantom.AnalyticMotion()
    expected_mm = [
        motion.move_points_mm(np.array([phantom.TUMOUR_CENTRE_MM]), index / 4)[0]
        for index in range(4)
    ]
    assert two_lesion_case.get_trajectory_mm() == pytest.approx(np.array(expected_mm), abs=2)
    trajectory_mm = two_lesion_case.select_lesion(SECOND_NAME).get_trajectory_mm()
    assert trajectory_mm == pytest.approx(second.trajectory_mm, abs=1e-3)
    assert trajectory_mm[0] == pytest.approx(SECOND_CENTRE_MM, abs=1)
    assert np.median(two_lesion_case.get_midp().array[first.mask.array > 0]) > -200


def test_default_isocentre_is_between_the_lesions(two_lesion_case):
    (view,) = results.read_case_imager(two_lesion_case.folder).views
    centre_mm = np.mean([lesion.centroid_mm for lesion in two_lesion_case.list_lesions()], axis=0)
    assert view.project(centre_mm) == pytest.approx((127.5, 95.5), abs=0.05)


def test_forecast_table_and_truth_cover_each_lesion(two_lesion_case):
    path = two_lesion_case.folder / "forecast.csv"
    rows = list(csv.DictReader(path.read_text(encoding="utf-8").splitlines()))
    assert [row["lesion"] for row in rows] == (["GTV"] * 6 + [f"'{SECOND_NAME}"] * 6) * 4
    for lesion in two_lesion_case.list_lesions():
        truth = results.read_truth(two_lesion_case.folder.select_lesion(lesion.name))
        assert truth.positions_mm.mean(0) == pytest.approx(lesion.centroid_mm, abs=10)
        forecast = read_forecasts(path, lesion.name)[-1]
        assert forecast.positions_mm[0] == pytest.approx(truth.positions_mm[3], abs=12)


def test_ambiguous_requests_are_refused_and_change_nothing(two_lesion_case, cli, tmp_path):
    path = two_lesion_case.folder.path
    expected = compute_fingerprints(path)
    truth = path / SECOND_DIRECTORY / "drr/truth.csv"
    for arguments, message in [
        (("train", path, "--out", tmp_path / "n.safetensors"), "Choose it with --lesion"),
        (("forecast", path, "--truth", truth), "nearer to the lesion '=Liver"),
        (("evaluate", path, "--lesion", "other"), "no lesion 'other'. Its lesions are: 'GTV', "),
        (("contour", path, "--add", *TINY_GTV_ARGUMENTS), "'GTV' and 'GTV 2' overlap by 100 %"),
        (("contour", path, "--add", *TINY_GTV_ARGUMENTS, "--lesion-name=GTV"), "be named 'GTV'"),
        (("contour", path, *TINY_GTV_ARGUMENTS, "--gtv-phase=25"), "given 2 times for 1 GTV"),
        (("contour", path, *TINY_GTV_ARGUMENTS, "--lesion-name=a\nb"), "Expected one line"),
    ]:
        code, text = cli(*arguments)
        assert (code, message in text) == (2, True), text
    assert compute_fingerprints(path) == expected


def test_removing_the_added_lesion_restores_the_earlier_results(
    two_lesion_case, finished_case, cli
):
    path = two_lesion_case.folder.path
    assert cli("contour", path, "--remove", SECOND_NAME)[0] == 0
    assert set(get_states(two_lesion_case).values()) == {"done"}
    for name in ("model.safetensors", "forecast.csv", "report.html"):
        assert (path / name).read_bytes() == (finished_case / name).read_bytes()
    assert not (path / "lesions").exists()
    with pytest.raises(InputError, match="only lesion"):
        two_lesion_case.remove_lesion("GTV")


def test_removing_the_first_lesion_moves_the_second_to_its_paths(two_lesion_case):
    selected = two_lesion_case.select_lesion(SECOND_NAME)
    expected_mm = selected.get_trajectory_mm()
    two_lesion_case.remove_lesion("GTV")
    two_lesion_case.model()
    assert [lesion.name for lesion in two_lesion_case.list_lesions()] == [SECOND_NAME]
    assert two_lesion_case.get_trajectory_mm() == pytest.approx(expected_mm)
    assert selected.get_trajectory_mm() == pytest.approx(expected_mm)


@pytest.mark.parametrize("index", [0, 1])
def test_renamed_lesion_keeps_its_network_and_outdates_the_forecast(two_lesion_case, index):
    names = ["GTV", SECOND_NAME]
    old_name = names[index]
    names[index] = "RUL"
    two_lesion_case.rename_lesion(old_name, "RUL")
    directories = two_lesion_case.folder.split_by_lesion()
    assert list(directories) == names
    assert directories["RUL"].lesion == ("", "RUL")[index]
    for directory in directories.values():
        assert directory.get_status("network", verify=True).state == "done"
    assert two_lesion_case.folder.get_status("forecast").reason == "a lesion was renamed"
    two_lesion_case.simulate(settings=Simulation(frames=4))
    assert not two_lesion_case.folder.is_done("forecast")
    assert [path.name for path in (two_lesion_case.folder / "lesions").iterdir()] == [
        directories[names[1]].lesion
    ]


def test_mask_with_separate_lesions_is_split(case, second_mask, cli, tmp_path):
    first = images.read_volume(case.folder / "contour.nrrd")
    both = Volume(first.array + images.read_volume(second_mask).array, first.grid)
    images.write_volume(both, tmp_path / "both.nii.gz")
    code, text = cli(
        "contour", case.folder.path, "--gtv", tmp_path / "both.nii.gz", "--gtv-phase=0"
    )
    assert code == 0
    assert "GTV 1 is" in text and "GTV 2 is" in text and "split into 2 separate lesions" in text
    assert (case.folder / "lesions/GTV 2/contour.nrrd").is_file()
    assert case.folder.is_done("trajectory")


def test_second_scan_is_matched_by_position(two_lesion_case, case, second_mask):
    case.model(gtv=[Gtv(second_mask, phase=0), TINY_GTV])
    matches = match_treatment_lesions(two_lesion_case._context, case._context)
    assert {name: item.selected_lesion for name, item in matches.items()} == {
        "GTV": "GTV 2",
        SECOND_NAME: "GTV 1",
    }
    with pytest.raises(InputError, match=r"has 2 lesion\(s\). Expected 1"):
        match_treatment_lesions(two_lesion_case.select_lesion("GTV")._context, case._context)
