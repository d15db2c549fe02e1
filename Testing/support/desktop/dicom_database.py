"""A test double for ctkDICOMDatabase, with the members of its header that the module calls."""

import pydicom


class DicomDatabase:
    """Like the original, it returns tuples of strings, and an empty value for an unknown key."""

    isOpen = True

    def __init__(self, paths):
        self._datasets = [pydicom.dcmread(path, stop_before_pixels=True) for path in paths]

    def _select_values(self, keyword, key_keyword, key):
        matches = (item for item in self._datasets if str(item.get(key_keyword, "")) == key)
        return tuple(dict.fromkeys(str(item.get(keyword, "")) for item in matches))

    def patients(self):
        return tuple({str(item.get("PatientID", "")) for item in self._datasets})

    def studiesForPatient(self, patient):
        return self._select_values("StudyInstanceUID", "PatientID", patient)

    def seriesForStudy(self, uid):
        return self._select_values("SeriesInstanceUID", "StudyInstanceUID", uid)

    def filesForSeries(self, uid):
        return self._select_values("filename", "SeriesInstanceUID", uid)

    def nameForPatient(self, patient):
        return "".join(self._select_values("PatientName", "PatientID", patient)[:1])

    def displayedNameForPatient(self, patient):
        return self.nameForPatient(patient).replace("^", ", ")

    def descriptionForStudy(self, uid):
        return self.fieldForStudy("StudyDescription", uid)

    def fieldForStudy(self, field, uid):
        return "".join(self._select_values(field, "StudyInstanceUID", uid)[:1])

    def fieldForSeries(self, field, uid):
        return "".join(self._select_values(field, "SeriesInstanceUID", uid)[:1])
