"""The structured results of the commands that Slicer does not run. The Slicer tests cover the others."""

import json
import shutil

import pytest

from boneatlas import write_population
from boneatlas.cli.main import main

CASE_NAMES = ["phantom_000", "phantom_001", "phantom_002"]


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    directory = tmp_path_factory.mktemp("commands") / "library"
    write_population(directory, len(CASE_NAMES), spacing_mm=4)
    return directory


@pytest.fixture
def run_for_results(tmp_path, capsys):
    def run_for_results(*arguments):
        assert main([*map(str, arguments), "--out", str(tmp_path / "out"), "--progress", "json"]) == 0
        return json.loads(capsys.readouterr().out.splitlines()[-1])["results"]

    return run_for_results


def test_register_reports_each_atlas(library, run_for_results):
    target = CASE_NAMES[0]
    results = run_for_results(
        "register", library / target / "mr.nii.gz", "--atlases", library, "--exclude", target
    )
    assert [(atlas["name"], atlas["used"]) for atlas in results["atlases"]] == [
        (name, True) for name in CASE_NAMES[1:]
    ]


def test_align_reports_the_aligned_cases(library, run_for_results):
    assert run_for_results("align", library) == {"aligned": CASE_NAMES, "failures": {}}


def test_cohort_reports_each_patients_status(library, run_for_results, tmp_path):
    patient = CASE_NAMES[0]
    cohort = shutil.copytree(library / patient, tmp_path / "cohort" / patient).parent
    results = run_for_results(
        "cohort", cohort, "--atlases", library, "--exclude", patient, "--method", "vote"
    )
    assert results == {"statuses": {patient: "segmented"}}


def test_crossval_reports_the_mean_dice_of_each_method(library, run_for_results):
    results = run_for_results(
        "crossval", library, "--methods", "vote", "--no-pet", "--windows", "--atlas-counts"
    )
    assert results["target_count"] == len(CASE_NAMES)
    assert 0.5 < results["mean_dice"]["vote"] < 1
