"""Atomic outputs: what they replace, and what survives a failure or a killed process."""

import errno
import itertools
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from boneatlas import mumap, write_volume
from boneatlas.common.errors import CorruptFileError, OutputError
from boneatlas.common.files.outputs import stage_directory, stage_file
from boneatlas.common.files.records import RunRecord, read_run_record, write_run_record
from support.file_systems import write_result
from support.processes import run_python
from support.volumes import create_small_ct

OLD_FILES = {"labels": "old", "only_old": "old"}
NEW_FILES = {"labels": "new", "only_new": "new"}
KILL_EXIT_CODE = 9
KILLED_RUN_CODE = f"""import os, sys
from pathlib import Path
from boneatlas.common.files.outputs import stage_directory
from boneatlas.common.files.records import RunRecord, write_run_record
counter, rename = iter(range(int(sys.argv[2]))), Path.rename
Path.rename = lambda *paths: os._exit({KILL_EXIT_CODE}) if next(counter, None) is None else rename(*paths)
with stage_directory(Path(sys.argv[1]), True) as directory:
    for name in ("labels", "only_new"):
        (directory / name).write_text("new")
    write_run_record(directory, RunRecord("test"))"""


def read_result_files(directory):
    """Return the text of each file but the record. A remaining staging directory makes this fail."""
    return {entry.name: entry.read_text() for entry in directory.iterdir() if entry.name != "run.json"}


def test_stage_directory_replaces_only_previous_run_and_only_with_overwrite(tmp_path):
    output_path = tmp_path / "new" / "result"
    write_result(output_path, OLD_FILES)
    (output_path / "notes").write_text("mine")
    with pytest.raises(OutputError, match="replace it with `overwrite`"), stage_directory(output_path, False):
        pytest.fail("The job must not start.")
    write_result(output_path, NEW_FILES, overwrite=True)
    assert read_result_files(output_path) == NEW_FILES | {"notes": "mine"}
    assert read_run_record(output_path).files == sorted(NEW_FILES)
    assert list(output_path.parent.iterdir()) == [output_path]


def test_stage_directory_keeps_unrelated_entry_with_same_name(tmp_path):
    (tmp_path / "labels").write_text("mine")
    with pytest.raises(OutputError, match="already exists"), stage_directory(tmp_path, False, ["labels"]):
        pytest.fail("The job must not start.")
    with pytest.raises(OutputError, match="already exists"):
        write_result(tmp_path, NEW_FILES)
    assert read_result_files(tmp_path) == {"labels": "mine"}
    (tmp_path / "only_new").mkdir()
    with pytest.raises(OutputError, match="no earlier run wrote"):
        write_result(tmp_path, NEW_FILES, overwrite=True)


@pytest.mark.parametrize("record", [json.dumps({"files": ["thesis"]}), "[1]", "{"])
def test_stage_directory_rejects_record_of_another_program(tmp_path, record):
    (tmp_path / "run.json").write_text(record)
    (tmp_path / "thesis").write_text("mine")
    with pytest.raises(CorruptFileError, match="not a record of a boneatlas run"):
        write_result(tmp_path, NEW_FILES, overwrite=True)
    assert read_result_files(tmp_path) == {"thesis": "mine"}
    assert (tmp_path / "run.json").read_text() == record


def test_stage_directory_recovers_from_kill_at_any_rename(tmp_path):
    for rename_count in itertools.count():
        output_path = tmp_path / str(rename_count)
        write_result(output_path, OLD_FILES)
        process = run_python(KILLED_RUN_CODE, output_path, str(rename_count))
        if process.returncode == 0:
            break
        assert process.returncode == KILL_EXIT_CODE, process.stderr.decode()
        if (output_path / "run.json").exists():
            names = read_run_record(output_path).files
            assert {name: (output_path / name).read_text() for name in names} == OLD_FILES
        with pytest.raises(OutputError, match="already exists"):
            write_result(output_path, NEW_FILES)
        assert read_result_files(output_path) == OLD_FILES
        assert read_run_record(output_path).files == sorted(OLD_FILES)
    assert rename_count > len(OLD_FILES) + len(NEW_FILES)
    assert read_result_files(output_path) == NEW_FILES


def test_stage_directory_leaves_no_result_when_first_run_is_killed(tmp_path):
    assert run_python(KILLED_RUN_CODE, tmp_path / "result", "0").returncode == KILL_EXIT_CODE
    assert [entry.name[:12] for entry in tmp_path.iterdir()] == [".unfinished-"]
    write_result(tmp_path / "result", NEW_FILES)
    assert [entry.name for entry in tmp_path.iterdir()] == ["result"]


@pytest.mark.parametrize("failing_rename_index", range(7))
def test_stage_directory_rolls_back_after_failed_rename(tmp_path, monkeypatch, failing_rename_index):
    write_result(tmp_path, OLD_FILES)
    rename_counter, rename = itertools.count(), Path.rename

    def rename_or_fail(source, target):
        if next(rename_counter) == failing_rename_index:
            raise OSError(errno.ENOSPC, "No space left on device")
        return rename(source, target)

    monkeypatch.setattr(Path, "rename", rename_or_fail)
    with pytest.raises(OutputError, match="not enough disk space"):
        write_result(tmp_path, NEW_FILES, overwrite=True)
    assert read_result_files(tmp_path) == OLD_FILES
    assert read_run_record(tmp_path).files == sorted(OLD_FILES)


