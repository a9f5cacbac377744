"""The Articulated Atlas panel, operated with simulated mouse input, with the real engine."""

from unittest.mock import patch

import numpy as np
import pytest
import slicer
import vtk
from ArticulatedAtlasLib.Parameters import CT_TAB, MR_TAB, TRAINING_TAB
from ArticulatedAtlasLib.Pins import getPinsNode
from host.interaction import (
    click,
    click_and_wait,
    click_row,
    enter_text,
    get_rows,
    open_tab,
    select_item,
    wait_until,
)

from boneatlas.scene.segmentations import getSegments
from boneatlas.scene.worker import Worker
from boneatlas.workflows.storage.articulated_atlas import read_articulated_atlas
from support import scenes
from support.scenes import get_segment_mask

pytestmark = pytest.mark.usefixtures("coarse_samples")


@pytest.fixture
def panel(open_panel):
    return open_panel("ArticulatedAtlas")


def compute_world_centroid(segmentation, name, volume):
    return scenes.compute_world_centroid(volume, get_segment_mask(segmentation, name, volume))


def transform_to_world(transform, point):
    to_world = vtk.vtkGeneralTransform()
    transform.GetTransformToWorld(to_world)
    return np.array(to_world.TransformPoint(point))


def compute_local_centroid(segmentation, name, volume):
    """Return the centroid in the volume's local coordinates, before its parent transform."""
    point = [0.0] * 3
    volume.TransformPointFromWorld(compute_world_centroid(segmentation, name, volume), point)
    return point


def test_panel_adapts_pins_and_propagates_under_transforms(panel, tmp_path, running_host):
    ui, parameters, companions = panel.ui, panel.parameters, panel.logic.companions
    click_and_wait(panel, ui.sampleButton)
    ct, mr = parameters.ct, parameters.mr
    ct_reference, mr_reference = (
        slicer.util.getNode(f"Phantom {kind} reference labels*") for kind in ("CT", "MR")
    )
    scenes.set_parent_transform(
        scenes.add_linear_transform(scenes.create_matrix((8, 0, 5), (40, -20, 90))), ct, ct_reference
    )
    scenes.set_parent_transform(scenes.add_spline_transform(radius=400), mr, mr_reference)

    click_and_wait(panel, ui.adaptButton)
    result, names = parameters.ctResult, [row[0] for row in get_rows(ui.boneTable)]
    assert (
        names
        == read_articulated_atlas(None).names[: len(names)]
        == [segment.GetName() for segment in getSegments(result)]
    )
    assert companions(result).table.GetNumberOfRows() == len(names)
    click_row(ui.boneTable, names.index("C4"))
    assert scenes.get_slice_centre() == pytest.approx(compute_world_centroid(ct_reference, "C4", ct), abs=5)
    in_atlas = read_articulated_atlas(None).bones[names.index("C4")].centre * (-1, -1, 1)
    assert transform_to_world(companions(result).boneTransforms["C4"], in_atlas) == pytest.approx(
        scenes.get_slice_centre(), abs=3
    )

    click(ui.pinButton)
    interaction = slicer.app.applicationLogic().GetInteractionNode()
    assert interaction.GetCurrentInteractionMode() == interaction.Place
    getPinsNode(ct).SetNthControlPointPositionWorld(0, compute_world_centroid(ct_reference, "C4", ct))
    assert get_rows(ui.boneTable)[names.index("C4")][0] == "C4 (pinned)"
    node_count = slicer.mrmlScene.GetNumberOfNodesByClass("vtkMRMLTransformNode")
    with patch.object(Worker, "run", autospec=True, side_effect=Worker.run) as run:
        click_and_wait(panel, ui.adaptButton)
    option, name, point = run.call_args.args[1][-1].split("=")
    assert (option, name) == ("--pin", "C4")
    assert np.array(point.split(","), float) * (-1, -1, 1) == pytest.approx(
        compute_world_centroid(ct_reference, "C4", ct)
    )
    assert parameters.ctResult == result
    assert compute_world_centroid(result, "C4", ct) == pytest.approx(
        compute_world_centroid(ct_reference, "C4", ct), abs=4
    )
    assert slicer.mrmlScene.GetNumberOfNodesByClass("vtkMRMLTransformNode") <= node_count
    click(ui.clearPinsButton)
    assert ui.adaptButton.text == "Segment"

    open_tab(ui.tabs, MR_TAB)
    select_item(ui.ctLabelsSelector, ct_reference.GetName())
    click_and_wait(panel, ui.propagateButton)
    propagated, result_nodes = parameters.mrResult, companions(parameters.mrResult)
    for name in ("mandible", "C2", "C6"):
        expected, source = (
            compute_world_centroid(mr_reference, name, mr),
            compute_local_centroid(ct_reference, name, ct),
        )
        assert compute_world_centroid(propagated, name, mr) == pytest.approx(expected, abs=3)
        assert compute_world_centroid(result_nodes.fineSegmentation, name, mr) == pytest.approx(
            expected, abs=3
        )
        assert transform_to_world(result_nodes.boneTransforms[name], source) == pytest.approx(expected, abs=3)
        assert transform_to_world(result_nodes.deformation, source) == pytest.approx(expected, abs=3)
    view = slicer.mrmlScene.GetSingletonNode("Red", "vtkMRMLSliceCompositeNode")
    assert (view.GetBackgroundVolumeID(), view.GetForegroundVolumeID()) == (
        mr.GetID(),
        result_nodes.warpedCt.GetID(),
    )
    assert (
        slicer.util.arrayFromVolume(result_nodes.warpedCt)[get_segment_mask(mr_reference, "skull", mr)].mean()
        > 200
    )
    ui.fusionSlider.value = 80
    assert view.GetForegroundOpacity() == pytest.approx(0.8)
    click(ui.editButton)
    assert running_host.opened == ["SegmentEditor"]
    slicer.util.selectModule("ArticulatedAtlas")

    table = get_rows(ui.boneTable)
    assert slicer.util.saveScene(str(tmp_path / "scene.mrb"))
    slicer.mrmlScene.Clear()
    assert (ui.tabs.currentIndex, get_rows(ui.boneTable)) == (CT_TAB, [])
    slicer.util.loadScene(tmp_path / "scene.mrb")
    assert (ui.tabs.currentIndex, get_rows(ui.boneTable)) == (MR_TAB, table)
    assert transform_to_world(companions(panel.parameters.mrResult).deformation, source) == pytest.approx(
        expected, abs=3
    )


