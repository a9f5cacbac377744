"""Shape-based averaging weighted by local image similarity, and refined by patch-based voting."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
from scipy import ndimage

from boneatlas.common.progress import Progress, scale_progress, track_progress
from boneatlas.core.arrays import Mask
from boneatlas.core.filters import apply_gaussian
from boneatlas.core.grid import Box
from boneatlas.core.parallel import map_in_threads
from boneatlas.fusion.local_similarity import LocalSimilarity, LocalSimilarityConfig
from boneatlas.fusion.problem import BinaryFusionProblem, BinaryFusionResult, DomainArray
from boneatlas.fusion.solver import BinaryFusionSolver
from boneatlas.fusion.sparse.atlas_arrays import PerAtlasArrays

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class LocalImageConfig:
    """The tuning parameters of `LocalImageWeighting`.

    Attributes:
        default_window_mm: The side length of the correlation's window, unless the settings give one.
        correlation_offset: An atlas's dissimilarity is this value minus its local correlation.
        weight_exponent: An atlas's weight is its dissimilarity to the power of minus this value.
        max_distance_mm: The limit to which signed distances are clipped, so that an atlas that is far off
            counts no more than one that is off by this distance.
        deviation_weight: The fraction of the distances' standard deviation that is added to their mean.
            It compensates for the erosion that averaging causes where the atlases disagree.
        smoothing_sigma_mm: The standard deviation of the Gaussian that smooths the score.
        background_score_mm: The score that smoothing assumes outside the domain, and that of an outlier.
        patch_vote_weight_mm: How far the surface moves where all similar patches agree.
        min_unanimous_count: The number of votes that unanimity needs, if there are that many atlases. An
            atlas that alone covers a voxel may be misregistered.
        outlier_correlation_gap: A connected component is removed if its mean correlation is this much
            below that of all bone.
        background_ct_weight: The factor on the weight of an atlas's CT where that atlas has no bone. At
            full weight, its soft tissue would lower the bone's HU.
        similarity: The parameters of the correlation and the patches.
    """

    default_window_mm: float = 14.0
    correlation_offset: float = 1.05
    weight_exponent: int = 2
    max_distance_mm: float = 5.0
    deviation_weight: float = 0.1
    smoothing_sigma_mm: float = 1.1
    background_score_mm: float = -1.5
    patch_vote_weight_mm: float = 2.0
    min_unanimous_count: int = 2
    outlier_correlation_gap: float = 0.25
    background_ct_weight: float = 1e-3
    similarity: LocalSimilarityConfig = field(default_factory=LocalSimilarityConfig)


class LocalImageWeighting(BinaryFusionSolver):
    """Weights each atlas by the local normalized cross-correlation (LNCC) of its MR with the target.

    `solve` computes the weights and the outline of all bones. `compute_label_score` reuses those weights.
    """

    config: LocalImageConfig = LocalImageConfig()

    def solve(self, problem: BinaryFusionProblem, progress: Progress) -> BinaryFusionResult:
        min_vote_count = min(len(problem.atlases), self.config.min_unanimous_count)
        is_unanimous = (problem.vote_fraction == 1) & (problem.vote_count >= min_vote_count)
        self._union_domain = problem.domain
        self._weights, patch_vote = self._compare_images(
            problem, ~is_unanimous, scale_progress(progress, 0, 0.5)
        )
        return self._compute_outline(problem, patch_vote, is_unanimous, scale_progress(progress, 0.5, 1))

    def compute_label_score(self, problem: BinaryFusionProblem, progress: Progress) -> DomainArray:
        """Return the sum of the weights of the atlases that vote for the bone."""
        union_indices = problem.domain.restrict_to(self._union_domain).to_indices()
        score = np.zeros(problem.size, np.float32)
        for atlas_index, votes in enumerate(problem.votes):
            indices = votes.to_indices()
            score[indices] += self._weights[atlas_index][union_indices[indices]]
        return score

    def _compare_images(
        self, problem: BinaryFusionProblem, is_disputed: Mask, progress: Progress
    ) -> tuple[PerAtlasArrays, DomainArray]:
        """Return each atlas's weights, and the vote of all patches, from -1 (background) to 1 (bone)."""
        assert self.target
        config = self.config
        window_mm = self.settings.window_mm or config.default_window_mm
        similarity = LocalSimilarity(problem, self.target, window_mm, is_disputed, config.similarity)
        patch_sums = np.zeros((2, np.count_nonzero(is_disputed)), np.float32)

        def generate_weights() -> Iterator[DomainArray]:
            comparisons = map_in_threads(
                similarity.compare_atlas, problem.atlases, similarity.bytes_per_atlas
            )
            for correlation, patch_weights in track_progress(
                comparisons, len(problem.atlases), "Comparing images", progress
            ):
                dissimilarity = config.correlation_offset - correlation
                patch_sums[:] += patch_weights / dissimilarity[is_disputed]
                yield dissimilarity**-config.weight_exponent

        weights = PerAtlasArrays(enumerate(generate_weights()))
        weight_sum, bone_weight_sum = patch_sums
        patch_vote = np.ones(problem.size, np.float32)
        patch_vote[is_disputed] = 2 * bone_weight_sum / np.maximum(weight_sum, np.finfo(np.float32).tiny) - 1
        return weights, patch_vote

    def _compute_outline(
        self, problem: BinaryFusionProblem, patch_vote: DomainArray, is_unanimous: Mask, progress: Progress
    ) -> BinaryFusionResult:
        config = self.config
        weight_sum, signed_sum, square_sum, absolute_sum, dissimilarity_sum = np.zeros(
            (5, problem.size), np.float32
        )
        for atlas_index, distance in problem.compute_signed_distances(progress):
            distance = distance.clip(-config.max_distance_mm, config.max_distance_mm)
            weight = self._weights[atlas_index] * (distance != 0)
            weighted = weight * distance
            weight_sum += weight
            signed_sum += weighted
            square_sum += weighted * distance
            absolute_sum += np.abs(weighted)
            # This is the weight times the dissimilarity, which is `weight ** (-1 / weight_exponent)`.
            dissimilarity_sum += weight ** (1 - 1 / config.weight_exponent)
        mean = signed_sum / weight_sum
        deviation = np.sqrt(np.maximum(square_sum / weight_sum - mean * mean, 0))
        box = problem.domain.find_bounding_box(problem.grid)
        smoothed = self._smooth_score(mean + config.deviation_weight * deviation, problem, box)
        score = smoothed + config.patch_vote_weight_mm * patch_vote
        # Smoothing must not remove a thin bone on which all atlases agree.
        score[is_unanimous] = mean[is_unanimous]
        correlation = config.correlation_offset - dissimilarity_sum / weight_sum
        is_outlier = self._find_outlier_components(score > 0, correlation, problem, box)
        score[is_outlier & ~is_unanimous] = config.background_score_mm

        def compute_ct_weight(atlas_index: int) -> DomainArray:
            has_bone = problem.votes[atlas_index].to_dense(problem.size)
            factor = np.where(has_bone, np.float32(1), np.float32(config.background_ct_weight))
            return self._weights[atlas_index] * factor

        # The probability is the mean of those from the distances and from the patches.
        return BinaryFusionResult(score, (2 + signed_sum / absolute_sum + patch_vote) / 4, compute_ct_weight)

    def _smooth_score(self, score: DomainArray, problem: BinaryFusionProblem, box: Box) -> DomainArray:
        """Apply a Gaussian filter to `score`. `box` is the bounding box of the domain."""
        voxels, background_score = problem.domain.to_indices(), self.config.background_score_mm
        box = tuple(slice(max(part.start - 1, 0), part.stop + 1) for part in box)
        dense = np.zeros(problem.grid.shape, np.float32)
        dense.put(voxels, score - background_score)
        dense[box] = apply_gaussian(dense[box], self.config.smoothing_sigma_mm / problem.grid.spacing)
        return dense.take(voxels) + background_score

    def _find_outlier_components(
        self, is_bone: Mask, correlation: DomainArray, problem: BinaryFusionProblem, box: Box
    ) -> Mask:
        """Return the domain voxels of the 26-connected components of bone whose correlation is low."""
        is_outlier = np.zeros_like(is_bone)
        if is_bone.any():
            dense = np.zeros(problem.grid.shape, bool)
            dense.put(problem.domain.to_indices()[is_bone], True)
            components = ndimage.label(dense[box], np.ones((3, 3, 3)))[0][dense[box]] - 1
            component_means = np.bincount(components, correlation[is_bone]) / np.bincount(components)
            is_low = component_means < correlation[is_bone].mean() - self.config.outlier_correlation_gap
            logger.debug("%d of %d connected components are outliers.", is_low.sum(), len(is_low))
            is_outlier[is_bone] = is_low[components]
        return is_outlier
