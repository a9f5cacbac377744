"""Module initialisation at application startup and on reload."""

import importlib
import sys
from typing import Any

import slicer

from boneatlas.scene.terminology import loadTerminology

SAMPLE_CATEGORY = "Bone Atlas"


def registerAtStartup(module: Any, sampleName: str) -> None:
    """Load the terminology that saved results refer to, and list the module's phantom in Sample Data."""

    def generateSample(source: Any) -> None:
        slicer.util.selectModule(module.moduleName)
        # While another job runs, the button is disabled and ignores the click.
        slicer.util.getModuleWidget(module.moduleName).ui.sampleButton.click()

    def onStartupCompleted() -> None:
        loadTerminology()
        # `SampleData` is a Slicer module, so it can be imported only after all modules have been loaded.
        import SampleData

        SampleData.SampleDataLogic.registerCustomSampleDataSource(
            category=SAMPLE_CATEGORY,
            sampleName=sampleName,
            uris="",
            fileNames="",
            nodeNames=sampleName,
            customDownloader=generateSample,
            thumbnailFileName=module.resourcePath(f"Icons/{module.moduleName}.png"),
        )

    slicer.app.connect("startupCompleted()", onStartupCompleted)


def unloadPackagesOnReload(libraryPackage: str) -> None:
    """Make the next imports read `libraryPackage` and `boneatlas` from disk, if the former is loaded.

    Slicer's Reload executes only the module's top file, which calls this before its other imports.
    The other module keeps the code that it has imported until it is reloaded too.
    """
    if libraryPackage in sys.modules:
        for name in list(sys.modules):
            if name.partition(".")[0] in (libraryPackage, "boneatlas"):
                del sys.modules[name]
        importlib.invalidate_caches()
