import numpy as np
import pytest

from boneatlas.common.errors import BoneAtlasError, OutputError
from boneatlas.core.affine import create_affine_matrix
from boneatlas.core.boxes import find_bounding_box
from boneatlas.core.grid import Grid
from boneatlas.core.resampling import resample
from boneatlas.io.images import read_volume, write_volume
from boneatlas.io.labels import read_labels, write_segmentation
from boneatlas.workflows.fuse_labels import fuse_labels
from support.shapes import GRID, create_ball, create_label_map

LEFT, RIGHT = create_ball((-9, 0, 0)), create_ball((9, 0, 0))
NAMES = {4: "L4", 70000: "L5"}
BONES = create_label_map(4 * LEFT + 70000 * RIGHT, names=NAMES)


@pytest.mark.parametrize("extension", [".nii.gz", ".seg.nrrd"])
def test_fuse_labels_matches_and_writes_bones_by_name(tmp_path, extension):
    maps = [BONES, create_label_map(2 * LEFT + 4 * RIGHT, names={2: "vertebrae_L4", 4: "l5"}), BONES]
    paths = [tmp_path / f"{index}.nii.gz" for index in range(3)]
    for labels, path in zip(maps, paths, strict=True):
        write_segmentation(labels, path)
    output_path, probability = tmp_path / f"fused{extension}", tmp_path / "probability.nii.gz"
    fusion = fuse_labels(paths, output_path, method="sba", probability=probability)
    assert read_labels(output_path).names == NAMES
    np.testing.assert_array_equal(read_labels(output_path).array, BONES.array)
    np.testing.assert_array_equal(read_volume(probability).array, LEFT | RIGHT)
    assert list(fusion.weights) == [str(path) for path in paths]


def test_fuse_labels_counts_votes_only_in_each_fov():
    half = BONES.cropped((slice(None), slice(None), slice(0, 20)))
    transposed_grid = Grid(GRID.shape[::-1], GRID.index_to_world[:, [2, 1, 0, 3]])
    finer = resample(half, half.grid.with_spacing(half.grid.spacing / 3))
    first = resample(BONES, transposed_grid)
    fusion = fuse_labels([first, half, finer], method="vote")
    assert fusion.labels.grid.matches(transposed_grid)
    np.testing.assert_array_equal(fusion.labels.array, first.array)


def test_fuse_labels_treats_unnamed_masks_as_one_bone():
    fusion = fuse_labels(
        [create_label_map(255 * LEFT), create_label_map(255 * LEFT), create_label_map(LEFT)],
        method="g-staple",
    )
    np.testing.assert_array_equal(fusion.labels.array, 255 * LEFT)
    assert fusion.labels.names == {255: "bone"}


def test_fuse_labels_never_replaces_shared_names_file(tmp_path):
    table, text = tmp_path / "labels.csv", "value,name,note\n4,L4,mine\n70000,L5,\n9,skull,\n"
    table.write_text(text)
    other = create_label_map(BONES.array, names={4: "C4", 70000: "C5"})
    fuse_labels([other], tmp_path / "fused.nii.gz", method="vote")
    assert read_labels(tmp_path / "fused.nii.gz").names == other.names
    fuse_labels([BONES], tmp_path / "labels.nii.gz", method="vote")
    with pytest.raises(OutputError, match="never replaced"):
        fuse_labels([other], tmp_path / "labels.nii.gz", method="vote", overwrite=True)
    assert table.read_text() == text
    assert read_labels(tmp_path / "labels.nii.gz").names == NAMES


def test_fuse_labels_replaces_output_only_with_overwrite(tmp_path):
    output_path = tmp_path / "fused.nii.gz"
    write_volume(create_label_map(LEFT), output_path)
    with pytest.raises(OutputError, match="already exists"):
        fuse_labels([BONES], output_path, method="vote", probability=tmp_path / "p.nii.gz")
    assert list(tmp_path.iterdir()) == [output_path]
    fuse_labels([BONES], output_path, method="vote", overwrite=True)
    np.testing.assert_array_equal(read_labels(output_path).array, BONES.array)


def test_fuse_labels_writes_nothing_for_invalid_input(tmp_path):
    output_path = tmp_path / "fused.nii.gz"
    disjoint = create_label_map(LEFT, GRID.moved(create_affine_matrix(np.eye(3), np.array([500, 0, 0]))))
    for maps, options, expected_message in [
        ([BONES, disjoint], {}, "label map 2 does not overlap label map 1"),
        ([BONES, tmp_path / "missing.nii.gz"], {}, "missing.nii.gz does not exist"),
        ([create_label_map(0 * LEFT)], {}, "is an empty label map"),
        ([], {}, "at least one"),
        ([BONES], {"method": "l-image"}, "For label maps alone"),
        ([BONES], {"probability": output_path}, "two names"),
        ([BONES], {"probability": tmp_path / "p.png"}, "no format"),
    ]:
        with pytest.raises(BoneAtlasError, match=expected_message):
            fuse_labels(maps, output_path, **{"method": "vote", **options})
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("method", ["vote", "sba", "g-staple"])
@pytest.mark.parametrize("complete_count", [1, 2])
def test_fuse_labels_gives_cropped_maps_the_uncropped_result_in_any_order(method, complete_count):
    incomplete = create_label_map(4 * LEFT, names={4: "L4"})
    maps = [BONES] * complete_count + [incomplete] * (3 - complete_count)
    expected = fuse_labels(maps, method=method).labels
    assert expected.array[LEFT].all()
    cropped_maps = [labels.cropped(find_bounding_box(labels.array)) for labels in maps]
    for order in (1, -1):
        fused = fuse_labels(cropped_maps[::order], method=method).labels
        np.testing.assert_array_equal(resample(fused, GRID).array, expected.array)


def test_fuse_labels_extends_first_grid_to_the_labels_of_the_others():
    first = create_label_map(4 * LEFT, names={4: "L4"}).cropped(find_bounding_box(LEFT, 2))
    fused = fuse_labels([first, BONES], method="vote").labels
    np.testing.assert_array_equal(resample(fused, GRID).array, BONES.array)
