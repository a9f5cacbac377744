import json
from dataclasses import replace

import numpy as np
import pytest

from boneatlas.cli.main import main
from boneatlas.common.diagnostics import DiagnosticCode
from boneatlas.common.errors import InputError, OutputError
from boneatlas.core.poses import create_translation
from boneatlas.core.volume import Volume
from boneatlas.io.images import write_volume
from boneatlas.io.labels import write_labels
from boneatlas.metrics.overlap import compute_dice
from boneatlas.workflows.adapt import adapt
from boneatlas.workflows.train import train
from support.toy_spine import BONE_NAMES, create_toy_case


@pytest.fixture(scope="module")
def cases():
    return [create_toy_case(seed)[:2] for seed in range(4)]


@pytest.fixture(scope="module")
def atlas_path(cases, tmp_path_factory):
    path = tmp_path_factory.mktemp("atlas") / "toy.atlas"
    train(cases[:1], path)
    return path


def compute_min_dice(atlas, convert_image=None, **options):
    ct, reference, _ = create_toy_case(99, bend_degrees=8)
    result = adapt(convert_image(ct) if convert_image else ct, atlas=atlas, **options)
    return min(compute_dice(result.labels.array == value, reference.array == value) for value in BONE_NAMES)


def remove_labels(labels, *values):
    return labels.with_array(np.where(np.isin(labels.array, values), 0, labels.array))


@pytest.mark.parametrize("strategy", ["dynamic", "plain"])
def test_train_on_one_case_gives_working_atlas(atlas_path, strategy):
    assert compute_min_dice(atlas_path, strategy=strategy) > 0.85


def test_train_never_overwrites_input(cases, tmp_path):
    (case := tmp_path / "only").mkdir()
    write_labels(cases[0][1], case)
    labels = case / "labels.nii.gz"
    original_content = labels.read_bytes()
    for training_set in (tmp_path, [(None, labels)], [(None, f"{labels}#1")]):
        for output_path in (labels, case / "labels.csv"):
            with pytest.raises(OutputError, match="is an input"):
                train(training_set, output_path, overwrite=True)
    assert labels.read_bytes() == original_content


def test_train_without_images_gives_ct_atlas(cases):
    assert compute_min_dice(train([(None, labels) for _, labels in cases[:2]]).atlas) > 0.85


def test_train_on_mr_is_independent_of_gain_and_contrast_sign(cases):
    def simulate_mr(ct, gain=1.0):
        bias_field = np.linspace(0.6, 1.4, ct.grid.shape[0])[:, None, None]
        return ct.with_array(gain * bias_field * (700 - ct.array))

    atlas = train([(simulate_mr(ct), labels) for ct, labels in cases[:2]], modality="mr").atlas
    assert compute_min_dice(atlas, lambda ct: simulate_mr(ct, gain=0.02)) > 0.8


def test_train_preserves_volume_of_missing_and_truncated_bones(cases):
    box = np.s_[:, :, :25]
    truncated_cases = [(ct.cropped(box), labels.cropped(box)) for ct, labels in cases[2:]]
    result = train(
        [
            (cases[0][0], remove_labels(cases[0][1], 4)),
            (cases[1][0], remove_labels(cases[1][1], 1)),
            *truncated_cases,
        ]
    )
    assert result.diagnostics == []
    assert [bone.case_count for bone in result.atlas.bones] == [3, 4, 4, 3]
    for value, bone in zip(BONE_NAMES, result.atlas.bones, strict=True):
        assert (bone.probability > 0.5).sum() * bone.grid.voxel_volume_mm3 == pytest.approx(
            (cases[0][1].array == value).sum() * 8, rel=0.12
        )


@pytest.mark.parametrize(
    ("new_values", "expected_code"),
    [
        ((0, 1, 3, 2, 4), DiagnosticCode.LABELS_OUT_OF_ORDER),
        ((0, 1, 2, 2, 4), DiagnosticCode.LABELS_MERGED),
        ((0, 1, 2, 3, 3), DiagnosticCode.LABEL_VOLUME_OUTLIER),
    ],
)
def test_train_reports_and_excludes_invalid_labels(cases, new_values, expected_code):
    invalid_labels = cases[3][1].with_array(np.array(new_values, np.uint8)[cases[3][1].array])
    result = train([*((None, labels) for _, labels in cases[:3]), (None, invalid_labels)])
    assert all(warning.startswith("case 4:") for warning in result.warnings)
    assert result.diagnostics[0].code is expected_code
    assert result.atlas.bones[2].case_count == 3


