"""Running a `boneatlas` command in a worker process, and reading its JSON events."""

import json
import re
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from slicer.i18n import tr as _

from boneatlas.common import errors
from boneatlas.common.diagnostics import Severity
from boneatlas.common.errors import BoneAtlasError, ResourceError
from boneatlas.common.files.staging import remove_stale_staging
from boneatlas.common.keywords import replace_keywords
from boneatlas.scene import packages
from boneatlas.scene.job import Steps
from boneatlas.scene.job_log import logCommand, logger
from boneatlas.scene.paths import openWorkspace
from boneatlas.scene.process import PythonProcess

LAUNCH_SCRIPT = Path(__file__).with_name("launch.py")

# The engine's messages name its Python keywords. These have another name, or none, in the logic classes.
LOGIC_KEYWORDS = {
    "atlas": "`atlasFile`",
    "atlases": "`atlasFolder`",
    "bone_only": "`boneOnly`",
    "bones": "the argument `bones` of boneatlas.train",
    "dicom": "`source`",
    "labels": "`ctLabels`",
    "like": "`petNode`",
    "out": "the output",
    "preprocessing": "`preprocess`",
    "test": "`testCt`",
    "test_pet": "`testPet`",
    "threads": "threads (the environment variable BONEATLAS_THREADS)",
    "window_mm": "`windowMm`",
}


@dataclass(frozen=True)
class WorkerOutput:
    """The content of a command's `finished` event.

    Attributes:
        results: The command's structured results.
        warnings: The messages of its diagnostics of severity `warning`, with the logic classes' keywords.
    """

    results: Mapping[str, Any]
    warnings: list[str]


@dataclass(frozen=True)
class Worker:
    """Runs commands with the entry point `script`, which tests replace."""

    script: Path = LAUNCH_SCRIPT

    def run(self, arguments: Sequence[str | Path]) -> Steps[WorkerOutput]:
        """Run a command and yield its progress. If it fails, raise its error with the engine's class."""
        packages.checkInstalled()
        logCommand("boneatlas", arguments, packages.getInstalledVersions())
        startTime = time.monotonic()
        latestEvents: dict[str, dict[str, Any]] = {"progress": {"stage": _("Starting"), "fraction": 0.0}}
        with openWorkspace() as directory:
            # If the kill signal misses the worker, it exits when the cancel file's directory is deleted.
            options: list[str | Path] = ["--progress", "json", "--cancel-file", directory / "cancel"]
            command = [self.script, packages.getPackageDirectory(), *arguments, *options]
            with PythonProcess(command, directory) as process:
                for lines in process.pollLines():
                    # Libraries also print to standard output, so not every line is an event.
                    events = (json.loads(line) for line in lines if line.startswith('{"event"'))
                    latestEvents.update({event["event"]: event for event in events})
                    yield latestEvents["progress"]["stage"], latestEvents["progress"]["fraction"]
            logger.info(
                "Worker exited with status %s after %.1f s", process.status, time.monotonic() - startTime
            )
            if "error" in latestEvents:
                raise _createReportedError(latestEvents["error"])
            if process.status != 0 or "finished" not in latestEvents:
                raise _createUnexpectedExitError(process)
        finished = latestEvents["finished"]
        warnings = [
            item["message"] for item in finished["diagnostics"] if item["severity"] == Severity.WARNING
        ]
        return WorkerOutput(finished["results"], translateMessages(warnings))

    def runWithOutput(self, outputPath: Path, arguments: Sequence[str | Path]) -> Steps[WorkerOutput]:
        """Run a command that writes to the user's `outputPath`, and then remove stale staging directories.

        A killed worker leaves its staging directory behind, and the files in it may identify a patient.
        """
        try:
            return (yield from self.run([*arguments, "--out", outputPath]))
        finally:
            for directory in (outputPath, outputPath.parent):
                remove_stale_staging(directory)


def translateMessages(messages: Iterable[str]) -> list[str]:
    """Replace the engine's keywords in `messages` with those of the logic classes."""
    return [replace_keywords(message, LOGIC_KEYWORDS) for message in messages]


def _createReportedError(event: Mapping[str, str]) -> BoneAtlasError:
    """Create the error of an `error` event. A class from outside `common.errors` becomes the base class."""
    errorClass = getattr(errors, event["error_class"], BoneAtlasError)
    return errorClass(replace_keywords(event["message"], LOGIC_KEYWORDS))


def _createUnexpectedExitError(process: PythonProcess) -> ResourceError:
    details = process.readErrorOutput()
    # An exception's message can span several lines, of which the first is the most informative.
    causes = re.findall(r"^[\w.]+(?:Error|Exception)\b.*", details, re.MULTILINE) or details.splitlines()
    cause = causes[-1] if causes else _("It gave no reason; it may have run out of memory.")
    message = _("The worker process stopped with status {status}. {cause}")
    error = ResourceError(message.format(status=process.status, cause=cause))
    error.add_note(details)
    return error
