"""The method `l-image`."""

from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from scipy import ndimage

from boneatlas.common.errors import InputError
from boneatlas.common.options.fusion import FusionSettings
from boneatlas.core.grid import Grid
from boneatlas.core.resampling import resample
from boneatlas.core.volume import LabelMap, Volume
from boneatlas.fusion.aligned_atlas import AlignedAtlas
from boneatlas.fusion.fuse import fuse_atlases
from boneatlas.metrics.overlap import compute_dice
from support.volumes import seeds

GRID = Grid.axial((20, 26, 30), (3.0, 2.0, 2.5))


def create_ball(centre, radius_mm=13):
    return np.linalg.norm(GRID.points() - GRID.to_world(np.array(centre)), axis=-1) < radius_mm


def simulate_mr(bone, seed=0):
    return (100 - 80 * (bone > 0) + np.random.default_rng(seed).normal(0, 3, GRID.shape)).astype(np.float32)


def create_atlas(name, labels, image=None, in_fov=None, hu=None):
    mr = Volume(simulate_mr(labels, len(name)) if image is None else image, GRID)
    labels = labels.astype(np.uint32)
    names = {int(value): f"bone {value}" for value in np.unique(labels) if value}
    return AlignedAtlas(
        name,
        lambda: LabelMap(labels, GRID, names),
        None if in_fov is None else lambda: Volume(in_fov, GRID),
        lambda grid: resample(mr, grid),
        None if hu is None else np.where(labels > 0, hu, 40).take,
    )


def fuse_local_image(atlases, target, **keywords):
    return fuse_atlases(atlases, "l-image", target=Volume(target, GRID), **keywords)


def compute_reference_score(masks, images, target, window):
    """Evaluate the documented formula on dense arrays. The voxels must be too coarse to be subsampled."""

    def compute_local_mean(array):
        return ndimage.uniform_filter(array, window, mode="constant") / ndimage.uniform_filter(
            np.ones(GRID.shape), window, mode="constant"
        )

    def standardize_image(array):
        array = array.astype(float)
        array = (array - array.mean()) / array.std()
        return (
            array,
            compute_local_mean(array),
            compute_local_mean(array**2) - compute_local_mean(array) ** 2 + 1e-3,
        )

    target, target_mean, target_variance = standardize_image(target)
    correlations = [
        (compute_local_mean(image * target) - means * target_mean) / np.sqrt(variances * target_variance)
        for image, means, variances in map(standardize_image, images)
    ]
    weights = (1.05 - np.array(correlations)) ** -2
    edt = ndimage.distance_transform_edt
    distances = np.array([edt(mask, GRID.spacing) - edt(~mask, GRID.spacing) for mask in masks]).clip(-5, 5)
    average = np.average(distances, 0, weights)
    deviation = np.sqrt(np.average((distances - average) ** 2, 0, weights))
    domain = np.any(masks, 0)
    smoothed = ndimage.gaussian_filter(
        np.where(domain, average + 0.1 * deviation, -1.5), 1.1 / GRID.spacing, mode="nearest", truncate=3
    )

    def shift_array(array, shift):
        return ndimage.shift(array, np.negative(shift), order=0, mode="nearest")

    patch = [np.zeros(3), *np.eye(3), *-np.eye(3)]
    voxel_weights = [np.exp(-0.5 * np.sum((step * GRID.spacing / 1.8) ** 2)) for step in patch]
    target_patch = [
        (shift_array(target, step) - target_mean) / np.sqrt(target_variance - 1e-3 + 0.02) for step in patch
    ]
    votes, patch_weights = [], []
    for mask, (image, means, variances), weight in zip(
        masks, map(standardize_image, images), weights, strict=True
    ):
        for shift in product((-1, 0, 1), repeat=3):
            atlas_patch = [
                (shift_array(image, shift + step) - means) / np.sqrt(variances - 1e-3 + 0.02)
                for step in patch
            ]
            difference = np.average(np.subtract(atlas_patch, target_patch) ** 2, 0, voxel_weights)
            patch_weights.append(np.sqrt(weight) / (difference + 0.05) ** 2)
            votes.append(shift_array(2.0 * mask - 1, shift))
    score = smoothed + 2 * np.average(votes, 0, patch_weights)
    return np.where(np.all(masks, 0), average, np.where(domain, score, -1))


@settings(max_examples=4)
@given(seeds)
def test_local_image_equals_reference_implementation(seed):
    rng = np.random.default_rng(seed)
    masks = [create_ball(rng.uniform(-1.5, 1.5, 3) + np.array((10, 13, 15)), 24) for _ in range(5)]
    images = [simulate_mr(mask, seed + n) for n, mask in enumerate(masks)]
    atlases = [
        create_atlas(str(n), mask, image)
        for n, (mask, image) in enumerate(zip(masks[1:], images[1:], strict=True))
    ]
    fused = fuse_local_image(atlases, images[0], settings=FusionSettings(window_mm=15)).labels.array > 0
    score = compute_reference_score(masks[1:], images[1:], images[0], (5, 7, 7))
    components = ndimage.label(score > 0, np.ones((3, 3, 3)))[0]
    # The removal of outlier components has its own test.
    is_compared = (np.abs(score) > 1e-3) & np.isin(components, (0, components[10, 13, 15]))
    np.testing.assert_array_equal(fused[is_compared], score[is_compared] > 0)


