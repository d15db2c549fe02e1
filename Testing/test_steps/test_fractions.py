"""`fraction`, `course` and `locate` on the finished case's own DRRs, whose truth is stored."""

import dataclasses
import json
import shutil

import msgspec
import numpy as np
import pytest
import SimpleITK as sitk
from support import dicom
from support.cases import compute_fingerprints

from TumorForecastLib import Case, InputError, Review, Training
from TumorForecastLib.evaluation.fractions.course import summarise_course
from TumorForecastLib.io.forecast_table import read_forecasts
from TumorForecastLib.io.projections.recording import write_stack
from TumorForecastLib.io.tables import write_csv
from TumorForecastLib.reporting.fraction_report import render_course_report
from TumorForecastLib.steps import demo_fraction
from TumorForecastLib.steps.phantom_truth import read_phantom_truths
from TumorForecastLib.steps.ptv import create_ptvs
from TumorForecastLib.storage import journal, results

NAME = "Fx 1"
FRAME_COUNT = 60
BEAM_START = 10
BLANK_FRAMES = slice(40, 45)
CLOCK_OFFSET_S = 1234.5
MARGIN_MM = (5, 20, 4)


def read_counts(case_directory):
    return sitk.GetArrayFromImage(sitk.ReadImage(case_directory / "drr/view1.nrrd"))


@pytest.fixture(scope="module")
def recorded(finished_case, tmp_path_factory):
    """A case with one fraction, whose input files have been deleted."""
    root = tmp_path_factory.mktemp("fraction")
    ignore = shutil.ignore_patterns("history")
    case = Case(shutil.copytree(finished_case, root / "case", ignore=ignore), "cpu")
    truth = results.read_truth(case.folder)
    counts = read_counts(case.folder)[:FRAME_COUNT]
    counts[BLANK_FRAMES] = 0
    time_s = truth.time_s[:FRAME_COUNT]
    inputs = root / "inputs"
    beam_states = (np.arange(FRAME_COUNT) >= BEAM_START).astype(int)
    write_csv(inputs / "times.csv", ("time_s", "beam_on"), zip(time_s, beam_states, strict=True))
    write_stack(counts, time_s, np.ones(2), inputs / "frames.nrrd")
    rows = np.column_stack([truth.time_s + CLOCK_OFFSET_S, truth.positions_mm])
    write_csv(inputs / "truth.csv", ("time_s", "x_mm", "y_mm", "z_mm"), rows)
    files = {name: inputs / f"{name}.csv" for name in ("times", "truth")}
    case.fraction(inputs / "frames.nrrd", NAME, Review(margin_mm=MARGIN_MM), **files)
    shutil.rmtree(inputs)
    return case


@pytest.fixture
def short_stack(finished_case, tmp_path):
    write_stack(read_counts(finished_case)[:2], np.arange(2) / 5, np.ones(2), tmp_path / "two.nrrd")
    return tmp_path / "two.nrrd"


def test_summary_matches_the_truth(recorded):
    (lesion,) = json.loads((recorded.folder / f"fractions/{NAME}/summary.json").read_text())[
        "lesions"
    ]
    true_mm = results.read_truth(recorded.folder).positions_mm[:FRAME_COUNT]
    true_mm = true_mm - results.read_centre_mm(recorded.folder)
    is_tracked = np.ones(FRAME_COUNT, bool)
    is_tracked[BLANK_FRAMES] = False
    tracked_mm = true_mm[is_tracked]
    assert lesion["baseline_shift_mm"][::2] == pytest.approx(tracked_mm.mean(0)[::2], abs=0.5)
    amplitude_mm = np.ptp(np.percentile(tracked_mm[:, 2], [5, 95]))
    assert lesion["amplitude_mm"][2] == pytest.approx(amplitude_mm, abs=0.5)
    is_covered = is_tracked & (np.linalg.norm(true_mm / MARGIN_MM, axis=1) <= 1)
    expected_percent = 100 * is_covered[BEAM_START:].mean()
    assert 20 < expected_percent < 80
    assert lesion["coverage"]["inside_percent"] == pytest.approx(expected_percent, abs=4.1)
    assert (lesion["coverage"]["lost_percent"], lesion["coverage"]["margin_mm"]) == (10, None)
    assert lesion["lost_s_by_reason"] == {"invalid_pixels": 1.0}
    assert abs(lesion["unobserved_axis"][1]) > 0.99
    commissioning = lesion["commissioning"]
    assert commissioning["clock_offset_s"] == pytest.approx(CLOCK_OFFSET_S, abs=0.03)
    assert commissioning["p95_mm"][2] < 1 and not commissioning["passed"]


