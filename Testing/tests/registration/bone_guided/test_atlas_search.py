import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from boneatlas.core.affine import create_affine_matrix, transform_points
from boneatlas.core.grid import Grid
from boneatlas.registration.bone_guided.search import search_atlas_poses
from boneatlas.registration.features import CHANNEL_GAINS, Features
from boneatlas.registration.sampling import Samples
from boneatlas.registration.search.rotations import SearchConfig, create_search_rotations
from support.volumes import seeds


@settings(max_examples=20)
@given(seeds, st.tuples(*[st.integers(8, 20)] * 3), st.sampled_from([0, 3]))
def test_search_atlas_poses_locates_samples_taken_from_the_target(seed, shape, outside_voxels):
    random, config = np.random.default_rng(seed), SearchConfig()
    array = (random.uniform(-1, 1, (*shape, 3)) * CHANNEL_GAINS).astype(np.float32)
    target = Features(array, Grid.axial(shape, (8, 8, 8)))
    voxels = random.integers(-outside_voxels, shape, (100, 3))
    # Adding their mirror images puts the samples' centroid on a voxel, so the search can be exact.
    voxels = np.concatenate([voxels, 2 * voxels.mean(0).round().astype(int) - voxels])
    expected = create_affine_matrix(random.choice(create_search_rotations(config)), random.normal(0, 100, 3))
    points = transform_points(np.linalg.inv(expected), target.grid.to_world(voxels))
    [actual] = search_atlas_poses(Samples(points, array[tuple((voxels % shape).T)], 1.0), target, 1, config)
    np.testing.assert_allclose(actual, expected, atol=1e-3)
