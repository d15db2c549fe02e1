import csv
import json
import socket
import subprocess
import sys

import numpy as np
import pytest
import SimpleITK as sitk
from support import TINY_GTV_ARGUMENTS
from support.linac_files import create_beam, write_plan

from TumorForecastLib import InputError
from TumorForecastLib.io.projections.recording import write_stack


def test_inspect_lists_single_ct_with_its_structures(cli, lung113):
    code, text = cli("inspect", lung113, "--json")
    inventory = json.loads(text)
    assert code == 0 and inventory["phases"][0]["label"] == "40%"
    assert {s["name"]: s["volume_ml"] for s in inventory["structures"]}[
        "Tumor_c40"
    ] == pytest.approx(67.6, abs=0.1)


def test_inspect_does_not_import_torch(tiny_scan):
    script = "import sys; from TumorForecastLib.cli import main; main(sys.argv[1:]); print('torch' in sys.modules)"
    output = subprocess.check_output(
        [sys.executable, "-c", script, "inspect", tiny_scan], text=True
    )
    assert "Gated, 75.0%" in output and output.endswith("False\n")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["run", "SCAN"], "--gtv-at"),
        (["run", "SCAN", "--gtv-at=-72,20,-24"], "--gtv-phase"),
        (["run", "SCAN", "--gtv-at=1,2", "--gtv-phase=0"], "three numbers"),
        (["run", "SCAN", "--gtv-at=-72,20,-24", "--gtv-phase=33"], "no phase 33"),
        (["run", "SCAN", "--gtv=nothing.nrrd", "--gtv-phase=0"], "no file"),
        (["run", "SCAN", *TINY_GTV_ARGUMENTS, "--imager=othogonal"], "Did you mean 'orthogonal'"),
        (["run", "SCAN", *TINY_GTV_ARGUMENTS, "--checkpoint=none.safetensors"], "no checkpoint"),
        (["run", "SCAN", *TINY_GTV_ARGUMENTS, "--frame-rate=nan"], "between 3 and 30"),
        (["run", "SCAN", *TINY_GTV_ARGUMENTS, "--device=cuda:99"], "no CUDA device"),
        (["run", "SCAN", *TINY_GTV_ARGUMENTS, "--plan=none.dcm"], "none.dcm"),
        (["model", "nowhere", *TINY_GTV_ARGUMENTS], "nowhere"),
    ],
)
def test_invalid_input_exits_2_and_creates_no_case(cli, tiny_scan, tmp_path, arguments, cause):
    code, text = cli(
        *[tiny_scan if argument == "SCAN" else argument for argument in arguments],
        "--out",
        tmp_path / "case",
    )
    assert code == 2 and cause in text.splitlines()[-1]
    assert not (tmp_path / "case").exists()


def test_run_applies_a_plan_to_a_new_case(cli, tiny_scan, tmp_path, monkeypatch):
    def stop_at_simulation(context, imager, settings):
        raise InputError(f"isocentre {list(imager.setup.isocentre_mm)}")

    monkeypatch.setattr("TumorForecastLib.case.simulate_drrs", stop_at_simulation)
    plan = write_plan(tmp_path / "plan.dcm", [create_beam((-70, 25, -15))])
    options = ("--imager=truebeam", "--plan", plan, "--out", tmp_path / "case")
    assert (
        "isocentre [-70.0, 25.0, -15.0]" in cli("run", tiny_scan, *TINY_GTV_ARGUMENTS, *options)[1]
    )


def test_directory_that_is_not_a_case_is_not_modified(cli, tiny_scan, tmp_path):
    (tmp_path / "midp.nrrd").write_text("mine")
    for arguments in (
        ["model", tiny_scan, *TINY_GTV_ARGUMENTS, "--out"],
        ["simulate"],
        ["history"],
    ):
        code, text = cli(*arguments, tmp_path)
        assert code == 2 and "is not a case" in text
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_recording_is_forecast_and_scored_offline(cli, case, tmp_path, monkeypatch):
    monkeypatch.setattr(socket, "socket", None)
    counts = sitk.GetArrayFromImage(sitk.ReadImage(case.folder / "drr/view1.nrrd"))
    write_stack(-np.log(counts), np.arange(150) / 5, np.ones(2), tmp_path / "integrals.mha")
    arguments = [
        "forecast",
        case.folder.path,
        tmp_path / "integrals.mha",
        "--out",
        tmp_path / "out.csv",
    ]
    assert "the tumour is lost" in cli(*arguments)[1]
    code, text = cli(*arguments, "--line-integrals", "--truth", case.folder / "drr/truth.csv")
    assert code == 0 and "Against the truth, over 135 frames" in text
    rows, expected_rows = (
        list(csv.reader(p.read_text().splitlines()))
        for p in (tmp_path / "out.csv", case.folder / "forecast.csv")
    )
    assert (
        rows[0][:6] == ["time_s", "horizon_s", "x_mm", "y_mm", "z_mm", "status"]
        and len(rows) == 901
    )
    assert np.array(rows[1:])[:, :5].astype(float) == pytest.approx(
        np.array(expected_rows[1:])[:, :5].astype(float), abs=0.3
    )


def test_gpu_out_of_memory_exits_2_with_remedy(cli, case, monkeypatch):
    import torch

    def raise_out_of_memory(*arguments):
        raise torch.cuda.OutOfMemoryError("CUDA out of memory")

    monkeypatch.setattr("TumorForecastLib.training.trainer.run_training", raise_out_of_memory)
    code, text = cli("train", case.folder.path)
    assert code == 2 and "--device cpu" in text
    assert case.folder.is_done("network")
