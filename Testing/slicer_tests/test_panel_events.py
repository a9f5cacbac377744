"""How the panels respond to the application: scene import and save, module selection, and typed paths."""

import zipfile
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
import slicer
from ArticulatedAtlasLib.Parameters import TRAINING_TAB
from host.interaction import click, click_and_wait, enter_text, get_rows, open_tab, press_key, select_item

from boneatlas.common.errors import InputError
from support import scenes

INVALID_PATHS = {
    "unknown user": "~no-such-user/atlases",
    "NUL": "/data/a\0b",
    "NUL in user name": "~a\0b",
    "overlong name": "/" + "x" * 300,
    "overlong path": "/x" * 3000,
}


def test_path_edit_can_be_cleared(fusion_panel):
    enter_text(fusion_panel.ui.atlasDirectoryEdit, "")
    assert fusion_panel.parameters.atlasDirectory == ""
    assert not fusion_panel.ui.applyButton.enabled


def test_path_edit_stores_every_intermediate_text(open_panel):
    panel = open_panel("ArticulatedAtlas")
    open_tab(panel.ui.tabs, TRAINING_TAB)
    enter_text(panel.ui.trainedFileEdit, "a.npz")
    for expected in ("a.np", "a.n", "a.", "a", ""):
        press_key(panel.ui.trainedFileEdit, "Backspace")
        assert (panel.parameters.trainedFile, panel.ui.trainedFileEdit.currentPath) == (expected, expected)


@pytest.mark.parametrize("text", INVALID_PATHS.values(), ids=INVALID_PATHS)
def test_invalid_path_disables_the_fusion_buttons(fusion_panel, text):
    ui, parameters = fusion_panel.ui, fusion_panel.parameters
    parameters.pseudoCt, parameters.result = parameters.mr, scenes.add_segmentation(parameters.mr)
    for edit, buttons in (
        (ui.atlasDirectoryEdit, [ui.applyButton, ui.addToLibraryButton]),
        (ui.mapFileEdit, [ui.exportMapButton]),
        (ui.dicomSourceEdit, [ui.exportDicomButton]),
        (ui.dicomDirectoryEdit, [ui.exportDicomButton]),
    ):
        parameters.dicomSource, parameters.dicomDirectory = "/data/source", "/data/export"
        enter_text(edit, text)
        for button in buttons:
            assert not button.enabled
            assert "not a valid path" in button.toolTip


@pytest.mark.parametrize("text", INVALID_PATHS.values(), ids=INVALID_PATHS)
def test_invalid_path_disables_the_articulated_buttons(open_panel, text):
    panel = open_panel("ArticulatedAtlas")
    ui, parameters = panel.ui, panel.parameters
    parameters.ct, parameters.atlasSource = scenes.add_block_volume("CT"), "file"
    enter_text(ui.atlasFileEdit, text)
    assert "not a valid path" in ui.disabledReasonLabel.text
    open_tab(ui.tabs, TRAINING_TAB)
    for edit in (ui.caseDirectoryEdit, ui.trainedFileEdit):
        parameters.caseDirectory, parameters.trainedFile = "/data/cases", "/data/atlas.npz"
        enter_text(edit, text)
        assert not ui.trainButton.enabled
        assert "not a valid path" in ui.disabledReasonLabel.text


@pytest.mark.parametrize("text", INVALID_PATHS.values(), ids=INVALID_PATHS)
def test_start_segment_rejects_an_invalid_path(fusion_panel, text):
    with pytest.raises(InputError, match="not a valid path"):
        fusion_panel.logic.startSegment(fusion_panel.parameters.mr, text)


def test_click_reports_a_path_that_became_invalid(fusion_panel, tmp_path, dialogs):
    fusion_panel.parameters.pseudoCt = fusion_panel.parameters.mr
    enter_text(fusion_panel.ui.mapFileEdit, tmp_path / "created later" / ("x" * 300))
    (tmp_path / "created later").mkdir()
    click(fusion_panel.ui.exportMapButton)
    assert "not a valid path" in dialogs[0]


@pytest.mark.parametrize("is_entered", [True, False])
def test_import_without_clearing_keeps_the_imported_selection(fusion_panel, tmp_path, is_entered):
    fusion_panel.parameters.mr.SetName("Saved")
    assert slicer.util.saveScene(str(tmp_path / "scene.mrb"))
    slicer.mrmlScene.Clear()
    fusion_panel.parameters.mr = scenes.add_block_volume("Present")
    slicer.util.selectModule("BoneAtlasFusion" if is_entered else "Data")
    slicer.util.loadScene(tmp_path / "scene.mrb")
    slicer.util.selectModule("BoneAtlasFusion")
    saved_mr = slicer.util.getNode("Saved")
    assert (fusion_panel.parameters.mr, fusion_panel.ui.mrSelector.currentNode()) == (saved_mr, saved_mr)


