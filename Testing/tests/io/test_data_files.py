"""The data files of detached headers, and their protection from being replaced by an output."""

import nibabel
import numpy as np
import pytest

from boneatlas.common.errors import OutputError
from boneatlas.io.data_files import list_companion_files
from boneatlas.io.images import read_volume, write_volume
from boneatlas.workflows.mumap import mumap
from boneatlas.workflows.run import Run
from support.volumes import assert_volumes_equal, create_small_ct

DATA_NAMES = ("ct.raw", "ct.json", "packed.raw.gz", "s01.raw", "s02.raw", "sum.raw", "my data/ct.raw")


@pytest.mark.parametrize(
    ("name", "header", "expected"),
    [
        ("ct.mhd", "NDims = 3\r\nElementDataFile = ct.raw\r\n", ["ct.raw"]),
        ("CT.MHA", "ElementDataFile = my data/ct.raw\n", ["my data/ct.raw"]),
        ("ct.mhd", "ElementDataFile = packed.raw\n", ["packed.raw.gz"]),
        ("ct.mhd", "ElementDataFile = LIST 2D\ns01.raw\nsum.raw\n", ["s01.raw", "sum.raw"]),
        ("ct.mhd", "ElementDataFile = s%02d.raw 1 2 1\n", ["s01.raw", "s02.raw"]),
        ("ct.mha", "ElementDataFile = LOCAL\nct.raw\n", []),
        ("ct.mhd", "ElementDataFile = missing.raw\n", []),
        ("ct.mhd", "ElementDataFile =\n", []),
        ("ct.nhdr", "NRRD0004\ndata file: ct.raw\n", ["ct.raw"]),
        ("ct.seg.nhdr", "NRRD0004\ndatafile: LIST\ns01.raw\ns02.raw\n", ["s01.raw", "s02.raw"]),
        ("ct.nrrd", "NRRD0004\nencoding: raw\n\ndata file: ct.raw\n", []),
        ("ct.nii", "ElementDataFile = ct.raw\n", []),
    ],
)
def test_list_companion_files_returns_files_that_header_names(tmp_path, name, header, expected):
    (tmp_path / "my data").mkdir()
    for data_name in DATA_NAMES:
        (tmp_path / data_name).touch()
    (tmp_path / name).write_bytes(header.encode())
    assert list_companion_files(tmp_path / name) == [tmp_path / data_name for data_name in expected]


@pytest.mark.parametrize(("input_name", "output_name"), [("ct.hdr#1", "ct.img"), ("ct.img", "ct.hdr")])
def test_run_never_replaces_other_half_of_nifti_pair(tmp_path, input_name, output_name):
    nibabel.Nifti1Pair(create_small_ct().array, np.eye(4)).to_filename(tmp_path / "ct.hdr")
    with (
        pytest.raises(OutputError, match=f"{output_name} is an input"),
        Run("test", inputs=[tmp_path / input_name], overwrite=True) as run,
    ):
        run.open_file(tmp_path / output_name).touch()


def test_mumap_never_replaces_data_file_of_input(tmp_path):
    write_volume(create_small_ct(), tmp_path / "scan.mhd")
    input_path = (tmp_path / "scan.mhd").rename(tmp_path / "ct.mhd")
    with pytest.raises(OutputError, match=r"scan\.z?raw is an input"):
        mumap(input_path, out=tmp_path / "scan.mhd", overwrite=True)
    assert_volumes_equal(read_volume(input_path), create_small_ct())
