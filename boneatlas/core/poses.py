"""Similarity transforms in their matrix exponential representation (the Lie group Sim(3)).

A pose is a 4 x 4 similarity matrix from the atlas's space to a patient's. A twist is its matrix logarithm,
stored as seven parameters: a rotation vector in radians, a translation in mm and the logarithm of the scale
(Steger, Jung and Wesarg, section 2.1). A step is a twist in the atlas's space, and it updates a pose to
`pose @ exp_twist(step)`. Every function broadcasts over leading axes.
"""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from boneatlas.core.arrays import Affine, Affines, FloatArray, Points

type Twists = FloatArray
"""Matrix logarithms of poses, with shape `(..., 7)`."""

TWIST_SIZE = 7
# The indices of a twist's components.
ROTATION, TRANSLATION, SCALE = slice(0, 3), slice(3, 6), 6

# Each row is the flattened skew-symmetric matrix of one unit vector.
_ROTATION_GENERATORS = np.cross(np.eye(3)[:, None], np.eye(3)).transpose(0, 2, 1).reshape(3, 9)
_MEAN_ITERATION_COUNT = 8


def create_skew_matrix(vectors: FloatArray) -> FloatArray:
    """Return the 3 x 3 matrix `S` of each vector for which `S @ x` equals `cross(vector, x)`."""
    return (vectors @ _ROTATION_GENERATORS).reshape(*vectors.shape[:-1], 3, 3)


def create_translation(offsets: ArrayLike) -> Affines:
    """Return the poses that translate by `offsets`, which have shape `(..., 3)`."""
    return _assemble_poses(np.eye(3), np.asarray(offsets))


def create_rotation(rotation_vectors: FloatArray, centre: Points) -> Affines:
    """Return the poses that rotate about `centre` by `rotation_vectors`, in radians."""
    linear, _ = _compute_exponential_blocks(rotation_vectors, np.zeros(rotation_vectors.shape[:-1]))
    return _assemble_poses(linear, centre - linear @ centre)


def get_scale(poses: Affines) -> FloatArray:
    """Return the isotropic scale factor of each pose."""
    return np.sqrt((poses[..., :3, 0] ** 2).sum(axis=-1))


def apply_poses(poses: Affines, points: Points) -> Points:
    """Transform each point by the corresponding pose."""
    return (poses[..., :3, :3] @ points[..., None])[..., 0] + poses[..., :3, 3]


def exp_twist(twists: Twists) -> Affines:
    """Return the pose of each twist: the matrix exponential, in closed form."""
    linear, left_jacobian = _compute_exponential_blocks(twists[..., ROTATION], twists[..., SCALE])
    return _assemble_poses(linear, (left_jacobian @ twists[..., TRANSLATION, None])[..., 0])


def log_pose(poses: Affines) -> Twists:
    """Return the twist of each pose: the matrix logarithm. The rotation must be less than 180 degrees."""
    scale = get_scale(poses)
    rotation = poses[..., :3, :3] / scale[..., None, None]
    # The antisymmetric part of a rotation matrix is its axis times the sine of its angle.
    sine_axis = rotation.reshape(*scale.shape, 9) @ _ROTATION_GENERATORS.T / 2
    angle = np.arctan2(np.sqrt((sine_axis**2).sum(axis=-1)), (np.einsum("...ii", rotation) - 1) / 2)
    rotation_vector = sine_axis / np.sinc(angle / np.pi)[..., None]
    _, left_jacobian = _compute_exponential_blocks(rotation_vector, np.log(scale))
    translation = np.linalg.solve(left_jacobian, poses[..., :3, 3:])[..., 0]
    return np.concatenate([rotation_vector, translation, np.log(scale)[..., None]], axis=-1)


def compute_adjoint(poses: Affines) -> FloatArray:
    """Return the 7 x 7 matrix `A` with `pose @ exp_twist(twist) == exp_twist(A @ twist) @ pose`."""
    linear, translation = poses[..., :3, :3], poses[..., :3, 3]
    rotation = linear / get_scale(poses)[..., None, None]
    adjoint = np.zeros((*poses.shape[:-2], TWIST_SIZE, TWIST_SIZE))
    adjoint[..., ROTATION, ROTATION] = rotation
    adjoint[..., TRANSLATION, ROTATION] = create_skew_matrix(translation) @ rotation
    adjoint[..., TRANSLATION, TRANSLATION] = linear
    adjoint[..., TRANSLATION, SCALE] = -translation
    adjoint[..., SCALE, SCALE] = 1
    return adjoint


def compute_point_jacobian(points: Points) -> FloatArray:
    """Return the derivative of each atlas-space point with respect to a step, with shape `(..., 3, 7)`."""
    identity = np.broadcast_to(np.eye(3), (*points.shape, 3))
    return np.concatenate([-create_skew_matrix(points), identity, points[..., None]], axis=-1)


def compute_mean_pose(poses: Affines) -> Affine:
    """Return the Karcher mean: the pose from which the twists to all `poses` sum to zero."""
    mean = poses[0]
    for _ in range(_MEAN_ITERATION_COUNT):
        mean = mean @ exp_twist(log_pose(np.linalg.inv(mean) @ poses).mean(axis=0))
    return mean


def _assemble_poses(linear: FloatArray, translation: FloatArray) -> Affines:
    poses = np.zeros((*translation.shape[:-1], 4, 4))
    poses[..., :3, :3], poses[..., :3, 3], poses[..., 3, 3] = linear, translation, 1
    return poses


def _compute_exponential_blocks(
    rotation_vector: FloatArray, log_scale: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return `exp(A)` and the left Jacobian `(exp(A) - 1) / A` of a twist's 3 x 3 generator `A`.

    Both are evaluated on the eigenvalues of `A`: `log_scale` on the rotation axis, and
    `log_scale +- i * angle` in the plane of rotation.
    """
    epsilon = 1e-30  # Avoids dividing 0 by 0 at the identity.
    angle = np.sqrt((rotation_vector**2).sum(axis=-1))[..., None, None] + epsilon
    axis_skew = create_skew_matrix(rotation_vector) / angle
    plane_projector = -axis_skew @ axis_skew
    axial, planar = log_scale[..., None, None] + epsilon, log_scale[..., None, None] + 1j * angle

    def compose_matrix(on_axis: FloatArray, in_plane: NDArray[np.inexact]) -> FloatArray:
        return on_axis * np.eye(3) + (in_plane.real - on_axis) * plane_projector + in_plane.imag * axis_skew

    return (
        compose_matrix(np.exp(axial), np.exp(planar)),
        compose_matrix(np.expm1(axial) / axial, np.expm1(planar) / planar),
    )
