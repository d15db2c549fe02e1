"""Translation of Python parameter names in messages to the names of each interface.

Library messages put a parameter in backticks, as a Python caller writes it: `Gtv.phase`.
"""

import re

from TumorForecastLib.core.planning import PLANNING_OPTIONS

_OPTIONS = {
    "Scan.phase_order": "phase_order",
    "Scan.series_set": "set",
    "Scan.breath_hold": "breath_hold",
    "Gtv.source": "gtv",
    "Gtv.point_mm": "gtv_at",
    "Gtv.phase": "gtv_phase",
    "Gtv.name": "gtv_name",
    "Gtv.lesion_name": "lesion_name",
    "new_name": "lesion_name",
    "select_lesion": "lesion",
    "TraceFile.path": "trace",
    "TraceFile.inhale": "trace_inhale",
    "TraceFile.column": "trace_column",
    "ImagerChoice.imager": "imager",
    "ImagerChoice.angle_deg": "angle",
    "ImagerChoice.isocentre_mm": "isocentre",
    "ImagerChoice.frame_rate_hz": "frame_rate",
    "ImagerChoice.plan": "plan",
    "ImagerChoice.patient_position": "patient_position",
    "Simulation.frames": "frames",
    "Evaluation.sequences": "sequences",
    "Training.network": "network",
    "Training.steps": "steps",
    "Training.frames": "training_frames",
    "Training.crop_mm": "crop",
    "Training.resolution": "resolution",
    "Review.ptv": "ptv",
    "Review.ptv_name": "ptv_name",
    "Review.margin_mm": "margin",
    "Review.planned_period_s": "planned_period",
    "Review.truth_tolerance_mm": "truth_tolerance",
    "tolerance_mm": "tolerance",
    "latency_s": "latency",
    **{f"Planning.{name}": option for name, option in PLANNING_OPTIONS.items()},
    "frame_rate_hz": "frame_rate",
    **{
        name: name
        for name in (
            "checkpoint",
            "device",
            "geometry",
            "host",
            "line_integrals",
            "name",
            "out",
            "port",
            "preview",
            "record",
            "reference",
            "seed",
            "times",
            "treatment",
            "treatment_gtv",
            "truth",
        )
    },
}
_PARAMETER = re.compile("`({})`".format("|".join(map(re.escape, _OPTIONS))))


def to_flags(message: str) -> str:
    """Name parameters as the command line does: --gtv-phase."""
    return _PARAMETER.sub(lambda match: "--" + _OPTIONS[match[1]].replace("_", "-"), message)


def to_keywords(message: str) -> str:
    """Name parameters as Slicer's console does: `gtv_phase`."""
    return _PARAMETER.sub(lambda match: f"`{_OPTIONS[match[1]]}`", message)
