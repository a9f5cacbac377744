"""A subject's posture: a rotation at every joint, and a position on the table."""

from collections.abc import Mapping

import numpy as np
from scipy.spatial.transform import Rotation

from boneatlas.core.affine import create_affine_matrix, transform_points
from boneatlas.core.arrays import Affine, FloatArray
from boneatlas.phantom.skeleton import Bone
from boneatlas.phantom.spine import LEVELS

MAX_TRANSLATION_MM = 8
MAX_ROTATION_DEGREES = (2, 2, 4)

# The minimum and maximum rotation about the left, posterior and superior axes. For a paired bone, the
# range is that of the left side.
_JOINT_RANGES_DEGREES = {
    "C": ((-2.5, -1.5, -2), (2.5, 1.5, 2)),
    "T": ((-0.6, -0.6, -0.5), (0.6, 0.6, 0.5)),
    "L": ((-1.5, -1.2, -1), (1.5, 1.2, 1)),
    "skull": ((-6, -2, -4), (6, 2, 4)),
    "mandible": ((0, 0, -1), (7, 0, 1)),
    "sacrum": ((-3, -1, -1), (3, 1, 1)),
    "clavicle": ((0, -2, -3), (0, 4, 4)),
    "humerus": ((-8, -8, -15), (6, -1, 15)),
    "forearm": ((-20, 1, -10), (0, 8, 10)),
    "femur": ((-12, -8, -12), (3, 2, 12)),
}
# The vertebrae of one section of the spine (C, T or L) bend together. This is the weight of the section's
# common random value in each joint's rotation.
_SECTION_WEIGHT = 0.6


def sample_bone_poses(
    bones: dict[str, Bone], body_scale: Affine, rng: np.random.Generator
) -> dict[str, Affine]:
    """Return each bone's rigid transform from the rest posture, scaled by `body_scale`, to the scanner."""
    section_fractions = {section: rng.random(3) for section in "CTL"}
    poses: dict[str, Affine] = {}
    degrees: FloatArray
    for name, bone in bones.items():
        if bone.parent is None:
            parent_pose = create_affine_matrix(np.eye(3), rng.uniform(-1, 1, 3) * MAX_TRANSLATION_MM)
            degrees = rng.uniform(-1, 1, 3) * MAX_ROTATION_DEGREES
        else:
            parent_pose, degrees = poses[bone.parent], _sample_joint_rotation(name, section_fractions, rng)
        rotation = Rotation.from_rotvec(degrees, degrees=True).as_matrix()
        joint = transform_points(body_scale, np.array(bone.joint))
        poses[name] = parent_pose @ create_affine_matrix(rotation, joint - rotation @ joint)
    return poses


def _sample_joint_rotation(
    name: str, section_fractions: Mapping[str, FloatArray], rng: np.random.Generator
) -> FloatArray:
    """Return a rotation vector in degrees for the joint between the bone `name` and its parent."""
    joint_type, fraction = name.split()[-1], rng.random(3)
    if name in LEVELS:
        joint_type = name[0]
        fraction += _SECTION_WEIGHT * (section_fractions[joint_type] - fraction)
    min_degrees, max_degrees = np.array(_JOINT_RANGES_DEGREES.get(joint_type, np.zeros((2, 3))))
    return (min_degrees + fraction * (max_degrees - min_degrees)) * (
        (1, -1, -1) if name.startswith("right") else 1
    )
