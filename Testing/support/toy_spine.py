"""A chain of four small bones, each with a process in another direction, for fast training tests."""

import numpy as np

from boneatlas.core.affine import transform_points
from boneatlas.core.filters import apply_gaussian
from boneatlas.core.grid import Grid
from boneatlas.core.poses import create_rotation, create_translation
from boneatlas.core.volume import LabelMap, Volume

BONE_NAMES = {1: "L1", 2: "L2", 3: "L3", 4: "L4"}
PITCH_MM = 22
PROCESS_TIPS_MM = {1: (0, 20, 0), 2: (18, 8, 0), 3: (0, -20, 0), 4: (-18, 8, 0)}
GRID = Grid.axial((66, 44, 44), (2, 2, 2), (-43, -43, -97))


def create_toy_case(seed, bend_degrees=3.0):
    """Return a CT, its labels and each bone's pose, with a random rotation at every joint."""
    rng, points = np.random.default_rng(seed), GRID.points()
    labels, pose, poses = np.zeros(GRID.shape, np.uint8), create_translation(rng.uniform(-3, 3, 3)), {}
    for value, name in BONE_NAMES.items():
        centre = np.array([0, 0, -PITCH_MM * (value - 1)])
        rotation_vector = np.radians(bend_degrees) * rng.uniform(-1, 1, 3)
        poses[name] = pose = pose @ create_rotation(rotation_vector, centre + np.array([0, 0, PITCH_MM / 2]))
        local_points = transform_points(np.linalg.inv(pose), points) - centre
        body = (np.hypot(local_points[..., 0] / 14, local_points[..., 1] / 11) < 1) & (
            np.abs(local_points[..., 2]) < 8
        )
        process_points = np.linspace(0, 1, 4)[:, None] * PROCESS_TIPS_MM[value]
        labels[
            body | (np.linalg.norm(local_points[..., None, :] - process_points, axis=-1).min(axis=-1) < 5.5)
        ] = value
    soft_tissue_hu = np.where(points[..., 0] > 34, -100, 40)
    hounsfield = apply_gaussian(np.where(labels, 500, soft_tissue_hu), 0.5) + rng.normal(0, 15, GRID.shape)
    return Volume(hounsfield.astype(np.int16), GRID), LabelMap(labels, GRID, dict(BONE_NAMES)), poses
