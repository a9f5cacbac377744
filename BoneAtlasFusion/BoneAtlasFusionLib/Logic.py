"""Multi-atlas segmentation of scene nodes. It works without the panel."""

import shutil
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import slicer
from slicer.i18n import tr as _

from boneatlas import __version__
from boneatlas.common.errors import InputError, RegistrationError
from boneatlas.common.files.records import read_run_record
from boneatlas.common.options.fusion import DEFAULT_LABEL_METHOD, DEFAULT_METHOD, check_method
from boneatlas.common.options.pet import DEFAULT_KVP
from boneatlas.scene import samples
from boneatlas.scene.frames import Frame, VolumeFrame
from boneatlas.scene.images import loadVolume, loadVolumeOnFrame, writeVolume
from boneatlas.scene.job import Job, Steps
from boneatlas.scene.libraries import NodePair, addCase
from boneatlas.scene.paths import openWorkspace
from boneatlas.scene.records import convertCentresToIjk, storeRecord
from boneatlas.scene.segmentations import (
    createEnclosingFrame,
    getReferenceVolume,
    loadSegmentation,
    writeLabels,
)
from boneatlas.scene.tables import addTableNode, selectColumns
from boneatlas.scene.views import setWindow
from boneatlas.scene.worker import translateMessages

from .Attenuation import DISPLAY_STYLES
from .AttenuationLogic import AttenuationLogic
from .Request import SegmentationRequest, createLibrary
from .WarpedAtlases import WarpedAtlases

SAMPLE_ATLAS_COUNT = 4


