import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.linalg import expm
from scipy.spatial.transform import Rotation

from boneatlas.core.poses import (
    apply_poses,
    compute_adjoint,
    compute_mean_pose,
    compute_point_jacobian,
    create_rotation,
    exp_twist,
    log_pose,
)

MAX_TWIST = np.array([1.5, 1.5, 1.5, 90, 90, 90, 0.4])
twists = arrays(float, 7, elements=st.floats(-1, 1)).map(lambda unit: unit * MAX_TWIST)


def compute_reference_pose(twist):
    generator = np.zeros((4, 4))
    generator[:3, :3] = np.cross(twist[:3], np.eye(3)).T + twist[6] * np.eye(3)
    generator[:3, 3] = twist[3:6]
    return expm(generator)


@given(twists)
def test_exp_twist_equals_matrix_exponential(twist):
    assert exp_twist(twist) == pytest.approx(compute_reference_pose(twist), abs=1e-8)


@given(twists)
def test_log_pose_inverts_matrix_exponential(twist):
    assert log_pose(compute_reference_pose(twist)) == pytest.approx(twist, abs=1e-6)


@given(twists, twists)
def test_compute_adjoint_commutes_step_with_pose(twist, step):
    pose = exp_twist(twist)
    assert pose @ exp_twist(step) == pytest.approx(exp_twist(compute_adjoint(pose) @ step) @ pose, abs=1e-6)


def test_create_rotation_matches_scipy_and_fixes_centre():
    rotation_vector, centre = np.array([0.4, -1.1, 0.7]), np.array([10.0, -20, 30])
    pose = create_rotation(rotation_vector, centre)
    assert pose[:3, :3] == pytest.approx(Rotation.from_rotvec(rotation_vector).as_matrix())
    assert apply_poses(pose, centre) == pytest.approx(centre)


def test_compute_point_jacobian_matches_finite_differences():
    point = np.array([12.0, -5, 8])
    expected = (apply_poses(exp_twist(1e-7 * np.eye(7)), point) - point).T / 1e-7
    assert compute_point_jacobian(point) == pytest.approx(expected, abs=1e-5)


def test_compute_mean_pose_returns_centre_of_symmetric_poses():
    centre, steps = (
        exp_twist(0.5 * MAX_TWIST),
        np.random.default_rng(0).uniform(-0.2, 0.2, (3, 7)) * MAX_TWIST,
    )
    assert compute_mean_pose(centre @ exp_twist(np.vstack([steps, -steps]))) == pytest.approx(
        centre, abs=1e-6
    )