@pytest.mark.parametrize(("module_name", "expected_count"), [("Data", 0), ("BoneAtlasFusion", 1)])
def test_removing_nodes_lists_the_atlas_directory_at_most_once(fusion_panel, module_name, expected_count):
    nodes = [scenes.add_block_volume() for _ in range(10)]
    slicer.util.selectModule(module_name)
    with patch.object(Path, "iterdir", autospec=True, side_effect=Path.iterdir) as iterdir:
        for node in nodes:
            slicer.mrmlScene.RemoveNode(node)
        slicer.app.processEvents()
    listed_paths = [str(call.args[0]) for call in iterdir.call_args_list]
    assert listed_paths.count(fusion_panel.parameters.atlasDirectory) == expected_count


def test_enter_shows_what_changed_while_hidden(fusion_panel):
    ui, parameters = fusion_panel.ui, fusion_panel.parameters
    click(ui.applyButton)
    slicer.util.selectModule("Data")
    parameters.pet = scenes.add_block_volume("PET")
    fusion_panel.job.wait()
    slicer.mrmlScene.RemoveNode(parameters.pet)
    slicer.util.selectModule("BoneAtlasFusion")
    assert (ui.resultSelector.currentNode(), ui.petSelector.currentNode()) == (parameters.result, None)
    assert (get_rows(ui.caseTable)[0][1], ui.cancelButton.visible) == ("0.90", False)


@pytest.mark.parametrize("module_name", ["BoneAtlasFusion", "Data"])
@pytest.mark.parametrize("overlay", ["Registered atlas", "Probability"])
def test_save_scene_omits_overlays_and_resumes_the_comparison(fusion_panel, tmp_path, overlay, module_name):
    ui, parameters, layouts = fusion_panel.ui, fusion_panel.parameters, slicer.vtkMRMLLayoutNode
    view = slicer.mrmlScene.GetSingletonNode("Red", "vtkMRMLSliceCompositeNode")

    def get_display_state():
        display = parameters.result.GetDisplayNode()
        is_side_by_side = slicer.app.layoutManager().layout == layouts.SlicerLayoutSideBySideView
        has_foreground = bool(view.GetForegroundVolumeID())
        return has_foreground, is_side_by_side, display.GetViewNodeIDs(), display.GetVisibility2DOutline()

    click_and_wait(fusion_panel, ui.applyButton)
    click_and_wait(fusion_panel, ui.compareButton)
    select_item(ui.overlayBox, overlay)
    slicer.util.selectModule(module_name)
    state_before = get_display_state()
    assert state_before[:2] == (True, True)
    assert slicer.util.saveScene(str(tmp_path / "scene.mrb"))
    assert get_display_state() == state_before
    with zipfile.ZipFile(tmp_path / "scene.mrb") as bundle:
        images = sorted(Path(name).name for name in bundle.namelist() if name.endswith(".nrrd"))
    assert images == ["MR bones (vote).seg.nrrd", "MR bones.seg.nrrd", "MR.nrrd"]

    slicer.mrmlScene.Clear()
    slicer.util.loadScene(tmp_path / "scene.mrb")
    slicer.util.selectModule("BoneAtlasFusion")
    slicer.app.processEvents()
    assert get_display_state() == (False, True, ("vtkMRMLSliceNodeRed",), True)
    assert overlay in ui.overlayBox.currentText
    assert ui.compareButton.text == "End comparison"
    click(ui.compareButton)
    assert get_display_state() == (False, False, (), True)


def test_save_scene_keeps_edited_atlas_labels(fusion_panel, tmp_path):
    click_and_wait(fusion_panel, fusion_panel.ui.applyButton)
    select_item(fusion_panel.ui.overlayBox, "Registered atlas")
    scenes.paint_segment(
        slicer.util.getNode("Atlas a bones*"), "Segment_1", fusion_panel.parameters.mr, np.s_[1:3]
    )
    assert slicer.util.saveScene(str(tmp_path / "scene.mrb"))
    slicer.mrmlScene.Clear()
    slicer.util.loadScene(tmp_path / "scene.mrb")
    labels = slicer.util.getNode("Atlas a bones*")
    assert scenes.get_segment_mask(labels, "C1", fusion_panel.parameters.mr)[1:3].all()
