"""NIfTI headers, against ITK and nibabel."""

import gzip

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given

from boneatlas.common.errors import InputError
from boneatlas.core.grid import Grid
from boneatlas.core.itk import convert_to_itk
from boneatlas.core.volume import Volume
from boneatlas.io.images import read_grid, read_mr, read_volume, write_volume
from support.volumes import (
    OBLIQUE,
    TILTED,
    assert_volumes_equal,
    convert_from_itk,
    create_noise,
    create_small_ct,
    generate_grids,
    write_raw_nifti,
)


@given(generate_grids(shear=False))
def test_write_nifti_and_open_nifti_match_itk(tmp_path_factory, grid):
    path, volume = tmp_path_factory.mktemp("itk") / "a.nii.gz", create_noise(grid)
    write_volume(volume, path)
    assert_volumes_equal(convert_from_itk(sitk.ReadImage(path)), volume)
    np.testing.assert_array_equal(nibabel.load(path).get_fdata().T, volume.array)
    sitk.WriteImage(convert_to_itk(volume), path)
    assert_volumes_equal(read_volume(path), volume)


def test_write_nifti_omits_time_and_name_from_gzip_header(tmp_path):
    write_volume(create_small_ct(), tmp_path / "ct.nii.gz")
    assert (tmp_path / "ct.nii.gz").read_bytes()[3:8] == bytes(5)


@pytest.mark.parametrize("sform_code", [0, 1, 2, 4])
@pytest.mark.parametrize("qform_code", [0, 1, 2])
@pytest.mark.parametrize("units", [0, 1, 2, 3])
def test_open_nifti_selects_transform_and_unit_like_itk(tmp_path, sform_code, qform_code, units):
    scale = {1: 1e-3, 3: 1e3}.get(units, 1)
    sform = nibabel.affines.from_matvec(scale * np.diag([2, 3, 4]), scale * np.array([50, 60, 70]))
    qform = nibabel.affines.from_matvec(scale * np.diag([-2, 3, 4]), scale * np.array([10, 20, 30]))
    array = np.zeros((4, 5, 6), np.int16)
    path = write_raw_nifti(
        tmp_path / "a.nii", array, sform, qform, (sform_code, qform_code), xyzt_units=units + 8
    )
    source = f"{path}#qform" if sform_code > 1 and qform_code else path
    assert read_grid(source).matches(convert_from_itk(sitk.ReadImage(path)).grid)


@pytest.mark.parametrize(
    "sform",
    [
        np.diag([-1, 1, 1, 1]),
        np.eye(4) + 2 * np.eye(4, k=3),
        np.diag([-1, 1, 1, 1]) + 0.3 * np.eye(4, k=2) * [0, 0, 1, 0],
    ],
)
def test_read_volume_requires_choice_between_disagreeing_transforms(tmp_path, sform):
    array = np.arange(240, dtype=np.int16).reshape(4, 5, 6, 2)
    path = write_raw_nifti(tmp_path / "a.nii", array, sform, np.eye(4), (2, 1))
    with pytest.raises(InputError, match=r"sform and a qform that disagree.*a\.nii#sform"):
        read_volume(f"{path}#1")
    for choice, matrix in {"sform": sform, "qform": np.eye(4)}.items():
        volume = read_volume(f"{path}#{choice}#2")
        np.testing.assert_array_equal(volume.array, array[..., 1].T)
        np.testing.assert_allclose(
            volume.grid.to_world(np.array([3, 2, 1])), (matrix @ [1, 2, 3, 1])[:3] * (-1, -1, 1), atol=1e-5
        )


def test_read_volume_accepts_transforms_that_differ_by_rounding(tmp_path):
    sform = np.eye(4) + 0.01 * np.eye(4, k=3)
    path = write_raw_nifti(tmp_path / "a.nii", np.ones((4, 5, 6), np.int16), sform, np.eye(4), (2, 1))
    assert read_grid(path).matches(read_grid(f"{path}#sform"))


@pytest.mark.parametrize("shear", [(0, 0, 0.5), (0, 0, -1.46), (0.3, -0.7, 0.25)])
def test_write_nifti_puts_sheared_voxels_at_their_positions_for_itk_and_nibabel(tmp_path, shear):
    to_orthogonal = np.eye(4)
    to_orthogonal[[2, 2, 1], [1, 0, 0]] = shear
    grid = Grid(OBLIQUE.shape, OBLIQUE.index_to_world @ to_orthogonal)
    volume = Volume(np.arange(1, grid.voxel_count + 1, dtype=np.uint16).reshape(grid.shape), grid)
    write_volume(volume, tmp_path / "a.nii.gz")
    stored = convert_from_itk(sitk.ReadImage(tmp_path / "a.nii.gz"))
    indices = np.argwhere(stored.array)
    assert sorted(stored.array[*indices.T]) == volume.array.ravel().tolist()
    true_points = grid.points().reshape(-1, 3)[stored.array[*indices.T] - 1]
    assert np.abs(stored.grid.to_index(true_points) - indices).max() < 0.501
    nibabel_points = nibabel.affines.apply_affine(
        nibabel.load(tmp_path / "a.nii.gz").affine, indices[:, ::-1]
    )
    np.testing.assert_allclose(nibabel_points * (-1, -1, 1), stored.grid.to_world(indices), atol=1e-3)
    assert_volumes_equal(read_volume(tmp_path / "a.nii.gz"), volume)


