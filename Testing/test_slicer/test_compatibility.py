"""The identifiers that saved scenes store, and the names that the manual shows."""

import inspect
import json
import re
import shutil
import sys
import zlib

import pytest
from support import ROOT, TINY_GTV, extract_archive
from support.desktop import application

from TumorForecastLib.geometry.coordinates import convert_lps_ras

ARCHIVES = sorted((ROOT / "Testing/stored").glob("format-*.tar.xz"))
STORED_FIELD_NAMES = {
    "phases": "folder",
    "contour": "file gtv_name",
    "trajectory": "dicom",
    "drr": "preset breathing angle isocentre file frame_rate frames treatment_day detector trace "
    "trace_inhale trace_column",
    "network": "start file network steps crop resolution device seed cases",
    "forecast": "line_integrals times truth sequences latency treatment "
    "treatment_gtv treatment_gtv_phase",
}
CONSOLE_PARAMETERS = {
    "inspect": "source",
    "load_4dct": "source folder",
    "load_demo": "folder",
    "open_case": "folder",
    "start_contour": "phase",
    "grow_gtv": "point_ras phase",
    "set_gtv": "segmentation segment_id phase",
    "use_structure": "name_or_file",
    "train_shared": "other_cases out",
    "other_cases": "folder",
    "load_checkpoint": "checkpoint",
    "replay": "frames truth times line_integrals",
    "report": "latency",
    "export_dicom": "folder",
    "export_csv": "path",
    "run_command": "arguments",
} | dict.fromkeys(
    (
        *("apply_contour", "build_model", "rank_angles", "simulate", "train", "forecast"),
        *("evaluate", "metrics", "use_layout", "sync", "cancel", "abandon"),
    ),
    "",
)


@pytest.fixture(params=ARCHIVES, ids=lambda path: path.name)
def stored_directory(request, slicer, tmp_path):
    """An unpacked archive, whose scene is loaded. The archives are never regenerated."""
    directory = extract_archive(request.param, tmp_path)
    assert slicer.mrmlScene.ReadFromMRB(str(directory / "scene.mrb"), True)
    return directory


def test_stored_scene_keeps_its_nodes_roles_and_frame(logic, stored_directory):
    assert not logic.case.exists, "the scene's own case has moved"
    stored_roles = set(logic.nodes.list_roles())
    midp = logic.nodes["registration/midp"]
    logic.open_case(stored_directory / "case")
    assert logic.nodes["registration/midp"] is midp
    assert not logic.display.draft.is_edited
    assert (logic.player.frame, logic.player.forecast.status) == (17, "ok")
    logic.display.clear_nodes()
    logic.sync()
    assert set(logic.nodes.list_roles()) == stored_roles


def test_format_1_replay_of_latest_csv_still_plays(logic, case):
    logic.open_case(case.folder.path)
    latest_path = case.folder / "recordings/latest.csv"
    latest_path.parent.mkdir()
    shutil.copy(case.folder / "forecast.csv", latest_path)
    checksum_steps = ("trajectory", "imager", "network")
    records = case.folder.read_records()
    logic.nodes.set_parameter(
        "recording",
        {
            "out": str(latest_path),
            "truth": None,
            "times": None,
            "line_integrals": False,
            "frames": [str(case.folder / "drr/view1.nrrd")],
            "basis": [
                zlib.crc32(json.dumps([records[step].files, records[step].summary]).encode())
                for step in checksum_steps
            ],
        },
    )
    logic.sync()
    assert logic.display.replay.out == str(latest_path)
    assert logic.player.track.truth is None and len(logic.player.track.forecasts) == 150


def test_panel_has_every_stored_field(panel):
    panel.save_field_values()
    values = panel.logic.nodes.get_parameter("fields")
    for step, names in STORED_FIELD_NAMES.items():
        assert set(names.split()) <= values[step].keys()


def test_stored_view_fields_become_the_list_of_paths(panel):
    panel.forecast.restore_values({"view0": "ap.nrrd", "view1": "lat.nrrd", "view2": None})
    assert panel.forecast.fields["paths"].get_value() == ["ap.nrrd", "lat.nrrd"]


def test_console_methods_keep_their_parameters(logic):
    for method, names in CONSOLE_PARAMETERS.items():
        parameters = list(inspect.signature(getattr(logic, method)).parameters)
        assert parameters[: len(names.split())] == names.split(), method
    assert (logic.case, logic.player, logic.asynchronous) == (None, None, False)


def test_console_example_of_the_manual_runs(slicer, tiny_scan, tmp_path, monkeypatch):
    manual = (ROOT / "docs/slicer.md").read_text(encoding="utf-8")
    code = re.search(r"```python\n(.*?)```", manual, re.DOTALL)[1]
    point_ras = tuple(convert_lps_ras(TINY_GTV.point_mm).tolist())
    code = code.replace("(86, -80, -9)", str(point_ras)).replace("train()", "train(steps=0)")
    code = code.replace("simulate(", "simulate(frames=61, ")
    shutil.copytree(tiny_scan, tmp_path / "export")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "TumorForecast", application.load_module())
    namespace = {}
    exec(code, namespace)
    logic = namespace["logic"]
    assert isinstance(logic, namespace["TumorForecastLogic"])
    assert (logic.player.frame, logic.player.horizon) == (60, 5)
    assert logic.player.forecast.positions_mm[0] == pytest.approx(TINY_GTV.point_mm, abs=20)
    assert logic.nodes["player/frame1"] is not None
