"""Processes that are killed, share a cache or run in an ASCII locale, and names that look like code."""

import csv
import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

from boneatlas import read_labels, segment
from boneatlas.common.files.tables import write_names
from support.studies import Study, read_contents, read_record
from support.volumes import assert_volumes_equal

ASCII_LOCALE = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
# The job blocks at a stage until it is killed, so it cannot finish before the signal arrives.
SEGMENT_UNTIL_STAGE = """
import sys
import boneatlas
mr, library, output_directory, last_stage = sys.argv[1:]
def block_at_stage(stage, fraction):
    if stage == last_stage and fraction > 0:
        print(stage, flush=True)
        sys.stdin.read()
boneatlas.segment(mr, library, output_directory, overwrite=True, progress=block_at_stage)
"""


def start_command(arguments, **environment):
    command = [sys.executable, "-m", "boneatlas", *arguments, "--progress", "json"]
    return subprocess.Popen(command, env=os.environ | environment, stdout=subprocess.PIPE)


def kill_segment_at_stage(study, output_directory, stage):
    arguments = [study.get_path("mr"), study.library, output_directory, stage]
    command = [sys.executable, "-c", SEGMENT_UNTIL_STAGE, *arguments]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as job:
        assert job.stdout.readline().strip() == stage
        job.kill()
        job.wait()


def read_result_labels(directory):
    return read_labels(directory / "labels.nii.gz")


def test_segment_keeps_the_earlier_result_when_killed_and_replaces_it_when_rerun(
    reference_study, reference_output, tmp_path, monkeypatch
):
    result, expected = tmp_path / "result", reference_output("segment")
    earlier = segment(
        reference_study.get_path("mr"), reference_study.library, result, method="vote", review=True
    )
    assert not np.array_equal(earlier.labels.array, read_result_labels(expected).array)
    earlier_contents, library_contents = read_contents(result), read_contents(reference_study.library)
    monkeypatch.setenv("BONEATLAS_CACHE", str(tmp_path / "cache"))

    for stage in ("Preparing atlases", "Registering atlases", "Writing results"):
        kill_segment_at_stage(reference_study, result, stage)
        contents = read_contents(result)
        assert {path: contents[path] for path in contents if path.parts[0][0] != "."} == earlier_contents

    with start_command([*reference_study.create_arguments("segment", tmp_path), "--overwrite"]) as job:
        job.communicate()
    assert job.returncode == 0
    assert_volumes_equal(read_result_labels(result), read_result_labels(expected))
    assert {path.name for path in result.iterdir()} == {path.name for path in expected.iterdir()}
    assert read_contents(reference_study.library) == library_contents


def test_segment_jobs_share_an_empty_cache_at_any_thread_count_in_any_locale(
    reference_study, reference_output, tmp_path
):
    environment_by_thread_count = {"1": ASCII_LOCALE, "3": {}}
    jobs = [
        start_command(
            [*reference_study.create_arguments("segment", tmp_path / f"結果 {count}"), "--threads", count],
            BONEATLAS_CACHE=str(tmp_path / "cache é"),
            **environment,
        )
        for count, environment in environment_by_thread_count.items()
    ]
    assert [json.loads(job.communicate()[0].splitlines()[-1])["event"] for job in jobs] == ["finished"] * 2
    expected = read_result_labels(reference_output("segment"))
    for count in environment_by_thread_count:
        assert_volumes_equal(read_result_labels(tmp_path / f"結果 {count}" / "result"), expected)
    assert len(read_contents(tmp_path / "cache é")) == 3


@pytest.mark.parametrize("command", ["segment", "propagate"])
def test_command_escapes_names_in_tables_reports_and_paths(command, reference_study, tmp_path):
    directory = shutil.copytree(reference_study.directory, tmp_path / "study")
    study = Study(directory, reference_study.phantom_to_world)
    names = ["=1+1", "<script>x</script>", '"a", b', "../骨", "{{ 7 * 7 }}"]
    for table in directory.rglob("labels.csv"):
        write_names(dict(zip(read_result_labels(table.parent).names, names, strict=True)), table)
    (study.library / "c").rename(study.library / "c&lt;")

    result = study.run_command(command, tmp_path / "output")

    assert list(read_result_labels(result).names.values()) == names
    assert "'=1+1" in dict(csv.reader((result / "labels.csv").read_text("utf-8-sig").splitlines())).values()
    page = (result / "report.html").read_text("utf-8")
    assert all(text in page for text in ("&lt;script&gt;x", "../骨", "{{ 7 * 7 }}"))
    assert all(text not in page for text in ("<script>x", "c&lt;"))
    assert list(result.parent.iterdir()) == [result]
    assert {path.name for path in result.iterdir()} == {*read_record(result)["files"], "run.json"}
