"""The entries that jobs write to Slicer's log.

Users attach that log to bug reports. Paths, node names, case names and error messages can identify a
patient, so none of them is logged.
"""

import logging
import platform
from collections.abc import Mapping, Sequence
from pathlib import Path

import slicer

from boneatlas import __version__

# Options whose values are numbers or fixed choices. The value of any other option is redacted.
LOGGED_OPTIONS = frozenset(
    {
        *(
            "--beta",
            "--kvp",
            "--reference-kvp",
            "--test-kvp",
            "--method",
            "--metric",
            "--preprocess",
            "--registration",
            "--window",
        ),
        *("--count", "--modality", "--pose-seed", "--position", "--spacing", "--strategy"),
    }
)

logger = logging.getLogger("BoneAtlas")


def logCommand(program: str, arguments: Sequence[str | Path], packageVersions: Mapping[str, str]) -> None:
    logger.info("Running %s %s", program, formatCommand(arguments))
    logger.info(
        "Bone Atlas %s, Slicer %s, Python %s, %s; worker packages: %s",
        __version__,
        slicer.app.applicationVersion,
        platform.python_version(),
        platform.platform(),
        ", ".join(f"{name} {version}" for name, version in packageVersions.items()),
    )


def formatCommand(arguments: Sequence[str | Path]) -> str:
    """Join `arguments`, which start with the subcommand, and redact paths and user-supplied names."""
    subcommand, *remaining = map(str, arguments)
    return " ".join([subcommand, *map(_redactArgument, remaining)])


def _redactArgument(argument: str) -> str:
    option, separator, _value = argument.partition("=")
    if not option.startswith("--"):
        return "<path>"
    return f"{option}=<redacted>" if separator and option not in LOGGED_OPTIONS else argument
