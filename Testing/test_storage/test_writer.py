"""Transactions and the history, with steps that write one small text file."""

import shutil
from pathlib import Path

import pytest
from support.cases import compute_fingerprints

from TumorForecastLib import InputError
from TumorForecastLib.core.progress import Progress
from TumorForecastLib.storage.case_directory import CaseDirectory
from TumorForecastLib.storage.history import list_history
from TumorForecastLib.storage.manifest import StepKey
from TumorForecastLib.storage.writer import CaseWriter, StepOutput

SUMMARIES = {
    "contour": {"phase": 0, "volume_ml": 1.0},
    "network": {"description": "A network."},
}


class TextCase:
    """A case in which each step stores its `value` setting as STEP.txt."""

    def __init__(self, path):
        self.directory = CaseDirectory(path)
        self.messages = []
        self.computed = []
        self.writer = CaseWriter(self.directory, Progress(self._collect_message))

    def _collect_message(self, event):
        self.messages.append(event.message)

    def run_step(self, key, value):
        step = StepKey.parse(key).step
        lesion = StepKey.parse(key).lesion

        def compute(directory):
            self.computed.append(value)
            (directory / f"{step}.txt").write_text(value)
            name = {"name": lesion} if step == "contour" and lesion else {}
            return StepOutput(SUMMARIES.get(step, {}) | name)

        self.writer.run_step(key, {"value": value}, compute)

    def restore_entry(self, entry_id):
        with self.writer.open_transaction() as transaction:
            transaction.restore_entry(entry_id)

    def read_values(self, pattern="*.txt"):
        return {path.read_text() for path in self.directory.path.glob(pattern)}

    def find_entry_id(self, value):
        paths = self.directory.path.glob("history/*/*.txt")
        return next(int(path.parent.name) for path in paths if path.read_text() == value)


INITIAL_VALUES = {"contour": "c1", "imager": "i1", "network": "n1", "evaluation": "e1"}


@pytest.fixture
def text_case(tmp_path):
    case = TextCase(tmp_path / "case")
    for step, value in INITIAL_VALUES.items():
        case.run_step(step, value)
    case.computed.clear()
    return case


def test_every_replaced_result_is_kept_and_announced(text_case):
    text_case.run_step("network", "n2")
    text_case.run_step("network", "n3")
    assert text_case.read_values("history/*/*.txt") == {"n1", "e1", "n2"}
    entries = list_history(text_case.directory)
    assert [(entry.id, entry.step) for entry in entries] == [
        (1, "network"),
        (2, "evaluation"),
        (3, "network"),
    ]
    assert "the network (ID 1), the evaluation (ID 2)" in text_case.messages[0]
    assert str(text_case.directory / "history") in text_case.messages[0]
    assert "--restore ID" in text_case.messages[0]


@pytest.mark.parametrize("step", ["contour", "imager", "network"])
def test_earlier_settings_restore_result_and_dependents(text_case, step):
    expected = text_case.directory.read_records()
    text_case.run_step(step, "other")
    text_case.run_step(step, INITIAL_VALUES[step])
    assert text_case.computed == ["other"]
    assert text_case.directory.read_records() == expected
    assert text_case.read_values() == set(INITIAL_VALUES.values())
    assert text_case.read_values("history/*/*.txt") == {"other"}


def test_result_is_not_restored_for_other_inputs(text_case):
    text_case.run_step("imager", "i2")
    text_case.run_step("network", "n1")
    assert text_case.computed == ["i2", "n1"]
    assert not text_case.directory.is_done("evaluation")


def test_earlier_contour_does_not_undo_a_later_imager_choice(text_case):
    text_case.run_step("contour", "c2")
    text_case.run_step("imager", "i2")
    text_case.run_step("contour", "c1")
    assert text_case.read_values() == {"c1"}
    assert text_case.directory.read_records()["imager"].settings == {"value": "i2"}


def test_restore_brings_back_inputs_and_dependents(text_case):
    for step, value in (("contour", "c2"), ("imager", "i2"), ("network", "n2")):
        text_case.run_step(step, value)
    text_case.restore_entry(text_case.find_entry_id("n1"))
    assert text_case.read_values() == set(INITIAL_VALUES.values())
    assert text_case.read_values("history/*/*.txt") == {"c2", "i2", "n2"}


@pytest.mark.parametrize(
    ("damaged_value", "message"), [("n1", "edited or damaged"), ("i1", "needs the imager")]
)
def test_restore_of_damaged_entry_changes_nothing(text_case, damaged_value, message):
    text_case.run_step("imager", "i2")
    entry_id = text_case.find_entry_id("n1")
    directory = text_case.directory / f"history/{text_case.find_entry_id(damaged_value)}"
    next(directory.glob("*.txt")).write_text("xx")
    expected = compute_fingerprints(text_case.directory.path)
    with pytest.raises(InputError, match=message):
        text_case.restore_entry(entry_id)
    with pytest.raises(InputError, match="no entry 99"):
        text_case.restore_entry(99)
    assert compute_fingerprints(text_case.directory.path) == expected


@pytest.mark.parametrize(("step", "value"), [("network", "n1"), ("report", "r1")])
def test_file_that_the_user_wrote_is_kept(text_case, step, value):
    (text_case.directory / f"{step}.txt").write_text("mine")
    text_case.run_step(step, value)
    assert text_case.read_values("history/*/*.txt") == {"mine"}
    assert f"{step}.txt was edited" in text_case.messages[0]
    assert text_case.directory.is_done("evaluation")


