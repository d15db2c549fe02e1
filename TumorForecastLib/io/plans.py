"""DICOM RT Plans: the isocentres, with the patient position and beams of each."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

import numpy as np
from pydicom import Dataset

from TumorForecastLib.core.errors import InputError, require_choice, require_range
from TumorForecastLib.geometry.coordinates import LPS_TO_IEC
from TumorForecastLib.geometry.rotating_view import Arc
from TumorForecastLib.io.dicom.files import DicomFile, is_dicom, translate_dicom_errors
from TumorForecastLib.io.projections.dicom.attributes import (
    get_number,
    get_numbers,
    translate_header_errors,
)
from TumorForecastLib.io.tables import validate_file_size

_SAME_ISOCENTRE_MM = 0.1
_CHOICE_TOLERANCE_MM = 1.0
_MAX_COORDINATE_MM = 10_000


@dataclass(frozen=True)
class PlannedIsocentre:
    position_mm: tuple[float, float, float]
    """LPS."""
    patient_position: str | None
    arcs: tuple[Arc, ...]

    @property
    def couch_angle_deg(self) -> float:
        """That of the beam which is nearest to coplanar."""
        angles_deg = ((arc.couch_angle_deg + 180) % 360 - 180 for arc in self.arcs)
        return min(angles_deg, key=abs, default=0.0)

    def describe(self) -> str:
        return "; ".join(
            [self.patient_position or "no patient position", *(arc.describe() for arc in self.arcs)]
        )


@dataclass(frozen=True)
class Plan:
    path: Path
    frame_of_reference_uid: str
    isocentres: tuple[PlannedIsocentre, ...]

    def select_isocentre(self, point_mm: Sequence[float] | None) -> PlannedIsocentre:
        """Return the only isocentre, or the one at the LPS `point_mm`."""
        if point_mm is None and len(self.isocentres) == 1:
            return self.isocentres[0]
        if point_mm is not None:
            distances_mm = [math.dist(item.position_mm, point_mm) for item in self.isocentres]
            if min(distances_mm) <= _CHOICE_TOLERANCE_MM:
                return self.isocentres[np.argmin(distances_mm)]
        points = " and ".join(
            "{:.1f},{:.1f},{:.1f}".format(*item.position_mm) for item in self.isocentres
        )
        raise InputError(
            f"{self.path.name} has {len(self.isocentres)} isocentre(s), at LPS {points}. Choose one "
            "by giving it as `ImagerChoice.isocentre_mm`."
        )


def read_plan(path: Path) -> Plan:
    """Read the treatment beams of a photon or ion plan, or its setup beams if it has no others."""
    validate_file_size(path)
    if not is_dicom(path):
        raise InputError(f"{path.name} is not a DICOM file. Expected an RT Plan.")
    with translate_dicom_errors(path):
        header = DicomFile(path).header
    with translate_header_errors(path):
        if header.get("Modality") != "RTPLAN":
            raise InputError(f"Modality is {header.get('Modality')}. Expected RTPLAN.")
        beams = header.get("BeamSequence") or header.get("IonBeamSequence") or []
        treatment_beams = [
            beam
            for beam in beams
            if (beam.get("TreatmentDeliveryType") or "TREATMENT") in ("TREATMENT", "CONTINUATION")
        ]
        isocentres: list[PlannedIsocentre] = []
        for beam in treatment_beams or beams:
            _add_beam(isocentres, beam, _get_patient_position(header, beam), bool(treatment_beams))
        if not isocentres:
            raise InputError("No beam has an IsocenterPosition. Export the plan again.")
        return Plan(path, str(header.get("FrameOfReferenceUID") or ""), tuple(isocentres))


def _add_beam(
    isocentres: list[PlannedIsocentre], beam: Dataset, position: str | None, is_treatment: bool
) -> None:
    points = list(beam.get("ControlPointSequence") or beam.get("IonControlPointSequence") or [])
    if len(points) < (get_number([beam], "NumberOfControlPoints") or 0):
        raise InputError("A beam has fewer control points than it declares. Export the plan again.")
    coordinates_mm = get_numbers(points, "IsocenterPosition", 3)
    if coordinates_mm is None:
        return
    require_range(max(map(abs, coordinates_mm)), 0, _MAX_COORDINATE_MM, "IsocenterPosition")
    x, y, z = coordinates_mm
    arcs = _read_arcs(points) if is_treatment else ()
    for index, item in enumerate(isocentres):
        if math.dist(item.position_mm, coordinates_mm) <= _SAME_ISOCENTRE_MM:
            if item.patient_position != position:
                raise InputError(
                    f"One isocentre has the patient positions {item.patient_position} and {position}. "
                    "Expected one."
                )
            isocentres[index] = replace(item, arcs=item.arcs + arcs)
            return
    isocentres.append(PlannedIsocentre((x, y, z), position, arcs))


def _get_patient_position(header: Dataset, beam: Dataset) -> str | None:
    setups = list(header.get("PatientSetupSequence") or [])
    number = get_number([beam], "ReferencedPatientSetupNumber")
    referenced = [item for item in setups if get_number([item], "PatientSetupNumber") == number]
    position = next((item.get("PatientPosition") for item in referenced or setups), None)
    if not position:
        return None
    require_choice(str(position), LPS_TO_IEC, "PatientPosition")
    return str(position)


def _read_arcs(points: list[Dataset]) -> tuple[Arc, ...]:
    """Return a beam's rotation, as two arcs where it reverses. Omitted values stay as they were."""
    angle_deg = get_number(points, "GantryAngle")
    if angle_deg is None:
        return ()
    arcs = [Arc(angle_deg % 360, 0.0, (get_number(points, "PatientSupportAngle") or 0.0) % 360)]
    sign = 0
    for previous, point in pairwise(points):
        sign = {"CW": 1, "CC": -1, "NONE": 0}.get(previous.get("GantryRotationDirection"), sign)
        next_deg = get_number([point], "GantryAngle")
        if next_deg is None:
            continue
        step_deg = sign * (sign * (next_deg - angle_deg) % 360)
        if sign and step_deg == 0 and len(points) == 2:
            step_deg = sign * 360.0
        if step_deg * arcs[-1].sweep_deg < 0:
            arcs.append(replace(arcs[-1], start_gantry_deg=angle_deg % 360, sweep_deg=0.0))
        sweep_deg = round(arcs[-1].sweep_deg + step_deg, 6)
        arcs[-1] = replace(arcs[-1], sweep_deg=min(max(sweep_deg, -360.0), 360.0))
        angle_deg = next_deg
    return tuple(arcs)
