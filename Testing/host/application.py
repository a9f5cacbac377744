"""`slicer.app`, and the contents of the `slicer`, `qt` and `ctk` namespaces."""

import sys
import tempfile
import types
import unittest
from importlib import metadata
from pathlib import Path

import slicer
import slicer_core
import vtk
from PySide6 import QtCore, QtGui, QtWidgets
from PySide6.QtCore import Property

from host import declarations, modules, pythonqt, sample_data, scene, scripted, widgets
from host.dicom import ctkDICOMDatabase
from host.files import CoreIOManager


class qSlicerLayoutManager(QtCore.QObject):
    layout = Property(int, lambda self: self._logic.GetLayoutNode().GetViewArrangement())

    def __init__(self, layout_logic, slice_logics):
        super().__init__()
        self._logic, self._slice_logics = layout_logic, slice_logics

    def setLayout(self, layout):
        self._logic.GetLayoutNode().SetViewArrangement(layout)

    def mrmlSliceLogics(self):
        return self._slice_logics

    def resetThreeDViews(self):
        """Do nothing, because `render_3d_view` always resets its camera."""


class MainWindow(QtCore.QObject):
    """The members that `slicer.util.selectModule` needs. Opening the Segment Editor creates its node."""

    def __init__(self, host):
        super().__init__()
        self._host = host
        self.setObjectName("qSlicerMainWindow")

    def moduleSelector(self):
        return self

    def selectModule(self, name):
        self._host.opened.append(name)
        self._host.module_manager._select(name)
        if name == "SegmentEditor" and not slicer.mrmlScene.GetSingletonNode(
            name, "vtkMRMLSegmentEditorNode"
        ):
            node = slicer.vtkMRMLSegmentEditorNode()
            node.SetSingletonTag(name)
            slicer.mrmlScene.AddNode(node)


class Browser(QtCore.QObject):
    def __init__(self, host):
        super().__init__()
        self._host = host

    @QtCore.Slot(QtCore.QUrl)
    def open(self, url):
        self._host.opened.append(url.toString())


class qSlicerApplication(QtCore.QObject):
    startupCompleted = QtCore.Signal()
    applicationName = Property(str, lambda self: "Slicer")
    applicationVersion = Property(str, lambda self: metadata.version("slicer-core"))
    temporaryPath = Property(str, lambda self: str(self._host.directory / "temporary"))
    cachePath = Property(str, lambda self: str(self._host.directory / "cache"))

    def __init__(self, host):
        super().__init__()
        self._host = host

    def applicationLogic(self):
        return self._host.logic

    def layoutManager(self):
        return self._host.layout_manager

    def moduleManager(self):
        return self._host.module_manager

    def coreIOManager(self):
        return CoreIOManager()

    def processEvents(self):
        QtCore.QCoreApplication.processEvents()

    def testingEnabled(self):
        return self._host.testing

    def topLevelWidgets(self):
        return [self._host.window]


class Host:
    def __init__(self):
        self._temporaryDirectory = tempfile.TemporaryDirectory(prefix="slicer-host-")
        self.directory = Path(self._temporaryDirectory.name)
        for name in ("temporary", "cache"):
            (self.directory / name).mkdir()
        self.testing = True
        self.opened = []
        """The module names and URLs that code has asked the application to open."""
        self.errors = []
        """Exceptions in slots and observers, which Qt and VTK only print, and VTK's own errors."""
        self._record_errors()
        _restrict_slicer_namespace()
        self._start_qt()
        self.logic = scene.create_scene(self.directory / "cache")
        self.layout_manager = qSlicerLayoutManager(*scene.create_views(self.logic))
        self.window = MainWindow(self)
        self.module_manager = modules.qSlicerModuleManager()
        self.application = qSlicerApplication(self)
        slicer.app = pythonqt.wrap(self.application)
        slicer.dicomDatabase = pythonqt.wrap(ctkDICOMDatabase())
        slicer.qSlicerScriptedLoadableModuleWidget = pythonqt.WrappedClass(
            modules.qSlicerScriptedLoadableModuleWidget
        )
        sys.modules["SampleData"] = sample_data
        _register_slicer_module(
            "ScriptedLoadableModule", **{k: v for k, v in vars(scripted).items() if "Scripted" in k}
        )
        _register_slicer_module("i18n", tr=lambda text: text, translate=lambda context, text: text)
        _register_slicer_module("testing", runUnitTest=_run_unit_test)
        slicer.util.exit = sys.exit

    def load_modules(self, paths):
        for path in paths:
            self.module_manager._load(path)
        self.application.startupCompleted.emit()

    def open_panel(self, name):
        """Select a module, and return its Python widget."""
        self.module_manager._select(name)
        return slicer.util.getModuleWidget(name)

    def _start_qt(self):
        self._qt = QtWidgets.QApplication(["Slicer"])
        self._qt.setStyle("Fusion")
        self._browser = Browser(self)
        QtGui.QDesktopServices.setUrlHandler("file", self._browser, "open")
        QtCore.qInstallMessageHandler(_print_qt_message)
        # Test mode redirects the standard paths away from the user's data directory.
        QtCore.QStandardPaths.setTestModeEnabled(True)
        classes = {
            name: next(
                getattr(source, name) for source in (QtCore, QtGui, QtWidgets) if hasattr(source, name)
            )
            for name in declarations.QT_CLASSES.split()
        }
        sys.modules["qt"] = pythonqt.create_namespace("qt", **classes, QUiLoader=widgets.UiLoader)
        sys.modules["ctk"] = pythonqt.create_namespace("ctk", **widgets.register_widgets())

    def _record_errors(self):
        print_exception = sys.excepthook

        def on_exception(category, error, traceback):
            self.errors.append(error)
            print_exception(category, error, traceback)

        @vtk.calldata_type(vtk.VTK_STRING)
        def on_vtk_error(window, event, text):
            self.errors.append(text)

        sys.excepthook = on_exception
        self._output_window = vtk.vtkOutputWindow.GetInstance()
        self._output_window.AddObserver("ErrorEvent", on_vtk_error)


def _restrict_slicer_namespace():
    """Remove what slicer-core copies into `slicer` from modules that are separate in the application."""
    libraries = (*declarations.TOP_LEVEL_LIBRARIES, *declarations.UNIMPORTED_LIBRARIES)
    separate_modules = {"slicer.util", *(f"slicer_core.{name}" for name in libraries)}
    for name, member in list(vars(slicer).items()):
        if name in libraries or getattr(member, "__module__", None) in separate_modules:
            delattr(slicer, name)
    for name in declarations.TOP_LEVEL_LIBRARIES:
        sys.modules[name] = getattr(slicer_core, name)


def _print_qt_message(category, context, text):
    # The off-screen platform prints this warning at every resize.
    if "propagateSizeHints" not in text:
        print(text, file=sys.stderr)


def _register_slicer_module(name, **members):
    module = sys.modules[f"slicer.{name}"] = types.ModuleType(f"slicer.{name}")
    vars(module).update(members)
    setattr(slicer, name, module)


def _run_unit_test(directories, name):
    sys.path += [directories] if isinstance(directories, str) else directories
    test_result = unittest.TextTestRunner().run(unittest.defaultTestLoader.loadTestsFromName(name))
    if not test_result.wasSuccessful():
        raise AssertionError(f"{name} failed")
