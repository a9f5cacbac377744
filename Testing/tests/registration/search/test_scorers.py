from itertools import permutations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from boneatlas.core.affine import create_affine_matrix, transform_points
from boneatlas.core.grid import Grid
from boneatlas.core.volume import Volume
from boneatlas.registration.features import CHANNEL_GAINS, Features
from boneatlas.registration.search.class_variance import NO_SIGNAL, ClassVarianceConfig, ClassVarianceScorer
from boneatlas.registration.search.driver import SearchTemplate, search_poses
from boneatlas.registration.search.feature_correlation import (
    ROTATION_BATCH_SIZE,
    FeatureCorrelationScorer,
    PeakConfig,
)
from boneatlas.registration.search.ncc import NccScorer
from boneatlas.registration.search.rotations import convert_rotation_vectors
from support.volumes import OBLIQUE, create_noise, generate_grids, seeds

ROTATIONS = convert_rotation_vectors(np.radians([(0, 0, 0), (30, 0, 0), (0, -20, 25)]))


def sample_with_zero_fill(array, voxels):
    is_inside = ((voxels >= 0) & (voxels < array.shape[:3])).all(axis=1)
    values = np.zeros((len(voxels), *array.shape[3:]))
    values[is_inside] = array[tuple(voxels[is_inside].T)]
    return values


@given(seeds, generate_grids())
def test_feature_correlation_scorer_matches_the_literal_correlation(seed, grid):
    random, sample_count = np.random.default_rng(seed), 20
    array = (random.uniform(-1, 1, (*grid.shape, 3)) * CHANNEL_GAINS).astype(np.float32)
    values = random.normal(size=(sample_count, 3)).astype(np.float32)
    offsets = random.integers(-2, 4, (ROTATION_BATCH_SIZE + 2, 3, sample_count))
    template = values - values.mean(axis=0)
    template *= 127 / (np.abs(template) @ CHANNEL_GAINS).max()
    score_maps = FeatureCorrelationScorer(Features(array, grid)).score_translations(offsets, values)
    for rotated_offsets, score_map in zip(offsets, score_maps, strict=True):
        for index in random.integers(0, score_map.scores.shape, (5, 3)):
            anchor = np.rint(grid.to_index(transform_points(score_map.index_to_world, index))).astype(int)
            products = (sample_with_zero_fill(array, anchor + rotated_offsets.T) * template).sum(axis=1)
            # The float32 product of a sample can be truncated to the adjacent integer.
            assert score_map.scores[tuple(index)] == pytest.approx(np.trunc(products).sum(), abs=1)


@given(seeds, generate_grids())
def test_ncc_scorer_matches_the_correlation_coefficient(seed, grid):
    random, image = np.random.default_rng(seed), create_noise(grid, seed)
    anchors, values = random.integers(0, grid.shape, (5, 3)), random.normal(size=40)
    offsets = random.integers(-2, 2, (3, 3, 40))
    offsets[..., 0] = 0  # One sample is always inside the image, so the coefficient is defined.
    score_maps = NccScorer(image, anchors, 1, 1).score_translations(offsets, values)
    for rotated_offsets, score_map in zip(offsets, score_maps, strict=True):
        intensities = [sample_with_zero_fill(image.array, anchor + rotated_offsets.T) for anchor in anchors]
        assert score_map.scores == pytest.approx(np.corrcoef(values, intensities)[0, 1:], abs=5e-3)
        np.testing.assert_array_equal(score_map.positions, grid.to_world(anchors))


def test_search_poses_returns_no_pose_without_anchor_voxels():
    scorer = NccScorer(create_noise(OBLIQUE), np.empty((0, 3), int), 1, 1)
    template = SearchTemplate(np.eye(3), np.arange(3.0), np.zeros(3))
    assert search_poses(scorer, template, ROTATIONS, 4).shape == (0, 4, 4)


@settings(max_examples=10)
@given(seeds, st.sampled_from(list(permutations((60, 75, 100)))), st.permutations((14, 17, 20)))
def test_class_variance_scorer_locates_a_template_in_any_contrast(seed, intensities, shape):
    random, grid = np.random.default_rng(seed), Grid.axial(shape, (4, 4, 4), (30, -70, 500))
    classes = random.integers(0, NO_SIGNAL + 1, shape)
    mr = Volume(np.array([*intensities, 0], np.float32)[classes], grid)
    anchor_voxel = random.integers(4, np.array(shape) - 4)
    voxels = anchor_voxel + random.integers(-4, 5, (200, 3))
    expected = create_affine_matrix(random.choice(ROTATIONS), random.normal(0, 100, 3))
    points = transform_points(np.linalg.inv(expected), grid.to_world(np.array([anchor_voxel, *voxels])))
    template = SearchTemplate(points[1:], classes[tuple(voxels.T)], anchor=points[0])
    [actual] = search_poses(ClassVarianceScorer(mr, 30, ClassVarianceConfig()), template, ROTATIONS, 1)
    np.testing.assert_allclose(actual, expected, atol=1e-6)


def test_feature_correlation_scorer_uses_the_peak_config():
    grid, config = Grid((4, 4, 4), np.eye(4)), PeakConfig(peaks_per_rotation=7, suppression_radius_voxels=3)
    scorer = FeatureCorrelationScorer(Features(np.zeros((*grid.shape, 3), np.float32), grid), config)
    [score_map] = scorer.score_translations(np.zeros((1, 3, 2), int), np.zeros((2, 3), np.float32))
    assert (scorer.peaks_per_rotation, score_map.suppression_radius_voxels) == (7, 3)
