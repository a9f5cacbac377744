"""The memory that this process can still allocate, so that a job that cannot fit fails before it starts."""

import logging
import re
from pathlib import Path

import psutil

from boneatlas.common.errors import ResourceError

logger = logging.getLogger(__name__)

CGROUP_ROOT = Path("/sys/fs/cgroup")
PROCESS_CGROUPS_FILE = Path("/proc/self/cgroup")


def require_memory(required_bytes: int, subject: str) -> None:
    """Raise `ResourceError` if fewer than `required_bytes` are free. The message starts with `subject`."""
    free_bytes = get_free_memory()
    logger.debug("Memory: %.2f GB required, %.2f GB free.", required_bytes / 1e9, free_bytes / 1e9)
    if required_bytes > free_bytes:
        raise ResourceError(
            f"{subject} needs {required_bytes / 1e9:.2f} GB of memory, "
            f"and {free_bytes / 1e9:.2f} GB is free. "
            "Close other programs, allow the job more memory, or crop the image."
        )


def get_free_memory() -> int:
    """Return the bytes that the machine, `ulimit` and the limit of a container or batch job all allow."""
    free_bytes = [_get_system_free_memory()]
    if psutil.LINUX:
        process = psutil.Process()
        usage = process.memory_info()
        for resource, used_bytes in ((psutil.RLIMIT_AS, usage.vms), (psutil.RLIMIT_DATA, usage.data)):
            soft_limit = process.rlimit(resource)[0]
            if soft_limit != psutil.RLIM_INFINITY:
                free_bytes.append(soft_limit - used_bytes)
        free_bytes += [limit - (usage.rss - usage.shared) for limit in _read_cgroup_limits()]
    return max(min(free_bytes), 0)


def _get_system_free_memory() -> int:
    memory = psutil.virtual_memory()
    if psutil.MACOS:
        # macOS compresses memory and adds swap on demand, so its free figures understate what a job can get.
        return int(memory.total)
    try:
        return int(memory.available + psutil.swap_memory().free)
    except (OSError, RuntimeError):
        # On Windows, swap is read from performance counters that may be disabled.
        return int(memory.available)


def _read_cgroup_limits() -> list[int]:
    """Return the memory limits, in bytes, of this process's control group (v1 or v2) and its ancestors."""
    memberships = PROCESS_CGROUPS_FILE.read_text() if PROCESS_CGROUPS_FILE.exists() else ""
    limit_files = [
        CGROUP_ROOT / controller / directory / ("memory.limit_in_bytes" if controller else "memory.max")
        for controller, group in re.findall(r"^\d+:(memory|):/(.*)$", memberships, re.MULTILINE)
        for directory in (Path(group), *Path(group).parents)
    ]
    limits = [file.read_text().strip() for file in limit_files if file.is_file()]
    return [int(limit) for limit in limits if limit.isdecimal()]
