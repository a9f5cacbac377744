"""The job steps that create attenuation maps and export results."""

from pathlib import Path
from typing import Any

import numpy as np
import slicer
from slicer.i18n import tr as _

from boneatlas.common.errors import InputError
from boneatlas.scene import views
from boneatlas.scene.dicom_database import copySeries
from boneatlas.scene.frames import VolumeFrame
from boneatlas.scene.images import SOURCE_ROLE, loadVolumeOnFrame, writeVolume
from boneatlas.scene.job import Steps
from boneatlas.scene.paths import openWorkspace
from boneatlas.scene.records import storeRecord
from boneatlas.scene.segmentations import getReferenceVolume, writeLabels
from boneatlas.scene.worker import Worker

DISPLAY_STYLES = {
    "pseudo_ct": views.OverlayStyle("Grey", -1000, 1200, -900),
    "mu_map": views.OverlayStyle("Grey", 0, 0.17, 0.01),
}


def createMuMap(worker: Worker, ct: Any, pet: Any, kvp: int) -> Steps[Any]:
    frame = VolumeFrame(pet or ct, relativeTo=pet or ct)
    with openWorkspace() as directory:
        summary = yield from _writeMuMap(worker, ct, pet, directory / "mu.nii.gz", kvp, [])
        name = slicer.mrmlScene.GenerateUniqueName(_("{ct} attenuation").format(ct=ct.GetName()))
        volume = loadVolumeOnFrame(frame, directory / "mu.nii.gz", name)
    views.setWindow(volume, DISPLAY_STYLES["mu_map"])
    storeRecord(volume, {"summary": summary})
    return volume


def exportMuMap(
    worker: Worker, ct: Any, pet: Any, outputPath: Path, kvp: int, options: list[str]
) -> Steps[str]:
    summary = yield from _writeMuMap(worker, ct, pet, outputPath, kvp, options)
    return "\n".join([*summary, _("Wrote {path}").format(path=outputPath)])


def _writeMuMap(
    worker: Worker, ct: Any, pet: Any, outputPath: Path, kvp: int, options: list[str]
) -> Steps[list[str]]:
    """Write the map, and return its description followed by the warnings.

    The map is in the PET's local coordinates, because a reconstruction program ignores Slicer's transforms.
    """
    with openWorkspace() as directory:
        source, *petPaths = writeVolumesRelativeTo(pet or ct, directory, ct=ct, petPaths=pet).values()
        gridOptions = [f"--like={file}" for file in petPaths]
        output = yield from worker.runWithOutput(
            outputPath, ["mumap", source, *gridOptions, f"--kvp={kvp}", *options]
        )
    return [output.results["description"], *output.warnings]


def exportDicom(
    worker: Worker,
    image: Any,
    segmentation: Any,
    pseudoCt: Any,
    kvp: int,
    source: Path | None,
    outputPath: Path,
    options: list[str],
) -> Steps[str]:
    """Export the current labels, including edits, in the coordinates of the DICOM files of `image`.

    If `source` is None, those files are copied from Slicer's DICOM database.
    """
    frame = VolumeFrame(image, relativeTo=image)
    if getReferenceVolume(segmentation) not in (None, image):
        raise InputError(_("The segmentation belongs to another image."))
    if pseudoCt and not _isDerivedFrom(pseudoCt, frame):
        message = _("{ct} was not derived from {mr}. Choose the pseudo-CT of that image, or none.")
        raise InputError(message.format(ct=pseudoCt.GetName(), mr=image.GetName()))
    with openWorkspace() as directory:
        resultDirectory = directory / "results"
        writeLabels(segmentation, frame, resultDirectory)
        # The worker checks a directory that the user chose against the voxels of `image`.
        writeVolumesRelativeTo(image, resultDirectory, pseudo_ct=pseudoCt, source=source and image)
        series = source or (yield from copySeries(image, directory / "series"))
        arguments: list[str | Path] = [
            "export",
            resultDirectory,
            f"--dicom={series}",
            f"--kvp={kvp}",
            *options,
        ]
        output = yield from worker.runWithOutput(outputPath, arguments)
    lines = [_("Wrote {path}").format(path=path) for path in output.results["paths"]]
    notice = _("These files belong to the source's study, and contain its patient's name and ID.")
    return "\n".join([*lines, notice])


def _isDerivedFrom(pseudoCt: Any, mr: VolumeFrame) -> bool:
    """Check the source reference as well as the grid, because two patients can have the same grid."""
    pseudoCtFrame = VolumeFrame(pseudoCt, relativeTo=mr.node)
    isOnGrid = pseudoCtFrame.shape == mr.shape and np.allclose(
        pseudoCtFrame.ijkToFile, mr.ijkToFile, atol=0.01
    )
    return isOnGrid and pseudoCt.GetNodeReference(SOURCE_ROLE) in (None, mr.node)


def writeVolumesRelativeTo(referenceNode: Any, directory: Path, **volumes: Any) -> dict[str, Path]:
    return {
        name: writeVolume(VolumeFrame(volume, relativeTo=referenceNode), directory / f"{name}.nrrd")
        for name, volume in volumes.items()
        if volume
    }
