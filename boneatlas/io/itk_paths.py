"""File names that SimpleITK can open.

SimpleITK passes UTF-8 bytes to the C library. Linux and macOS use them as they are, whatever Python's
locale. Windows decodes them in its ANSI code page, so only ASCII names are safe there.
"""

import ctypes
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from boneatlas.common.errors import InputError
from boneatlas.common.files import paths
from boneatlas.io.file_names import split_extension

DETACHED_HEADER_SUFFIXES = (".mhd", ".nhdr")
ALIAS_STEM = "image"
_DATA_FILE_FIELD = re.compile(rb"^(data ?file: *|ElementDataFile *= *)([^\r\n]*)", re.MULTILINE)


def open_input_alias(path: Path) -> AbstractContextManager[str]:
    """Return a context that yields a name under which SimpleITK can read the image `path`."""
    return _open_alias(path, is_output=False)


def open_output_alias(path: Path) -> AbstractContextManager[str]:
    """Return a context that yields a name for SimpleITK to write. The image is at `path` when it ends."""
    return _open_alias(path, is_output=True)


@contextmanager
def _open_alias(path: Path, is_output: bool) -> Iterator[str]:
    if not paths.IS_WINDOWS:
        with _open_posix_alias(path) as name:
            yield name
    elif ascii_name := _find_ascii_name(path):
        yield ascii_name
    else:
        with _create_ascii_directory(path) as directory:
            alias = directory / f"{ALIAS_STEM}{split_extension(path)[1]}"
            if not is_output:
                _copy_image(path, alias)
            yield str(alias)
            if is_output:
                _copy_image(alias, path)


def _copy_image(source: Path, target: Path) -> Path:
    """Copy an image to `target` and return it. A detached data file is renamed to match its header."""
    if source.suffix.lower() not in DETACHED_HEADER_SUFFIXES:
        return shutil.copyfile(source, target)

    def copy_data_file(field: re.Match[bytes]) -> bytes:
        if field[2].strip().upper() == b"LOCAL":
            return field[0]
        data_file = source.parent / field[2].strip().decode(errors="replace")
        if not data_file.is_file():
            raise InputError(
                f"{source} does not name one existing data file ({data_file.name}). Copy the data file too. "
                "On Windows, an image with several data files needs an ASCII path."
            )
        name = target.stem + split_extension(data_file)[1]
        shutil.copyfile(data_file, target.with_name(name))
        return field[1] + name.encode()

    target.write_bytes(_DATA_FILE_FIELD.sub(copy_data_file, source.read_bytes(), count=1))
    return target


def _find_ascii_name(path: Path) -> str | None:
    """Return `path` as an ASCII string, with its directory in 8.3 form if necessary and available."""
    path = path.absolute()
    if not str(path).isascii():
        path = _get_short_path(path.parent) / path.name
    return str(path) if str(path).isascii() else None


def _get_short_path(directory: Path) -> Path:
    """Return the 8.3 form of `directory`, or `directory` itself on a volume without short names."""
    if sys.platform == "win32":
        buffer = ctypes.create_unicode_buffer(2**15)
        if ctypes.windll.kernel32.GetShortPathNameW(str(directory), buffer, len(buffer)):
            return Path(buffer.value)
    return directory


@contextmanager
def _create_ascii_directory(image_path: Path) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory:
        name = _find_ascii_name(Path(directory))
        if not name:
            raise InputError(
                f"{image_path} has non-ASCII characters, and so has the temporary directory "
                f"{Path(directory).parent}. ITK needs one ASCII path on Windows. "
                "Rename the image's path, or set TEMP (in Slicer, the temporary directory) to an ASCII path."
            )
        yield Path(name)


@contextmanager
def _open_posix_alias(path: Path) -> Iterator[str]:
    """Yield `path`, or a symbolic link to it if Python's file system encoding does not make it UTF-8."""
    if os.fsencode(path) == str(path).encode(errors="replace"):
        yield str(path)
        return
    with tempfile.TemporaryDirectory() as directory:
        parent = Path(directory, "parent")
        parent.symlink_to(path.parent.absolute())
        try:
            name = f"{parent}/{os.fsencode(path.name).decode()}"
        except UnicodeDecodeError:
            name = f"{directory}/{ALIAS_STEM}{split_extension(path)[1]}"
            Path(name).symlink_to(path.absolute())
        yield name
