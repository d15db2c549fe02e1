"""The settings of each step. Field names are stored keys, and a changed value reruns the step."""

import reprlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from types import NoneType
from typing import ClassVar

from TumorForecastLib.core import limits
from TumorForecastLib.core.architectures import ARCHITECTURES, COMPACT, Architecture
from TumorForecastLib.core.errors import (
    InputError,
    require_choice,
    require_integer,
    require_range,
    require_type,
)
from TumorForecastLib.core.parameters import PATH_TYPES, to_list, to_point_mm

MIDP = "midp"
DEFAULT_LESION_NAME = "GTV"
MAX_LESION_NAME_LENGTH = 100
BREATHING = ("natural", "regular")
DETECTORS = ("ideal", "noisy")
DEVICES = ("auto", "cpu", "cuda")
DEFAULT_LATENCY_S = 0.4
SCRATCH_STEPS = 3000
"""The compact network's default optimiser steps from scratch, for each view of one patient."""
FINE_TUNING_STEPS = 650
"""As `SCRATCH_STEPS`, from a checkpoint."""

_OPTIONAL_PATH_TYPES = (*PATH_TYPES, NoneType)


def _set_field(settings: object, name: str, value: object) -> None:
    """Normalise a field of a frozen dataclass."""
    object.__setattr__(settings, name, value)


@dataclass(frozen=True)
class Scan:
    """The directory or the files of a 4DCT."""

    paths: Sequence[str | Path]
    phase_order: Sequence[str] = ()
    """The phases in cycle order, by the names or row numbers that `inspect` lists."""
    series_set: int | None = None
    """The number of the 4DCT, from 1, if `paths` hold several."""
    breath_hold: bool = False
    """`paths` hold a single CT, of a breath-hold or of a phantom."""

    def __post_init__(self) -> None:
        _set_field(self, "paths", to_list(self.paths, PATH_TYPES, "`Scan.paths`"))
        if not self.paths:
            raise InputError("`Scan.paths` is empty. Expected the 4DCT's directory or files.")
        phase_order = to_list(self.phase_order, (str, int), "`Scan.phase_order`")
        _set_field(self, "phase_order", tuple(map(str, phase_order)))
        require_type(self.series_set, (int, NoneType), "`Scan.series_set`")
        require_type(self.breath_hold, bool, "`Scan.breath_hold`")
        if self.breath_hold and phase_order:
            raise InputError(
                "`Scan.breath_hold` takes a single CT, which has no `Scan.phase_order`."
            )


@dataclass(frozen=True)
class Gtv:
    """The tumour's contour, from `source` or `point_mm`, and the image that it was marked on."""

    source: str | Path | None = None
    """A mask, RTSTRUCT or SEG file, or the name of a structure in the 4DCT's directory."""
    point_mm: tuple[float, float, float] | None = None
    """An LPS point in the tumour, from which the GTV is grown."""
    phase: float | str | None = None
    """A phase's percentage, or "midp". An RTSTRUCT usually states it."""
    name: str | None = None
    """The segment or structure, in a file that holds several."""
    fallback_phase: float | str | None = None
    """Used as `phase` only if the file does not state the image that it was drawn on."""
    lesion_name: str | None = None
    """The lesion's name in the results. It defaults to the structure's or the segment's."""

    def __post_init__(self) -> None:
        if (self.source is None) == (self.point_mm is None):
            raise InputError("Give the GTV either with `Gtv.source` or with `Gtv.point_mm`.")
        require_type(self.source, _OPTIONAL_PATH_TYPES, "`Gtv.source`")
        if self.point_mm is not None:
            _set_field(self, "point_mm", to_point_mm(self.point_mm, "`Gtv.point_mm`"))
        require_type(self.phase, (float, str, NoneType), "`Gtv.phase`")
        require_type(self.name, (str, NoneType), "`Gtv.name`")
        require_type(self.fallback_phase, (float, str, NoneType), "`Gtv.fallback_phase`")
        if self.lesion_name is not None:
            require_lesion_name(self.lesion_name, "`Gtv.lesion_name`")


