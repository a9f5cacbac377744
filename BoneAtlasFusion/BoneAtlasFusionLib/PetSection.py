"""The panel's sections for attenuation maps, the PET comparison and export."""

from typing import Any

import ctk
import slicer
from slicer.i18n import tr as _

from boneatlas.common.files.records import RUN_RECORD_FILE
from boneatlas.common.options.pet import KVP_VALUES, PATIENT_POSITIONS
from boneatlas.scene import views
from boneatlas.scene.controls import confirmOverwrite, setDisabledReason
from boneatlas.scene.dicom_database import getInstanceUids
from boneatlas.scene.images import SOURCE_ROLE
from boneatlas.scene.panel import Panel
from boneatlas.scene.paths import getPathError, resolveUserPath
from boneatlas.scene.records import getRecord

from .Acquisition import findPatientPosition, findStatedKvp
from .AttenuationLogic import INTERFILE_SUFFIXES
from .Parameters import AUTOMATIC_POSITION
from .PetComparison import PetComparison


class PetSection:
    def __init__(self, panel: Panel) -> None:
        self.panel, self.ui, self.logic = panel, panel.ui, panel.logic
        ui, bindings = self.ui, panel.bindings
        for name in ("pseudoCt", "pet", "referenceCt", "testPet", "regions"):
            bindings.bindNode(getattr(ui, f"{name}Selector"), name)
        kvpTitles = {kvp: f"{kvp} kVp" if kvp else _("From each CT's header") for kvp in (None, *KVP_VALUES)}
        bindings.bindChoice(ui.kvpBox, "kvp", kvpTitles)
        positions = (
            _("Head first, supine"),
            _("Head first, prone"),
            _("Feet first, supine"),
            _("Feet first, prone"),
        )
        positionTitles = dict(zip(PATIENT_POSITIONS, positions, strict=True))
        bindings.bindChoice(ui.positionBox, "position", {AUTOMATIC_POSITION: "", **positionTitles})
        scopes = {True: _("Bone only, as in the paper"), False: _("All tissues")}
        bindings.bindChoice(ui.scopeBox, "boneOnly", scopes)
        ui.mapFileEdit.filters = ctk.ctkPathLineEdit.Files | ctk.ctkPathLineEdit.Writable
        bindings.bindPath(ui.mapFileEdit, "mapFile")
        bindings.bindDirectory(ui.dicomSourceEdit, "dicomSource")
        bindings.bindDirectory(ui.dicomDirectoryEdit, "dicomDirectory")
        panel.connectButton(ui.pseudoCtButton, self.onAddPseudoCt)
        panel.connectButton(ui.muMapButton, self.onCreateMuMap)
        panel.connectButton(ui.petButton, self.onComparePet)
        panel.connectButton(ui.exportMapButton, self.onExportMuMap)
        panel.connectButton(ui.exportDicomButton, self.onExportDicom)

    def updateWidgets(self, hasWarpedAtlases: bool) -> None:
        ui, parameters, busyReason = self.ui, self.panel.parameters, self.panel.busyReason
        source = parameters.pseudoCt and parameters.pseudoCt.GetNodeReference(SOURCE_ROLE)
        if source and parameters.mr and source != parameters.mr:  # It belongs to the previous patient.
            parameters.pseudoCt = parameters.petErrors = None
            self.panel.bindings.updateWidgets()
        hasCt = hasWarpedAtlases and self.logic.hasResultVolume("pseudo_ct")
        noPseudoCtReason = (
            "" if hasCt else _("Press Apply first, with atlases that have CT and cover the body.")
        )
        setDisabledReason(ui.pseudoCtButton, noPseudoCtReason, _("Add the result's pseudo-CT to the scene."))
        noCtReason = "" if parameters.pseudoCt else _("Choose a pseudo-CT, or load it from the result.")
        toolTip = _("Convert to 1/cm at 511 keV, on the PET's voxels if one is chosen.")
        setDisabledReason(ui.muMapButton, busyReason or noCtReason, toolTip)
        self._updateAcquisition()
        self._updatePetComparison(noCtReason)
        self._updateMuMapExport(noCtReason)
        self._updateDicomExport()

    def _updatePetComparison(self, noCtReason: str) -> None:
        ui, parameters, busyReason = self.ui, self.panel.parameters, self.panel.busyReason
        ui.scopeBox.enabled = not parameters.testPet
        noPetReason = (
            "" if parameters.pet and parameters.referenceCt else _("Choose the PET and its reference CT.")
        )
        toolTip = _("Measure the error in uptake that the pseudo-CT causes.")
        setDisabledReason(
            ui.petButton, busyReason or noPetReason or ("" if parameters.testPet else noCtReason), toolTip
        )
        ui.petView.setMRMLTableNode(parameters.petErrors)
        ui.petView.visible = bool(parameters.petErrors)

    def _updateMuMapExport(self, noCtReason: str) -> None:
        ui, parameters, busyReason = self.ui, self.panel.parameters, self.panel.busyReason
        ui.positionBox.enabled = needsPosition = parameters.mapFile.lower().endswith(INTERFILE_SUFFIXES)
        hasPosition = parameters.position != AUTOMATIC_POSITION or findPatientPosition(
            parameters.pseudoCt, parameters.pet
        )
        positionReason = _("Choose the patient position.") if needsPosition and not hasPosition else ""
        fileReason = (
            "" if parameters.mapFile else _("Choose a file: .nii.gz, .hv for STIR or .hdr for CASToR.")
        )
        fileReason = fileReason or getPathError(parameters.mapFile)
        setDisabledReason(
            ui.exportMapButton,
            busyReason or noCtReason or fileReason or positionReason,
            _("Write the attenuation map."),
        )

    def _updateDicomExport(self) -> None:
        ui, parameters, busyReason = self.ui, self.panel.parameters, self.panel.busyReason
        noResultReason = (
            "" if parameters.mr and parameters.result else _("Choose the MR and its segmentation.")
        )
        source = self._getDicomSource()
        databaseReason = _("The MR's files are taken from Slicer's DICOM database.") if source is None else ""
        setDisabledReason(
            ui.dicomSourceEdit, databaseReason, _("The directory of the series that the MR was loaded from.")
        )
        noSourceReason = _("Choose the directory of the MR's DICOM series.") if source == "" else ""
        noOutputReason = "" if parameters.dicomDirectory else _("Choose a directory for the export.")
        directoryReason = (
            noSourceReason or noOutputReason or getPathError(source or "", parameters.dicomDirectory)
        )
        toolTip = _("Write the segmentation, and the pseudo-CT if one is chosen, into the MR's study.")
        setDisabledReason(ui.exportDicomButton, busyReason or noResultReason or directoryReason, toolTip)

    def _updateAcquisition(self) -> None:
        """Show the values that come from the images' headers."""
        ui, parameters = self.ui, self.panel.parameters
        lines = [
            _("{name} is converted at its own voltage, {kvp:g} kVp.").format(name=ct.GetName(), kvp=kvp)
            for ct in (parameters.pseudoCt, parameters.referenceCt)
            if (kvp := findStatedKvp(ct))
        ]
        ui.kvpLabel.text = "\n".join(lines)
        ui.kvpLabel.visible = bool(lines)
        position = findPatientPosition(parameters.pseudoCt, parameters.pet)
        title = _("From the header: {position}").format(position=position)
        ui.positionBox.setItemText(0, title if position else _("Unknown: choose a position"))

    def _getDicomSource(self) -> str | None:
        """Return the entered source directory, or None if the DICOM database has the MR's series.

        The database takes precedence, because the entered path may still be the previous patient's.
        """
        parameters = self.panel.parameters
        return None if getInstanceUids(parameters.mr) else str(parameters.dicomSource)

    def onAddPseudoCt(self) -> None:
        self.panel.parameters.pseudoCt = volume = self.logic.loadResultVolume("pseudo_ct")
        views.showBackground(volume)

    def onCreateMuMap(self) -> None:
        def onResult(volume: Any) -> None:
            views.showBackground(volume)
            self.panel.showStatus("\n".join(getRecord(volume)["summary"]))

        parameters = self.panel.parameters
        ct, pet, kvp = parameters.pseudoCt, parameters.pet, parameters.kvp
        self.panel.runJob(lambda: self.logic.startMuMap(ct, pet, atlasKvp=kvp), onResult)

    def onComparePet(self) -> None:
        def onResult(comparison: PetComparison) -> None:
            self.panel.parameters.petErrors = comparison.table
            self.panel.parameters.overlay = "none"
            views.showForeground(comparison.biasMap, 0.6)
            slicer.modules.plots.logic().ShowChartInLayout(comparison.chart)
            record = getRecord(comparison.table)
            self.panel.showStatus("\n".join([record["method"], *record["warnings"]]))

        parameters = self.panel.parameters
        images = (parameters.pet, parameters.referenceCt, parameters.pseudoCt)
        options: dict[str, Any] = {
            "testPet": parameters.testPet,
            "regions": parameters.regions,
            "boneOnly": parameters.boneOnly and not parameters.testPet,
            "atlasKvp": parameters.kvp,
        }
        self.panel.runJob(lambda: self.logic.startComparePet(*images, **options), onResult)

    def onExportMuMap(self) -> None:
        parameters = self.panel.parameters
        ct, pet, file = parameters.pseudoCt, parameters.pet, resolveUserPath(parameters.mapFile)
        position = None if parameters.position == AUTOMATIC_POSITION else parameters.position
        options = {"atlasKvp": parameters.kvp, "position": position, "overwrite": file.exists()}
        if confirmOverwrite(file):
            self.panel.runJob(
                lambda: self.logic.startExportMuMap(ct, file, pet, **options), self.panel.showStatus
            )

    def onExportDicom(self) -> None:
        parameters = self.panel.parameters
        directory = resolveUserPath(parameters.dicomDirectory)
        inputs = (parameters.mr, parameters.result, self._getDicomSource(), directory)
        recordPath = directory / RUN_RECORD_FILE
        options = {
            "pseudoCt": parameters.pseudoCt,
            "atlasKvp": parameters.kvp,
            "overwrite": recordPath.exists(),
        }
        if not recordPath.exists() or confirmOverwrite(directory):
            self.panel.runJob(lambda: self.logic.startExportDicom(*inputs, **options), self.panel.showStatus)
