import csv
import json

import numpy as np
import pytest

from boneatlas.common.errors import InputError
from boneatlas.core.affine import create_affine_matrix
from boneatlas.core.grid import Grid
from boneatlas.core.resampling import resample
from boneatlas.core.volume import LabelMap, Volume, VolumeMetadata
from boneatlas.io.images import read_volume, write_volume
from boneatlas.io.labels import write_segmentation
from boneatlas.workflows.pet_bias import pet_bias
from support.attenuation import PET_BODY, PET_GRID, PET_X, PET_Y
from support.cohorts import run_command

BONE = np.hypot(PET_X - 20, PET_Y) < 14
LESION = np.hypot(PET_X + 30, PET_Y - 10) < 12
PET = Volume((PET_BODY + 4.0 * LESION).astype(np.float32), PET_GRID)
CT_WITHOUT_BONE = Volume(np.where(PET_BODY, 21, -1000).astype(np.int16), PET_GRID)
CT = Volume(np.where(BONE, 821, CT_WITHOUT_BONE.array).astype(np.int16), PET_GRID)


def test_pet_bias_is_invariant_to_thread_count_and_axis_order(monkeypatch):
    monkeypatch.setattr("boneatlas.pet.simulation.SLICES_PER_SLAB", 3)
    permuted_grid = Grid(PET_GRID.shape[::-1], PET_GRID.index_to_world[:, [2, 1, 0, 3]])
    bias_maps = []
    for thread_count, pet in (("1", PET), ("2", resample(PET, permuted_grid))):
        monkeypatch.setenv("BONEATLAS_THREADS", thread_count)
        bias = pet_bias(pet, reference=CT, test=CT_WITHOUT_BONE).bias_map
        assert bias.grid is pet.grid
        bias_maps.append(resample(bias, PET_GRID).array)
    assert np.array_equal(*bias_maps)


def test_pet_bias_writes_tables_maps_and_a_report(tmp_path, capsys):
    for name, volume in {"pet": PET, "ct": CT, "test": CT_WITHOUT_BONE}.items():
        write_volume(volume, tmp_path / f"{name}.nii")
    regions = LabelMap((LESION + 2 * (PET_X > 80)).astype(np.uint8), PET_GRID, {1: "=<b>lesion", 2: "air"})
    write_segmentation(regions, tmp_path / "regions.seg.nrrd")
    options = {"reference": "ct.nii", "test": "test.nii", "regions": "regions.seg.nrrd", "out": "out"}
    flags = (f"--{key}={tmp_path / name}" for key, name in options.items())
    assert run_command("pet-bias", tmp_path / "pet.nii", *flags) == 0
    assert "This is a simulation" in capsys.readouterr().out

    output_directory = tmp_path / "out"
    record, bias = (
        json.loads((output_directory / "run.json").read_text()),
        read_volume(output_directory / "bias_map.nii.gz").array,
    )
    bone = record["bone"]
    assert bone["mean_error_percent"] == pytest.approx(bias[BONE].mean(), rel=1e-4)
    assert bone["mean_error_percent"] < -30 < record["regions"]["=<b>lesion"]["mean_error_percent"] < 0
    assert bone["mean_absolute_hu_error"] == 800
    [diagnostic] = record["diagnostics"]
    assert diagnostic["code"] == "region_without_uptake"
    assert "in air" in diagnostic["message"]
    assert record["config"]["pet_simulation"]["subset_count"] == 8
    assert read_volume(output_directory / "mu_error.nii.gz").array[BONE] == pytest.approx(
        0.098 - 0.14, abs=1e-4
    )
    errors, histogram_rows = (
        list(csv.DictReader((output_directory / name).read_text().splitlines()))
        for name in ("errors.csv", "joint_histogram.csv")
    )
    assert [row["region"] for row in errors] == ["bone", "body", "'=<b>lesion", "air"]
    assert sum(int(row["voxels"]) for row in histogram_rows) == BONE.sum() == int(errors[0]["voxels"])
    assert all(float(row["test"]) < float(row["reference"]) for row in histogram_rows)
    report = (output_directory / "report.html").read_text(encoding="utf-8")
    assert "leaves out scatter" in report
    assert report.count('<svg role="img"') == 2
    assert "<b>lesion" not in report


def test_pet_bias_with_bone_only_ignores_reference_soft_tissue():
    fatty_ct = CT.with_array(np.where(CT.array == 21, -100, CT.array))
    assert pet_bias(PET, reference=fatty_ct, test=CT).bone.mean_error_percent > 5
    assert pet_bias(PET, reference=fatty_ct, test=CT, bone_only=True).body.mean_absolute_error_percent == 0
    truncated = pet_bias(PET, reference=CT.cropped(np.s_[:2, :, :]), test=CT, bone_only=True)
    assert truncated.body.mean_absolute_error_percent < 0.5


def test_pet_bias_compares_reconstructed_pets_where_both_are_valid(tmp_path):
    test = PET.with_array(PET.array * np.where(BONE, np.where(PET_Y > 0, 0.9, 3), 1)).cropped(np.s_[:2, :, :])
    result = pet_bias(
        PET, tmp_path, reference=CT, test_pet=test, test=CT_WITHOUT_BONE, mask=Volume(PET_Y > 0, PET_GRID)
    )
    assert result.hu_error == 800
    assert result.mu_error.array[BONE] == pytest.approx(0.098 - 0.14, abs=1e-4)
    assert result.bone.mean_error_percent == pytest.approx(-10)
    assert result.bone.voxels == BONE.sum() / 4
    assert "Nothing is simulated" in (tmp_path / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({}, "nothing to compare"),
        ({"test_pet": PET, "bone_only": True}, "Leave one out"),
        ({"test_pet": PET.with_array(PET.array * 4000)}, "same units"),
        ({"test_pet": PET.with_array(PET.array * 0)}, "no activity"),
        ({"test": PET.with_array(PET.array * 4000)}, "not a CT"),
        (
            {"test": Volume(CT.array, PET_GRID.moved(create_affine_matrix(np.eye(3), (0, 0, 500))))},
            "outside the test CT",
        ),
    ],
)
def test_pet_bias_rejects_invalid_input_and_writes_nothing(tmp_path, options, expected_message):
    with pytest.raises(InputError, match=expected_message):
        pet_bias(PET, tmp_path / "out", reference=CT, **options)
    assert not list(tmp_path.iterdir())


def test_pet_bias_converts_each_ct_at_its_own_tube_voltage():
    # Both CT numbers stand for 0.1354 /cm.
    reference = Volume(np.where(BONE, 1000, CT.array), PET_GRID, metadata=VolumeMetadata(kvp=80))
    test = Volume(np.where(BONE, 731.4, CT.array), PET_GRID, metadata=VolumeMetadata(kvp=120))
    bias = pet_bias(PET, reference=reference, test=test)
    assert bias.bone.mean_absolute_error_percent < 0.01
    assert bias.hu_error < 0.1
    assert pet_bias(PET, reference=reference, test=test, test_kvp=80).bone.mean_error_percent < -3


def test_pet_bias_rejects_a_truncated_reference_and_measures_a_truncated_test():
    truncated = CT.with_array(np.where(PET_X < -20, -1000, CT.array))
    with pytest.raises(InputError, match="missing from the reference CT"):
        pet_bias(PET, reference=truncated, test=CT)
    assert pet_bias(PET, reference=CT, test=truncated).body.mean_error_percent < -10
