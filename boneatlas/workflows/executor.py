"""Execution of independent tasks, locally or on a Dask cluster. A failed task does not stop the others."""

import logging
import os
import traceback
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Executor, as_completed
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from boneatlas.common.errors import BoneAtlasError, ResourceError
from boneatlas.common.progress import Progress, ignore_progress, scale_progress
from boneatlas.common.source_digest import compute_package_digest

logger = logging.getLogger(__name__)

type Task[Result] = Callable[[Progress], Result]
"""A unit of work. It must be idempotent, because Dask starts a task again after its worker dies."""


@dataclass(frozen=True)
class TaskOutcomes[Result]:
    """The return value or the error message of each task, by the task's name and in the tasks' order."""

    results: dict[str, Result]
    failures: dict[str, str]


@dataclass(frozen=True)
class _TaskFailure:
    message: str


class _Cancellation(BaseException):
    """Carries an exception of the progress callback past the handlers that record a task's failure."""

    def __init__(self, error: Exception) -> None:
        self.error = error


@dataclass(frozen=True)
class TaskExecutor:
    """Runs named tasks, and collects their results and failures.

    Attributes:
        dask_executor: The executor of a Dask client. If it is None, the tasks run in this process, one
            after another, and each may use every core.
        shared_path: A path that every worker must be able to see, which proves a shared file system.
    """

    dask_executor: Executor | None
    shared_path: Path

    def run_tasks[Result](
        self, tasks: Mapping[str, Task[Result]], stage: str, progress: Progress
    ) -> TaskOutcomes[Result]:
        """Run every task. A local task reports its own stages, and Dask's progress is named `stage`.

        An exception that `progress` raises cancels the remaining tasks, and propagates to the caller.
        """
        if self.dask_executor:
            completed = dict(_run_on_cluster(self.dask_executor, self.shared_path, tasks, stage, progress))
        else:
            completed = dict(_run_sequentially(tasks, progress))
        outcomes: TaskOutcomes[Result] = TaskOutcomes(results={}, failures={})
        for name in tasks:
            outcome = completed[name]
            if isinstance(outcome, _TaskFailure):
                outcomes.failures[name] = outcome.message
            else:
                outcomes.results[name] = outcome
        logger.info("%s: %d of %d tasks failed.", stage, len(outcomes.failures), len(tasks))
        return outcomes


@contextmanager
def open_executor(scheduler: str | None, shared_path: Path) -> Iterator[TaskExecutor]:
    """Yield an executor for the Dask scheduler at the address `scheduler`, or a local one if it is None."""
    if scheduler is None:
        yield TaskExecutor(None, shared_path)
        return
    try:
        from distributed import Client
    except ImportError as error:
        raise ResourceError(
            "`scheduler` needs Dask, which is not installed. Install it with: pip install distributed"
        ) from error
    try:
        if not scheduler.strip():  # With an empty address, Dask would start a cluster of its own.
            raise ValueError("the address is empty")
        client = Client(scheduler, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        raise ResourceError(
            f"No Dask scheduler answers at '{scheduler}' ({error}). "
            "Start a Dask scheduler, and give the address that it prints."
        ) from error
    # Closing the client also cancels the tasks that have not started.
    with client:
        yield TaskExecutor(client.get_executor(pure=False), shared_path)


def _run_sequentially[Result](
    tasks: Mapping[str, Task[Result]], progress: Progress
) -> Iterator[tuple[str, Result | _TaskFailure]]:
    for index, (name, task) in enumerate(tasks.items()):
        task_progress = scale_progress(progress, index / len(tasks), (index + 1) / len(tasks))
        try:
            outcome = _run_task(task, _create_task_progress(name, task_progress))
        except _Cancellation as cancellation:
            raise cancellation.error from cancellation.error.__cause__
        yield name, outcome


def _run_on_cluster[Result](
    executor: Executor, shared_path: Path, tasks: Mapping[str, Task[Result]], stage: str, progress: Progress
) -> Iterator[tuple[str, Result | _TaskFailure]]:
    """Yield the outcomes in the order of completion. Raise `ResourceError` if the cluster is unusable."""
    from distributed import KilledWorker

    names_by_future = {
        executor.submit(_run_on_worker, task, compute_package_digest(), shared_path): name
        for name, task in tasks.items()
    }
    progress("Waiting for Dask's workers", 0)
    for completed_count, future in enumerate(as_completed(names_by_future), start=1):
        name = names_by_future[future]
        if future.cancelled() or isinstance(future.exception(), ConnectionError):
            raise ResourceError(
                "The connection to the Dask scheduler was lost. Restart it, and repeat the job to resume."
            )
        if isinstance(future.exception(), KilledWorker):
            yield (
                name,
                _TaskFailure("Every Dask worker that ran this task died. Give the workers more memory."),
            )
        elif isinstance(future.exception(), BoneAtlasError | None):
            # This raises the error of a failed check in `_run_on_worker`, which ends the whole run.
            yield name, future.result()
        else:
            raise ResourceError(
                f"A Dask worker could not start its task ({future.exception()!r}). "
                "Install the same version of boneatlas on every machine."
            )
        progress(stage, completed_count / len(tasks))


def _run_on_worker[Result](
    task: Task[Result], package_digest: str, shared_path: Path
) -> Result | _TaskFailure:
    # Every task checks its worker, because the workers of a batch system may join at any time.
    if package_digest != compute_package_digest():
        raise ResourceError(
            "A Dask worker has different boneatlas code. Install the same version, and restart the worker."
        )
    if not shared_path.exists():
        raise ResourceError(
            f"A Dask worker cannot see {shared_path.parent}. "
            "Put the cases and results on a file system that every machine has at the same path."
        )
    # Dask schedules one task for each core.
    os.environ.setdefault("BONEATLAS_THREADS", "1")
    return _run_task(task, ignore_progress)


def _run_task[Result](task: Task[Result], progress: Progress) -> Result | _TaskFailure:
    """Return the result of `task`, or a failure that describes its exception."""
    try:
        return task(progress)
    except (BoneAtlasError, OSError) as error:
        return _TaskFailure(str(error))
    except MemoryError:
        return _TaskFailure("Out of memory. Allow more memory, use fewer threads, or crop the images.")
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        return _TaskFailure(
            f"Internal error in boneatlas: {error!r} at {Path(frame.filename).name}:{frame.lineno}."
        )


def _create_task_progress(name: str, progress: Progress) -> Progress:
    """Return a callback that prefixes each stage with `name`, and wraps any exception in `_Cancellation`."""

    def report_progress(stage: str, fraction: float) -> None:
        try:
            progress(f"{name}: {stage}", fraction)
        except Exception as error:
            raise _Cancellation(error) from None

    return report_progress
