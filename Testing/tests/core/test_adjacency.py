"""The search for adjacent voxels, against scipy."""

import numpy as np
from hypothesis import given
from scipy import ndimage

from boneatlas.core.adjacency import find_adjacent_voxels
from support.volumes import generate_mask_pairs


@given(generate_mask_pairs())
def test_find_adjacent_voxels_equals_dilation(example):
    _, mask, neighbours = example
    foreground = mask & ~neighbours
    expected = foreground & ndimage.binary_dilation(neighbours)
    np.testing.assert_array_equal(find_adjacent_voxels(2 * foreground, neighbours), expected)
