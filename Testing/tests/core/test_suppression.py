import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from boneatlas.core.suppression import extract_volume_peaks, suppress_non_maxima
from support.literal_search import compute_chebyshev_distance, suppress_literally
from support.volumes import seeds


@settings(max_examples=100)
@given(seeds, st.integers(0, 40), st.integers(0, 4), st.integers(0, 12))
def test_suppress_non_maxima_matches_the_literal_version(seed, item_count, min_distance, max_count):
    # Small integers give equal scores, equal positions, and distances of exactly `min_distance`.
    random = np.random.default_rng(seed)
    points, scores = random.integers(0, 5, (item_count, 3)) * 1.0, random.integers(-3, 3, item_count) * 1.0
    expected = suppress_literally(points, scores, min_distance, max_count)
    assert suppress_non_maxima(points, scores, min_distance, max_count).tolist() == expected


def test_suppress_non_maxima_uses_the_given_distance():
    def compute_angle_differences(angles, reference):
        return np.abs((angles - reference + 180) % 360 - 180)

    angles, scores = np.array([355.0, 5, 90]), np.array([2.0, 3, 1])
    assert suppress_non_maxima(angles, scores, 20, 3, compute_angle_differences).tolist() == [1, 2]


def test_suppress_non_maxima_ranks_nan_last():
    assert suppress_non_maxima(np.eye(3), np.array([np.nan, -5, 1]), 1, 3).tolist() == [2, 1, 0]


@pytest.mark.parametrize("dtype", [np.int16, np.float32])
@settings(max_examples=60)
@given(seeds, st.tuples(*[st.integers(1, 8)] * 3), st.integers(0, 3), st.integers(0, 12))
def test_extract_volume_peaks_matches_the_literal_version(dtype, seed, shape, radius, max_count):
    scores = np.random.default_rng(seed).integers(-20, 5, shape).astype(dtype)
    voxels = list(np.ndindex(shape))
    expected = suppress_literally(voxels, scores.ravel(), radius, max_count, compute_chebyshev_distance)
    indices, values = extract_volume_peaks(scores.copy(), radius, max_count)
    assert indices.tolist() == expected
    assert values.tolist() == scores.ravel()[expected].tolist()
