import json

import numpy as np
import pytest

from boneatlas import (
    Grid,
    InputError,
    LabelMap,
    Volume,
    fuse_labels,
    read_labels,
    resample,
    write_segmentation,
)
from boneatlas.fusion.review import disagreement, doubtful_regions
from boneatlas.fusion.uncertainty import compute_disagreement
from support.shapes import GRID, create_aligned_atlases, create_ball, create_jittered_bones, create_label_map

WIDE_GRID = Grid.axial((16, 40, 130), (3, 1, 1))
DISJOINT_GRID = Grid.axial(GRID.shape, (1, 1, 1), (500, 0, 0))
LEFT, RIGHT = create_ball((-9, 0, 0)), create_ball((9, 0, 0))
BONES = create_label_map(1 * LEFT + 2 * RIGHT, names={1: "L1", 2: "L2"})


def create_spine(radius_mm, values=(1, 2, 3)):
    balls = (create_ball((x, 0, 0), radius_mm, WIDE_GRID) for x in (-45, 0, 45))
    array = sum(value * ball for value, ball in zip(values, balls, strict=True))
    return create_label_map(array, WIDE_GRID, {1: "L1", 2: "L2", 3: "L3"})


def find_regions(label_maps, **keywords):
    fused = fuse_labels(label_maps).labels
    return doubtful_regions(disagreement(label_maps, fused), fused, **keywords)


def test_compute_disagreement_is_fraction_of_differing_atlases_in_fov():
    labels, fused = create_jittered_bones(0, 5, (1, 300)), create_jittered_bones(1, 1, (1, 7, 300))[0]
    in_fov = np.ones(labels.shape, bool)
    in_fov[0, 5:] = in_fov[:, :, :8] = False
    expected = ((labels != fused) & in_fov).sum(0) / np.maximum(in_fov.sum(0), 1)
    fraction = compute_disagreement(create_aligned_atlases(labels, in_fov), create_label_map(fused))
    np.testing.assert_allclose(fraction.array, expected, atol=1e-7)


def test_disagreement_matches_bones_by_name_across_grids(tmp_path):
    renumbered = create_label_map(2 * LEFT + 9 * RIGHT, names={2: "vertebrae_L1", 9: "L2"})
    finer = resample(renumbered, GRID.with_spacing(GRID.spacing / 3))
    misnamed = create_label_map(BONES.array, names={1: "L1", 2: "L3"})
    left_half = BONES.cropped((slice(None), slice(None), slice(0, 22)))
    paths = [tmp_path / f"{index}.seg.nrrd" for index in range(4)]
    for labels, path in zip((BONES, finer, misnamed, left_half), paths, strict=True):
        write_segmentation(labels, path)

    fraction = disagreement([read_labels(path) for path in paths], fuse_labels(paths).labels)

    assert fraction.grid.matches(GRID)
    np.testing.assert_allclose(fraction.array, RIGHT / 3, atol=1e-7)


def test_disagreement_matches_unnamed_bones_by_value():
    label_maps = [create_label_map(BONES.array), create_label_map(2 * LEFT + 2 * RIGHT)]
    np.testing.assert_array_equal(disagreement(label_maps, BONES).array, LEFT / 2)


@pytest.mark.parametrize(
    ("atlases", "fused", "expected_message"),
    [
        ([], BONES, "at least one label map"),
        (BONES, BONES, "must be a list"),
        ([BONES, "labels.nii.gz"], BONES, "label map 2 is not a LabelMap"),
        ([BONES], LabelMap(0.7 * LEFT, GRID), "`fused` is not a LabelMap of integers"),
        ([create_label_map(LEFT, DISJOINT_GRID)], BONES, "label map 1 does not overlap `fused`"),
    ],
)
def test_disagreement_rejects_invalid_input(atlases, fused, expected_message):
    with pytest.raises(InputError, match=expected_message):
        disagreement(atlases, fused)


def test_doubtful_regions_ignores_thin_rims():
    assert find_regions([create_spine(12)] * 3) == []
    assert find_regions([create_spine(radius_mm) for radius_mm in (11, 11.5, 12, 12.5, 13)]) == []


def test_doubtful_regions_lists_highest_disagreement_first():
    label_maps = [
        create_spine(11, (1, 2, 0)),
        create_spine(11.5, (1, 1, 0)),
        *map(create_spine, (12, 12.5, 13)),
    ]
    regions = find_regions(label_maps)
    assert [region["name"] for region in regions] == ["L3", "L2"]
    assert np.linalg.norm(regions[0]["centre_lps_mm"] - WIDE_GRID.centre - (45, 0, 0)) < 4
    assert 0.35 < regions[0]["disagreement"] < 0.45
    assert 6 < regions[0]["volume_ml"] < 10
    assert find_regions(label_maps, count=1) == regions[:1]
    stored = json.loads(json.dumps(regions[0], allow_nan=False))
    assert list(stored) == ["centre_lps_mm", "volume_ml", "disagreement", "name"]


def test_doubtful_regions_names_regions_from_labels_on_another_grid():
    finer = resample(BONES, GRID.with_spacing(GRID.spacing / 3))
    [region] = doubtful_regions(Volume(0.5 * RIGHT, GRID), finer)
    assert region["name"] == "L2"


@pytest.mark.parametrize(
    ("fraction", "expected_message"),
    [(Volume(0.5 * RIGHT, DISJOINT_GRID), "does not overlap"), (0.5 * RIGHT, "is not a Volume")],
)
def test_doubtful_regions_rejects_invalid_input(fraction, expected_message):
    with pytest.raises(InputError, match=expected_message):
        doubtful_regions(fraction, BONES)
