"""Diagnosis of frames that do not match the planning CT."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial.transform import Rotation

from TumorForecastLib.core.frame import IntensityType
from TumorForecastLib.core.volume import Array
from TumorForecastLib.geometry.cone_beam import ConeBeamGeometry
from TumorForecastLib.geometry.coordinates import LPS_TO_IEC
from TumorForecastLib.geometry.patient_setup import PatientSetup
from TumorForecastLib.imaging.frame_matching import (
    SEARCH_RADIUS_MM,
    FrameMatcher,
    Sample,
    fit_bone_offset_mm,
)

_MIN_CORRELATION = 0.3
_MIN_GAIN = 0.15
"""A fault explains the frames if correcting it gives `_MIN_CORRELATION`, and gains this much."""
_PROBE_ANGLE_DEG = 12.0
_MIN_PROBE_GAIN = 0.1
_WIDE_RADIUS_MM = 120.0
_POSITION_REMEDY = "Simulate with `ImagerChoice.plan` or `ImagerChoice.patient_position`."
_ANGLE_FAULTS = {
    (
        1,
        -90,
    ): "the kV source is at the given angles - 90 degrees, as for a TrueBeam's gantry angles. "
    "Give the source's angles.",
    (1, 90): "the kV source is at the given angles + 90 degrees, as for an Elekta's gantry angles. "
    "Give the source's angles.",
    (1, 180): "the kV source is opposite the given angles: they are the detector's, or the patient "
    "position is prone for supine. Correct the angles, or `ImagerChoice.patient_position`.",
    (-1, 0): "the angles run in the wrong direction. Negate them.",
    (-1, 180): "the source angles are on Varian's scale. Give 180 minus each.",
    (-1, 90): "the angles are gantry angles on Varian's scale. Give 90 minus each.",
}
"""By the sign and offset that turn the given angles into source angles."""


@dataclass(frozen=True, eq=False)
class Fault:
    description: str
    """The cause, as a clause, and the remedy."""
    corrected: Sequence[Sample]


def list_pixel_faults(samples: Sequence[Sample], intensity_type: IntensityType) -> Iterator[Fault]:
    """Yield the faults that need no new DRR to be tested."""
    yield Fault(
        "the pixels are inverted (air is dark). Give `line_integrals` if they are logarithmic, or "
        "else subtract them from their full scale."
        if intensity_type is IntensityType.COUNTS
        else "the pixels are counts (air is bright), not inverted. Leave out `line_integrals`.",
        [sample.flip(values=True) for sample in samples],
    )
    for description, columns, rows in (
        ("flipped left to right", True, False),
        ("flipped top to bottom", False, True),
        ("turned by 180 degrees", True, True),
    ):
        yield Fault(
            f"the images are {description}. Expected the view from the source, with row 0 nearest "
            "to the gantry.",
            [sample.flip(columns, rows) for sample in samples],
        )


def list_geometry_faults(
    samples: Sequence[Sample], poses: Sequence[tuple[ConeBeamGeometry, PatientSetup]]
) -> Iterator[Fault]:
    """Yield the faults in the geometry and setup, of which `poses` has those of each sample."""

    def create_fault(
        description: str, corrected: Sequence[tuple[ConeBeamGeometry, PatientSetup]]
    ) -> Fault:
        views = [geometry.create_view("", setup) for geometry, setup in corrected]
        pairs = zip(samples, views, strict=True)
        return Fault(description, [replace(sample, view=view) for sample, view in pairs])

    for (sign, offset_deg), description in _ANGLE_FAULTS.items():
        yield create_fault(
            description,
            [
                (replace(item, source_angle_deg=sign * item.source_angle_deg + offset_deg), setup)
                for item, setup in poses
            ],
        )
    for position in LPS_TO_IEC:
        if position[0] != poses[0][1].patient_position[0]:
            yield create_fault(
                f"the patient position is {position}. {_POSITION_REMEDY}",
                [(item, replace(setup, patient_position=position)) for item, setup in poses],
            )
    if abs(offset_mm := poses[0][0].detector_offset_mm[0]) > SEARCH_RADIUS_MM / 2:
        yield create_fault(
            f"the detector's lateral offset has the wrong sign. Expected {-offset_mm:.0f} mm.",
            [
                (replace(item, detector_offset_mm=(-offset_mm, item.detector_offset_mm[1])), setup)
                for item, setup in poses
            ],
        )


def find_best_fault(
    matcher: FrameMatcher, samples: Sequence[Sample], faults: Iterator[Fault]
) -> str | None:
    """Describe the fault whose correction fits best, if that fits clearly better than `samples`."""
    best_correlation = _compute_required_correlation(matcher, samples)
    best = None
    middle = len(samples) // 2
    for fault in faults:
        if matcher.correlate_samples([fault.corrected[middle]]) < _MIN_CORRELATION - _MIN_GAIN / 2:
            continue  # One DRR rules out most faults.
        if (correlation := matcher.correlate_samples(fault.corrected)) > best_correlation:
            best_correlation = correlation
            best = fault.description
    return best


def find_displacement(matcher: FrameMatcher, samples: Sequence[Sample]) -> str | None:
    """Describe a displacement beyond the normal search, if the frames fit there."""
    matches = [matcher.match_sample(sample, _WIDE_RADIUS_MM) for sample in samples]
    correlation = np.mean([match.correlation for match in matches])
    if correlation < _compute_required_correlation(matcher, samples):
        return None
    distance_mm = np.mean([np.linalg.norm(fit_bone_offset_mm([match])) for match in matches])
    return (
        f"the bones are about {distance_mm:.0f} mm from where the case expects them. Simulate with "
        "the isocentre that was treated (`ImagerChoice.plan`, `ImagerChoice.isocentre_mm`), and "
        "check the detector's offset."
    )


def is_view_turned(
    matcher: FrameMatcher,
    sample: Sample,
    pivot_mm: Array,
    min_correlation: float = _MIN_CORRELATION,
) -> bool:
    """Return whether `sample` fits clearly better from another angle about the patient's axis."""
    required = max(min_correlation, matcher.correlate_samples([sample]) + _MIN_PROBE_GAIN)
    for angle_deg in (-_PROBE_ANGLE_DEG, _PROBE_ANGLE_DEG):
        transform = np.eye(4)
        transform[:3, :3] = Rotation.from_euler("z", angle_deg, degrees=True).as_matrix()
        transform[:3, 3] = pivot_mm - transform[:3, :3] @ pivot_mm
        view = replace(sample.view, matrix=sample.view.matrix @ transform)
        if matcher.correlate_samples([replace(sample, view=view)]) > required:
            return True
    return False


def _compute_required_correlation(matcher: FrameMatcher, samples: Sequence[Sample]) -> float:
    return max(_MIN_CORRELATION, matcher.correlate_samples(samples) + _MIN_GAIN)
