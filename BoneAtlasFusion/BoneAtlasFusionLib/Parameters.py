"""The panel's settings, and the titles of its choices."""

from typing import Any

from boneatlas.common.options.fusion import DEFAULT_METHOD, FUSION_METHODS, FusionSettings
from boneatlas.common.options.registration import DEFAULT_PREPROCESSING, DEFAULT_REGISTRATION
from boneatlas.scene.libraries import DirectoryLibrary, Library, SceneLibrary
from boneatlas.scene.parameters import (
    DIRECTORY_SOURCE,
    SCENE_SOURCE,
    NodePairs,
    NodeReference,
    Parameters,
    Setting,
)
from boneatlas.scene.paths import getPathError

from .Request import SegmentationRequest

AUTOMATIC_POSITION = "auto"


class FusionParameters(Parameters):
    mr = NodeReference("mr")
    result = NodeReference("result")
    reference = NodeReference("reference")
    scores = NodeReference("scores")
    comparison = NodeReference("comparison")
    atlasSource = Setting("atlasSource", DIRECTORY_SOURCE)
    atlasDirectory = Setting("atlasFolder", "")
    casePairs = NodePairs("casePairs")
    excluded = Setting("excluded", [])
    method = Setting("method", DEFAULT_METHOD)
    registration = Setting("registration", DEFAULT_REGISTRATION)
    preprocess = Setting("preprocess", DEFAULT_PREPROCESSING)
    windowMm = Setting("windowMm", 0.0)
    beta = Setting("beta", FusionSettings.beta)
    overlay = Setting("overlay", "none")
    overlayPercent = Setting("overlayPercent", 50)
    comparisonMethod = Setting("comparisonMethod", "vote")
    pseudoCt = NodeReference("pseudoCt")
    pet = NodeReference("pet")
    referenceCt = NodeReference("referenceCt")
    testPet = NodeReference("testPet")
    regions = NodeReference("regions")
    petErrors = NodeReference("petErrors")
    kvp = Setting("kvp", None)
    boneOnly = Setting("boneOnly", False)
    mapFile = Setting("mapFile", "")
    position = Setting("position", AUTOMATIC_POSITION)
    dicomSource = Setting("dicomSource", "")
    dicomDirectory = Setting("dicomFolder", "")

    def getAtlasPathError(self) -> str:
        return getPathError(self.atlasDirectory) if self.atlasSource == DIRECTORY_SOURCE else ""

    def createLibrary(self) -> Library:
        if self.atlasSource == DIRECTORY_SOURCE and self.atlasDirectory and not self.getAtlasPathError():
            return DirectoryLibrary(self.atlasDirectory)
        return SceneLibrary(self.casePairs if self.atlasSource == SCENE_SOURCE else [], "mr")

    def findTargetCases(self) -> list[str]:
        """Return the atlases in the scene whose image is the target MR. They would reproduce their labels."""
        pairs = SceneLibrary(self.casePairs, "mr").pairs if self.atlasSource == SCENE_SOURCE else {}
        return [name for name, (volume, _labels) in pairs.items() if volume == self.mr]

    def createRequest(self, **changes: Any) -> SegmentationRequest:
        library = self.createLibrary()
        settings = {
            "method": self.method,
            "exclude": [
                name for name in library.getCaseStates() if name in (*self.excluded, *self.findTargetCases())
            ],
            "registration": self.registration,
            "preprocess": self.preprocess,
            "windowMm": self.windowMm or None,
            "beta": self.beta,
            "kvp": self.kvp,
        }
        return SegmentationRequest(self.mr, library, **{**settings, **changes})


def getMethodTitles() -> dict[str, str]:
    """Map the name of each fusion method in the registry to its title, with the default method first."""
    methods = sorted(FUSION_METHODS, key=lambda method: method.name != DEFAULT_METHOD)
    return {method.name: method.title for method in methods}
