"""Majority voting."""

from boneatlas.common.progress import Progress
from boneatlas.fusion.problem import BinaryFusionProblem, BinaryFusionResult
from boneatlas.fusion.solver import BinaryFusionSolver


class MajorityVote(BinaryFusionSolver):
    """A voxel is foreground if more than half of the atlases whose field of view contains it say so."""

    def solve(self, problem: BinaryFusionProblem, progress: Progress) -> BinaryFusionResult:
        return BinaryFusionResult(2 * problem.vote_fraction - 1, problem.vote_fraction)
