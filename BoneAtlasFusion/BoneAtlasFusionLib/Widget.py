"""The panel of the Bone Atlas Fusion module."""

import itertools
from pathlib import Path
from typing import Any

import qt
import slicer
from slicer.i18n import tr as _

from boneatlas.common.options.fusion import get_fusion_method
from boneatlas.common.options.registration import REGISTRATION_METHODS
from boneatlas.scene import views
from boneatlas.scene.controls import fillTable, formatOptional, setDisabledReason, setUpTable
from boneatlas.scene.libraries import Library
from boneatlas.scene.pair_editor import PairEditor
from boneatlas.scene.panel import Panel
from boneatlas.scene.parameters import DIRECTORY_SOURCE, SCENE_SOURCE
from boneatlas.scene.records import formatQuality, getRecord
from boneatlas.scene.segmentations import getReferenceVolume, getSegments

from .Logic import BoneAtlasFusionLogic
from .Parameters import FusionParameters, getMethodTitles
from .PetSection import PetSection
from .Request import SegmentationRequest
from .ReviewSection import ReviewSection


class BoneAtlasFusionWidget(Panel):
    logicClass = BoneAtlasFusionLogic
    parametersClass = FusionParameters

    def setUpWidgets(self) -> None:
        ui, bindings = self.ui, self.bindings
        bindings.bindNode(ui.mrSelector, "mr")
        bindings.bindNode(ui.resultSelector, "result")
        bindings.bindChoice(
            ui.atlasSourceBox,
            "atlasSource",
            {DIRECTORY_SOURCE: _("In a directory"), SCENE_SOURCE: _("In the scene")},
        )
        bindings.bindDirectory(ui.atlasDirectoryEdit, "atlasDirectory")
        bindings.bindChoice(ui.methodBox, "method", getMethodTitles())
        registrations = {name: entry.title for name, entry in REGISTRATION_METHODS.items()}
        bindings.bindChoice(ui.registrationBox, "registration", registrations)
        presets = {"none": _("None"), "paper": _("Denoise, N4, match histograms (slow)")}
        bindings.bindChoice(ui.preprocessBox, "preprocess", presets)
        bindings.bindNumber(ui.windowSpinBox, "windowMm")
        bindings.bindNumber(ui.betaSpinBox, "beta")
        setUpTable(ui.caseTable, stretchedColumn=3)
        ui.caseTable.connect("cellChanged(int,int)", self.onAtlasToggled)
        self.connectButton(ui.sampleButton, self.onLoadSampleData)
        self.connectButton(ui.applyButton, self.onApply)
        self.connectButton(ui.addToLibraryButton, self.onAddToLibrary)
        self.pairEditor = PairEditor(self)
        self.reviewSection = ReviewSection(self)
        self.petSection = PetSection(self)

    def enter(self) -> None:
        backgroundVolume = views.getBackgroundVolume()
        if backgroundVolume and not self.parameters.mr:
            self.parameters.mr = backgroundVolume
        super().enter()

    def cleanup(self) -> None:
        super().cleanup()
        self.reviewSection.clear()
        self.logic.deleteWarpedAtlases()

    def onSceneClosing(self, *event: Any) -> None:
        super().onSceneClosing()
        self.reviewSection.onSceneClosing()

    def updateWidgets(self) -> None:
        ui, parameters = self.ui, self.parameters
        request = parameters.createRequest()
        ui.atlasDirectoryEdit.visible = parameters.atlasSource == DIRECTORY_SOURCE
        ui.pairFrame.visible = parameters.atlasSource == SCENE_SOURCE
        ui.methodLabel.text = get_fusion_method(parameters.method).description
        self.updateAtlasTable(request)
        self.pairEditor.updateWidgets()
        disabledReason = self.getApplyDisabledReason(request)
        isFusionOnly = (
            self.logic.warpedAtlases
            and not disabledReason
            and self.logic.warpedAtlases.isReusableFor(request)
        )
        ui.applyButton.text = _("Fuse again") if isFusionOnly else _("Apply")
        toolTip = (
            _("Fuse the atlases without registering them again.")
            if isFusionOnly
            else _("Register and fuse the atlases.")
        )
        setDisabledReason(ui.applyButton, self.busyReason or disabledReason, toolTip)
        self.showDisabledReason(disabledReason)
        setDisabledReason(ui.sampleButton, self.busyReason, _("Generate a phantom's MR and atlases for it."))
        ui.caseNameEdit.placeholderText = _createUnusedCaseName(request.library)
        toolTip = _("Save the MR and the segmentation in the atlas directory.")
        setDisabledReason(ui.addToLibraryButton, self.busyReason or self.getAddCaseDisabledReason(), toolTip)
        self.reviewSection.updateWidgets(request)
        self.petSection.updateWidgets(
            bool(self.reviewSection.warpedAtlases and self.reviewSection.warpedAtlases.frame.isCurrent())
        )

    def updateAtlasTable(self, request: SegmentationRequest) -> None:
        result = self.parameters.result
        isForThisMr = result and getReferenceVolume(result) == request.mr
        records = {item["name"]: item for item in getRecord(isForThisMr and result).get("atlases", [])}
        names, rows = list(request.library.getCaseStates()), []
        for name in names:
            record = records.get(name, {"used": True})
            note = "" if record["used"] else _("Rejected: {reason}").format(reason=record["reason"])
            if name in self.parameters.findTargetCases():
                note = _("This is the MR to segment.")
            rows.append(
                (
                    name,
                    formatOptional(record.get("score"), ".2f"),
                    formatOptional(record.get("weight"), ".0%"),
                    note,
                )
            )
        fillTable(self.ui.caseTable, rows, [name not in request.exclude for name in names])

    def getApplyDisabledReason(self, request: SegmentationRequest) -> str:
        if not request.mr:
            return _("Choose the MR image to segment.")
        if request.getIncludedCases():
            return ""
        if request.library.getCaseStates():
            return _("Check at least one atlas that is not the MR itself.")
        if self.parameters.atlasSource == SCENE_SOURCE:
            return _("Add at least one MR image with its segmentation as an atlas.")
        if self.parameters.atlasDirectory:
            return self.parameters.getAtlasPathError() or _(
                "The directory has no atlases. Each needs a subdirectory with mr.* and labels.* or ct.*."
            )
        return _("Choose the atlas directory.")

    def getAddCaseDisabledReason(self) -> str:
        parameters = self.parameters
        if not parameters.mr or not parameters.result:
            return _("Choose the MR image and its segmentation.")
        if getReferenceVolume(parameters.result) not in (None, parameters.mr):
            return _("The segmentation belongs to another image.")
        if parameters.atlasSource != DIRECTORY_SOURCE or not parameters.atlasDirectory:
            return _("Choose the atlas directory. An empty one starts a new library.")
        return str(parameters.getAtlasPathError())

    def onAtlasToggled(self, row: int, column: int) -> None:
        item = self.ui.caseTable.item(row, 0)
        others = [name for name in self.parameters.excluded if name != item.text()]
        self.parameters.excluded = others if item.checkState() == qt.Qt.Checked else [*others, item.text()]
        self.refresh()

    def onLoadSampleData(self) -> None:
        def onResult(sample: tuple[Any, Any, Path]) -> None:
            parameters = self.parameters
            with slicer.util.NodeModify(parameters.node):
                parameters.mr, parameters.reference, directory = sample
                parameters.atlasSource, parameters.atlasDirectory = DIRECTORY_SOURCE, str(directory)
            views.showBackground(parameters.mr)
            self.showStatus(_("A phantom and its atlases are ready. Press Apply."))

        self.runJob(self.logic.startLoadSampleData, onResult)

    def onApply(self) -> None:
        request, previous = self.parameters.createRequest(), self.parameters.result

        def onResult(segmentation: Any) -> None:
            self.reviewSection.clear()
            self.parameters.result = segmentation
            self.parameters.pseudoCt = self.parameters.petErrors = None
            views.showResult(segmentation, previous)
            self.showStatus(_formatSummary(segmentation, previous))

        self.runJob(lambda: self.logic.startRequest(request, previous, review=True), onResult)

    def onAddToLibrary(self) -> None:
        parameters = self.parameters
        name = self.ui.caseNameEdit.text.strip() or _createUnusedCaseName(parameters.createLibrary())
        case = self.logic.addToLibrary(parameters.mr, parameters.result, parameters.atlasDirectory, name)
        self.ui.caseNameEdit.clear()
        # As an atlas for itself, this MR would only reproduce its labels.
        parameters.excluded = [*parameters.excluded, name]
        self.showStatus(_("Saved as {case}. Check it when you segment another MR.").format(case=case))


def _formatSummary(segmentation: Any, previous: Any) -> str:
    record = getRecord(segmentation)
    counts = _("Done. Segments: {segments}. Atlases used: {used}.").format(
        segments=len(getSegments(segmentation)),
        used=sum(atlas["weight"] is not None for atlas in record["atlases"]),
    )
    return "\n".join(
        filter(None, [counts, views.formatPreservedNotice(segmentation, previous), formatQuality(record)])
    )


def _createUnusedCaseName(library: Library) -> str:
    """Return a numbered case name. The volume's name is not used, because it may identify the patient."""
    names = (f"case-{number:03}" for number in itertools.count(1))
    return next(name for name in names if name not in library.getCaseStates())