def test_record_plays_without_its_inputs(recorded):
    (fraction,) = recorded.list_fractions()
    playback = fraction.read_playback()
    assert len(read_forecasts(fraction.forecast_path)) == len(playback.frames) == FRAME_COUNT
    assert np.isnan(playback.positions_mm[BLANK_FRAMES]).all()
    assert np.corrcoef(playback.frames[20].ravel(), playback.drrs[20].ravel())[0, 1] > 0.95
    centre_mm = fraction.summary.lesions[0].planned_centre_mm
    assert playback.get_view(20).project(centre_mm) == pytest.approx((31.5, 31.5), abs=1)
    for mask in (fraction.read_gtv(), fraction.read_ptv()):
        assert mask.get_points_mm().mean(0) == pytest.approx(centre_mm, abs=1)
    report = fraction.report_path.read_text(encoding="utf-8")
    assert "The margin did not hold." in report and "Commissioning: FAIL." in report


def test_record_survives_retraining_and_clearing(recorded, tmp_path):
    case = Case(shutil.copytree(recorded.folder.path, tmp_path / "case"), "cpu")
    expected = compute_fingerprints(case.folder / "fractions")
    case.train(Training(steps=0))
    case.clear_history()
    assert compute_fingerprints(case.folder / "fractions") == expected
    assert [item.name for item in case.list_fractions()] == [NAME]


@pytest.mark.parametrize("name", [NAME, NAME.upper(), "", "../x", "a/b", "aux", "x.", "x" * 49, 3])
def test_used_or_invalid_name_is_refused(recorded, name):
    expected = compute_fingerprints(recorded.folder / "fractions")
    with pytest.raises(InputError, match="name"):
        recorded.fraction(recorded.folder / "drr/view1.nrrd", name)
    assert compute_fingerprints(recorded.folder / "fractions") == expected


def test_commit_that_is_killed_is_completed_later(case, short_stack, monkeypatch):
    move_file = journal._move_file

    def move_until_summary(source, target):
        if target.name == "summary.json":
            raise KeyboardInterrupt
        move_file(source, target)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(journal, "_move_file", move_until_summary)
        case.fraction(short_stack, "killed")
    (fraction,) = Case(case.folder.path, "cpu").list_fractions()
    assert (fraction.summary.frame_count, fraction.summary.beam_record) == (2, "unrecorded")
    assert fraction.report_path.is_file()


def test_demo_fraction_is_recorded_once(case, monkeypatch):
    monkeypatch.setattr(demo_fraction, "_DURATION_S", 6)
    for _ in range(2):
        demo_fraction.record_demo_fraction(case._context)
    (fraction,) = case.list_fractions()
    assert (fraction.name, fraction.summary.beam_on_s) == ("demo", 1)
    assert fraction.summary.lesions[0].baseline_shift_mm[0] == pytest.approx(1, abs=0.5)
    assert (case.folder / "course.html").is_file()


def test_ptv_is_the_structure_that_contains_the_lesion(case, tmp_path):
    x, y, z = results.read_centre_mm(case.folder)
    heights_mm = [item for item in case.get_midp().grid.get_axis_mm(2) if abs(item - z) < 30]
    path = tmp_path / "rs.dcm"
    dicom.write_rtstruct(
        path,
        {
            name: [dicom.create_circle(x, y + shift_mm, item, 20) for item in heights_mm]
            for name, shift_mm in (("PTV", 0), ("Other", -60))
        },
    )
    (ptv,) = create_ptvs(case._context, Review(path, ["Other", "PTV"]))
    assert ptv.description.startswith("Structure 'PTV'")
    assert ptv.contains_gtv(np.outer([0, 2, 12], (1, 0, 0))).tolist() == [True, True, False]
    for name, message in [("Other", "0 of the PTVs contain"), ((), "as `Review.ptv_name`")]:
        with pytest.raises(InputError, match=message):
            create_ptvs(case._context, Review(path, name))


