"""The memory limits of a process."""

import re

import numpy as np
import psutil
import pytest

from boneatlas.io import memory
from support.processes import linux_only, run_python
from support.volumes import (
    write_raw_nifti,
)


@linux_only
def test_read_volume_checks_memory_limit_from_header(tmp_path):
    path = write_raw_nifti(
        tmp_path / "a.nii", np.ones((4, 4, 4), np.int16), dim=[3, 900, 900, 900, 1, 1, 1, 1]
    )
    code = """import resource, sys
resource.setrlimit(resource.RLIMIT_AS, (2 * 10**9, 2 * 10**9))
from boneatlas.io.images import read_volume
read_volume(sys.argv[1])"""
    assert re.search(
        rb"ResourceError: .* needs 4.37 GB", run_python(code, path, OPENBLAS_NUM_THREADS="1").stderr
    )


@linux_only
def test_get_free_memory_respects_limit_of_parent_cgroup(tmp_path, monkeypatch):
    (tmp_path / "job/step").mkdir(parents=True)
    (tmp_path / "job/step/memory.max").write_text("max\n")
    (tmp_path / "job/memory.max").write_text("1000\n")
    (tmp_path / "own").write_text("0::/job/step\n")
    monkeypatch.setattr(memory, "CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(memory, "PROCESS_CGROUPS_FILE", tmp_path / "own")
    assert memory.get_free_memory() == 0


@pytest.mark.parametrize(("is_macos", "expected_bytes"), [(False, 1000), (True, 8000)])
def test_get_free_memory_works_without_performance_counters(monkeypatch, is_macos, expected_bytes):
    def read_disabled_counters():
        raise RuntimeError("PdhAddEnglishCounterW failed. Performance counters may be disabled.")

    statistics = psutil.virtual_memory()._replace(total=8000, available=1000)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: statistics)
    monkeypatch.setattr(psutil, "swap_memory", read_disabled_counters)
    monkeypatch.setattr(psutil, "MACOS", is_macos)
    assert memory.get_free_memory() == expected_bytes
