"""Masks of the field of view, against `Grid.contains`."""

import numpy as np
from hypothesis import given

from boneatlas.core.affine import create_affine_matrix
from boneatlas.core.field_of_view import resample_fov_mask, restrict_to_fov
from boneatlas.core.volume import Volume
from support.volumes import create_noise, generate_grids


@given(generate_grids(min_length=1), generate_grids())
def test_resample_fov_mask_and_restrict_to_fov_select_contained_voxels(source, target):
    target = target.moved(create_affine_matrix(np.eye(3), source.centre - target.centre + [0.11, 0.23, 0.37]))
    expected = source.contains(target.points())
    np.testing.assert_array_equal(resample_fov_mask(source, target).array, expected, strict=True)
    mask = Volume(create_noise(target).array > 50, target)
    np.testing.assert_array_equal(restrict_to_fov(mask, source).array, expected & mask.array, strict=True)


@given(generate_grids(min_length=1))
def test_restrict_to_fov_without_mask_selects_whole_grid(grid):
    mask = restrict_to_fov(None, grid)
    assert mask.grid.matches(grid)
    np.testing.assert_array_equal(mask.array, np.ones(grid.shape, bool), strict=True)
