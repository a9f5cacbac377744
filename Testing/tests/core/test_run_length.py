"""Run-length encoded masks, against their dense equivalents."""

import numpy as np
from hypothesis import given

from boneatlas.core.boxes import find_bounding_box
from boneatlas.core.run_length import (
    CHUNK_VOXELS,
    EMPTY_MASK,
    count_masks,
    encode_labels,
    encode_mask,
    sum_values_in_masks,
    sum_weighted_masks,
    unite_masks,
)
from support.volumes import generate_mask_pairs


@given(generate_mask_pairs())
def test_run_length_mask_operations_equal_dense_operations(example):
    grid, a, b = example
    first, second = encode_mask(a), encode_mask(b)
    np.testing.assert_array_equal(first.to_indices(), np.flatnonzero(a))
    np.testing.assert_array_equal(unite_masks([first, EMPTY_MASK, second]).to_dense(a.size), (a | b).ravel())
    np.testing.assert_array_equal(first.invert(a.size).to_indices(), np.flatnonzero(~a))
    np.testing.assert_array_equal(first.restrict_to(second).to_indices(), np.flatnonzero(a[b]))
    np.testing.assert_array_equal(count_masks([first, second], a.size), (1 * a + b).ravel())
    assert first.find_bounding_box(grid) == find_bounding_box(a)
    masks = [first.restrict_to(second), first.invert(a.size).restrict_to(second)]
    np.testing.assert_allclose(sum_weighted_masks(masks, [2, 5], b.sum()), np.where(a[b], 2, 5))
    values = np.arange(b.sum())
    np.testing.assert_allclose(sum_values_in_masks(values, masks), [values[a[b]].sum(), values[~a[b]].sum()])


def test_encode_labels_handles_chunk_boundaries():
    array = np.random.default_rng(0).integers(0, 3, 2 * CHUNK_VOXELS + 1)
    array[CHUNK_VOXELS - 1 : CHUNK_VOXELS + 2], array[-2:] = (1, 2, 0), (2, 1)
    masks = encode_labels(array)
    assert list(masks) == [1, 2]
    for value, mask in masks.items():
        np.testing.assert_array_equal(mask.to_dense(len(array)), array == value)
