import json
import shutil

import pytest

import boneatlas
from boneatlas.workflows.cohort.discovery import is_cohort
from support.cohorts import (
    create_case_images,
    create_noise_like,
    read_rows,
    run_command,
    write_case,
    write_library,
)
from support.volumes import assert_volumes_equal


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return write_library(tmp_path_factory.mktemp("library"), count=2)


@pytest.fixture
def cohort(tmp_path):
    for name, seed in (("a", 2), ("z", 3)):
        write_case(tmp_path / "cohort" / name, mr=create_case_images(seed)["mr"])
    return tmp_path / "cohort"


@pytest.fixture
def output_directory(tmp_path):
    return tmp_path / "out"


def read_statuses(output_directory):
    return {row["case"]: row["status"] for row in read_rows(output_directory / "summary.csv")}


def test_segment_cohort_gives_each_patient_the_result_of_segment(cohort, library, output_directory):
    assert (
        run_command("segment", cohort, "--atlases", library, "--out", output_directory, "--method", "vote")
        == 0
    )
    expected = boneatlas.segment(cohort / "z" / "mr.nii.gz", library, method="vote")
    assert_volumes_equal(boneatlas.read_labels(output_directory / "z" / "labels.nii.gz"), expected.labels)
    assert float(read_rows(output_directory / "summary.csv")[1]["bone_ml"]) == pytest.approx(
        (expected.labels.array > 0).sum() * 0.027, abs=0.01
    )
    listed_files = json.loads((output_directory / "z" / "run.json").read_text())["files"]
    assert sorted([*listed_files, "run.json"]) == sorted(
        path.name for path in (output_directory / "z").iterdir()
    )


def test_segment_cohort_continues_after_failures_and_retries_only_them(
    cohort, library, output_directory, capsys
):
    write_case(cohort / "misnamed", t1=create_case_images(2)["mr"])
    write_case(cohort / "noise", mr=create_noise_like(create_case_images(2)["mr"]))
    write_case(cohort / "truncated")
    (cohort / "truncated" / "mr.nii.gz").write_bytes((cohort / "a" / "mr.nii.gz").read_bytes()[:999])
    command = ("cohort", cohort, "--atlases", library, "--out", output_directory)
    assert run_command(*command) == 1
    assert "3 of the patients failed" in capsys.readouterr().err
    failed_statuses = dict.fromkeys(("misnamed", "noise", "truncated"), "failed")
    assert read_statuses(output_directory) == {"a": "segmented", "z": "segmented", **failed_statuses}
    qualities = [row["quality"] for row in read_rows(output_directory / "summary.csv")]
    assert qualities == ["review", "", "", "", "review"]  # Two atlases are too few.
    diagnostics = json.loads((output_directory / "run.json").read_text())["diagnostics"]
    assert [entry["code"] for entry in diagnostics].count("case_failed") == 3
    assert "has no MR" in read_rows(output_directory / "summary.csv")[1]["error"]
    assert sorted(path.name for path in output_directory.iterdir()) == ["a", "run.json", "summary.csv", "z"]

    modification_time = (output_directory / "a" / "labels.nii.gz").stat().st_mtime_ns
    for name in ("misnamed", "noise"):
        shutil.rmtree(cohort / name)
    write_case(cohort / "truncated", mr=create_case_images(2)["mr"])
    assert run_command(*command) == 0
    assert read_statuses(output_directory) == {"a": "kept", "truncated": "segmented", "z": "kept"}
    assert (output_directory / "a" / "labels.nii.gz").stat().st_mtime_ns == modification_time


def test_segment_cohort_replaces_a_stale_result_only_with_overwrite(cohort, library, output_directory):
    command = ("cohort", cohort, "--atlases", library, "--out", output_directory)
    assert run_command(*command) == 0
    original_labels = (output_directory / "a" / "labels.nii.gz").read_bytes()
    for change in (("--method", "vote"), ("--exclude", "case0")):
        assert run_command(*command, *change) == 1
        assert read_statuses(output_directory) == {"a": "failed", "z": "failed"}
    write_case(cohort / "a", mr=create_case_images(3)["mr"])
    assert run_command(*command) == 1
    assert (output_directory / "a" / "labels.nii.gz").read_bytes() == original_labels
    assert run_command(*command, "--overwrite") == 0
    assert read_statuses(output_directory) == {"a": "segmented", "z": "kept"}
    (output_directory / "z" / "mu_map.nii.gz").unlink()
    assert run_command(*command) == 1
    assert "lacks some files" in read_rows(output_directory / "summary.csv")[1]["error"]


def test_segment_cohort_rejects_an_output_inside_its_inputs(cohort, library, capsys):
    for invalid_output in (cohort, cohort / "results", library):
        assert (
            run_command("cohort", cohort, "--atlases", library, "--out", invalid_output, "--overwrite") == 1
        )
        assert "never written to" in capsys.readouterr().err


def test_is_cohort_distinguishes_a_cohort_from_a_single_scan(cohort, tmp_path):
    assert is_cohort(cohort)
    (tmp_path / "export" / "study" / "MR").mkdir(parents=True)
    assert not any(map(is_cohort, (tmp_path / "export", cohort / "a", cohort / "a" / "mr.nii.gz")))
