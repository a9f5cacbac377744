"""The fusion methods against a dense reference implementation, and against other programs."""

import numpy as np
import pytest
import SimpleITK as sitk

from boneatlas.common.options.fusion import LABEL_METHODS, FusionSettings
from boneatlas.core.grid import Grid
from boneatlas.fusion.fuse import fuse_atlases
from boneatlas.metrics.overlap import compute_dice
from support.data import FIXTURES
from support.literal_fusion import fuse_dense_labels
from support.shapes import GRID, create_aligned_atlases, create_ball, create_jittered_bones


@pytest.mark.parametrize("method", LABEL_METHODS)
@pytest.mark.parametrize("values", [(1,), (3, 70000, 12)], ids=["one bone", "three bones"])
@pytest.mark.parametrize("is_truncated", [False, True], ids=["whole", "truncated"])
def test_fuse_atlases_equals_reference_implementation(method, values, is_truncated):
    labels = create_jittered_bones(len(values), 6, values)
    in_fov = np.ones(labels.shape, bool)
    if len(values) > 1:
        labels[5][labels[5] == 12] = 0
    if is_truncated:
        in_fov[0, 6:] = in_fov[1, :, :, :20] = False
        in_fov[2] = create_ball(radius_mm=11)
        in_fov[:, :, :7] = False
    cts = np.random.default_rng(0).uniform(100, 900, labels.shape).astype(np.float32)
    settings = FusionSettings(window_mm=9, beta=3)

    fusion = fuse_atlases(create_aligned_atlases(labels, in_fov, cts), method, settings=settings)

    expected_labels, probability, weights, bone_hu = fuse_dense_labels(
        labels, in_fov, cts, GRID.spacing, method, settings
    )
    assert set(np.unique(expected_labels)) == {0, *values}
    np.testing.assert_array_equal(fusion.labels.array, expected_labels)
    np.testing.assert_allclose(fusion.probability.array, probability, atol=2e-3)
    np.testing.assert_allclose(list(fusion.weights.values()), weights, atol=1e-4)
    np.testing.assert_allclose(fusion.bone_hu.array, bone_hu, atol=0.5)


@pytest.mark.parametrize("method", ["g-simple", "g-staple", "l-staple"])
def test_fuse_atlases_uses_iterations_setting(method):
    labels, settings = create_jittered_bones(4), FusionSettings(window_mm=20, iterations=2)
    in_fov = np.ones(labels.shape, bool)
    expected = fuse_dense_labels(labels, in_fov, 0, GRID.spacing, method, settings)[1]
    fusion = fuse_atlases(create_aligned_atlases(labels), method, settings=settings)
    np.testing.assert_allclose(fusion.probability.array, expected, atol=2e-3)


def test_fuse_atlases_weighted_methods_resist_outlier_as_in_figure_1():
    accurate = [create_ball((-8, 0, 0)), create_ball((-7, 0.5, 0))]
    atlases = create_aligned_atlases([*accurate, create_ball((10, 0, 0), 6)])
    intersection = accurate[0] & accurate[1]
    retained_fraction = {
        method: fuse_atlases(atlases, method).labels.array[intersection].mean() for method in LABEL_METHODS
    }
    assert retained_fraction["vote"] == 1
    assert retained_fraction["sba"] < 0.35
    assert min(retained_fraction[method] for method in ("g-simple", "g-staple", "l-staple")) > 0.95
    assert retained_fraction["l-shp"] > 2 * retained_fraction["sba"]


def test_global_simple_recovers_thin_bone_that_sba_erases():
    thin_bone = create_ball((-14, 0, 0), 3)
    atlases = create_aligned_atlases([thin_bone, thin_bone, thin_bone, create_ball((16, 0, 0), 3)])
    assert not fuse_atlases(atlases, "sba").labels.array.any()
    np.testing.assert_array_equal(fuse_atlases(atlases, "g-simple").labels.array, thin_bone)


@pytest.mark.parametrize("values", [(1,), (2, 5, 9)])
def test_majority_vote_equals_simpleitk_where_untied(values):
    labels, undecided = create_jittered_bones(7, 6, values).astype(np.uint8), 255
    expected = sitk.GetArrayFromImage(
        sitk.LabelVoting([sitk.GetImageFromArray(a) for a in labels], undecided)
    )
    fused = fuse_atlases(create_aligned_atlases(labels), "vote").labels.array
    np.testing.assert_array_equal(fused[expected != undecided], expected[expected != undecided])


@pytest.mark.parametrize("label_count", [1, 3])
def test_shape_based_averaging_agrees_with_cmtk(label_count):
    with np.load(FIXTURES / "cmtk" / f"sba-{label_count}.npz") as recorded:
        labels, expected = recorded["labels"], recorded["average"]
        grid = Grid(expected.shape, recorded["index_to_world"])
    fused = fuse_atlases(create_aligned_atlases(labels, grid=grid), "sba").labels.array
    assert min(compute_dice(fused == value, expected == value) for value in range(1, label_count + 1)) > 0.995
