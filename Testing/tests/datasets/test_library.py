import os

import numpy as np
import pytest

from boneatlas import Atlas, AtlasLibrary, Grid, InputError, Volume
from boneatlas.datasets.atlas import Modality
from boneatlas.datasets.library import open_library
from support.studies import LARGE_TRANSLATION, write_case_volumes
from support.volumes import (
    OBLIQUE,
    assert_volumes_equal,
    create_small_ct,
    create_small_labels,
    create_small_mr,
)

DISTANT_GRID = OBLIQUE.moved(LARGE_TRANSLATION)
MR, CT, LABELS = create_small_mr(), create_small_ct(), create_small_labels()
INVALID_CONTENTS = [
    ({"mr": CT, "labels": LABELS}, "looks like a CT"),
    ({"ct": MR, "labels": LABELS}, "not a CT in Hounsfield units"),
    ({"labels": Volume(LABELS.array * 0, OBLIQUE)}, "empty label map"),
    ({"mr": MR.cropped(np.s_[:, :4, :]), "labels": LABELS}, "lie outside"),
    ({"labels": LABELS, "mask": Volume(LABELS.array == 0, OBLIQUE)}, "excludes all the bone"),
]


def load_case(directory, **volumes):
    write_case_volumes(directory / "a", **volumes)
    return AtlasLibrary.from_directory(directory)["a"]


def test_from_directory_loads_each_atlas_only_when_it_is_accessed(tmp_path):
    write_case_volumes(tmp_path / "a", mr=MR, labels=LABELS)
    os.truncate(write_case_volumes(tmp_path / "b", mr=MR, labels=LABELS) / "mr.nii.gz", 900)
    library = AtlasLibrary.from_directory(tmp_path)
    assert (len(library), library.names, "b" in library, "c" in library) == (2, ["a", "b"], True, False)
    atlases = iter(library)
    assert_volumes_equal(next(atlases).mr, MR)
    with pytest.raises(InputError, match="damaged"):
        next(atlases)


@pytest.mark.parametrize("images", [{}, {"ct": CT}, {"mr": MR}, {"mr": MR, "ct": CT}])
def test_getitem_loads_an_atlas_with_any_modalities(tmp_path, images):
    from_files = load_case(tmp_path, labels=LABELS, **images)
    for atlas in (from_files, AtlasLibrary.from_atlases([Atlas("a", LABELS, images)])["a"]):
        assert set(atlas.images) == set(images)
        assert (atlas.mr is not None, atlas.ct is not None) == ("mr" in images, "ct" in images)
        assert_volumes_equal(atlas.labels, LABELS)


@pytest.mark.parametrize(
    ("volumes", "expected_message"),
    [*INVALID_CONTENTS, ({"ct": Volume(np.minimum(CT.array, 100), OBLIQUE)}, "no bone above 140 HU")],
)
def test_getitem_rejects_invalid_contents_of_files(tmp_path, volumes, expected_message):
    with pytest.raises(InputError, match=expected_message):
        load_case(tmp_path, **{"mr": MR, **volumes})


@pytest.mark.parametrize(("volumes", "expected_message"), INVALID_CONTENTS)
def test_getitem_rejects_invalid_contents_in_memory(volumes, expected_message):
    images = {"mr": MR} | {modality: volumes[modality] for modality in Modality if modality in volumes}
    library = AtlasLibrary.from_atlases([Atlas("a", volumes["labels"], images, volumes.get("mask"))])
    with pytest.raises(InputError, match=f"Atlas a: .*{expected_message}"):
        library["a"]


@pytest.mark.parametrize("has_mask", [False, True])
def test_getitem_restricts_bone_from_a_ct_to_its_field_of_view(tmp_path, has_mask):
    ct = CT.cropped(np.s_[:8, :, :])
    masks = {"mask": Volume(np.indices(OBLIQUE.shape)[0] >= 3, OBLIQUE)} if has_mask else {}
    atlas = load_case(tmp_path, mr=MR, ct=ct, **masks)
    assert_volumes_equal(atlas.labels, Volume(ct.array > 140, ct.grid))
    assert atlas.valid_mask.grid.matches(OBLIQUE if has_mask else ct.grid)
    assert np.flatnonzero(atlas.valid_mask.array[:, 0, 0]).tolist() == list(range(3 if has_mask else 0, 8))


