"""Hidden staging directories: their ownership, their journal of renames, and recovery after a kill.

The owner holds a lock on the lock file, which the operating system releases when the process ends.
Unlike a process ID, the lock cannot be confused with a later process or one in another container.
"""

import errno
import json
import os
import socket
import sys
import time
import uuid
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from boneatlas.common.errors import OutputError
from boneatlas.common.files.paths import check_path_length, list_entry_names
from boneatlas.common.files.sharing import move_path, remove_path, retry_while_in_use

# A staging directory holds the new result, the entries that it replaces, and during the commit a journal.
INCOMING_DIRECTORY = "new"
OUTGOING_DIRECTORY = "old"
JOURNAL_FILE = "journal.json"
LOCK_FILE = "in-use"
# A network file system may not share locks between hosts, so each host recovers only its own directories.
STAGING_PREFIX = ".unfinished-" + f"{zlib.crc32(ascii(socket.gethostname()).encode()):08x}"[:6]
RANDOM_SUFFIX_LENGTH = 6
STAGING_PATH_LENGTH = len(f"{STAGING_PREFIX}/{INCOMING_DIRECTORY}/") + RANDOM_SUFFIX_LENGTH
# A directory whose owner never confirmed its lock is stale at this age.
UNCONFIRMED_TIMEOUT_SECONDS = 24 * 3600


@contextmanager
def open_staging_directory(parent: Path, output_path: Path, relative_length: int) -> Iterator[Path]:
    """Yield a locked directory in `parent` that contains an empty `INCOMING_DIRECTORY`, and then remove it.

    `relative_length` is the maximum length of a path below `INCOMING_DIRECTORY`. Errors name `output_path`.
    """
    check_path_length(parent, STAGING_PATH_LENGTH + relative_length, output_path)
    # Not mkdtemp: its directory is private to the user, and part of this one becomes the result.
    staging = parent / f"{STAGING_PREFIX}{uuid.uuid4().hex[:RANDOM_SUFFIX_LENGTH]}"
    try:
        (staging / INCOMING_DIRECTORY).mkdir(parents=True)
    except OSError as error:
        raise OutputError(
            f"{output_path} cannot be written ({error.strerror}). Choose a writable output path."
        ) from error
    try:
        with ExitStack() as cleanup:
            cleanup.callback(_remove_staging_directory, staging)
            lock_file = cleanup.enter_context((staging / LOCK_FILE).open("wb", buffering=0))
            with suppress(OSError):  # Some cluster file systems have no locks.
                _acquire_lock(lock_file)
                lock_file.write(b"1")  # Confirms the lock: no other process tests an empty lock file.
            cleanup.callback(_roll_back, staging)
            # A journal that is replayed after this run would move this run's files.
            if errors := remove_stale_staging(parent):
                raise errors[0]
            yield staging
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise OutputError(
            f"There is not enough disk space to write {output_path} ({error.strerror}). "
            "Free some space, or choose another disk."
        ) from error


def remove_stale_staging(parent: Path) -> list[OutputError]:
    """Roll back and remove this host's stale staging directories in `parent`; return the failed rollbacks."""
    errors = []
    for staging in parent.glob(f"{STAGING_PREFIX}*"):
        try:
            if _is_initializing(staging):
                continue
            with (staging / LOCK_FILE).open("ab", buffering=0) as lock_file:
                _acquire_lock(lock_file)
                _roll_back(staging)
            _remove_staging_directory(staging)
        except OSError:  # Its owner is running or is another user, or another job is removing it.
            continue
        except OutputError as error:
            errors.append(error)
    return errors


def commit_entries(staging: Path, directory: Path, outgoing: Sequence[str], incoming: Sequence[str]) -> None:
    """Move the `outgoing` entries from `directory` to `staging`, then the `incoming` ones the other way.

    The renames are first written to a journal, from which an interrupted commit is rolled back.
    """
    # `directory` is the parent of `staging` or a child of that, so both are on one drive.
    relative_directory = Path(os.path.relpath(directory, staging.parent))
    moves = [(str(relative_directory / name), f"{OUTGOING_DIRECTORY}/{name}", False) for name in outgoing]
    moves += [(str(relative_directory / name), f"{INCOMING_DIRECTORY}/{name}", True) for name in incoming]
    (staging / OUTGOING_DIRECTORY).mkdir()
    draft_path = staging / "draft"
    draft_path.write_text(json.dumps(moves), encoding="ascii")
    move_path(draft_path, staging / JOURNAL_FILE, draft_path)
    for source, target, result_path in _read_journal(staging):
        move_path(source, target, result_path)
    retry_while_in_use((staging / JOURNAL_FILE).unlink)


def _acquire_lock(file: BinaryIO) -> None:
    """Lock `file` until it is closed. Raise `OSError` if another handle, in any process, has the lock."""
    if sys.platform == "win32":
        import msvcrt

        file.seek(0)
        msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
    else:
        import fcntl

        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)


def _is_initializing(staging: Path) -> bool:
    """Return whether the owner may be between creating `staging` and locking it."""
    lock_path = staging / LOCK_FILE
    if (lock_path.exists() and lock_path.stat().st_size) or (staging / JOURNAL_FILE).exists():
        return False
    return time.time() - staging.stat().st_mtime < UNCONFIRMED_TIMEOUT_SECONDS


def _read_journal(staging: Path) -> list[tuple[Path, Path, Path]]:
    """Return each rename's source and target, and whichever of the two is outside `staging`."""
    moves = []
    for result_name, staged_name, is_incoming in json.loads(
        retry_while_in_use((staging / JOURNAL_FILE).read_bytes)
    ):
        result_path, staged_path = staging.parent / result_name, staging / staged_name
        source, target = (staged_path, result_path) if is_incoming else (result_path, staged_path)
        moves.append((source, target, result_path))
    return moves


def _roll_back(staging: Path) -> None:
    """Restore the earlier result if a commit was interrupted."""
    if not (staging / JOURNAL_FILE).exists():
        return
    try:
        for source, target, result_path in reversed(_read_journal(staging)):
            if os.path.lexists(target) and not os.path.lexists(source):
                move_path(target, source, result_path)
    except OutputError as error:
        raise OutputError(
            f"{error} The earlier result is kept in {staging / OUTGOING_DIRECTORY}, "
            "and the next run restores it."
        ) from error
    retry_while_in_use((staging / JOURNAL_FILE).unlink)


def _remove_staging_directory(staging: Path) -> None:
    """Remove `staging` unless a rollback is pending. The lock file goes last, so a later run can finish."""
    with suppress(OSError):
        if not (staging / JOURNAL_FILE).exists():
            for name in set(list_entry_names(staging)) - {LOCK_FILE}:
                remove_path(staging / name)
            remove_path(staging)
