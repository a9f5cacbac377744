"""The panel's Review section: overlays, uncertain regions, a second fusion method, and evaluation."""

from typing import Any

import qt
import slicer
from slicer.i18n import tr as _

from boneatlas.scene import views
from boneatlas.scene.controls import fillTable, formatOptional, setDisabledReason, setUpTable
from boneatlas.scene.images import loadVolumeOnFrame
from boneatlas.scene.panel import Panel
from boneatlas.scene.records import getRecord
from boneatlas.scene.segmentations import getReferenceVolume, isReplaceable, loadSegmentation
from boneatlas.scene.side_by_side import SideBySideView

from .Attenuation import DISPLAY_STYLES
from .Parameters import getMethodTitles
from .Request import SegmentationRequest
from .WarpedAtlases import WarpedAtlases


def getOverlayStyles() -> dict[str, tuple[str, views.OverlayStyle]]:
    """Map the file stem of each of the engine's output volumes to its title and display style."""
    return {
        "probability": (_("Probability of bone"), views.OverlayStyle("Iron", 0, 1, 0.02)),
        "disagreement": (_("Atlas disagreement"), views.OverlayStyle("Iron", 0, 0.8, 0.1)),
        "coverage": (_("Covered by the atlases"), views.OverlayStyle("Iron", 0, 1, 0.5)),
        "pseudo_ct": (_("Pseudo-CT (HU)"), DISPLAY_STYLES["pseudo_ct"]),
        "mu_map": (_("Attenuation (1/cm)"), DISPLAY_STYLES["mu_map"]),
    }


