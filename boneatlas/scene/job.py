"""Background jobs, which a timer advances one step at a time so that Slicer stays responsive.

A job is a generator that yields its progress. Cancelling closes the generator, so that its `with` and
`finally` blocks terminate the process and delete the files. Python threads cannot be used, because Slicer's
event loop holds the global interpreter lock.
"""

import atexit
import time
from collections.abc import Callable, Generator, Iterable
from typing import Any

import qt
import slicer
from slicer.i18n import tr as _

from boneatlas.common.errors import BoneAtlasError
from boneatlas.scene.job_log import logger

type Steps[Result] = Generator[tuple[str, float], None, Result]
"""A generator that yields the current stage and the completed fraction, and returns the result."""

STEP_INTERVAL_MS = 50
MIN_SECONDS_FOR_ESTIMATE = 3
MIN_FRACTION_FOR_ESTIMATE = 0.05
# The worker must close its files before another observer deletes them.
JOB_OBSERVER_PRIORITY = 1.0


class JobCancelledError(BoneAtlasError):
    """The job was cancelled before it produced a result."""


class Job[Result]:
    """A generator that runs in the background, until the scene closes or a node in `inputs` is deleted.

    Attributes:
        stage: A description of the current stage.
        fraction: The completed fraction, from 0 to 1.
        running: False once the job has finished, failed or been cancelled.
        result: The generator's return value, or None until the job has finished.
        error: The exception that ended the job, or None.
    """

    def __init__(self, steps: Steps[Result], inputs: Iterable[Any] = ()) -> None:
        self.stage = _("Starting")
        self.fraction = 0.0
        self.running = True
        self.result: Result | None = None
        self.error: Exception | None = None
        self._steps = steps
        self._inputs = [node for node in inputs if node]
        self._listeners: list[Callable[[Job[Result]], None]] = []
        self._startTime = time.monotonic()
        self._isStepping = False
        self._cancellation: JobCancelledError | None = None
        scene = slicer.mrmlScene
        self._observerTags = [
            scene.AddObserver(scene.StartCloseEvent, self._onSceneClosing, JOB_OBSERVER_PRIORITY),
            scene.AddObserver(scene.NodeRemovedEvent, self._onNodeRemoved, JOB_OBSERVER_PRIORITY),
        ]
        atexit.register(self._steps.close)
        qt.QTimer.singleShot(0, self._onTimer)

    def addListener(self, listener: "Callable[[Job[Result]], None]") -> None:
        """Call `listener(job)` after each step, and a last time when `running` has become false."""
        self._listeners.append(listener)

    @property
    def secondsLeft(self) -> float | None:
        """The remaining time, extrapolated linearly, or None while there is too little progress."""
        elapsed = time.monotonic() - self._startTime
        if elapsed < MIN_SECONDS_FOR_ESTIMATE or self.fraction < MIN_FRACTION_FOR_ESTIMATE:
            return None
        return elapsed * (1 - self.fraction) / self.fraction

    def cancel(self, reason: str = "") -> None:
        """Stop the job, and set `error` to a `JobCancelledError` whose message is `reason`."""
        if not self.running:
            return
        self._cancellation = JobCancelledError(reason or _("Cancelled."))
        if not self._isStepping:
            self._finishJob(self._cancellation)

    def wait(self) -> Result:
        """Process application events until the job ends. Return its result or raise its error."""
        try:
            while self.running:
                self._runStep()
                slicer.app.processEvents()
                time.sleep(STEP_INTERVAL_MS / 1000)
        finally:
            self.cancel()
        if self.error:
            raise self.error
        return self.result  # type: ignore[return-value]

    def _onTimer(self) -> None:
        if self.running:
            qt.QTimer.singleShot(STEP_INTERVAL_MS, self._onTimer)
            self._runStep()

    def _runStep(self) -> None:
        # Loading a node can process events, including this job's timer, so this method must not be re-
        # entered.
        if self._isStepping or not self.running:
            return
        self._isStepping = True
        try:
            self.stage, self.fraction = next(self._steps)
        except StopIteration as stop:
            self.result = stop.value
            self._finishJob(None)
        except Exception as error:
            self._finishJob(error)
        else:
            if self._cancellation:
                self._finishJob(self._cancellation)
            else:
                self._notifyListeners()
        finally:
            self._isStepping = False

    def _finishJob(self, error: Exception | None) -> None:
        self.running = False
        self.error = error
        for observerTag in self._observerTags:
            slicer.mrmlScene.RemoveObserver(observerTag)
        atexit.unregister(self._steps.close)
        self._steps.close()
        outcome = f"failed with {type(error).__name__}" if error else "finished"
        elapsed = time.monotonic() - self._startTime
        logger.info(
            "Job %s after %.1f s",
            "was cancelled" if isinstance(error, JobCancelledError) else outcome,
            elapsed,
        )
        self._notifyListeners()

    def _notifyListeners(self) -> None:
        for listener in self._listeners:
            listener(self)

    def _onSceneClosing(self, scene: Any, event: str) -> None:
        self.cancel(_("Cancelled, because the scene was closed."))

    def _onNodeRemoved(self, scene: Any, event: str) -> None:
        for node in self._inputs:
            if not scene.IsNodePresent(node):
                self.cancel(_("Cancelled, because {name} was deleted.").format(name=node.GetName()))
