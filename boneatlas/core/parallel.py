"""Compiled loops and the threads that run them.

Kernels are serial and release the GIL, and Python threads run them in parallel. Unlike numba's own
parallel loops, this is safe to nest, compiles quickly, and gives the same result at any thread count.
"""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from itertools import pairwise
from typing import Any, cast

import numba

from boneatlas.common.errors import InputError
from boneatlas.common.source_digest import compute_source_digest

# Starting threads costs more than they save on fewer voxels than this.
MIN_PARALLEL_VOXELS = 400_000

# The memory budget of all the items that are processed concurrently, at any number of cores.
MAX_WORKING_BYTES = 2_000_000_000

_thread_state = threading.local()


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a hot loop. Infinities and NaN keep their meaning; sums may be reordered."""
    # numba checks only the function's own file, but compiles in the kernels and constants of others.
    # It names cache files by the qualified name, so with the digest there each version has its own.
    function.__qualname__ += f"_{compute_source_digest(function.__module__)[:12]}"
    options = {"nogil": True, "fastmath": {"reassoc", "contract", "arcp", "nsz"}, "error_model": "numpy"}
    compiled = numba.njit(**options)(function)
    with suppress(RuntimeError):  # No cache directory is writable, so each process compiles.
        compiled.enable_caching()
    return cast(Function, compiled)


def get_thread_limit() -> int | None:
    """Return the value of `BONEATLAS_THREADS`, or None if it is not set."""
    text = os.environ.get("BONEATLAS_THREADS", "").strip()
    if text and not (text.isdecimal() and int(text) > 0):
        raise InputError(f"BONEATLAS_THREADS is {text!r}. Give a whole number, 1 or more, or unset it.")
    return int(text) if text else None


def get_thread_count() -> int:
    """Return `BONEATLAS_THREADS` or the number of cores; in a worker thread, its part of that number."""
    thread_count = getattr(_thread_state, "thread_count", 0)
    return int(thread_count or get_thread_limit() or numba.config.NUMBA_DEFAULT_NUM_THREADS)


def _initialize_worker(thread_count: int) -> None:
    _thread_state.thread_count = thread_count


def map_in_threads[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], bytes_per_item: float = 1
) -> Iterator[Result]:
    """Yield `function(item)` for each item, in order, with at most one more pending item than threads.

    A large `bytes_per_item`, the working memory of one call, reduces the number of concurrent calls.
    Each call then gets more threads for its own kernels.
    """
    items = list(items)
    thread_count = min(
        get_thread_count(), len(items), max(round(MAX_WORKING_BYTES / max(bytes_per_item, 1)), 1)
    )
    if thread_count <= 1:
        yield from map(function, items)
        return
    pending: deque[Future[Result]] = deque()
    pool = ThreadPoolExecutor(
        thread_count, initializer=_initialize_worker, initargs=(get_thread_count() // thread_count,)
    )
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > thread_count:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def run_in_slabs(loop: Callable[..., None], length: int, voxel_count: int, *arguments: Any) -> None:
    """Call `loop(start, stop, *arguments)` on ranges that together cover `length` independent steps."""
    slab_count = min(get_thread_count(), length) if voxel_count >= MIN_PARALLEL_VOXELS else 1
    bounds = [length * slab // slab_count for slab in range(slab_count + 1)]
    deque(map_in_threads(lambda span: loop(*span, *arguments), pairwise(bounds)), maxlen=0)
