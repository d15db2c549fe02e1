"""The settings and the summaries of delivered fractions. Field names are stored keys.

Vectors are LPS: left, posterior and superior. A value is None if it cannot be measured.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from pathlib import Path
from types import NoneType
from typing import Literal

from msgspec import Struct

from TumorForecastLib.core.errors import InputError, require_range, require_type
from TumorForecastLib.core.parameters import PATH_TYPES, to_list
from TumorForecastLib.core.volume import Array

DEFAULT_MARGIN_MM = 5.0
DEFAULT_COURSE_TOLERANCE_MM = 3.0
COVERAGE_GOAL_PERCENT = 95.0
MAX_LOST_PERCENT = 100 - COVERAGE_GOAL_PERCENT
TRACKING_ERROR_MM = 1.0
NO_FRAME = "no_frame"
"""The reason for lost beam-on time in which frames are missing."""

type Vector = tuple[float, float, float]
type BeamRecord = Literal["recorded", "unrecorded", "off"]
"""Unless the beam is "recorded" as on in some frame, all imaged time counts as beam-on."""


def to_vector(values: Array | Sequence[float]) -> Vector:
    x, y, z = (round(float(value), 3) + 0.0 for value in values)
    return x, y, z


@dataclass(frozen=True)
class Review:
    """What a fraction is compared with. The default PTV is the ITV plus `DEFAULT_MARGIN_MM`."""

    ptv: str | Path | Sequence[str | Path] = ()
    """Masks, RTSTRUCT or SEG files, or names of structures in the planning scan's directory."""
    ptv_name: str | Sequence[str] = ()
    """The structures or segments, in a file that holds several."""
    margin_mm: float | Sequence[float] | None = None
    """Makes the PTV from the GTV at its planned position: one value, or LR, AP and SI."""
    planned_period_s: float | None = None
    """The breathing period in the 4DCT, which its images do not record."""
    truth_tolerance_mm: Sequence[float] = (1.0, 1.0, 2.0)
    """The limits on each axis of the error's mean, SD and 95th percentile, against a truth."""

    def __post_init__(self) -> None:
        def set_field(name: str, values: Sequence[object]) -> None:
            object.__setattr__(self, name, tuple(values))

        set_field("ptv", to_list(self.ptv, PATH_TYPES, "`Review.ptv`"))
        set_field("ptv_name", to_list(self.ptv_name, str, "`Review.ptv_name`"))
        if self.ptv_name and not self.ptv:
            raise InputError("`Review.ptv_name` needs the structure's file as `Review.ptv`.")
        if self.margin_mm is not None:
            if self.ptv:
                raise InputError("Give the PTV either as `Review.ptv` or as `Review.margin_mm`.")
            margins_mm = to_list(self.margin_mm, Real, "`Review.margin_mm`")
            margins_mm *= 3 if len(margins_mm) == 1 else 1
            set_field("margin_mm", _to_lengths_mm(margins_mm, "`Review.margin_mm`", "LR, AP, SI"))
        require_type(self.planned_period_s, (float, NoneType), "`Review.planned_period_s`")
        if self.planned_period_s is not None:
            require_range(self.planned_period_s, 1, 30, "`Review.planned_period_s`")
        subject = "`Review.truth_tolerance_mm`"
        tolerances_mm = to_list(self.truth_tolerance_mm, Real, subject)
        set_field("truth_tolerance_mm", _to_lengths_mm(tolerances_mm, subject, "mean, SD, P95"))


def _to_lengths_mm(values: list[float], subject: str, meaning: str) -> Vector:
    if len(values) != 3:
        raise InputError(f"{subject} has {len(values)} values. Expected three: {meaning}.")
    for value in values:
        require_range(value, 0.01, 50, subject)
    return to_vector(values)


class Coverage(Struct, frozen=True):
    """The three percentages are of the beam-on time, and add up to 100."""

    inside_percent: float
    outside_percent: float
    lost_percent: float
    margin_mm: Vector | None
    """About the GTV at its planned position, for 95 % of the time. None if over 5 % is lost."""
    uniform_margin_mm: float | None
    """As `margin_mm`, but equal on all axes."""
    tracked_margin_mm: Vector | None
    """As `margin_mm`, but for 95 % of the time that is not lost."""
    min_inside_percent: float | None = None
    """The least `inside_percent` if the track is off by `TRACKING_ERROR_MM` along any one axis."""


