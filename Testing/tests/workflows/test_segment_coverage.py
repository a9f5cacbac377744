"""`segment` neither invents bone nor hides that some is missing."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

import boneatlas
from boneatlas import Atlas, DiagnosticCode, Grid, InputError, LabelMap, RegistrationError, Volume, evaluate
from support.studies import create_upper_neck_volumes, permute_axes, read_record

ATLAS_SEEDS = (1, 2, 3)
# This box ends before the midline, so that it differs from its mirror image as a limb does.
LIMB_BOX = np.s_[:, :, :19]
AIR_GAP = ((0, 0), (0, 0), (10, 0))


def create_atlases():
    cases = {f"case{seed}": create_upper_neck_volumes(seed) for seed in ATLAS_SEEDS}
    return [Atlas(name, volumes.pop("labels"), volumes) for name, volumes in cases.items()]


def create_limb(seed):
    volumes = {role: volume.cropped(LIMB_BOX) for role, volume in create_upper_neck_volumes(seed).items()}
    labels = volumes.pop("labels")
    return Atlas(
        f"case{seed}", LabelMap((labels.array > 0).view(np.uint8), labels.grid, {1: "femur_right"}), volumes
    )


def append_array(volume, array):
    """Return `volume` with `array` on its left side."""
    joined = np.concatenate([volume.array, array], axis=2)
    return replace(volume, array=joined, grid=Grid(joined.shape, volume.grid.index_to_world))


def create_smooth_noise(mr):
    noise = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=mr.grid.shape), 1.5)
    return (np.abs(mr.array.mean() * (1 + 0.3 * noise / noise.std()))).astype(np.float32)


def get_codes(result):
    return [diagnostic.code for diagnostic in result.diagnostics]


def test_segment_finds_both_limbs_with_atlases_of_one_side():
    limb = create_limb(0)
    mr = append_array(limb.mr, np.pad(limb.mr.array[:, :, ::-1], AIR_GAP))
    labels = append_array(limb.labels, np.pad(2 * limb.labels.array[:, :, ::-1], AIR_GAP))
    result = boneatlas.segment(mr, [create_limb(seed) for seed in ATLAS_SEEDS])
    scores = evaluate(result.labels, replace(labels, names={1: "femur_right", 2: "femur_left"}))
    assert min(bone.dice for bone in scores.bones.values()) > 0.7
    assert [atlas.placements for atlas in result.atlases] == [["original", "mirrored"]] * 3
    assert np.median(result.pseudo_ct.array[labels.array == 2]) > 200


def test_segment_gives_labels_but_no_maps_if_much_of_the_body_is_uncovered(tmp_path):
    volumes = create_upper_neck_volumes(0)
    width = volumes["mr"].grid.shape[2]
    mr = append_array(volumes["mr"], create_smooth_noise(volumes["mr"]))
    result = boneatlas.segment(mr, create_atlases(), tmp_path)
    assert (result.pseudo_ct, result.mu_map, result.quality) == (None, None, "review")
    assert DiagnosticCode.BODY_NOT_COVERED in get_codes(result)
    assert not {"pseudo_ct.nii.gz", "mu_map.nii.gz"} & set(read_record(tmp_path)["files"])
    assert evaluate(result.labels, volumes["labels"]).overall.dice > 0.8
    assert not result.labels.array[:, :, width + 5 :].any()
    coverage = boneatlas.read_volume(tmp_path / "coverage.nii.gz").array
    assert coverage[:, :, :width][volumes["labels"].array > 0].all()
    assert coverage[:, :, width + 10 :].mean() < 0.05


def test_segment_labels_no_bone_where_the_mr_has_no_signal():
    volumes = create_upper_neck_volumes(0)
    defaced = volumes["mr"].array.copy()
    defaced[:, :14] = 0
    assert volumes["labels"].array[:, :12].sum() > 100
    result = boneatlas.segment(Volume(defaced, volumes["mr"].grid), create_atlases())
    assert not result.labels.array[:, :12].any()
    assert (
        evaluate(
            result.labels.cropped(np.s_[:, 16:, :]), volumes["labels"].cropped(np.s_[:, 16:, :])
        ).overall.dice
        > 0.8
    )


def test_segment_rejects_smooth_noise():
    mr = create_upper_neck_volumes(0)["mr"]
    with pytest.raises(RegistrationError, match="No atlas could be registered"):
        boneatlas.segment(mr.with_array(create_smooth_noise(mr)), create_atlases())


def test_segment_rejects_a_target_that_is_in_its_library():
    mr = permute_axes(create_upper_neck_volumes(2)["mr"])
    with pytest.raises(InputError, match="same scan as the atlas case2"):
        boneatlas.segment(mr.with_array(mr.array * 3), create_atlases())


def test_segment_finds_one_femur_in_a_real_thigh_of_the_other_side(real_data):
    library = boneatlas.AtlasLibrary.from_directory(real_data / "thigh_mr_ct")
    exclude = set(library.names) - {"STS_006", "STS_009", "STS_016", "STS_027"}
    labels = boneatlas.segment(real_data / "dicom" / "mr_t1_thigh", library, exclude=exclude).labels
    assert evaluate(labels, labels).overall.large_fragments == 1
    assert np.count_nonzero(labels.array) * labels.grid.voxel_volume_mm3 / 1000 == pytest.approx(47, abs=8)


def test_segment_does_not_take_a_real_thigh_for_a_rotated_one(real_data):
    library = boneatlas.AtlasLibrary.from_directory(real_data / "thigh_mr_ct")
    result = boneatlas.segment(library["STS_009"].mr, [library["STS_006"], library["STS_011"]])
    assert DiagnosticCode.BODY_NOT_COVERED in get_codes(result)
