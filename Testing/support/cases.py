"""Functions that inspect and change a case in tests."""

from TumorForecastLib import Case
from TumorForecastLib.io.files import compute_fingerprint
from TumorForecastLib.steps.imager import resolve_imager_settings, store_imager
from TumorForecastLib.storage.manifest import STEPS


def get_states(case):
    """Return the state of each step that `run` runs."""
    steps = [step for step in STEPS if step != "angles"]
    return {step: case.folder.get_status(step, verify=True).state for step in steps}


def compute_fingerprints(directory):
    """Return the size and CRC-32 of every file under `directory`, by relative path."""
    paths = (path for path in directory.rglob("*") if path.is_file() and path.name != ".lock")
    return {path.relative_to(directory).as_posix(): compute_fingerprint(path) for path in paths}


def open_with_messages(case):
    """Return the case reopened with a listener, and the list that collects its messages."""
    messages = []
    return Case(case.folder.path, "cpu", listener=lambda e: messages.append(e.message)), messages


def set_imager(case, choice):
    """Change the case's imager without simulating a sequence, and return it."""
    return store_imager(case._context, resolve_imager_settings(case._context, choice))
