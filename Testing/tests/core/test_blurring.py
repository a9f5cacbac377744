"""Blurring to a total resolution, measured on the impulse response."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from boneatlas.core.blurring import BOX_SIGMA_VOXELS, TRIANGLE_SIGMA_VOXELS, blur_to_sigma
from boneatlas.core.grid import Grid
from boneatlas.core.volume import Volume
from support.volumes import create_noise, generate_grids, generate_triples


@given(
    generate_triples(st.floats(1, 2)),
    generate_triples(st.floats(2.5, 4)),
    st.sampled_from([(BOX_SIGMA_VOXELS, 1 / 12), (TRIANGLE_SIGMA_VOXELS, 1 / 6), (1.0, 1)]),
)
def test_blur_to_sigma_adds_the_missing_variance(spacing, sigmas_mm, intrinsic):
    intrinsic_sigma, intrinsic_variance = intrinsic
    grid, impulse = Grid.axial((27, 27, 27), spacing), np.pad(np.ones((1, 1, 1), bool), 13)
    response = blur_to_sigma(Volume(impulse, grid), sigmas_mm, intrinsic_sigma).array
    variances = np.tensordot(response, (grid.points() - grid.centre) ** 2, 3)[::-1]
    # Truncating the kernel at three standard deviations removes up to 3 % of its variance.
    np.testing.assert_allclose(variances, sigmas_mm**2 - intrinsic_variance * spacing**2, rtol=0.035)


@given(generate_grids(min_length=1), st.floats(0, 1))
def test_blur_to_sigma_keeps_volume_that_is_already_as_blurred(grid, fraction):
    volume = create_noise(grid)
    result = blur_to_sigma(volume, fraction * grid.spacing, intrinsic_sigma_voxels=1)
    np.testing.assert_array_equal(result.array, volume.array)
