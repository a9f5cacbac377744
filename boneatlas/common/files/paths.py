"""File name rules that differ between Linux, macOS and Windows."""

import os
import re
import sys
import tempfile
import unicodedata
from collections.abc import Iterable
from functools import cache
from pathlib import Path, PurePath

from boneatlas.common.errors import OutputError

IS_WINDOWS = sys.platform == "win32"
# The behaviour of the platform's default file system. It is assumed for paths that do not exist yet.
IS_CASE_INSENSITIVE = sys.platform in ("win32", "darwin")
MAX_WINDOWS_PATH_LENGTH = 259

_RESERVED_WINDOWS_NAME = re.compile(
    r'.*[<>:"|?*\x00-\x1f].*|.*[. ]|(con|prn|aux|nul|conin\$|conout\$|(com|lpt)[1-9¹²³]) *(\..*)?',
    re.IGNORECASE | re.DOTALL,
)


def fold_name(name: str) -> str:
    """Return a key that is equal for names that differ only in letter case or Unicode normalization."""
    return unicodedata.normalize("NFD", name).casefold()


def get_name_key(name: str) -> str:
    """Return a key that is equal for names that collide on this platform's default file system."""
    return fold_name(name) if IS_CASE_INSENSITIVE else name


def is_same_path(first: Path, second: Path) -> bool:
    """Return whether two resolved paths name one entry. On macOS, `Path.resolve` keeps the given spelling."""
    if first == second:
        return True
    if fold_name(str(first)) != fold_name(str(second)):
        return False
    try:
        return first.samefile(second)
    except OSError:
        return IS_CASE_INSENSITIVE


def is_within(path: Path, directory: Path) -> bool:
    """Return whether the resolved `path` is the resolved `directory` or one of its descendants."""
    return any(is_same_path(ancestor, directory) for ancestor in (path, *path.parents))


def is_finder_metadata(name: str) -> bool:
    """Return whether macOS itself creates, moves and deletes this file, as on exFAT and SMB volumes."""
    return name == ".DS_Store" or name.startswith("._")


def list_entry_names(directory: Path) -> list[str]:
    """Return the sorted names in `directory`, without macOS metadata files."""
    return sorted(entry.name for entry in directory.iterdir() if not is_finder_metadata(entry.name))


def sort_paths[AnyPath: PurePath](paths: Iterable[AnyPath]) -> list[AnyPath]:
    """Sort `paths` in the same order on every platform. On Windows, `sorted` would ignore letter case."""
    return sorted(paths, key=lambda path: path.parts)


def check_portable_name(output_path: Path) -> None:
    """Reject a component that Windows would alter, or would interpret as a device or a data stream."""
    if not IS_WINDOWS:
        return
    for name in output_path.parts[bool(output_path.anchor) :]:
        if name != ".." and _RESERVED_WINDOWS_NAME.fullmatch(name):
            raise OutputError(
                f'{output_path} cannot be written: "{name}" is not a valid name on Windows. Avoid the '
                'characters < > : " | ? *, a trailing dot or space, and device names such as CON and NUL.'
            )


def check_path_length(directory: Path, relative_length: int, output_path: Path) -> None:
    """Reject `output_path` if Windows cannot open a path of `relative_length` characters in `directory`."""
    absolute_path = os.path.normpath(directory.absolute())
    if not IS_WINDOWS or absolute_path.startswith("\\\\?\\"):
        return
    # Windows counts UTF-16 code units.
    length = len(absolute_path.encode("utf-16-le", "surrogatepass")) // 2 + 1 + relative_length
    if length > MAX_WINDOWS_PATH_LENGTH and not supports_long_paths():
        raise OutputError(
            f"The path {output_path} is too long: writing there needs paths of up to {length} characters, "
            f"and Windows allows {MAX_WINDOWS_PATH_LENGTH}. Shorten it by "
            f"{length - MAX_WINDOWS_PATH_LENGTH} or more, or enable long paths in Windows."
        )


@cache
def supports_long_paths() -> bool:
    """Create a long path as a probe: support needs both a registry value and the executable's manifest."""
    with tempfile.TemporaryDirectory() as directory:
        try:
            Path(directory, "x" * 255).touch()
        except OSError:
            return False
    return True
