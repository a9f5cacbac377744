"""An on-disk store of named arrays by key, which concurrent jobs share.

The caller's key is a result of `compute_digest`. It must cover everything that the arrays depend on: the
inputs, the settings and the code.
An entry is one uncompressed `.npz` file, which appears atomically and is recreated if it is damaged.
"""

import logging
import os
import re
import tempfile
import threading
import time
import uuid
import zipfile
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs
from numpy.lib.npyio import NpzFile

from boneatlas.common.errors import OutputError
from boneatlas.common.files.sharing import retry_while_in_use

logger = logging.getLogger(__name__)

MAX_CACHE_BYTES = 10 * 2**30
# An entry that was used more recently than this may belong to a job that is still running.
MIN_EVICTION_AGE_SECONDS = 24 * 3600
ENTRY_SUFFIX = ".npz"
# The names of entries and of their partial files. `BONEATLAS_CACHE` may name a directory that also has the
# user's own files, which must never be counted or deleted.
CACHE_FILE_PATTERN = re.compile(r"[0-9a-f]{24}\.(npz|[0-9a-f]{32})")
# The entries hold patients' images, so only the user may access the directory.
DIRECTORY_MODE = 0o700
# What zipfile raises for a missing or damaged archive.
READ_ERRORS = (OSError, ValueError, KeyError, EOFError, NotImplementedError, RuntimeError, zipfile.BadZipFile)

_temporary_directory_lock = threading.Lock()


@dataclass(frozen=True)
class CacheEntry:
    """A stored set of named arrays. Each array is read only when it is accessed."""

    path: Path

    @property
    def key(self) -> str:
        return self.path.stem

    def open_arrays(self) -> NpzFile:
        """Open the entry for a `with` block. Windows denies access briefly while another job renames it."""
        arrays: NpzFile = retry_while_in_use(lambda: np.load(self.path))
        return arrays

    def is_intact(self) -> bool:
        """Return whether the entry exists and each of its arrays has the right checksum."""
        with suppress(*READ_ERRORS), retry_while_in_use(lambda: zipfile.ZipFile(self.path)) as archive:
            return bool(archive.namelist()) and archive.testzip() is None
        return False


def get_cache_directory() -> Path:
    """Return the cache directory, which is temporary if the user's own is read-only."""
    if root := os.environ.get("BONEATLAS_CACHE"):
        return Path(root) / "atlases"
    directory = platformdirs.user_cache_path("boneatlas", appauthor=False) / "atlases"
    with suppress(OSError):
        directory.mkdir(mode=DIRECTORY_MODE, parents=True, exist_ok=True)
    if os.access(directory, os.W_OK):
        return directory
    with _temporary_directory_lock:
        return Path(_create_temporary_directory().name)


def get_or_create_entry(key: str, create_arrays: Callable[[], Mapping[str, Any]]) -> CacheEntry:
    """Return the entry for `key`. If it is missing or damaged, first store the result of `create_arrays`."""
    entry = CacheEntry(get_cache_directory() / f"{key}{ENTRY_SUFFIX}")
    is_hit = entry.is_intact()
    logger.debug("Cache %s for key %s.", "hit" if is_hit else "miss", key)
    if not is_hit:
        _write_entry(entry, create_arrays())
    with suppress(OSError):  # The modification time only orders eviction.
        os.utime(entry.path)
    return entry


def trim_cache() -> None:
    """Delete abandoned partial files, and the least recently used entries beyond `MAX_CACHE_BYTES`."""
    total_bytes = 0
    with suppress(OSError):  # Another job may be trimming too.
        paths = [path for path in get_cache_directory().iterdir() if CACHE_FILE_PATTERN.fullmatch(path.name)]
        for path in sorted(paths, key=lambda path: -path.stat().st_mtime):
            status = path.stat()
            total_bytes += status.st_size
            is_evictable = total_bytes > MAX_CACHE_BYTES or path.suffix != ENTRY_SUFFIX
            if is_evictable and time.time() - status.st_mtime > MIN_EVICTION_AGE_SECONDS:
                with suppress(PermissionError):  # Windows does not delete an open file.
                    path.unlink()


@cache
def _create_temporary_directory() -> tempfile.TemporaryDirectory[str]:
    """Return a private directory that is deleted when the process exits."""
    return tempfile.TemporaryDirectory(prefix="boneatlas-", ignore_cleanup_errors=True)


def _write_entry(entry: CacheEntry, arrays: Mapping[str, Any]) -> None:
    partial_path = entry.path.with_suffix(f".{uuid.uuid4().hex}")
    try:
        entry.path.parent.mkdir(mode=DIRECTORY_MODE, parents=True, exist_ok=True)
        with partial_path.open("wb") as file:
            np.savez(file, **arrays)
        retry_while_in_use(lambda: _publish_entry(partial_path, entry))
    except OSError as error:
        raise OutputError(
            f"The atlas cache in {entry.path.parent} cannot be written ({error.strerror}). "
            "Free some space, or set BONEATLAS_CACHE to another directory."
        ) from error
    finally:
        with suppress(OSError):
            partial_path.unlink()


def _publish_entry(partial_path: Path, entry: CacheEntry) -> None:
    """Keep an intact entry that another job has stored: Windows cannot replace it while that job reads it."""
    if not entry.is_intact():
        partial_path.replace(entry.path)