@dataclass(frozen=True)
class TraceFile:
    """A recorded breathing trace."""

    path: str | Path
    inhale: str | None = None
    """The direction of the signal on inhale: "up" or "down"."""
    column: str | None = None
    """The signal's column, in a table that has several."""

    def __post_init__(self) -> None:
        require_type(self.path, PATH_TYPES, "`TraceFile.path`")
        require_type(self.inhale, (str, NoneType), "`TraceFile.inhale`")
        require_type(self.column, (str, NoneType), "`TraceFile.column`")


@dataclass(frozen=True)
class ImagerChoice:
    """Changes to the case's imager. That starts as the preset `ap`, on the GTV, at 5 Hz."""

    imager: str | Path | None = None
    """A preset's name, or an imager file."""
    angle_deg: float | None = None
    """Added to a preset's kV source angles. For a head-first supine patient, 0 is anterior."""
    isocentre_mm: tuple[float, float, float] | None = None
    """A preset's isocentre, in LPS."""
    frame_rate_hz: float | None = None
    plan: str | Path | None = None
    """An RT Plan, for the isocentre, patient position, couch angle and arcs. Of several
    isocentres, `isocentre_mm` chooses one."""
    patient_position: str | None = None
    """HFS, HFP, FFS or FFP. The default is the plan's, or else HFS."""

    def __post_init__(self) -> None:
        require_type(self.imager, _OPTIONAL_PATH_TYPES, "`ImagerChoice.imager`")
        require_type(self.plan, _OPTIONAL_PATH_TYPES, "`ImagerChoice.plan`")
        require_type(self.patient_position, (str, NoneType), "`ImagerChoice.patient_position`")
        if self.angle_deg is not None:
            require_range(self.angle_deg, -360, 360, "`ImagerChoice.angle_deg`")
        if self.isocentre_mm is not None:
            isocentre_mm = to_point_mm(self.isocentre_mm, "`ImagerChoice.isocentre_mm`")
            _set_field(self, "isocentre_mm", isocentre_mm)
        if self.frame_rate_hz is not None:
            require_range(
                self.frame_rate_hz, *limits.FRAME_RATE_RANGE_HZ, "`ImagerChoice.frame_rate_hz`"
            )
            _set_field(self, "frame_rate_hz", float(self.frame_rate_hz))


@dataclass(frozen=True)
class Simulation:
    """The conditions of the DRR sequence that a case stores."""

    DEFAULT_S: ClassVar = 30

    frames: int | None = None
    """The frame count. The default lasts `DEFAULT_S` seconds."""
    breathing: str = "natural"
    trace: TraceFile | None = None
    """Replaces `breathing`."""
    treatment_day: bool = False
    """Apply a random setup error and anatomical change."""
    detector: str = "ideal"

    def __post_init__(self) -> None:
        if self.frames is not None:
            require_integer(self.frames, 1, limits.MAX_FRAMES, "`Simulation.frames`")
            _set_field(self, "frames", int(self.frames))
        require_choice(self.breathing, BREATHING, "breathing")
        _set_field(self, "trace", _to_trace_file(self.trace, "`Simulation.trace`"))
        require_type(self.treatment_day, bool, "`Simulation.treatment_day`")
        require_choice(self.detector, DETECTORS, "detector")


@dataclass(frozen=True)
class Evaluation:
    """The test sequences of an evaluation."""

    sequences: int = 10
    """The count in each scenario. Use 200 for a figure that will be quoted."""
    trace: TraceFile | None = None
    """Replaces natural breathing."""
    detector: str = "ideal"

    def __post_init__(self) -> None:
        require_integer(self.sequences, 1, 10_000, "`Evaluation.sequences`")
        _set_field(self, "sequences", int(self.sequences))
        _set_field(self, "trace", _to_trace_file(self.trace, "`Evaluation.trace`"))
        require_choice(self.detector, DETECTORS, "detector")


