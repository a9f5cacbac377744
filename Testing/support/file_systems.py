"""Imitations of Windows and macOS file system rules, for platforms that do not enforce them."""

import errno
import os
import unicodedata
from pathlib import Path

from boneatlas.common.files import paths, sharing
from boneatlas.common.files.outputs import stage_directory
from boneatlas.common.files.records import RunRecord, write_run_record

RETRY_COUNT = 3


def write_result(output_directory, files, overwrite=False, **options):
    """Write a result directory with the text of each of `files`, and its record."""
    with stage_directory(output_directory, overwrite, **options) as staging:
        for name, text in files.items():
            (staging / name).write_text(text)
        write_run_record(staging, RunRecord("test"))


def read_tree(directory):
    """Return the text of each file by relative path, hidden files included."""
    files = (path for path in directory.rglob("*") if path.is_file())
    return {path.relative_to(directory).as_posix(): path.read_text() for path in files}


def imitate_sharing_rules(monkeypatch):
    """Return a dictionary from each open file to the number of operations that it still blocks.

    An open file cannot be renamed, replaced or deleted, and its parent directories cannot be renamed.
    """
    open_files = {}

    def guard_operation(operation):
        def run_guarded(*operands, **options):
            for file, remaining_count in open_files.items():
                if remaining_count and any(file.is_relative_to(operand) for operand in operands):
                    open_files[file] -= 1
                    raise PermissionError(errno.EACCES, "Sharing violation", str(operands[0]))
            return operation(*operands, **options)

        return run_guarded

    for name in ("rename", "replace", "unlink"):
        monkeypatch.setattr(Path, name, guard_operation(getattr(Path, name)))
    monkeypatch.setattr(paths, "IS_WINDOWS", True)
    monkeypatch.setattr(sharing, "RETRY_DELAYS_SECONDS", (0,) * RETRY_COUNT)
    return open_files


def imitate_apfs(monkeypatch):
    """Look names up without regard to case or normalization, while `resolve` keeps their spelling."""
    list_directory = os.listdir

    def normalize_name(name):
        return unicodedata.normalize("NFC", name).lower()

    def find_stored_path(path):
        stored_path = Path(Path(path).absolute().anchor)
        for part in Path(path).absolute().parts[1:]:
            try:
                names = list_directory(stored_path)
            except OSError:
                names = []
            stored_path /= next(
                (name for name in names if normalize_name(name) == normalize_name(part)), part
            )
        return stored_path

    def redirect_paths(owner, name, path_count=1):
        function = getattr(owner, name)

        def run_redirected(*arguments, **options):
            stored = (find_stored_path(a) if isinstance(a, Path) else a for a in arguments[:path_count])
            return function(*stored, *arguments[path_count:], **options)

        monkeypatch.setattr(owner, name, run_redirected)

    for name in ("exists", "is_dir", "stat"):
        redirect_paths(Path, name)
    redirect_paths(os.path, "lexists")
    redirect_paths(Path, "rename", path_count=2)
    monkeypatch.setattr(paths, "IS_CASE_INSENSITIVE", True)
