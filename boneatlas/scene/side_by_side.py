"""A layout that compares two segmentations in linked slice views."""

import json
from typing import Any

import numpy as np
import slicer

from boneatlas.scene.views import showOutline

PREVIOUS_VIEWS_ATTRIBUTE = "BoneAtlas.PreviousViews"


class SideBySideView:
    """Two segmentations in two linked views of one slice. `close()` hides the right segmentation.

    The previous view settings are stored in an attribute of `right`, so that they are saved with the scene.
    """

    VIEWS = ("Red", "Yellow")

    def __init__(self, left: Any, right: Any) -> None:
        scene = slicer.mrmlScene
        self.segmentations = (left, right)
        self._layoutNode = scene.GetFirstNodeByClass("vtkMRMLLayoutNode")
        self._slices = [scene.GetSingletonNode(name, "vtkMRMLSliceNode") for name in self.VIEWS]
        self._composites = [scene.GetSingletonNode(name, "vtkMRMLSliceCompositeNode") for name in self.VIEWS]
        if not self.isShowing(right):
            self._openViews()
        self._previous = json.loads(right.GetAttribute(PREVIOUS_VIEWS_ATTRIBUTE))

    @staticmethod
    def isShowing(right: Any) -> bool:
        return bool(right and right.GetAttribute(PREVIOUS_VIEWS_ATTRIBUTE))

    def close(self) -> None:
        for segmentation in self.segmentations:
            if display := segmentation.GetDisplayNode():
                display.RemoveAllViewNodeIDs()
        self.segmentations[1].RemoveAttribute(PREVIOUS_VIEWS_ATTRIBUTE)
        self.segmentations[1].SetDisplayVisibility(False)
        for composite, linked in zip(self._composites, self._previous["linked"], strict=True):
            composite.SetLinkedControl(linked)
        self._setPlane(np.array(self._previous["sliceToRas"]))
        self._layoutNode.SetViewArrangement(self._previous["layout"])

    def _openViews(self) -> None:
        # The Yellow view is sagittal by default, which is the best plane for a spine.
        leftSlice, rightSlice = self._slices
        previous = {
            "layout": self._layoutNode.GetViewArrangement(),
            "linked": [composite.GetLinkedControl() for composite in self._composites],
            "sliceToRas": slicer.util.arrayFromVTKMatrix(leftSlice.GetSliceToRAS()).tolist(),
        }
        self.segmentations[1].SetAttribute(PREVIOUS_VIEWS_ATTRIBUTE, json.dumps(previous))
        self._layoutNode.SetViewArrangement(self._layoutNode.SlicerLayoutSideBySideView)
        self._setPlane(slicer.util.arrayFromVTKMatrix(rightSlice.GetSliceToRAS()))
        leftSlice.SetFieldOfView(*rightSlice.GetFieldOfView())
        for segmentation, view, composite in zip(
            self.segmentations, self._slices, self._composites, strict=True
        ):
            composite.SetLinkedControl(True)
            showOutline(segmentation)
            segmentation.GetDisplayNode().SetDisplayableOnlyInView(view.GetID())

    def _setPlane(self, sliceToRas: np.ndarray) -> None:
        slicer.util.updateVTKMatrixFromArray(self._slices[0].GetSliceToRAS(), sliceToRas)
        self._slices[0].UpdateMatrices()
