"""MINC coordinates, and the errors for intact files that cannot be read."""

import bz2
import os
import shutil
from pathlib import Path

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk

from boneatlas.common.errors import InputError
from boneatlas.core.itk import convert_to_itk
from boneatlas.io.images import read_volume, write_volume
from support.dicom import write_series
from support.volumes import create_small_ct

NIBABEL_DATA = Path(nibabel.__file__).parent / "tests" / "data"
NRRD_HEADER = b"NRRD0004\ntype: uchar\ndimension: 3\nsizes: 2 2 2\nencoding: bzip2\n\n"
WRITER_BY_NAME = {
    "minc1.mnc": lambda path: shutil.copy(NIBABEL_DATA / "tiny.mnc", path),
    "mesh.vtk": lambda path: path.write_text("# vtk DataFile Version 3.0\nbone\nASCII\nDATASET POLYDATA\n"),
    "bzip2.nrrd": lambda path: path.write_bytes(NRRD_HEADER + bz2.compress(bytes(8))),
    "transform.h5": lambda path: sitk.WriteTransform(sitk.Euler3DTransform(), path),
    "envi.hdr": lambda path: path.write_text("ENVI\nsamples = 4\n"),
    "pointer.nii.gz": lambda path: path.write_text("version https://git-lfs.github.com/spec/v1\n"),
}


def test_read_volume_converts_minc2_from_ras():
    """nibabel ships one image as MINC 1, which it reads itself, and as MINC 2."""
    expected = nibabel.load(NIBABEL_DATA / "minc1_1_scale.mnc")
    volume = read_volume(NIBABEL_DATA / "minc2_1_scale.mnc")
    np.testing.assert_allclose(volume.grid.index_to_world, np.diag([-1, -1, 1, 1]) @ expected.affine)
    np.testing.assert_allclose(volume.array, expected.get_fdata(), rtol=1e-5)


@pytest.mark.parametrize("name", WRITER_BY_NAME)
def test_read_volume_names_unsupported_format(tmp_path, name):
    WRITER_BY_NAME[name](tmp_path / name)
    with pytest.raises(InputError, match=r"is an? .*, which is not supported"):
        read_volume(tmp_path / name)


@pytest.mark.parametrize(("content", "extension"), [(".nrrd", ".nii"), (".nii", ".mha"), (".dcm", ".nii")])
def test_read_volume_names_wrong_extension(tmp_path, content, extension):
    if content == ".dcm":
        path = write_series(create_small_ct(), tmp_path, [0])[0]
    else:
        write_volume(create_small_ct(), path := tmp_path / f"a{content}")
    with pytest.raises(InputError, match=f"the content of a {content} file"):
        read_volume(path.rename(tmp_path / f"b{extension}"))


def test_read_volume_does_not_call_truncated_hdf5_unsupported(tmp_path):
    sitk.WriteImage(convert_to_itk(create_small_ct()), tmp_path / "a.h5")
    assert read_volume(tmp_path / "a.h5").grid.matches(create_small_ct().grid)
    os.truncate(tmp_path / "a.h5", 200)
    with pytest.raises(InputError, match=r"damaged|not an image"):
        read_volume(tmp_path / "a.h5")
