"""A case's evaluation settings, as the keywords of `Logic.evaluate`."""

from collections.abc import Mapping
from pathlib import Path

from TumorForecastLib.io.files import compute_fingerprint
from TumorForecastLib.storage.case_directory import CaseDirectory


def read_evaluation_options(case: CaseDirectory) -> dict[str, object]:
    """Return the keywords of the stored evaluation, or none if there is no evaluation.

    A case does not store the paths of a second 4DCT or of a checkpoint, so those are omitted.
    """
    record = case.read_records().get(str(case.get_key("evaluation")))
    if record is None:
        return {}
    trace = record.settings["trace"] or {}
    return {
        "sequences": record.settings["sequences"],
        "detector": record.settings["detector"],
        "seed": record.settings["seed"],
        "trace": trace.get("path"),
        "trace_inhale": trace.get("inhale"),
        "trace_column": trace.get("column"),
    }


def is_evaluation_current(case: CaseDirectory, options: Mapping[str, object]) -> bool:
    """Return whether the stored evaluation is done and is known to agree with `options`."""
    if not case.is_done("evaluation"):
        return False
    settings = case.require_record("evaluation", verify=False).settings
    stored_options = read_evaluation_options(case) | {"treatment": settings["treatment"]}
    if any(
        value != stored_options.get(name) for name, value in options.items() if name != "device"
    ):
        return False
    trace_path = Path(str(options.get("trace") or ""))
    return not trace_path.is_file() or compute_fingerprint(trace_path) == settings["contents"]
