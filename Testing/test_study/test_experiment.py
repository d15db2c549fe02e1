import csv
import json
import shutil
import threading
import time
import zlib

import numpy as np
import pydicom
import pytest
from scipy import stats
from support import dicom

from TumorForecastLib import InputError, Study
from TumorForecastLib.io import images
from TumorForecastLib.io.checkpoints import read_checkpoint_metadata
from TumorForecastLib.simulation import phantom
from TumorForecastLib.study import cases
from TumorForecastLib.study.design import read_design

CROP_MM = ((-170, -125, -70), (0, 125, 30))
SETTINGS = """
seeds = 1
frames = [100]
steps = 3
sequences = 1
gtv_at = [-72, 20, -24]
gtv_phase = 0
"""
PATIENT_TABLES = [
    'planning = "SECRET-0"\ntreatment = "SECRET-1"\ngroup = "=<b>one"\nperson = "SECRET A"',
    'planning = "SECRET-1"\ngroup = "two"\nperson = "SECRET A"',
    'planning = "SECRET-2"\ngroup = "two"',
    'planning = "SECRET-missing"',
    'planning = "SECRET-damaged"',
    'planning = "SECRET-2"\ngtv = "SECRET structure"',
]


def write_study_file(path, patient_tables=PATIENT_TABLES):
    text = SETTINGS + "".join(f"[[patients]]\n{table}\n" for table in patient_tables)
    path.write_text(text, encoding="utf-8-sig")
    return path


def read_rows(path):
    return list(csv.DictReader(path.read_text(encoding="utf-8").splitlines()))


def get_modification_times(directory, pattern):
    return {path: path.stat().st_mtime_ns for path in directory.glob(pattern)}


@pytest.fixture(scope="module")
def messages():
    return []


@pytest.fixture(scope="module")
def study_directory(tmp_path_factory, messages):
    """A finished study. Every name that could identify a patient contains SECRET."""
    directory = tmp_path_factory.mktemp("study")
    for number in range(3):
        scan = phantom.AnalyticMotion(diaphragm_mm=14 + 2 * number).simulate_scan(
            phantom.create_thorax(5, number), np.random.default_rng(number), 4, 10
        )
        for index, phase in enumerate(scan):
            path = directory / f"SECRET-{number}/CT_{25 * index}.nrrd"
            images.write_volume(phase.crop(*CROP_MM), path)
    for index, phase in enumerate(scan):
        series_directory = directory / f"SECRET-damaged/SECRET, Jane {index}"
        description = f"SECRET {25 * index}%"
        dicom.write_volume(series_directory, phase.crop(*CROP_MM), SeriesDescription=description)
    slice_paths = sorted(
        series_directory.iterdir(), key=lambda path: pydicom.dcmread(path).ImagePositionPatient[2]
    )
    slice_paths[5].unlink()
    study_file = write_study_file(directory / "study.toml")
    study = Study(study_file, "cpu", lambda event: messages.append(event.message))
    study.run()
    messages += study.failures.values()
    return directory


@pytest.fixture
def output_directory(study_directory):
    return study_directory / "study-results"


def test_failed_patients_are_reported_by_stage_and_error_kind(output_directory):
    reasons = {
        row["patient"]: row["reason"] for row in read_rows(output_directory / "failures.csv")
    }
    assert list(reasons) == ["P04", "P05", "P06"]
    assert reasons["P04"].startswith("Reading the planning scan failed (no such file or directory)")
    assert reasons["P05"].startswith("Reading the planning scan failed (faulty files")
    assert "planning scan's GTV failed (InputError)" in reasons["P06"]
    assert "patient 6 of the study file and run `tumorforecast model`" in reasons["P06"]


def test_results_and_messages_contain_no_identifiers(output_directory, messages):
    for pattern in ("*.csv", "*.html", "scores/*", "networks/*"):
        contents = [path.read_bytes() for path in output_directory.glob(pattern)]
        assert contents and not any(b"SECRET" in content for content in contents)
    assert any("P05 is left out" in message for message in messages)
    assert not any("SECRET" in message for message in messages)


def test_group_name_is_escaped_in_html_and_csv(output_directory):
    assert "=&lt;b&gt;one" in (output_directory / "study.html").read_text(encoding="utf-8")
    assert read_rows(output_directory / "scores.csv")[0]["group"] == "'=<b>one"


def test_multi_patient_network_excludes_tested_person(output_directory):
    folds = {row["patient"]: row["fold"] for row in read_rows(output_directory / "scores.csv")}
    assert folds["P01"] == folds["P02"] != folds["P03"]
    checkpoints = list(map(read_checkpoint_metadata, output_directory.glob("networks/*")))
    (two_patient,) = (item for item in checkpoints if item.training["patients"] == 2)
    origins = [
        item.training["started_from"]
        for item in checkpoints
        if "started_from" in item.training and item.scan_ids[0] in two_patient.scan_ids
    ]
    assert origins == ["a patient-specific network"] * 2
    assert {(item.training["frames"], item.training["steps"]) for item in checkpoints} == {(100, 3)}


def test_table_and_paired_tests_match_scores(output_directory):
    scores = read_rows(output_directory / "scores.csv")
    ps_mm, mp_mm = (
        [float(row["ade_mm"]) for row in scores if (row["test"], row["method"]) == ("T1", method)]
        for method in ("ps", "mp")
    )
    summary_row = read_rows(output_directory / "table.csv")[0]
    assert float(summary_row["ade_mm"]) == pytest.approx(np.mean(ps_mm), abs=1e-3)
    by_person_mm = [[np.mean(ades_mm[:2]), ades_mm[2]] for ades_mm in (ps_mm, mp_mm)]
    p_value = float(read_rows(output_directory / "paired_tests.csv")[0]["p"])
    assert p_value == pytest.approx(stats.ttest_rel(*by_person_mm).pvalue, rel=0.02)
    assert {row["patient"] for row in scores if row["test"] == "T2"} == {"P01"}


