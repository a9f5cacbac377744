"""Installation of the worker's packages with the real pip, from a directory of minimal wheels."""

import subprocess
import sys
import zipfile
from importlib.util import find_spec
from pathlib import Path

import pytest
import qt
import slicer
from host.interaction import click, click_and_wait, wait_until

from boneatlas.common.errors import InputError, ResourceError
from boneatlas.scene import packages
from boneatlas.scene.worker import LAUNCH_SCRIPT
from BoneAtlasFusion import BoneAtlasFusionLogic
from support import scenes

pytestmark = pytest.mark.usefixtures("empty_scene")


def write_wheel(directory, name, version, source=""):
    info = f"{name}-{version}.dist-info"
    with zipfile.ZipFile(directory / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
        wheel.writestr(f"{name}.py", source)
        wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{info}/RECORD", "")


@pytest.fixture
def wheels(tmp_path, monkeypatch):
    """Wheels for two requirements: a package that this interpreter lacks, and a newer tqdm than it has."""
    directory = tmp_path / "wheels"
    directory.mkdir()
    write_wheel(directory, "only_for_the_worker", "1.0")
    write_wheel(directory, "tqdm", "999.0", "raise SystemExit('the private tqdm')")
    (tmp_path / "requirements.txt").write_text("only_for_the_worker>=1\ntqdm>=999\n")
    monkeypatch.setattr(packages, "REQUIREMENTS_FILE", tmp_path / "requirements.txt")
    monkeypatch.setenv("BONEATLAS_PACKAGES", str(tmp_path / "private"))
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    return directory


def test_install_dependencies_does_nothing_if_they_are_present(tmp_path, monkeypatch):
    monkeypatch.setenv("BONEATLAS_PACKAGES", str(tmp_path / "private"))
    BoneAtlasFusionLogic().installDependencies()
    assert list(tmp_path.iterdir()) == []


def test_get_package_directory_is_in_local_data_or_temporary_when_testing(running_host, monkeypatch):
    monkeypatch.delenv("BONEATLAS_PACKAGES", raising=False)
    assert packages.getPackageDirectory().parent == Path(slicer.app.temporaryPath, "BoneAtlas")
    monkeypatch.setattr(running_host, "testing", False)
    data_directory = qt.QStandardPaths.writableLocation(qt.QStandardPaths.GenericDataLocation)
    assert packages.getPackageDirectory().parent == Path(data_directory, "BoneAtlas")


def test_install_dependencies_exposes_packages_only_to_the_worker(wheels, tmp_path):
    logic = BoneAtlasFusionLogic()
    with pytest.raises(ResourceError, match=r"tqdm>=999.*installDependencies"):
        logic.segment(scenes.add_block_volume(), tmp_path)
    (packages.getPackageDirectory() / "stale").mkdir(parents=True)
    logic.installDependencies(wheels)
    assert logic.missingDependencies() == []
    assert list((tmp_path / "private").iterdir()) == [packages.getPackageDirectory()]
    assert not (packages.getPackageDirectory() / "stale").exists()
    assert find_spec("only_for_the_worker") is None
    worker = subprocess.run(
        [sys.executable, LAUNCH_SCRIPT, packages.getPackageDirectory()], capture_output=True, text=True
    )
    assert "the private tqdm" in worker.stderr


def test_install_dependencies_changes_nothing_if_it_fails_or_is_cancelled(wheels, tmp_path):
    logic = BoneAtlasFusionLogic()
    with pytest.raises(InputError, match=r"has no \.whl"):
        logic.installDependencies(tmp_path)
    with pytest.raises(
        ResourceError, match=r"(?s)Slicer is unchanged.*directory of wheels.*only.for.the.worker"
    ):
        logic.installDependencies()
    job = logic.startInstallDependencies(wheels)
    wait_until(lambda: list((tmp_path / "private").iterdir()))
    job.cancel()
    assert list((tmp_path / "private").iterdir()) == []


def test_run_job_confirms_the_installation_and_then_continues(
    wheels, tmp_path, monkeypatch, open_panel, dialogs
):
    monkeypatch.setenv("PIP_FIND_LINKS", wheels.as_uri())
    panel = open_panel("BoneAtlasFusion")
    panel.logic.worker = scenes.FAKE_WORKER
    panel.parameters.mr = scenes.add_block_volume()
    panel.parameters.atlasDirectory = str(scenes.create_placeholder_library(tmp_path / "library"))
    dialogs.should_accept = False
    click(panel.ui.applyButton)
    assert str(packages.getPackageDirectory()) in dialogs[0]
    assert not panel.isBusy
    assert not (tmp_path / "private").exists()
    dialogs.should_accept = True
    click_and_wait(panel, panel.ui.applyButton)
    assert panel.parameters.result
    assert len(dialogs) == 2
