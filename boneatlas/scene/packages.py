"""The worker's Python packages, which are installed in a private directory. Slicer's are never changed."""

import os
import re
import sys
import sysconfig
import tempfile
from importlib import metadata
from pathlib import Path

import qt
import slicer
from packaging.requirements import Requirement
from slicer.i18n import tr as _

from boneatlas.common.errors import InputError, ResourceError
from boneatlas.common.files.sharing import move_path
from boneatlas.scene.job import Steps
from boneatlas.scene.job_log import logCommand
from boneatlas.scene.paths import resolveUserPath
from boneatlas.scene.process import PythonProcess

REQUIREMENTS_FILE = Path(__file__).with_name("requirements.txt")
DOWNLOAD_PROGRESS_FRACTION = 0.6


def readRequirements() -> list[Requirement]:
    lines = REQUIREMENTS_FILE.read_text(encoding="utf-8").splitlines()
    return [Requirement(line) for line in lines if line and not line.startswith("#")]


def getPackageDirectory() -> Path:
    """Return a directory under `BONEATLAS_PACKAGES`, or else under the user's local data directory.

    The local data directory persists across Slicer updates, whereas Slicer's settings directory is part of
    the roaming profile on Windows. In testing mode, the default is under Slicer's temporary directory.
    """
    dataDirectory = qt.QStandardPaths.writableLocation(qt.QStandardPaths.GenericDataLocation)
    default = Path(slicer.app.temporaryPath if slicer.app.testingEnabled() else dataDirectory) / "BoneAtlas"
    parent = Path(os.environ.get("BONEATLAS_PACKAGES") or default).absolute()
    return parent / f"{sys.implementation.cache_tag}-{sysconfig.get_platform()}"


def getInstalledVersions() -> dict[str, str]:
    """Return the version that the worker would import of each required package that is installed."""
    path = [str(getPackageDirectory()), *sys.path]
    versions = {}
    for requirement in readRequirements():
        if distribution := next(iter(metadata.distributions(name=requirement.name, path=path)), None):
            versions[requirement.name] = distribution.version
    return versions


def findMissingRequirements() -> list[Requirement]:
    """Return the requirements that the worker's `sys.path` does not satisfy."""
    versions = getInstalledVersions()
    return [
        requirement
        for requirement in readRequirements()
        if not (
            requirement.name in versions
            and requirement.specifier.contains(versions[requirement.name], prereleases=True)
        )
    ]


def checkInstalled() -> None:
    if missingRequirements := findMissingRequirements():
        message = _("The worker's packages are not installed ({names}). Call installDependencies() first.")
        raise ResourceError(message.format(names=", ".join(map(str, missingRequirements))))


def installRequirements(wheelDirectory: Path | str | None = None) -> Steps[None]:
    """Install all requirements atomically, from `wheelDirectory` if it is given."""
    if not findMissingRequirements():
        return
    sourceOptions: list[str | Path] = []
    if wheelDirectory:
        if not any(resolveUserPath(wheelDirectory).glob("*.whl")):
            message = _("{directory} has no .whl files. Give the output directory of 'pip download'.")
            raise InputError(message.format(directory=wheelDirectory))
        sourceOptions = ["--no-index", "--find-links", resolveUserPath(wheelDirectory)]
    destination = getPackageDirectory()
    destination.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(
        prefix="unfinished-", dir=destination.parent, ignore_cleanup_errors=True
    ) as name:
        staging = Path(name)
        yield from _runPip(["--target", staging / "new", *sourceOptions], staging)
        if destination.exists():
            move_path(destination, staging / "old", destination)
        move_path(staging / "new", destination, destination)
    # The finders cache a directory's listing until its modification time changes.
    metadata.MetadataPathFinder().invalidate_caches()


def _runPip(options: list[str | Path], staging: Path) -> Steps[None]:
    command = ["-m", "pip", "install", "--only-binary=:all:", "--no-user", "--no-warn-conflicts"]
    batchOptions = ["--no-input", "--disable-pip-version-check", "--progress-bar=off", "--retries=2"]
    logCommand("pip", ["install", "--requirement", REQUIREMENTS_FILE, *options], getInstalledVersions())
    collectedCount = 0
    progress = (_("Looking for packages"), 0.0)
    with PythonProcess(
        [*command, *batchOptions, "--requirement", REQUIREMENTS_FILE, *options], staging
    ) as process:
        for lines in process.pollLines():
            for line in lines:
                if line.startswith("Collecting "):
                    name = re.split(r"[^\w.-]", line.split()[1])[0]
                    collectedCount += 1
                    fraction = DOWNLOAD_PROGRESS_FRACTION * min(collectedCount / len(readRequirements()), 1)
                    progress = (_("Downloading {name}").format(name=name), fraction)
                elif line.startswith("Installing collected"):
                    progress = (_("Installing packages"), DOWNLOAD_PROGRESS_FRACTION)
            yield progress
    if process.status != 0:
        details = process.readErrorOutput()
        causes = [line for line in details.splitlines() if line.startswith("ERROR")]
        message = _(
            "The packages could not be installed, and Slicer is unchanged. Check the network connection "
            "and the free disk space, and try again. Without a network, call installDependencies(path) "
            "with a directory of wheels.\n\n{cause}"
        )
        error = ResourceError(message.format(cause="\n".join(causes[-1:])).strip())
        error.add_note(details)
        raise error
