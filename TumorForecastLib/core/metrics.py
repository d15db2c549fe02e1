"""The schema of `metrics.json`. Lists named `by_horizon` have one entry for each horizon."""

from typing import NotRequired, TypedDict

SECTOR_DEG = 20
"""The width of the bins of results by source angle."""


class MethodMetrics(TypedDict):
    """The errors of one method in one scenario."""

    ade_mm: float
    ade_ci95_mm: list[float] | None
    fde_mm: float
    ade_in_plane_mm: float
    ade_depth_mm: float
    p95_mm: float
    within_2mm_percent: float
    lost_percent: float
    lost_by_reason_percent: NotRequired[dict[str, float]]
    by_horizon_mm: list[float]
    in_plane_by_horizon_mm: list[float]
    depth_by_horizon_mm: list[float]
    within_2mm_by_horizon_percent: list[float]
    systematic_by_horizon_mm: list[list[float]]
    """The RMS over sequences of each sequence's mean error, (6, 3)."""
    random_by_horizon_mm: list[list[float]]
    """The SD of the error within a sequence, (6, 3)."""
    systematic_visible_by_horizon_mm: NotRequired[list[list[float]]]
    """As `systematic_by_horizon_mm`, after the component along `depth_axis` is projected out."""
    coverage_percent: NotRequired[float]
    region_radius_mm: NotRequired[float]


class RecordingMetrics(MethodMetrics):
    frames: int


class Excerpt(TypedDict):
    """Part of one sequence. Positions are (frames, 6, 3), relative to the MidP GTV."""

    time_s: list[float]
    truth_mm: list[list[list[float]]]
    network_mm: list[list[list[float]]]
    ade_in_plane_mm: NotRequired[float]


class AngleMetrics(TypedDict):
    """The 3D error of the present position in one sector of a rotation."""

    source_angle_deg: float
    """The sector's centre."""
    mean_mm: float | None
    p95_mm: float | None
    """Both are over the frames that are not lost, and None if there are none."""
    lost_percent: float


class ScenarioMetrics(TypedDict):
    sequences: int
    frames: int
    unseen_shift_mm: float
    gain_over_rival_ci95_mm: list[float] | None
    methods: dict[str, MethodMetrics]
    first: Excerpt
    worst: Excerpt
    by_angle: NotRequired[list[AngleMetrics]]


class StressResult(TypedDict):
    value: float
    ade_mm: float
    ade_in_plane_mm: float
    lost_percent: float


class CaseMetrics(TypedDict):
    network: str
    saw_this_scan: bool
    horizons_s: list[float]
    depth_axis: list[float]
    crops: list[list[int]]
    detector: str
    breathing: str
    seed: int
    scenarios: dict[str, ScenarioMetrics]
    stress: dict[str, list[StressResult]]
