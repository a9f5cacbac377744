"""`slicer.dicomDatabase`, and the attribute that the DICOM module sets on the volumes that it loads."""

import slicer
from PySide6 import QtCore


class ctkDICOMDatabase(QtCore.QObject):
    """A query for an unknown instance or an absent tag returns an empty string."""

    isOpen = QtCore.Property(bool, lambda self: True)

    def __init__(self):
        super().__init__()
        self._files = {}

    def insert(self, path):
        self._files[_read_header(path).SOPInstanceUID] = path

    def initializeDatabase(self):
        self._files.clear()
        return True

    def fileForInstance(self, instance_uid):
        return self._files.get(instance_uid, "")

    def instanceValue(self, instance_uid, tag):
        if instance_uid not in self._files:
            return ""
        element = _read_header(self._files[instance_uid]).get(tuple(int(part, 16) for part in tag.split(",")))
        return "" if element is None or element.is_empty else str(element.value)


def import_series(volume, files):
    """Index `files` in the database, and mark `volume` as loaded from them."""
    for file in files:
        slicer.dicomDatabase.insert(str(file))
    volume.SetAttribute("DICOM.instanceUIDs", " ".join(_read_header(file).SOPInstanceUID for file in files))


def _read_header(path):
    # A test checks that opening the modules imports none of the worker's packages.
    import pydicom

    return pydicom.dcmread(path, stop_before_pixels=True)
