import numpy as np
import pytest
from hypothesis import given
from scipy import ndimage
from scipy.spatial.transform import Rotation

from boneatlas.core.affine import create_affine_matrix, transform_points
from boneatlas.core.grid import Grid
from boneatlas.core.resampling import resample
from boneatlas.core.volume import LabelMap, Volume
from boneatlas.registration.transforms.affine import AffineTransform
from boneatlas.registration.transforms.deformation import Deformation, create_control_grid
from boneatlas.registration.transforms.free_form import FreeFormTransform
from boneatlas.registration.transforms.inversion import invert_transform
from support.volumes import create_noise, generate_grids, seeds

GRID = Grid.axial((30, 40, 36), (2.0, 1.5, 1.25), (100, -50, 900))


def create_smooth_field(shape, amplitude_mm, random):
    field = ndimage.gaussian_filter(random.normal(0, 1, (*shape, 3)), (2, 2, 2, 0))
    return (field * amplitude_mm / np.abs(field).max()).astype(np.float32)


def create_random_deformation(grid, amplitude_mm, seed):
    control_grid = create_control_grid(grid)
    displacements = create_smooth_field(control_grid.shape, amplitude_mm, np.random.default_rng(seed))
    return Deformation(control_grid, control_grid.points().astype(np.float32) + displacements)


@given(generate_grids())
def test_create_control_grid_encloses_every_voxel(grid):
    control_grid = create_control_grid(grid)
    corners = control_grid.to_index(grid.corners)
    assert (corners >= 0).all()
    assert (corners <= np.array(control_grid.shape) - 1).all()


@given(generate_grids(min_length=4), seeds)
def test_warp_volume_matches_resample_for_a_translation(grid, seed):
    shift = create_affine_matrix(np.eye(3), np.random.default_rng(seed).uniform(-2, 2, 3))
    image, control_grid = create_noise(grid, seed), create_control_grid(grid)
    deformation = Deformation(control_grid, transform_points(shift, control_grid.points()).astype(np.float32))
    expected = resample(image, grid.moved(shift), fill=None).array
    np.testing.assert_allclose(deformation.warp_volume(image, grid, fill=None).array, expected, atol=0.2)


@given(seeds)
def test_warp_volume_matches_scipy_for_labels_and_masks(seed):
    random, deformation = np.random.default_rng(seed), create_random_deformation(GRID, 8, seed)
    field = ndimage.gaussian_filter(random.normal(0, 1, GRID.shape), 4)
    labels = LabelMap(np.digitize(field, np.quantile(field, (0.9, 0.97))).astype(np.uint8), GRID)
    for volume in (labels, Volume(labels.array == 0, GRID), labels.cropped(np.s_[5:20, 3:, :17])):
        indices = volume.grid.to_index(deformation.transform_points(GRID.points().reshape(-1, 3)))
        expected = ndimage.map_coordinates(volume.array, indices.T, order=0, mode="grid-constant")
        assert np.mean(deformation.warp_volume(volume, GRID).array.ravel() != expected) < 2e-4


def test_warp_volume_rejects_a_grid_with_other_axes():
    rotated_grid = GRID.moved(create_affine_matrix(Rotation.from_euler("z", 0.3).as_matrix(), np.zeros(3)))
    with pytest.raises(ValueError, match="axes"):
        create_random_deformation(GRID, 1, 0).warp_volume(create_noise(GRID), rotated_grid)


@given(generate_grids(), seeds)
def test_compute_jacobians_returns_the_determinant_of_an_affine_map(grid, seed):
    linear, control_grid = (
        np.eye(3) + np.random.default_rng(seed).uniform(-0.3, 0.3, (3, 3)),
        create_control_grid(grid),
    )
    points = ((control_grid.points() - control_grid.centre) @ linear.T).astype(np.float32)
    np.testing.assert_allclose(
        Deformation(control_grid, points).compute_jacobians(), np.linalg.det(linear), rtol=1e-3
    )


@given(seeds)
def test_remove_folding_changes_only_the_region_of_the_fold(seed):
    grid = Grid.axial((60, 60, 60), (2, 2, 2))
    original = create_random_deformation(grid, 2, seed)
    points = original.moving_positions.copy()
    points[5:7, 5:7, 5:7] += np.float32(9)
    assert Deformation(original.control_grid, points).compute_jacobians().min() < 0
    corrected = Deformation(original.control_grid, points).remove_folding()
    assert corrected.compute_jacobians().min() > 0
    np.testing.assert_array_equal(corrected.moving_positions[20:], points[20:])


@given(seeds)
def test_invert_transform_composes_to_the_identity(seed):
    random, control_grid = np.random.default_rng(seed), GRID.with_spacing(8)
    linear = Rotation.from_rotvec(random.uniform(-0.4, 0.4, 3)).as_matrix() * random.uniform(0.8, 1.2)
    affine = create_affine_matrix(linear, GRID.centre - linear @ GRID.centre)
    atlas_to_target = FreeFormTransform(
        AffineTransform(affine), control_grid, create_smooth_field(control_grid.shape, 5, random)
    )
    points = GRID.points()[::3, ::3, ::3].reshape(-1, 3)
    assert (
        np.linalg.norm(
            atlas_to_target.transform_points(invert_transform(atlas_to_target, GRID).transform_points(points))
            - points,
            axis=1,
        ).max()
        < 0.5
    )
