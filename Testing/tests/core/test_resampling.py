"""Resampling, against SimpleITK."""

import numpy as np
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st

from boneatlas.core.affine import create_affine_matrix
from boneatlas.core.grid import Grid
from boneatlas.core.itk import convert_to_itk
from boneatlas.core.resampling import resample, resample_antialiased, sample_volume
from boneatlas.core.volume import LabelMap, Volume
from support.volumes import (
    create_noise,
    draw_points,
    generate_grids,
    sample_with_scipy,
    seeds,
)


@given(generate_grids(min_length=1), generate_grids(), st.booleans())
def test_resample_matches_itk(source, target, is_labels):
    target = target.moved(create_affine_matrix(np.eye(3), source.centre - target.centre + [0.11, 0.23, 0.37]))
    volume = (
        LabelMap(create_noise(source).array.astype(np.uint8), source) if is_labels else create_noise(source)
    )
    interpolator = sitk.sitkNearestNeighbor if is_labels else sitk.sitkLinear
    expected = sitk.Resample(
        convert_to_itk(volume), convert_to_itk(create_noise(target)), sitk.Transform(), interpolator, 200
    )
    result = resample(volume, target, fill=200)
    assert (type(result), result.array.dtype) == (type(volume), volume.array.dtype)
    np.testing.assert_allclose(result.array, sitk.GetArrayFromImage(expected), atol=1e-3)


def test_resample_antialiased_suppresses_aliasing():
    grid = Grid.axial((4, 4, 60), (1, 1, 1))
    stripes = Volume((np.indices(grid.shape)[2] % 2).astype(np.float32), grid)
    coarse = grid.with_spacing(np.array([1, 1, 3]))
    assert np.ptp(resample(stripes, coarse).array) == 1
    assert np.ptp(resample_antialiased(stripes, coarse).array[..., 1:-1]) < 0.02


@given(generate_grids(min_length=1), seeds, st.booleans())
def test_sample_volume_matches_scipy(grid, seed, nearest):
    volume = Volume(create_noise(grid).array.astype(np.uint8 if nearest else np.float32), grid)
    points = draw_points(grid, seed, margin_voxels=2)
    expected = sample_with_scipy(volume, points, order=int(not nearest))
    np.testing.assert_allclose(
        sample_volume(volume, points, nearest=nearest), expected, atol=1e-4, strict=True
    )
