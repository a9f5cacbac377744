"""Each job writes its command, versions and times to the application's log, and no user-supplied name."""

import logging
import platform
import re
from contextlib import suppress
from importlib import metadata

import pytest
import slicer
from host.interaction import wait_until

from boneatlas import BoneAtlasError, __version__
from boneatlas.scene.job_log import formatCommand
from BoneAtlasFusion import BoneAtlasFusionLogic
from support import scenes

pytestmark = pytest.mark.usefixtures("empty_scene")


@pytest.fixture
def job(tmp_path, caplog):
    caplog.set_level(logging.DEBUG)
    library = scenes.create_placeholder_library(tmp_path / "Doe library", ["a", "Doe"])
    mr = scenes.add_block_volume("Doe")
    return BoneAtlasFusionLogic(scenes.FAKE_WORKER).startSegment(mr, library, "sba", exclude=["Doe"])


def test_job_logs_command_versions_and_times(job, caplog):
    job.wait()
    assert "boneatlas segment <path> --atlases <path> --exclude=<redacted>" in caplog.text
    assert "--method=sba" in caplog.text
    assert "--metric=feature-ncc" in caplog.text
    for version in (
        f"Bone Atlas {__version__}",
        f"Slicer {slicer.app.applicationVersion}",
        f"Python {platform.python_version()}",
        f"numba {metadata.version('numba')}",
    ):
        assert version in caplog.text
    assert re.search(r"Worker exited with status 0 after \d+\.\d s", caplog.text)
    assert re.search(r"Job finished after \d+\.\d s", caplog.text)
    assert "Doe" not in caplog.text


@pytest.mark.parametrize(
    ("behaviour", "outcome"), [("report_error", "failed"), ("hang_in_child", "was cancelled")]
)
def test_job_logs_its_outcome_without_the_error_message(job, caplog, monkeypatch, behaviour, outcome):
    monkeypatch.setenv("FAKE_WORKER", behaviour)
    wait_until(lambda: job.fraction == 0.25 or not job.running)
    slicer.mrmlScene.RemoveNode(slicer.util.getNode("Doe"))
    with suppress(BoneAtlasError):
        job.wait()
    assert f"Job {outcome}" in caplog.text
    assert "Doe" not in caplog.text
    assert str(job.error) not in caplog.text


def test_format_command_redacts_values_that_are_not_known_settings():
    arguments = ["adapt", "Doe.nrrd", "--pin=Doe=1,2,3", "--atlas=/Doe/a.npz", "--strategy=plain"]
    assert formatCommand(arguments) == "adapt <path> --pin=<redacted> --atlas=<redacted> --strategy=plain"
