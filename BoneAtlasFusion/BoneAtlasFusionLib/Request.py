"""The inputs and settings of one multi-atlas segmentation."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from slicer.i18n import tr as _

from boneatlas.common.errors import InputError
from boneatlas.common.options.fusion import DEFAULT_METHOD
from boneatlas.common.options.registration import DEFAULT_METRIC, DEFAULT_PREPROCESSING, DEFAULT_REGISTRATION
from boneatlas.scene.libraries import DirectoryLibrary, Library, NodePair, SceneLibrary


@dataclass(frozen=True)
class SegmentationRequest:
    """The target MR, the library and the settings. None for a number selects its default."""

    mr: Any
    library: Library
    method: str = DEFAULT_METHOD
    exclude: Collection[str] = ()
    registration: str = DEFAULT_REGISTRATION
    preprocess: str = DEFAULT_PREPROCESSING
    windowMm: float | None = None
    beta: float | None = None
    kvp: int | None = None
    metric: str = DEFAULT_METRIC

    def getIncludedCases(self) -> dict[str, object]:
        return {
            name: state for name, state in self.library.getCaseStates().items() if name not in self.exclude
        }

    def formatRegistrationOptions(self) -> list[str]:
        return [
            f"--registration={self.registration}",
            f"--metric={self.metric}",
            f"--preprocess={self.preprocess}",
        ]

    def formatFusionOptions(self) -> list[str]:
        options = {"method": self.method, "window": self.windowMm, "beta": self.beta, "kvp": self.kvp}
        return [f"--{name}={value}" for name, value in options.items() if value is not None]


def createLibrary(atlasDirectory: Path | str | None, atlasNodes: Sequence[NodePair] | None) -> Library:
    if atlasDirectory and not atlasNodes and isinstance(atlasDirectory, Path | str):
        return DirectoryLibrary(atlasDirectory)
    if atlasNodes and not atlasDirectory:
        return SceneLibrary(atlasNodes, "mr")
    raise InputError(_("Give either the path of an atlas directory or atlasNodes=[(mr, labels), ...]."))
