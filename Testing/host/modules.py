"""The application's side of scripted modules: the module objects, their widgets and their selection."""

import importlib
import sys

import slicer
from PySide6 import QtCore, QtWidgets
from PySide6.QtCore import Property, Signal

from host import pythonqt


class qSlicerScriptedLoadableModuleWidget(QtWidgets.QWidget):
    """The parent of a module's Python widget, which it creates, enters and exits."""

    def __init__(self, module_name):
        super().__init__()
        self._module_name = module_name
        QtWidgets.QVBoxLayout(self)
        self.reload()

    def self(self):
        return self._widget

    def reload(self):
        """Create the widget from the module in `sys.modules`. The application does not call `enter()`."""
        class_name = f"{self._module_name}Widget"
        self._widget = getattr(sys.modules[self._module_name], class_name)(pythonqt.wrap(self))
        setattr(slicer.modules, class_name, self._widget)
        self._widget.setup()

    def enter(self):
        self.show()
        self._widget.enter()

    def exit(self):
        self.hide()
        self._widget.exit()


class qSlicerScriptedLoadableModule(QtCore.QObject):
    """The object that Slicer passes to a module's constructor, which sets its properties."""

    def __init__(self, path):
        super().__init__()
        self._values = {"path": str(path), "name": path.stem}
        self._representation = None

    def _create_property(name, value_type):
        return Property(
            value_type,
            lambda self: self._values[name],
            lambda self, value: self._values.update({name: value}),
        )

    path = Property(str, lambda self: self._values["path"])
    name = Property(str, lambda self: self._values["name"])
    title = _create_property("title", str)
    helpText = _create_property("helpText", str)
    acknowledgementText = _create_property("acknowledgementText", str)
    categories = _create_property("categories", "QStringList")
    contributors = _create_property("contributors", "QStringList")
    dependencies = _create_property("dependencies", "QStringList")

    def widgetRepresentation(self):
        if not self._representation:
            self._representation = qSlicerScriptedLoadableModuleWidget(self.name)
        return self._representation


class qSlicerModuleManager(QtCore.QObject):
    moduleAboutToBeUnloaded = Signal(str)

    def __init__(self):
        super().__init__()
        self._modules = {}
        self._entered = None

    def module(self, name):
        return self._modules.get(name)

    def _load(self, path):
        module = self._modules[path.stem] = qSlicerScriptedLoadableModule(path)
        setattr(slicer.modules, path.stem.lower(), pythonqt.wrap(module))
        instance = getattr(importlib.import_module(path.stem), path.stem)(pythonqt.wrap(module))
        setattr(slicer.modules, f"{path.stem}Instance", instance)

    def _select(self, name):
        """Exit the current module, and enter `name` if it is one of the loaded scripted modules."""
        if self._entered:
            self._entered.exit()
        self._entered = self._modules[name].widgetRepresentation() if name in self._modules else None
        if self._entered:
            self._entered.enter()

    def _destroy_widget(self, name):
        """As on quitting, the widget gets `cleanup()` without `exit()`."""
        self.moduleAboutToBeUnloaded.emit(name)
        module = self._modules[name]
        if self._entered is module._representation:
            self._entered = None
        module._representation.hide()
        module._representation = None