def test_train_rejects_disconnected_or_unlabelled_bones(cases):
    labels = cases[0][1]
    with pytest.raises(InputError, match="where L3, L4 lie relative to L1"):
        train([(None, remove_labels(labels, 3, 4)), (None, remove_labels(labels, 1, 2))])
    with pytest.raises(InputError, match="label for femur"):
        train([(None, labels)], bones=["L1", "femur"])


def test_train_merges_unnamed_masks_of_any_value(cases):
    masks = [
        Volume((labels.array == 2) * np.uint8(value), labels.grid)
        for (_, labels), value in zip(cases, (1, 255), strict=False)
    ]
    atlas = train([(None, mask) for mask in masks]).atlas
    assert [(bone.name, bone.case_count) for bone in atlas.bones] == [("bone", 2)]
    result = adapt(cases[2][0], atlas=atlas)
    assert compute_dice(result.labels.array == 1, cases[2][1].array == 2) > 0.85


def test_train_reads_totalsegmentator_layout(cases, tmp_path):
    ct, labels = cases[0]
    masks = tmp_path / "s0011" / "segmentations"
    masks.mkdir(parents=True)
    write_volume(ct, masks.parent / "ct.nii.gz")
    for name, value in {"vertebrae_L1": 1, "vertebrae_L2": 2, "liver": 3, "skull": 9}.items():
        write_volume(Volume(labels.array == value, labels.grid), masks / f"{name}.nii.gz")
    assert train(tmp_path).atlas.names == ["L1", "L2"]


def test_train_reads_verse_layout(cases, tmp_path):
    ct, labels = cases[0]
    numbered = Volume(np.array([0, 19, 28, 20, 0], np.uint8)[labels.array], labels.grid)
    for subdirectory, suffix, volume in (("rawdata", "ct", ct), ("derivatives", "seg-vert_msk", numbered)):
        subject = tmp_path / "dataset-verse20training" / subdirectory / "sub-verse500"
        subject.mkdir(parents=True)
        write_volume(volume, subject / f"sub-verse500_dir-ax_{suffix}.nii.gz")
    atlas = train(tmp_path).atlas
    assert atlas.names == ["T12", "T13", "L1"]
    assert atlas.bones[0].appearance.min() < -0.01  # The CT has noise, and a synthetic appearance has none.


def test_train_and_adapt_commands_keep_bone_names_out_of_file_names(cases, tmp_path, capsys):
    ct, labels = cases[0]
    case, atlas, output_path = tmp_path / "library" / "one", tmp_path / "atlas.npz", tmp_path / "out"
    case.mkdir(parents=True)
    write_volume(ct, case / "ct.nii.gz")
    write_labels(replace(labels, names={1: "../../up", 2: "<b>CON</b>", 3: "骨", 4: "a=b"}), case)
    assert main(["train", str(case.parent), "--out", str(atlas)]) == 0
    assert main(["train", str(case.parent), "--out", str(atlas)]) == 1
    assert "already exists" in capsys.readouterr().err
    options = ["--atlas", str(atlas), "--out", str(output_path), "--pin", "a=b=0,0,-66"]
    assert main(["adapt", str(case / "ct.nii.gz"), *options]) == 0
    bones = json.loads((output_path / "run.json").read_bytes())["bones"]
    assert {bone["name"] for bone in bones} == {"../../up", "<b>CON</b>", "骨", "a=b"}
    assert {output_path / bone["transform"] for bone in bones} == set((output_path / "transforms").iterdir())
    assert "<b>CON" not in (output_path / "report.html").read_text(encoding="utf-8")


def test_train_rejects_labels_outside_their_image(cases):
    ct, labels = cases[0]
    displaced = replace(labels, grid=labels.grid.moved(create_translation([900.0, 0, 0])))
    with pytest.raises(InputError, match="labels of case 2 lie outside"):
        train([(ct, labels), (ct, displaced)])
