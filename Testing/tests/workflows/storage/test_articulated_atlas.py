import json
from dataclasses import replace

import numpy as np
import pytest

from boneatlas.articulated.model.region_anatomy import NECK_ANATOMY
from boneatlas.common.errors import CorruptFileError, InputError, RegistrationError
from boneatlas.workflows.adapt import adapt
from boneatlas.workflows.storage.articulated_atlas import (
    NECK_ATLAS,
    read_articulated_atlas,
    write_articulated_atlas,
)
from boneatlas.workflows.train import train
from support.toy_spine import create_toy_case


@pytest.fixture(scope="module")
def atlas():
    return train([create_toy_case(seed)[:2] for seed in range(2)]).atlas


@pytest.fixture(scope="module")
def atlas_path(atlas, tmp_path_factory):
    path = tmp_path_factory.mktemp("atlas") / "toy.atlas"
    write_articulated_atlas(atlas, path)
    return path


def write_modified_copy(atlas_path, output_path, **changes):
    with np.load(atlas_path) as arrays:
        np.savez(output_path, **(dict(arrays) | changes))
    return output_path


def read_header(atlas_path):
    with np.load(atlas_path) as arrays:
        return json.loads(str(arrays["header"]))


def write_copy_with_anatomy(atlas_path, output_path, **changes):
    header = read_header(atlas_path)
    header["anatomy"] |= changes
    return write_modified_copy(atlas_path, output_path, header=json.dumps(header))


def test_write_articulated_atlas_round_trips_within_quantization(atlas, atlas_path):
    loaded = read_articulated_atlas(atlas_path)
    assert (loaded.names, loaded.modality) == (atlas.names, "ct")
    for key in ("pairs", "pivots", "covariance"):
        np.testing.assert_array_equal(getattr(loaded.articulation, key), getattr(atlas.articulation, key))
    for bone, expected in zip(loaded.bones, atlas.bones, strict=True):
        assert bone.case_count == 2
        assert bone.grid.matches(expected.grid)
        np.testing.assert_array_equal(bone.valid_mask, expected.valid_mask)
        np.testing.assert_allclose(bone.probability, expected.probability, atol=0.002)
        np.testing.assert_allclose(bone.appearance, expected.appearance, atol=0.0042)


def test_read_articulated_atlas_rejects_newer_format_version(atlas_path, tmp_path):
    header = json.dumps({"format": "boneatlas articulated atlas", "version": 3})
    with pytest.raises(InputError, match="Update boneatlas"):
        read_articulated_atlas(write_modified_copy(atlas_path, tmp_path / "new.npz", header=header))


@pytest.mark.parametrize(
    "changes",
    [
        {"header": np.array([{"needs": "pickle"}], object)},
        {"header": "[]"},
        {"pairs": np.array([[0, 1], [1, 2], [2, 9]])},
        {"covariance": -np.eye(21)},
        {"shape_1": np.zeros((3, 3, 3), np.uint8)},
        {"grid_0": np.zeros((4, 4))},
    ],
)
def test_read_articulated_atlas_rejects_invalid_contents(atlas_path, tmp_path, changes):
    with pytest.raises(CorruptFileError, match=r"invalid\.npz is damaged"):
        read_articulated_atlas(write_modified_copy(atlas_path, tmp_path / "invalid.npz", **changes))


def test_read_articulated_atlas_rejects_truncated_or_corrupted_file(atlas_path, tmp_path):
    content = atlas_path.read_bytes()
    middle = len(content) // 2
    for corrupted in (b"", content[:middle], content[:middle] + bytes(400) + content[middle + 400 :]):
        (tmp_path / "corrupted").write_bytes(corrupted)
        with pytest.raises(CorruptFileError, match="is damaged"):
            read_articulated_atlas(tmp_path / "corrupted")


def test_read_articulated_atlas_defaults_to_shipped_neck_atlas():
    atlas = read_articulated_atlas()
    assert atlas.names == ["skull", "mandible", "C1", "C2", "C3", "C4", "C5", "C6", "C7", "T1", "T2"]
    assert min(bone.case_count for bone in atlas.bones) >= 10
    assert NECK_ATLAS.stat().st_size < 15e6
    assert "CC BY-SA" in atlas.terms
    assert [bone for bone, _, _ in atlas.articulation.get_activation_order(0)][2:] == list(range(3, 11))


def test_train_writes_the_anatomy_of_the_shipped_atlas_in_version_2(tmp_path):
    train([create_toy_case(0)[:2]], tmp_path / "toy.npz")
    header, shipped_header = read_header(tmp_path / "toy.npz"), read_header(NECK_ATLAS)
    assert header["version"] == shipped_header["version"] == 2
    assert header["anatomy"] == shipped_header["anatomy"]


def test_write_articulated_atlas_round_trips_anatomy(atlas, tmp_path):
    anatomy = replace(NECK_ANATOMY, presence_shift_mm=15.5, common_rotations_deg=((1, 2.5, 3),))
    write_articulated_atlas(replace(atlas, anatomy=anatomy), tmp_path / "toy.npz")
    assert read_articulated_atlas(tmp_path / "toy.npz").anatomy == anatomy


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("presence_shift_mm", 0),
        ("presence_shift_mm", "7"),
        ("sufficient_evidence", -1),
        ("sufficient_evidence", float("inf")),
        ("trial_rotation_deg", float("nan")),
        ("trial_rotation_deg", True),
        ("normal_overlap_fraction", 1.5),
        ("similar_volume_ratio", 0.5),
        ("common_rotations_deg", []),
        ("common_rotations_deg", [[0, 0]]),
        ("uncommon_rotations_deg", [[0, 0, None]]),
        ("misspelled_name", 1),
    ],
)
def test_read_articulated_atlas_names_invalid_anatomy_field(atlas_path, tmp_path, name, value):
    path = write_copy_with_anatomy(atlas_path, tmp_path / "invalid.npz", **{name: value})
    with pytest.raises(CorruptFileError, match=rf"is damaged.*\b{name}"):
        read_articulated_atlas(path)


@pytest.mark.parametrize("changes", [{"anatomy": {}}, {"anatomy": None}, {"version": 0}, {"version": 1.5}])
def test_read_articulated_atlas_rejects_missing_anatomy_or_invalid_version(atlas_path, tmp_path, changes):
    header = json.dumps(read_header(atlas_path) | changes)
    with pytest.raises(CorruptFileError, match="is damaged"):
        read_articulated_atlas(write_modified_copy(atlas_path, tmp_path / "invalid.npz", header=header))


def test_adapt_uses_the_anatomy_in_the_atlas_file(atlas_path, tmp_path):
    ct = create_toy_case(5)[0]
    rotated_path = write_copy_with_anatomy(
        atlas_path, tmp_path / "rotated.npz", common_rotations_deg=[[9, 9, 9]]
    )
    poses, changed_poses = (
        [bone.pose for bone in adapt(ct, atlas=path).bones] for path in (atlas_path, rotated_path)
    )
    assert not np.array_equal(changed_poses, poses)
    strict_path = write_copy_with_anatomy(
        atlas_path, tmp_path / "strict.npz", min_evidence_per_bone=1e6, sufficient_evidence=1e6
    )
    with pytest.raises(RegistrationError):
        adapt(ct, atlas=strict_path)
