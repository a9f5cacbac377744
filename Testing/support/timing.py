"""Measurement of the time and memory of whole processes at equal thread counts. It requires Linux."""

import os
import subprocess
import sys
from typing import NamedTuple

from boneatlas.core.parallel import get_thread_count

THREAD_VARIABLES = (
    "BONEATLAS_THREADS",
    "ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS",
    "CMTK_NUM_THREADS",
    "OMP_NUM_THREADS",
)
# The command is started by a minimal process, because a child inherits its parent's peak resident set size.
LAUNCHER_SCRIPT = """
import os, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ), 0)
print("\\n", time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e9)
sys.exit(bool(status))
"""


class ProcessMeasurement(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_gb: float
    output: str


def measure_process(*command, **environment):
    """Run `command` with the additional `environment` variables. Raise a RuntimeError if it fails."""
    variables = os.environ | dict.fromkeys(THREAD_VARIABLES, str(get_thread_count())) | environment
    arguments = [sys.executable, "-S", "-c", LAUNCHER_SCRIPT, *map(str, command)]
    process = subprocess.run(arguments, env=variables, capture_output=True, text=True, errors="replace")
    if process.returncode:
        raise RuntimeError(f"{command} failed:\n{process.stdout}{process.stderr}")
    output, statistics = process.stdout.rstrip().rsplit("\n", 1)
    return ProcessMeasurement(*map(float, statistics.split()), output)


def measure_boneatlas(*arguments, **environment):
    return measure_process(sys.executable, "-m", "boneatlas", *arguments, "--progress", "none", **environment)
