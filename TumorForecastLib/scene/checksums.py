"""Checksums of a case's results, by which the scene knows what it shows. Saved scenes store them."""

import json
import zlib

from TumorForecastLib.storage.case_directory import CaseDirectory
from TumorForecastLib.storage.manifest import STEPS


def compute_step_checksum(case: CaseDirectory, step: str) -> int | None:
    """Return a CRC-32 of the results of `step`, or None unless the first of them is done.

    It covers every lesion, except for the contour, of which the scene has only the selected one.
    """
    lesions = [case]
    if not STEPS[step].is_shared and step != "contour":
        lesions = list(case.split_by_lesion().values())
    if not (lesions and lesions[0].is_done(step)):
        return None
    names = case.list_lesion_names() if len(lesions) > 1 else []  # nodes and CSV files show them
    checksum = zlib.crc32("\n".join(names).encode())
    for lesion in lesions:
        if lesion.is_done(step):
            record = lesion.require_record(step, verify=False)
            checksum = zlib.crc32(json.dumps([record.files, record.summary]).encode(), checksum)
    return checksum


def list_source_checksums(case: CaseDirectory) -> list[int | None]:
    """List the checksums of the steps that a recording's forecasts depend on."""
    return [compute_step_checksum(case, step) for step in ("trajectory", "imager", "network")]
