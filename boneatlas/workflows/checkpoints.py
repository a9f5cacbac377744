"""Support for workflows that resume: the record of the previous run, and a store of checkpoints."""

import json
import shutil
import zipfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from boneatlas.common.files.outputs import stage_file
from boneatlas.common.files.records import RunRecord, find_run_record
from boneatlas.common.progress import Progress
from boneatlas.workflows.run import Run

# The entry of a checkpoint's file that holds its values as JSON.
VALUES_ENTRY = "record"


def find_previous_record(output_directory: Path, command: str) -> RunRecord | None:
    """Return the record in `output_directory`, or None unless a run of `command` wrote it."""
    record = find_run_record(output_directory)
    return record if record and record.command == command else None


@contextmanager
def open_resumable_run(
    command: str, output_directory: Path, summary_files: Collection[str], overwrite: bool, progress: Progress
) -> Iterator[tuple[Run, Path]]:
    """Yield a run and the staging directory of its `summary_files`.

    The run's tasks write to `output_directory` as they finish, so it is created at once, and removed again
    if it stays empty. The summary of a previous run of `command` is replaced even without `overwrite`.
    """
    is_new = not output_directory.exists()
    with suppress(OSError):  # `Run.open_directory` reports the cause.
        output_directory.mkdir(parents=True)
    try:
        is_resumed = find_previous_record(output_directory, command) is not None
        with Run(command, overwrite=overwrite or is_resumed, progress=progress) as run:
            yield run, run.open_directory(output_directory, summary_files)
    finally:
        if is_new:
            with suppress(OSError):
                output_directory.rmdir()


@dataclass(frozen=True)
class Checkpoint:
    """The result of one finished step: `values` that JSON can store, and named `arrays` of any shape."""

    values: dict[str, Any]
    arrays: dict[str, np.ndarray] = field(default_factory=dict)


@dataclass(frozen=True)
class CheckpointStore:
    """A directory with one file for each checkpoint. A truncated or damaged file counts as missing."""

    directory: Path

    def save(self, name: str, checkpoint: Checkpoint) -> None:
        """Write `checkpoint` atomically, replacing any other of the same `name`."""
        entries: dict[str, Any] = {VALUES_ENTRY: json.dumps(checkpoint.values).encode(), **checkpoint.arrays}
        with stage_file(self._get_path(name), overwrite=True) as path:
            np.savez(path, **entries)

    def load(self, name: str) -> Checkpoint | None:
        """Return the checkpoint `name`, or None if its step has to be run."""
        with (
            suppress(FileNotFoundError, ValueError, KeyError, EOFError, zipfile.BadZipFile),
            self._get_path(name).open("rb") as file,
        ):
            arrays = dict(np.load(file))
            return Checkpoint(json.loads(arrays.pop(VALUES_ENTRY).item()), arrays)
        return None

    def clear(self) -> None:
        """Remove the directory and every checkpoint in it."""
        shutil.rmtree(self.directory, ignore_errors=True)

    def _get_path(self, name: str) -> Path:
        return self.directory / f"{name}.npz"
