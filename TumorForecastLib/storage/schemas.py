"""Schemas of the settings and summaries that are read back from `case.json`.

Field names are stored keys. The settings of the other steps are only compared for equality.
"""

from typing import NotRequired, TypedDict

from TumorForecastLib.geometry.imager import ArcJson, ImagerJson


class PhasesSettings(TypedDict):
    paths: list[str]
    phase_order: list[str | int]
    set: int | None
    files: str
    """A checksum of the path, size and modification time of every input file."""
    first_file: str
    structure_sets: list[str]
    structures: list[str]
    other_series: list[tuple[str, str]]
    """The UID of each series that is not a phase, and why it was skipped."""


class PhaseJson(TypedDict):
    label: str
    percent: float
    time_share: float
    series_uid: str
    frame_of_reference_uid: str


class PhasesSummary(TypedDict):
    phases: list[PhaseJson]
    scan_id: str
    size: list[int]
    spacing_mm: list[float]
    lung_air_ml: list[float]
    instance_uids: NotRequired[list[list[str]]]
    """The SOPInstanceUIDs of each phase."""


class ContourSummary(TypedDict):
    phase: int | None
    """The index of the phase that the GTV was drawn on, or None for the MidP."""
    volume_ml: float
    name: NotRequired[str]
    index: NotRequired[int]
    """The lesion's position among the case's lesions."""


class RegistrationSummary(TypedDict):
    checks: list[dict[str, float]]
    """The quality figures of each phase, by name."""


class TrajectorySummary(TypedDict):
    measured_mm: list[list[float]]
    path_error_mm: list[float]
    correlation: list[float]
    centre_mm: list[float]
    amplitude_mm: list[float]
    gtv_ml: float
    levels: list[float]


class ImagerSettings(TypedDict):
    """Either `preset` or `file`, and only those other values that the user has stated."""

    preset: NotRequired[str]
    file: NotRequired[ImagerJson]
    angle_deg: NotRequired[float]
    isocentre_mm: NotRequired[list[float]]
    frame_rate_hz: NotRequired[float]
    patient_position: NotRequired[str]
    couch_angle_deg: NotRequired[float]
    arcs: NotRequired[list[ArcJson]]


class DrrSummary(TypedDict):
    frames: int


class NetworkSummary(TypedDict):
    description: str


INFORMATIVE_SUMMARY_KEYS = ("lung_air_ml", "instance_uids", "name", "index")
"""Summary fields that can change without outdating later steps."""
SETTINGS_SCHEMAS: dict[str, type] = {"phases": PhasesSettings, "imager": ImagerSettings}
SUMMARY_SCHEMAS: dict[str, type] = {
    "phases": PhasesSummary,
    "contour": ContourSummary,
    "registration": RegistrationSummary,
    "trajectory": TrajectorySummary,
    "drr": DrrSummary,
    "network": NetworkSummary,
}
