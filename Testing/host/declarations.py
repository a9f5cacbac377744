"""The members that the application declares for Python, limited to those that the host imitates.

Add a name only after finding it in the source of Slicer 5.10 and of the latest release, or of their CTK.
A C++ method is visible only as a slot, as `Q_INVOKABLE` or through a PythonQt decorator.
"""

from typing import NamedTuple


class Declaration(NamedTuple):
    """The nearest Qt base class, and space-separated member names, inherited ones included."""

    qt_base: str
    properties: str = ""
    methods: str = ""
    signals: str = ""


CLASSES = {
    "ctkCollapsibleButton": Declaration("QAbstractButton", "collapsed"),
    "ctkDICOMDatabase": Declaration(
        "QObject", "isOpen", "fileForInstance initializeDatabase insert instanceValue"
    ),
    "ctkPathLineEdit": Declaration(
        "QWidget",
        "currentPath filters nameFilters showHistoryButton",
        signals="currentPathChanged(QString) validInputChanged(bool)",
    ),
    "qMRMLNodeComboBox": Declaration(
        "QWidget",
        "addEnabled nodeTypes noneDisplay noneEnabled removeEnabled renameEnabled showChildNodeTypes",
        "currentNode setCurrentNode setMRMLScene",
        "currentNodeChanged(vtkMRMLNode*)",
    ),
    "qMRMLSegmentationShow3DButton": Declaration("QPushButton", methods="setSegmentationNode"),
    "qMRMLTableView": Declaration("QTableView", methods="setMRMLTableNode"),
    "qMRMLWidget": Declaration("QWidget", methods="mrmlScene setMRMLScene"),
    "qSlicerApplication": Declaration(
        "QApplication",
        "cachePath temporaryPath",
        "applicationLogic coreIOManager layoutManager moduleManager processEvents testingEnabled",
        "startupCompleted()",
    ),
    "qSlicerLayoutManager": Declaration("QObject", "layout", "mrmlSliceLogics resetThreeDViews setLayout"),
    "qSlicerModuleManager": Declaration("QObject", "", "module", "moduleAboutToBeUnloaded(QString)"),
    "qSlicerScriptedLoadableModule": Declaration(
        "QObject",
        "acknowledgementText categories contributors dependencies helpText name path title",
        "widgetRepresentation",
    ),
    "qSlicerScriptedLoadableModuleWidget": Declaration("QWidget", methods="enter exit reload self"),
}

SCRIPTED_BASE_METHODS = {
    "ScriptedLoadableModule": "resourcePath",
    "ScriptedLoadableModuleWidget": "cleanup onReload resourcePath setup",
    "ScriptedLoadableModuleLogic": "getParameterNode",
    "ScriptedLoadableModuleTest": "delayDisplay runTest",
}

# slicer-core's `slicer.util` is newer than Slicer 5.10's. The modules may use these names of it.
UTIL_NAMES = """
    NodeModify VTKObservationMixin addVolumeFromArray arrayFromSegmentBinaryLabelmap arrayFromTransformMatrix
    arrayFromVTKMatrix arrayFromVolume childWidgetVariables
    getModuleWidget getNodesByClass loadUI mainWindow messageBox selectModule setSliceViewerLayers
    updateTransformMatrixFromArray updateVTKMatrixFromArray vtkMatrixFromArray
"""

# PySide6 is Qt 6. `qt` offers these classes of it, which Qt 5.15 has too.
QT_CLASSES = """
    Qt QApplication QCursor QDesktopServices QDialog QFile QHeaderView QLabel QMessageBox QPushButton
    QStandardPaths QTableWidgetItem QTimer QUrl QVBoxLayout QWidget
"""

# The libraries that slicer-core copies into `slicer`. The application keeps the first two as top-level
# modules, and does not import the last.
TOP_LEVEL_LIBRARIES = ("vtkITK", "vtkTeem")
UNIMPORTED_LIBRARIES = ("vtkRemoteIO",)
