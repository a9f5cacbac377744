"""The base class of both modules' logic classes."""

from pathlib import Path

from slicer.ScriptedLoadableModule import ScriptedLoadableModuleLogic

from boneatlas.scene import packages
from boneatlas.scene.job import Job
from boneatlas.scene.terminology import loadTerminology
from boneatlas.scene.worker import Worker


class WorkerLogic(ScriptedLoadableModuleLogic):
    """A logic class that runs the engine in a worker process.

    Each long operation has two methods: `x()` blocks and returns the result, and `startX()` returns a `Job`.
    """

    def __init__(self, worker: Worker | None = None) -> None:
        super().__init__()
        self.worker = worker or Worker()
        loadTerminology()

    def missingDependencies(self) -> list[str]:
        """Return the worker's requirements that are not installed, as pip requirement strings."""
        return [str(requirement) for requirement in packages.findMissingRequirements()]

    def installDependencies(self, wheelFolder: Path | str | None = None) -> None:
        """Install the worker's packages into their private directory without asking, if any is missing.

        Args:
            wheelFolder: A directory of wheels to install from offline. None uses the package index.
        """
        self.startInstallDependencies(wheelFolder).wait()

    def startInstallDependencies(self, wheelFolder: Path | str | None = None) -> Job[None]:
        """Start `installDependencies` in the background."""
        return Job(packages.installRequirements(wheelFolder))
