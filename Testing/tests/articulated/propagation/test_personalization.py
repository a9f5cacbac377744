import numpy as np

from boneatlas.articulated.propagation.personalization import personalize_atlas, split_into_rigid_parts
from boneatlas.articulated.propagation.rasterization import rasterize_labels
from boneatlas.workflows.storage.articulated_atlas import read_articulated_atlas
from support.block_bones import BLOCK_GRID, create_block_labels


def test_split_into_rigid_parts_separates_bones_and_keeps_small_components():
    labels = create_block_labels([(7, 2, 12), (7, 20, 45)], {7: "bone"})
    labels.array[14, 2, 2] = labels.array[48, 2, 2] = 7
    parts = split_into_rigid_parts(labels)
    assert [(part.name, part.value) for part in parts] == [("bone", 7), ("bone, part 2", 7)]
    assert [part.core_mask.array.sum() for part in parts] == [25 * 144, 10 * 144]
    part_numbers = rasterize_labels([part.full_mask for part in parts], BLOCK_GRID).array
    assert np.array_equal(part_numbers > 0, labels.array > 0)
    assert (part_numbers[48, 2, 2], part_numbers[14, 2, 2]) == (1, 2)


def test_split_into_rigid_parts_keeps_a_known_bone_with_two_components_whole():
    labels = create_block_labels([(1, 2, 12), (1, 20, 45)], {1: "C1"})
    assert [part.name for part in split_into_rigid_parts(labels)] == ["C1"]


def test_split_into_rigid_parts_gives_unique_names():
    spans = [(1, 2, 12), (1, 14, 24), (2, 26, 36), (3, 38, 48)]
    labels = create_block_labels(spans, {1: "rib", 2: "rib, part 2", 3: "rib"})
    assert len({part.name for part in split_into_rigid_parts(labels)}) == 4


def test_personalize_atlas_keeps_trained_joints_and_makes_the_others_generic():
    trained_atlas = read_articulated_atlas(None)
    labels = create_block_labels(
        [(1, 32, 42), (2, 21, 31), (3, 10, 20)], {1: "vertebrae_C3", 2: "c4", 3: "implant"}
    )
    articulation = personalize_atlas(split_into_rigid_parts(labels), trained_atlas, {}).articulation
    trained_pairs = [
        {trained_atlas.names[index] for index in pair} for pair in trained_atlas.articulation.pairs
    ]
    first_row = 7 * trained_pairs.index({"C3", "C4"})
    rigid_rows = slice(first_row, first_row + 6)
    assert [set(pair) for pair in articulation.pairs] == [{0, 1}, {1, 2}]
    assert np.allclose(
        articulation.covariance[:6, :6], trained_atlas.articulation.covariance[rigid_rows, rigid_rows]
    )
    assert np.allclose(articulation.covariance[7:13, 7:13], np.eye(6))
