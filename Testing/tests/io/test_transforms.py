from contextlib import nullcontext

import numpy as np
import pytest
import SimpleITK as sitk

from boneatlas.common.errors import OutputError
from boneatlas.core.poses import apply_poses, exp_twist
from boneatlas.io.itk_paths import open_input_alias
from boneatlas.io.transforms import write_bone_transform, write_displacement_field
from support.volumes import OBLIQUE


@pytest.fixture
def output_directory(tmp_path):
    directory = tmp_path / "Müller 患者"
    directory.mkdir()
    return directory


def read_transform(path):
    with open_input_alias(path) as name:
        return sitk.ReadTransform(name)


def test_write_bone_transform_stores_the_inverse_pose_under_an_ascii_name(output_directory):
    pose, point = exp_twist(np.array([0.3, -0.2, 0.1, 40, -500, 6, 0.05])), np.array([10.0, 20, -30])
    relative_path = write_bone_transform(output_directory, 3, "côte/1, left", pose)
    assert relative_path == "transforms/03-c-te-1-left.tfm"
    transform = read_transform(output_directory / relative_path)
    assert transform.TransformPoint(apply_poses(pose, point).tolist()) == pytest.approx(point, abs=1e-9)


def test_write_bone_transform_reports_a_truncated_file(output_directory, monkeypatch):
    def write_truncated(transform, name):
        (output_directory / "transforms" / "01-C1.tfm").write_text("#Insight Transform File V1.0\n")

    monkeypatch.setattr(sitk, "WriteTransform", write_truncated)
    monkeypatch.setattr("boneatlas.io.transforms.open_output_alias", nullcontext)
    with pytest.raises(OutputError, match="could not be written"):
        write_bone_transform(output_directory, 1, "C1", np.eye(4))


def test_write_displacement_field_stores_lps_vectors_on_an_oblique_grid(output_directory):
    displacements = np.random.default_rng(0).normal(0, 5, (*OBLIQUE.shape, 3)).astype(np.float32)
    write_displacement_field(OBLIQUE, displacements, output_directory / "field.h5")
    point = OBLIQUE.points()[3, 5, 7]
    mapped = read_transform(output_directory / "field.h5").TransformPoint(point.tolist())
    assert mapped == pytest.approx(point + displacements[3, 5, 7], abs=1e-6)


def test_write_displacement_field_reports_an_unwritable_path(tmp_path):
    with pytest.raises(OutputError, match="could not be written"):
        write_displacement_field(OBLIQUE, np.zeros((*OBLIQUE.shape, 3)), tmp_path / "missing" / "field.h5")
