"""Identifiers that format 1 stores. Changing one breaks or retrains stored cases."""

import json
from dataclasses import asdict

import numpy as np
import pytest
from safetensors import safe_open
from support import ROOT, extract_archive

from TumorForecastLib import Evaluation, Gtv, ImagerChoice, Simulation, TraceFile, Training
from TumorForecastLib.evaluation.scenarios import create_sequence_rng
from TumorForecastLib.io.checkpoints import read_checkpoint_metadata
from TumorForecastLib.networks.compact import CompactNetwork
from TumorForecastLib.networks.trajvivit import TrajViViT


@pytest.fixture(scope="module")
def stored_case(tmp_path_factory):
    return (
        extract_archive(ROOT / "Testing/stored/format-1.tar.xz", tmp_path_factory.mktemp("v1"))
        / "case"
    )


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        (Training(), "network steps frames crop_mm resolution conditioned treatment_days"),
        (Evaluation(), "sequences trace detector"),
        (Simulation(), "frames breathing trace treatment_day detector"),
        (ImagerChoice(), "imager angle_deg isocentre_mm frame_rate_hz plan patient_position"),
        (TraceFile("trace.csv"), "path inhale column"),
        (Gtv("GTV"), "source point_mm phase name fallback_phase lesion_name"),
    ],
)
def test_settings_fields_are_cache_keys(settings, expected):
    assert list(asdict(settings)) == expected.split()


def test_new_case_has_every_stored_key(stored_case, finished_case):
    old, new = (
        json.loads((path / "case.json").read_bytes()) for path in (stored_case, finished_case)
    )
    assert old.keys() <= new.keys()
    for step, record in old["steps"].items():
        assert record.keys() <= new["steps"][step].keys()
        if step != "imager":  # the stored case has an imager file, and the new one a preset
            assert record["settings"].keys() <= new["steps"][step]["settings"].keys()
        assert record["summary"].keys() <= new["steps"][step]["summary"].keys()
    old_phase, new_phase = (item["steps"]["phases"]["summary"]["phases"][0] for item in (old, new))
    assert old_phase.keys() == new_phase.keys()


def test_checkpoint_keys_round_trip(stored_case):
    path = stored_case / "model.safetensors"
    with safe_open(path, "numpy") as file:
        assert set(file.keys()) == set(CompactNetwork().state_dict())
        assert read_checkpoint_metadata(path).to_metadata() == file.metadata()
    modules = {key.partition(".")[0] for key in TrajViViT().state_dict()}
    assert modules == {"patches", "positions", "transformer", "head"}


def test_scenario_name_seeds_the_random_stream():
    expected = np.random.default_rng([2, 0, 3566845942, 3]).random()
    assert create_sequence_rng("planning", 0, 3).random() == expected
