import numpy as np
import pytest
import SimpleITK as sitk
from support.cases import open_with_messages, set_imager

from TumorForecastLib import ImagerChoice, InputError
from TumorForecastLib.io.tables import write_csv
from TumorForecastLib.storage import results

TRUTH_COLUMNS = ("time_s", "x_mm", "y_mm", "z_mm")


def read_truth_rows(case):
    truth = results.read_truth(case.folder)
    return np.column_stack([truth.time_s, truth.positions_mm])


def test_frames_without_times_use_only_a_stated_rate(cli, case, tmp_path):
    counts = sitk.GetArrayFromImage(sitk.ReadImage(case.folder / "drr/view1.nrrd"))
    stack = tmp_path / "frames.nrrd"
    sitk.WriteImage(sitk.GetImageFromArray(counts[:3]), stack)
    arguments = ("forecast", case.folder.path, stack, "--out", tmp_path / "out.csv")
    code, text = cli(*arguments)
    assert code == 2 and "--frame-rate" in text
    assert cli(*arguments, "--frame-rate", 2.5)[0] == 0
    assert (tmp_path / "out.csv").read_text().splitlines()[-1].startswith("0.8")
    set_imager(case, ImagerChoice(frame_rate_hz=5))
    assert case.forecast(stack)[-1].time_s == pytest.approx(0.4)
    assert case.forecast(stack, frame_rate_hz=10)[-1].time_s == pytest.approx(0.2)


def test_truth_is_not_interpolated_across_a_gap(case, tmp_path):
    case, messages = open_with_messages(case)
    rows = read_truth_rows(case)
    is_in_gap = (rows[:, 0] > 10.1) & (rows[:, 0] < 21.9)
    write_csv(tmp_path / "truth.csv", TRUTH_COLUMNS, rows[~is_in_gap].tolist())
    metrics = case.score(case.forecast(), tmp_path / "truth.csv")
    # The gap holds 59 frames, and the 5 before it have a horizon inside it.
    assert metrics["frames"] == 135 - 64
    assert metrics["ade_in_plane_mm"] < 2
    assert any("64 frames are not scored" in message for message in messages)


@pytest.mark.parametrize(
    ("scale", "message"),
    [((1, 0.1, 0.1, 0.1), "Expected LPS millimetres"), ((10, 1, 1, 1), "gaps of over 0.55 s")],
)
def test_unusable_truth_is_refused_before_output_is_written(case, tmp_path, scale, message):
    write_csv(tmp_path / "truth.csv", TRUTH_COLUMNS, (read_truth_rows(case) * scale).tolist())
    with pytest.raises(InputError, match=message):
        case.forecast_lesions(out=tmp_path / "out.csv", truth=tmp_path / "truth.csv")
    assert not (tmp_path / "out.csv").exists()
