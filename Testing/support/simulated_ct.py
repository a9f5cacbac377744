"""CTs that are simulated from the label map of a spine, with a random rotation at each joint."""

import numpy as np
from scipy.spatial.transform import Rotation

from boneatlas.common.anatomy import VERTEBRAE
from boneatlas.core.affine import create_affine_matrix, transform_points
from boneatlas.core.boxes import find_bounding_box
from boneatlas.core.distance import compute_distance_map
from boneatlas.core.filters import apply_gaussian
from boneatlas.core.grid import Grid
from boneatlas.core.resampling import resample, resample_antialiased
from boneatlas.core.volume import LabelMap, Volume

# The limits of flexion, lateral bending and axial rotation. All joints bend alike, so the angles add up.
MAX_JOINT_ROTATION_DEG = np.array([7, 5, 5])
MAX_ATLANTOAXIAL_ROTATION_DEG = 35
MAX_GLOBAL_ROTATION_DEG = np.array([20, 15, 30])
SPACING_MM = 1.25


def create_rotation_in_degrees(rotation_vector_deg, centre):
    """Return the rotation about `centre`. It uses scipy, and so is independent of the code under test."""
    rotation = Rotation.from_rotvec(rotation_vector_deg, degrees=True).as_matrix()
    return create_affine_matrix(rotation, centre - rotation @ centre)


def bend_spine(labels, rng):
    """Return the vertebrae in a random posture, at a random position, on a new grid."""
    values = sorted(labels.names, key=lambda value: VERTEBRAE.index(labels.names[value]))
    masks = [Volume(labels.array == value, labels.grid) for value in values]
    masks = [mask.cropped(find_bounding_box(mask.array, 1)) for mask in masks]
    points_by_bone = [mask.grid.to_world(np.argwhere(mask.array)[::20]) for mask in masks]
    centres = [points.mean(axis=0) for points in points_by_bone]

    global_pose = create_rotation_in_degrees(
        rng.uniform(-1, 1, 3) * MAX_GLOBAL_ROTATION_DEG, np.mean(centres, axis=0)
    )
    global_pose[:3, 3] += rng.uniform(-300, 300, 3)
    shared_angles, poses = rng.uniform(-1, 1, 3) * MAX_JOINT_ROTATION_DEG, [global_pose]
    for index in reversed(range(len(values) - 1)):
        name = labels.names[values[index]]
        angles = shared_angles * (0.3 if name.startswith("T") else 1) + rng.normal(0, 1.5, 3)
        angles[2] += rng.uniform(-1, 1) * MAX_ATLANTOAXIAL_ROTATION_DEG * (name == "C1")
        pivot = (centres[index] + centres[index + 1]) / 2 - [0, 8, 0]
        poses.insert(0, poses[0] @ create_rotation_in_degrees(angles, pivot))

    posed_points = np.concatenate(list(map(transform_points, poses, points_by_bone)))
    extent_mm = np.ptp(posed_points, axis=0) + 60
    grid = Grid.axial(tuple(extent_mm[::-1] // SPACING_MM), (SPACING_MM,) * 3, posed_points.min(axis=0) - 30)
    array = np.zeros(grid.shape, np.uint8)
    for value, mask, pose in zip(values, masks, poses, strict=True):
        array[resample(Volume(mask.array, mask.grid.moved(pose)), grid).array] = value
    return LabelMap(array, grid, dict(labels.names))


def simulate_ct(labels, rng):
    """Return a noisy CT of `labels` in muscle and fat, with slices up to 3 mm, and the labels on its grid."""
    is_bone, spacing = labels.array > 0, labels.grid.spacing
    texture = apply_gaussian(rng.standard_normal(is_bone.shape, np.float32), 4)
    texture /= texture.std()
    hounsfield = np.where(texture > 0.6, np.float32(-90), np.float32(50))
    hounsfield[compute_distance_map(is_bone, spacing) > 38] = -1000
    is_cortex = compute_distance_map(~is_bone, spacing) < 1.5
    bone_hu = np.where(is_cortex, rng.uniform(450, 900), rng.uniform(130, 380)) * (1 + 0.15 * texture)
    hounsfield[is_bone] = bone_hu[is_bone]
    grid = labels.grid.with_spacing(np.array([rng.uniform(SPACING_MM, 3), SPACING_MM, SPACING_MM]))
    ct = resample_antialiased(Volume(apply_gaussian(hounsfield, 0.5), labels.grid), grid, fill=None).array
    ct += rng.uniform(10, 40) * rng.standard_normal(ct.shape, np.float32)
    return Volume(ct.astype(np.int16), grid), resample(labels, grid)
