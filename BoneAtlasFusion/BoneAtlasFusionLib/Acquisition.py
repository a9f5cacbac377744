"""The tube voltage and the patient position that an attenuation map is computed for."""

from pathlib import Path
from typing import Any

import vtk

from boneatlas.common.files.acquisition import Acquisition, read_acquisition
from boneatlas.common.options.pet import resolve_kvp
from boneatlas.scene.dicom_database import getDicomKvp, getPatientPosition
from boneatlas.scene.images import SOURCE_ROLE
from boneatlas.scene.records import getRecord


def findStatedKvp(ct: Any) -> float | None:
    """Return the voltage from the DICOM header of `ct`, the run that made it or its file, or None."""
    return getDicomKvp(ct) or getRecord(ct).get("kvp") or _readFileAcquisition(ct).kvp


def chooseKvp(ct: Any, kvp: int | None, atlasKvp: int | None) -> int:
    """Return `kvp` if it is given, or else the voltage that `ct` states, `atlasKvp` or the default."""
    return resolve_kvp(kvp, findStatedKvp(ct) or atlasKvp)


def findPatientPosition(ct: Any, pet: Any) -> str:
    """Return the patient position of `pet`, `ct` or the source MR of `ct`, in that order, or ""."""
    volumes = (pet, ct, ct and ct.GetNodeReference(SOURCE_ROLE))
    positions = (
        getPatientPosition(volume) or _readFileAcquisition(volume).patient_position for volume in volumes
    )
    return next(filter(None, positions), "")


def _readFileAcquisition(volume: Any) -> Acquisition:
    """Return the values in the header of the NIfTI file that `volume` was loaded from. Slicer drops them."""
    storageNode = volume and volume.GetStorageNode()
    fileName = storageNode and storageNode.GetFileName()
    reader = vtk.vtkNIFTIImageReader()
    if not (fileName and Path(fileName).is_file() and reader.CanReadFile(fileName)):
        return Acquisition(None, None)
    reader.SetFileName(fileName)
    reader.UpdateInformation()
    return read_acquisition(Path(fileName), str(reader.GetNIFTIHeader().GetDescrip()))
