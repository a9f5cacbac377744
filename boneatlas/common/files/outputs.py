"""Atomic outputs: a result appears completely or not at all, and replaces another only on request.

Slicer's own process imports this module, so it uses only the standard library.
"""

import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from boneatlas.common.errors import OutputError
from boneatlas.common.files.choices import split_choice
from boneatlas.common.files.paths import (
    check_path_length,
    check_portable_name,
    fold_name,
    is_finder_metadata,
    is_within,
    list_entry_names,
)
from boneatlas.common.files.records import RUN_RECORD_FILE, find_run_record
from boneatlas.common.files.sharing import check_not_in_use, move_path, retry_while_in_use
from boneatlas.common.files.staging import INCOMING_DIRECTORY, commit_entries, open_staging_directory

# The longest path in a result directory is that of a bone's transform file, or of a file in a case directory.
MAX_RESULT_PATH_LENGTH = 64
# The characters that a writer adds to a name, for a file in a case directory, a table of label names or
# ITK's temporary directory.
MAX_NAME_SUFFIX_LENGTH = 16


@contextmanager
def stage_directory(
    output_directory: Path, overwrite: bool, names: Collection[str] = (), inputs: Collection[object] = ()
) -> Iterator[Path]:
    """Yield a hidden directory to fill, and move its contents to `output_directory` if the block succeeds.

    The result replaces every entry of the previous run. Entries that belong to no run are kept.

    Args:
        output_directory: The destination, which need not exist.
        overwrite: Whether existing entries may be replaced.
        names: The entries that the block will write. They are checked on entry, before any long computation.
        inputs: What the job reads. No output may replace one of these that is a path.

    Raises:
        OutputError: The destination is not writable, or the result would replace something that it must not.
    """
    check_portable_name(output_directory)
    if os.path.lexists(output_directory) and not output_directory.is_dir():
        raise OutputError(f"{output_directory} is a file. Give a directory for the results.")
    path_length = max([MAX_RESULT_PATH_LENGTH, *(len(name) + MAX_NAME_SUFFIX_LENGTH for name in names)])
    # A new directory may have a longer name than the staging directory.
    check_path_length(output_directory, path_length, output_directory)
    parent = output_directory if output_directory.is_dir() else output_directory.parent
    with open_staging_directory(parent, output_directory, path_length) as staging:
        _check_replaceable(
            output_directory,
            [RUN_RECORD_FILE, *names],
            _list_previous_entries(output_directory),
            overwrite,
            inputs,
        )
        yield staging / INCOMING_DIRECTORY
        _flush_files(staging / INCOMING_DIRECTORY)
        if not output_directory.exists():
            try:
                move_path(staging / INCOMING_DIRECTORY, output_directory, output_directory)
                return
            except (OSError, OutputError):
                if not output_directory.is_dir():  # Otherwise another job has just created it.
                    raise
        previous_names = _list_previous_entries(output_directory)
        _commit_result(staging, output_directory, RUN_RECORD_FILE, previous_names, overwrite, inputs)


@contextmanager
def stage_file(output_path: Path, overwrite: bool, inputs: Collection[object] = ()) -> Iterator[Path]:
    """Yield a path to write, and move the file to `output_path` if the block succeeds.

    Sidecar files that the block writes next to the path move with it. The other parameters and the errors
    are those of `stage_directory`.
    """
    check_portable_name(output_path)
    directory, name = output_path.parent, output_path.name
    if output_path.is_dir():
        raise OutputError(f"{output_path} is a directory. Give a file name for the result.")
    if is_finder_metadata(name):
        raise OutputError(
            f"{output_path} has a name that macOS reserves for metadata. Choose another file name."
        )
    with open_staging_directory(directory, output_path, len(name) + MAX_NAME_SUFFIX_LENGTH) as staging:
        _check_replaceable(directory, [name], [], overwrite, inputs)
        staged_path = staging / INCOMING_DIRECTORY / name
        yield staged_path
        _flush_files(staged_path.parent)
        if overwrite and len(list_entry_names(staged_path.parent)) == 1:
            # One atomic rename, so that a reader never finds the file missing.
            move_path(staged_path, output_path, output_path, replace=True)
        else:
            _commit_result(staging, directory, name, [], overwrite, inputs)


