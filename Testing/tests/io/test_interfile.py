import numpy as np
import pytest
from hypothesis import given

from boneatlas.io.interfile import create_axis_aligned_grid
from support.volumes import generate_grids


@given(generate_grids())
def test_create_axis_aligned_grid_is_axial_and_covers_the_original(grid):
    aligned = create_axis_aligned_grid(grid)
    assert np.abs(aligned.index_to_world[2::-1, :3]) == pytest.approx(np.diag(aligned.spacing), abs=1e-2)
    corner_offsets = np.abs(aligned.to_index(grid.corners) - aligned.to_index(aligned.centre))
    assert corner_offsets.max(axis=0) == pytest.approx((np.array(aligned.shape) - 1) / 2, abs=0.5)