@pytest.mark.skipif(sys.platform != "linux", reason="simulates a full disk with RLIMIT_FSIZE")
def test_stage_file_keeps_previous_file_when_disk_is_full(tmp_path):
    names = ["a.nii", "a.nii.gz", "a.nrrd", "a.mha", "a.mhd"]
    for name in names:
        (tmp_path / name).write_text("old")
    code = """import resource, sys, pytest, numpy
from pathlib import Path
from boneatlas.common.errors import OutputError
from boneatlas import Grid, Volume, write_volume
from boneatlas.common.files.outputs import stage_file
resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))
volume = Volume(numpy.random.default_rng(0).random((7, 7, 7)), Grid.axial((7, 7, 7), (1, 1, 1)))
for output_path in list(Path(sys.argv[1]).iterdir()):
    with pytest.raises(OutputError, match="enough disk space"), stage_file(output_path, True) as path:
        write_volume(volume, path)"""
    result = subprocess.run([sys.executable, "-B", "-c", code, tmp_path], capture_output=True, check=False)
    assert result.returncode == 0, result.stderr.decode()
    assert read_result_files(tmp_path) == dict.fromkeys(names, "old")


def test_stage_directory_and_stage_file_reject_invalid_output_path(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(OutputError, match="is a file"):
        write_result(tmp_path / "file", NEW_FILES)
    with pytest.raises(OutputError, match="cannot be written"):
        write_result(tmp_path / "file" / "result", NEW_FILES)
    with pytest.raises(OutputError, match="is a directory"), stage_file(tmp_path, True):
        pytest.fail("The job must not start.")


def test_stage_directory_rejects_read_only_directory(tmp_path, monkeypatch):
    def deny_access(path, *_):
        raise PermissionError(errno.EACCES, "Permission denied", path)

    monkeypatch.setattr(os, "mkdir", deny_access)  # Permissions do not apply to the root user.
    with pytest.raises(OutputError, match=r"cannot be written \(Permission denied\)"):
        write_result(tmp_path, NEW_FILES)


def test_stage_directory_keeps_result_of_concurrent_job(tmp_path):
    def run_slower_job():
        with stage_directory(tmp_path / "result", False) as directory:
            write_result(tmp_path / "result", OLD_FILES)
            write_run_record(directory, RunRecord("test"))

    with pytest.raises(OutputError, match="already exists"):
        run_slower_job()
    assert read_result_files(tmp_path / "result") == OLD_FILES


def test_stage_file_commits_sidecar_files(tmp_path):
    for text, overwrite in (("old", False), ("new", True)):
        with stage_file(tmp_path / "mu.hv", overwrite) as path:
            path.write_text(text)
            path.with_suffix(".v").write_text(text)
        assert read_result_files(tmp_path) == {"mu.hv": text, "mu.v": text}


@pytest.mark.parametrize("choice", ["", "#2", "#T1 W/O CONTRAST"])
@pytest.mark.parametrize("source_type", [str, Path])
@pytest.mark.parametrize("overwrite", [False, True])
def test_stage_file_and_stage_directory_never_replace_input(tmp_path, choice, source_type, overwrite):
    input_path = tmp_path / "scan.nii.gz"
    input_path.write_text("scan")
    inputs = [None, source_type(f"{input_path}{choice}")]
    for staging in (
        stage_file(input_path, overwrite, inputs),
        stage_directory(tmp_path, overwrite, [input_path.name], inputs),
    ):
        with pytest.raises(OutputError, match=r"scan\.nii\.gz is an input"), staging:
            pytest.fail("The job must not start.")
    assert read_result_files(tmp_path) == {"scan.nii.gz": "scan"}


def test_stage_directory_never_removes_input_that_previous_run_wrote(tmp_path):
    write_result(tmp_path, OLD_FILES)
    with pytest.raises(OutputError, match="only_old is an input"):
        write_result(tmp_path, NEW_FILES, overwrite=True, inputs=[f"{tmp_path / 'only_old'}#1"])
    assert read_result_files(tmp_path) == OLD_FILES


def test_stage_file_never_replaces_input_with_sidecar_file(tmp_path):
    (tmp_path / "mu.v").write_text("scan")

    def run_job():
        with stage_file(tmp_path / "mu.hv", True, [tmp_path / "mu.v"]) as path:
            path.write_text("new")
            path.with_suffix(".v").write_text("new")

    with pytest.raises(OutputError, match=r"mu\.v is an input"):
        run_job()
    assert read_result_files(tmp_path) == {"mu.v": "scan"}


def test_mumap_never_replaces_input_that_has_choice(tmp_path):
    path = tmp_path / "ct.nii.gz"
    write_volume(create_small_ct(), path)
    expected = path.read_bytes()
    with pytest.raises(OutputError, match="is an input"):
        mumap(f"{path}#1", out=path, overwrite=True)
    assert path.read_bytes() == expected
