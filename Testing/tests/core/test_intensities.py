"""The cleaning and the plausibility checks of CT and MR intensities."""

import numpy as np
import pytest

from boneatlas.common.errors import InputError
from boneatlas.core.boxes import find_bounding_box
from boneatlas.core.grid import Grid
from boneatlas.io.images import read_ct, read_mr, read_volume
from support.phantoms import create_neck_subject
from support.volumes import (
    create_small_ct,
    create_small_mr,
)

MR_SCALES = {
    "unchanged": lambda array: array,
    "tiny": lambda array: array * 1e-6,
    "twelve bits": lambda array: array * 4095 / array.max(),
    "z-scored": lambda array: (array - array.mean()) / array.std(),
    "z-scored x 100": lambda array: 100 * (array - array.mean()) / array.std(),
    "signed": lambda array: array * 2000 / array.max() - 1000,
}


NON_HU_SCALES = {
    "plus 1024": lambda array: array + 1024,
    "plus 1000": lambda array: array + 1000,
    "unit range": lambda array: (array + 1024) / 4095,
    "eight bits": lambda array: np.clip((array + 160) * 255 / 400, 0, 255),
    "z-scored": lambda array: (array - array.mean()) / array.std(),
}


def map_intensities(volume, function):
    return volume.with_array(function(volume.array.astype(np.float32)))


@pytest.mark.parametrize("padding", [-2000, -3024, -32768, np.nan, -np.inf])
def test_read_ct_replaces_padding_with_air(padding):
    clean = create_small_ct().array
    padded = map_intensities(create_small_ct(), lambda array: np.where(array < -900, padding, array))
    before = padded.array.copy()
    np.testing.assert_array_equal(read_ct(padded).array, np.where(clean < -900, -1024, clean))
    np.testing.assert_array_equal(padded.array, before)
    with pytest.raises(InputError, match="looks like a CT"):
        read_mr(padded)


@pytest.mark.parametrize("offset", [1000, 1024])
def test_read_mr_rejects_an_offset_ct_but_no_mr_at_any_scale(offset):
    subject = create_neck_subject(0)
    with pytest.raises(InputError, match="plus about 1000"):
        read_mr(map_intensities(subject.ct, lambda array: np.maximum(array + offset, 0)))
    mr = subject.mr.cropped(np.s_[35:75, :, :])
    for maximum in np.geomspace(offset, 10 * offset, 30):
        read_mr(mr.with_array(mr.array * (maximum / mr.array.max())))


def test_read_mr_replaces_nan_with_background():
    mr = map_intensities(create_small_mr(), lambda array: np.where(array < 5, np.nan, array - 20))
    np.testing.assert_array_equal(read_mr(mr).array, np.maximum(create_small_mr().array, 5) - 20)


@pytest.mark.parametrize("read", [read_mr, read_ct])
@pytest.mark.parametrize("value", [0, np.nan])
def test_read_mr_and_read_ct_reject_blank_image(read, value):
    with pytest.raises(InputError, match="is blank"):
        read(map_intensities(create_small_ct(), lambda array: array * 0 + value))


def test_read_ct_accepts_real_crop_of_cortical_bone(real_data):
    ct = read_volume(real_data / "thigh_mr_ct/STS_006/ct.nii.gz")
    middle = ct.cropped(np.s_[25:35, :, :])
    crop = middle.cropped(find_bounding_box(middle.array > 600, 8))
    np.testing.assert_array_equal(read_ct(crop).array, crop.array)


def test_read_ct_rejects_mr_whose_background_has_the_value_of_muscle():
    with pytest.raises(InputError, match="not a CT in Hounsfield units"):
        read_ct(
            map_intensities(create_small_mr(Grid.axial((12, 14, 16), (9, 9, 9))), lambda array: array + 30)
        )


def test_read_ct_accepts_image_without_air_or_fat():
    crop = create_small_ct().cropped(np.s_[:, 3:-3, 3:-3])
    assert crop.array.min() > 0
    np.testing.assert_array_equal(read_ct(crop).array, crop.array)


@pytest.mark.parametrize(
    "case", ["spine_mr/s07", "spine_mr/s12", "thigh_mr_ct/STS_001", "thigh_mr_ct/STS_033"]
)
def test_read_mr_accepts_real_mr_at_any_scale(real_data, case):
    mr = read_volume(real_data / case / "mr.nii.gz")
    for name, scale in MR_SCALES.items():
        scaled = map_intensities(mr, scale)
        assert read_mr(scaled).array is scaled.array
        if name not in ("z-scored x 100", "signed"):
            with pytest.raises(InputError, match="not a CT in Hounsfield units"):
                read_ct(scaled)


@pytest.mark.parametrize(
    "case", ["spine_ct/verse006", "spine_ct/verse014", "thigh_mr_ct/STS_001", "neck_ct_coarse/pt015"]
)
def test_read_ct_accepts_real_ct_only_in_hounsfield_units(real_data, case):
    ct = read_ct(real_data / case / "ct.nii.gz")
    read_ct(ct.cropped(find_bounding_box(ct.array > 600)))
    with pytest.raises(InputError, match="looks like a CT"):
        read_mr(ct)
    for function in NON_HU_SCALES.values():
        with pytest.raises(InputError, match="not a CT in Hounsfield units"):
            read_ct(map_intensities(ct, function))
