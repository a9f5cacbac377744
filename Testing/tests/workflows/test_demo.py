import re

import pytest

from boneatlas.cli.main import main
from boneatlas.common.files.records import read_run_record


def test_demo_prints_dice_and_report_of_each_method(tmp_path, capsys):
    assert main(["demo", "--out", str(tmp_path / "demo")]) == 0
    output = capsys.readouterr().out
    scores = [float(score) for score in re.findall(r"Dice (\d\.\d+)", output)]
    assert len(scores) == 3
    assert min(scores) > 0.8
    recorded_scores = read_run_record(tmp_path / "demo").results["phantom_dice"]
    assert list(recorded_scores.values()) == pytest.approx(scores, abs=0.001)
    assert "phantom figures" in output
    assert all(str(report) in output for report in tmp_path.glob("demo/*/report.html"))
    assert len(list(tmp_path.glob("demo/*/report.html"))) == 3