class BoneAtlasFusionLogic(AttenuationLogic):
    warpedAtlases: WarpedAtlases | None = None
    """The warped atlases of the latest run with `review=True`, while its result is in the scene."""

    def segment(
        self, mrNode: Any, atlasFolder: Path | str | None = None, method: str = DEFAULT_METHOD, **options: Any
    ) -> Any:
        """Segment the bones in `mrNode`, and return a segmentation node. See `startSegment` for options."""
        return self.startSegment(mrNode, atlasFolder, method, **options).wait()

    def startSegment(
        self,
        mrNode: Any,
        atlasFolder: Path | str | None = None,
        method: str = DEFAULT_METHOD,
        *,
        atlasNodes: Sequence[NodePair] | None = None,
        outputNode: Any = None,
        review: bool = False,
        **settings: Any,
    ) -> Job[Any]:
        """Start `segment` in the background.

        Args:
            mrNode: The MR volume node to segment.
            atlasFolder: The directory of the atlas library. Give either this or `atlasNodes`.
            method: The name of the fusion method.
            atlasNodes: Pairs of an MR volume node and its segmentation or label map node.
            outputNode: The segmentation node for the result. It is used only if it is empty or an unedited
                result for this MR. Otherwise, and by default, a new node is added.
            review: Whether to keep the warped atlases, so that a later call with another method or with fewer
                atlases skips the registration.
            **settings: `exclude`, `registration`, `metric`, `preprocess`, `windowMm`, `beta` and `kvp`.
        """
        request = SegmentationRequest(mrNode, createLibrary(atlasFolder, atlasNodes), method, **settings)
        return self.startRequest(request, outputNode, review)

    def startRequest(
        self, request: SegmentationRequest, outputNode: Any = None, review: bool = False
    ) -> Job[Any]:
        check_method(request.method, has_images=True)
        if self.warpedAtlases and self.warpedAtlases.isReusableFor(request):
            steps = self._fuseWarpedAtlases(self.warpedAtlases, request, outputNode, review)
            return Job(steps, [request.mr, self.warpedAtlases.segmentation])
        steps = self._registerAndFuse(VolumeFrame(request.mr), request, outputNode, review)
        return Job(steps, [request.mr, *request.library.nodes])

    def fuse(
        self, segmentations: Sequence[Any], method: str = DEFAULT_LABEL_METHOD, referenceVolume: Any = None
    ) -> Any:
        """Fuse segmentations that are already aligned, matching their segments by name.

        The result is on the voxels of `referenceVolume`, or else of the first segmentation.
        """
        return self.startFuse(segmentations, method, referenceVolume).wait()

    def startFuse(
        self, segmentations: Sequence[Any], method: str = DEFAULT_LABEL_METHOD, referenceVolume: Any = None
    ) -> Job[Any]:
        """Start `fuse` in the background."""
        check_method(method, has_images=False)
        if not segmentations:
            raise InputError(_("There is nothing to fuse. Give a list of segmentation nodes."))
        frame = VolumeFrame(referenceVolume) if referenceVolume else createEnclosingFrame(segmentations)
        return Job(self._fuse(frame, segmentations, method), [frame.node, *segmentations])

    def evaluate(self, segmentation: Any, reference: Any) -> Any:
        """Score a segmentation against a reference, bone by bone, and return a table node."""
        return self.startEvaluate(segmentation, reference).wait()

    def startEvaluate(self, segmentation: Any, reference: Any) -> Job[Any]:
        """Start `evaluate` in the background."""
        volume = getReferenceVolume(segmentation)
        frame = VolumeFrame(volume) if volume else createEnclosingFrame([segmentation, reference])
        return Job(self._evaluate(frame, segmentation, reference), [segmentation, reference])

    def hasResultVolume(self, name: str) -> bool:
        return bool(self.warpedAtlases and (self.warpedAtlases.resultDirectory / f"{name}.nii.gz").is_file())

    def loadResultVolume(self, name: str) -> Any:
        """Load `probability`, `coverage`, `disagreement`, `pseudo_ct` or `mu_map` of the last review run."""
        if not self.warpedAtlases:
            raise InputError(_("No run has been kept. Segment with review=True first."))
        if not self.hasResultVolume(name):
            message = _(
                "The run wrote no '{name}'. For pseudo_ct and mu_map, the atlases need CT "
                "and must cover the body."
            )
            raise InputError(message.format(name=name))
        title = f"{self.warpedAtlases.segmentation.GetName()} {name}"
        volume = loadVolumeOnFrame(
            self.warpedAtlases.frame, self.warpedAtlases.resultDirectory / f"{name}.nii.gz", title
        )
        if name in DISPLAY_STYLES:
            setWindow(volume, DISPLAY_STYLES[name])
            storeRecord(volume, {"kvp": self.warpedAtlases.kvp or DEFAULT_KVP})
        return volume

    def addToLibrary(self, mrNode: Any, segmentation: Any, atlasFolder: Path | str, caseName: str) -> Path:
        """Save an MR and its corrected segmentation as a new case, and return the case directory."""
        return addCase(atlasFolder, caseName, (mrNode, segmentation), "mr")

    def loadSampleData(self) -> tuple[Any, Any, Path]:
        """Return a generated phantom's MR node, its reference labels, and a directory of phantom atlases."""
        return self.startLoadSampleData().wait()

    def startLoadSampleData(self) -> Job[tuple[Any, Any, Path]]:
        """Start `loadSampleData` in the background."""
        return Job(self._loadSampleData())

    def deleteWarpedAtlases(self) -> None:
        if self.warpedAtlases:
            self.warpedAtlases.delete()
            self.warpedAtlases = None

    def _registerAndFuse(
        self, frame: VolumeFrame, request: SegmentationRequest, outputNode: Any, review: bool
    ) -> Steps[Any]:
        warped = WarpedAtlases(request, frame)
        with ExitStack() as cleanupStack, openWorkspace() as directory:
            cleanupStack.callback(warped.delete)
            target, outputPath = writeVolume(frame, warped.targetPath), directory / "out"
            atlases = yield from request.library.prepareArguments(directory, request.exclude)
            options: list[str | Path] = [*request.formatRegistrationOptions(), *request.formatFusionOptions()]
            if review:
                options += ["--review", "--warped", warped.caseDirectory]
            yield from self.worker.run(
                ["segment", target, "--atlases", *atlases, "--out", outputPath, *options]
            )
            warped.atlasRecords = read_run_record(outputPath).results["atlases"]
            segmentation = _loadResult(warped, request, outputPath, outputNode)
            if self.warpedAtlases and (review or self.warpedAtlases.segmentation == segmentation):
                self.deleteWarpedAtlases()
            if review:
                self.warpedAtlases = warped
                warped.attachToResult(segmentation, outputPath, request.kvp, self.deleteWarpedAtlases)
                cleanupStack.pop_all()
        return segmentation

    def _fuseWarpedAtlases(
        self, warped: WarpedAtlases, request: SegmentationRequest, outputNode: Any, review: bool
    ) -> Steps[Any]:
        included = request.getIncludedCases()
        if not set(included) & set(warped.names):
            raise RegistrationError(_("None of the included atlases could be registered. Include others."))
        with openWorkspace() as directory:
            outputPath = directory / "out"
            options = [f"--exclude={name}" for name in warped.names if name not in included]
            options += [*request.formatFusionOptions(), *(["--review"] if review else [])]
            yield from self.worker.run(
                ["fuse", warped.caseDirectory, "--target", warped.targetPath, "--out", outputPath, *options]
            )
            segmentation = _loadResult(warped, request, outputPath, outputNode)
            if review or segmentation == warped.segmentation:
                warped.attachToResult(segmentation, outputPath, request.kvp, self.deleteWarpedAtlases)
        return segmentation

    def _fuse(self, frame: Frame, segmentations: Sequence[Any], method: str) -> Steps[Any]:
        with openWorkspace() as directory:
            files = []
            for index, segmentation in enumerate(segmentations, start=1):
                yield _("Reading {name}").format(name=segmentation.GetName()), 0.0
                files.append(writeLabels(segmentation, frame, directory / f"segmentation {index}"))
            outputPath = directory / "out" / "labels.nii.gz"
            yield from self.worker.run(["fuse", *files, f"--method={method}", "--out", outputPath])
            return loadSegmentation(frame, outputPath.parent, _("Fused by {method}").format(method=method))

    def _evaluate(self, frame: Frame, segmentation: Any, reference: Any) -> Steps[Any]:
        with openWorkspace() as directory:
            files = [writeLabels(segmentation, frame, directory / "result")]
            files.append(writeLabels(reference, frame, directory / "reference"))
            output = yield from self.worker.run(["evaluate", *files])
        name = _("{result} against {reference}").format(
            result=segmentation.GetName(), reference=reference.GetName()
        )
        return addTableNode(name, _createScoreColumns(output.results))

    def _loadSampleData(self) -> Steps[tuple[Any, Any, Path]]:
        library = Path(slicer.app.cachePath) / f"BoneAtlas {__version__} sample atlases"
        with openWorkspace() as directory:
            target, *_atlases = yield from samples.generatePhantoms(
                self.worker, directory / "cases", SAMPLE_ATLAS_COUNT + 1
            )
            mr = loadVolume(target / "mr.nii.gz", _("Phantom MR"))
            reference = samples.loadReferenceLabels(target, mr, _("Phantom reference labels"))
            shutil.copytree(
                target.parent, library, ignore=shutil.ignore_patterns(target.name), dirs_exist_ok=True
            )
        return mr, reference, library


