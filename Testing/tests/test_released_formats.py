"""The files that commit 3ba0cee stored load completely. They are in Testing/fixtures/release-3ba0cee."""

import shutil
from dataclasses import asdict
from itertools import product

import numpy as np
import pydicom
import pytest

import boneatlas
from boneatlas.metrics.overlap import compute_dice
from boneatlas.workflows.storage.articulated_atlas import read_articulated_atlas, write_articulated_atlas
from support.cohorts import read_rows, run_command
from support.data import FIXTURES
from support.dicom import write_series
from support.studies import read_contents, read_record
from support.volumes import assert_volumes_equal

RELEASE = FIXTURES / "release-3ba0cee"
TARGET = RELEASE / "patients" / "first" / "mr.nii.gz"


def test_read_articulated_atlas_keeps_every_array_of_version_1(tmp_path):
    atlas = read_articulated_atlas(RELEASE / "atlas.npz")
    assert (list(atlas.names), atlas.modality) == (["C2", "C3", "C4"], "ct")
    write_articulated_atlas(atlas, tmp_path / "atlas.npz")
    with np.load(RELEASE / "atlas.npz") as expected, np.load(tmp_path / "atlas.npz") as rewritten:
        for key in set(expected) - {"header"}:
            np.testing.assert_array_equal(rewritten[key], expected[key])


def test_read_articulated_atlas_gives_version_1_the_released_anatomy():
    assert asdict(read_articulated_atlas(RELEASE / "atlas.npz").anatomy) == {
        "common_rotations_deg": (*product((-22, 0, 22), (0,), (-28, 0, 28)), (0, -22, 0), (0, 22, 0)),
        "uncommon_rotations_deg": (
            *product((0,), (0,), (-150, -120, -90, -60, 60, 90, 120, 150, 180)),
            *product((-20, 20), (-28, 28), (-35, 35)),
            *((-48, 0, 0), (48, 0, 0), (0, -48, 0), (0, 48, 0)),
        ),
        "min_start_separation_mm": 12,
        "similar_volume_ratio": 1.8,
        "normal_overlap_fraction": 0.05,
        "trial_rotation_deg": 22,
        "trial_translation_fraction": 0.35,
        "max_trial_translation_mm": 10,
        "max_level_tolerance_mm": 12.5,
        "presence_shift_mm": 7,
        "min_evidence_per_bone": 3.3,
        "sufficient_evidence": 36,
    }


def test_adapt_with_a_version_1_atlas_reproduces_the_released_result():
    result = boneatlas.adapt(boneatlas.make_subject(5, "neck", 4.0).ct, atlas=RELEASE / "atlas.npz")
    expected = boneatlas.read_labels(RELEASE / "adapted" / "labels.nii.gz")
    assert result.labels.names == expected.names
    for value in expected.names:
        assert compute_dice(result.labels.array == value, expected.array == value) > 0.95


def test_fuse_registered_reads_released_warped_atlases(tmp_path):
    result = boneatlas.fuse_registered(RELEASE / "warped", TARGET, tmp_path / "out", kvp=100)
    expected = boneatlas.read_labels(RELEASE / "result" / "labels.nii.gz")
    assert compute_dice(result.labels.array > 0, expected.array > 0) > 0.99
    assert [(atlas.name, atlas.score) for atlas in result.atlases] == [("atlas0", 0.8492), ("atlas1", 0.8495)]
    expected_pseudo_ct = boneatlas.read_volume(RELEASE / "result" / "pseudo_ct.nii.gz")
    assert abs(result.pseudo_ct.array - expected_pseudo_ct.array.astype(float)).mean() < 5
    assert read_record(tmp_path / "out")["settings"] == read_record(RELEASE / "result")["settings"]


def test_fuse_registered_rejects_released_warped_atlases_of_another_target():
    with pytest.raises(boneatlas.InputError, match="another MR"):
        boneatlas.fuse_registered(RELEASE / "warped", RELEASE / "patients" / "second" / "mr.nii.gz")


def test_export_reads_a_released_result_with_its_kvp(tmp_path):
    study = {"modality": "MR", "StudyInstanceUID": "2.25.77", "FrameOfReferenceUID": "2.25.78"}
    write_series(boneatlas.read_volume(TARGET), tmp_path / "series", **study)
    segmentation, ct_series = boneatlas.export(RELEASE / "result", tmp_path / "series", tmp_path / "out")
    expected = boneatlas.read_labels(RELEASE / "result" / "labels.nii.gz")
    assert np.count_nonzero(pydicom.dcmread(segmentation).pixel_array) == np.count_nonzero(expected.array)
    assert_volumes_equal(
        boneatlas.read_ct(ct_series), boneatlas.read_ct(RELEASE / "result" / "pseudo_ct.nii.gz")
    )
    assert pydicom.dcmread(next(ct_series.iterdir())).KVP == 100


def test_segment_replaces_exactly_the_files_of_a_released_result(tmp_path):
    output_directory = shutil.copytree(RELEASE / "result", tmp_path / "result")
    (output_directory / "notes.txt").write_text("The user's own file.")
    boneatlas.segment(TARGET, RELEASE / "library", output_directory, overwrite=True)
    assert not (output_directory / "disagreement.nii.gz").exists()
    assert (output_directory / "notes.txt").exists()
    assert read_record(output_directory)["settings"]["kvp"] == 120


def run_released_cohort(directory, *options):
    arguments = (directory / "patients", "--atlases", directory / "library", "--out", directory / "cohort")
    run_command("cohort", *arguments, *options)
    return {row["case"]: row for row in read_rows(directory / "cohort" / "summary.csv")}


@pytest.fixture
def cohort_copy(tmp_path):
    for name in ("patients", "library", "cohort"):
        shutil.copytree(RELEASE / name, tmp_path / name)
    return tmp_path


def test_cohort_resumes_a_half_finished_released_run(cohort_copy):
    summary = run_released_cohort(cohort_copy)
    assert [row["status"] for row in summary.values()] == ["kept", "segmented"]
    assert (summary["first"]["bone_ml"], summary["first"]["atlases_used"]) == ("234.12", "2")
    assert "Another version" in summary["first"]["warnings"]
    assert read_record(RELEASE / "cohort" / "first")["warnings"][0] in summary["first"]["warnings"]
    assert read_contents(cohort_copy / "cohort" / "first") == read_contents(RELEASE / "cohort" / "first")


@pytest.mark.parametrize("changed_image", ["patients/first/mr.nii.gz", "library/atlas1/mr.nii.gz"])
def test_cohort_does_not_keep_a_released_result_of_other_images(cohort_copy, changed_image):
    image = boneatlas.read_volume(cohort_copy / changed_image)
    boneatlas.write_volume(image.with_array(image.array + 1), cohort_copy / changed_image)
    assert "other images or settings" in run_released_cohort(cohort_copy)["first"]["error"]


def test_cohort_does_not_keep_a_released_result_of_other_settings(cohort_copy):
    assert "other images or settings" in run_released_cohort(cohort_copy, "--kvp=100")["first"]["error"]
