"""The logic methods for attenuation maps, the PET comparison and export."""

from pathlib import Path
from typing import Any

from slicer.i18n import tr as _

from boneatlas.common.errors import InputError
from boneatlas.common.options.pet import PATIENT_POSITIONS
from boneatlas.scene.job import Job
from boneatlas.scene.logic import WorkerLogic
from boneatlas.scene.paths import resolveUserPath

from . import Attenuation
from .Acquisition import chooseKvp, findPatientPosition
from .PetComparison import PetComparison, comparePet

# The extensions of the headers for STIR and CASToR, which store voxels in the scanner's axes.
INTERFILE_SUFFIXES = (".hv", ".hdr")


class AttenuationLogic(WorkerLogic):
    """The part of `BoneAtlasFusionLogic` that works with CT and PET volumes.

    In every method, `kvp` overrides the tube voltage. By default, a CT from the DICOM database uses the
    voltage in its header, and a pseudo-CT that of the run that made it. Any other CT uses `atlasKvp`, or else
    120 kVp.
    """

    def muMap(self, ctNode: Any, petNode: Any = None, **options: Any) -> Any:
        """Convert a CT or pseudo-CT to a volume node in 1/cm, on the voxels of `petNode` if it is given."""
        return self.startMuMap(ctNode, petNode, **options).wait()

    def startMuMap(
        self, ctNode: Any, petNode: Any = None, *, kvp: int | None = None, atlasKvp: int | None = None
    ) -> Job[Any]:
        """Start `muMap` in the background."""
        kvp = chooseKvp(ctNode, kvp, atlasKvp)
        return Job(Attenuation.createMuMap(self.worker, ctNode, petNode, kvp), [ctNode, petNode])

    def exportMuMap(self, ctNode: Any, file: Path | str, petNode: Any = None, **options: Any) -> str:
        """Write the attenuation map as NIfTI, for STIR (.hv) or for CASToR (.hdr), and return a summary."""
        return self.startExportMuMap(ctNode, file, petNode, **options).wait()

    def startExportMuMap(
        self,
        ctNode: Any,
        file: Path | str,
        petNode: Any = None,
        *,
        kvp: int | None = None,
        atlasKvp: int | None = None,
        position: str | None = None,
        overwrite: bool = False,
    ) -> Job[str]:
        """Start `exportMuMap` in the background.

        STIR and CASToR need the patient `position`. It is required unless the header of the PET, the CT or
        the MR states it. An existing file is replaced only with `overwrite`.
        """
        outputPath, options = resolveUserPath(file), ["--overwrite"] * overwrite
        if outputPath.suffix in INTERFILE_SUFFIXES:
            position, choices = position or findPatientPosition(ctNode, petNode), ", ".join(PATIENT_POSITIONS)
            if not position:
                message = _("No image states the patient position. Choose one of {choices}.")
                raise InputError(message.format(choices=choices))
            if position not in PATIENT_POSITIONS:
                message = _("STIR and CASToR have no patient position {position}. Choose one of {choices}.")
                raise InputError(message.format(position=position, choices=choices))
            options.append(f"--position={position}")
        kvp = chooseKvp(ctNode, kvp, atlasKvp)
        steps = Attenuation.exportMuMap(self.worker, ctNode, petNode, outputPath, kvp, options)
        return Job(steps, [ctNode, petNode])

    def exportDicom(
        self, mrNode: Any, segmentation: Any, source: Path | str | None, folder: Path | str, **options: Any
    ) -> str:
        """Write a DICOM SEG, and `pseudoCt` as a CT series, into the directory `folder`. Return a summary.

        `source` is the directory of the series that `mrNode` was loaded from. It may be None for a volume
        that was loaded from Slicer's DICOM database.
        """
        return self.startExportDicom(mrNode, segmentation, source, folder, **options).wait()

    def startExportDicom(
        self,
        mrNode: Any,
        segmentation: Any,
        source: Path | str | None,
        folder: Path | str,
        *,
        pseudoCt: Any = None,
        kvp: int | None = None,
        atlasKvp: int | None = None,
        overwrite: bool = False,
    ) -> Job[str]:
        """Start `exportDicom` in the background. A previous export is replaced only with `overwrite`."""
        options, sourcePath = ["--overwrite"] * overwrite, resolveUserPath(source) if source else None
        kvp = chooseKvp(pseudoCt, kvp, atlasKvp)
        steps = Attenuation.exportDicom(
            self.worker, mrNode, segmentation, pseudoCt, kvp, sourcePath, resolveUserPath(folder), options
        )
        return Job(steps, [mrNode, segmentation, pseudoCt])

    def comparePet(self, petNode: Any, referenceCt: Any, testCt: Any = None, **options: Any) -> PetComparison:
        """Simulate the error in uptake when `testCt` replaces `referenceCt`, or measure it in `testPet`."""
        return self.startComparePet(petNode, referenceCt, testCt, **options).wait()

    def startComparePet(
        self,
        petNode: Any,
        referenceCt: Any,
        testCt: Any = None,
        *,
        testPet: Any = None,
        regions: Any = None,
        boneOnly: bool = False,
        kvp: int | None = None,
        atlasKvp: int | None = None,
    ) -> Job[PetComparison]:
        """Start `comparePet` in the background.

        `regions` is a segmentation of additional regions to measure. With `boneOnly`, the reference CT
        receives the air, lung and soft tissue of the test CT, so that only bone differs.
        """
        images = {"reference": referenceCt, "test": testCt, "test-pet": testPet}
        options = ["--bone-only"] * boneOnly
        for role in ("reference", "test"):
            if images[role]:
                options.append(f"--{role}-kvp={chooseKvp(images[role], kvp, atlasKvp)}")
        steps = comparePet(self.worker, petNode, images, regions, options)
        return Job(steps, [petNode, regions, *images.values()])