def test_planning_checksum_keeps_format_1_formula(study_directory, output_directory):
    case_directory = output_directory / "cases/03/planning"
    steps = json.loads((case_directory / "case.json").read_bytes())["steps"]
    files = {name: steps["trajectory"]["files"][name] for name in ("gtv.nrrd", "trajectory.csv")}
    key = json.dumps([steps["phases"]["summary"]["scan_id"], files, "ap"])
    patient = read_design(study_directory / "study.toml").patients[2]
    prepared = cases.prepare_patient(patient, {"planning": case_directory}, "ap", "cpu")
    assert prepared.planning_checksum == f"{zlib.crc32(key.encode()):08x}"


def test_study_resumes_with_same_results_after_losing_worker(study_directory, output_directory):
    from distributed import Client, LocalCluster

    expected = (output_directory / "scores.csv").read_text()
    # P03's multi-patient network, the one fine-tuned from it, and P03's scores are made again.
    networks = {
        path: read_checkpoint_metadata(path) for path in output_directory.glob("networks/*")
    }
    deleted_contents = {
        path: path.read_bytes()
        for path, metadata in networks.items()
        if metadata.training["patients"] == 2
        or "2 patients" in metadata.training.get("started_from", "")
    }
    assert len(deleted_contents) == 2
    (scores_path,) = (
        path
        for path in output_directory.glob("scores/*")
        if all(item.stem in path.read_text() for item in deleted_contents)
    )
    for path in (*deleted_contents, scores_path):
        path.unlink()
    modification_times = get_modification_times(output_directory, "networks/*")
    counts_at_kill = []
    with (
        LocalCluster(
            n_workers=1, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
        ) as cluster,
        Client(cluster),
    ):

        def count_retrained():
            return sum(path.exists() for path in deleted_contents)

        def kill_worker():
            deadline = time.monotonic() + 120
            while not count_retrained() and time.monotonic() < deadline:
                time.sleep(0.02)
            cluster.workers[0].process.process._process.kill()
            counts_at_kill.append(count_retrained())

        thread = threading.Thread(target=kill_worker)
        thread.start()
        Study(study_directory / "study.toml", "cpu").run(cluster.scheduler_address)
        thread.join()
    assert counts_at_kill == [1]
    assert {path: path.read_bytes() for path in deleted_contents} == deleted_contents
    assert (output_directory / "scores.csv").read_text() == expected
    assert (output_directory / "outdated/001/scores.csv").read_text() == expected
    assert modification_times == {path: path.stat().st_mtime_ns for path in modification_times}


def test_reordered_study_reuses_motion_models(study_directory, output_directory):
    expected = get_modification_times(output_directory, "cases/*/*/midp.nrrd")
    design = read_design(write_study_file(study_directory / "study.toml", PATIENT_TABLES[2::-1]))
    write_study_file(study_directory / "study.toml")
    directories = cases.assign_case_directories(design)
    case_numbers = [item["planning"].parent.name for item in directories.values()]
    assert case_numbers == ["03", "02", "01"]
    for patient in design.patients:
        cases.prepare_patient(patient, directories[patient.number], "ap", "cpu")
    assert get_modification_times(output_directory, "cases/*/*/midp.nrrd") == expected


def test_case_of_another_patient_is_replaced(study_directory, output_directory, tmp_path):
    case_directory = shutil.copytree(output_directory / "cases/01/planning", tmp_path / "planning")
    patient = read_design(study_directory / "study.toml").patients[2]
    cases.prepare_patient(patient, {"planning": case_directory}, "ap", "cpu")
    expected = cases.open_case(output_directory / "cases/03/planning", "cpu").scan_id
    assert cases.open_case(case_directory, "cpu").scan_id == expected


def test_unexpected_error_is_reported_by_type_alone(study_directory, tmp_path, monkeypatch):
    def raise_permission_error(*arguments):
        raise PermissionError(13, "Permission denied", "SECRET, Jane")

    monkeypatch.setattr(cases, "find_scan", raise_permission_error)
    tables = [f"planning = '{study_directory / 'SECRET-0'}'"] * 2
    with pytest.raises(InputError, match=r"(?s)Too few.*P02: .* \(PermissionError\)") as error:
        Study(write_study_file(tmp_path / "study.toml", tables), "cpu").run()
    assert "SECRET" not in str(error.value)


def test_dry_run_estimates_duration_and_writes_nothing(cli, study_directory):
    exit_code, output = cli("study", write_study_file(study_directory / "dry.toml"), "--dry-run")
    assert exit_code == 0 and "would take about" in output and "SECRET" not in output
    assert "P04 would be left out" in output and "P05 would be left out" in output
    assert not (study_directory / "dry-results").exists()


def test_scans_with_same_patient_id_are_one_person(tmp_path, tiny_scan, tiny_phases):
    for index, phase in enumerate(tiny_phases):
        description = f"{25 * index}%"
        dicom.write_volume(tmp_path / "repeat", phase.crop(*CROP_MM), SeriesDescription=description)
    tables = [f"planning = '{path}'" for path in (tiny_scan, "repeat")]
    with pytest.raises(InputError, match="one person"):
        Study(write_study_file(tmp_path / "study.toml", tables), "cpu").run()
