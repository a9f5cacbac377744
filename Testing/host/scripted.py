"""The base classes of a scripted module, as `slicer.ScriptedLoadableModule` offers them."""

import unittest
from pathlib import Path

import slicer

UNLOAD_SIGNAL = "moduleAboutToBeUnloaded(QString)"


class ScriptedLoadableModule:
    def __init__(self, parent):
        self.parent = parent
        self.moduleName = type(self).__name__

    def resourcePath(self, filename):
        return str(Path(self.parent.path).parent / "Resources" / filename)


class ScriptedLoadableModuleWidget:
    def __init__(self, parent):
        super().__init__()
        self.moduleName = type(self).__name__.removesuffix("Widget")
        self.parent = parent
        self.layout = parent.layout()
        slicer.app.moduleManager().connect(UNLOAD_SIGNAL, self._onModuleAboutToBeUnloaded)

    def resourcePath(self, filename):
        return str(Path(slicer.util.modulePath(self.moduleName)).parent / "Resources" / filename)

    def setup(self):
        pass

    def cleanup(self):
        pass

    def onReload(self):
        slicer.util.reloadScriptedModule(self.moduleName)

    def _onModuleAboutToBeUnloaded(self, name):
        if name == self.moduleName:
            slicer.app.moduleManager().disconnect(UNLOAD_SIGNAL, self._onModuleAboutToBeUnloaded)
            self.cleanup()


class ScriptedLoadableModuleLogic:
    def __init__(self, parent=None):
        super().__init__()
        self.moduleName = type(self).__name__.removesuffix("Logic")

    def getParameterNode(self):
        scene = slicer.mrmlScene
        existing = scene.GetSingletonNode(self.moduleName, "vtkMRMLScriptedModuleNode")
        if existing:
            return existing
        node = slicer.vtkMRMLScriptedModuleNode()
        node.SetName(self.moduleName)
        node.SetSingletonTag(self.moduleName)
        node.SetAttribute("ModuleName", self.moduleName)
        return scene.AddNode(node)


class ScriptedLoadableModuleTest(unittest.TestCase):
    def delayDisplay(self, message):
        slicer.util.delayDisplay(message, 0)

    def runTest(self):
        for name in unittest.defaultTestLoader.getTestCaseNames(type(self)):
            type(self)(name).debug()
