"""These tests run in the test host. An exception in a slot or a VTK error fails the test."""

from pathlib import Path

import host
import pytest
import slicer

HOST = host.start()


@pytest.fixture(autouse=True)
def running_host():
    HOST.errors.clear()
    HOST.opened.clear()
    slicer.dicomDatabase.initializeDatabase()
    yield HOST
    slicer.app.processEvents()
    assert HOST.errors == []


@pytest.fixture
def empty_scene():
    """An empty scene. The teardown asserts that closing it leaves no temporary file."""
    slicer.mrmlScene.Clear()
    yield slicer.mrmlScene
    slicer.mrmlScene.Clear()
    assert list(Path(slicer.app.temporaryPath).iterdir()) == []


@pytest.fixture
def dialogs(monkeypatch):
    """A recorder that replaces message boxes. Set `should_accept` to choose the reply."""
    from host.interaction import DialogRecorder

    recorder = DialogRecorder()
    monkeypatch.setattr(HOST, "testing", False)
    monkeypatch.setattr(slicer.util, "messageBox", recorder)
    return recorder


@pytest.fixture
def coarse_samples(monkeypatch):
    """Large sample voxels, which keep the real engine fast. The self-tests check accuracy."""
    monkeypatch.setattr("boneatlas.scene.samples.SPACING_MM", 3.5)


@pytest.fixture
def open_panel(empty_scene):
    from host.interaction import close_panel

    panels = {}

    def open_module_panel(name):
        panels[name] = HOST.open_panel(name)
        return panels[name]

    yield open_module_panel
    for panel in panels.values():
        close_panel(panel)


@pytest.fixture
def fusion_panel(open_panel, tmp_path):
    """The fusion panel with the fake worker, an MR under a spline transform, and the atlases a and b."""
    from host.interaction import enter_text, select_item

    from support import scenes

    panel = open_panel("BoneAtlasFusion")
    panel.logic.worker = scenes.FAKE_WORKER
    scenes.set_parent_transform(scenes.add_spline_transform(), scenes.add_block_volume())
    select_item(panel.ui.mrSelector, "MR")
    enter_text(panel.ui.atlasDirectoryEdit, scenes.create_placeholder_library(tmp_path / "library"))
    return panel
