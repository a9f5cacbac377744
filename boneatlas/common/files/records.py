"""`run.json`: the record of how a result directory was made."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from boneatlas import __version__
from boneatlas.common.diagnostics import Diagnostic, DiagnosticCode, HasDiagnostics, Severity
from boneatlas.common.errors import CorruptFileError, InputError
from boneatlas.common.files.paths import list_entry_names

RUN_RECORD_FILE = "run.json"
PROGRAM = "boneatlas"
# A record without the key `format_version` has version 0.
FORMAT_VERSION = 1


@dataclass
class RunRecord(HasDiagnostics):
    """The contents of `run.json`. A dataclass among the values is stored, and read back, as a dictionary.

    Attributes:
        command: The name of the command that made the result.
        settings: The options that the user chose.
        config: The tuning parameters of each algorithm that ran.
        timings: The duration of each stage, in seconds.
        diagnostics: The findings about the result.
        results: The entries that are specific to `command`. They are stored at the top level.
        files: The entries of the directory that belong to the run. Writing the record lists them.
        version: The version of boneatlas that made the result.
    """

    command: str
    settings: dict[str, Any] = field(default_factory=dict)
    config: dict[str, Any] = field(default_factory=dict)
    timings: dict[str, float] = field(default_factory=dict)
    diagnostics: list[Diagnostic] = field(default_factory=list)
    results: dict[str, Any] = field(default_factory=dict)
    files: list[str] = field(default_factory=list)
    version: str = __version__


def write_run_record(directory: Path, record: RunRecord) -> None:
    """Write `record` last: it lists every other entry of `directory` as belonging to the run."""
    content = {
        "program": PROGRAM,
        "version": record.version,
        "format_version": FORMAT_VERSION,
        "command": record.command,
        "settings": record.settings,
        "timings": record.timings,
        "quality": record.quality,
        "warnings": record.warnings,
        "diagnostics": record.diagnostics,
        **record.results,
        "config": record.config,
        "files": [name for name in list_entry_names(directory) if name != RUN_RECORD_FILE],
    }
    text = json.dumps(content, indent=2, allow_nan=False, default=asdict)
    (directory / RUN_RECORD_FILE).write_text(text, encoding="utf-8", newline="\n")


def find_run_record(directory: Path) -> RunRecord | None:
    """Return the record in `directory`, or None if it has no `run.json`."""
    return read_run_record(directory) if (directory / RUN_RECORD_FILE).exists() else None


def read_run_record(directory: Path) -> RunRecord:
    """Return the record in `directory`, which may have any format version up to the current one."""
    path = directory / RUN_RECORD_FILE
    if not path.is_file():
        raise InputError(f"{directory} has no {RUN_RECORD_FILE}. Give the directory of a finished run.")
    try:
        return _parse_record(dict(json.loads(path.read_bytes())), path)
    except (KeyError, TypeError, ValueError) as error:
        raise CorruptFileError(
            f"{path} is not a record of a boneatlas run. Choose another directory."
        ) from error


def _parse_record(content: dict[str, Any], path: Path) -> RunRecord:
    if content.pop("program") != PROGRAM:
        raise ValueError("Another program wrote the file.")
    format_version = content.pop("format_version", 0)
    if format_version > FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {format_version}, and this boneatlas reads up to version "
            f"{FORMAT_VERSION}. Update boneatlas."
        )
    content.pop("quality", None)
    warnings = content.pop("warnings", [])
    if format_version == 0:
        diagnostics = [Diagnostic(DiagnosticCode.UNSPECIFIED, message) for message in warnings]
    else:
        diagnostics = [_parse_diagnostic(entry) for entry in content.pop("diagnostics")]
    return RunRecord(
        command=content.pop("command"),
        settings=dict(content.pop("settings", {})),
        config=dict(content.pop("config", {})),
        timings=dict(content.pop("timings", {})),
        diagnostics=diagnostics,
        files=list(content.pop("files", [])),
        version=content.pop("version"),
        results=content,
    )


def _parse_diagnostic(entry: Mapping[str, str]) -> Diagnostic:
    code = DiagnosticCode(entry["code"]) if entry["code"] in DiagnosticCode else DiagnosticCode.UNSPECIFIED
    return Diagnostic(code, entry["message"], Severity(entry["severity"]))
