import json
import re
import shutil
import threading
from statistics import mean, stdev

import numpy as np
import pytest
from scipy import stats

import boneatlas
from boneatlas import Grid, InputError, OutputError, Volume, resample
from boneatlas.common.options.crossval import StudyPlan
from boneatlas.common.options.fusion import METHODS
from boneatlas.core.affine import create_affine_matrix
from boneatlas.registration.method import create_registration_method
from boneatlas.workflows.crossval import target as crossval_target
from boneatlas.workflows.crossval.report import tabulate_ranking
from boneatlas.workflows.crossval.result import ScoreRow
from boneatlas.workflows.crossval.study import CHECKPOINT_DIRECTORY, crossval
from support.cohorts import (
    create_case_images,
    create_noise_like,
    read_rows,
    read_tables,
    run_command,
    start_process,
    wait_until,
    write_case,
    write_library,
)

QUICK_OPTIONS = ("--methods", "vote", "--no-pet", "--windows", "--atlas-counts")
FULL_OPTIONS = ("--windows", 6, 20, "--atlas-counts", 1, 2, 3, "--sweep-targets", 1)
NO_CALLS = {"registrations": 0, "fusions": 0}


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    directory = write_library(tmp_path_factory.mktemp("library"))
    ct = create_case_images(1)["ct"]
    mask = np.zeros(ct.grid.shape, np.uint8)
    mask[:20] = 1
    write_case(directory / "case1", mask=Volume(mask, ct.grid))
    for name in ("case2", "case3"):
        (directory / name / "pet.nii.gz").unlink()
    return directory


