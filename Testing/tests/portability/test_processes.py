"""Ownership of staging directories, and the end of a worker's process tree."""

import errno
import json
import os
import time

import psutil

from boneatlas.cli.main import main
from boneatlas.common.files import staging
from boneatlas.common.files.outputs import stage_directory
from boneatlas.common.files.staging import remove_stale_staging
from boneatlas.scene.process import PythonProcess
from support.cohorts import wait_until
from support.data import REPOSITORY
from support.file_systems import read_tree, write_result

WORKER = f"""import os, sys, time
sys.path.insert(0, {str(REPOSITORY)!r})
from pathlib import Path
from boneatlas.common.files.outputs import stage_directory
with stage_directory(Path(sys.argv[1]), False) as staging, (staging / "labels").open("w"):
    print(os.getpid(), flush=True)
    time.sleep(120)"""
LAUNCHER = "import subprocess, sys; subprocess.run([sys.executable, *sys.argv[1:]])"


def test_exit_ends_launched_worker_and_releases_its_files(tmp_path):
    parent = tmp_path / "results"
    with PythonProcess(["-c", LAUNCHER, "-c", WORKER, parent / "result"], tmp_path) as process:
        lines = process.pollLines()
        worker = psutil.Process(int(wait_until(lambda: next(lines))[0]))
        remove_stale_staging(parent)
        assert len(list(parent.glob("*/new/labels"))) == 1
    assert not worker.is_running() or worker.status() == psutil.STATUS_ZOMBIE
    remove_stale_staging(parent)
    assert list(parent.iterdir()) == []


def test_remove_stale_staging_keeps_directory_of_the_calling_process(tmp_path):
    with stage_directory(tmp_path / "result", False) as directory:
        (directory / "labels").write_text("new")
        remove_stale_staging(tmp_path)
    assert read_tree(tmp_path) == {"result/labels": "new"}


def test_remove_stale_staging_rolls_back_directory_named_after_a_reused_process_id(tmp_path):
    """Directories with a process ID in the name and an empty lock file are recovered too."""
    directory = tmp_path / f"{staging.STAGING_PREFIX}00-{os.getpid()}-01234567"
    (directory / "old").mkdir(parents=True)
    (directory / "old" / "labels").write_text("old")
    (directory / "in-use").touch()
    (directory / "journal.json").write_text(json.dumps([["labels", "old/labels", False]]))
    assert remove_stale_staging(tmp_path) == []
    assert read_tree(tmp_path) == {"labels": "old"}


def test_remove_stale_staging_removes_unlocked_directory_only_after_timeout(tmp_path):
    directory = tmp_path / f"{staging.STAGING_PREFIX}012345"
    directory.mkdir()
    remove_stale_staging(tmp_path)
    assert directory.exists()
    os.utime(directory, (0, time.time() - 2 * staging.UNCONFIRMED_TIMEOUT_SECONDS))
    remove_stale_staging(tmp_path)
    assert not directory.exists()


def test_stage_directory_works_without_file_locks(tmp_path, monkeypatch):
    def reject_lock(file):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(staging, "_acquire_lock", reject_lock)
    write_result(tmp_path / "result", {"labels": "new"})
    assert set(read_tree(tmp_path)) == {"result/labels", "result/run.json"}


def test_exit_when_file_appears_exits_when_directory_is_inaccessible(tmp_path):
    """Windows denies access to a directory whose deletion is pending."""
    code = f"""import os, sys, time
sys.path.insert(0, {str(REPOSITORY)!r})
from pathlib import Path
from boneatlas.cli.cancellation import exit_when_file_appears
exit_when_file_appears(Path(sys.argv[1], "cancel"), 130)
def deny_access(*arguments, **options):
    raise PermissionError(13, "Access is denied")
os.stat, os.path.exists = deny_access, lambda path: False
time.sleep(20)"""
    with PythonProcess(["-c", code, tmp_path], tmp_path) as process:
        wait_until(lambda: process.status is not None)
    assert process.status == 130


def test_main_rejects_cancel_file_in_missing_directory(tmp_path, capsys):
    assert main(["phantoms", "--out", str(tmp_path), "--cancel-file", str(tmp_path / "none" / "stop")]) == 1
    assert "does not exist" in capsys.readouterr().err
