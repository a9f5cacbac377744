import numpy as np

from boneatlas.core.affine import create_affine_matrix
from boneatlas.registration.optimizers.affine import suppress_duplicate_poses
from boneatlas.registration.sampling import Samples


def test_suppress_duplicate_poses_keeps_the_best_of_each_cluster():
    poses = np.array([create_affine_matrix(np.eye(3), np.array([x, 0, 0])) for x in (0, 4, 30, 33, 60)])
    scores, samples = np.array([0.5, 0.6, 0.9, 0.8, 0.1]), Samples(np.eye(3), np.eye(3), 1.0)
    assert suppress_duplicate_poses(poses, scores, samples, 10, 5)[:, 0, 3].tolist() == [30, 4, 60]
    assert suppress_duplicate_poses(poses, scores, samples, 10, 2)[:, 0, 3].tolist() == [30, 4]
