"""Cancellation by file, for parent processes that cannot reliably send a signal."""

import os
import threading
import time
from pathlib import Path

from boneatlas.common.errors import InputError

POLL_INTERVAL_SECONDS = 0.1


def exit_when_file_appears(cancel_file: Path, status: int) -> None:
    """Start a thread that exits with `status` when `cancel_file` appears or its directory is deleted.

    Slicer starts Python through a launcher, and killing the launcher may leave Python running.
    """
    if not cancel_file.parent.is_dir():
        raise InputError(
            f"The directory of {cancel_file} does not exist. Create it, or change `cancel_file`."
        )

    def poll_file() -> None:
        # On Windows, Path.exists raises PermissionError for a directory whose deletion is pending.
        while os.path.exists(cancel_file.parent) and not os.path.exists(cancel_file):  # noqa: PTH110
            time.sleep(POLL_INTERVAL_SECONDS)
        os._exit(status)

    threading.Thread(target=poll_file, daemon=True).start()
