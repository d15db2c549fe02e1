"""Readers of the stored planning settings, patient setup and margins."""

from dataclasses import fields
from typing import NamedTuple

import msgspec

from TumorForecastLib.core.margins import CaseMargins
from TumorForecastLib.core.planning import Planning
from TumorForecastLib.core.settings import DEFAULT_LATENCY_S
from TumorForecastLib.storage.case_directory import CaseDirectory

MARGINS = "margins.json"
ANGLES = "angles.json"


class CaseSetup(NamedTuple):
    isocentre_mm: list[float] | None
    """None if it is a preset's default, or if the imager has only matrices."""
    patient_position: str


def read_case_setup(case: CaseDirectory) -> CaseSetup:
    """Return what the user, an RT Plan or an imager file stated of the patient's setup."""
    settings = case.read_settings("imager", dict) or {}
    stated = settings.get("file", {}) | settings
    return CaseSetup(stated.get("isocentre_mm"), stated.get("patient_position", "HFS"))


def read_planning(case: CaseDirectory) -> tuple[float, Planning]:
    """Return the latency in s and the settings of the last report, or the defaults."""
    stored = case.read_settings("report", dict) or {}
    values = {field.name: stored[field.name] for field in fields(Planning) if field.name in stored}
    scan = case.read_records().get("phases")
    if scan is None or stored.get("scan_id") != scan.summary["scan_id"]:
        values.pop("label", None)  # It may name the patient of a scan that was replaced.
    return stored.get("latency_s", DEFAULT_LATENCY_S), Planning(**values)


def read_margins(case: CaseDirectory) -> CaseMargins | None:
    """Return the margins of the current report. None if there is none, or it predates the file."""
    if case.get_status("report", verify=True).state != "done":
        return None
    if MARGINS not in case.require_record("report", verify=False).files:
        return None
    return msgspec.json.decode((case / MARGINS).read_bytes(), type=CaseMargins)
