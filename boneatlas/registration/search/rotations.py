"""The sets of rotations that a pose search tries."""

import math
from dataclasses import dataclass
from functools import cache
from itertools import product

import numpy as np
from scipy.spatial.transform import Rotation

from boneatlas.core.arrays import FloatArray
from boneatlas.core.poses import create_rotation

type Rotations = FloatArray
"""Rotation matrices, with shape `(n, 3, 3)`."""


@dataclass(frozen=True)
class SearchConfig:
    """The rotations that the search tries.

    Attributes:
        tilts_degrees: The angles about each of the left-right and anterior-posterior axes.
        max_tilt_degrees: The largest combined angle about those two axes.
        twists_degrees: The angles about the inferior-superior axis.
    """

    tilts_degrees: tuple[float, ...] = (-45, -30, -15, 0, 15, 30, 45)
    max_tilt_degrees: float = 48
    twists_degrees: tuple[float, ...] = (-15, 15)


@cache
def create_search_rotations(config: SearchConfig) -> Rotations:
    """Return the rotation matrix of each combination of a tilt and a twist."""
    angle_pairs = product(config.tilts_degrees, repeat=2)
    tilt_vectors = [(*angles, 0) for angles in angle_pairs if math.hypot(*angles) <= config.max_tilt_degrees]
    tilts = Rotation.from_rotvec(tilt_vectors, degrees=True)
    twists = [Rotation.from_euler("z", angle, degrees=True) for angle in config.twists_degrees]
    return np.concatenate([(tilts * twist).as_matrix() for twist in twists])


def convert_rotation_vectors(rotation_vectors: FloatArray) -> Rotations:
    """Return the rotation matrices of `rotation_vectors`, which are in radians and have shape `(n, 3)`."""
    return create_rotation(rotation_vectors, np.zeros(3))[:, :3, :3]
