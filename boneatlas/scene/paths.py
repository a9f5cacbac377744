"""Paths that the user enters, and temporary directories."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import slicer
from slicer.i18n import tr as _

from boneatlas.common.errors import InputError

MAX_QUOTED_PATH_LENGTH = 200


def resolveUserPath(path: Path | str) -> Path:
    """Expand `~` in `path` and make it absolute, so that the worker resolves it identically.

    The path need not exist.

    Raises:
        InputError: The system cannot look up the path, such as `~unknown-user`.
    """
    try:
        absolutePath = Path(path).expanduser().absolute()
        with suppress(FileNotFoundError, NotADirectoryError):
            absolutePath.stat()
    except (OSError, RuntimeError, ValueError) as error:
        cause = str(getattr(error, "strerror", None) or error).rstrip(".")
        shortened = repr(str(path)[:MAX_QUOTED_PATH_LENGTH])
        message = _("{path} is not a valid path ({cause}). Choose another.")
        raise InputError(message.format(path=shortened, cause=cause)) from error
    return absolutePath


def getPathError(*paths: str) -> str:
    """Return the error message for the first invalid path in `paths`, or an empty string."""
    try:
        for path in filter(None, paths):
            resolveUserPath(path)
    except InputError as error:
        return str(error)
    return ""


def createTemporaryDirectory() -> tempfile.TemporaryDirectory[str]:
    """Create a directory that only this user can read. It is deleted at the latest when Slicer exits."""
    return tempfile.TemporaryDirectory(
        prefix="BoneAtlas-", dir=slicer.app.temporaryPath, ignore_cleanup_errors=True
    )


@contextmanager
def openWorkspace() -> Iterator[Path]:
    """Yield the path of a temporary directory, which is deleted when the block ends."""
    with createTemporaryDirectory() as name:
        yield Path(name)