def _loadResult(
    warped: WarpedAtlases, request: SegmentationRequest, resultDirectory: Path, outputNode: Any
) -> Any:
    run = read_run_record(resultDirectory)
    name = _("{mr} bones").format(mr=request.mr.GetName())
    segmentation = loadSegmentation(warped.frame, resultDirectory, name, outputNode)
    weights = {atlas["name"]: atlas["weight"] for atlas in run.results["atlases"] if atlas["used"]}
    record = {
        "method": request.method,
        "atlases": [{**atlas, "weight": weights.get(atlas["name"])} for atlas in warped.atlasRecords],
        "warnings": translateMessages(run.warnings),
        "doubtful_regions": convertCentresToIjk(run.results.get("doubtful_regions", []), warped.frame),
    }
    storeRecord(segmentation, record)
    return segmentation


def _createScoreColumns(scores: Mapping[str, Any]) -> dict[str, list[Any]]:
    rows = {_("All bones"): scores["overall"], **scores["bones"]}
    titles = {
        "dice": _("Dice"),
        "mean_surface_distance_mm": _("Mean distance (mm)"),
        "hausdorff_mm": _("Hausdorff (mm)"),
        "relative_volume_difference_percent": _("Volume difference (%)"),
        "sensitivity": _("Sensitivity"),
        "jaccard": _("Jaccard"),
        "fragments": _("Fragments"),
    }
    return {_("Bone"): list(rows), **selectColumns(rows.values(), titles)}