def test_local_image_prefers_one_similar_atlas_to_two_dissimilar():
    reference, shifted = create_ball((10, 13, 15)), create_ball((10, 13, 18))
    atlases = [
        create_atlas("right", reference),
        create_atlas("wrong", shifted),
        create_atlas("also wrong", shifted),
    ]
    fusion = fuse_local_image(atlases, simulate_mr(reference))
    assert compute_dice(fusion.labels.array > 0, reference) > 0.95
    assert compute_dice(fuse_atlases(atlases, "vote").labels.array > 0, reference) < 0.7
    assert fusion.weights["right"] > 0.5
    assert sum(fusion.weights.values()) == pytest.approx(1)
    np.testing.assert_array_equal(fusion.probability.array > 0.5, fusion.labels.array > 0)


def test_local_image_patches_find_outline_that_all_atlases_miss():
    reference = create_ball((10, 13, 15))
    atlases = [
        create_atlas("x" * n, create_ball((10, 13, 15), radius))
        for n, radius in enumerate((11.5, 11.5, 15), 1)
    ]
    assert compute_dice(fuse_atlases(atlases, "vote").labels.array > 0, reference) < 0.85
    assert compute_dice(fuse_local_image(atlases, simulate_mr(reference)).labels.array > 0, reference) > 0.97


def test_local_image_returns_identical_thin_atlases_unchanged():
    labels = 7 * create_ball((10, 13, 8)).astype(np.uint32)
    labels[4:16, 5:20, 24] = 70000
    fusion = fuse_local_image([create_atlas("x", labels), create_atlas("xx", labels)], simulate_mr(labels))
    np.testing.assert_array_equal(fusion.labels.array, labels)
    assert fusion.labels.names == {7: "bone 7", 70000: "bone 70000"}


def test_local_image_keeps_thin_bone_that_is_unanimous_in_fov():
    plate, other_bone = np.zeros(GRID.shape, bool), create_ball((10, 13, 8))
    plate[4:16, 12, 24] = True
    in_fov = np.indices(GRID.shape)[2] < 16
    atlases = [
        create_atlas("x", plate | other_bone),
        create_atlas("xx", plate | other_bone),
        create_atlas("y", other_bone, in_fov=in_fov),
    ]
    assert fuse_local_image(atlases, simulate_mr(other_bone)).labels.array[plate].all()


def test_local_image_is_independent_of_atlas_order():
    atlases = [
        create_atlas("x" * n, value * create_ball((10, 13, 13 + n)))
        for n, value in enumerate((1, 2, 1, 2), 1)
    ]
    target = simulate_mr(create_ball((10, 13, 15)))
    np.testing.assert_array_equal(
        fuse_local_image(atlases, target).labels.array, fuse_local_image(atlases[::-1], target).labels.array
    )


def test_local_image_ignores_atlas_outside_its_fov():
    reference, in_fov = create_ball((10, 13, 15)), np.indices(GRID.shape)[0] < 10
    truncated = [create_atlas("x" * n, reference & in_fov, simulate_mr(reference), in_fov) for n in (1, 2, 3)]
    assert (
        compute_dice(
            fuse_local_image(
                [create_atlas("whole", reference), *truncated], simulate_mr(reference)
            ).labels.array
            > 0,
            reference,
        )
        > 0.97
    )


def test_local_image_extrapolates_bone_beyond_all_fovs():
    shaft, in_fov = np.broadcast_to(create_ball((10, 13, 15))[10], GRID.shape), np.indices(GRID.shape)[0] < 10
    fusion = fuse_local_image([create_atlas("x", shaft & in_fov, in_fov=in_fov, hu=900)], simulate_mr(shaft))
    np.testing.assert_array_equal(fusion.labels.array[:15] > 0, shaft[:15])
    assert not fusion.labels.array[15:].any()
    assert fusion.bone_hu.array[14][shaft[14]] == pytest.approx(900)


def test_local_image_removes_component_with_low_correlation():
    reference, outlier = create_ball((10, 13, 8)), create_ball((10, 13, 23), 9)
    atlases = [
        create_atlas("x", reference | outlier),
        create_atlas("xx", reference | outlier),
        create_atlas("xxx", reference, simulate_mr(reference | outlier)),
    ]
    fused = fuse_local_image(atlases, simulate_mr(reference)).labels.array > 0
    assert not fused[outlier].any()
    assert fused[reference].all()


def test_local_image_requires_images():
    with pytest.raises(InputError, match="needs the target's MR"):
        fuse_atlases([create_atlas("x", create_ball((10, 13, 15)))], "l-image")
