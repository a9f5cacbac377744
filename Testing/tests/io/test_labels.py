"""Reading and writing label maps."""

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st

from boneatlas.common.anatomy import get_colour
from boneatlas.common.errors import InputError
from boneatlas.common.files.tables import write_names
from boneatlas.core.itk import convert_to_itk
from boneatlas.core.volume import LabelMap, Volume
from boneatlas.io import labels as labels_module
from boneatlas.io.images import read_mask, write_volume
from boneatlas.io.labels import read_labels, write_labels, write_segmentation
from support.volumes import (
    OBLIQUE,
    TILTED,
    assert_volumes_equal,
    create_label_row,
    create_noise,
    create_placeholder_names,
    create_small_labels,
)


@pytest.mark.parametrize("dtype", ["u1", "i2", "i8", "f4", "f8"])
def test_read_labels_converts_to_smallest_unsigned_dtype(tmp_path, dtype):
    write_labels(create_small_labels().with_array(create_small_labels().array.astype(dtype)), tmp_path)
    labels = read_labels(tmp_path / "labels.nii.gz")
    assert_volumes_equal(labels, create_small_labels())
    assert (labels.array.dtype, labels.names) == (np.uint8, {1: "L5", 7: "T11"})


def test_read_labels_rounds_values_and_replaces_nan():
    labels = read_labels(create_label_row([np.nan, -1e-4, 2.9999, 3.0001, 70000.0]))
    assert labels.array.ravel().tolist() == [0, 0, 3, 3, 70000]
    assert labels.names == create_placeholder_names(3, 70000)


@given(st.lists(st.integers(0, 5), min_size=1, max_size=20))
def test_read_labels_finds_every_value_across_chunks(values):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(labels_module, "CHUNK_VOXELS", 3)
        assert set(read_labels(create_label_row(values), allow_empty=True).names) == set(values) - {0}


@pytest.mark.parametrize(
    ("volume", "expected_message"),
    [
        (create_label_row([0, -1]), "holds the value -1"),
        (create_label_row([0, 0.5]), "holds the value 0.5"),
        (create_label_row([0, np.inf]), "holds the value inf"),
        (create_label_row([0, 0]), "empty label map"),
        (create_noise(OBLIQUE), "over 1000 values"),
        (create_label_row(np.arange(60_000) % 256), "varies from voxel to voxel"),
    ],
)
def test_read_labels_rejects_array_that_is_not_a_label_map(volume, expected_message):
    with pytest.raises(InputError, match=expected_message):
        read_labels(volume)


@pytest.mark.parametrize(
    ("name", "tables"),
    [
        ("labels.nii", ["LABELS.CSV", "case/labels.csv"]),
        ("drawn.nii", ["case/labels.csv", "case/drawn.labels.csv"]),
    ],
)
def test_read_labels_prefers_nearest_names_table(tmp_path, name, tables):
    (tmp_path / "case").mkdir()
    path = tmp_path / "case" / name
    write_volume(create_small_labels(), path)
    assert read_labels(path).names == create_placeholder_names(1, 7)
    for table in tables:
        write_names({1: table, 2: "absent"}, tmp_path / table)
        assert read_labels(path).names == {1: table, 7: "label 7"}


@pytest.mark.parametrize(
    ("name", "other_name", "expected_name"),
    [
        ("regions/lesions.nii", "other.nii", "label 1"),
        ("regions/labels.nii", "labels.nii.gz", "label 1"),
        ("lesions.nii", "labels.nii.gz", "label 1"),
        ("lesions.nii", "case/labels.nii.gz", "label 1"),
        ("labels_corrected.nii", "labels.nii.gz", "skull"),
        ("case/labels_corrected.nii", "case/labels.nii.gz", "skull"),
        ("rater1.nii", "rater2.nii", "skull"),
    ],
)
def test_read_labels_ignores_table_of_other_label_maps(tmp_path, name, other_name, expected_name):
    write_names({1: "skull"}, tmp_path / "labels.csv")
    for path in (tmp_path / name, tmp_path / other_name):
        path.parent.mkdir(exist_ok=True)
        write_volume(create_small_labels(), path)
    assert read_labels(tmp_path / name).names[1] == expected_name


def test_read_labels_keeps_its_table_after_a_result_is_written_to_a_subdirectory(tmp_path):
    (tmp_path / "result").mkdir()
    for path, name in ((tmp_path / "bones.nii", "skull"), (tmp_path / "result/labels.nii.gz", "C1")):
        write_volume(create_small_labels(), path)
        write_names({1: name}, path.with_name("labels.csv"))
    assert read_labels(tmp_path / "bones.nii").names[1] == "skull"


