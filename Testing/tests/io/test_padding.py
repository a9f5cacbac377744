"""Values that mark voxels outside the scan."""

import numpy as np
import pydicom
import pytest
from pydicom import uid

from boneatlas.core.grid import Grid
from boneatlas.core.volume import Volume
from boneatlas.io.dicom.slices import read_metadata
from boneatlas.io.images import read_ct, read_mr, read_volume
from support.dicom import INTERCEPT, create_slice_dataset, write_series

GRID = Grid.axial((6, 48, 48), (3, 2, 2))
RADIUS_MM = np.linalg.norm((GRID.points() - GRID.centre)[..., :2], axis=-1)
PADDING = RADIUS_MM > 46
NOISE = np.random.default_rng(0).normal(0, 1, GRID.shape)
HU = np.rint(np.select([RADIUS_MM < 8, RADIUS_MM < 30], [900, 10], -980) + 8 * NOISE).astype(np.int16)
MR = np.rint(np.abs(100 * (RADIUS_MM < 30) + 4 * NOISE)).astype(np.int16)


@pytest.mark.parametrize(("low", "high"), [(4000, 4000), (0, 0), (3500, 3502)])
def test_read_volume_replaces_declared_ct_padding_and_keeps_tissue_of_the_same_value(tmp_path, low, high):
    assert (HU == 0).any()
    padding_values = np.random.default_rng(0).integers(low, high + 1, GRID.shape)
    for file in write_series(Volume(np.where(PADDING, padding_values, HU), GRID), tmp_path):
        dataset = pydicom.dcmread(file)
        dataset.add_new("PixelPaddingValue", "US", low - INTERCEPT)
        if high > low:
            dataset.add_new("PixelPaddingRangeLimit", "US", high - INTERCEPT)
        dataset.save_as(file)
    assert np.array_equal(read_volume(tmp_path).array, np.where(PADDING, -1024, HU))


def test_read_volume_replaces_declared_mr_padding_whose_sign_is_misdeclared(tmp_path):
    for file in write_series(
        Volume(np.where(PADDING, 65535 + INTERCEPT, MR.astype(int)), GRID), tmp_path, modality="MR"
    ):
        dataset = pydicom.dcmread(file)
        dataset.add_new("PixelPaddingValue", "SS", -1)
        dataset.save_as(file)
    assert np.array_equal(read_volume(tmp_path).array, np.where(PADDING, 0, MR))


@pytest.mark.parametrize("value", [0, 4000])
def test_read_ct_replaces_undeclared_padding(value):
    ct = read_ct(Volume(np.where(PADDING, value, HU), GRID))
    assert np.array_equal(ct.array, np.where(PADDING, -1024, HU))


def test_read_ct_keeps_a_noiseless_water_phantom():
    hu = np.where(RADIUS_MM < 20, -1000, 0)
    assert np.array_equal(read_ct(Volume(hu, GRID)).array, hu)


@pytest.mark.parametrize("soft_tissue_hu", [0, 21])
def test_read_ct_keeps_the_constant_soft_tissue_in_the_corners_of_a_pseudo_ct(soft_tissue_hu):
    hu = np.where(RADIUS_MM < 8, HU, soft_tissue_hu)
    hu[:, -10:, -10:] = -1000
    assert np.array_equal(read_ct(Volume(hu, GRID)).array, hu)


@pytest.mark.parametrize("value", [-50, -1000, -32768])
@pytest.mark.parametrize("scale", [1, 8])
def test_read_mr_replaces_negative_padding_by_zero(value, scale):
    mr = read_mr(Volume(np.where(PADDING, value, scale * MR), GRID))
    assert np.array_equal(mr.array, np.where(PADDING, 0, scale * MR))


def test_read_mr_changes_a_z_scored_image_only_if_it_is_padded():
    z_scores = (MR - MR.mean()) / MR.std()
    assert np.array_equal(read_mr(Volume(z_scores, GRID)).array, z_scores)
    cleaned = read_mr(Volume(np.where(PADDING, -100, z_scores), GRID)).array
    assert cleaned == pytest.approx(np.where(PADDING, z_scores.min(), z_scores), abs=0.05)


def test_read_metadata_finds_the_kvp_of_an_enhanced_ct(tmp_path):
    details, groups = pydicom.Dataset(), pydicom.Dataset()
    details.KVP, groups.CTXRayDetailsSequence = 100, [details]
    create_slice_dataset(
        Volume(HU, GRID),
        0,
        SOPClassUID=uid.EnhancedCTImageStorage,
        SharedFunctionalGroupsSequence=[groups],
        PerFrameFunctionalGroupsSequence=[pydicom.Dataset()],
    ).save_as(tmp_path / "ct.dcm", enforce_file_format=True)
    assert read_metadata(tmp_path / "ct.dcm").kvp == 100
