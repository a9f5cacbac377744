"""The self-test, which runs the engine on a generated phantom and compares with its reference labels."""

import slicer
from slicer.ScriptedLoadableModule import ScriptedLoadableModuleTest

from boneatlas.scene.selftests import CHECKED_BONES, applyTestTransform, computeDiceByName

from .Logic import ArticulatedAtlasLogic


class ArticulatedAtlasTest(ScriptedLoadableModuleTest):
    def setUp(self) -> None:
        slicer.mrmlScene.Clear()

    def test_adaptAndPropagate_matchReferenceUnderTransform(self) -> None:
        logic = ArticulatedAtlasLogic()
        if slicer.app.testingEnabled():
            logic.installDependencies()
        self.delayDisplay("Generating a phantom")
        ct, mr, ctReference, mrReference = logic.loadSampleData()
        applyTestTransform([ct, ctReference])

        self.delayDisplay("Segmenting the CT")
        ctSegmentation = logic.adapt(ct)
        dice = computeDiceByName(ctSegmentation, ctReference, ct, CHECKED_BONES)
        self.assertGreater(min(dice.values()), 0.6, dice)

        self.delayDisplay("Propagating the labels to the MR")
        dice = computeDiceByName(
            logic.propagate(ct, mr, ctLabels=ctSegmentation), mrReference, mr, CHECKED_BONES
        )
        self.assertGreater(min(dice.values()), 0.6, dice)
        self.delayDisplay("Test passed")
