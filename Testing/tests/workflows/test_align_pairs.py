import numpy as np
import pytest

from boneatlas.cli.main import main
from boneatlas.common.diagnostics import DiagnosticCode
from boneatlas.common.errors import InputError, OutputError, RegistrationError
from boneatlas.common.files.records import read_run_record
from boneatlas.core.affine import create_affine_matrix
from boneatlas.core.boxes import find_bounding_box
from boneatlas.core.volume import LabelMap, Volume
from boneatlas.datasets.cases import find_cases
from boneatlas.datasets.sources import CaseSource
from boneatlas.io.images import read_mask, read_mr, read_volume, write_volume
from boneatlas.io.labels import write_labels
from boneatlas.phantom import make_subject
from boneatlas.workflows.align_pairs import align_pairs

LARGE_TRANSLATION = create_affine_matrix(np.eye(3), np.array([500.5, -300, 800]))
FIRST_MR_SLICE = 14


def write_case(directory, labels=None, **images):
    directory.mkdir(parents=True)
    for role, image in images.items():
        write_volume(image, directory / f"{role}.nii.gz")
    if labels:
        write_labels(labels, directory)


def read_all_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def ct_subject():
    return make_subject(0, spacing_mm=4)


@pytest.fixture(scope="module")
def aligned_library(tmp_path_factory, ct_subject):
    """The result of `align` for MRs that are shorter than their CTs and show another pose."""
    library, output_directory = tmp_path_factory.mktemp("pairs"), tmp_path_factory.mktemp("output")
    mr_subject = make_subject(0, spacing_mm=3.5, pose_seed=1)
    mr = mr_subject.mr.cropped(np.s_[FIRST_MR_SLICE:, :, :])
    mr_labels = LabelMap(
        mr_subject.labels.array, mr_subject.labels.grid.moved(LARGE_TRANSLATION), mr_subject.labels.names
    )
    translated_mr = Volume(mr.array, mr.grid.moved(LARGE_TRANSLATION))
    anterior_ct = ct_subject.ct.cropped(np.s_[:, :50, :])
    mask = anterior_ct.with_array(np.ones(anterior_ct.grid.shape, bool))
    write_case(
        library / "ct labels", ct_subject.labels, mr=mr, ct=ct_subject.ct, pet=ct_subject.pet(), mask=mask
    )
    write_case(
        library / "mr labels",
        mr_labels.cropped(find_bounding_box(mr_labels.array)),
        mr=translated_mr,
        ct=ct_subject.ct,
    )
    write_case(library / "upside down", mr=mr.with_array(mr.array[::-1]), ct=ct_subject.ct)
    original_files = read_all_files(library)
    assert main(["align", str(library), "--out", str(output_directory)]) == 0
    assert read_all_files(library) == original_files
    return output_directory


def test_align_pairs_warps_the_mr_and_copies_the_other_images(aligned_library, ct_subject):
    case = find_cases(aligned_library)[0]
    atlas, valid_mask = CaseSource(case).load_atlas(), read_mask(case.mask).array
    assert atlas.mr.grid.matches(ct_subject.ct.grid)
    body = valid_mask & (ct_subject.ct.array > -500)
    assert np.corrcoef(read_mr(case.mr).array[body], ct_subject.mr.array[body])[0, 1] > 0.75
    assert np.array_equal(atlas.labels.array, ct_subject.labels.array)
    assert atlas.labels.names == ct_subject.labels.names
    assert np.array_equal(atlas.ct.array, ct_subject.ct.array)
    assert np.array_equal(read_volume(case.pet).array, ct_subject.pet().array)
    assert valid_mask[30:80, 15:50, 25:55].all()
    assert not valid_mask[:4, 20:45, 25:55].any()
    assert not valid_mask[:, 50:].any()


def test_align_pairs_warps_labels_that_lie_on_the_mr(aligned_library, ct_subject):
    case = find_cases(aligned_library)[1]
    reference = ct_subject.labels.array * read_mask(case.mask).array
    assert np.mean(case.read_labels().array[reference > 0] == reference[reference > 0]) > 0.7


def test_align_pairs_reports_and_omits_a_failed_pair(aligned_library):
    record = read_run_record(aligned_library)
    assert [case.name for case in find_cases(aligned_library)] == ["ct labels", "mr labels"]
    assert [bool(pair["failure"]) for pair in record.results["pairs"]] == [False, False, True]
    assert [diagnostic.code for diagnostic in record.diagnostics] == [DiagnosticCode.PAIR_NOT_ALIGNED]
    assert record.config["alignment"]["min_score"] == record.settings["least_score"] == 0.35
    assert "upside down was left out" in (aligned_library / "report.html").read_text("utf-8")


def test_align_pairs_writes_nothing_when_every_pair_fails(tmp_path, ct_subject):
    write_case(
        tmp_path / "in" / "a",
        mr=ct_subject.mr,
        ct=ct_subject.ct.with_array(ct_subject.ct.array.clip(max=100)),
    )
    with pytest.raises(RegistrationError, match=r"a was left out.*no bone"):
        align_pairs(tmp_path / "in", tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("output_name", ["in", "in/a", "in/new", "."])
def test_align_pairs_rejects_an_output_that_overlaps_the_library(tmp_path, ct_subject, output_name):
    write_case(tmp_path / "in" / "a", mr=ct_subject.mr, ct=ct_subject.ct)
    with pytest.raises(OutputError, match="never changed"):
        align_pairs(tmp_path / "in", tmp_path / output_name, overwrite=True)


def test_align_pairs_lists_every_incomplete_pair(tmp_path, ct_subject):
    write_case(tmp_path / "in" / "a", mr=ct_subject.mr)
    write_case(tmp_path / "in" / "b", ct=ct_subject.ct)
    with pytest.raises(InputError, match=r"(?s)a has no CT.*b has no MR"):
        align_pairs(tmp_path / "in", tmp_path / "out")
