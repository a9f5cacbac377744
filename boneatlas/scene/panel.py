"""The base class of both modules' panels: settings, scene events and jobs.

A panel's .ui file has the widgets `disabledReasonLabel`, `statusLabel`, `progressBar` and `cancelButton`.
"""

import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import qt
import slicer
import vtk
from slicer.i18n import tr as _
from slicer.ScriptedLoadableModule import ScriptedLoadableModuleWidget

from boneatlas.common.errors import BoneAtlasError
from boneatlas.common.keywords import replace_keywords
from boneatlas.scene import packages
from boneatlas.scene.controls import Bindings, formatRemainingTime
from boneatlas.scene.dialogs import askConfirmation, showErrorDialog
from boneatlas.scene.job import Job, JobCancelledError

# With this priority an observer runs before the node selectors' observers, and with its negative after them.
PANEL_OBSERVER_PRIORITY = 100.0


class Panel(ScriptedLoadableModuleWidget, slicer.util.VTKObservationMixin):
    logicClass: type
    parametersClass: type
    logic: Any = None
    job: Job[Any] | None = None
    _isRefreshing = False
    _isRefreshPending = False

    def setUpWidgets(self) -> None:
        """Bind and connect the widgets in `self.ui`."""
        raise NotImplementedError

    def updateWidgets(self) -> None:
        """Update the widget state that `self.bindings` does not manage."""
        raise NotImplementedError

    def setup(self) -> None:
        super().setup()
        self.logic = self.logicClass()
        form = slicer.util.loadUI(self.resourcePath(f"UI/{self.moduleName}.ui"))
        self.layout.addWidget(form)
        self.ui = slicer.util.childWidgetVariables(form)
        self.connectButton(self.ui.cancelButton, self.cancel)
        self.bindings = Bindings(lambda: self.parameters)
        self.setUpWidgets()
        self.addObserver(slicer.mrmlScene, slicer.mrmlScene.StartCloseEvent, self.onSceneClosing)
        self.showStatus("")
        # After Reload, Slicer calls `setup()` without `enter()`.
        self._connectToScene()

    def enter(self) -> None:
        self._connectToScene()

    def exit(self) -> None:
        """Stop refreshing and storing settings while the panel is hidden. Its job keeps running."""
        self.bindings.isConnected = False
        for method in (self.refresh, self._onSceneChanging, self._onSceneChanged, self._onNodeRemoved):
            self.removeObservers(method)

    def cleanup(self) -> None:
        """Cancel the job and remove the observers. Slicer calls this on exit and on module reload."""
        self.cancel()
        self.exit()
        self.removeObservers()

    def connectButton(self, button: Any, slot: Callable[[], None]) -> None:
        """Call `slot` on a click, and show its input and file errors, which Qt would only print."""

        def onClicked() -> None:
            try:
                slot()
            except (BoneAtlasError, OSError) as error:
                self.showError(error)

        button.connect("clicked()", onClicked)

    def onSceneClosing(self, *event: Any) -> None:
        if not self.isBusy:
            self.showStatus("")

    def _connectToScene(self) -> None:
        if not self.bindings.isConnected:
            self.bindings.isConnected, self.bindings.sceneChangeDepth = True, 0
            scene = slicer.mrmlScene
            # Selectors rebuild at these events, when `IsBatchProcessing()` is already false.
            endEvents = (scene.EndImportEvent, scene.EndCloseEvent, scene.EndBatchProcessEvent)
            for event in (*endEvents, scene.NodeAboutToBeRemovedEvent):
                self.addObserver(scene, event, self._onSceneChanging, priority=PANEL_OBSERVER_PRIORITY)
            for event in endEvents:
                self.addObserver(scene, event, self._onSceneChanged, priority=-PANEL_OBSERVER_PRIORITY)
            self.addObserver(
                scene, scene.NodeRemovedEvent, self._onNodeRemoved, priority=-PANEL_OBSERVER_PRIORITY
            )
        self.refresh()

    def _onSceneChanging(self, *event: Any) -> None:
        self.bindings.sceneChangeDepth += 1

    def _onSceneChanged(self, *event: Any) -> None:
        self.bindings.endSceneChange()
        self.refresh()

    def _onNodeRemoved(self, *event: Any) -> None:
        """Schedule one refresh for consecutive removals, because each refresh lists the atlas directory."""
        self.bindings.endSceneChange()
        if not slicer.mrmlScene.IsBatchProcessing():
            self.bindings.updateWidgets()
            if not self._isRefreshPending:
                self._isRefreshPending = True
                qt.QTimer.singleShot(0, self._runPendingRefresh)

    def _runPendingRefresh(self) -> None:
        self._isRefreshPending = False
        self.refresh()

    @property
    def parameters(self) -> Any:
        return self.parametersClass(self.logic.getParameterNode())

    @property
    def isBusy(self) -> bool:
        return bool(self.job and self.job.running)

    @property
    def busyReason(self) -> str:
        return _("Wait for the current job, or cancel it.") if self.isBusy else ""

    def refresh(self, *event: Any) -> None:
        if self._isRefreshing or not self.bindings.isConnected or slicer.mrmlScene.IsBatchProcessing():
            return
        self._isRefreshing = True
        try:
            node = self.logic.getParameterNode()
            if not self.hasObserver(node, vtk.vtkCommand.ModifiedEvent, self.refresh):
                self.addObserver(node, vtk.vtkCommand.ModifiedEvent, self.refresh)
            self.bindings.updateWidgets()
            self.ui.progressBar.visible = self.ui.cancelButton.visible = self.isBusy
            self.updateWidgets()
        finally:
            self._isRefreshing = False

    def showStatus(self, text: str) -> None:
        self.ui.statusLabel.text = _replaceKeywordsWithControls(text)
        self.ui.statusLabel.visible = bool(text)

    def showDisabledReason(self, text: str) -> None:
        """Display why the main button is disabled, so that the user need not find its tooltip."""
        self.ui.disabledReasonLabel.text = text
        self.ui.disabledReasonLabel.visible = bool(text)

    def showError(self, error: Exception) -> None:
        isUserError = isinstance(error, BoneAtlasError | OSError)
        details = getattr(error, "__notes__", []) if isUserError else traceback.format_exception(error)
        self.showStatus(str(error))
        message = _replaceKeywordsWithControls(str(error))
        showErrorDialog(message, "".join(details))

    def cancel(self) -> None:
        if self.job:
            self.job.cancel()

    def runJob(self, startJob: Callable[[], Job[Any]], onResult: Callable[[Any], None]) -> None:
        """Run a job with progress, after installing the worker's packages if the user agrees."""
        if not self.logic.missingDependencies():
            self._startAndObserveJob(startJob, onResult)
        elif _confirmInstallation(packages.getPackageDirectory()):
            self._startAndObserveJob(
                self.logic.startInstallDependencies,
                lambda _none: self._startAndObserveJob(startJob, onResult),
            )
        else:
            self.showStatus(_("Nothing was installed. The module cannot run without its Python packages."))

    def _startAndObserveJob(self, startJob: Callable[[], Job[Any]], onResult: Callable[[Any], None]) -> None:
        def onStep(job: Job[Any]) -> None:
            if job.running:
                self._showProgress(job)
                return
            self.showStatus(str(job.error or ""))
            self.refresh()
            if not job.error:
                onResult(job.result)
                self.refresh()
            elif not isinstance(job.error, JobCancelledError):
                self.showError(job.error)

        try:
            self.job = job = startJob()
        except BoneAtlasError as error:
            self.showError(error)
            return
        job.addListener(onStep)
        self._showProgress(job)
        self.refresh()

    def _showProgress(self, job: Job[Any]) -> None:
        self.ui.progressBar.value = round(100 * job.fraction)
        secondsLeft = job.secondsLeft
        self.showStatus(
            f"{job.stage}\u2026" + ("" if secondsLeft is None else f" {formatRemainingTime(secondsLeft)}")
        )


