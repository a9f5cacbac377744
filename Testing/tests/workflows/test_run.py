import json
import logging

import pytest

from boneatlas import CorruptFileError, Diagnostic, FusionSettings, InputError
from boneatlas.common.diagnostics import DiagnosticCode, Severity
from boneatlas.common.files.records import read_run_record
from boneatlas.workflows.run import Run
from support.data import FIXTURES

WARNING = Diagnostic(DiagnosticCode.UNSPECIFIED, "Check Jane Doe.nii.")
NOTE = Diagnostic(DiagnosticCode.UNSPECIFIED, "A note.", Severity.INFO)


def test_run_writes_its_record_and_reports_increasing_progress(tmp_path, caplog):
    reports = []
    caplog.set_level(logging.INFO, "boneatlas")
    with Run("demo", progress=lambda *report: reports.append(report)) as run:
        directory = run.open_directory(tmp_path / "out", ["a.txt"])
        with run.track_stage("read", "Reading", 0.5) as progress:
            progress("Reading", 0.5)
        with run.track_stage("write", "Writing", 1):
            (directory / "a.txt").touch()
        run.record.diagnostics = [WARNING, NOTE]
        run.record.config["fusion"] = FusionSettings(beta=2)
        run.record.results["count"] = 3
        assert not (tmp_path / "out").exists()

    assert reports == [("Reading", 0), ("Reading", 0.25), ("Writing", 0.5), ("Done", 1)]
    record = read_run_record(tmp_path / "out")
    assert (record.files, list(record.timings), record.results) == (
        ["a.txt"],
        ["read", "write"],
        {"count": 3},
    )
    assert (record.diagnostics, record.config["fusion"]["beta"]) == ([WARNING, NOTE], 2)
    stored = json.loads((tmp_path / "out" / "run.json").read_bytes())
    assert (stored["format_version"], stored["warnings"], stored["count"]) == (1, [WARNING.message], 3)
    assert "Finished demo" in caplog.text
    assert "Jane" not in caplog.text


@pytest.mark.parametrize(("diagnostics", "expected"), [([], "pass"), ([NOTE], "pass"), ([WARNING], "review")])
def test_run_records_review_exactly_if_there_is_a_warning(diagnostics, expected, tmp_path):
    with Run("demo") as run:
        run.open_directory(tmp_path)
        run.record.diagnostics = diagnostics
    assert json.loads((tmp_path / "run.json").read_bytes())["quality"] == expected
    assert read_run_record(tmp_path).quality == expected


def test_run_leaves_no_output_after_an_error(tmp_path):
    def fail_after_writing():
        with Run("demo") as run:
            (run.open_directory(tmp_path / "out") / "a.txt").touch()
            run.open_file(tmp_path / "b.txt").touch()
            raise InputError("Invalid input.")

    with pytest.raises(InputError):
        fail_after_writing()
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("name", ["result", "warped", "adapted", "cohort/first"])
def test_read_run_record_keeps_every_entry_of_an_unversioned_record(name):
    directory = FIXTURES / "release-3ba0cee" / name
    record = read_run_record(directory)
    for key, value in json.loads((directory / "run.json").read_bytes()).items():
        assert (
            key == "program"
            or (record.results[key] if key in record.results else getattr(record, key)) == value
        )


@pytest.mark.parametrize(
    ("content", "expected_error", "expected_message"),
    [
        ('{"program": "boneatlas", "format_version": 2}', InputError, "Update boneatlas"),
        ('{"program": "other"}', CorruptFileError, "not a record"),
        ('{"program": "bone', CorruptFileError, "not a record"),
        ("[1]", CorruptFileError, "not a record"),
    ],
)
def test_read_run_record_rejects_newer_and_invalid_files(tmp_path, content, expected_error, expected_message):
    (tmp_path / "run.json").write_text(content)
    with pytest.raises(expected_error, match=expected_message):
        read_run_record(tmp_path)
