"""Letter case, Unicode, reserved names, path length and the metadata files of Windows and macOS."""

import sys
import tempfile
from pathlib import Path

import pytest
import SimpleITK as sitk

from boneatlas import InputError, OutputError, read_volume, write_volume
from boneatlas.cli.main import main
from boneatlas.common.files import paths
from boneatlas.common.files.choices import select_volume_index, split_choice
from boneatlas.common.files.outputs import stage_directory, stage_file
from boneatlas.common.files.records import RunRecord, read_run_record, write_run_record
from boneatlas.datasets.cases import find_cases
from boneatlas.io import itk_paths
from boneatlas.io.file_names import list_visible_files
from boneatlas.workflows.guards import check_output_outside_library
from support.file_systems import imitate_apfs, read_tree, write_result
from support.volumes import assert_volumes_equal, create_small_ct

COMPOSED, DECOMPOSED = "Andr\u00e9", "Andre\u0301"


@pytest.fixture
def apfs(monkeypatch):
    if sys.platform == "win32":
        pytest.skip("the imitation of APFS needs POSIX paths")
    imitate_apfs(monkeypatch)


@pytest.fixture
def windows(monkeypatch):
    monkeypatch.setattr(paths, "IS_WINDOWS", True)
    monkeypatch.setattr(paths, "IS_CASE_INSENSITIVE", True)
    monkeypatch.setattr(paths, "supports_long_paths", lambda: False)


def create_cases(library, *names):
    for name in names:
        (library / name).mkdir(parents=True)
        (library / name / "mr.nii").touch()


@pytest.mark.usefixtures("apfs")
@pytest.mark.parametrize(("input_name", "output_name"), [("CT.nii", "ct.nii"), (COMPOSED, DECOMPOSED)])
def test_stage_file_protects_input_under_another_spelling(tmp_path, input_name, output_name):
    (tmp_path / input_name).write_text("scan")
    with (
        pytest.raises(OutputError, match="is an input"),
        stage_file(tmp_path / output_name, True, [tmp_path / input_name]),
    ):
        pytest.fail("The job must not start.")


@pytest.mark.usefixtures("apfs")
def test_check_output_outside_library_rejects_library_under_another_spelling(tmp_path):
    (tmp_path / "Library").mkdir()
    with pytest.raises(OutputError, match="never written to"):
        check_output_outside_library(tmp_path / "library" / "result", tmp_path / "Library")


@pytest.mark.usefixtures("apfs")
@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("fuse a.nii --method vote --out b.nii --probability B.nii", "cannot hold both"),
        ("segment a.nii --atlases cases --out result --warped RESULT/warped", "a directory of their own"),
        ("export result --dicom series --out RESULT", "contains an input of the export"),
        ("align cases --out CASES/aligned", "overlaps the library"),
    ],
)
def test_main_rejects_overlapping_paths_in_another_case(
    tmp_path, monkeypatch, capsys, arguments, expected_message
):
    create_cases(tmp_path, "cases/a", "result")
    (tmp_path / "result" / "labels.nii.gz").touch()
    monkeypatch.chdir(tmp_path)
    assert main(arguments.split()) == 1
    assert expected_message in capsys.readouterr().err


@pytest.mark.skipif(sys.platform != "linux", reason="needs a case-sensitive file system")
def test_stage_directory_distinguishes_case_where_the_file_system_does(tmp_path):
    (tmp_path / "LABELS").write_text("scan")
    for _ in range(2):
        write_result(tmp_path, {"labels": "new"}, True, names=["labels"], inputs=[tmp_path / "LABELS"])
    assert (tmp_path / "LABELS").read_text() == "scan"


@pytest.mark.usefixtures("apfs")
def test_stage_directory_restores_file_in_another_case_after_failed_commit(tmp_path, monkeypatch):
    (tmp_path / "Labels").write_text("old")
    rename = Path.rename

    def rename_except_record(source, target):
        if target.name == "run.json":
            raise OSError("Input/output error")
        rename(source, target)

    monkeypatch.setattr(Path, "rename", rename_except_record)
    with pytest.raises(OSError, match="Input/output error"):
        write_result(tmp_path, {"labels": "new"}, overwrite=True)
    assert read_tree(tmp_path) == {"Labels": "old"}


@pytest.mark.usefixtures("windows")
def test_find_cases_rejects_names_that_differ_only_in_case(tmp_path):
    create_cases(tmp_path, "head/P1", "neck/p1")
    with pytest.raises(InputError, match="have the same name"):
        find_cases(tmp_path)


def test_find_cases_excludes_name_in_another_normalization(tmp_path):
    create_cases(tmp_path, DECOMPOSED, "other")
    assert [case.name for case in find_cases(tmp_path, [COMPOSED])] == ["other"]


def test_list_visible_files_ignores_system_entries(tmp_path):
    (tmp_path / "System Volume Information").mkdir()
    for name in ("1.dcm", "._1.dcm", ".DS_Store", "Thumbs.db", "desktop.ini", "System Volume Information/id"):
        (tmp_path / name).touch()
    assert list_visible_files(tmp_path) == [tmp_path / "1.dcm"]


def test_stage_directory_ignores_finder_metadata(tmp_path):
    (tmp_path / ".DS_Store").write_text("view")
    write_result(tmp_path, {"labels": "new", "._labels": "attributes", ".DS_Store": "staged view"})
    assert read_run_record(tmp_path).files == ["labels"]
    assert (tmp_path / ".DS_Store").read_text() == "view"


def test_stage_file_rejects_metadata_name(tmp_path):
    with pytest.raises(OutputError, match="macOS reserves"), stage_file(tmp_path / "._mu.nii", False):
        pytest.fail("The job must not start.")


