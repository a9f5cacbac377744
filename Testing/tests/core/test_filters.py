"""Separable filters, against scipy."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from boneatlas.core.filters import apply_gaussian, compute_box_sum, compute_window_radius
from support.volumes import (
    create_noise,
    generate_grids,
    generate_triples,
)


@given(generate_grids(min_length=1), generate_triples(st.floats(0, 4)))
def test_apply_gaussian_matches_scipy(grid, sigmas):
    array = create_noise(grid).array
    expected = ndimage.gaussian_filter(array, sigmas, mode="nearest", truncate=3)
    np.testing.assert_allclose(apply_gaussian(array, sigmas), expected, atol=1e-3)


@given(generate_grids(min_length=1), generate_triples(st.integers(0, 10)))
def test_compute_box_sum_matches_scipy(grid, radii):
    array, window_shape = create_noise(grid).array, 2 * radii + 1
    expected = (
        ndimage.uniform_filter(array.astype(float), window_shape, mode="constant") * window_shape.prod()
    )
    np.testing.assert_allclose(compute_box_sum(array, radii), expected, rtol=1e-5, atol=1e-4)


@given(st.floats(0.5, 60), generate_triples(st.floats(0.5, 5)))
def test_compute_window_radius_gives_nearest_odd_size(window_mm, spacing):
    window_shape = 2 * compute_window_radius(window_mm, spacing) + 1
    assert (np.abs(window_shape - window_mm / spacing) <= 1.0001).all()
