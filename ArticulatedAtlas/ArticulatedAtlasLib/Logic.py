"""The articulated atlas applied to scene nodes. It works without the panel."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from slicer.i18n import tr as _

from boneatlas.common.errors import OutputError
from boneatlas.scene import samples
from boneatlas.scene.frames import VolumeFrame
from boneatlas.scene.images import loadVolume, writeVolume
from boneatlas.scene.job import Job, Steps
from boneatlas.scene.libraries import DirectoryLibrary, Library, NodePair, SceneLibrary
from boneatlas.scene.logic import WorkerLogic
from boneatlas.scene.paths import openWorkspace, resolveUserPath
from boneatlas.scene.segmentations import loadSegmentation, writeLabels
from boneatlas.scene.worker import WorkerOutput

from .Pins import getPlacedPins
from .ResultNodes import ResultNodes

type AtlasFile = Path | str | None
"""The path of a trained atlas, or None for the built-in head-and-neck atlas."""


class ArticulatedAtlasLogic(WorkerLogic):
    def adapt(self, ctNode: Any, atlasFile: AtlasFile = None, **options: Any) -> Any:
        """Name and segment each bone, and return a segmentation node. See `startAdapt` for options."""
        return self.startAdapt(ctNode, atlasFile, **options).wait()

    def startAdapt(
        self,
        ctNode: Any,
        atlasFile: AtlasFile = None,
        *,
        strategy: str = "dynamic",
        pins: Any = None,
        outputNode: Any = None,
    ) -> Job[Any]:
        """Start `adapt` in the background.

        Args:
            ctNode: The volume node to segment.
            atlasFile: The path of a trained atlas. None selects the built-in head-and-neck atlas.
            strategy: `dynamic` activates the bones one after another, and `plain` fits all at once.
            pins: A markups point list. Each point's label names the bone that contains the point.
            outputNode: The segmentation node for the result. It is used only if it is empty or an unedited
                result for this image. Otherwise, and by default, a new node is added.
        """
        frame = VolumeFrame(ctNode)
        options = [f"--strategy={strategy}", *_formatAtlasOption(atlasFile)]
        for name, position in getPlacedPins(pins):
            options.append(f"--pin={name}={','.join(map(str, frame.convertWorldToFilePoint(position)))}")
        return Job(self._adapt(frame, options, outputNode), [ctNode])

    def propagate(self, ctNode: Any, mrNode: Any, atlasFile: AtlasFile = None, **options: Any) -> Any:
        """Propagate the CT's bone labels to an MR of the same patient, and return a segmentation node."""
        return self.startPropagate(ctNode, mrNode, atlasFile, **options).wait()

    def startPropagate(
        self,
        ctNode: Any,
        mrNode: Any,
        atlasFile: AtlasFile = None,
        *,
        ctLabels: Any = None,
        outputNode: Any = None,
    ) -> Job[Any]:
        """Start `propagate` in the background.

        `ctLabels` is a segmentation of the CT. By default, the atlas segments the CT first. `atlasFile` and
        `outputNode` are as in `startAdapt`.
        """
        steps = self._propagate(VolumeFrame(ctNode), VolumeFrame(mrNode), ctLabels, atlasFile, outputNode)
        return Job(steps, [ctNode, mrNode, ctLabels])

    def train(self, cases: Path | str | Sequence[NodePair], atlasFile: Path | str, **options: Any) -> str:
        """Train an atlas from a directory or from (volume, labels) node pairs, and write it to `atlasFile`.

        Returns a summary, which names any cases whose labels are implausible.
        """
        return self.startTrain(cases, atlasFile, **options).wait()

    def startTrain(
        self,
        cases: Path | str | Sequence[NodePair],
        atlasFile: Path | str,
        *,
        modality: str | None = None,
        overwrite: bool = False,
    ) -> Job[str]:
        """Start `train` in the background.

        `modality` is `ct` or `mr`. The default is `ct`, unless the cases in a directory have only MR. The
        volume of a pair may be None. An existing file is replaced only with `overwrite`.
        """
        outputPath = resolveUserPath(atlasFile)
        if outputPath.exists() and not overwrite:
            raise OutputError(
                _("{file} exists. Choose another name, or pass overwrite=True.").format(file=outputPath)
            )
        library: Library
        library = (
            DirectoryLibrary(cases)
            if isinstance(cases, Path | str)
            else SceneLibrary(cases, modality or "ct")
        )
        return Job(self._train(library, outputPath, modality, overwrite), library.nodes)

    def companions(self, segmentation: Any) -> ResultNodes:
        """Return the table, the transforms and the other nodes that belong to the result `segmentation`."""
        return ResultNodes(segmentation)

    def loadSampleData(self) -> tuple[Any, Any, Any, Any]:
        """Return a generated phantom's CT, its MR in another neck pose, and the reference labels of each."""
        return self.startLoadSampleData().wait()

    def startLoadSampleData(self) -> Job[tuple[Any, Any, Any, Any]]:
        """Start `loadSampleData` in the background."""
        return Job(self._loadSampleData())

    def _adapt(self, frame: VolumeFrame, options: list[str], outputNode: Any) -> Steps[Any]:
        with openWorkspace() as directory:
            image, outputPath = writeVolume(frame, directory / "image.nrrd"), directory / "out"
            yield from self.worker.run(["adapt", image, "--out", outputPath, *options])
            segmentation = loadSegmentation(
                frame, outputPath, _("{name} bones").format(name=frame.node.GetName()), outputNode
            )
            ResultNodes(segmentation).addBones(outputPath, None, frame)
        return segmentation

    def _propagate(
        self, ct: VolumeFrame, mr: VolumeFrame, labels: Any, atlas: AtlasFile, outputNode: Any
    ) -> Steps[Any]:
        with openWorkspace() as directory:
            images, outputPath = (
                [writeVolume(ct, directory / "ct.nrrd"), writeVolume(mr, directory / "mr.nrrd")],
                directory / "out",
            )
            options = _formatAtlasOption(atlas)
            if labels:
                options.append(f"--labels={writeLabels(labels, ct, directory / 'labels')}")
            yield from self.worker.run(["propagate", *images, "--out", outputPath, *options])
            ct.checkCurrent()
            segmentation = loadSegmentation(
                mr, outputPath, _("{name} bones").format(name=mr.node.GetName()), outputNode
            )
            ResultNodes(segmentation).addBones(outputPath, ct, mr)
            ResultNodes(segmentation).addPropagation(outputPath, ct, mr)
        return segmentation

    def _train(self, library: Library, outputPath: Path, modality: str | None, overwrite: bool) -> Steps[str]:
        with openWorkspace() as directory:
            cases = yield from library.prepareArguments(directory, exclude=())
            options = [f"--modality={modality}"] if modality else []
            output = yield from self.worker.runWithOutput(
                outputPath, ["train", *cases, *options, *["--overwrite"] * overwrite]
            )
        return _formatTrainingSummary(output, outputPath)

    def _loadSampleData(self) -> Steps[tuple[Any, Any, Any, Any]]:
        with openWorkspace() as directory:
            (ctCase,) = yield from samples.generatePhantoms(self.worker, directory / "first", 1)
            (mrCase,) = yield from samples.generatePhantoms(
                self.worker, directory / "second", 1, "--pose-seed=1"
            )
            ct = loadVolume(ctCase / "ct.nii.gz", _("Phantom CT"))
            mr = loadVolume(mrCase / "mr.nii.gz", _("Phantom MR"))
            ctReference = samples.loadReferenceLabels(ctCase, ct, _("Phantom CT reference labels"))
            return (
                ct,
                mr,
                ctReference,
                samples.loadReferenceLabels(mrCase, mr, _("Phantom MR reference labels")),
            )


def _formatTrainingSummary(output: WorkerOutput, atlasPath: Path) -> str:
    results = output.results
    bones = ", ".join(f"{name} ({count})" for name, count in results["case_counts"].items())
    lines = [
        _("Wrote the {modality} atlas {path}").format(modality=results["modality"].upper(), path=atlasPath),
        _("Bones (cases): {bones}").format(bones=bones),
    ]
    if results["without_image"]:
        message = _("{count} cases have no image, and gave only shape and posture.")
        lines.append(message.format(count=len(results["without_image"])))
    return "\n".join([*lines, *output.warnings])


def _formatAtlasOption(atlasFile: AtlasFile) -> list[str]:
    return [f"--atlas={resolveUserPath(atlasFile)}"] if atlasFile else []
