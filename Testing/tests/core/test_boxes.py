"""Bounding boxes and grids around points."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from boneatlas.core.boxes import compute_bounds, create_bounding_grid, find_enclosing_box, fit_grid_to_points
from support.volumes import draw_points, generate_grids, generate_triples, seeds


@given(generate_grids(), seeds)
def test_compute_bounds_equals_minimum_and_maximum(grid, seed):
    points = draw_points(grid, seed)
    np.testing.assert_array_equal(compute_bounds(points), (points.min(axis=0), points.max(axis=0)))


@given(generate_grids(), seeds, st.integers(1, 4), st.integers(0, 2))
def test_find_enclosing_box_selects_voxels_next_to_the_points(grid, seed, point_count, margin):
    points = draw_points(grid, seed, margin_voxels=1)[:point_count]
    box = find_enclosing_box(points, grid, margin)
    for part, indices, length in zip(box, grid.to_index(points).T, grid.shape, strict=True):
        expected = [n for n in range(length) if indices.min() - 1 - margin < n < indices.max() + 1 + margin]
        assert list(range(part.start, part.stop)) == expected


@given(generate_grids(min_length=1), generate_triples(st.sampled_from([-50, 50])))
def test_find_enclosing_box_returns_nearest_corner_for_distant_point(grid, index):
    corner = np.where(index < 0, 0, np.subtract(grid.shape, 1))
    assert find_enclosing_box(grid.to_world([index]), grid) == tuple(map(slice, corner, corner + 1))


@given(generate_grids(), seeds)
def test_fit_grid_to_points_returns_smallest_aligned_grid(grid, seed):
    points = draw_points(grid, seed, margin_voxels=5)[:3]
    fitted = fit_grid_to_points(grid, points)
    assert fitted.contains(points).all()
    indices = grid.to_index(fitted.corners)
    np.testing.assert_allclose(indices, np.rint(indices), atol=1e-6)
    np.testing.assert_allclose(fitted.spacing, grid.spacing)
    np.testing.assert_array_equal(np.ptp(np.rint(fitted.to_index(points)), axis=0) + 1, fitted.shape)


@given(generate_grids(), seeds, st.floats(0.5, 4), st.integers(10, 5000), st.floats(0, 10), st.booleans())
def test_create_bounding_grid_encloses_points_with_margin(grid, seed, spacing, max_count, margin, centred):
    points = draw_points(grid, seed)
    result = create_bounding_grid(points, spacing, max_count, margin_mm=margin, centred=centred)
    box_volume = np.prod(np.ptp(points, axis=0) + 2 * margin)
    np.testing.assert_allclose(result.spacing, max(spacing, np.cbrt(box_volume / max_count)))
    lower_excess = (points.min(axis=0) - margin - result.corners.min(axis=0)) / result.spacing
    upper_excess = (result.corners.max(axis=0) - points.max(axis=0) - margin) / result.spacing
    np.testing.assert_allclose(lower_excess, upper_excess if centred else 0, atol=1e-6)
    assert ((upper_excess > 0.5 * centred - 1e-6) & (upper_excess < 1 + 1e-6)).all()
