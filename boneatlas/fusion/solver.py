"""The interface that a fusion method implements."""

from abc import ABC, abstractmethod

from boneatlas.common.options.fusion import FusionSettings
from boneatlas.common.progress import Progress
from boneatlas.core.volume import Volume
from boneatlas.fusion.problem import BinaryFusionProblem, BinaryFusionResult, DomainArray


class BinaryFusionSolver(ABC):
    """The algorithm of a `FusionMethod`. One instance serves one fusion.

    Attributes:
        config: The method's tuning parameters as a frozen dataclass, or None if it has none.
        settings: The user's settings.
        target: The MR that is segmented. It is never None for a method that `needs_images`.
    """

    config: object = None

    def __init__(self, settings: FusionSettings, target: Volume | None = None) -> None:
        self.settings = settings
        self.target = target

    @abstractmethod
    def solve(self, problem: BinaryFusionProblem, progress: Progress) -> BinaryFusionResult:
        """Solve a binary problem. The first call is for the union of all bones."""

    def compute_label_score(self, problem: BinaryFusionProblem, progress: Progress) -> DomainArray:
        """Return the score with which the bone of `problem` competes against the other bones.

        If there are several bones, this is called for each, after `solve` has been called for their union.
        """
        return self.solve(problem, progress).score