@pytest.fixture(scope="module")
def study(library, tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("study")
    assert run_command("crossval", library, "--out", output_directory, *FULL_OPTIONS) == 0
    return output_directory


@pytest.fixture
def library_copy(library, tmp_path):
    return shutil.copytree(library, tmp_path / "library")


@pytest.fixture
def study_copy(study, tmp_path):
    return shutil.copytree(study, tmp_path / "study")


@pytest.fixture
def call_counts(monkeypatch):
    """The numbers of registrations and of fusions that have run so far."""
    counts = {"registrations": 0, "fusions": 0}
    lock = threading.Lock()

    def count_calls(owner, name, key):
        function = getattr(owner, name)

        def call_and_count(*arguments):
            with lock:
                counts[key] += 1
            return function(*arguments)

        monkeypatch.setattr(owner, name, call_and_count)

    count_calls(type(create_registration_method("bone")), "register_atlas", "registrations")
    count_calls(crossval_target, "fuse_encoded_atlases", "fusions")
    return counts


def read_vote_rows(directory):
    return [row for row in read_rows(directory / "accuracy_by_case.csv") if row["method"] == "vote"]


def test_crossval_scores_match_segment_and_evaluate_inside_the_mask(library, study):
    case = library / "case1"
    result = boneatlas.segment(case / "mr.nii.gz", library, exclude=["case1"])
    expected = boneatlas.evaluate(result.labels, case / "ct.nii.gz", case / "mask.nii.gz").as_dict()[
        "overall"
    ]
    table = {(row["case"], row["method"]): row for row in read_rows(study / "accuracy_by_case.csv")}
    assert {key: float(table["case1", "l-image"][key]) for key in expected} == pytest.approx(expected)
    assert len(table) == 4 * len(METHODS)


def test_crossval_summarizes_the_cases_by_mean_and_sd(study):
    dice = [float(row["dice"]) for row in read_vote_rows(study)]
    [row] = [
        row
        for row in read_rows(study / "accuracy.csv")
        if (row["method"], row["measure"]) == ("vote", "dice")
    ]
    assert [float(row[key]) for key in ("mean", "sd", "targets")] == pytest.approx(
        [mean(dice), stdev(dice), 4]
    )
    assert f"{mean(dice):.3f} ± {stdev(dice):.3f}" in (study / "report.html").read_text("utf-8")


def test_crossval_records_the_config_of_each_algorithm(study):
    config = json.loads((study / "run.json").read_text())["config"]
    assert {"multiatlas", "registration", "l-image", "duplicate_detection", "pet_simulation"} <= set(config)
    assert config["hot_spots"] == {"max_bone_distance_mm": 10, "min_uptake_fraction": 0.4}


def test_crossval_sweeps_the_window_and_the_atlas_count(study):
    windows = read_rows(study / "windows.csv")
    assert len(windows) == len({row["dice"] for row in windows}) == 3 * 2
    counts = [row for row in read_rows(study / "atlas_counts.csv") if row["method"] == "vote"]
    assert [(row["atlases"], row["atlases_used"]) for row in counts] == [("1", "1"), ("2", "2"), ("3", "3")]
    assert len({row["dice"] for row in counts}) == 3


def test_crossval_finds_a_smaller_pet_error_with_bone(study):
    errors = {(row["method"], row["measure"]): row for row in read_rows(study / "pet.csv")}
    assert {row["targets"] for row in errors.values()} == {"2"}
    assert float(errors["no bone", "mean_error_percent"]["mean"]) < -3
    for measure in ("mean_absolute_error_percent", "mean_absolute_hu_error"):
        assert 0 < float(errors["l-image", measure]["mean"]) < float(errors["no bone", measure]["mean"])


def test_crossval_writes_a_complete_self_contained_report(study):
    page = (study / "report.html").read_text("utf-8")
    for part in ("Table I)", "Table II)", "Fig. 2", "Figs. 4 to 6", "Fig. 7", "Fig. 8", "is a simulation"):
        assert part in page
    assert page.count('<svg role="img"') == 1 + 4 + 8
    assert re.findall(r'(?:src|href)="(.{5})', page) == ["data:"] * 16


def test_crossval_registers_each_pair_of_different_cases_once(library, tmp_path, call_counts):
    plan = StudyPlan(methods=["vote", "sba"], atlas_counts=[1], sweep_targets=1, pet=False)
    crossval(library, tmp_path, plan=plan, exclude=["case3"])
    assert call_counts == {"registrations": 3 * 2, "fusions": 3 * 2 + 2}
    pairs = [(row["case"], row["atlas"]) for row in read_rows(tmp_path / "registrations.csv")]
    assert pairs == [(f"case{a}", f"case{b}") for a in range(3) for b in range(3) if a != b]
    assert not list(tmp_path.rglob("deformations"))


def test_crossval_excludes_cropped_moved_and_rescaled_duplicates(library_copy, study, tmp_path):
    shutil.copytree(library_copy / "case0", library_copy / "same")
    write_case(
        library_copy / "cropped",
        **{role: volume.cropped(np.s_[3:, :-4, 2:]) for role, volume in create_case_images(1).items()},
    )
    shift = create_affine_matrix(np.eye(3), (31, -7, 250))
    moved = {
        role: Volume(volume.array, volume.grid.moved(shift)) for role, volume in create_case_images(2).items()
    }
    mr = moved["mr"]
    permuted_grid = Grid(
        mr.grid.shape[::-1], mr.grid.index_to_world @ create_affine_matrix(np.eye(3)[::-1], (0, 0, 0))
    )
    write_case(
        library_copy / "moved", ct=moved["ct"], mr=resample(mr.with_array(mr.array * 2.5 + 1), permuted_grid)
    )
    assert run_command("crossval", library_copy, "--out", tmp_path / "out", *QUICK_OPTIONS) == 0
    assert read_vote_rows(tmp_path / "out") == read_vote_rows(study)
    duplicates = {
        row["case"]: row["reason"]
        for row in read_rows(tmp_path / "out" / "cases.csv")
        if row["status"] == "copy"
    }
    assert duplicates == {
        name: f"The same scan as case{n}." for n, name in enumerate(("same", "cropped", "moved"))
    }


def test_crossval_repeats_no_step_of_a_finished_study(library, study, study_copy, call_counts):
    assert run_command("crossval", library, "--out", study_copy, *FULL_OPTIONS) == 0
    assert call_counts == NO_CALLS
    assert read_tables(study_copy) == read_tables(study)


def test_crossval_repeats_the_step_of_a_corrupted_checkpoint(library, study, study_copy, call_counts):
    [checkpoint_path] = study_copy.glob(f"{CHECKPOINT_DIRECTORY}/*/case3/sba None None.npz")
    checkpoint_path.write_bytes(checkpoint_path.read_bytes()[:300])
    assert run_command("crossval", library, "--out", study_copy, *FULL_OPTIONS) == 0
    assert call_counts == {"registrations": 3, "fusions": 1}
    assert read_tables(study_copy) == read_tables(study)


def test_crossval_resumes_after_its_process_is_killed(library, study, tmp_path, call_counts):
    output_directory = tmp_path / "out"
    with start_process(
        "-m", "boneatlas", "crossval", library, "--out", output_directory, *QUICK_OPTIONS, "--threads", 1
    ):
        wait_until(lambda: list(output_directory.glob(f"{CHECKPOINT_DIRECTORY}/*/case1/deformations/*.npz")))
    assert [path.name for path in output_directory.iterdir() if not path.name.startswith(".")] == []
    fusion_count = len(list(output_directory.glob(f"{CHECKPOINT_DIRECTORY}/*/*/vote*.npz")))
    assert run_command("crossval", library, "--out", output_directory, *QUICK_OPTIONS) == 0
    assert call_counts["registrations"] <= 12 - 3 - 1
    assert call_counts["fusions"] == 4 - fusion_count
    assert read_vote_rows(output_directory) == read_vote_rows(study)
    assert not list(tmp_path.rglob(".unfinished*"))


def test_crossval_with_other_settings_needs_overwrite_and_reuses_checkpoints(
    library, study, study_copy, call_counts, capsys
):
    assert run_command("crossval", library, "--out", study_copy, *QUICK_OPTIONS) == 1
    assert "--overwrite" in capsys.readouterr().err
    assert read_tables(study_copy) == read_tables(study)
    assert run_command("crossval", library, "--out", study_copy, *QUICK_OPTIONS, "--overwrite") == 0
    assert call_counts == NO_CALLS
    assert read_rows(study_copy / "accuracy_by_case.csv") == read_vote_rows(study)
    assert not (study_copy / "pet.csv").exists()


def test_crossval_repeats_every_target_after_an_atlas_changes(library_copy, study, study_copy, call_counts):
    write_case(library_copy / "case3", **create_case_images(4))
    assert run_command("crossval", library_copy, "--out", study_copy, *FULL_OPTIONS) == 1
    assert run_command("crossval", library_copy, "--out", study_copy, *QUICK_OPTIONS, "--overwrite") == 0
    assert call_counts == {"registrations": 12, "fusions": 4}
    assert read_vote_rows(study_copy)[0] != read_vote_rows(study)[0]
    assert len(list((study_copy / CHECKPOINT_DIRECTORY).iterdir())) == 1


def test_crossval_omits_only_the_pet_results_of_a_corrupted_pet(library_copy, study_copy, capsys):
    (library_copy / "case0" / "pet.nii.gz").write_bytes(b"no image")
    assert run_command("crossval", library_copy, "--out", study_copy, *FULL_OPTIONS, "--overwrite") == 1
    assert "case0 is missing from the PET results" in capsys.readouterr().err
    assert len(read_vote_rows(study_copy)) == 4
    assert {row["case"] for row in read_rows(study_copy / "pet_by_case.csv")} == {"case1"}


def test_crossval_reports_failed_cases_and_scores_the_others(library_copy, tmp_path, capsys):
    (library_copy / "case3" / "mr.nii.gz").write_bytes(b"no image")
    name = "=noise & co"
    write_case(
        library_copy / name, mr=create_noise_like(create_case_images(0)["mr"]), ct=create_case_images(0)["ct"]
    )
    output_directory = tmp_path / "out"
    assert run_command("crossval", library_copy, "--out", output_directory, *QUICK_OPTIONS) == 1
    assert "2 of 5 cases failed" in capsys.readouterr().err
    assert [row["case"] for row in read_vote_rows(output_directory)] == ["case0", "case1", "case2"]
    assert [
        row["case"] for row in read_rows(output_directory / "cases.csv") if row["status"] == "failed"
    ] == [
        f"'{name}",
        "case3",
    ]
    assert list(json.loads((output_directory / "run.json").read_text())["failures"]) == [name, "case3"]
    page = (output_directory / "report.html").read_text("utf-8")
    assert "3 of 5" in page
    assert "=noise &amp; co is missing from every mean" in page

    assert (
        run_command("crossval", library_copy, "--out", output_directory, *QUICK_OPTIONS, "--methods", "sba")
        == 1
    )
    assert "--overwrite" in capsys.readouterr().err
    shutil.rmtree(library_copy / name)
    write_case(library_copy / "case3", mr=create_case_images(3)["mr"])
    assert run_command("crossval", library_copy, "--out", output_directory, *QUICK_OPTIONS) == 0
    assert len(read_vote_rows(output_directory)) == 4


def test_crossval_rejects_a_finished_study_of_the_released_version(library, tmp_path, call_counts):
    unversioned_record = {
        "program": "boneatlas",
        "version": "0.1.0",
        "command": "crossval",
        "settings": {"registration": "bone", "methods": ["vote"]},
        "fingerprints": {
            "settings": "3d8cab34f40b26864cd8d671",
            "cases": {"case0": "4cffc267ed9a393023e7af87"},
        },
        "targets": ["case0"],
        "failures": {},
        "warnings": [],
        "files": ["accuracy.csv"],
    }
    (tmp_path / "run.json").write_text(json.dumps(unversioned_record))
    (tmp_path / "accuracy.csv").write_text("released results")
    with pytest.raises(OutputError, match="other images, settings or code"):
        crossval(library, tmp_path)
    assert (tmp_path / "accuracy.csv").read_text() == "released results"
    assert call_counts == NO_CALLS


def test_crossval_rejects_invalid_requests_before_any_registration(library, tmp_path, call_counts):
    with pytest.raises(OutputError, match="never written to"):
        crossval(library, library / "out")
    with pytest.raises(InputError, match="fewer than two"):
        crossval(library, tmp_path / "out", exclude=["case1", "case2", "case3"])
    (tmp_path / "report.html").write_text("user data")
    with pytest.raises(OutputError, match="already exists"):
        crossval(library, tmp_path)
    assert call_counts == NO_CALLS


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"methods": []}, "no method to study"),
        ({"methods": ["best"]}, "no fusion method 'best'"),
        ({"windows_mm": [0]}, "window cannot be"),
        ({"atlas_counts": [0]}, "at least 1"),
    ],
)
def test_study_plan_rejects_invalid_options(options, expected_message):
    with pytest.raises(InputError, match=expected_message):
        StudyPlan(**options)


def test_tabulate_ranking_gives_the_interval_of_a_paired_t_test():
    dice = {"vote": [0.5, 0.7, 0.6, 0.8], "l-image": [0.6, 0.9, 0.55, 0.85]}
    rows = [
        ScoreRow(f"case{index}", method, {"dice": value})
        for method in dice
        for index, value in enumerate(dice[method])
    ]
    low, high = stats.ttest_rel(dice["l-image"], dice["vote"]).confidence_interval()
    assert tabulate_ranking(rows)[1:] == [
        ["l-image", "vote", "0.0750", f"{low:+.4f} to {high:+.4f}", "3 of 4"]
    ]