def test_train_uses_cases_from_the_scene(panel, tmp_path, dialogs):
    ui, file = panel.ui, tmp_path / "atlas.npz"
    ct = scenes.add_block_volume("CT")
    slicer.util.arrayFromVolume(ct)[:, :3] = -1000
    scenes.add_segmentation(ct, upper=np.s_[4:9, 14:21, 5:12], lower=np.s_[10:15, 14:21, 5:12])
    open_tab(ui.tabs, TRAINING_TAB)
    assert "directory of cases" in ui.disabledReasonLabel.text
    select_item(ui.caseSourceBox, "scene")
    select_item(ui.caseLabelsSelector, "Labels")
    click(ui.addCaseButton)
    assert (get_rows(ui.caseTable), "file name" in ui.trainButton.toolTip) == ([["CT", "Labels"]], True)
    file.write_text("an earlier atlas")
    enter_text(ui.trainedFileEdit, file)
    dialogs.should_accept = False
    click(ui.trainButton)
    assert (panel.isBusy, file.read_text()) == (False, "an earlier atlas")
    dialogs.should_accept = True
    click_and_wait(panel, ui.trainButton)
    assert sorted(read_articulated_atlas(file).names) == ["lower", "upper"]
    assert str(file) in ui.statusLabel.text
    assert panel.parameters.selectedAtlasFile == str(file)


def test_train_removes_its_staging_directory_when_cancelled(panel, tmp_path, monkeypatch):
    monkeypatch.setenv("FAKE_WORKER", "hang_in_child")
    panel.logic.worker = scenes.FAKE_WORKER
    open_tab(panel.ui.tabs, TRAINING_TAB)
    enter_text(panel.ui.caseDirectoryEdit, tmp_path)
    enter_text(panel.ui.trainedFileEdit, tmp_path / "atlas.npz")
    click(panel.ui.trainButton)
    wait_until(lambda: panel.ui.progressBar.value == 25)
    assert [path.name.split("-")[0] for path in tmp_path.iterdir()] == [".unfinished"]
    click(panel.ui.cancelButton)
    assert list(tmp_path.iterdir()) == []


def test_buttons_show_their_disabled_reasons(panel):
    ui = panel.ui
    assert "Choose the CT" in ui.adaptButton.toolTip
    select_item(ui.ctSelector, scenes.add_block_volume("CT").GetName())
    select_item(ui.atlasBox, "file")
    assert "atlas file" in ui.disabledReasonLabel.text
    select_item(ui.atlasBox, "Head and neck")
    open_tab(ui.tabs, MR_TAB)
    assert "Choose the MR" in ui.disabledReasonLabel.text
    select_item(ui.mrSelector, scenes.add_block_volume("MR").GetName())
    assert ui.propagateButton.enabled
    select_item(ui.ctLabelsSelector, scenes.add_segmentation(panel.parameters.mr).GetName())
    assert "another image" in ui.disabledReasonLabel.text
    assert not ui.propagateButton.enabled
