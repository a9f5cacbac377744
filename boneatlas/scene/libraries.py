"""Libraries of atlases or training cases, on disk or in the scene. The worker always reads a directory."""

import re
from collections.abc import Collection, Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from slicer.i18n import tr as _

from boneatlas.common.errors import InputError, OutputError
from boneatlas.common.files.outputs import stage_directory
from boneatlas.common.files.tables import NAMES_FILE
from boneatlas.scene.frames import VolumeFrame
from boneatlas.scene.images import writeVolume
from boneatlas.scene.job import Steps
from boneatlas.scene.paths import resolveUserPath
from boneatlas.scene.segmentations import LABELMAP, createEnclosingFrame, getSegments, writeLabels

type NodePair = tuple[Any, Any]
"""A volume node and its segmentation or label map node."""

CASE_FILE_STEMS = ("mr", "ct", "labels")
MAX_CASE_NAME_LENGTH = 60
_WINDOWS_DEVICE_NAME = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)", re.IGNORECASE)


class DirectoryLibrary:
    """A library on disk. Its cases are listed once, on first use."""

    nodes: Sequence[Any] = ()

    def __init__(self, directory: Path | str) -> None:
        self.directory = resolveUserPath(directory)

    def getCaseStates(self) -> dict[str, object]:
        """Map each case name to a value that changes whenever the case is modified."""
        return self._caseStates

    @cached_property
    def _caseStates(self) -> dict[str, object]:
        """The cases in the directory or, if it has none, in its subdirectories.

        The engine's own case listing needs libraries that Slicer does not ship.
        """
        entries = _listEntries(self.directory)
        nestedEntries = (case for group in entries for case in _listEntries(group))
        return self._findCases(entries) or self._findCases(nestedEntries)

    def _findCases(self, directories: Iterable[Path]) -> dict[str, object]:
        cases: dict[str, object] = {}
        for case in directories:
            nameTableStates = [
                _getFileState(table) for table in case.parent.glob(NAMES_FILE) if table.exists()
            ]
            files = _listEntries(case)
            if any(map(_isCaseImage, files)):
                cases[case.name] = [*nameTableStates, *map(_getFileState, files)]
        return cases

    def prepareArguments(self, workspace: Path, exclude: Collection[str]) -> Steps[list[str | Path]]:
        """Return the worker's arguments for this library: its directory, followed by the exclusions."""
        yield _("Starting"), 0.0
        return [self.directory, *(f"--exclude={name}" for name in exclude)]


class SceneLibrary:
    """A library of node pairs. `role` is the modality, `mr` or `ct`. A pair's volume may be None."""

    def __init__(self, pairs: Sequence[NodePair], role: str) -> None:
        self.role = role
        self.nodes = [node for pair in pairs for node in pair if node]
        self.pairs: dict[str, NodePair] = {}
        for volume, labels in pairs:
            name = sanitizeDirectoryName((volume or labels).GetName())
            self.pairs[_createUniqueName(name, self.pairs)] = (volume, labels)

    def getCaseStates(self) -> dict[str, object]:
        return {name: [_getNodeState(node) for node in pair if node] for name, pair in self.pairs.items()}

    def prepareArguments(self, workspace: Path, exclude: Collection[str]) -> Steps[list[str | Path]]:
        """Write the included cases into `workspace`, and return the library's directory as an argument."""
        if unknown := set(exclude) - set(self.pairs):
            message = _("There is no atlas named {unknown} to exclude. The names are {names}.")
            raise InputError(message.format(unknown=", ".join(unknown), names=", ".join(self.pairs)))
        library = workspace / "library"
        library.mkdir()
        for name, pair in self.pairs.items():
            if name not in exclude:
                yield _("Reading {name}").format(name=name), 0.0
                _writeCase(pair, self.role, library / name, compress=False)
        return [library]


type Library = DirectoryLibrary | SceneLibrary


def addCase(library: Path | str, name: str, pair: NodePair, role: str) -> Path:
    """Write a new case directory in `library`, and return its path. Never replace an existing case."""
    if name != sanitizeDirectoryName(name):
        message = _(
            "'{name}' is not a valid directory name. Use letters, digits, spaces, - and _, as in {valid}."
        )
        raise InputError(message.format(name=name, valid=sanitizeDirectoryName(name)))
    case = resolveUserPath(library) / name
    if case.exists():
        raise OutputError(_("{case} already exists. Choose another name.").format(case=case))
    with stage_directory(case, overwrite=False) as staging:
        _writeCase(pair, role, staging, compress=True)
    return case


def sanitizeDirectoryName(name: str) -> str:
    """Convert a node name to a directory name that is valid on every operating system."""
    sanitized = re.sub(r"[^\w -]+", "_", name)[:MAX_CASE_NAME_LENGTH].strip() or "case"
    return f"{sanitized}_" if _WINDOWS_DEVICE_NAME.fullmatch(sanitized) else sanitized


def _createUniqueName(name: str, usedNames: Collection[str]) -> str:
    usedKeys = {item.casefold() for item in usedNames}
    candidates = (name, *(f"{name} {number}" for number in range(2, len(usedNames) + 2)))
    return next(item for item in candidates if item.casefold() not in usedKeys)


def _writeCase(pair: NodePair, role: str, directory: Path, compress: bool) -> None:
    volume, labels = pair
    frame = VolumeFrame(volume) if volume else createEnclosingFrame([labels])
    writeLabels(labels, frame, directory, compress)
    if isinstance(frame, VolumeFrame):
        writeVolume(frame, directory / f"{role}.nrrd", compress)


def _isCaseImage(path: Path) -> bool:
    return path.name.split(".")[0].lower() in CASE_FILE_STEMS and path.suffix != ".csv"


def _listEntries(directory: Path) -> list[Path]:
    try:
        return sorted(
            entry for entry in directory.iterdir() if not entry.name.startswith(".") and entry.exists()
        )
    except OSError:
        return []


def _getFileState(path: Path) -> tuple[Path, int, int]:
    return path, path.stat().st_size, path.stat().st_mtime_ns


def _getNodeState(node: Any) -> tuple[object, ...]:
    parent = node.GetParentTransformNode()
    placement = (node.GetID(), node.GetTransformNodeID(), parent and parent.GetTransformToWorldMTime())
    if not node.IsA("vtkMRMLSegmentationNode"):
        return *placement, node.GetMTime(), node.GetImageData() and node.GetImageData().GetMTime()
    labelmaps = [(segment.GetName(), segment.GetRepresentation(LABELMAP)) for segment in getSegments(node)]
    return *placement, *((name, labelmap and labelmap.GetMTime()) for name, labelmap in labelmaps)