def write_quantized_row(values, dtype, path):
    """Write `values` as integers of `dtype`, with the slope and the intercept that nibabel chooses."""
    image = nibabel.Nifti1Image(np.tile(np.asarray(values, float), (2, 2, 1)), np.eye(4))
    image.set_data_dtype(dtype)
    image.to_filename(path)
    return path


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.int16])
@pytest.mark.parametrize("label_count", [1, 24, 117, 200])
def test_read_labels_and_read_mask_restore_quantized_labels(tmp_path, dtype, label_count):
    path = write_quantized_row(range(label_count + 1), dtype, tmp_path / "a.nii")
    assert read_labels(path).array[:, 0, 0].tolist() == list(range(label_count + 1))
    assert read_mask(path).array[:, 0, 0].tolist() == [False] + [True] * label_count


@pytest.mark.parametrize("values", [np.linspace(0, 1, 9), np.linspace(0, 240, 999), np.arange(301)])
def test_read_labels_rejects_quantized_values_that_are_not_recoverable_labels(tmp_path, values):
    with pytest.raises(InputError, match="not a label map"):
        read_labels(write_quantized_row(values, np.uint8, tmp_path / "a.nii"))


@pytest.mark.parametrize("name", ["a.seg.nrrd", "A.SEG.NRRD", "a.nii.gz", "a.mha"])
def test_write_segmentation_round_trips_names(tmp_path, name):
    labels = LabelMap(create_small_labels().array, TILTED, {1: "=fémur, 骨 := 1\\n", 7: "T11"})
    write_segmentation(labels, tmp_path / name)
    assert_volumes_equal(read_labels(tmp_path / name), labels)
    assert read_labels(tmp_path / name).names == labels.names


def test_write_segmentation_stores_segment_colours(tmp_path):
    write_segmentation(create_small_labels(), tmp_path / "a.seg.nrrd")
    colour = sitk.ReadImage(tmp_path / "a.seg.nrrd").GetMetaData("Segment1_Color")
    assert [float(part) for part in colour.split()] == pytest.approx(get_colour("T11"), abs=1e-3)


def write_layers(planes_by_name, path, has_layer_fields=True):
    """Write a Slicer segmentation with one layer for each segment, which fills the given planes."""
    layers = np.zeros((len(planes_by_name), *OBLIQUE.shape), np.uint8)
    for layer, planes in zip(layers, planes_by_name.values(), strict=True):
        layer[planes] = 1
    image = sitk.Compose([convert_to_itk(Volume(layer, OBLIQUE)) for layer in layers])
    for number, name in enumerate(planes_by_name):
        fields = {"ID": f"s{number}", "Name": name} | (
            {"Layer": number, "LabelValue": 1} if has_layer_fields else {}
        )
        for key, text in fields.items():
            image.SetMetaData(f"Segment{number}_{key}", str(text))
    sitk.WriteImage(image, path)
    path.write_bytes(path.read_bytes().replace(b"kinds: vector", b"kinds: list"))
    return path


@pytest.mark.parametrize("has_layer_fields", [True, False])
def test_read_labels_merges_layers_and_uses_segment_names(tmp_path, has_layer_fields):
    segments = {"vertebrae_C3": np.s_[:6], "骨": np.s_[4:9]}
    path = write_layers(segments, tmp_path / "labels.seg.nrrd", has_layer_fields)
    write_names({1: "ignored"}, tmp_path / "labels.csv")
    labels = read_labels(path)
    assert labels.grid.matches(OBLIQUE)
    assert labels.names == {1: "C3", 2: "骨"}
    assert labels.array[:, 0, 0].tolist() == [1] * 6 + [2] * 3 + [0] * 3
    np.testing.assert_array_equal(read_mask(path).array, labels.array > 0)


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(("outer_name", "end"), [("body", 12), ("bone", 4)])
def test_read_labels_keeps_bones_under_larger_segment_in_any_order(tmp_path, order, outer_name, end):
    segments = [("C3", np.s_[:2]), ("rib 1", np.s_[2:4]), (outer_name, np.s_[:end])]
    labels = read_labels(write_layers(dict(segments[::order]), tmp_path / "a.seg.nrrd"))
    names = [labels.names[value] for value in labels.array[:end, 0, 0]]
    assert names == ["C3"] * 2 + ["rib 1"] * 2 + [outer_name] * (end - 4)


def test_read_labels_rejects_segment_that_a_bone_covers(tmp_path):
    path = write_layers({"left femur": np.s_[:9], "tumour": np.s_[2:4]}, tmp_path / "a.seg.nrrd")
    with pytest.raises(InputError, match='others cover 100% of "tumour"'):
        read_labels(path)