class ReviewSection:
    def __init__(self, panel: Panel) -> None:
        self.panel, self.ui, self.logic = panel, panel.ui, panel.logic
        self.sideBySide: SideBySideView | None = None
        self._shownOverlay: tuple[str, str] | None = None
        self._volume: Any = None
        self._atlasLabels: Any = None
        self._resultWithHiddenOutline: Any = None
        ui, bindings = self.ui, panel.bindings
        titles = {name: title for name, (title, _style) in getOverlayStyles().items()}
        bindings.bindChoice(
            ui.overlayBox, "overlay", {"none": _("None"), **titles, "atlas": _("Registered atlas")}
        )
        bindings.bindNumber(ui.opacitySlider, "overlayPercent", "int")
        bindings.bindChoice(ui.comparisonBox, "comparisonMethod", getMethodTitles())
        bindings.bindNode(ui.referenceSelector, "reference")
        setUpTable(ui.regionTable, stretchedColumn=0)
        ui.atlasSlider.connect("valueChanged(int)", panel.refresh)
        for signal in ("cellClicked(int,int)", "cellActivated(int,int)"):
            ui.regionTable.connect(signal, self.onRegionSelected)
        panel.connectButton(ui.editButton, self.onEdit)
        panel.connectButton(ui.reportButton, self.onOpenReport)
        panel.connectButton(ui.compareButton, self.onCompare)
        panel.connectButton(ui.scoreButton, self.onEvaluate)

    @property
    def warpedAtlases(self) -> WarpedAtlases | None:
        """The logic's warped atlases if they belong to the selected result, and otherwise None."""
        warped = self.logic.warpedAtlases
        return warped if warped and warped.segmentation == self.panel.parameters.result else None

    def updateWidgets(self, request: SegmentationRequest) -> None:
        ui, parameters, busyReason = self.ui, self.panel.parameters, self.panel.busyReason
        result, warped = parameters.result, self.warpedAtlases
        noResultReason = "" if result else _("Press Apply, or choose a segmentation.")
        noRunReason = "" if warped and warped.frame.isCurrent() else _("Press Apply first.")
        if self.sideBySide and self.sideBySide.segmentations != (result, parameters.comparison):
            self.endComparison()
        # A scene can be saved in the middle of a review.
        if not self.sideBySide and result and SideBySideView.isShowing(parameters.comparison):
            self.sideBySide = SideBySideView(result, parameters.comparison)

        ui.show3DButton.setSegmentationNode(result)
        setDisabledReason(ui.editButton, noResultReason, _("Correct the segmentation in the Segment Editor."))
        setDisabledReason(ui.reportButton, noRunReason, _("Open this run's report in the web browser."))
        setDisabledReason(ui.overlayBox, noRunReason, _("The image to display over the MR."))
        # The update adds and removes nodes, which is unsafe while a selector is handling a scene change.
        qt.QTimer.singleShot(0, self._updateOverlay)

        regions = getRecord(result).get("doubtful_regions", [])
        rows = [
            (
                region["name"],
                formatOptional(region["volume_ml"], ".2f"),
                formatOptional(region["disagreement"], ".0%"),
            )
            for region in regions
        ]
        fillTable(ui.regionTable, rows)

        staleRunReason = "" if warped and warped.isReusableFor(request) else _("Press Apply first.")
        ui.compareButton.text = _("End comparison") if self.sideBySide else _("Compare")
        toolTip = _("Show the result on the left, and this method's on the right.")
        setDisabledReason(ui.compareButton, "" if self.sideBySide else busyReason or staleRunReason, toolTip)

        noReferenceReason = (
            "" if parameters.reference not in (None, result) else _("Choose another segmentation.")
        )
        setDisabledReason(
            ui.scoreButton,
            busyReason or noResultReason or noReferenceReason,
            _("Measure overlap and distances."),
        )
        ui.scoreView.setMRMLTableNode(parameters.scores)
        ui.scoreView.visible = bool(parameters.scores)

    def clear(self) -> None:
        """Remove the comparison, the overlay and the scores of the previous result."""
        self.endComparison()
        self._removeOverlay()
        self.panel.parameters.scores = None

    def onSceneClosing(self) -> None:
        """Forget the overlay's nodes, so that their removal is not treated as a deletion by the user."""
        self.endComparison()
        self._shownOverlay = self._volume = self._atlasLabels = self._resultWithHiddenOutline = None

    def endComparison(self) -> None:
        sideBySide, self.sideBySide = self.sideBySide, None
        if sideBySide:
            sideBySide.close()

    def onRegionSelected(self, row: int, column: int) -> None:
        result = self.panel.parameters.result
        if volume := getReferenceVolume(result):
            views.jumpToVoxel(volume, getRecord(result)["doubtful_regions"][row]["ijk"])

    def onEdit(self) -> None:
        parameters = self.panel.parameters
        self.endComparison()
        parameters.overlay = "none"
        views.openSegmentEditor(parameters.result, getReferenceVolume(parameters.result) or parameters.mr)

    def onOpenReport(self) -> None:
        qt.QDesktopServices.openUrl(
            qt.QUrl.fromLocalFile(str(self.logic.warpedAtlases.resultDirectory / "report.html"))
        )

    def onCompare(self) -> None:
        if self.sideBySide:
            self.endComparison()
            self.panel.refresh()
            return
        parameters = self.panel.parameters
        request, result = parameters.createRequest(method=parameters.comparisonMethod), parameters.result
        outputNode = parameters.comparison if parameters.comparison != result else None

        def onResult(comparison: Any) -> None:
            comparison.SetName(f"{result.GetName()} ({request.method})")
            self.panel.parameters.comparison = comparison
            self.sideBySide = SideBySideView(result, comparison)
            message = _("Left: {left}. Right: {right}.")
            self.panel.showStatus(message.format(left=getRecord(result)["method"], right=request.method))

        self.panel.runJob(lambda: self.logic.startRequest(request, outputNode), onResult)

    def onEvaluate(self) -> None:
        def onResult(table: Any) -> None:
            self.panel.parameters.scores = table

        result, reference = self.panel.parameters.result, self.panel.parameters.reference
        self.panel.runJob(lambda: self.logic.startEvaluate(result, reference), onResult)

    def _updateOverlay(self) -> None:
        if slicer.mrmlScene.IsBatchProcessing():
            return
        ui, parameters, warped = self.ui, self.panel.parameters, self.warpedAtlases
        if self._shownOverlay and not slicer.mrmlScene.IsNodePresent(self._volume):
            parameters.overlay = "none"
        overlayName = parameters.overlay if warped and warped.frame.isCurrent() else "none"
        isAbsent = overlayName in getOverlayStyles() and not self.logic.hasResultVolume(overlayName)
        ui.overlayLabel.visible = isAbsent
        overlayName = "none" if isAbsent else overlayName
        ui.opacitySlider.enabled = overlayName != "none"
        ui.atlasFrame.visible = overlayName == "atlas"
        if not warped or overlayName == "none":
            self._removeOverlay()
            views.restoreOutline(parameters.result)
            return
        ui.atlasSlider.maximum = len(warped.names) - 1
        atlas = ui.atlasNameLabel.text = warped.names[ui.atlasSlider.value]
        requestedOverlay = (overlayName, atlas if overlayName == "atlas" else "")
        if requestedOverlay != self._shownOverlay:
            self._removeOverlay()
            if overlayName == "atlas":
                self._showAtlas(warped, atlas)
            else:
                self._volume = self.logic.loadResultVolume(overlayName)
                views.styleOverlay(self._volume, getOverlayStyles()[overlayName][1])
            views.setSavedWithScene(self._volume, False)
            self._shownOverlay = requestedOverlay
        views.showForeground(self._volume, parameters.overlayPercent / 100)

    def _showAtlas(self, warped: WarpedAtlases, atlas: str) -> None:
        """Overlay the warped MR of `atlas`, and show its label outlines instead of the result's."""
        name = _("Atlas {name}").format(name=atlas)
        self._volume = loadVolumeOnFrame(warped.frame, warped.caseDirectory / atlas / "mr.nii.gz", name)
        self._atlasLabels = labels = loadSegmentation(
            warped.frame, warped.caseDirectory / atlas, f"{name} bones"
        )
        views.setSavedWithScene(labels, False)
        for event in (
            slicer.vtkSegmentation.SourceRepresentationModified,
            slicer.vtkSegmentation.SegmentModified,
        ):
            labels.AddObserver(event, _saveIfEdited)
        views.showOutline(self._atlasLabels)
        self._atlasLabels.GetDisplayNode().SetVisibility2DFill(False)
        self._resultWithHiddenOutline = warped.segmentation
        views.hideOutline(self._resultWithHiddenOutline)

    def _removeOverlay(self) -> None:
        if not self._shownOverlay:
            return
        volume, labels, self._volume, self._atlasLabels = self._volume, self._atlasLabels, None, None
        self._shownOverlay = None
        views.removeNode(volume)
        if labels:
            views.restoreOutline(self._resultWithHiddenOutline)
            if isReplaceable(labels, getReferenceVolume(labels)):
                views.removeNode(labels)
            else:
                views.setSavedWithScene(labels, True)


def _saveIfEdited(labels: Any, event: str) -> None:
    if not labels.GetSaveWithScene() and not isReplaceable(labels, getReferenceVolume(labels)):
        views.setSavedWithScene(labels, True)
