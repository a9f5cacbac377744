"""Shape-based averaging, SBA (Arabi and Zaidi, Eq. 1 and 2)."""

from collections.abc import Iterable

import numpy as np

from boneatlas.common.progress import Progress
from boneatlas.fusion.problem import (
    BinaryFusionProblem,
    BinaryFusionResult,
    DomainArray,
    WeightFunction,
    get_uniform_weight,
)
from boneatlas.fusion.solver import BinaryFusionSolver


class ShapeBasedAveraging(BinaryFusionSolver):
    """A voxel is foreground if the mean of the atlases' signed distance maps is positive."""

    def solve(self, problem: BinaryFusionProblem, progress: Progress) -> BinaryFusionResult:
        return average_distance_maps(problem, problem.compute_signed_distances(progress), get_uniform_weight)


def average_distance_maps(
    problem: BinaryFusionProblem, distances: Iterable[tuple[int, DomainArray]], get_weight: WeightFunction
) -> BinaryFusionResult:
    """Return the weighted mean of `distances`, which are pairs of an atlas index and a signed distance map.

    The probability is the fraction of the weighted absolute distances that comes from positive distances.
    """
    signed_sum, absolute_sum, weight_sum = np.zeros((3, problem.size), np.float32)
    for atlas_index, distance in distances:
        weight = get_weight(atlas_index)
        weighted = distance * weight
        signed_sum += weighted
        absolute_sum += np.abs(weighted, out=weighted)
        in_fov = distance != 0 if problem.abstentions[atlas_index] else True
        np.add(weight_sum, weight, out=weight_sum, where=in_fov)
    return BinaryFusionResult(signed_sum / weight_sum, (1 + signed_sum / absolute_sum) / 2, get_weight)
