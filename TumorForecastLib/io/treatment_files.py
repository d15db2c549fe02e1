"""Discovery of the recordings and RT Plans among a patient's files."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from pydicom.tag import Tag

from TumorForecastLib.core.errors import InputError
from TumorForecastLib.io import images
from TumorForecastLib.io.dicom.files import DicomFile, is_dicom, translate_dicom_errors
from TumorForecastLib.io.plans import Plan, read_plan
from TumorForecastLib.io.projections import his, itk, openigtlink, tiff, xim
from TumorForecastLib.io.projections.readers import open_stack
from TumorForecastLib.io.projections.stack import FrameStack

_FRAME_MODALITIES = ("RTIMAGE", "XA", "RF", "DX", "CR")
_TAGS = [Tag("Modality"), Tag("NumberOfFrames")]


@dataclass
class TreatmentFiles:
    recordings: dict[Path, FrameStack] = field(default_factory=dict)
    plans: list[Plan] = field(default_factory=list)
    errors: dict[Path, str] = field(default_factory=dict)
    """Why a recording or plan cannot be read."""
    members: set[Path] = field(default_factory=set)
    """The files of the recordings and plans, and the air scans."""


def find_treatment_files(files: Sequence[Path], given_paths: Sequence[Path]) -> TreatmentFiles:
    """Classify `files`. One that is in `given_paths` is not merged with its siblings."""
    found = TreatmentFiles()
    given = {path.absolute() for path in given_paths}
    groups = defaultdict(list)
    for file in files:
        if file.name.startswith("."):
            continue
        modality, frame_count = _read_dicom_kind(file)
        if modality == "RTPLAN":
            try:
                found.plans.append(read_plan(file))
                found.members.add(file)
            except InputError as error:
                found.errors[file] = str(error)
        elif file.suffix.lower() == xim.SUFFIX:
            found.members.add(file)
            if scan := file if file in given else xim.find_scan_directory(file):
                groups[scan].append(file)
        elif file.suffix.lower() == his.SUFFIX or (
            modality in _FRAME_MODALITIES and frame_count == 1
        ):
            groups[file if file in given else file.parent].append(file)
        elif modality in _FRAME_MODALITIES or _is_stack_file(file):
            groups[file].append(file)
    for path, members in groups.items():
        _add_recording(found, path, members)
    return found


def _add_recording(found: TreatmentFiles, path: Path, members: list[Path]) -> None:
    try:
        found.recordings[path] = open_stack(path)
        found.members.update(members)
    except InputError as error:
        if members == [path] or not is_dicom(members[0]):
            found.errors[path] = str(error)
            return
        # DICOM images that do not form one recording are separate images.
        for member in members:
            _add_recording(found, member, [member])


def _read_dicom_kind(path: Path) -> tuple[str, int]:
    """Return the modality and the frame count, or an empty modality unless `path` is valid DICOM."""
    with suppress(InputError), translate_dicom_errors(path):
        if is_dicom(path):
            header = DicomFile(path, _TAGS).header
            return str(header.get("Modality")), int(header.get("NumberOfFrames") or 1)
    return "", 0


def _is_stack_file(path: Path) -> bool:
    """Only its timestamps distinguish a NRRD or MHA stack from a CT."""
    if images.is_image(path):
        with suppress(InputError):
            return itk.has_timestamps(path)
    return tiff.can_read(path) or openigtlink.can_read(path)
