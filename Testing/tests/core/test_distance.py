"""Distance maps and bounding boxes, against scipy."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from boneatlas.core.boxes import find_bounding_box
from boneatlas.core.distance import compute_distance_map
from support.volumes import (
    create_noise,
    generate_grids,
    seeds,
)


@given(generate_grids(), seeds, st.floats(1, 99))
def test_compute_distance_map_and_find_bounding_box_match_scipy(grid, seed, threshold):
    mask = create_noise(grid, seed).array > threshold
    mask[1, 1, 1], mask[0, 0, 0] = True, False
    outside, inside = (ndimage.distance_transform_edt(side, grid.spacing) for side in (~mask, mask))
    np.testing.assert_allclose(compute_distance_map(mask, grid.spacing), outside, rtol=1e-5)
    np.testing.assert_allclose(compute_distance_map(~mask, grid.spacing), inside, rtol=1e-5)
    assert find_bounding_box(mask) == ndimage.find_objects(mask.astype(int))[0]


def test_compute_distance_map_and_find_bounding_box_handle_empty_mask():
    empty = np.zeros((3, 4, 5), bool)
    assert np.isposinf(compute_distance_map(empty, np.ones(3))).all()
    assert find_bounding_box(empty) is None
