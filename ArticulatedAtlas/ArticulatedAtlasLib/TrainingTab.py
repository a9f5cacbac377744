"""The panel's tab for training an atlas."""

import ctk
from slicer.i18n import tr as _

from boneatlas.scene.controls import confirmOverwrite, fillTable, setDisabledReason, setUpTable
from boneatlas.scene.pair_editor import PairEditor
from boneatlas.scene.panel import Panel
from boneatlas.scene.parameters import DIRECTORY_SOURCE, SCENE_SOURCE
from boneatlas.scene.paths import getPathError, resolveUserPath


class TrainingTab:
    def __init__(self, panel: Panel) -> None:
        self.panel, self.ui = panel, panel.ui
        ui, bindings = self.ui, panel.bindings
        bindings.bindChoice(
            ui.caseSourceBox,
            "caseSource",
            {DIRECTORY_SOURCE: _("In a directory"), SCENE_SOURCE: _("In the scene")},
        )
        bindings.bindDirectory(ui.caseDirectoryEdit, "caseDirectory")
        bindings.bindChoice(ui.modalityBox, "modality", {"ct": _("CT"), "mr": _("MR of one sequence")})
        ui.trainedFileEdit.filters = ctk.ctkPathLineEdit.Files | ctk.ctkPathLineEdit.Writable
        bindings.bindPath(ui.trainedFileEdit, "trainedFile")
        setUpTable(ui.caseTable, stretchedColumn=1)
        panel.connectButton(ui.trainButton, self.onTrain)
        self.pairEditor = PairEditor(panel)

    def updateWidgets(self) -> None:
        ui, parameters = self.ui, self.panel.parameters
        ui.caseDirectoryEdit.visible = parameters.caseSource == DIRECTORY_SOURCE
        ui.pairFrame.visible = ui.caseTable.visible = parameters.caseSource == SCENE_SOURCE
        fillTable(ui.caseTable, [[node.GetName() for node in pair] for pair in parameters.casePairs])
        self.pairEditor.updateWidgets()
        toolTip = _("Learn the bones' shapes, appearance and joints.")
        setDisabledReason(ui.trainButton, self.panel.busyReason or self.getDisabledReason(), toolTip)

    def getDisabledReason(self) -> str:
        parameters = self.panel.parameters
        if parameters.caseSource == SCENE_SOURCE and not parameters.casePairs:
            return _("Add at least one image with its segmentation.")
        if parameters.caseSource == DIRECTORY_SOURCE and not parameters.caseDirectory:
            return _("Choose the directory of cases.")
        if not parameters.trainedFile:
            return _("Choose a file name for the new atlas, such as atlas.npz.")
        caseDirectory = parameters.caseDirectory if parameters.caseSource == DIRECTORY_SOURCE else ""
        return getPathError(caseDirectory, parameters.trainedFile)

    def onTrain(self) -> None:
        parameters = self.panel.parameters
        cases = parameters.casePairs if parameters.caseSource == SCENE_SOURCE else parameters.caseDirectory
        file = resolveUserPath(parameters.trainedFile)
        options = {"modality": parameters.modality, "overwrite": file.is_file()}
        if not confirmOverwrite(file):
            return

        def onResult(summary: str) -> None:
            self.panel.parameters.atlasSource, self.panel.parameters.atlasFile = "file", str(file)
            self.panel.showStatus(summary + "\n" + _("The new atlas is now selected for segmentation."))

        self.panel.runJob(lambda: self.panel.logic.startTrain(cases, file, **options), onResult)