def test_write_nifti_pads_tilted_ct_with_air(tmp_path):
    write_volume(create_small_ct(TILTED), tmp_path / "ct.nii")
    assert nibabel.load(tmp_path / "ct.nii").get_fdata()[0, -1, 0] == -1000


@pytest.mark.parametrize("box", [np.s_[1:, :, :], np.s_[::-1, :, :]])
def test_open_nifti_ignores_shear_extension_of_cropped_or_flipped_copy(tmp_path, box):
    write_volume(create_small_ct(TILTED), tmp_path / "ct.nii")
    nibabel.load(tmp_path / "ct.nii").slicer[box].to_filename(tmp_path / "copy.nii")
    assert nibabel.load(tmp_path / "copy.nii").header.extensions
    assert_volumes_equal(
        read_volume(tmp_path / "copy.nii"), convert_from_itk(sitk.ReadImage(tmp_path / "copy.nii"))
    )


@pytest.mark.parametrize("codes", [(1, 0), (2, 0), (1, 1), (2, 1)])
@pytest.mark.parametrize("shear", [2e-3, 0.4])
def test_open_nifti_preserves_sheared_sform(tmp_path, codes, shear):
    sform = np.array([[1, 0, 0, 5], [0, 1, shear, 6], [0, 0, 2, 7], [0, 0, 0, 1]])
    grid = read_grid(write_raw_nifti(tmp_path / "a.nii", np.zeros((4, 5, 6), np.int16), sform, codes=codes))
    np.testing.assert_allclose(grid.to_world(np.array([5, 0, 0])), [-5, -6 - 5 * shear, 17], atol=1e-5)


def test_open_nifti_reads_big_endian_and_scaled_voxels(tmp_path):
    stored = np.arange(24, dtype=">i2").reshape(2, 3, 4)
    plain = read_volume(write_raw_nifti(tmp_path / "a.nii", stored)).array
    assert plain.dtype.isnative
    np.testing.assert_array_equal(plain, stored.T)
    scaled = read_volume(write_raw_nifti(tmp_path / "b.nii", stored, scl_slope=0.5, scl_inter=-1024)).array
    np.testing.assert_array_equal(scaled, stored.T / 2 - 1024)


@pytest.mark.parametrize(("kind", "name"), [(nibabel.Nifti2Image, "a.nii"), (nibabel.Nifti1Pair, "a.hdr")])
def test_open_nifti_reads_nifti2_and_pairs(tmp_path, kind, name):
    array = np.arange(24, dtype=np.int16).reshape(2, 3, 4)
    kind(array, np.diag([-1, -2, 3, 1])).to_filename(tmp_path / name)
    assert_volumes_equal(read_volume(tmp_path / name), Volume(array.T, Grid.axial((4, 3, 2), (3, 2, 1))))


def test_open_nifti_accepts_multi_member_gzip(tmp_path):
    write_volume(create_small_ct(), tmp_path / "a.nii")
    data = (tmp_path / "a.nii").read_bytes()
    (tmp_path / "a.nii.gz").write_bytes(gzip.compress(data[:900]) + gzip.compress(data[900:]))
    assert read_grid(tmp_path / "a.nii.gz").matches(OBLIQUE)
    assert_volumes_equal(read_volume(tmp_path / "a.nii.gz"), create_small_ct())


def test_read_mr_rejects_single_slice(tmp_path):
    with pytest.raises(InputError, match="2D image"):
        read_mr(write_raw_nifti(tmp_path / "a.nii", np.ones((8, 1, 8), np.int16)))


@pytest.mark.parametrize(
    ("fields", "expected_message"),
    [
        ({"dim": [3, 2000, 2000, 2000, 1, 1, 1, 1]}, "2000 x 2000 x 2000 voxels, more than the limit"),
        ({"srow_x": 0, "qform_code": 0}, "no usable voxel size"),
        ({"srow_x": np.nan, "qform_code": 0}, "no usable voxel size"),
        ({"xyzt_units": 1}, "Correct the units"),
        ({"datatype": 32}, "colour or complex"),
        ({"datatype": 77}, "damaged"),
        ({"magic": b""}, "Analyze"),
    ],
)
def test_read_grid_rejects_invalid_header(tmp_path, fields, expected_message):
    with pytest.raises(InputError, match=expected_message):
        read_grid(write_raw_nifti(tmp_path / "a.nii", np.ones((4, 4, 4), np.int16), **fields))
