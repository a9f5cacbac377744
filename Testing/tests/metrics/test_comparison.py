import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from scipy.spatial.distance import cdist

from boneatlas.common.errors import InputError
from boneatlas.core.affine import create_affine_matrix
from boneatlas.core.grid import Grid
from boneatlas.core.volume import Volume
from boneatlas.metrics.comparison import compare_labels
from boneatlas.metrics.overlap import compute_dice
from support.shapes import GRID, create_ball, create_jittered_bones, create_label_map

LEFT, RIGHT = create_ball((-9, 0, 0)), create_ball((9, 0, 0))


@given(st.integers(0, 1000), st.floats(-0.4, 0.4))
def test_compare_labels_measures_equal_their_definitions(seed, shear):
    predicted, reference = create_jittered_bones(seed, 2) > 0
    grid = GRID.moved(create_affine_matrix(np.array([[1, 0, 0], [0, 1, shear], [0, 0, 1]]), np.zeros(3)))
    measures = compare_labels(create_label_map(predicted, grid), create_label_map(reference, grid)).overall
    points, intersection = grid.points(), (predicted & reference).sum()
    surface, reference_surface = (
        points[a & ~ndimage.binary_erosion(a, border_value=1)] for a in (predicted, reference)
    )
    distances = cdist(surface, reference_surface)
    directed_distances = distances.min(0), distances.min(1)
    assert (
        measures.dice
        == pytest.approx(2 * intersection / (predicted.sum() + reference.sum()))
        == compute_dice(predicted, reference)
    )
    assert measures.jaccard == pytest.approx(intersection / (predicted | reference).sum())
    assert measures.relative_volume_difference_percent == pytest.approx(
        100 * (predicted.sum() / reference.sum() - 1)
    )
    assert measures.sensitivity == pytest.approx(intersection / reference.sum())
    assert measures.precision == pytest.approx(intersection / predicted.sum())
    assert measures.mean_surface_distance_mm == pytest.approx(
        (directed_distances[0].mean() + directed_distances[1].mean()) / 2
    )
    assert measures.hausdorff_mm == pytest.approx(max(map(max, directed_distances)))
    assert measures.hausdorff_95_mm == pytest.approx(
        max(np.percentile(directed, 95) for directed in directed_distances)
    )
    assert measures.distance_error_mm == pytest.approx(
        cdist(reference_surface, points[predicted]).min(1).mean()
    )


def test_compare_labels_counts_26_connected_fragments_by_volume():
    grid, predicted = Grid.axial((20, 20, 20), (5, 2, 1)), np.zeros((20, 20, 20), bool)
    predicted[0, 0, 0] = predicted[1, 1, 1] = predicted[5, :5, :10] = predicted[10, :3, :17] = True
    measures = compare_labels(
        create_label_map(predicted, grid), create_label_map(np.ones_like(predicted), grid)
    ).overall
    assert (measures.fragments, measures.large_fragments) == (3, 1)
    assert (measures.reference_fragments, measures.reference_large_fragments) == (1, 1)


def test_compare_labels_matches_bones_by_name_and_reports_missing_ones():
    result = create_label_map(1 * LEFT + 2 * RIGHT, names={1: "L1", 2: "L2"})
    reference = create_label_map(2 * LEFT + 70000 * RIGHT, names={2: "vertebrae_L1", 70000: "L3"})
    comparison = compare_labels(result, reference)
    assert comparison.overall.dice == 1
    assert {name: bone.dice for name, bone in comparison.bones.items()} == {"L1": 1, "L2": 0, "L3": 0}
    assert (comparison.bones["L2"].sensitivity, comparison.bones["L3"].precision) == (None, None)
    assert comparison.bones["L3"].hausdorff_mm is None


@pytest.mark.parametrize(
    ("array", "names", "expected"),
    [
        (1 * LEFT + 2 * RIGHT, {}, {"L1": 1, "L2": 1}),
        (1 * LEFT, {}, {"L1": 1, "L2": 0}),
        (LEFT | RIGHT, {}, {}),
        (255 * LEFT, {}, {}),
        (LEFT, {1: "bone"}, {}),
    ],
)
def test_compare_labels_matches_unnamed_labels(array, names, expected):
    label_maps = (
        create_label_map(array, names=names),
        create_label_map(1 * LEFT + 2 * RIGHT, names={1: "L1", 2: "L2"}),
    )
    for comparison in (compare_labels(*label_maps), compare_labels(*label_maps[::-1])):
        assert {name: bone.dice for name, bone in comparison.bones.items()} == expected


def test_compare_labels_ignores_voxels_and_boundary_outside_mask():
    predicted, reference = np.zeros((2, *GRID.shape), bool)
    predicted[:, :, :20], reference[:, :, :23], predicted[:2] = True, True, True
    mask = np.zeros(GRID.shape, bool)
    mask[3:8, 5:15, 5:] = True
    measures = compare_labels(
        create_label_map(predicted), create_label_map(reference), Volume(mask, GRID)
    ).overall
    assert measures.precision == 1
    assert measures.mean_surface_distance_mm == pytest.approx(3 * 0.9)


def test_compare_labels_returns_none_for_undefined_measures():
    empty = create_label_map(np.zeros(GRID.shape))
    overall = json.loads(json.dumps(compare_labels(empty, empty).as_dict(), allow_nan=False))["overall"]
    assert (overall["dice"], overall["hausdorff_mm"], overall["fragments"]) == (None, None, 0)
    assert compare_labels(empty, create_label_map(LEFT)).overall.dice == 0


def test_compare_labels_ignores_names_of_absent_labels():
    union = create_label_map(LEFT | RIGHT, names={1: "bone", 2: "L2"})
    reference = create_label_map(1 * LEFT + 2 * RIGHT, names={1: "L1", 2: "L2"})
    comparison = compare_labels(union, reference)
    assert (comparison.overall.dice, comparison.bones) == (1, {})


def test_compare_labels_rejects_different_grids():
    with pytest.raises(InputError, match="different grids"):
        compare_labels(create_label_map(LEFT), create_label_map(LEFT, Grid.axial(GRID.shape, (1, 1, 1))))
