"""The conversion of flat indices, against boolean indexing."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from boneatlas.core.indexing import compute_voxel_positions, unravel_indices
from support.volumes import create_noise, generate_grids, seeds


@given(generate_grids(min_length=1), seeds, st.sampled_from([-1, 50, 101]))
def test_unravel_indices_and_compute_voxel_positions_equal_boolean_indexing(grid, seed, threshold):
    mask = create_noise(grid, seed).array > threshold
    np.testing.assert_array_equal(unravel_indices(np.flatnonzero(mask), grid.shape), np.argwhere(mask))
    np.testing.assert_allclose(compute_voxel_positions(grid, np.flatnonzero(mask)), grid.points()[mask])
