"""However a job ends, it reports the reason and leaves no process and no temporary file."""

import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
import slicer
from host.interaction import wait_until

from boneatlas.common.errors import BoneAtlasError, InputError, OrientationError, ResourceError
from boneatlas.scene.job import JobCancelledError
from BoneAtlasFusion import BoneAtlasFusionLogic
from support import scenes
from support.data import REPOSITORY
from support.scenes import FAKE_WORKER, add_block_volume, get_bright_mask, get_segment_mask

pytestmark = pytest.mark.usefixtures("empty_scene")


@pytest.fixture
def library(tmp_path):
    return scenes.create_placeholder_library(tmp_path / "library")


@pytest.fixture
def logic():
    return BoneAtlasFusionLogic(FAKE_WORKER)


def list_temporary_files():
    return list(Path(slicer.app.temporaryPath).iterdir())


def have_exited(process_ids):
    def is_running(process_id):
        try:
            return psutil.Process(process_id).status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return not any(is_running(int(item)) for item in process_ids.split())


STOP_ACTIONS = {
    "Cancelled.": lambda job, mr, atlas: job.cancel(),
    "scene was closed": lambda job, mr, atlas: slicer.mrmlScene.Clear(),
    "MR was deleted": lambda job, mr, atlas: slicer.mrmlScene.RemoveNode(mr),
    "Labels was deleted": lambda job, mr, atlas: slicer.mrmlScene.RemoveNode(atlas[1]),
}


@pytest.mark.parametrize("reason", STOP_ACTIONS)
def test_job_terminates_the_worker_and_its_child_when_stopped(logic, monkeypatch, reason):
    monkeypatch.setenv("FAKE_WORKER", "hang_in_child")
    mr, other = add_block_volume(), add_block_volume("Atlas")
    atlas = (other, scenes.add_segmentation(other))
    job = logic.startSegment(mr, atlasNodes=[atlas], review=True)
    wait_until(lambda: job.fraction == 0.25 or not job.running)
    assert not have_exited(job.stage)
    STOP_ACTIONS[reason](job, mr, atlas)
    assert have_exited(job.stage)
    launcher_id = int(job.stage.split()[0])
    assert not psutil.pid_exists(launcher_id), "The launcher was not reaped."
    assert list_temporary_files() == []
    with pytest.raises(JobCancelledError, match=reason):
        job.wait()


def test_job_terminates_the_worker_when_slicer_exits(tmp_path, library):
    script = tmp_path / "quit.py"
    script.write_text(f"""
import os
from BoneAtlasFusion import BoneAtlasFusionLogic
from host.interaction import wait_until
from support import scenes
os.environ["FAKE_WORKER"] = "hang_in_child"
job = BoneAtlasFusionLogic(scenes.FAKE_WORKER).startSegment(scenes.add_block_volume(), {str(library)!r})
wait_until(lambda: job.fraction == 0.25 or not job.running)
print(job.stage)
slicer.util.exit(3)
""")
    command = [sys.executable, REPOSITORY / "Testing" / "run_in_host.py", script]
    completed_process = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert completed_process.returncode == 3, completed_process.stderr
    assert len(completed_process.stdout.split()) == 2
    wait_until(lambda: have_exited(completed_process.stdout), timeout_seconds=2)


@pytest.mark.parametrize(
    ("behaviour", "error_class", "expected_message"),
    [
        (
            "report_error",
            OrientationError,
            "<b>mr.nrrd</b> is no MR. Choose \u00e9 another, or change `preprocess`",
        ),
        ("report_os_error", BoneAtlasError, "Permission denied"),
        ("raise_exception", ResourceError, "status 1. ZeroDivisionError: the first line"),
        ("exit_silently", ResourceError, "status 0. It gave no reason"),
    ],
)
def test_segment_raises_the_workers_error(
    logic, library, monkeypatch, behaviour, error_class, expected_message
):
    monkeypatch.setenv("FAKE_WORKER", behaviour)
    with pytest.raises(error_class, match=expected_message):
        logic.segment(add_block_volume(), library, review=True)
    assert list_temporary_files() == []
    assert slicer.util.getNodesByClass("vtkMRMLSegmentationNode") == []


def test_logic_rejects_invalid_arguments(logic, library):
    mr = add_block_volume()
    empty = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLScalarVolumeNode", "Nothing")
    for call, expected_message in [
        (lambda: logic.startSegment("mr.nii", library), "Expected a volume node"),
        (lambda: logic.startSegment(empty, library), "Nothing is empty"),
        (lambda: logic.startSegment(mr), "Give either"),
        (lambda: logic.startSegment(mr, library, "best"), "no fusion method 'best'"),
        (lambda: logic.startFuse([]), "nothing to fuse"),
        (lambda: logic.startFuse([scenes.add_segmentation(mr)], "l-image"), "needs the target's MR"),
        (lambda: logic.segment(mr, atlasNodes=[(mr, mr)], exclude=["typo"]), "no atlas named typo"),
    ]:
        with pytest.raises(InputError, match=expected_message):
            call()


def test_segment_raises_the_real_engines_error_class(tmp_path):
    with pytest.raises(InputError, match="nowhere"):
        BoneAtlasFusionLogic().segment(add_block_volume(), tmp_path / "nowhere")


def test_segment_keeps_no_files_without_review(logic, library):
    mr = add_block_volume()
    assert np.array_equal(get_segment_mask(logic.segment(mr, library), "C1", mr), get_bright_mask(mr))
    assert list_temporary_files() == []


def test_segment_allows_hardening_a_transform_during_the_run(logic, library):
    mr = add_block_volume()
    job = logic.startSegment(mr, library)
    wait_until(list_temporary_files)
    scenes.set_parent_transform(scenes.TRANSFORMS["rigid"](), mr)
    mr.HardenTransform()
    assert np.array_equal(get_segment_mask(job.wait(), "C1", mr), get_bright_mask(mr))


def test_segment_rejects_the_result_if_the_voxels_changed(logic, library):
    mr = add_block_volume()
    job = logic.startSegment(mr, library)
    wait_until(list_temporary_files)
    slicer.util.updateVolumeFromArray(mr, slicer.util.arrayFromVolume(mr)[::-1].copy())
    with pytest.raises(InputError, match="MR has changed"):
        job.wait()


@pytest.mark.parametrize("removed", ["MR", "MR bones*"])
def test_remove_node_deletes_the_warped_atlases(logic, library, removed):
    logic.segment(add_block_volume(), library, review=True)
    assert len(list_temporary_files()) == 1
    slicer.mrmlScene.RemoveNode(slicer.util.getNode(removed))
    assert logic.warpedAtlases is None
    assert list_temporary_files() == []


def test_seconds_left_extrapolates_the_progress(logic, library, monkeypatch):
    monkeypatch.setenv("FAKE_WORKER", "hang_in_child")
    job = logic.startSegment(add_block_volume(), library)
    assert job.secondsLeft is None
    wait_until(lambda: job.fraction == 0.25 or not job.running)
    monkeypatch.setattr(time, "monotonic", lambda: job._startTime + 20)
    assert job.secondsLeft == pytest.approx(60)