def test_getitem_does_not_restrict_labels_to_their_own_grid(tmp_path):
    labels = LABELS.cropped(np.s_[4:6, 5:-5, 5:-5])
    ct = create_small_ct(Grid((12, 20, 20), OBLIQUE.index_to_world))
    atlas = load_case(tmp_path, mr=MR, labels=labels, ct=ct)
    assert_volumes_equal(atlas.labels, labels)
    assert atlas.valid_mask is None


def test_check_headers_lists_every_error(tmp_path):
    write_case_volumes(tmp_path / "valid", mr=MR, labels=LABELS)
    write_case_volumes(tmp_path / "a", labels=LABELS)
    write_case_volumes(tmp_path / "b", mr=MR)
    os.truncate(write_case_volumes(tmp_path / "c", mr=MR, labels=LABELS) / "mr.nii.gz", 900)
    write_case_volumes(
        tmp_path / "d", mr=MR, labels=create_small_labels(DISTANT_GRID), ct=create_small_ct(DISTANT_GRID)
    )
    (write_case_volumes(tmp_path / "e", mr=MR, labels=LABELS) / "labels.csv").write_text("value,name\nx,C1")
    (write_case_volumes(tmp_path / "f", mr=MR, labels=LABELS) / "labels.nrrd").touch()
    with pytest.raises(InputError) as error:
        AtlasLibrary.from_directory(tmp_path).check_headers([Modality.MR])
    heading, *lines = str(error.value).replace(f"{tmp_path}{os.sep}", "").replace(os.sep, "/").splitlines()
    assert "7 errors" in heading
    prefixes = ["a has no MR", "b has neither", "c/mr.nii.gz is damaged", "d/ct.nii.gz lies outside"]
    prefixes += ["d/labels.nii.gz lies outside", "e/labels.csv, line 2", "f has more than one labels"]
    assert [line[2 : 2 + len(prefix)] for line, prefix in zip(lines, prefixes, strict=True)] == prefixes


def test_check_headers_rejects_a_ct_in_memory_that_is_outside_the_mr():
    atlas = Atlas("a", LABELS, {"ct": create_small_ct(DISTANT_GRID), "mr": MR})
    with pytest.raises(InputError, match="Atlas a: its ct lies outside its mr"):
        AtlasLibrary.from_atlases([atlas]).check_headers()


def test_open_library_sorts_and_excludes_atlases():
    atlases = [Atlas(name, LABELS) for name in "cba"]
    assert open_library(atlases, ["b"]).names == ["a", "c"]
    with pytest.raises(InputError, match="no case named d"):
        open_library(atlases, ["d"])
    with pytest.raises(InputError, match="No atlas is left"):
        open_library(atlases, ["a", "b", "c"]).check_headers()


@pytest.mark.parametrize("name", ["", "..", "../a", "a/b", "a\\b", "C:a", ".a", "run.json", "Labels.csv", 1])
def test_from_atlases_rejects_a_name_that_no_case_directory_can_have(name):
    with pytest.raises(InputError, match="cannot be the name of an atlas"):
        AtlasLibrary.from_atlases([Atlas(name, LABELS)])


def test_from_atlases_rejects_duplicate_names_and_other_types():
    with pytest.raises(InputError, match="same name"):
        AtlasLibrary.from_atlases([Atlas("a", LABELS)] * 2)
    with pytest.raises(InputError, match="contains a str"):
        AtlasLibrary.from_atlases(["library/a"])


@pytest.mark.parametrize(
    ("images", "expected_message"),
    [({"CT": CT}, "unknown modality 'CT'"), ({"mr": "mr.nii"}, "str as its mr")],
)
def test_atlas_rejects_invalid_images(images, expected_message):
    with pytest.raises(InputError, match=expected_message):
        Atlas("a", LABELS, images)
