"""The host rejects what Slicer would reject, and exposes nothing that Slicer lacks."""

import ast
import functools
import importlib
import re

import pytest
import qt
import slicer
from host import MODULES, application, declarations, dicom, modules, scripted, widgets
from PySide6 import QtCore, QtWidgets

from support.data import REPOSITORY

FAKE_CLASSES = (
    *widgets.FAKE_CLASSES,
    application.qSlicerApplication,
    application.qSlicerLayoutManager,
    dicom.ctkDICOMDatabase,
    modules.qSlicerModuleManager,
    modules.qSlicerScriptedLoadableModule,
    modules.qSlicerScriptedLoadableModuleWidget,
)


def find_attribute_names(namespace):
    """The attributes of `namespace` that the modules' source names, whether or not a test runs the line."""
    return {
        node.attr
        for directory in ("boneatlas/scene", *MODULES)
        for source in (REPOSITORY / directory).rglob("*.py")
        for node in ast.walk(ast.parse(source.read_bytes()))
        if isinstance(node, ast.Attribute) and ast.unparse(node.value) == namespace
    }


@pytest.mark.parametrize("fake_class", FAKE_CLASSES, ids=lambda item: item.__name__)
def test_fake_classes_have_only_declared_members(fake_class):
    declaration = declarations.CLASSES[fake_class.__name__]
    base = getattr(QtWidgets, declaration.qt_base, QtCore.QObject)
    assert issubclass(base, fake_class.__base__)
    public_members = {name: member for name, member in vars(fake_class).items() if not name.startswith("_")}
    for name, member in public_members.items():
        if isinstance(member, QtCore.Property):
            assert name in declaration.properties.split() or base.staticMetaObject.indexOfProperty(name) >= 0
        elif isinstance(member, QtCore.Signal):
            signatures = {item.replace("PyObject", "vtkMRMLNode*") for item in member.signatures}
            assert signatures <= set(declaration.signals.split())
        elif callable(member):
            assert name in declaration.methods.split() or hasattr(base, name), name


def test_base_classes_have_only_declared_members():
    for class_name, methods in declarations.SCRIPTED_BASE_METHODS.items():
        public_names = {name for name in vars(getattr(scripted, class_name)) if not name.startswith("_")}
        assert public_names == set(methods.split())


def test_modules_use_only_declared_util_names():
    used_names = find_attribute_names("slicer.util")
    assert "loadUI" in used_names
    assert used_names <= set(declarations.UTIL_NAMES.split())


@pytest.mark.parametrize("namespace", ["slicer", "slicer.app", "slicer.modules", "qt", "qt.Qt", "ctk", "vtk"])
def test_modules_use_only_names_that_the_host_exposes(namespace):
    root, *path = namespace.split(".")
    target = functools.reduce(getattr, path, importlib.import_module(root))
    used_names = find_attribute_names(namespace)
    assert used_names
    assert [name for name in used_names if not hasattr(target, name)] == []


@pytest.mark.parametrize("name", MODULES)
def test_ui_files_have_no_qt6_enum_syntax(name):
    """Qt 6's Designer writes `Qt::Orientation::Horizontal`, which Qt 5's loader does not resolve."""
    text = (REPOSITORY / name / "Resources" / "UI" / f"{name}.ui").read_text(encoding="utf-8")
    assert re.findall(r"\w+::\w+::\w+", text) == []


@pytest.mark.parametrize(
    "statement",
    [
        "button.text()",
        "button.myData = 1",
        "button.setText(text='x')",
        "button.clicked[bool]",
        "button.connect('clicked(int)', print)",
        "qt.Qt.AlignmentFlag.AlignLeft",
        "slicer.qMRMLNodeComboBox().setNodeTypes([])",
        "slicer.app.layoutManager().layout()",
        "slicer.vtkTeemNRRDWriter",
        "slicer.vtkITKArchetypeImageSeriesScalarReader",
        "slicer.getNode",
        "qt.QKeyCombination",
    ],
)
def test_host_rejects_pyside_idioms(statement):
    with pytest.raises((AttributeError, TypeError)):
        exec(statement, {"button": qt.QPushButton(), "qt": qt, "slicer": slicer})


def test_host_accepts_pythonqt_idioms():
    button, received = qt.QPushButton(), []
    button.checkable = True
    button.clicked.connect(lambda *arguments: received.append(arguments))
    button.connect("clicked(bool)", lambda: received.append("none"))
    button.click()
    assert received == [(True,), "none"]
    assert qt.Qt.Checked == 2


def test_host_records_exceptions_in_slots_and_observers(running_host):
    button, node = qt.QPushButton(), slicer.vtkMRMLTextNode()
    button.connect("clicked()", lambda: 1 / 0)
    node.AddObserver("ModifiedEvent", lambda *event: [][0])
    button.click()
    node.Modified()
    assert [type(error) for error in running_host.errors] == [ZeroDivisionError, IndexError]
    running_host.errors.clear()


def test_load_ui_rejects_an_unknown_property(tmp_path):
    form = tmp_path / "form.ui"
    property_ = '<property name="folded"><bool>true</bool></property>'
    form.write_text(
        f'<ui version="4.0"><widget class="ctkCollapsibleButton" name="a">{property_}</widget></ui>'
    )
    with pytest.raises(AttributeError, match="folded"):
        slicer.util.loadUI(str(form))
