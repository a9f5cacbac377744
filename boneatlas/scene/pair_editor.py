"""The widgets that edit a list of cases, each a volume node with its segmentation."""

from typing import Any

import slicer
from slicer.i18n import tr as _

from boneatlas.scene.controls import setDisabledReason
from boneatlas.scene.panel import Panel
from boneatlas.scene.segmentations import getReferenceVolume


class PairEditor:
    """The editor of the setting `casePairs`.

    It uses the widgets `caseVolumeSelector`, `caseLabelsSelector`, `addCaseButton`, `removeCaseButton` and
    `caseTable`.
    """

    def __init__(self, panel: Panel) -> None:
        self.panel, self.ui = panel, panel.ui
        for selector in (self.ui.caseVolumeSelector, self.ui.caseLabelsSelector):
            selector.setMRMLScene(slicer.mrmlScene)
            selector.connect("currentNodeChanged(vtkMRMLNode*)", panel.refresh)
        self.ui.caseLabelsSelector.connect("currentNodeChanged(vtkMRMLNode*)", self._suggestVolume)
        self.ui.caseTable.connect("itemSelectionChanged()", panel.refresh)
        panel.connectButton(self.ui.addCaseButton, self._addPair)
        panel.connectButton(self.ui.removeCaseButton, self._removePair)

    def updateWidgets(self) -> None:
        if not all(self._getSelectedPair()):
            disabledReason = _("Choose an image and its segmentation.")
        elif self._getSelectedPair() in self.panel.parameters.casePairs:
            disabledReason = _("This pair is already listed.")
        else:
            disabledReason = ""
        setDisabledReason(
            self.ui.addCaseButton, disabledReason, _("Add this image and segmentation as a case.")
        )
        disabledReason = "" if self.ui.caseTable.currentRow() >= 0 else _("Select a row first.")
        setDisabledReason(
            self.ui.removeCaseButton,
            disabledReason,
            _("Remove the case from the list. Its nodes stay in the scene."),
        )

    def _getSelectedPair(self) -> tuple[Any, Any]:
        return self.ui.caseVolumeSelector.currentNode(), self.ui.caseLabelsSelector.currentNode()

    def _suggestVolume(self, labels: Any) -> None:
        if labels and labels.IsA("vtkMRMLSegmentationNode") and getReferenceVolume(labels):
            self.ui.caseVolumeSelector.setCurrentNode(getReferenceVolume(labels))

    def _addPair(self) -> None:
        self.panel.parameters.casePairs = [*self.panel.parameters.casePairs, self._getSelectedPair()]

    def _removePair(self) -> None:
        pairs = self.panel.parameters.casePairs
        del pairs[self.ui.caseTable.currentRow()]
        self.panel.parameters.casePairs = pairs
