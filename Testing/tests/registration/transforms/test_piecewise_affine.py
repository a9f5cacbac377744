import numpy as np
from scipy.spatial import KDTree

from boneatlas.core.affine import create_affine_matrix
from boneatlas.core.boxes import create_bounding_grid
from boneatlas.registration.transforms.piecewise_affine import PiecewiseAffineTransform


def test_convert_to_free_form_keeps_each_pose_and_blends_between_them():
    bone_points = np.array([[-100.0, 0, 0], [100, 0, 0]])
    matrices = np.array([create_affine_matrix(np.eye(3), np.array([0, y, 0])) for y in (10, 30)])
    piecewise = PiecewiseAffineTransform(KDTree(bone_points), np.arange(2), matrices)
    free_form = piecewise.convert_to_free_form(
        create_bounding_grid(1.5 * bone_points, 10, 1000, centred=True), 1.0
    )
    for transform in (piecewise, free_form):
        actual = transform.transform_points(bone_points)
        np.testing.assert_allclose(actual, [[-100, 10, 0], [100, 30, 0]], atol=1e-3)
    np.testing.assert_allclose(free_form.transform_points(np.zeros((1, 3))), [[0, 20, 0]], atol=1e-3)
