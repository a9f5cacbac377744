"""The panel's settings."""

from boneatlas.scene.parameters import DIRECTORY_SOURCE, NodePairs, NodeReference, Parameters, Setting

CT_TAB, MR_TAB, TRAINING_TAB = range(3)


class ArticulatedParameters(Parameters):
    tab = Setting("tab", CT_TAB)
    ct = NodeReference("ct")
    ctResult = NodeReference("ctResult")
    mr = NodeReference("mr")
    mrResult = NodeReference("mrResult")
    atlasSource = Setting("atlasSource", "shipped")
    atlasFile = Setting("atlasFile", "")
    strategy = Setting("strategy", "dynamic")
    fusionPercent = Setting("fusionPercent", 0)
    caseSource = Setting("caseSource", DIRECTORY_SOURCE)
    caseDirectory = Setting("caseFolder", "")
    casePairs = NodePairs("casePairs")
    modality = Setting("modality", "ct")
    trainedFile = Setting("trainedFile", "")

    @property
    def selectedAtlasFile(self) -> str | None:
        return self.atlasFile if self.atlasSource == "file" else None
