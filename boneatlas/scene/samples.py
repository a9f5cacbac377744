"""Generated sample data, with which the modules can be tried and tested without a download."""

from pathlib import Path
from typing import Any

from boneatlas.scene.frames import VolumeFrame
from boneatlas.scene.job import Steps
from boneatlas.scene.segmentations import loadSegmentation
from boneatlas.scene.worker import Worker

SPACING_MM = 2.5


def generatePhantoms(worker: Worker, directory: Path, count: int, *options: str) -> Steps[list[Path]]:
    """Write `count` head-and-neck phantoms into `directory`, and return their case directories."""
    yield from worker.run(
        ["phantoms", "--out", directory, f"--count={count}", f"--spacing={SPACING_MM}", *options]
    )
    return sorted(case for case in directory.iterdir() if case.is_dir())


def loadReferenceLabels(case: Path, volume: Any, name: str) -> Any:
    """Load a phantom's reference labels, hidden so that they are not mistaken for a result."""
    segmentation = loadSegmentation(VolumeFrame(volume), case, name)
    segmentation.GetDisplayNode().SetVisibility(False)
    return segmentation
