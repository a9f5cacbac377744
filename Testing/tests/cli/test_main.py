"""What `main` writes to each console, and how the process ends."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest

from boneatlas import Grid, OrientationError, Volume, write_volume
from boneatlas.cli.commands import mumap
from boneatlas.cli.main import main
from boneatlas.cli.output import CommandOutput
from boneatlas.common.diagnostics import Diagnostic, DiagnosticCode, Severity
from boneatlas.common.files.staging import remove_stale_staging
from support.data import REPOSITORY

MUMAP_ARGUMENTS = ["mumap", "ct.nii", "--out", "mu.nii"]
ADVICE = "Change `fwhm_mm` or `ct`, not `pins`."
ADVICE_WITH_FLAGS = "Change --fwhm or CT, not `pins`."
OUTPUT = CommandOutput(
    conclusion="Wrote `out`.nii",
    results={"count": 1},
    diagnostics=[
        Diagnostic(DiagnosticCode.UNSPECIFIED, ADVICE),
        Diagnostic(DiagnosticCode.UNSPECIFIED, "A note.", Severity.INFO),
    ],
)


def set_command_error(monkeypatch, error):
    def raise_error(arguments, progress):
        raise error

    monkeypatch.setattr(mumap, "run_command", raise_error)


def read_last_event(capsys):
    return json.loads(capsys.readouterr().out.splitlines()[-1])


@pytest.mark.parametrize("console", ["bar", "none"])
def test_main_shows_flags_in_errors(monkeypatch, capsys, console):
    set_command_error(monkeypatch, OrientationError(ADVICE))
    assert main([*MUMAP_ARGUMENTS, "--progress", console]) == 1
    assert capsys.readouterr() == ("", f"boneatlas: error: {ADVICE_WITH_FLAGS}\n")


def test_main_shows_flags_in_warnings_but_not_in_paths(monkeypatch, capsys):
    monkeypatch.setattr(mumap, "run_command", lambda arguments, progress: OUTPUT)
    assert main(MUMAP_ARGUMENTS) == 0
    assert capsys.readouterr().out == f"Warning: {ADVICE_WITH_FLAGS}\nWrote `out`.nii\n"


def test_main_writes_results_and_diagnostics_in_the_finished_event(monkeypatch, capsys):
    monkeypatch.setattr(mumap, "run_command", lambda arguments, progress: OUTPUT)
    assert main([*MUMAP_ARGUMENTS, "--progress", "json"]) == 0
    assert read_last_event(capsys) == {
        "event": "finished",
        "message": f"Warning: {ADVICE}\nWrote `out`.nii",
        "results": {"count": 1},
        "diagnostics": [
            {"code": "unspecified", "message": ADVICE, "severity": "warning"},
            {"code": "unspecified", "message": "A note.", "severity": "info"},
        ],
    }


@pytest.mark.parametrize(
    ("error", "expected_status", "expected_class", "expected_text"),
    [
        (OrientationError(ADVICE), 1, "OrientationError", ADVICE),
        (PermissionError("denied"), 1, "PermissionError", "denied"),
        (MemoryError(), 1, "ResourceError", "fewer `threads`"),
        (ImportError("no numba"), 1, "ResourceError", "no numba"),
        (KeyboardInterrupt(), 130, "KeyboardInterrupt", "Interrupted."),
    ],
)
def test_main_writes_the_class_in_the_error_event(
    monkeypatch, capsys, error, expected_status, expected_class, expected_text
):
    set_command_error(monkeypatch, error)
    assert main([*MUMAP_ARGUMENTS, "--progress", "json"]) == expected_status
    event = read_last_event(capsys)
    assert (event["event"], event["error_class"]) == ("error", expected_class)
    assert expected_text in event["message"]


def test_main_logs_to_stderr_only_with_verbose(tmp_path, capsys):
    grid = Grid.axial((4, 8, 8), (2, 2, 2), (0, 0, 0))
    write_volume(Volume(np.linspace(-1000, 1000, 256).reshape(grid.shape), grid), tmp_path / "Doe.nii.gz")
    command = ["mumap", str(tmp_path / "Doe.nii.gz"), "--out", str(tmp_path / "mu.nii.gz"), "--overwrite"]
    assert main([*command, "--verbose"]) == 0
    verbose = capsys.readouterr()
    assert "INFO boneatlas.workflows.run: Started mumap" in verbose.err
    assert "Doe" not in verbose.err
    assert main(command) == 0
    assert capsys.readouterr() == (verbose.out, "")


def test_main_rejects_a_cancel_file_without_a_directory(tmp_path, capsys):
    assert main([*MUMAP_ARGUMENTS, "--cancel-file", str(tmp_path / "absent" / "cancel")]) == 1
    assert "does not exist. Create it, or change --cancel-file." in capsys.readouterr().err


@pytest.mark.parametrize(
    "cancel", [lambda path: path.touch(), lambda path: shutil.rmtree(path.parent)], ids=["create", "delete"]
)
def test_main_exits_without_a_result_when_cancelled_by_file(tmp_path, cancel):
    cancel_file, output_directory = tmp_path / "control" / "cancel", tmp_path / "results" / "phantoms"
    cancel_file.parent.mkdir()
    output_directory.parent.mkdir()
    command = [sys.executable, "-m", "boneatlas", "phantoms", "--count=200", "--spacing=8", "--progress=json"]
    command += ["--out", output_directory, "--cancel-file", cancel_file]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, cwd=REPOSITORY) as process:
        events = map(json.loads, process.stdout)
        next(event for event in events if event["fraction"] > 0)
        assert list(output_directory.parent.rglob("mr.nii.gz")), "No case was staged before the cancellation."
        cancel(cancel_file)
        assert {event["event"] for event in events} <= {"progress"}
    assert process.returncode == 130
    assert not output_directory.exists()
    remove_stale_staging(output_directory.parent)
    assert list(output_directory.parent.iterdir()) == []