def test_truth_is_a_position_or_a_displacement(true_lesion, tmp_path):
    time_s = np.arange(100) / 5
    superior_mm = 8 * np.sin(time_s)
    zeros = np.zeros_like(time_s)
    np.savetxt(
        tmp_path / "robot.txt", np.column_stack([time_s, zeros + 1, superior_mm, *[zeros] * 4])
    )
    other = dataclasses.replace(true_lesion, centroid_mm=true_lesion.centroid_mm + 30)
    for truth in read_phantom_truths([true_lesion, other], tmp_path / "robot.txt"):
        assert truth.is_relative
        assert truth.offsets_mm == pytest.approx(np.column_stack([zeros + 1, zeros, superior_mm]))
    path = tmp_path / "path.csv"
    rows = np.column_stack([time_s, other.centroid_mm + np.outer(superior_mm, (0, 0, 1))])
    write_csv(path, ("time_s", "x_mm", "y_mm", "z_mm"), rows)
    first, second = read_phantom_truths([true_lesion, other], path)
    assert first is None and second.offsets_mm[:, 2] == pytest.approx(superior_mm, abs=1e-3)
    write_csv(path, ("time_s", "x_mm", "y_mm", "z_mm"), rows + 200)
    with pytest.raises(InputError, match="Expected LPS millimetres"):
        read_phantom_truths([true_lesion], path)


def test_course_has_errors_trends_and_tolerance(recorded):
    template = recorded.list_fractions()[0].summary
    replace = msgspec.structs.replace
    values = [((1, 0, 1), 1.0), ((1, 0, 3), 0.95), (None, None), ((1, 0, 7), 0.85)]
    fractions = [
        replace(
            template,
            name=f"F{index}",
            lesions=[
                replace(
                    template.lesions[0],
                    name=f"<b>{index}",
                    beam_on_shift_mm=shift_mm,
                    size_ratio=size,
                )
            ],
        )
        for index, (shift_mm, size) in enumerate(values)
    ]
    course = summarise_course(fractions, 3.5)
    (lesion,) = course.lesions
    assert lesion.systematic_error_mm == pytest.approx((1, 0, 11 / 3), abs=1e-3)
    assert lesion.random_error_mm == pytest.approx((0, 0, (28 / 3) ** 0.5), abs=1e-3)
    assert (lesion.shift_trend_mm, lesion.size_trend) == ((0, 0, 2), -0.05)
    report = render_course_report(course, fractions)
    assert "1 of 4 fractions past the tolerance of 3.5 mm: F3." in report
    assert "The shift is unknown in: F2." in report


def test_course_command_keeps_its_tolerance(recorded, cli):
    code, text = cli("course", recorded.folder.path, "--tolerance", 0.1)
    assert code == 0 and f"past the tolerance of 0.1 mm: {NAME}." in text
    assert recorded.course().tolerance_mm == 0.1
    assert 'href="fractions/Fx%201/report.html"' in (recorded.folder / "course.html").read_text()


def test_locate_command_gives_the_shift(finished_case, cli, tmp_path):
    directory = Case(finished_case).folder
    true_mm = results.read_truth(directory).positions_mm
    index = int(true_mm[:FRAME_COUNT, 2].argmin())
    sitk.WriteImage(sitk.GetImageFromArray(read_counts(directory)[index]), tmp_path / "ap.nrrd")
    code, text = cli("locate", finished_case, tmp_path / "ap.nrrd", "--json")
    (lesion,) = json.JSONDecoder().raw_decode(text)[0]["lesions"]
    expected_mm = true_mm[index] - results.read_centre_mm(directory)
    assert (code, lesion["status"]) == (0, "ok") and abs(lesion["unobserved_axis"][1]) > 0.99
    assert lesion["shift_mm"][::2] == pytest.approx(expected_mm[::2], abs=0.5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--margin", "5,5"), "--margin has 2 values"),
        (("--margin", "nan"), "--margin is nan"),
        (("--margin", "5", "--ptv", "PTV"), "either as --ptv or as --margin"),
        (("--ptv", "PTV"), "RTSTRUCT or SEG file as --ptv."),
    ],
)
def test_invalid_ptv_is_refused(recorded, short_stack, cli, options, message):
    code, text = cli("fraction", recorded.folder.path, short_stack, "--name", "new", *options)
    assert code == 2 and message in text
    assert not (recorded.folder / "fractions/new").exists()
