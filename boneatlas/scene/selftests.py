"""Helpers for both modules' self-tests."""

from collections.abc import Iterable
from typing import Any

import slicer
import vtk

from boneatlas.common.anatomy import VERTEBRAE

CHECKED_BONES = ("skull", "mandible", *VERTEBRAE[:8])


def applyTestTransform(nodes: Iterable[Any]) -> None:
    """Give `nodes` a common rigid parent transform, so that a self-test also checks the result's pose."""
    rigidTransform = vtk.vtkTransform()
    rigidTransform.Translate(40, -25, 60)
    rigidTransform.RotateX(8)
    transform = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLLinearTransformNode", "Test transform")
    transform.SetMatrixTransformToParent(rigidTransform.GetMatrix())
    for node in nodes:
        node.SetAndObserveTransformNodeID(transform.GetID())


def computeDiceByName(
    segmentation: Any, reference: Any, volume: Any, names: Iterable[str]
) -> dict[str, float]:
    """Compute each bone's Dice from Slicer's own segment export, independently of the engine."""
    dice = {}
    for name in names:
        segmentIds = [
            node.GetSegmentation().GetSegmentIdBySegmentName(name) for node in (segmentation, reference)
        ]
        dice[name] = 0.0
        if all(segmentIds):
            predictedMask = (
                slicer.util.arrayFromSegmentBinaryLabelmap(segmentation, segmentIds[0], volume) > 0
            )
            referenceMask = slicer.util.arrayFromSegmentBinaryLabelmap(reference, segmentIds[1], volume) > 0
            dice[name] = float(
                2 * (predictedMask & referenceMask).sum() / (predictedMask.sum() + referenceMask.sum())
            )
    return dice
