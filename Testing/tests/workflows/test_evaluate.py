import json

import numpy as np
import pytest

from boneatlas.cli.main import main
from boneatlas.common.errors import InputError
from boneatlas.core.affine import create_affine_matrix
from boneatlas.core.boxes import find_bounding_box
from boneatlas.core.resampling import resample
from boneatlas.core.volume import Volume
from boneatlas.io.images import write_volume
from boneatlas.io.labels import write_labels, write_segmentation
from boneatlas.workflows.evaluate import evaluate
from support.shapes import GRID, create_ball, create_label_map

LEFT, RIGHT = create_ball((-9, 0, 0)), create_ball((9, 0, 0))
BONES = create_label_map(1 * LEFT + 2 * RIGHT, names={1: "L1", 2: "L2"})
DISJOINT_GRID = GRID.moved(create_affine_matrix(np.eye(3), np.array([0, 0, 400])))


def test_evaluate_resamples_reference():
    finer = resample(BONES, GRID.with_spacing(GRID.spacing / 3))
    assert evaluate(BONES, finer).overall.dice == 1


def test_evaluate_counts_false_positives_outside_cropped_reference():
    assert evaluate(BONES, BONES.cropped(find_bounding_box(LEFT))).overall.precision == pytest.approx(0.5)


def test_evaluate_thresholds_ct_within_its_fov():
    hu = np.where(LEFT | RIGHT, 141, np.where(create_ball(radius_mm=19), 140, -1000)).astype(np.int16)
    scores = evaluate(BONES, Volume(hu, GRID).cropped((slice(None), slice(None), slice(0, 30))))
    assert (scores.overall.dice, scores.overall.hausdorff_mm, scores.bones) == (1, 0, {})


def test_evaluate_rejects_unrelated_inputs():
    with pytest.raises(InputError, match="does not overlap"):
        evaluate(BONES, create_label_map(LEFT, DISJOINT_GRID))
    with pytest.raises(InputError, match="mask marks nothing"):
        evaluate(BONES, BONES, Volume(LEFT, DISJOINT_GRID))
    with pytest.raises(InputError, match="not a label map"):
        evaluate(BONES, Volume(0.7 * LEFT, GRID))


def test_evaluate_command_prints_table_or_json(tmp_path, capsys):
    (tmp_path / "result").mkdir()
    write_labels(BONES, tmp_path / "result")
    write_segmentation(create_label_map(5 * LEFT, names={5: "L1"}), tmp_path / "reference.seg.nrrd")
    write_volume(Volume(~RIGHT, GRID), tmp_path / "mask.nii.gz")
    command = ["evaluate", str(tmp_path / "result"), str(tmp_path / "reference.seg.nrrd")]
    assert main(command) == 0
    rows = [line.split()[:4] for line in capsys.readouterr().out.splitlines()[1:4]]
    assert rows == [
        ["overall", "0.667", "0.500", "1.000"],
        ["L1", *["1.000"] * 3],
        ["L2", "0.000", "0.000", "-"],
    ]
    assert main([*command, "--mask", str(tmp_path / "mask.nii.gz"), "--json"]) == 0
    scores = json.loads(capsys.readouterr().out)
    assert scores["overall"]["dice"] == scores["bones"]["L1"]["dice"] == 1


@pytest.mark.parametrize("margin_voxels", [0, 2])
@pytest.mark.parametrize("is_reference_cropped", [False, True])
def test_evaluate_counts_reference_outside_cropped_result_as_missed(margin_voxels, is_reference_cropped):
    result = BONES.with_array(1 * LEFT)
    reference = BONES.cropped(find_bounding_box(BONES.array)) if is_reference_cropped else BONES
    scores = evaluate(result.cropped(find_bounding_box(LEFT, margin_voxels)), reference)
    expected = evaluate(result, BONES).overall
    assert (scores.overall.dice, scores.bones["L2"].dice) == (pytest.approx(2 / 3), 0)
    assert scores.overall.hausdorff_95_mm == pytest.approx(expected.hausdorff_95_mm)


def test_evaluate_counts_ct_bone_outside_result_only_if_result_is_cropped():
    ct = Volume(
        np.where(LEFT | RIGHT, 141, np.where(create_ball(radius_mm=19), 40, -1000)).astype(np.int16), GRID
    )
    result = BONES.with_array(1 * LEFT)
    assert evaluate(result.cropped(find_bounding_box(LEFT)), ct).overall.dice == pytest.approx(2 / 3)
    assert evaluate(result.cropped(find_bounding_box(LEFT, 1)), ct).overall.dice == 1
