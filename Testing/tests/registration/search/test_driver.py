from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from boneatlas.core.affine import create_affine_matrix, transform_points
from boneatlas.core.volume import Volume
from boneatlas.registration.search.driver import SearchTemplate, search_poses
from boneatlas.registration.search.score_maps import DenseScoreMap, SparseScoreMap
from support.literal_search import compute_chebyshev_distance, suppress_literally
from support.volumes import generate_grids, seeds

RADIUS_VOXELS, RADIUS_MM = 1, 3.1


@dataclass
class PeriodicCorrelationScorer:
    """Correlates the template with `image`, which repeats along every axis."""

    image: Volume
    peaks_per_rotation: int | None
    is_sparse: bool

    @property
    def grid(self):
        return self.image.grid

    def score_translations(self, offsets, values):
        for rotated_offsets in offsets:
            shifted_images = [np.roll(self.image.array, -offset, (0, 1, 2)) for offset in rotated_offsets.T]
            scores = np.tensordot(values, shifted_images, 1).astype(np.float32)
            if self.is_sparse:
                positions = self.grid.points().reshape(-1, 3)
                yield SparseScoreMap(scores.ravel(), positions, RADIUS_MM, scores.size)
            else:
                yield DenseScoreMap(scores, self.grid.index_to_world, RADIUS_VOXELS)


def search_literally(scorer, template, rotations, max_count):
    """Build every pose, and score it by transforming the template's points to the image."""
    grid, voxels = scorer.grid, list(np.ndindex(scorer.grid.shape))
    positions, world_to_index = grid.to_world(np.array(voxels)), grid.world_to_index

    def create_candidate(rotation, position):
        pose = create_affine_matrix(rotation, position - rotation @ template.anchor)
        indices = np.rint(transform_points(world_to_index @ pose, template.points)).astype(int) % grid.shape
        return scorer.image.array[tuple(indices.T)] @ template.values, pose

    def select_peaks(candidates, count):
        scores = [score for score, _ in candidates]
        if scorer.is_sparse:
            indices = suppress_literally(positions, scores, RADIUS_MM, count)
        else:
            indices = suppress_literally(voxels, scores, RADIUS_VOXELS, count, compute_chebyshev_distance)
        return [candidates[index] for index in indices]

    table = [[create_candidate(rotation, position) for position in positions] for rotation in rotations]
    if scorer.peaks_per_rotation is None:
        best = [max(column, key=lambda candidate: candidate[0]) for column in zip(*table, strict=True)]
        peaks = select_peaks(best, max_count)
    else:
        peaks = [peak for row in table for peak in select_peaks(row, scorer.peaks_per_rotation)]
    return [pose for _, pose in sorted(peaks, key=lambda peak: -peak[0])[:max_count]]


@pytest.mark.parametrize("is_sparse", [False, True])
@pytest.mark.parametrize("peaks_per_rotation", [None, 3])
@given(seeds, generate_grids(), st.integers(1, 4), st.integers(1, 10))
def test_search_poses_matches_the_literal_search(
    peaks_per_rotation, is_sparse, seed, grid, rotation_count, max_count
):
    # With integer voxels and values, the scores are exact and often equal.
    random = np.random.default_rng(seed)
    image = Volume(random.integers(-5, 6, grid.shape), grid)
    scorer = PeriodicCorrelationScorer(image, peaks_per_rotation, is_sparse)
    template = SearchTemplate(
        random.normal(50, 5, (6, 3)), random.integers(-3, 4, 6), random.normal(50, 5, 3)
    )
    rotations = Rotation.from_rotvec(random.normal(size=(rotation_count, 3))).as_matrix()
    expected = search_literally(scorer, template, rotations, max_count)
    np.testing.assert_allclose(search_poses(scorer, template, rotations, max_count), expected, atol=1e-9)
