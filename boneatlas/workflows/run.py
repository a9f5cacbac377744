"""One execution of a workflow: its staged outputs, stages, progress, log and `run.json`."""

import logging
import time
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from types import TracebackType
from typing import Self

from boneatlas.common.files.choices import split_choice
from boneatlas.common.files.outputs import stage_directory, stage_file
from boneatlas.common.files.records import RunRecord, write_run_record
from boneatlas.common.progress import Progress, ignore_progress, record_duration, scale_progress
from boneatlas.io.data_files import list_companion_files

logger = logging.getLogger(__name__)


class Run:
    """A context manager whose outputs appear when its block succeeds, and otherwise not at all.

    Open the outputs first, so that a refusal comes before the long work. Then fill in `record`.

    Args:
        command: The name of the command, for the log and for `run.json`.
        inputs: What the run reads. No output may replace one of these that is a path, or its data files.
        overwrite: Whether existing outputs are replaced.
        progress: The callback for the whole run.
    """

    def __init__(
        self,
        command: str,
        *,
        inputs: Collection[object] = (),
        overwrite: bool = False,
        progress: Progress = ignore_progress,
    ) -> None:
        self.record = RunRecord(command)
        self._inputs = [*inputs, *_list_companion_inputs(inputs)]
        self._overwrite = overwrite
        self._progress = progress
        self._completed_fraction = 0.0
        self._outputs = ExitStack()

    def __enter__(self) -> Self:
        self._start_time = time.perf_counter()
        logger.info("Started %s (boneatlas %s).", self.record.command, self.record.version)
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._outputs.__exit__(kind, error, traceback)
        if error is None:
            # Messages can contain file names, and so patient names. The log gets only the codes.
            codes = ", ".join(diagnostic.code for diagnostic in self.record.diagnostics) or "none"
            duration = time.perf_counter() - self._start_time
            logger.info("Finished %s in %.3f s. Diagnostics: %s.", self.record.command, duration, codes)
            self._progress("Done", 1.0)

    def open_directory(
        self, output_directory: Path | str, names: Collection[str] = (), record: RunRecord | None = None
    ) -> Path:
        """Return the staging directory whose contents become `output_directory`.

        `names` are the entries that will be written. `record`, by default the run's own, is written last.
        """
        staging = stage_directory(Path(output_directory), self._overwrite, names, self._inputs)
        directory = self._outputs.enter_context(staging)
        self._outputs.enter_context(_write_record_on_success(directory, record or self.record))
        return directory

    def open_file(self, output_path: Path | str) -> Path:
        """Return the staging path of the file that becomes `output_path`."""
        return self._outputs.enter_context(stage_file(Path(output_path), self._overwrite, self._inputs))

    def allocate_progress(self, end_fraction: float) -> Progress:
        """Return a callback for the next step, which spans the run's progress up to `end_fraction`."""
        start_fraction, self._completed_fraction = self._completed_fraction, end_fraction
        return scale_progress(self._progress, start_fraction, end_fraction)

    @contextmanager
    def track_stage(self, name: str, description: str, end_fraction: float) -> Iterator[Progress]:
        """Report `description`, yield the stage's progress callback, and record its duration under `name`."""
        progress = self.allocate_progress(end_fraction)
        progress(description, 0.0)
        with record_duration(self.record.timings, name):
            yield progress


def _list_companion_inputs(inputs: Collection[object]) -> list[Path]:
    paths: list[Path] = []
    for source in inputs:
        if isinstance(source, Path | str):
            with suppress(OSError):  # Reading the input fails too, with a message that gives the cause.
                paths += list_companion_files(split_choice(source)[0])
    return paths


@contextmanager
def _write_record_on_success(directory: Path, record: RunRecord) -> Iterator[None]:
    yield
    write_run_record(directory, record)