def test_clear_keeps_current_results_and_legacy_directory(text_case):
    (text_case.directory / "outdated").mkdir()
    (text_case.directory / "outdated/network.txt").write_text("n0")
    text_case.run_step("network", "n2")
    text_case.writer.clear_history()
    assert list_history(text_case.directory) == []
    assert text_case.read_values("**/*.txt") == {"c1", "i1", "n2", "n0"}


def test_input_error_reverts_committed_steps(text_case):
    expected = compute_fingerprints(text_case.directory.path)
    with pytest.raises(InputError, match="late"), text_case.writer.revert_on_input_error():
        for step in ("contour", "imager", "network", "report"):
            text_case.run_step(step, f"new {step}")
        raise InputError("late")
    assert compute_fingerprints(text_case.directory.path) == expected


@pytest.mark.parametrize("value", ["i1", "i3"], ids=["restored", "computed"])
def test_kill_at_any_rename_loses_nothing(text_case, tmp_path, monkeypatch, value):
    """Each copy is the disk as a kill before that rename would leave it."""
    text_case.run_step("imager", "i2")
    text_case.run_step("network", "n2")
    replace = Path.replace
    copies = []

    def copy_and_replace(source, target):
        copies.append(shutil.copytree(text_case.directory.path, tmp_path / f"kill{len(copies)}"))
        return replace(source, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", copy_and_replace)
        text_case.run_step("imager", value)
    assert len(copies) > 8
    for killed in map(TextCase, copies):
        killed.run_step("imager", value)
        assert killed.directory.read_records() == text_case.directory.read_records()
        for pattern in ("*.txt", "history/*/*.txt"):
            assert killed.read_values(pattern) == text_case.read_values(pattern)
        assert len(list_history(killed.directory)) == len(list_history(text_case.directory))


def test_modifying_read_settings_does_not_change_the_record(text_case):
    text_case.directory.read_settings("imager", dict)["value"] = "i2"
    text_case.run_step("imager", "i2")
    assert text_case.computed == ["i2"]


def test_records_are_keyed_by_lesion_and_fraction(text_case):
    keys = [
        StepKey("contour", lesion="GTV 2"),
        StepKey("network", lesion="GTV 2"),
        StepKey("forecast", fraction="fx1"),
        StepKey("forecast", "GTV 2", "fx1"),
    ]
    for key in keys:
        text_case.run_step(key, str(key))
    assert [list(text_case.directory.require_record(key).files) for key in keys] == [
        ["lesions/GTV 2/contour.txt"],
        ["lesions/GTV 2/network.txt"],
        ["fractions/fx1/forecast.txt"],
        ["lesions/GTV 2/fractions/fx1/forecast.txt"],
    ]
    text_case.run_step(keys[0], "other")
    assert [text_case.directory.is_done(key) for key in keys] == [True, False, True, True]
    text_case.run_step(keys[0], str(keys[0]))
    assert text_case.directory.is_done(keys[1])


def test_added_lesion_keeps_other_networks_if_the_imager_is_unchanged(text_case):
    text_case.run_step("lesions/B/contour", "b1")
    assert text_case.directory.get_status("imager").reason == "the GTV of lesion B changed"
    text_case.run_step("imager", "i1")
    assert text_case.read_values() == set(INITIAL_VALUES.values())
    assert text_case.computed == ["b1", "i1"]


def test_removed_lesion_is_archived_and_restored(text_case):
    for key, value in (("lesions/B/contour", "b1"), ("imager", "i2"), ("report", "r2")):
        text_case.run_step(key, value)
    with text_case.writer.open_transaction() as transaction:
        transaction.remove_lesion("B")
    assert not (text_case.directory / "lesions").exists()
    text_case.run_step("imager", "i1")
    assert all(map(text_case.directory.is_done, INITIAL_VALUES))
    assert text_case.read_values() == set(INITIAL_VALUES.values())

    text_case.restore_entry(text_case.find_entry_id("r2"))
    assert text_case.read_values() | text_case.read_values("lesions/B/*") == {
        "c1",
        "b1",
        "i2",
        "r2",
    }
    text_case.restore_entry(text_case.find_entry_id("e1"))
    assert text_case.directory.list_lesion_names() == ["GTV"]
    assert text_case.read_values() == set(INITIAL_VALUES.values())


def test_refused_command_reverts_the_list_of_lesions(text_case):
    text_case.run_step("lesions/B/contour", "b1")
    text_case.run_step("imager", "i2")
    expected = compute_fingerprints(text_case.directory.path)
    with pytest.raises(InputError), text_case.writer.revert_on_input_error():
        with text_case.writer.open_transaction() as transaction:
            text_case.run_step("lesions/C/contour", "new")
            transaction.remove_lesion("B")
        raise InputError("Refused.")
    assert compute_fingerprints(text_case.directory.path) == expected


@pytest.mark.parametrize("name", ["..", "a/b", "a\\b", " a"])
def test_lesion_name_must_be_one_directory_name(name):
    with pytest.raises(InputError, match="cannot name a lesion"):
        StepKey("contour", name)
