"""One module and one registry entry add an image format to every reader, writer and message."""

import pkgutil
import sys

import pytest

from boneatlas import InputError, read_labels, read_volume, write_segmentation, write_volume
from boneatlas.common.source_digest import find_dependencies
from boneatlas.datasets.cases import find_cases
from boneatlas.io import formats
from boneatlas.io.formats import IMAGE_FORMATS, ImageFormat
from support.volumes import TILTED, assert_volumes_equal, create_small_labels, create_small_mr

MODULE = "support.npz_format"
READER, WRITER = f"{MODULE}:open_npz", f"{MODULE}:write_npz"


@pytest.fixture
def npz_format(monkeypatch):
    monkeypatch.setattr(
        formats, "IMAGE_FORMATS", [*IMAGE_FORMATS, ImageFormat("NumPy", (".npz",), READER, WRITER)]
    )


@pytest.mark.usefixtures("npz_format")
@pytest.mark.parametrize("name", ["mr.npz", "MR.NPZ"])
def test_write_volume_round_trips_registered_format(tmp_path, name):
    write_volume(create_small_mr(TILTED), tmp_path / name)
    assert_volumes_equal(read_volume(tmp_path / name), create_small_mr(TILTED))


@pytest.mark.usefixtures("npz_format")
def test_find_cases_and_read_labels_use_registered_format(tmp_path):
    (tmp_path / "a").mkdir()
    write_volume(create_small_mr(), tmp_path / "a" / "mr.npz")
    write_segmentation(create_small_labels(), tmp_path / "a" / "labels.npz")
    (case,) = find_cases(tmp_path)
    assert_volumes_equal(read_volume(case.mr), create_small_mr())
    assert_volumes_equal(read_labels(case.labels), create_small_labels())
    assert read_labels(case.labels).names == create_small_labels().names


@pytest.mark.usefixtures("npz_format")
def test_read_volume_and_write_volume_list_registered_format_without_importing_it(tmp_path, monkeypatch):
    monkeypatch.delitem(sys.modules, MODULE, raising=False)
    (tmp_path / "notes.txt").write_text("not an image")
    with pytest.raises(InputError, match=r"Give NIfTI, .*, NumPy or a DICOM directory"):
        read_volume(tmp_path / "notes.txt")
    with pytest.raises(InputError, match=r"End it in \.nii\.gz, .* or \.npz\."):
        write_volume(create_small_mr(), tmp_path / "mr.png")
    assert MODULE not in sys.modules


def test_write_volume_rejects_registered_format_without_writer(tmp_path, monkeypatch):
    pkgutil.resolve_name(WRITER)(create_small_mr(), tmp_path / "mr.npz", {})
    monkeypatch.setattr(formats, "IMAGE_FORMATS", [*IMAGE_FORMATS, ImageFormat("NumPy", (".npz",), READER)])
    assert_volumes_equal(read_volume(tmp_path / "mr.npz"), create_small_mr())
    with pytest.raises(InputError, match="names no format that can be written") as error:
        write_volume(create_small_mr(), tmp_path / "copy.npz")
    assert ".npz" not in str(error.value).partition("End it in")[2]


@pytest.mark.parametrize("image_format", IMAGE_FORMATS, ids=lambda entry: entry.extensions[0])
def test_find_image_format_returns_entry_whose_functions_exist_and_are_digested(tmp_path, image_format):
    for extension in image_format.extensions + image_format.data_extensions:
        assert formats.find_image_format(tmp_path / f"scan 1.5{extension}") is image_format
    for entry_point in filter(None, (image_format.reader, image_format.writer)):
        assert pkgutil.resolve_name(entry_point).__module__ in find_dependencies(formats.__name__)
