"""A child Python process that is polled and is always terminated with its job."""

import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

if sys.platform == "win32":
    from boneatlas.scene.windows_job import CREATE_SUSPENDED, WindowsJob

    CREATION_FLAGS = subprocess.CREATE_NO_WINDOW | CREATE_SUSPENDED
else:
    CREATION_FLAGS = 0

KILL_TIMEOUT_SECONDS = 3


class PythonProcess:
    """A context manager for a child process, which it terminates on exit together with its descendants.

    The output is redirected to files in `directory`, because a full pipe would block the child.
    """

    def __init__(self, arguments: Sequence[str | Path], directory: Path) -> None:
        self._outputPath, self._errorPath = directory / "output.txt", directory / "errors.txt"
        self._bytesRead = 0
        environment = {**os.environ, "PYTHONIOENCODING": "utf-8", "PYTHONUNBUFFERED": "1"}
        # A killed process cannot delete its temporary files, so they go into `directory`, which the caller
        # deletes.
        environment.update(dict.fromkeys(("TMPDIR", "TEMP", "TMP"), str(directory)))
        with self._outputPath.open("wb") as output, self._errorPath.open("wb") as errors:
            self._process = subprocess.Popen(
                [shutil.which("PythonSlicer") or sys.executable, *arguments],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=errors,
                env=environment,
                start_new_session=True,
                creationflags=CREATION_FLAGS,
            )
        if sys.platform == "win32":
            try:
                self._job = WindowsJob(self._process.pid)
            except OSError:
                self._process.kill()
                raise

    def __enter__(self) -> "PythonProcess":
        return self

    def __exit__(self, *exception: object) -> None:
        # PythonSlicer is only a launcher: the interpreter is its child. Until that has exited,
        # it holds the lock on its staging directory, and on Windows its files cannot be deleted.
        if sys.platform == "win32":
            self._job.terminateProcesses(KILL_TIMEOUT_SECONDS)
            self._process.wait()
        elif self.status is None:
            # The process may have exited since the check. macOS then raises PermissionError.
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
            deadline = time.monotonic() + KILL_TIMEOUT_SECONDS
            with suppress(ProcessLookupError, PermissionError):
                while time.monotonic() < deadline:
                    os.killpg(self._process.pid, 0)
                    time.sleep(0.01)

    @property
    def status(self) -> int | None:
        """The exit status, or None while the process runs."""
        return self._process.poll()

    def pollLines(self) -> Iterator[list[str]]:
        """Yield the complete lines of output since the previous iteration, until the process has exited."""
        while self.status is None:
            yield self._readNewLines()
        yield self._readNewLines()

    def readErrorOutput(self) -> str:
        return self._errorPath.read_text(encoding="utf-8", errors="replace").strip()

    def _readNewLines(self) -> list[str]:
        with self._outputPath.open("rb") as output:
            output.seek(self._bytesRead)
            completeLines, newline, _partialLine = output.read().rpartition(b"\n")
        self._bytesRead += len(completeLines + newline)
        return completeLines.decode(errors="replace").splitlines()
