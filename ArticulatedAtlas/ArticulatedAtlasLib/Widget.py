"""The panel of the Articulated Atlas module."""

from typing import Any

import ctk
import slicer
from slicer.i18n import tr as _

from boneatlas.scene import views
from boneatlas.scene.controls import setDisabledReason
from boneatlas.scene.panel import Panel
from boneatlas.scene.paths import getPathError, resolveUserPath
from boneatlas.scene.records import formatQuality, getRecord
from boneatlas.scene.segmentations import getReferenceVolume, getSegments

from .BonesSection import BonesSection
from .Logic import ArticulatedAtlasLogic
from .Parameters import CT_TAB, MR_TAB, ArticulatedParameters
from .Pins import getPinsNode, getPlacedPins
from .ResultNodes import ResultNodes
from .TrainingTab import TrainingTab

DEFAULT_BLEND_PERCENT = 50
WARPED_CT_STYLE = views.OverlayStyle("Yellow", low=-400, high=800, lowerThreshold=-500)


class ArticulatedAtlasWidget(Panel):
    logicClass = ArticulatedAtlasLogic
    parametersClass = ArticulatedParameters

    def setUpWidgets(self) -> None:
        ui, bindings = self.ui, self.bindings
        bindings.bindTabs(ui.tabs, "tab")
        for selector in (ui.ctSelector, ui.sourceCtSelector):
            bindings.bindNode(selector, "ct")
        for selector in (ui.ctResultSelector, ui.ctLabelsSelector):
            bindings.bindNode(selector, "ctResult")
        bindings.bindNode(ui.mrSelector, "mr")
        bindings.bindNode(ui.mrResultSelector, "mrResult")
        bindings.bindChoice(
            ui.atlasBox, "atlasSource", {"shipped": _("Head and neck CT"), "file": _("From a file")}
        )
        ui.atlasFileEdit.filters = ctk.ctkPathLineEdit.Files
        bindings.bindPath(ui.atlasFileEdit, "atlasFile")
        strategies = {"dynamic": _("One bone after another (dynamic)"), "plain": _("All at once (plain)")}
        bindings.bindChoice(ui.strategyBox, "strategy", strategies)
        bindings.bindNumber(ui.fusionSlider, "fusionPercent", "int")
        ui.fusionSlider.connect("valueChanged(int)", self.onBlendChanged)
        ui.tabs.connect("tabBarClicked(int)", self.onTabClicked)
        self.connectButton(ui.sampleButton, self.onLoadSampleData)
        self.connectButton(ui.adaptButton, self.onAdapt)
        self.connectButton(ui.propagateButton, self.onPropagate)
        self.bonesSection = BonesSection(self)
        self.trainingTab = TrainingTab(self)

    def enter(self) -> None:
        backgroundVolume = views.getBackgroundVolume()
        if backgroundVolume and not self.parameters.ct:
            self.parameters.ct = backgroundVolume
        super().enter()

    def updateWidgets(self) -> None:
        ui, parameters = self.ui, self.parameters
        ui.atlasFileEdit.visible = parameters.atlasSource == "file"
        ui.adaptButton.text = (
            _("Segment with pins") if getPlacedPins(getPinsNode(parameters.ct)) else _("Segment")
        )
        disabledReasons = [
            self.getAdaptDisabledReason(),
            self.getPropagateDisabledReason(),
            self.trainingTab.getDisabledReason(),
        ]
        setDisabledReason(
            ui.adaptButton, self.busyReason or disabledReasons[CT_TAB], _("Fit the atlas to the image.")
        )
        toolTip = _("Register each bone of the CT segmentation to the MR.")
        setDisabledReason(ui.propagateButton, self.busyReason or disabledReasons[MR_TAB], toolTip)
        self.showDisabledReason(disabledReasons[parameters.tab])
        setDisabledReason(ui.sampleButton, self.busyReason, _("Generate a phantom's CT and MR."))
        noWarpedCtReason = "" if self.getWarpedCt() else _("Propagate the labels to the MR first.")
        setDisabledReason(
            ui.fusionSlider, noWarpedCtReason, _("Blend the MR with the CT, deformed to the MR's pose.")
        )
        self.bonesSection.updateWidgets()
        self.trainingTab.updateWidgets()

    def getAdaptDisabledReason(self) -> str:
        parameters = self.parameters
        if not parameters.ct:
            return _("Choose the CT image.")
        if pathError := getPathError(parameters.selectedAtlasFile or ""):
            return pathError
        if parameters.atlasSource == "file" and not resolveUserPath(parameters.atlasFile).is_file():
            return _("Choose the atlas file.")
        return ""

    def getPropagateDisabledReason(self) -> str:
        parameters = self.parameters
        if disabledReason := self.getAdaptDisabledReason():
            return disabledReason
        if parameters.mr in (None, parameters.ct):
            return _("Choose the MR image of the same patient.")
        if parameters.ctResult and getReferenceVolume(parameters.ctResult) not in (None, parameters.ct):
            return _("The CT segmentation belongs to another image. Choose that of the CT, or none.")
        return ""

    def getWarpedCt(self) -> Any:
        return self.parameters.mrResult and ResultNodes(self.parameters.mrResult).warpedCt

    def onBlendChanged(self, percent: int) -> None:
        if self.getWarpedCt() and not self.bindings.isUpdatingWidgets:
            self.showOnly(self.parameters.mrResult)

    def onTabClicked(self, tab: int) -> None:
        result = {CT_TAB: self.parameters.ctResult, MR_TAB: self.parameters.mrResult}.get(tab)
        if getRecord(result):
            self.showOnly(result)

    def showOnly(self, result: Any) -> None:
        """Show `result` and hide the other modality's result, which is not aligned with this image."""
        parameters = self.parameters
        for other in (parameters.ctResult, parameters.mrResult):
            if other:
                other.SetDisplayVisibility(other == result)
        if volume := getReferenceVolume(result):
            views.showBackground(volume)
        views.showForeground(ResultNodes(result).warpedCt, parameters.fusionPercent / 100)

    def onLoadSampleData(self) -> None:
        def onResult(sample: tuple[Any, ...]) -> None:
            parameters = self.parameters
            with slicer.util.NodeModify(parameters.node):
                parameters.ct, parameters.mr = sample[:2]
                parameters.ctResult = parameters.mrResult = None
                parameters.atlasSource, parameters.tab = "shipped", CT_TAB
            views.showBackground(parameters.ct)
            self.showStatus(_("A phantom's CT and MR are ready. Press Segment."))

        self.runJob(self.logic.startLoadSampleData, onResult)

    def onAdapt(self) -> None:
        parameters = self.parameters
        inputs, previous = (parameters.ct, parameters.selectedAtlasFile), parameters.ctResult
        options = {
            "strategy": parameters.strategy,
            "pins": getPinsNode(parameters.ct),
            "outputNode": previous,
        }

        def onResult(segmentation: Any) -> None:
            self.parameters.ctResult = segmentation
            self.showResult(segmentation, previous)

        self.runJob(lambda: self.logic.startAdapt(*inputs, **options), onResult)

    def onPropagate(self) -> None:
        parameters = self.parameters
        inputs, previous = (parameters.ct, parameters.mr, parameters.selectedAtlasFile), parameters.mrResult
        options = {"ctLabels": parameters.ctResult, "outputNode": previous}

        def onResult(segmentation: Any) -> None:
            self.parameters.mrResult, self.parameters.fusionPercent = segmentation, DEFAULT_BLEND_PERCENT
            views.styleOverlay(ResultNodes(segmentation).warpedCt, WARPED_CT_STYLE)
            self.showResult(segmentation, previous)

        self.runJob(lambda: self.logic.startPropagate(*inputs, **options), onResult)

    def showResult(self, segmentation: Any, previous: Any) -> None:
        self.showOnly(segmentation)
        views.showResult(segmentation, previous)
        done = _("Done. Segments: {count}.").format(count=len(getSegments(segmentation)))
        lines = [
            done,
            views.formatPreservedNotice(segmentation, previous),
            formatQuality(getRecord(segmentation)),
        ]
        self.showStatus("\n".join(filter(None, lines)))
