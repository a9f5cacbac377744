"""Display of results in the slice and 3D views. It uses only scene nodes, so it needs no main window."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import slicer
from slicer.i18n import tr as _

from boneatlas.scene.frames import convertIjkToWorld
from boneatlas.scene.segmentations import LABELMAP, getReferenceVolume


class OverlayStyle(NamedTuple):
    """A built-in colour table, its window, and the threshold below which voxels are transparent."""

    colours: str
    low: float
    high: float
    lowerThreshold: float


HIDDEN_OUTLINE_ATTRIBUTE = "BoneAtlas.HiddenOutline"
FILL_OPACITY = 0.15
OUTLINE_PIXELS = 2
# Surfaces are built on the main thread. Above this product of the voxel count and the segment count, they are
# built only when the user presses Show 3D.
MAX_SURFACE_VOXEL_SEGMENTS = 300_000_000


def getBackgroundVolume() -> Any:
    """Return the scalar volume in the background of the slice views, or None."""
    volumes = (
        slicer.mrmlScene.GetNodeByID(view.GetBackgroundVolumeID() or "") for view in _getCompositeNodes()
    )
    return next((node for node in volumes if node and node.GetClassName() == "vtkMRMLScalarVolumeNode"), None)


def formatPreservedNotice(segmentation: Any, previous: Any) -> str:
    """Return a notice if the result was loaded into a new node instead of `previous`, or else ""."""
    if previous in (None, segmentation) or not slicer.mrmlScene.IsNodePresent(previous):
        return ""
    message = _("{previous} was kept unchanged and is now hidden. The new result is {new}.")
    return str(message.format(previous=previous.GetName(), new=segmentation.GetName()))


def showResult(segmentation: Any, previous: Any = None) -> None:
    """Display `segmentation` as outlines and as 3D surfaces, and hide the `previous` result."""
    if previous:
        previous.SetDisplayVisibility(False)
    showOutline(segmentation)
    showBackground(getReferenceVolume(segmentation))
    content = segmentation.GetSegmentation()
    labelmap = content.GetLayerDataObject(0, LABELMAP)
    if labelmap and labelmap.GetNumberOfPoints() * content.GetNumberOfSegments() < MAX_SURFACE_VOXEL_SEGMENTS:
        segmentation.CreateClosedSurfaceRepresentation()
        if slicer.app.layoutManager():
            slicer.app.layoutManager().resetThreeDViews()


def showBackground(volume: Any) -> None:
    isNew = any(view.GetBackgroundVolumeID() != volume.GetID() for view in _getCompositeNodes())
    slicer.util.setSliceViewerLayers(background=volume, fit=isNew)


def showOutline(segmentation: Any) -> None:
    display = segmentation.GetDisplayNode()
    display.SetVisibility(True)
    display.SetOpacity2DFill(FILL_OPACITY)
    display.SetSliceIntersectionThickness(OUTLINE_PIXELS)


def hideOutline(segmentation: Any) -> None:
    """Hide the outline until `restoreOutline`, which also works after saving and loading the scene."""
    if display := segmentation.GetDisplayNode():
        display.SetAttribute(HIDDEN_OUTLINE_ATTRIBUTE, "true")
        display.SetVisibility2DOutline(False)


def restoreOutline(segmentation: Any) -> None:
    display = segmentation and segmentation.GetDisplayNode()
    if display and display.GetAttribute(HIDDEN_OUTLINE_ATTRIBUTE):
        display.RemoveAttribute(HIDDEN_OUTLINE_ATTRIBUTE)
        display.SetVisibility2DOutline(True)


def setWindow(volume: Any, style: OverlayStyle) -> None:
    display = volume.GetDisplayNode()
    display.SetAndObserveColorNodeID(f"vtkMRMLColorTableNode{style.colours}")
    display.AutoWindowLevelOff()
    display.SetWindowLevelMinMax(style.low, style.high)


def setSignedColours(volume: Any, limit: float) -> None:
    """Apply a diverging colour table: blue at `-limit`, white at 0 and red at `limit`."""
    colours = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLColorTableNode", f"{volume.GetName()} colours")
    colours.SetTypeToUser()
    colours.SetNumberOfColors(256)
    for index, fraction in enumerate(np.linspace(-1, 1, 256)):
        red, green, blue = 1 + min(fraction, 0), 1 - abs(fraction), 1 - max(fraction, 0)
        colours.SetColor(index, f"{fraction * limit:+.1f}", red, green, blue, 1)
    display = volume.GetDisplayNode()
    display.SetAndObserveColorNodeID(colours.GetID())
    display.AutoWindowLevelOff()
    display.SetWindowLevelMinMax(-limit, limit)


def styleOverlay(volume: Any, style: OverlayStyle) -> None:
    setWindow(volume, style)
    display = volume.GetDisplayNode()
    display.SetThreshold(style.lowerThreshold, max(style.high, volume.GetImageData().GetScalarRange()[1]))
    display.ApplyThresholdOn()


def setSavedWithScene(node: Any, isSaved: bool) -> None:
    for item in _getNodeWithDisplays(node):
        item.SetSaveWithScene(isSaved)


def removeNode(node: Any) -> None:
    """Remove `node` and its display nodes, if they are still in the scene."""
    scene = slicer.mrmlScene
    if scene.IsNodePresent(node):
        for item in _getNodeWithDisplays(node):
            if scene.IsNodePresent(item):
                scene.RemoveNode(item)


def showForeground(volume: Any, opacity: float) -> None:
    slicer.util.setSliceViewerLayers(foreground=volume, foregroundOpacity=opacity)


def jumpToVoxel(volume: Any, ijk: Sequence[float]) -> None:
    """Centre every slice view on a voxel."""
    point = convertIjkToWorld(volume, ijk)
    for view in slicer.util.getNodesByClass("vtkMRMLSliceNode"):
        view.JumpSliceByCentering(*point)


def openSegmentEditor(segmentation: Any, volume: Any) -> None:
    slicer.util.selectModule("SegmentEditor")
    editor = slicer.mrmlScene.GetSingletonNode("SegmentEditor", "vtkMRMLSegmentEditorNode")
    editor.SetAndObserveSegmentationNode(segmentation)
    editor.SetAndObserveSourceVolumeNode(volume)


def _getNodeWithDisplays(node: Any) -> list[Any]:
    displays = map(node.GetNthDisplayNode, range(node.GetNumberOfDisplayNodes()))
    return [node, *filter(None, displays)]


def _getCompositeNodes() -> list[Any]:
    return list(slicer.util.getNodesByClass("vtkMRMLSliceCompositeNode"))
