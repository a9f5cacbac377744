"""Results and cache entries that a viewer, a virus scanner or another job has open."""

import math
import os
import stat
import sys
import time

import numpy as np
import pytest

from boneatlas import OutputError
from boneatlas.common.files.outputs import stage_directory, stage_file
from boneatlas.common.files.records import RunRecord, write_run_record
from boneatlas.datasets import cache as atlas_cache
from support.file_systems import RETRY_COUNT, read_tree, write_result

OLD_FILES = {"labels.csv": "old", "report.html": "old"}
NEW_FILES = {"labels.csv": "new", "report.html": "new"}


def test_stage_directory_rejects_open_result_before_the_job(tmp_path, open_files):
    write_result(tmp_path, OLD_FILES)
    expected = read_tree(tmp_path)
    open_files[tmp_path / "labels.csv"] = math.inf
    with pytest.raises(OutputError, match=r"labels\.csv is open"), stage_directory(tmp_path, True):
        pytest.fail("The job must not start.")
    assert read_tree(tmp_path) == expected


@pytest.mark.parametrize("name", [*OLD_FILES, "run.json"])
def test_stage_directory_keeps_result_opened_during_the_job(tmp_path, open_files, name):
    write_result(tmp_path, OLD_FILES)
    expected = read_tree(tmp_path)

    def run_job():
        with stage_directory(tmp_path, True) as staging:
            write_run_record(staging, RunRecord("test"))
            open_files[tmp_path / name] = math.inf

    with pytest.raises(OutputError, match=f"{name} is open in another program"):
        run_job()
    assert read_tree(tmp_path) == expected


@pytest.mark.parametrize("has_earlier_result", [False, True])
def test_stage_directory_retries_while_a_scanner_reads_a_new_file(tmp_path, open_files, has_earlier_result):
    output_directory = tmp_path / "result"
    if has_earlier_result:
        write_result(output_directory, OLD_FILES)
    with stage_directory(output_directory, True) as staging:
        (staging / "labels.csv").write_text("new")
        write_run_record(staging, RunRecord("test"))
        open_files[staging / "labels.csv"] = RETRY_COUNT
    assert list(open_files.values()) == [0]
    assert set(read_tree(tmp_path)) == {"result/labels.csv", "result/run.json"}
    assert (output_directory / "labels.csv").read_text() == "new"


def test_stage_directory_keeps_earlier_result_until_rollback_succeeds(tmp_path, open_files, monkeypatch):
    write_result(tmp_path, OLD_FILES)
    expected = read_tree(tmp_path)

    def run_job():
        with stage_directory(tmp_path, True) as staging:
            (staging / "added").write_text("new")
            write_run_record(staging, RunRecord("test"))
            open_files[staging / "run.json"] = math.inf  # Blocks the last rename of the commit.
            rename = type(staging).rename

            def rename_and_open(source, target):
                rename(source, target)
                if target == tmp_path / "added":
                    open_files.setdefault(target, math.inf)  # Blocks the rollback.

            monkeypatch.setattr(type(staging), "rename", rename_and_open)

    for job in (run_job, lambda: write_result(tmp_path, NEW_FILES, overwrite=True)):
        with pytest.raises(OutputError, match=r"added is open .* The earlier result is kept in"):
            job()
    open_files.clear()
    with pytest.raises(OutputError, match="already exists"):
        write_result(tmp_path, NEW_FILES)
    assert read_tree(tmp_path) == expected


def test_stage_file_keeps_file_opened_during_the_job(tmp_path, open_files):
    output_path = tmp_path / "mu.nii"
    output_path.write_text("old")

    def run_job():
        with stage_file(output_path, True) as path:
            path.write_text("new")
            open_files[output_path] = math.inf

    with pytest.raises(OutputError, match=r"mu\.nii is open in another program"):
        run_job()
    assert read_tree(tmp_path) == {"mu.nii": "old"}


@pytest.mark.skipif(sys.platform != "win32", reason="only Windows protects an open file")
@pytest.mark.usefixtures("open_files")  # For its short delays; the file is really open.
def test_stage_directory_detects_real_sharing_violation(tmp_path):
    write_result(tmp_path, OLD_FILES)
    expected = read_tree(tmp_path)
    with (tmp_path / "labels.csv").open(), pytest.raises(OutputError, match=r"labels\.csv is open"):
        write_result(tmp_path, NEW_FILES, overwrite=True)
    assert read_tree(tmp_path) == expected


@pytest.mark.usefixtures("open_files")
def test_stage_directory_removes_replaced_read_only_file(tmp_path, monkeypatch):
    write_result(tmp_path, OLD_FILES)
    (tmp_path / "labels.csv").chmod(stat.S_IREAD)
    unlink = os.unlink

    def unlink_if_writable(path, *, dir_fd=None):
        if not os.stat(path, dir_fd=dir_fd).st_mode & stat.S_IWRITE:
            raise PermissionError(13, "Access is denied", path)
        unlink(path, dir_fd=dir_fd)

    monkeypatch.setattr(os, "unlink", unlink_if_writable)
    write_result(tmp_path, NEW_FILES, overwrite=True)
    assert set(read_tree(tmp_path)) == {*NEW_FILES, "run.json"}


@pytest.fixture
def get_entry(tmp_path, monkeypatch):
    monkeypatch.setenv("BONEATLAS_CACHE", str(tmp_path / "cache"))
    return lambda: atlas_cache.get_or_create_entry("a" * 24, lambda: {"values": [1, 2]})


def test_get_or_create_entry_uses_entry_that_another_job_stored_and_reads(get_entry, open_files, request):
    def create_after_other_job():
        entry_path = get_entry().path
        request.addfinalizer(np.load(entry_path).close)
        open_files[entry_path] = math.inf
        return {"values": [3, 4]}

    entry = atlas_cache.get_or_create_entry("a" * 24, create_after_other_job)
    with entry.open_arrays() as arrays:
        assert arrays["values"].tolist() == [1, 2]
    assert list(entry.path.parent.iterdir()) == list(open_files) == [entry.path]


@pytest.mark.usefixtures("open_files")
def test_open_arrays_retries_while_another_job_renames_the_entry(get_entry, monkeypatch):
    entry, load, errors = get_entry(), np.load, [PermissionError()] * RETRY_COUNT

    def load_after_errors(path):
        if errors:
            raise errors.pop()
        return load(path)

    monkeypatch.setattr(np, "load", load_after_errors)
    with entry.open_arrays() as arrays:
        assert arrays["values"].tolist() == [1, 2]


def test_trim_cache_continues_past_open_entry(get_entry, open_files, monkeypatch):
    open_entry = get_entry().path
    older_entry = open_entry.with_stem("b" * 24)
    older_entry.write_text("entry")
    for age_factor, entry in enumerate((open_entry, older_entry), start=2):
        os.utime(entry, (0, time.time() - age_factor * atlas_cache.MIN_EVICTION_AGE_SECONDS))
    open_files[open_entry] = math.inf
    monkeypatch.setattr(atlas_cache, "MAX_CACHE_BYTES", 1)
    atlas_cache.trim_cache()
    assert list(open_entry.parent.iterdir()) == [open_entry]
