"""The scores of all translations of a template at one rotation, and the peaks among them."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from boneatlas.core.affine import transform_points
from boneatlas.core.arrays import Affine, FlatIndices, FloatArray, Points, Voxels
from boneatlas.core.indexing import unravel_indices
from boneatlas.core.suppression import extract_volume_peaks, suppress_non_maxima


class Peaks(NamedTuple):
    """The peaks of a score map, best first: their flat indices in it, world positions and scores."""

    indices: FlatIndices
    positions: Points
    scores: FloatArray


@dataclass(frozen=True, eq=False)
class DenseScoreMap:
    """A score for the template's anchor at every voxel of a volume.

    Attributes:
        scores: The scores, with three axes. Higher is better.
        index_to_world: The matrix from an index of `scores` to the world position of the anchor.
        suppression_radius_voxels: A peak suppresses the voxels up to this far from it along every axis.
    """

    scores: Voxels
    index_to_world: Affine
    suppression_radius_voxels: int

    def extract_peaks(self, max_count: int) -> Peaks:
        """Return up to `max_count` peaks. This overwrites `scores` around them."""
        indices, scores = extract_volume_peaks(self.scores, self.suppression_radius_voxels, max_count)
        voxels = unravel_indices(indices, self.scores.shape)
        return Peaks(indices, transform_points(self.index_to_world, voxels), scores)


@dataclass(frozen=True, eq=False)
class SparseScoreMap:
    """A score for the template's anchor at each of a list of positions.

    Attributes:
        scores: The scores, with shape `(n,)`. Higher is better.
        positions: The world positions of the anchor, with shape `(n, 3)`.
        suppression_radius_mm: A peak suppresses the positions up to this far from it.
        candidates_per_peak: The number of top positions, per requested peak, that enter the suppression.
    """

    scores: FloatArray
    positions: Points
    suppression_radius_mm: float
    candidates_per_peak: int

    def extract_peaks(self, max_count: int) -> Peaks:
        """Return up to `max_count` peaks."""
        top = np.argsort(-self.scores, kind="stable")[: self.candidates_per_peak * max_count]
        selected = suppress_non_maxima(
            self.positions[top], self.scores[top], self.suppression_radius_mm, max_count
        )
        indices = top[selected]
        return Peaks(indices, self.positions[indices], self.scores[indices])


type ScoreMap = DenseScoreMap | SparseScoreMap
