"""Operations on files that another process may have open, which Windows does not rename or delete."""

import os
import shutil
import stat
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from boneatlas.common.errors import OutputError
from boneatlas.common.files import paths

# Virus scanners and search indexers open each new file briefly. The delays total about 5 seconds.
RETRY_DELAYS_SECONDS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1.0, 1.0, 2.0)


def retry_while_in_use[Result](operation: Callable[[], Result]) -> Result:
    """Call `operation`, and on Windows repeat it after a `PermissionError`, which an open file causes."""
    for delay in RETRY_DELAYS_SECONDS if paths.IS_WINDOWS else ():
        with suppress(PermissionError):
            return operation()
        time.sleep(delay)
    return operation()


def move_path(source: Path, target: Path, reported_path: Path, *, replace: bool = False) -> None:
    """Rename `source` to `target`. If either stays in use, the error names `reported_path`."""
    try:
        retry_while_in_use(lambda: source.replace(target) if replace else source.rename(target))
    except PermissionError as error:
        raise OutputError(
            f"{reported_path} is open in another program or is write-protected ({error.strerror}). "
            "Close it and try again, or choose another output path."
        ) from error


def check_not_in_use(path: Path) -> None:
    """Raise on Windows if the file `path`, or a file in the directory `path`, cannot be renamed now."""
    if paths.IS_WINDOWS:
        for file in filter(Path.is_file, (path, *path.rglob("*"))):
            move_path(file, file, file)


def remove_path(path: Path) -> None:
    """Delete a file or a directory tree, including the read-only entries that Windows protects."""

    def remove_read_only(function: Callable[[str], object], name: str, error: BaseException) -> None:
        is_denied_removal = isinstance(error, PermissionError) and function in (os.unlink, os.rmdir)
        if not (paths.IS_WINDOWS and is_denied_removal):
            raise error
        Path(name).chmod(stat.S_IRWXU)
        function(name)

    retry_while_in_use(
        lambda: shutil.rmtree(path, onexc=remove_read_only) if path.is_dir() else path.unlink()
    )
