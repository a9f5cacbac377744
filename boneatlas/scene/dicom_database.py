"""The files and header values of a volume that was loaded from Slicer's DICOM database."""

import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

import slicer
from slicer.i18n import tr as _

from boneatlas.common.errors import InputError
from boneatlas.scene.job import Steps

KVP_TAG = "0018,0060"
PATIENT_POSITION_TAG = "0018,5100"
FILES_PER_STEP = 25


def getInstanceUids(volume: Any) -> list[str]:
    """Return the SOP instance UIDs of `volume`, or an empty list if the open database lacks its series.

    A scene that was saved on another computer still lists the UIDs.
    """
    uids = ((volume and volume.GetAttribute("DICOM.instanceUIDs")) or "").split()
    # The DICOM module sets this attribute at startup, and an application can be built without that module.
    database = getattr(slicer, "dicomDatabase", None)
    isIndexed = uids and database and database.isOpen and database.fileForInstance(uids[0])
    return list(dict.fromkeys(uids)) if isIndexed else []


def getDicomKvp(volume: Any) -> float | None:
    with suppress(ValueError):
        kvp = float(_getTagValue(volume, KVP_TAG))
        if kvp > 0:
            return kvp
    return None


def getPatientPosition(volume: Any) -> str:
    """Return the DICOM patient position, such as `HFS`, or an empty string if it is unknown."""
    return _getTagValue(volume, PATIENT_POSITION_TAG)


def copySeries(volume: Any, outputDirectory: Path) -> Steps[Path]:
    """Copy only the files of `volume`, whose directories can also contain other series and patients."""
    files = [Path(slicer.dicomDatabase.fileForInstance(uid)) for uid in getInstanceUids(volume)]
    if not files:
        message = _("{name} was not loaded from the DICOM database. Give the directory of its series.")
        raise InputError(message.format(name=volume.GetName()))
    if missingCount := sum(not file.is_file() for file in files):
        message = _("The DICOM database lacks {missing} of the {total} files of {name}. Import it again.")
        raise InputError(message.format(missing=missingCount, total=len(files), name=volume.GetName()))
    outputDirectory.mkdir()
    for index, file in enumerate(files):
        if index % FILES_PER_STEP == 0:
            yield _("Reading {name}").format(name=volume.GetName()), 0.0
        shutil.copyfile(file, outputDirectory / f"{index}.dcm")
    return outputDirectory


def _getTagValue(volume: Any, tag: str) -> str:
    uids = getInstanceUids(volume)
    return str(slicer.dicomDatabase.instanceValue(uids[0], tag)).strip() if uids else ""