@dataclass(frozen=True)
class Training:
    """The network's architecture, input and training budget."""

    network: str = COMPACT.name
    steps: int | None = None
    """The number of optimiser steps."""
    frames: int | None = None
    """The number of training DRRs. The default is proportional to `steps`."""
    crop_mm: float | None = None
    """The width of the network's field of view at the tumour."""
    resolution: int = 64
    """The width of the network's input, in pixels."""
    conditioned: bool = True
    """Give the compact network the MidP DRR and the projected GTV with each frame."""
    treatment_days: bool = True
    """Train the compact network on simulated treatment days, not on the planning model alone."""

    def __post_init__(self) -> None:
        require_choice(self.network, ARCHITECTURES, "network")
        if self.steps is not None:
            require_integer(self.steps, 0, 10**7, "`Training.steps`")
            _set_field(self, "steps", int(self.steps))
        if self.frames is not None:
            require_integer(self.frames, 100, 10**6, "`Training.frames`")
            _set_field(self, "frames", int(self.frames))
        if self.crop_mm is not None:
            require_range(self.crop_mm, 40, 400, "`Training.crop_mm`")
            _set_field(self, "crop_mm", float(self.crop_mm))
        require_type(self.resolution, int, "`Training.resolution`")
        require_choice(str(self.resolution), map(str, range(32, 129, 16)), "resolution")
        _set_field(self, "resolution", int(self.resolution))
        require_type(self.conditioned, bool, "`Training.conditioned`")
        require_type(self.treatment_days, bool, "`Training.treatment_days`")
        has_custom_input = self.crop_mm is not None or self.resolution != Training.resolution
        if self.architecture.has_fixed_recipe and has_custom_input:
            raise InputError(
                f"The {self.network} network has its own crop and resolution. Leave out "
                "`Training.crop_mm` and `Training.resolution`."
            )

    @property
    def architecture(self) -> Architecture:
        return ARCHITECTURES[self.network]


type GtvChoice = Gtv | str | Path | Sequence[Gtv | str | Path]
"""One GTV, or one for each lesion."""


def require_lesion_name(name: str, subject: str) -> None:
    require_type(name, str, subject)
    if not (name.isprintable() and 0 < len(name.strip()) <= MAX_LESION_NAME_LENGTH):
        raise InputError(
            f"{subject} is {reprlib.repr(name)}. Expected one line of 1 to "
            f"{MAX_LESION_NAME_LENGTH} characters."
        )


def to_scan(ct4d: Scan | str | Path | Sequence[str | Path]) -> Scan:
    return ct4d if isinstance(ct4d, Scan) else Scan(to_list(ct4d, PATH_TYPES, "`ct4d`"))


def to_gtvs(gtv: GtvChoice, subject: str = "`gtv`") -> list[Gtv]:
    """Accept a file or a structure's name as `Gtv.source`."""
    items = to_list(gtv, (Gtv, *PATH_TYPES), subject)
    if not items:
        raise InputError(f"{subject} is empty. Expected a `Gtv`, or a list of them.")
    return [item if isinstance(item, Gtv) else Gtv(item) for item in items]


def to_imager_choice(imager: ImagerChoice | str | Path | None) -> ImagerChoice:
    """Accept a preset's name or a file as `ImagerChoice.imager`."""
    require_type(imager, (ImagerChoice, *_OPTIONAL_PATH_TYPES), "`imager`")
    return imager if isinstance(imager, ImagerChoice) else ImagerChoice(imager)


def _to_trace_file(trace: TraceFile | str | Path | None, subject: str) -> TraceFile | None:
    require_type(trace, (TraceFile, *_OPTIONAL_PATH_TYPES), subject)
    return trace if trace is None or isinstance(trace, TraceFile) else TraceFile(trace)
