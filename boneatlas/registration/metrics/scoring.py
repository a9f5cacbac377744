"""The score of a pose: a metric's similarity, weighted by the overlap of the atlas and the target."""

from dataclasses import dataclass

import numpy as np

from boneatlas.core.arrays import FloatArray, Points
from boneatlas.core.grid import Grid
from boneatlas.registration.features import Features
from boneatlas.registration.metrics.base import FeatureMetric


@dataclass(frozen=True)
class OverlapConfig:
    """The penalty for samples outside the target, without which a small overlap could match by chance.

    Attributes:
        exponent: The power of the overlap fraction by which the similarity is multiplied.
        bone_fraction: The fraction of a target's volume that bone and its surroundings are expected to fill.
        min_capacity_mm3: The lower bound of that expected volume.
    """

    exponent: float = 0.4
    bone_fraction: float = 0.04
    min_capacity_mm3: float = 300_000

    def compute_capacity_mm3(self, target: Grid) -> float:
        """Return the sampled volume that counts as full overlap. A small target cannot hold a whole atlas."""
        return max(self.bone_fraction * target.volume_mm3, self.min_capacity_mm3)


@dataclass(frozen=True)
class PoseScorer:
    """Scores poses with `metric`, and penalises those that leave samples outside the target."""

    metric: FeatureMetric
    overlap: OverlapConfig

    def score_indices(
        self,
        target: FloatArray,
        indices: FloatArray,
        sample_features: FloatArray,
        full_overlap_count: float = np.inf,
    ) -> FloatArray:
        """Return a score for each pose. The arrays are those that `FeatureMetric` describes.

        There is no penalty if all the samples, or `full_overlap_count` of them, are inside the target.
        """
        indices = np.ascontiguousarray(indices, np.float32)
        similarities, inside_counts = self.metric.compute_similarity(target, indices, sample_features)
        overlap_fractions = np.minimum(inside_counts / min(len(sample_features), full_overlap_count), 1)
        return similarities * overlap_fractions**self.overlap.exponent

    def score_points(
        self,
        target: Features,
        target_points: Points,
        sample_features: FloatArray,
        full_overlap_count: float = np.inf,
    ) -> float:
        """Return the score of the one pose that maps the samples to `target_points`."""
        indices = target.grid.to_index(target_points).T[None]
        return float(self.score_indices(target.array, indices, sample_features, full_overlap_count)[0])
