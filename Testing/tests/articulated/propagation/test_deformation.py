import numpy as np
import pytest
from hypothesis import given, settings

from boneatlas.articulated.propagation.deformation import (
    SkeletonDeformationConfig,
    compute_skeleton_deformation,
)
from boneatlas.articulated.propagation.personalization import split_into_rigid_parts
from boneatlas.core.affine import transform_points
from boneatlas.core.poses import create_rotation, create_translation
from boneatlas.core.volume import Volume
from support.block_bones import BLOCK_GRID, create_block_labels
from support.volumes import sample_with_scipy, seeds


def create_posed_blocks(rotation_vectors):
    """Return the masks of two blocks, a pose for each, and an oblique MR grid around them."""
    parts = split_into_rigid_parts(create_block_labels([(1, 6, 21), (2, 27, 44)], {1: "a", 2: "b"}))
    poses = create_translation(np.array([300.0, -200, 50])) @ create_rotation(
        rotation_vectors, BLOCK_GRID.centre
    )
    mr_grid = BLOCK_GRID.moved(poses[0] @ create_rotation(np.array([0.2, -0.3, 0.1]), BLOCK_GRID.centre))
    return [part.core_mask for part in parts], poses, mr_grid


@settings(max_examples=8)
@given(seeds)
def test_compute_skeleton_deformation_is_rigid_in_bones_and_does_not_fold(seed):
    masks, poses, mr_grid = create_posed_blocks(np.random.default_rng(seed).uniform(-0.1, 0.1, (2, 3)))
    deformation = compute_skeleton_deformation(masks, poses, mr_grid, SkeletonDeformationConfig())
    assert deformation.compute_jacobians().min() > 0
    for mask, pose in zip(masks, poses, strict=True):
        ct_points = mask.grid.to_world(np.argwhere(mask.array))
        indices = mr_grid.to_index(transform_points(pose, ct_points))
        ct_points = ct_points[((indices > 0) & (indices < np.array(mr_grid.shape) - 1)).all(axis=1)]
        assert len(ct_points) > 1000
        for axis in range(3):
            component = Volume(deformation.moving_positions[..., axis], deformation.control_grid)
            mapped = sample_with_scipy(component, transform_points(pose, ct_points))
            assert mapped == pytest.approx(ct_points[:, axis], abs=0.05)


def test_compute_skeleton_deformation_does_not_fold_between_overlapping_bones():
    masks, poses, mr_grid = create_posed_blocks(np.array([[0.0, 0, 0], [0.5, 0, 0]]))
    poses[1, 2, 3] -= 14
    deformation = compute_skeleton_deformation(masks, poses, mr_grid, SkeletonDeformationConfig())
    assert deformation.compute_jacobians().min() > 0
