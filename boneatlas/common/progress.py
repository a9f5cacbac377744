"""Progress reporting and the timing of stages."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

logger = logging.getLogger(__name__)

type Progress = Callable[[str, float], None]
"""A callback that receives the current stage and the fraction of the whole job that is complete."""


def ignore_progress(stage: str, fraction: float) -> None:
    """The default progress callback, which does nothing."""


def scale_progress(progress: Progress, start: float, end: float) -> Progress:
    """Return a callback for a step that spans the fractions `start` to `end` of `progress`."""
    return lambda stage, fraction: progress(stage, start + (end - start) * fraction)


def track_progress[Item](items: Iterable[Item], count: int, stage: str, progress: Progress) -> Iterator[Item]:
    """Yield the `count` items, and report the completion of each to `progress`."""
    progress(stage, 0.0)
    for completed_count, item in enumerate(items, start=1):
        yield item
        progress(stage, completed_count / count)


@contextmanager
def record_duration(timings: dict[str, float], stage: str) -> Iterator[None]:
    """Log the duration of the block, and store it in `timings[stage]`, in seconds."""
    start = time.perf_counter()
    yield
    timings[stage] = round(time.perf_counter() - start, 3)
    logger.info("Stage '%s' took %.3f s.", stage, timings[stage])
