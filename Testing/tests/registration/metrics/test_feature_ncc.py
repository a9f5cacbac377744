import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from boneatlas.registration.features import CHANNEL_GAINS
from boneatlas.registration.metrics.base import GRADIENT_TERMS, HESSIAN_TERMS
from boneatlas.registration.metrics.feature_ncc import FeatureNccMetric
from boneatlas.registration.metrics.scoring import OverlapConfig, PoseScorer
from support.volumes import seeds

shapes = st.tuples(*[st.integers(1, 9)] * 3)


def create_metric_inputs(seed, shape, sample_count):
    """Return a target, sample indices for two poses, the samples' features, and which samples are inside."""
    random, lengths = np.random.default_rng(seed), np.array(shape)[:, None]
    indices = random.uniform(-0.7, lengths - 0.3, (2, 3, sample_count)).astype(np.float32)
    inside_masks = ((indices >= -0.5) & (indices < lengths - 0.5)).all(axis=1)
    target, sample_features = (
        (random.uniform(-1, 1, (*size, 3)) * CHANNEL_GAINS).astype(np.float32)
        for size in (shape, (sample_count,))
    )
    return target, indices, sample_features, inside_masks


def interpolate_with_scipy(target, indices):
    channels = np.moveaxis(target.astype(float), -1, 0)
    return np.array([ndimage.map_coordinates(c, indices, order=1, mode="nearest") for c in channels]).T


@given(seeds, shapes, st.integers(40, 200), st.sampled_from([30, np.inf]))
def test_score_indices_weights_the_correlation_by_the_overlap(seed, shape, sample_count, full_overlap_count):
    target, indices, sample_features, inside_masks = create_metric_inputs(seed, shape, sample_count)
    scorer = PoseScorer(FeatureNccMetric(), OverlapConfig())
    scores = scorer.score_indices(target, indices, sample_features, full_overlap_count)
    for score, pose_indices, inside in zip(scores, indices, inside_masks, strict=True):
        target_features = interpolate_with_scipy(target, pose_indices)
        first, second = (
            array[inside] - array[inside].mean(0) for array in (sample_features, target_features)
        )
        correlation = (first * second).sum() / max(np.linalg.norm(first) * np.linalg.norm(second), 1e-3)
        overlap_fraction = min(inside.sum() / min(sample_count, full_overlap_count), 1)
        assert score == pytest.approx(correlation * overlap_fraction**0.4, abs=2e-3)


@given(seeds, shapes, st.integers(1, 200))
def test_compute_gauss_newton_terms_matches_finite_differences(seed, shape, sample_count):
    target, indices, sample_features, inside_masks = create_metric_inputs(seed, shape, sample_count)
    all_terms = FeatureNccMetric().compute_gauss_newton_terms(target, indices, sample_features)
    for terms, pose_indices, inside in zip(all_terms, indices, inside_masks, strict=True):
        residuals, slopes = interpolate_with_scipy(target, pose_indices) - sample_features, []
        for axis, length in enumerate(shape):
            lower = pose_indices.astype(float)
            lower[axis] = np.floor(pose_indices[axis]).clip(0, max(length - 2, 0))
            upper = lower + np.eye(3)[:, [axis]]
            slopes.append(interpolate_with_scipy(target, upper) - interpolate_with_scipy(target, lower))
        weights = inside * 0.5 / (0.5 + (residuals**2).sum(1))
        expected_hessians = np.einsum("inc,jnc,n->ijn", slopes, slopes, weights)
        np.testing.assert_allclose(terms[HESSIAN_TERMS], expected_hessians, atol=1e-4)
        expected_gradients = np.einsum("inc,nc,n->in", slopes, residuals, weights)
        np.testing.assert_allclose(terms[GRADIENT_TERMS], expected_gradients, atol=1e-4)
