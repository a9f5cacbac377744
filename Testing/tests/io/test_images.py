"""Reading and writing images in every format."""

import os

import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st

from boneatlas.common.errors import CorruptFileError, InputError
from boneatlas.core.grid import Grid
from boneatlas.core.itk import convert_to_itk
from boneatlas.core.volume import Volume
from boneatlas.io.images import read_grid, read_mask, read_mr, read_volume, write_volume
from support.processes import linux_only, run_python
from support.volumes import (
    OBLIQUE,
    TILTED,
    assert_volumes_equal,
    create_noise,
    create_small_ct,
    generate_grids,
)

WRITABLE_EXTENSIONS = [".nii", ".nii.gz", ".nrrd", ".mha", ".mhd", ".nhdr"]


DTYPES = ["u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f4", "f8"]


@given(generate_grids(), st.sampled_from(WRITABLE_EXTENSIONS), st.sampled_from(DTYPES), st.booleans())
def test_write_volume_round_trips_any_grid_and_dtype(tmp_path_factory, grid, extension, dtype, is_upper_case):
    path = (
        tmp_path_factory.mktemp("é 骨") / f"fémur 1.5 骨{extension.upper() if is_upper_case else extension}"
    )
    volume = Volume(create_noise(grid).array.astype(dtype), grid)
    write_volume(volume, path)
    result = read_volume(path)
    assert_volumes_equal(result, volume)
    assert read_grid(path).matches(grid)
    assert result.array.dtype == dtype
    assert result.array.flags.c_contiguous
    assert result.array.flags.writeable


@pytest.mark.parametrize("extension", WRITABLE_EXTENSIONS)
def test_write_volume_preserves_shear_and_is_reproducible(tmp_path, extension):
    directories = [tmp_path / "a", tmp_path / "b"]
    for directory in directories:
        directory.mkdir()
        write_volume(create_small_ct(TILTED), directory / f"ct{extension}")
    assert_volumes_equal(read_volume(directories[0] / f"ct{extension}"), create_small_ct(TILTED))
    first, second = (
        {file.name: file.read_bytes() for file in directory.iterdir()} for directory in directories
    )
    assert first == second


@pytest.mark.parametrize("extension", [".nii.gz", ".nrrd", ".mha"])
@pytest.mark.parametrize("combine", [sitk.JoinSeries, sitk.Compose])
def test_read_mr_selects_volume_along_fourth_axis(tmp_path, extension, combine):
    volumes = [create_noise(OBLIQUE, seed) for seed in range(4)]
    path = tmp_path / f"dixon #1{extension}"
    sitk.WriteImage(combine([convert_to_itk(volumes[0])]), path)
    assert_volumes_equal(read_volume(path), volumes[0])
    sitk.WriteImage(combine([convert_to_itk(volume) for volume in volumes]), path)
    with pytest.raises(InputError, match=r"(?s)holds 4 volumes.*#4.*adding its number"):
        read_mr(path)
    assert_volumes_equal(read_mr(f"{path}#3"), volumes[2])
    with pytest.raises(InputError, match="#5 does not name one"):
        read_mr(f"{path}#5")


@pytest.mark.parametrize("name", ["a.nii", "a.nrrd", "a.png"])
def test_read_volume_rejects_2d_image(tmp_path, name):
    sitk.WriteImage(sitk.Image([8, 8], sitk.sitkUInt8), tmp_path / name)
    with pytest.raises(InputError, match=f"{name} is a 2D image"):
        read_volume(tmp_path / name)


@pytest.mark.parametrize("extension", [*WRITABLE_EXTENSIONS, ".hdr", ".vtk", ".gipl"])
@pytest.mark.parametrize("compressed", [False, True])
def test_read_volume_rejects_truncated_file(tmp_path, extension, compressed):
    path = tmp_path / f"a{extension}"
    sitk.WriteImage(convert_to_itk(create_noise(Grid.axial((12, 14, 16), (1, 1, 1)))), path, compressed)
    data_path = max(tmp_path.iterdir(), key=lambda file: file.stat().st_size)
    for length in (data_path.stat().st_size - 150, 3000, 100, 1, 0):
        os.truncate(data_path, length)
        with pytest.raises(InputError, match=r"a\.\w+.* (is damaged or incomplete|is not an image)"):
            read_volume(path)


