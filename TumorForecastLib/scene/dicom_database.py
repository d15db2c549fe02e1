"""The studies in Slicer's DICOM database, as lists of files."""

from dataclasses import dataclass

import slicer

from TumorForecastLib.core.errors import InputError

_MODALITIES = ("CT", "RTSTRUCT", "SEG", "RTPLAN")


@dataclass(frozen=True)
class DicomStudy:
    uid: str
    """The StudyInstanceUID."""
    description: str
    """The patient's name, the date and the study's description. It is shown, and never stored."""


def list_ct_studies() -> list[DicomStudy]:
    """List the studies that have a CT series."""
    database = getattr(slicer, "dicomDatabase", None)
    if database is None or not database.isOpen:
        return []
    studies = []
    for patient in database.patients():
        for uid in database.studiesForPatient(patient):
            if ct_count := len(_list_series(uid, ("CT",))):
                parts = (
                    database.displayedNameForPatient(patient) or database.nameForPatient(patient),
                    database.fieldForStudy("StudyDate", uid),
                    database.descriptionForStudy(uid),
                    f"{ct_count} CT series",
                )
                studies.append(DicomStudy(uid, ", ".join(filter(None, parts))))
    return studies


def list_study_files(study_uid: str) -> list[str]:
    """List the files of a study's CT series, structures and plans."""
    database = getattr(slicer, "dicomDatabase", None)
    series = _list_series(study_uid, _MODALITIES) if database and database.isOpen else []
    # An instance that is only on a server has no file name.
    files = [path for uid in series for path in slicer.dicomDatabase.filesForSeries(uid) if path]
    if not files:
        raise InputError(
            "Slicer's DICOM database has no CT files for this study. Import it in the DICOM module."
        )
    return files


def _list_series(study_uid: str, modalities: tuple[str, ...]) -> list[str]:
    database = slicer.dicomDatabase
    return [
        uid
        for uid in database.seriesForStudy(study_uid)
        if database.fieldForSeries("Modality", uid) in modalities
    ]
