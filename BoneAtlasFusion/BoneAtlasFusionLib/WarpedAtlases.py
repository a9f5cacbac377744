"""The warped atlases of one run, kept on disk for review and for repeated fusion."""

import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import slicer

from boneatlas.scene.frames import VolumeFrame
from boneatlas.scene.paths import createTemporaryDirectory
from boneatlas.scene.records import Record

from .Request import SegmentationRequest


class WarpedAtlases:
    """The files of one result. They are deleted with the result, with its MR or with the scene."""

    def __init__(self, request: SegmentationRequest, frame: VolumeFrame) -> None:
        self.frame = frame
        self.segmentation: Any = None
        self.kvp = request.kvp
        self.atlasRecords: list[Record] = []
        self._registeredCaseStates = request.getIncludedCases()
        self._registrationOptions = request.formatRegistrationOptions()
        self._temporaryDirectory = createTemporaryDirectory()
        self._observerTags: list[int] = []
        self.targetPath = Path(self._temporaryDirectory.name) / "mr.nrrd"
        self.caseDirectory = Path(self._temporaryDirectory.name) / "warped"
        self.resultDirectory = Path(self._temporaryDirectory.name) / "results"

    @property
    def names(self) -> list[str]:
        """The names of the atlases that passed screening."""
        return [
            record["name"] for record in self.atlasRecords if (self.caseDirectory / record["name"]).is_dir()
        ]

    def isReusableFor(self, request: SegmentationRequest) -> bool:
        """Return whether registering for `request` would only reproduce these warped atlases."""
        included = request.getIncludedCases()
        return (
            request.mr == self.frame.node
            and bool(included)
            and set(request.exclude) <= set(request.library.getCaseStates())
            and request.formatRegistrationOptions() == self._registrationOptions
            and all(self._registeredCaseStates.get(name) == state for name, state in included.items())
            and self.frame.isCurrent()
        )

    def attachToResult(
        self, segmentation: Any, resultDirectory: Path, kvp: int | None, onOrphaned: Callable[[], None]
    ) -> None:
        """Take over `resultDirectory`. Call `onOrphaned` when `segmentation` or its MR is removed."""
        self.segmentation, self.kvp = segmentation, kvp
        shutil.rmtree(self.resultDirectory, ignore_errors=True)
        resultDirectory.rename(self.resultDirectory)

        def onSceneEvent(scene: Any, event: str) -> None:
            if scene.IsClosing() or not all(map(scene.IsNodePresent, (self.segmentation, self.frame.node))):
                onOrphaned()

        scene = slicer.mrmlScene
        if not self._observerTags:
            events = (scene.StartCloseEvent, scene.NodeRemovedEvent)
            # This priority runs after the job's observers, and before the panel's.
            self._observerTags = [scene.AddObserver(event, onSceneEvent, 0.5) for event in events]

    def delete(self) -> None:
        while self._observerTags:
            slicer.mrmlScene.RemoveObserver(self._observerTags.pop())
        self._temporaryDirectory.cleanup()
