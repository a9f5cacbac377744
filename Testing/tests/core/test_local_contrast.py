"""Local statistics, against scipy."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from boneatlas.core.local_contrast import compute_local_statistics
from support.volumes import create_noise, generate_grids, generate_triples


@given(generate_grids(min_length=1), generate_triples(st.floats(0, 4)))
def test_compute_local_statistics_matches_scipy(grid, sigmas):
    array = create_noise(grid).array
    mean = ndimage.gaussian_filter(array, sigmas, mode="nearest", truncate=3)
    variance = ndimage.gaussian_filter((array - mean) ** 2, sigmas, mode="nearest", truncate=3)
    expected = (mean, array - mean, variance)
    np.testing.assert_allclose(compute_local_statistics(array, sigmas), expected, rtol=1e-4, atol=1e-3)


@given(generate_grids(), st.floats(0.5, 20), st.floats(-500, 500))
def test_compute_local_statistics_gives_contrast_invariant_to_gain_and_offset(grid, gain, offset):
    array = create_noise(grid).array
    original, changed = (compute_local_statistics(values, 2) for values in (array, gain * array + offset))
    np.testing.assert_allclose(
        changed.residual / np.sqrt(changed.variance),
        original.residual / np.sqrt(original.variance),
        atol=1e-3,
    )
