"""Affine transforms as 4 x 4 matrices."""

import numpy as np

from boneatlas.core.arrays import Affine


def transform_points(matrix: Affine, points: np.ndarray) -> np.ndarray:
    """Apply a 4 x 4 affine matrix to points whose last axis has length 3."""
    return np.asarray(points) @ matrix[:3, :3].T + matrix[:3, 3]


RAS_TO_LPS = np.diag([-1.0, -1.0, 1.0, 1.0])


def create_affine_matrix(linear: np.ndarray, offset: np.ndarray) -> Affine:
    """Return the matrix of `x -> linear @ x + offset`, for a 3 x 3 `linear` and an `offset` of length 3."""
    matrix = np.eye(4)
    matrix[:3, :3] = linear
    matrix[:3, 3] = offset
    return matrix
