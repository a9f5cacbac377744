import pytest

from boneatlas.common.errors import InputError
from boneatlas.common.files.tables import write_names
from boneatlas.datasets.cases import find_cases
from boneatlas.datasets.library import AtlasLibrary
from boneatlas.io.images import read_mr, write_volume
from support.dicom import write_series
from support.studies import write_case_volumes
from support.volumes import assert_volumes_equal, create_small_ct, create_small_labels, create_small_mr


def test_find_cases_ignores_unrelated_files_and_sidecars(tmp_path):
    directory = write_case_volumes(
        tmp_path / "é 1", ".mhd", MR=create_small_mr(), labels=create_small_labels()
    )
    for name in ("mr.json", "._mr.nii.gz", "mr.png", "mr.old.nii.gz", "ct.txt", "labels.nii.gz.bak"):
        (directory / name).write_text("unrelated")
    for hidden_name in (".trash", "__MACOSX"):
        write_case_volumes(tmp_path / hidden_name, mr=create_small_mr())
    (tmp_path / "notes").mkdir()
    write_names({1: "L5"}, tmp_path / "labels.csv")
    (case,) = find_cases(tmp_path)
    assert (case.name, case.mr.name, case.ct) == ("é 1", "MR.mhd", None)
    assert {"MR.mhd", "MR.zraw", "labels.zraw", "labels.csv"} <= {file.name for file in case.list_files()}
    assert case.read_labels().names == {1: "L5", 7: "label 7"}


def test_find_cases_rejects_two_images_of_one_role_unless_the_case_is_excluded(tmp_path):
    write_case_volumes(tmp_path / "a", mr=create_small_mr())
    write_volume(create_small_mr(), write_case_volumes(tmp_path / "b", mr=create_small_mr()) / "mr.nrrd")
    with pytest.raises(InputError, match=r"more than one mr: mr\.nii\.gz, mr\.nrrd"):
        find_cases(tmp_path)
    assert [case.name for case in find_cases(tmp_path, exclude=["b"])] == ["a"]
    assert [bool(case.errors) for case in find_cases(tmp_path, keep_invalid=True)] == [False, True]


def test_find_cases_rejects_what_is_not_a_library(tmp_path):
    with pytest.raises(InputError, match="holds no cases"):
        find_cases(tmp_path)
    with pytest.raises(InputError, match="is a single case"):
        find_cases(write_case_volumes(tmp_path / "a", mr=create_small_mr()))
    with pytest.raises(InputError, match="no case named b"):
        find_cases(tmp_path, exclude=["b"])


def test_find_cases_reads_the_synthrad_layout(tmp_path):
    images = {"mr": create_small_mr(), "ct": create_small_ct(), "mask": create_small_labels()}
    write_case_volumes(tmp_path / "HN/1HNA001", ".mha", ct_def=create_small_ct(), **images)
    write_case_volumes(tmp_path / "AB/1ABA005", ".mha", **images)
    (tmp_path / "HN/overviews").mkdir()
    (tmp_path / "HN/overviews/1HNA001.png").touch()
    cases = find_cases(tmp_path)
    assert len(AtlasLibrary.from_cases(cases).check_headers()) == 6
    assert [(case.name, case.ct.name) for case in cases] == [("1ABA005", "ct.mha"), ("1HNA001", "ct_def.mha")]
    assert [case.name for case in find_cases(tmp_path / "HN")] == ["1HNA001"]
    write_case_volumes(tmp_path / "TH/1HNA001", **images)
    with pytest.raises(InputError, match="have the same name"):
        find_cases(tmp_path)


def test_find_cases_overrides_the_choices_of_the_library_with_those_of_a_case(tmp_path):
    water, fat = create_small_mr(), create_small_mr().with_array(create_small_mr().array * 2)
    for name in "ab":
        write_series(water, tmp_path / name / "mr", modality="MR", SeriesDescription="water")
        write_series(fat, tmp_path / name / "mr", modality="MR", SeriesDescription="fat", series=2)
    (tmp_path / "choices.csv").write_text("role,choice\nmr,fat\n")
    (tmp_path / "b/choices.csv").write_text("mr,1\n")
    first, second = find_cases(tmp_path)
    assert_volumes_equal(read_mr(first.mr), fat)
    assert_volumes_equal(read_mr(second.mr), water)
    assert len(second.list_files()) == 24 + 2
    (tmp_path / "choices.csv").write_text("mri,2\n")
    with pytest.raises(InputError, match="line 1: this is not a choice"):
        find_cases(tmp_path)