class Segment(Struct, frozen=True):
    """Frames without a pause, such as the CBCT or one arc."""

    start_s: float
    """From the fraction's first frame."""
    duration_s: float
    beam_on_s: float
    shift_mm: Vector | None
    amplitude_mm: Vector | None


class LostSector(Struct, frozen=True):
    source_angle_deg: float
    """The sector's centre."""
    imaged_s: float
    lost_s: float


class HorizonError(Struct, frozen=True):
    """The distance from a forecast to the position that was later tracked."""

    horizon_s: float
    mean_mm: float
    p95_mm: float


class Hold(Struct, frozen=True):
    start_s: float
    duration_s: float
    level_mm: Vector
    """The mean position less the planned one."""
    stability_mm: Vector
    """The 95th less the 5th percentile."""


class Commissioning(Struct, frozen=True):
    """The error of the causal position: tracked less true."""

    clock_offset_s: float
    """The truth's clock less the frames'. It includes any latency of the timestamps."""
    is_offset_ambiguous: bool
    """Whether the truth repeats, so that another offset fits as well."""
    is_relative: bool
    """Whether the truth was a displacement from the planned position."""
    frame_count: int
    lost_percent: float
    mean_mm: Vector
    sd_mm: Vector
    p95_mm: Vector
    """Of the absolute error."""
    tolerance_mm: Vector
    """For the mean, the SD and the 95th percentile."""
    passed: bool


class LesionSummary(Struct, frozen=True):
    name: str
    planned_centre_mm: Vector
    baseline_shift_mm: Vector | None
    """The mean tracked position less `planned_centre_mm`."""
    beam_on_shift_mm: Vector | None
    amplitude_mm: Vector | None
    """The 95th less the 5th percentile."""
    planned_amplitude_mm: Vector | None
    period_s: float | None
    drift_mm_per_min: Vector | None
    """With the beam on."""
    size_ratio: float | None
    """The fitted diameter over the planned one."""
    unobserved_axis: Vector | None
    """The direction along which one fixed view takes the baseline from the plan."""
    ptv: str
    """How the PTV was defined."""
    coverage: Coverage
    lost_s_by_reason: dict[str, float]
    """Of all imaged time."""
    lost_by_angle: list[LostSector]
    segments: list[Segment]
    forecast_errors: list[HorizonError]
    holds: list[Hold]
    checkpoint: str
    commissioning: Commissioning | None


class FractionSummary(Struct, frozen=True):
    """The contents of `summary.json`."""

    name: str
    created: str
    """When the record was made, in ISO 8601."""
    version: str
    scan_id: str
    imager: str
    is_breath_hold: bool
    frame_count: int
    imaged_s: float
    beam_on_s: float
    beam_record: BeamRecord
    planned_period_s: float | None
    lesions: list[LesionSummary]
    notes: list[str]


class CourseFraction(Struct, frozen=True):
    name: str
    shift_mm: Vector | None
    """With the beam on."""
    amplitude_mm: Vector | None
    size_ratio: float | None
    ptv: str
    inside_percent: float
    lost_percent: float
    is_past_tolerance: bool


class CourseLesion(Struct, frozen=True):
    name: str
    planned_amplitude_mm: Vector | None
    fractions: list[CourseFraction]
    systematic_error_mm: Vector | None
    """The mean of the fractions' shifts."""
    random_error_mm: Vector | None
    """Their sample SD."""
    shift_trend_mm: Vector | None
    """The least-squares slope per fraction, as are the next two."""
    amplitude_trend_mm: Vector | None
    size_trend: float | None
    notes: list[str]


class CourseSummary(Struct, frozen=True):
    """The contents of `course.json`."""

    tolerance_mm: float
    """On the length of a fraction's shift."""
    lesions: list[CourseLesion]


class LesionLocation(Struct, frozen=True):
    name: str
    status: str
    position_mm: Vector | None
    shift_mm: Vector | None
    """From the planned position."""
    sd_mm: Vector | None
    unobserved_axis: Vector | None
    """The direction along which one view takes the position from the plan."""
    reason: str