@pytest.mark.parametrize("extension", [".mha", ".mhd"])
def test_read_volume_rejects_metaimage_header_truncated_at_any_byte(tmp_path, extension):
    path = tmp_path / f"a{extension}"
    write_volume(create_noise(OBLIQUE), path)
    last_value_offset = path.read_bytes().index(b"ElementDataFile = ") + len("ElementDataFile = ")
    for length in range(last_value_offset, 0, -1):
        os.truncate(path, length)
        with pytest.raises(CorruptFileError, match="its header has no ElementDataFile"):
            read_volume(path)


@pytest.mark.parametrize("extension", [".nii", ".nii.gz", ".nrrd", ".mha"])
def test_read_grid_detects_truncation(tmp_path, extension):
    path = tmp_path / f"a{extension}"
    write_volume(create_noise(OBLIQUE), path)
    os.truncate(path, path.stat().st_size - 20)
    with pytest.raises(CorruptFileError, match="damaged or incomplete"):
        read_grid(path)


@pytest.mark.parametrize("extension", [".nii.gz", ".nrrd", ".mha"])
def test_read_volume_rejects_corrupt_compressed_data(tmp_path, extension):
    path = tmp_path / f"a{extension}"
    write_volume(create_noise(OBLIQUE), path)
    data = path.read_bytes()
    path.write_bytes(data[:3000] + bytes(500) + data[3500:])
    with pytest.raises(CorruptFileError, match="damaged or incomplete"):
        read_volume(path)


def test_read_volume_and_write_volume_reject_missing_file_and_unknown_format(tmp_path):
    with pytest.raises(InputError, match="does not exist"):
        read_volume(tmp_path / "a.nii#2")
    (tmp_path / "notes.txt").write_text("not an image")
    with pytest.raises(InputError, match="not an image in a known format"):
        read_volume(tmp_path / "notes.txt")
    with pytest.raises(InputError, match="no format that can be written"):
        write_volume(create_small_ct(), tmp_path / "a.png")


def test_read_mask_thresholds_at_zero_and_rejects_empty_mask(tmp_path):
    inside = create_small_ct().array > 0
    write_volume(Volume(np.where(inside, 255.0, np.nan), OBLIQUE), tmp_path / "mask.nii")
    assert_volumes_equal(read_mask(tmp_path / "mask.nii"), Volume(inside, OBLIQUE))
    with pytest.raises(InputError, match="empty mask"):
        read_mask(Volume(inside & False, OBLIQUE))


@linux_only
def test_write_segmentation_round_trips_non_ascii_names_in_ascii_locale(tmp_path):
    directory = tmp_path / "é 骨"
    directory.mkdir()
    write_volume(Volume(np.ones(OBLIQUE.shape, np.uint8), OBLIQUE), directory / "骨.mhd")
    code = """import sys, os
from pathlib import Path
from boneatlas.io.labels import read_labels, write_segmentation
assert sys.getfilesystemencoding() == "ascii"
path = Path(sys.argv[1])
labels = read_labels(path)
labels.names[1] = "f\\xe9mur \\u9aa8"
for name in (b"\\xe9.seg.nrrd", b"\\xc3\\xa9.seg.nrrd", b"\\xe9.nii.gz", b"\\xc3\\xa9.mhd"):
    write_segmentation(labels, path.with_name(os.fsdecode(name)))
    assert read_labels(path.with_name(os.fsdecode(name))).names == labels.names"""
    result = run_python(code, directory / "骨.mhd", LC_ALL="C", PYTHONUTF8="0", PYTHONCOERCECLOCALE="0")
    assert result.returncode == 0, result.stderr.decode()


def test_import_loads_no_format_library():
    code = (
        "import sys, boneatlas.datasets.cases; print({'nibabel', 'pydicom', 'SimpleITK'} & set(sys.modules))"
    )
    assert run_python(code).stdout.strip() == b"set()"
