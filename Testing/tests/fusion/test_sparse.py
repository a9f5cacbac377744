"""The sparse distance transform and box filter, against their dense equivalents."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from boneatlas.core.run_length import (
    encode_mask,
)
from boneatlas.fusion.sparse.box_filter import SparseBoxFilter
from boneatlas.fusion.sparse.distance import SparseDistanceTransform
from support.literal_fusion import compute_window_sum
from support.volumes import generate_mask_pairs


@given(generate_mask_pairs())
def test_sparse_distance_transform_equals_scipy(example):
    grid, foreground, domain = example
    signs = np.where(foreground, 1, -1).astype(np.int8)[domain]
    transform = SparseDistanceTransform(encode_mask(domain), grid)
    distances = transform.compute_distances(signs, encode_mask(foreground), encode_mask(~foreground))
    inside, outside = (
        ndimage.distance_transform_edt(mask, sampling=grid.spacing) for mask in (foreground, ~foreground)
    )
    np.testing.assert_allclose(distances, (inside - outside)[domain], rtol=1e-5)


@given(generate_mask_pairs(), st.floats(0.1, 40))
def test_sparse_box_filter_equals_dense_window_sum(example, window_mm):
    grid, domain, mask = example
    values = np.random.default_rng(0).random(grid.shape, np.float32)
    box_filter = SparseBoxFilter(encode_mask(domain), grid, window_mm)
    sums = box_filter.sum_values(box_filter.create_spans(encode_mask(domain & mask)), values[domain])
    expected = compute_window_sum(values * (domain & mask), window_mm, grid.spacing)[domain]
    np.testing.assert_allclose(sums, expected, rtol=1e-5, atol=1e-8)
    counts = box_filter.count_voxels(box_filter.create_spans(encode_mask(mask)))
    np.testing.assert_array_equal(counts, compute_window_sum(mask, window_mm, grid.spacing)[domain])
