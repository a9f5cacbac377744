"""The panel's Bones section: the table of the current tab's result, and pins."""

from typing import Any

import slicer
from slicer.i18n import tr as _

from boneatlas.scene import views
from boneatlas.scene.controls import fillTable, formatOptional, setDisabledReason, setUpTable
from boneatlas.scene.panel import Panel
from boneatlas.scene.records import Record, getRecord
from boneatlas.scene.segmentations import getReferenceVolume

from .Parameters import CT_TAB, MR_TAB, TRAINING_TAB
from .Pins import getPinsNode, getPlacedPins, startPlacingPin

PIN_EVENTS = ("PointPositionDefinedEvent", "PointPositionUndefinedEvent", "PointRemovedEvent")


class BonesSection:
    def __init__(self, panel: Panel) -> None:
        self.panel, self.ui = panel, panel.ui
        setUpTable(self.ui.boneTable, stretchedColumn=0)
        for signal in ("cellClicked(int,int)", "cellActivated(int,int)"):
            self.ui.boneTable.connect(signal, self.onBoneSelected)
        self.ui.boneTable.connect("itemSelectionChanged()", panel.refresh)
        panel.connectButton(self.ui.pinButton, self.onPin)
        panel.connectButton(self.ui.clearPinsButton, self.onClearPins)
        panel.connectButton(self.ui.editButton, self.onEdit)

    @property
    def result(self) -> Any:
        parameters = self.panel.parameters
        return parameters.mrResult if parameters.tab == MR_TAB else parameters.ctResult

    @property
    def bones(self) -> list[Record]:
        return list(getRecord(self.result).get("bones", []))

    def updateWidgets(self) -> None:
        ui, parameters = self.ui, self.panel.parameters
        ui.boneSection.visible = parameters.tab != TRAINING_TAB
        ui.pinButton.visible = ui.clearPinsButton.visible = parameters.tab == CT_TAB
        pins = getPinsNode(parameters.ct) if parameters.tab == CT_TAB else None
        self._observePins(pins)
        pinned = dict(getPlacedPins(pins))
        states = {
            "whole": _("whole"),
            "partial": _("partly in the image"),
            "inferred": _("follows its neighbour"),
            "outside": _("not in the image"),
            "failed": _("fit failed"),
        }
        rows = [
            (
                _("{name} (pinned)").format(name=bone["name"]) if bone["name"] in pinned else bone["name"],
                states[bone["state"]],
                formatOptional(None if bone["state"] == "outside" else bone["confidence"], ".2f"),
            )
            for bone in self.bones
        ]
        fillTable(ui.boneTable, rows)

        canPin = parameters.ct and ui.boneTable.currentRow() >= 0
        toolTip = _("Mark the correct position of this bone with a click in a slice view.")
        setDisabledReason(ui.pinButton, "" if canPin else _("Select a bone's row first."), toolTip)
        setDisabledReason(
            ui.clearPinsButton, "" if pinned else _("No bone is pinned."), _("Remove every pin.")
        )
        noResultReason = "" if self.result else _("There is no segmentation yet.")
        setDisabledReason(ui.editButton, noResultReason, _("Correct the segmentation in the Segment Editor."))
        ui.show3DButton.setSegmentationNode(self.result)

    def onBoneSelected(self, row: int, column: int) -> None:
        bone, volume = self.bones[row], getReferenceVolume(self.result)
        if volume and bone["ijk"] and bone["state"] != "outside":
            views.jumpToVoxel(volume, bone["ijk"])

    def onPin(self) -> None:
        name = self.bones[self.ui.boneTable.currentRow()]["name"]
        startPlacingPin(self.panel.parameters.ct, name)
        self.panel.showStatus(_("Click inside {name} in a slice view, then segment again.").format(name=name))
        self.panel.refresh()

    def onClearPins(self) -> None:
        getPinsNode(self.panel.parameters.ct).RemoveAllControlPoints()

    def onEdit(self) -> None:
        views.openSegmentEditor(self.result, getReferenceVolume(self.result))

    def _observePins(self, pins: Any) -> None:
        for event in (getattr(slicer.vtkMRMLMarkupsNode, name) for name in PIN_EVENTS):
            if pins and not self.panel.hasObserver(pins, event, self.panel.refresh):
                self.panel.addObserver(pins, event, self.panel.refresh)
