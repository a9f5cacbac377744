"""Shape-based averaging with SIMPLE atlas selection (Arabi and Zaidi, Algorithm II).

SIMPLE is the selective and iterative method for performance level estimation.
"""

import logging
from dataclasses import dataclass

import numpy as np

from boneatlas.common.progress import Progress, scale_progress, track_progress
from boneatlas.core.arrays import FloatArray, Mask
from boneatlas.core.run_length import sum_values_in_masks, sum_weighted_masks
from boneatlas.fusion.methods.sba import average_distance_maps
from boneatlas.fusion.problem import PROGRESS_STAGE, TIE_TOLERANCE, BinaryFusionProblem, BinaryFusionResult
from boneatlas.fusion.solver import BinaryFusionSolver
from boneatlas.fusion.sparse.atlas_arrays import PerAtlasArrays

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class GlobalSimpleConfig:
    """The tuning parameters of `GlobalSimple`.

    Attributes:
        default_iterations: The number of iterations, unless the settings give one.
        warmup_iterations: The number of initial iterations in which no atlas is rejected.
        threshold_factor_range: How many standard deviations below the mean sensitivity an atlas is
            rejected: the first value when all atlases are selected, the second when at most half are.
        min_selected_count: The number of atlases that always stay selected.
        rejected_weight: The weight of a rejected atlas. It is positive, so that the atlas still decides
            the voxels that are outside the field of view of every selected atlas.
    """

    default_iterations: int = 12
    warmup_iterations: int = 3
    threshold_factor_range: tuple[float, float] = (0.5, 1.8)
    min_selected_count: int = 2
    rejected_weight: float = 1e-12


class GlobalSimple(BinaryFusionSolver):
    """Weights each atlas by its sensitivity for the current estimate, and rejects the least sensitive."""

    config: GlobalSimpleConfig = GlobalSimpleConfig()

    def solve(self, problem: BinaryFusionProblem, progress: Progress) -> BinaryFusionResult:
        config, atlas_count = self.config, len(problem.atlases)
        distances = PerAtlasArrays(problem.compute_signed_distances(scale_progress(progress, 0, 0.7)))
        iterations = self.settings.iterations or config.default_iterations
        weights, is_selected = np.ones(atlas_count), np.ones(atlas_count, bool)
        threshold_factor = config.threshold_factor_range[0]
        for iteration in track_progress(
            range(iterations), iterations, PROGRESS_STAGE, scale_progress(progress, 0.7, 1)
        ):
            sensitivity = _compute_sensitivities(problem, self._estimate_truth(problem, distances, weights))
            selection_step = iteration - config.warmup_iterations
            if selection_step >= 0:
                if selection_step % 2 == 0:
                    rejected_count = atlas_count - is_selected.sum()
                    threshold_factor = float(
                        np.interp(rejected_count, (0, atlas_count / 2), config.threshold_factor_range)
                    )
                is_selected = self._select_atlases(sensitivity, is_selected, threshold_factor)
            weights = np.maximum(sensitivity * is_selected, config.rejected_weight)
        logger.debug("SIMPLE selected %d of %d atlases.", is_selected.sum(), atlas_count)
        indexed_distances = ((index, distances[index]) for index in range(atlas_count))
        return average_distance_maps(problem, indexed_distances, lambda index: float(weights[index]))

    def _select_atlases(self, sensitivity: FloatArray, is_selected: Mask, threshold_factor: float) -> Mask:
        threshold = sensitivity[is_selected].mean() - threshold_factor * sensitivity[is_selected].std()
        remaining = is_selected & (sensitivity > threshold - TIE_TOLERANCE)
        return remaining if remaining.sum() >= self.config.min_selected_count else is_selected

    def _estimate_truth(
        self, problem: BinaryFusionProblem, distances: PerAtlasArrays, weights: FloatArray
    ) -> Mask:
        """Return the domain voxels at which the weighted mean distance is positive."""
        min_weight = self.config.rejected_weight
        # A rejected atlas is skipped wherever its weight is negligible at every voxel.
        is_summed = (weights > min_weight) | any(problem.abstentions) | (weights.max() == min_weight)
        signed_sum, weighted = np.zeros((2, problem.size), np.float32)
        for index in np.flatnonzero(is_summed).tolist():
            signed_sum += np.multiply(distances[index], np.float32(weights[index]), out=weighted)
        weight_sum: FloatArray | np.floating = weights.sum()
        if any(problem.abstentions):
            abstaining_weight = sum_weighted_masks(problem.abstentions, weights, problem.size)
            weight_sum = np.maximum(weight_sum - abstaining_weight, min_weight)
        estimate = signed_sum > np.float32(TIE_TOLERANCE) * weight_sum.astype(np.float32)
        # One misregistered atlas can make the average empty. All sensitivities would then be 0 / 0, and
        # that atlas could never be rejected, so the majority vote replaces an empty estimate.
        return estimate if estimate.any() else problem.vote_fraction > 0.5


def _compute_sensitivities(problem: BinaryFusionProblem, estimate: Mask) -> FloatArray:
    """Return each atlas's sensitivity for the part of `estimate` that is in its field of view."""
    sums = sum_values_in_masks(estimate, problem.votes + problem.abstentions)
    true_positives, positives_outside_fov = sums.reshape(2, -1)
    positives = np.count_nonzero(estimate) - positives_outside_fov
    return np.divide(true_positives, positives, out=np.zeros_like(true_positives), where=positives > 0)
