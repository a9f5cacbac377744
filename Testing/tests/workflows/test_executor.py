import operator
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import dask
import distributed  # noqa: F401 - its default settings must load before a test changes one.
import pytest

from boneatlas import ResourceError, read_volume
from boneatlas.common.progress import ignore_progress
from boneatlas.workflows import executor
from boneatlas.workflows.crossval.study import CHECKPOINT_DIRECTORY
from boneatlas.workflows.executor import open_executor
from support.cohorts import (
    create_case_images,
    read_tables,
    run_command,
    start_scheduler,
    start_worker,
    wait_until,
    write_case,
    write_library,
)
from support.volumes import assert_volumes_equal


class Cluster:
    """A scheduler with one worker at a time, so that the killed worker is the one that runs the task."""

    def __init__(self, stack, directory):
        _, self.address = stack.enter_context(start_scheduler(directory))
        self._start_worker = lambda: stack.enter_context(start_worker(self.address, directory))
        self._worker = self._start_worker()

    def run_and_kill_worker(self, has_started, *command):
        with ThreadPoolExecutor(1) as background:
            future = background.submit(run_command, *command, "--scheduler", self.address)
            wait_until(lambda: has_started() or future.done())
            self._worker.kill()
            self._worker.wait()
            was_interrupted = not future.done()
            self._worker = self._start_worker()
        assert was_interrupted
        return future.result()


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with ExitStack() as stack:
        yield Cluster(stack, tmp_path_factory.mktemp("dask"))


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return write_library(tmp_path_factory.mktemp("library"))


def test_run_tasks_isolates_an_unexpected_exception(tmp_path):
    with open_executor(None, tmp_path) as task_executor:
        outcomes = task_executor.run_tasks(
            {"failing": partial(operator.truediv, 1), "passing": callable}, "Testing", ignore_progress
        )
    assert outcomes.results == {"passing": True}
    assert "TypeError" in outcomes.failures["failing"]


def test_open_executor_reports_that_dask_is_not_installed(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(ResourceError, match="pip install distributed"), open_executor("", tmp_path):
        pass


def test_open_executor_reports_an_unreachable_scheduler(library, tmp_path, capsys):
    with socket.socket() as bound_socket, dask.config.set({"distributed.comm.timeouts.connect": "0.3s"}):
        bound_socket.bind(("127.0.0.1", 0))
        for address in (f"tcp://127.0.0.1:{bound_socket.getsockname()[1]}", ""):
            assert run_command("crossval", library, "--out", tmp_path / "out", "--scheduler", address) == 1
            assert f"No Dask scheduler answers at '{address}'" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_run_tasks_rejects_a_worker_with_other_files_or_code(cluster, tmp_path, monkeypatch):
    with (
        open_executor(cluster.address, tmp_path / "unshared") as task_executor,
        pytest.raises(ResourceError, match="cannot see"),
    ):
        task_executor.run_tasks({"task": callable}, "Testing", ignore_progress)
    monkeypatch.setattr(executor, "compute_package_digest", lambda: "other")
    with (
        open_executor(cluster.address, tmp_path) as task_executor,
        pytest.raises(ResourceError, match="different boneatlas code"),
    ):
        task_executor.run_tasks({"task": callable}, "Testing", ignore_progress)


def test_run_tasks_raises_when_the_scheduler_is_lost(tmp_path):
    with (
        dask.config.set({"distributed.comm.timeouts.connect": "2s"}),
        start_scheduler(tmp_path) as (process, address),
        open_executor(address, tmp_path) as task_executor,
        pytest.raises(ResourceError, match="was lost"),
    ):
        task_executor.run_tasks({"task": callable}, "Testing", lambda stage, fraction: process.kill())


def test_crossval_on_dask_matches_the_local_result_after_a_worker_dies(cluster, library, tmp_path):
    def has_started():
        return list(tmp_path.glob(f"shared/{CHECKPOINT_DIRECTORY}/*/case1/deformations/*.npz"))

    command = ("crossval", library, "--methods", "vote", "l-image", "--windows", "--atlas-counts", 2, "--out")
    assert run_command(*command, tmp_path / "local") == 0
    assert cluster.run_and_kill_worker(has_started, *command, tmp_path / "shared") == 0
    assert "pet.csv" in read_tables(tmp_path / "local")
    assert read_tables(tmp_path / "shared") == read_tables(tmp_path / "local")


def test_segment_cohort_on_dask_matches_the_local_result_after_a_worker_dies(
    cluster, library, tmp_path, monkeypatch
):
    def has_started():
        return (tmp_path / "shared" / "case0").exists()

    monkeypatch.chdir(tmp_path)  # The first worker has a different working directory.
    for seed in (4, 5):
        write_case(tmp_path / "atlases" / f"atlas{seed}", **create_case_images(seed))
    command = ("cohort", library, "--atlases", "atlases", "--out")
    assert run_command(*command, "local") == 0
    assert cluster.run_and_kill_worker(has_started, *command, "shared") == 0
    assert read_tables(tmp_path / "shared") == read_tables(tmp_path / "local")
    volume_paths = list(Path("local").glob("*/*.nii.gz"))
    assert len(volume_paths) == 4 * 5
    for path in volume_paths:
        assert_volumes_equal(read_volume("shared" / path.relative_to("local")), read_volume(path))