def _list_previous_entries(directory: Path) -> list[str]:
    """Return the names of the entries that an earlier run wrote to `directory`."""
    record = find_run_record(directory)
    return [RUN_RECORD_FILE, *record.files] if record else []


def _check_replaceable(
    directory: Path, names: list[str], previous_names: list[str], overwrite: bool, inputs: Collection[object]
) -> None:
    """Raise unless the entries `names` can be written to `directory`, and `previous_names` be removed."""
    # This check comes first: the next one suggests `overwrite`, which must never cost the user an input.
    _check_inputs_preserved(directory, [*previous_names, *names], inputs)
    _check_no_conflicts(directory, names, previous_names, overwrite)
    for name in sorted(_find_entries(directory, [*previous_names, *names])):
        check_not_in_use(directory / name)


def _check_inputs_preserved(
    directory: Path, replaced_names: Collection[str], inputs: Collection[object]
) -> None:
    replaced_paths = [directory.resolve() / name for name in replaced_names]
    for source in inputs:
        if isinstance(source, Path | str):
            input_path = split_choice(source)[0]
            resolved_path = input_path.resolve()
            if any(is_within(resolved_path, path) for path in replaced_paths):
                raise OutputError(
                    f"{input_path} is an input, and the result would replace it. Choose another output path."
                )


def _check_no_conflicts(
    directory: Path, names: Collection[str], previous_names: list[str], overwrite: bool
) -> None:
    for path in (directory / name for name in names):
        if path.is_dir() and not _find_entries(directory, [path.name]) & _find_entries(
            directory, previous_names
        ):
            raise OutputError(f"{path} is a directory that no earlier run wrote. Choose another output path.")
        if os.path.lexists(path) and not overwrite:
            raise OutputError(
                f"{path} already exists. Choose another output path, or replace it with `overwrite`."
            )


def _find_entries(directory: Path, names: Collection[str]) -> set[str]:
    """Return the entries of `directory` that `names` refer to, spelled as the file system lists them."""
    entries = set(list_entry_names(directory)) if directory.is_dir() else set()
    aliases = {fold_name(name) for name in set(names) - entries if os.path.lexists(directory / name)}
    return {entry for entry in entries if entry in names or fold_name(entry) in aliases}


def _flush_files(directory: Path) -> None:
    """Write the files to disk before they are renamed. A network drive reports a full disk only then."""
    for path in directory.rglob("*"):
        if path.is_file():
            # Windows flushes only a handle that has write access.
            with retry_while_in_use(partial(Path.open, path, "ab")) as file:
                os.fsync(file.fileno())


def _commit_result(
    staging: Path,
    directory: Path,
    commit_marker: str,
    previous_names: list[str],
    overwrite: bool,
    inputs: Collection[object],
) -> None:
    """Replace the previous result in `directory` with the staged one, entry by entry.

    The entry `commit_marker` is removed first and added last, so the result is complete whenever it exists.
    """

    def is_commit_marker(name: str) -> bool:
        return fold_name(name) == fold_name(commit_marker)

    incoming = sorted(list_entry_names(staging / INCOMING_DIRECTORY), key=is_commit_marker)
    # The block may have written entries that it did not declare, such as sidecar files.
    _check_inputs_preserved(directory, incoming, inputs)
    _check_no_conflicts(directory, incoming[::-1], previous_names, overwrite)
    outgoing = sorted(
        _find_entries(directory, {*incoming, *previous_names}),
        key=lambda name: (not is_commit_marker(name), name),
    )
    commit_entries(staging, directory, outgoing, incoming)