def _replaceKeywordsWithControls(message: str) -> str:
    """Replace the logic classes' keywords in `message` with the names of the corresponding controls."""
    controls = {
        "atlasFile": _("atlas file"),
        "atlasFolder": _("the atlas directory"),
        "boneOnly": _("the error source 'Bone only'"),
        "ctLabels": _("a CT segmentation"),
        "exclude": _("the checkboxes of the atlas table"),
        "modality": _("the modality"),
        "overwrite": _("overwrite=True in the Python console"),
        "petNode": _("the PET"),
        "pins": _("the Pin button"),
        "position": _("the patient position"),
        "preprocess": _("the preprocessing"),
        "source": _("the source DICOM series"),
        "testCt": _("the pseudo-CT"),
        "testPet": _("the test PET"),
        "windowMm": _("the window size"),
    }
    return replace_keywords(message, controls)


def _confirmInstallation(directory: Path) -> bool:
    names = ", ".join(requirement.name for requirement in packages.readRequirements())
    question = _(
        "Bone Atlas needs these Python packages: {names}.\n\n"
        "They will be downloaded and kept in {directory}, where they take about 800 MB. "
        "Slicer's own packages are not changed.\n\nInstall them now?"
    )
    return askConfirmation(question.format(names=names, directory=directory))
