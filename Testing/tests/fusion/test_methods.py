"""The properties that all label-only fusion methods share."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from boneatlas.common.errors import InputError
from boneatlas.common.options.fusion import LABEL_METHODS, FusionSettings
from boneatlas.core.grid import Grid
from boneatlas.fusion.fuse import fuse_atlases
from boneatlas.fusion.sparse import atlas_arrays
from boneatlas.metrics.overlap import compute_dice
from support.shapes import GRID, create_aligned_atlases, create_ball, create_jittered_bones

parametrize_methods = pytest.mark.parametrize("method", LABEL_METHODS)


def assert_fusions_equal(a, b):
    np.testing.assert_array_equal(a.labels.array, b.labels.array)
    np.testing.assert_array_equal(a.probability.array, b.probability.array)
    assert a.weights == b.weights


@parametrize_methods
@pytest.mark.parametrize("copy_count", [1, 4])
def test_fuse_atlases_returns_identical_atlases_unchanged(method, copy_count):
    labels, names = create_jittered_bones(0, 1, (70000, 2))[0], {2: "L2", 70000: "rib"}
    fusion = fuse_atlases(create_aligned_atlases([labels] * copy_count, names=names), method)
    np.testing.assert_array_equal(fusion.labels.array, labels)
    assert fusion.labels.names == names
    assert list(fusion.weights.values()) == pytest.approx([1 / copy_count] * copy_count)
    assert fusion.bone_hu is None


@parametrize_methods
def test_fuse_atlases_labels_come_from_atlases_and_match_probability(method):
    labels, fractions = create_jittered_bones(1, 4, (9, 300, 4)), []
    fusion = fuse_atlases(
        create_aligned_atlases(labels), method, progress=lambda stage, fraction: fractions.append(fraction)
    )
    fused, probability = fusion.labels.array, fusion.probability.array
    assert (labels == fused).any(axis=0).all()
    np.testing.assert_array_equal(probability > 0.5, fused > 0)
    np.testing.assert_array_equal(probability >= 0.5, fused > 0)
    assert (probability.min(), probability.max()) == (0, 1)
    assert sum(fusion.weights.values()) == pytest.approx(1)
    assert np.diff(fractions).min() > -1e-9
    assert fractions[-1] == 1


@parametrize_methods
def test_fuse_atlases_is_independent_of_atlas_order_threads_and_spilling(method, monkeypatch):
    atlases = create_aligned_atlases(create_jittered_bones(2, 4, (1, 2)))
    expected = fuse_atlases(atlases, method)
    assert_fusions_equal(fuse_atlases(atlases[::-1], method), expected)
    monkeypatch.setattr(atlas_arrays, "MEMORY_BUDGET_BYTES", 10_000)
    assert_fusions_equal(fuse_atlases(atlases, method), expected)
    monkeypatch.setenv("BONEATLAS_THREADS", "1")
    assert_fusions_equal(fuse_atlases(atlases, method), expected)


@parametrize_methods
def test_fuse_atlases_breaks_label_tie_by_lowest_value(method):
    np.testing.assert_array_equal(
        fuse_atlases(create_aligned_atlases([7 * create_ball(), 3 * create_ball()]), method).labels.array,
        3 * create_ball(),
    )


def test_fuse_atlases_breaks_vote_tie_by_background():
    a, b = create_ball((2, 0, 0)), create_ball((-2, 0, 0))
    np.testing.assert_array_equal(fuse_atlases(create_aligned_atlases([a, b]), "vote").labels.array, a & b)


@parametrize_methods
def test_fuse_atlases_ignores_atlas_outside_its_fov(method):
    bone, in_fov = create_ball(), np.broadcast_to(np.arange(GRID.shape[2]) < 22, GRID.shape)
    cts = [np.where(in_fov, 400.0, np.nan)] * 3 + [np.full(GRID.shape, 400.0)]
    invalid_labels = np.where(in_fov, bone, 5)
    fusion = fuse_atlases(
        create_aligned_atlases(
            [bone & in_fov, bone & in_fov, invalid_labels, bone], [in_fov] * 3 + [None], cts
        ),
        method,
    )
    np.testing.assert_array_equal(fusion.labels.array, bone)
    np.testing.assert_allclose(fusion.bone_hu.array, 400 * bone, rtol=1e-5)
    assert max(fusion.weights, key=fusion.weights.get) == "atlas 3"


def test_fuse_atlases_does_not_treat_fov_boundary_as_surface():
    labels, in_fov = (
        [create_ball(), create_ball((0, 6, 0))],
        np.broadcast_to(np.arange(GRID.shape[2]) < 23, GRID.shape),
    )
    untruncated, truncated = (
        fuse_atlases(create_aligned_atlases(labels, fov_masks), "sba").labels.array
        for fov_masks in (None, [in_fov, None])
    )
    np.testing.assert_array_equal(truncated[in_fov], untruncated[in_fov])


@parametrize_methods
def test_fuse_atlases_tolerates_empty_atlas(method):
    empty = np.zeros(GRID.shape, bool)
    fusion = fuse_atlases(create_aligned_atlases([create_ball(), empty, create_ball()]), method)
    np.testing.assert_array_equal(fusion.labels.array, create_ball())
    assert fusion.weights["atlas 1"] == pytest.approx(1 / 3 if method == "vote" else 0)
    empty_fusion = fuse_atlases(create_aligned_atlases([empty, empty], cts=[np.ones(GRID.shape)] * 2), method)
    assert not np.any([empty_fusion.labels.array, empty_fusion.probability.array, empty_fusion.bone_hu.array])
    assert empty_fusion.weights == {"atlas 0": 0.5, "atlas 1": 0.5}


@parametrize_methods
def test_fuse_atlases_follows_majority_on_missing_or_mislabelled_bone(method):
    labels = create_jittered_bones(5, 5, (1, 2))
    majority = (labels == 2).sum(axis=0) >= 3
    labels[0][labels[0] == 2] = 0
    labels[1][labels[1] == 1] = 9
    fusion = fuse_atlases(create_aligned_atlases(labels), method)
    assert compute_dice(fusion.labels.array == 2, majority) > 0.6
    assert np.count_nonzero(fusion.labels.array == 9) < 0.1 * np.count_nonzero(fusion.labels.array == 1)


@parametrize_methods
def test_fuse_atlases_is_finite_for_atlas_without_background(method):
    fusion = fuse_atlases(
        create_aligned_atlases([np.ones(GRID.shape, bool), create_ball(), create_ball()]), method
    )
    assert np.isfinite(fusion.probability.array).all()
    assert compute_dice(fusion.labels.array > 0, create_ball()) > 0.95


def test_fuse_atlases_fills_bone_hu_outside_fov_of_cts():
    in_fov = np.broadcast_to(np.arange(GRID.shape[2]) < 22, GRID.shape)
    fusion = fuse_atlases(
        create_aligned_atlases(
            [create_ball()] * 2, [in_fov, None], [np.full(GRID.shape, 600, np.int16), None]
        ),
        "vote",
    )
    np.testing.assert_array_equal(fusion.bone_hu.array, 600 * create_ball())


def test_fuse_atlases_rejects_invalid_input():
    atlases = create_aligned_atlases([create_ball(), create_ball()])
    other_grid_atlas = replace(
        create_aligned_atlases([create_ball()], grid=Grid.axial(GRID.shape, (1, 1, 1)))[0], name="shifted"
    )
    for inputs, method, expected_message in [
        (atlases, "l-image", "needs the target's MR.*vote, sba"),
        (atlases, "staple", "no fusion method 'staple'.*g-staple"),
        ([], "vote", "nothing to fuse"),
        ([atlases[0]] * 2, "vote", "same name"),
        ([*atlases, other_grid_atlas], "sba", "shifted is not on the grid"),
    ]:
        with pytest.raises(InputError, match=expected_message):
            fuse_atlases(inputs, method)


@pytest.mark.parametrize(
    "setting", [{"window_mm": 0}, {"window_mm": np.nan}, {"beta": -1}, {"beta": np.inf}, {"iterations": 0}]
)
def test_fusion_settings_rejects_invalid_values(setting):
    with pytest.raises(InputError, match="cannot be"):
        FusionSettings(**setting)


def test_fusion_options_import_only_standard_library():
    script = "import sys, boneatlas.common.options.fusion; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
