"""Pins: markups control points, each labelled with the name of the bone that contains it."""

from typing import Any

import slicer
from slicer.i18n import tr as _

from boneatlas.scene.images import attachToSource

PINS_ROLE = "BoneAtlas.Pins"


def getPinsNode(volume: Any) -> Any:
    """Return the pins of `volume`. They are stored per volume, so they never apply to another patient."""
    return volume and volume.GetNodeReference(PINS_ROLE)


def getPlacedPins(pins: Any) -> list[tuple[str, list[float]]]:
    """Return the label and the world RAS position of each control point whose position is defined."""
    return [
        (pins.GetNthControlPointLabel(index), list(pins.GetNthControlPointPositionWorld(index)))
        for index in range(pins.GetNumberOfControlPoints() if pins else 0)
        if pins.GetNthControlPointPositionStatus(index) == pins.PositionDefined
    ]


def startPlacingPin(volume: Any, bone: str) -> None:
    """Enter place mode, so that the next click in a view sets the pin of `bone`."""
    pins = getPinsNode(volume)
    if not pins:
        name = _("{name} pins").format(name=volume.GetName())
        pins = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLMarkupsFiducialNode", name)
        pins.CreateDefaultDisplayNodes()
        attachToSource(pins, volume)
        volume.SetNodeReferenceID(PINS_ROLE, pins.GetID())
    for index in reversed(range(pins.GetNumberOfControlPoints())):
        isUnplaced = pins.GetNthControlPointPositionStatus(index) != pins.PositionDefined
        if isUnplaced or pins.GetNthControlPointLabel(index) == bone:
            pins.RemoveNthControlPoint(index)
    index = pins.AddControlPoint([0, 0, 0], bone)
    pins.UnsetNthControlPointPosition(index)
    pins.SetControlPointPlacementStartIndex(index)
    application = slicer.app.applicationLogic()
    application.GetSelectionNode().SetReferenceActivePlaceNodeClassName(pins.GetClassName())
    application.GetSelectionNode().SetActivePlaceNodeID(pins.GetID())
    application.GetInteractionNode().SwitchToSinglePlaceMode()
