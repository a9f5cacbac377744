import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from boneatlas.articulated.model.joints import Articulation, compute_minimum_spanning_tree
from boneatlas.core.poses import exp_twist

twists = arrays(float, 7, elements=st.floats(-1, 1)).map(lambda unit: unit * [1.5, 1.5, 1.5, 90, 90, 90, 0.4])
ARTICULATION = Articulation.create_generic(
    np.array([[0, 1], [1, 2], [1, 3]]), np.array([[0, 0, 9], [3, 0, -9], [8, 5, 0]])
)


@given(twists)
def test_compute_joint_twists_is_invariant_to_global_transform(twist):
    poses = exp_twist(np.random.default_rng(0).normal(0, 0.1, (4, 7)))
    expected = ARTICULATION.compute_joint_twists(poses)
    assert ARTICULATION.compute_joint_twists(exp_twist(twist) @ poses) == pytest.approx(expected, abs=1e-6)


def test_compute_energy_gradient_matches_finite_differences():
    poses = exp_twist(np.random.default_rng(1).normal(0, 1, (4, 7)) * [0.04, 0.04, 0.04, 1, 1, 1, 0.02])
    steps = 1e-6 * np.eye(28).reshape(28, 4, 7)
    energy, gradient, _ = ARTICULATION.compute_energy(poses)
    expected = [(ARTICULATION.compute_energy(poses @ exp_twist(step))[0] - energy) / 1e-6 for step in steps]
    assert gradient == pytest.approx(expected, rel=0.02, abs=0.05)


def test_get_activation_order_is_breadth_first():
    assert ARTICULATION.get_activation_order(2) == [(1, 2, 1), (0, 1, 0), (3, 1, 2)]
    path = Articulation.create_generic(np.array([[0, 1], [1, 2], [2, 3], [3, 4]]), np.zeros((4, 3)))
    assert [bone for bone, _, _ in path.get_activation_order(2)] == [1, 3, 0, 4]


@pytest.mark.parametrize(
    ("upper_triangle", "expected_pairs"),
    [
        pytest.param([1, 9, 8, 2, 3, 4], [[0, 1], [1, 2], [1, 3]], id="distinct gaps"),
        pytest.param([3, 9, 8, 2, 7, 0], [[2, 3], [1, 2], [0, 1]], id="sorted by gap, including 0"),
        pytest.param([0, 0, 0, 0, 0, 0], [[0, 1], [0, 2], [0, 3]], id="ties in row-major order"),
        pytest.param([5, np.inf, np.inf, np.inf, np.inf, 2], [[2, 3], [0, 1]], id="forest"),
        pytest.param([np.inf] * 6, [], id="no edges"),
    ],
)
def test_compute_minimum_spanning_tree_connects_smallest_gaps(upper_triangle, expected_pairs):
    gaps = np.zeros((4, 4))
    gaps[np.triu_indices(4, 1)] = upper_triangle
    pairs = compute_minimum_spanning_tree(gaps)
    assert pairs.shape == (len(expected_pairs), 2)
    assert pairs.tolist() == expected_pairs
