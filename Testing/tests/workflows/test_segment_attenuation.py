"""The attenuation maps of `segment` and `fuse_registered`, for a cylindrical thigh."""

import hashlib

import numpy as np
import pytest

from boneatlas import Atlas, fuse_registered, mumap, register, segment, write_volume
from boneatlas.common.diagnostics import DiagnosticCode
from boneatlas.common.files.records import RunRecord, write_run_record
from boneatlas.core.volume import LabelMap, Volume, VolumeMetadata
from boneatlas.multiatlas.unlabelled_bone import include_unlabelled_bone
from support.attenuation import (
    FEMUR_AXIS_DISTANCE_MM,
    FEMUR_CORTEX,
    THIGH_BODY,
    THIGH_GRID,
    THIGH_POINTS,
    create_noisy_mr,
)
from support.studies import create_upper_neck_volumes

RADIUS_MM = np.hypot(THIGH_POINTS[..., 0], THIGH_POINTS[..., 1])
FAT = THIGH_BODY & ((RADIUS_MM > 50) | (FEMUR_AXIS_DISTANCE_MM <= 7))
HALF_CORTEX = FEMUR_CORTEX & (THIGH_POINTS[..., 2] > 0)


def fill_tissues(cortex, fat, muscle, air):
    return np.select([FEMUR_CORTEX, FAT, THIGH_BODY], [cortex, fat, muscle], air).astype(np.float32)


def create_mr(fat=900, muscle=300):
    return create_noisy_mr(fill_tissues(0, fat, muscle, 0))


def write_warped_library(directory, mr, labels=FEMUR_CORTEX, cortex_hu_and_kvp=((1000, None), (1000, None))):
    for index, (cortex_hu, kvp) in enumerate(cortex_hu_and_kvp):
        ct = Volume(fill_tissues(cortex_hu, -100, 50, -1000), THIGH_GRID, metadata=VolumeMetadata(kvp))
        (directory / f"case{index}").mkdir(parents=True)
        for role, volume in {"mr": mr, "ct": ct, "labels": Volume(labels, THIGH_GRID)}.items():
            write_volume(volume, directory / f"case{index}" / f"{role}.nii")
    return directory


def test_fuse_registered_converts_each_atlas_at_its_own_tube_voltage(tmp_path):
    # Both CT numbers stand for 0.1354 /cm.
    library = write_warped_library(tmp_path, create_mr(), cortex_hu_and_kvp=[(1000, 80), (677, 140)])
    assert fuse_registered(library, create_mr()).mu_map.array[FEMUR_CORTEX] == pytest.approx(0.1354, abs=1e-4)


def test_mumap_reads_the_tube_voltage_and_the_position_of_a_pseudo_ct(tmp_path):
    mr = Volume(create_mr().array, THIGH_GRID, metadata=VolumeMetadata(patient_position="FFP"))
    result = fuse_registered(write_warped_library(tmp_path / "library", mr), mr, tmp_path / "out", kvp=80)
    copied_path = (tmp_path / "out" / "pseudo_ct.nii.gz").rename(tmp_path / "copied.nii.gz")
    for pseudo_ct in (result.pseudo_ct, copied_path):
        mu_map = mumap(pseudo_ct, format="stir")
        assert mu_map.volume.array.max() == pytest.approx(0.1354)
        assert mu_map.description.endswith("FFP")


def test_segment_and_register_keep_the_tube_voltage_of_the_atlases(tmp_path):
    def create_library(kvp):
        for seed in (1, 2):
            volumes = create_upper_neck_volumes(seed)
            ct = Volume(volumes["ct"].array, volumes["ct"].grid, metadata=VolumeMetadata(kvp))
            yield Atlas(f"case{seed}", volumes["labels"], {"mr": volumes["mr"], "ct": ct})

    mr = create_upper_neck_volumes(0)["mr"]
    expected = segment(mr, list(create_library(None)), kvp=80).mu_map.array
    register(mr, list(create_library(80)), tmp_path / "warped")
    for result in (segment(mr, list(create_library(80))), fuse_registered(tmp_path / "warped", mr)):
        np.testing.assert_allclose(result.mu_map.array, expected, atol=2e-3)


def test_fuse_registered_puts_unlabelled_bone_in_the_pseudo_ct_only(tmp_path):
    result = fuse_registered(write_warped_library(tmp_path, create_mr(), HALF_CORTEX), create_mr())
    assert np.array_equal(result.labels.array > 0, HALF_CORTEX)
    assert np.array_equal(result.pseudo_ct.array == 1000, FEMUR_CORTEX)


def test_include_unlabelled_bone_completes_only_partial_labels():
    ct, valid_mask = Volume(fill_tissues(1000, -100, 50, -1000), THIGH_GRID), Volume(THIGH_BODY, THIGH_GRID)
    partial, whole = (LabelMap(mask.view(np.uint8), THIGH_GRID) for mask in (HALF_CORTEX, FEMUR_CORTEX))
    assert np.array_equal(include_unlabelled_bone(partial, ct, valid_mask).array, FEMUR_CORTEX)
    assert include_unlabelled_bone(whole, ct, valid_mask) is whole


@pytest.mark.parametrize(
    ("fat", "muscle", "expected_cause"), [(900, 40, "Dixon fat image"), (40, 900, "Dixon water image")]
)
def test_fuse_registered_makes_no_maps_if_a_tissue_has_no_signal(tmp_path, fat, muscle, expected_cause):
    mr = create_mr(fat, muscle)
    result = fuse_registered(write_warped_library(tmp_path / "library", mr), mr, tmp_path / "out")
    assert np.array_equal(result.labels.array > 0, FEMUR_CORTEX)
    assert (result.pseudo_ct, result.mu_map) == (None, None)
    assert not (tmp_path / "out" / "mu_map.nii.gz").exists()
    messages = {diagnostic.code: diagnostic.message for diagnostic in result.diagnostics}
    assert expected_cause in messages[DiagnosticCode.UNSUITABLE_MR_CONTRAST]


@pytest.mark.parametrize(("fat", "muscle"), [(900, 180), (500, 500)], ids=["T2", "in-phase"])
def test_fuse_registered_keeps_the_body_outline_with_negative_padding(tmp_path, fat, muscle):
    mr = create_mr(fat, muscle)
    library = write_warped_library(tmp_path, mr)
    mr.array[:3] = -1000
    # An unversioned record has the digest of the MR with its padding.
    digest = hashlib.sha256(mr.array[::2, ::2, ::2].astype(np.float32).tobytes()).hexdigest()[:16]
    write_run_record(library, RunRecord("register", results={"target_digest": digest}))
    tissue = fuse_registered(library, mr).mu_map.array > 0
    assert np.mean(tissue[4:] == THIGH_BODY[4:]) > 0.98
