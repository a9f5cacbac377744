"""The geometry of grids, against SimpleITK."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from boneatlas.core.affine import create_affine_matrix
from boneatlas.core.grid import Grid
from boneatlas.core.itk import convert_to_itk
from boneatlas.core.resampling import reorient_to_canonical, resample
from support.volumes import (
    OBLIQUE,
    assert_volumes_equal,
    convert_from_itk,
    create_noise,
    generate_grids,
    generate_triples,
)


@given(generate_grids())
def test_to_world_matches_itk(grid):
    image, last = convert_to_itk(create_noise(grid)), np.subtract(grid.shape, 1)
    np.testing.assert_allclose(image.TransformIndexToPhysicalPoint(last[::-1].tolist()), grid.to_world(last))
    np.testing.assert_allclose(grid.to_index(grid.points()[-1, -1, -1]), last, atol=1e-9)
    assert_volumes_equal(convert_from_itk(image), create_noise(grid))


@given(generate_grids())
def test_cropped_and_reorient_to_canonical_preserve_world_positions(grid):
    volume = create_noise(grid)
    for view in (reorient_to_canonical(volume), volume.cropped(np.s_[1:, :-1, -2:])):
        indices = np.rint(grid.to_index(view.grid.points())).astype(int)
        np.testing.assert_array_equal(view.array, volume.array[tuple(np.moveaxis(indices, -1, 0))])
    assert_volumes_equal(resample(reorient_to_canonical(volume), grid), volume)


@given(generate_grids(), st.permutations(range(3)), generate_triples(st.booleans()))
def test_upright_is_invariant_to_axis_order_and_flips(grid, order, flips):
    steps = np.diag(np.where(flips, -1, 1))[:, order]
    start = np.where(flips, np.subtract(grid.shape, 1), 0)
    shuffled = Grid(np.take(grid.shape, order), grid.index_to_world @ create_affine_matrix(steps, start))
    assert shuffled.upright().matches(grid.upright())


@given(generate_grids(), st.floats(0.4, 6))
def test_with_spacing_preserves_centre_and_extent(grid, spacing):
    resampled_grid = grid.with_spacing(spacing)
    np.testing.assert_allclose(resampled_grid.centre, grid.centre)
    np.testing.assert_allclose(resampled_grid.spacing, spacing)
    error = np.abs(resampled_grid.spacing * resampled_grid.shape - grid.spacing * grid.shape)
    assert ((error <= 0.502 * spacing) | np.equal(resampled_grid.shape, 1)).all()


def test_matches_tolerates_rounding_but_not_translation():
    assert OBLIQUE.matches(Grid(OBLIQUE.shape, OBLIQUE.index_to_world.round(4)))
    assert not OBLIQUE.matches(OBLIQUE.moved(create_affine_matrix(np.eye(3), np.full(3, 0.1))))
