"""The self-test, which runs the engine on generated phantoms and compares with their reference labels."""

import slicer
from slicer.ScriptedLoadableModule import ScriptedLoadableModuleTest

from boneatlas.scene.selftests import CHECKED_BONES, applyTestTransform, computeDiceByName

from .Logic import BoneAtlasFusionLogic


class BoneAtlasFusionTest(ScriptedLoadableModuleTest):
    def setUp(self) -> None:
        slicer.mrmlScene.Clear()

    def test_segment_matchesReferenceUnderTransform(self) -> None:
        logic = BoneAtlasFusionLogic()
        if slicer.app.testingEnabled():
            logic.installDependencies()
        self.delayDisplay("Generating phantoms")
        mr, reference, atlasDirectory = logic.loadSampleData()
        applyTestTransform([mr, reference])

        self.delayDisplay("Registering and fusing")
        segmentation = logic.segment(mr, atlasDirectory)

        dice = computeDiceByName(segmentation, reference, mr, CHECKED_BONES)
        self.assertGreater(min(dice.values()), 0.75, dice)
        self.assertGreater(sum(dice.values()) / len(dice), 0.85, dice)
        self.delayDisplay("Test passed")