def test_write_run_record_uses_line_feeds(tmp_path):
    write_run_record(tmp_path, RunRecord("test"))
    assert b"\r" not in (tmp_path / "run.json").read_bytes()


def test_select_volume_index_matches_slash_that_windows_turned_into_backslash():
    assert select_volume_index(Path("mr"), ["T1 W/ CONTRAST", "T1 W/O CONTRAST"], "T1 W\\O CONTRAST") == 1


def test_split_choice_keeps_directory_before_forward_slash(tmp_path):
    (tmp_path / "scan").mkdir()
    assert split_choice(f"{tmp_path}/scan#/mr.nii")[1] is None


@pytest.mark.usefixtures("windows")
@pytest.mark.parametrize("name", ["NUL", "con.nii.gz", "COM1", "10:30.nii", "what?", "result.", "aux/result"])
def test_stage_directory_rejects_reserved_windows_name(tmp_path, name):
    with pytest.raises(OutputError, match="not a valid name on Windows"):
        write_result(tmp_path / name, {})
    assert list(tmp_path.iterdir()) == []


@pytest.mark.usefixtures("windows")
@pytest.mark.parametrize("name", ["console", "com10", "a.con", "é 骨 #1", "a/../b"])
def test_check_portable_name_accepts_similar_valid_name(tmp_path, name):
    assert paths.check_portable_name(tmp_path / name) is None


def pad_path(directory, length):
    return directory / ("x" * (length - len(str(directory)) - 1))


@pytest.mark.usefixtures("windows")
def test_stage_directory_accepts_documented_path_length_and_no_more(tmp_path, monkeypatch):
    longest_name = f"transforms/{'b' * 48}.tfm"
    for length in (165, 166):
        pad_path(tmp_path, length).mkdir()
    with stage_directory(pad_path(tmp_path, 165), False) as staging:
        assert len(str(staging / longest_name)) <= 259
    with (
        pytest.raises(OutputError, match="Shorten it by 1 "),
        stage_directory(pad_path(tmp_path, 166), False),
    ):
        pytest.fail("The job must not start.")
    monkeypatch.setattr(paths, "supports_long_paths", lambda: True)
    write_result(pad_path(tmp_path, 166), {"labels": "new"})
    assert read_run_record(pad_path(tmp_path, 166)).files == ["labels"]


@pytest.mark.usefixtures("windows")
def test_crossval_rejects_long_checkpoint_paths_before_reading_images(tmp_path, capsys):
    create_cases(tmp_path / "cases", "a", "b")
    assert main(["crossval", str(tmp_path / "cases"), "--out", str(pad_path(tmp_path, 140))]) == 1
    assert "is too long" in capsys.readouterr().err


def test_supports_long_paths_detects_max_path(monkeypatch):
    def touch_below_max_path(path):
        if len(str(path)) > 259:
            raise FileNotFoundError(2, "The system cannot find the path specified")

    monkeypatch.setattr(Path, "touch", touch_below_max_path)
    assert not paths.supports_long_paths.__wrapped__()
    monkeypatch.setattr(Path, "touch", lambda path: None)
    assert paths.supports_long_paths.__wrapped__()


@pytest.fixture
def ansi_itk(windows, monkeypatch):
    """Fail, as SimpleITK does on Windows, on a name that is not ASCII."""

    def require_ascii(function):
        def run_checked(subject, name, **options):
            if not name.isascii():
                raise RuntimeError("Unable to open the file")
            return function(subject, name, **options)

        return run_checked

    monkeypatch.setattr(sitk, "WriteImage", require_ascii(sitk.WriteImage))
    monkeypatch.setattr(sitk.ImageFileReader, "SetFileName", require_ascii(sitk.ImageFileReader.SetFileName))


@pytest.mark.usefixtures("ansi_itk")
@pytest.mark.parametrize("has_short_names", [True, False])
@pytest.mark.parametrize("stem", ["ct", "é骨"])
@pytest.mark.parametrize("extension", [".nrrd", ".nhdr", ".mha", ".mhd"])
def test_write_volume_round_trips_non_ascii_path(tmp_path, monkeypatch, has_short_names, stem, extension):
    if not has_short_names:
        monkeypatch.setattr(itk_paths, "_get_short_path", lambda directory: directory)
    path = tmp_path / "Müller 骨" / f"{stem}{extension}"
    path.parent.mkdir()
    write_volume(create_small_ct(), path)
    assert_volumes_equal(read_volume(path), create_small_ct())
    assert {entry.name.partition(".")[0] for entry in path.parent.iterdir()} == {stem}


@pytest.mark.usefixtures("ansi_itk")
def test_write_volume_names_non_ascii_temporary_directory(tmp_path, monkeypatch):
    (tmp_path / "é").mkdir()
    monkeypatch.setattr(itk_paths, "_get_short_path", lambda directory: directory)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "é"))
    with pytest.raises(InputError, match="set TEMP"):
        write_volume(create_small_ct(), tmp_path / "骨.nrrd")


def test_write_volume_avoids_private_directory(tmp_path, monkeypatch):
    """On Windows a file inherits the access list of the directory in which it is created."""
    write_image, directory_modes = sitk.WriteImage, []

    def record_mode(image, name, **options):
        directory_modes.append(Path(name).parent.stat().st_mode)
        write_image(image, name, **options)

    monkeypatch.setattr(sitk, "WriteImage", record_mode)
    write_volume(create_small_ct(), tmp_path / "ct.nrrd")
    (tmp_path / "default").mkdir()
    assert directory_modes == [(tmp_path / "default").stat().st_mode]
