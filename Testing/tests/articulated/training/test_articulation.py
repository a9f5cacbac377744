import numpy as np
import pytest

from boneatlas.articulated.training.articulation import estimate_joint_covariance


def test_estimate_joint_covariance_is_equation_4_plus_generic_prior():
    rng = np.random.default_rng(2)
    twists = rng.normal(size=(40, 7)) * [9, 6, 0.5, 0.4, 0.3, 0.2, 0.1]
    twists -= twists.mean(axis=0)
    eigenvalues, eigenvectors = np.linalg.eigh(np.cov(twists.T))
    twist = rng.normal(size=7)
    coefficients = eigenvectors[:, -2:].T @ twist
    squared_residual = twist @ twist - coefficients @ coefficients
    expected = (coefficients**2 / eigenvalues[-2:]).sum() + squared_residual / eigenvalues[:-2].mean()
    learned_covariance = estimate_joint_covariance(twists, 0.9) - np.eye(7)
    assert twist @ np.linalg.solve(learned_covariance, twist) == pytest.approx(expected)


@pytest.mark.parametrize("twists", [np.zeros((1, 14)), np.full((3, 7), np.nan)], ids=["one case", "no data"])
def test_estimate_joint_covariance_without_variation_is_generic_prior(twists):
    assert estimate_joint_covariance(twists, 0.9) == pytest.approx(np.eye(twists.shape[1]))
