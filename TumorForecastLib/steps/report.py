"""The step that writes the planning report and `margins.json`."""

import platform
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import torch

from TumorForecastLib import __version__
from TumorForecastLib.core.errors import require_range, require_type
from TumorForecastLib.core.forecast import HORIZONS_S
from TumorForecastLib.core.planning import Planning
from TumorForecastLib.io.dicom.export import read_scan_date
from TumorForecastLib.io.files import compute_checksum, write_json
from TumorForecastLib.io.stopping_power import GENERIC_TABLE, read_stopping_power
from TumorForecastLib.steps.angles import read_angle_profile
from TumorForecastLib.steps.context import StepContext
from TumorForecastLib.steps.imager import read_preset_isocentre_mm
from TumorForecastLib.steps.margins import compute_margins
from TumorForecastLib.steps.protons import compute_proton_angles
from TumorForecastLib.storage import results
from TumorForecastLib.storage.planning import MARGINS, read_case_setup, read_planning
from TumorForecastLib.storage.writer import StepOutput

_REVISION = 3
"""Part of the step's settings. Raise it when a stored report should be rendered again."""


def resolve_report_settings(
    context: StepContext, latency_s: float | None, planning: Planning | None
) -> tuple[float, Planning]:
    """Validate the settings, and take the case's stored ones for those that are None.

    A stopping-power file is replaced by its rows, so that the case does not depend on it.
    """
    stored_latency_s, stored = read_planning(context.directory)
    latency_s = stored_latency_s if latency_s is None else latency_s
    planning = stored if planning is None else planning
    require_range(latency_s, 0, HORIZONS_S[-1], "`latency_s`")
    require_type(planning, Planning, "`planning`")
    rows = read_stopping_power(planning.stopping_power)
    stopping_power = None if np.array_equal(rows, GENERIC_TABLE) else rows.tolist()
    return float(latency_s), replace(planning, stopping_power=stopping_power)


def write_report(context: StepContext, latency_s: float | None, planning: Planning | None) -> Path:
    latency_s, planning = resolve_report_settings(context, latency_s, planning)
    contexts = context.split_by_lesion()
    profiles = {name: read_angle_profile(item) for name, item in contexts.items()}

    def compute(directory: Path) -> StepOutput:
        # matplotlib is slow to import, and no other step needs it.
        from TumorForecastLib.reporting.planning_report import LesionResults, render_report

        margins = compute_margins(context, latency_s, planning)
        write_json(directory / MARGINS, asdict(margins))
        lesions = [
            LesionResults(
                item.directory,
                item.model,
                item.lesion,
                lesion_margins,
                profiles[name],
                compute_proton_angles(item, planning.stopping_power),
            )
            for (name, item), lesion_margins in zip(contexts.items(), margins.lesions, strict=True)
        ]
        page = render_report(lesions, _collect_facts(context), latency_s, planning)
        (directory / results.REPORT).write_text(page, encoding="utf-8")
        return StepOutput()

    settings = asdict(planning) | {
        "latency_s": latency_s,
        "revision": _REVISION,
        "scan_id": context.scan_id,
        "angles": compute_checksum(list(profiles.values())),
    }
    context.run_step("report", settings, compute)
    return context.directory / results.REPORT


def _collect_facts(context: StepContext) -> dict[str, str]:
    """Return what identifies the report's inputs, by title."""
    case = context.directory
    first_file = Path(case.require_record("phases", verify=False).settings["first_file"])
    scan_date = read_scan_date(first_file, {phase.series_uid for phase in case.read_phases()})
    imager = results.read_case_imager(case)
    setup = read_case_setup(case)
    isocentre_mm = setup.isocentre_mm or read_preset_isocentre_mm(context)
    isocentre = "not stated in the imager file"
    if isocentre_mm is not None:
        coordinates = ", ".join(f"{value:.1f}" for value in isocentre_mm)
        isocentre = f"LPS ({coordinates}) mm, {setup.patient_position}"
    views = ", ".join(view.name for view in imager.views)
    preset = case.require_record("imager", verify=False).settings.get("preset", "from a file")
    motion = "rotating" if imager.is_rotating else "fixed"
    return {
        "Structure": "; ".join(map(_describe_structure, context.split_by_lesion().values())),
        "Scan": context.scan_id,
        "Scan date": "not available" if scan_date is None else scan_date.isoformat(),
        "Isocentre": isocentre,
        "Imager": f"{preset}: {views}, {motion}, {imager.frame_rate_hz:g} Hz",
        "Versions": f"TumorForecast {__version__}, Python {platform.python_version()}, "
        f"PyTorch {torch.__version__}",
    }


def _describe_structure(context: StepContext) -> str:
    case = context.directory
    record = case.require_record("contour", verify=False)
    phase_index = record.summary["phase"]
    image = "the MidP" if phase_index is None else f"phase {case.read_phases()[phase_index].label}"
    if context.model.cycle.is_breath_hold:
        image = "the breath-hold CT"
    origin = "drawn" if record.settings.get("point_mm") is None else "grown from a point"
    return f"{context.lesion.name}, {origin} on {image}"
