"""The Bone Atlas Fusion panel, operated with simulated mouse input."""

import logging
from pathlib import Path
from urllib.request import url2pathname

import numpy as np
import pytest
import qt
import slicer
from BoneAtlasFusionLib.Parameters import getMethodTitles
from host.interaction import (
    click,
    click_and_wait,
    click_row,
    enter_text,
    get_rows,
    press_key,
    select_item,
    wait_until,
)

from boneatlas.common.options.fusion import METHODS
from boneatlas.common.options.registration import PREPROCESSINGS, REGISTRATIONS
from boneatlas.datasets.cases import find_cases
from boneatlas.datasets.library import AtlasLibrary
from boneatlas.scene.records import getRecord
from support import scenes
from support.scenes import add_block_volume, get_bright_mask, get_segment_mask


@pytest.fixture
def panel(open_panel):
    return open_panel("BoneAtlasFusion")


def get_foreground_volume():
    view = slicer.mrmlScene.GetSingletonNode("Red", "vtkMRMLSliceCompositeNode")
    return slicer.mrmlScene.GetNodeByID(view.GetForegroundVolumeID() or "")


def count_nodes(kind):
    return len(slicer.util.getNodesByClass(f"vtkMRML{kind}Node"))


@pytest.mark.usefixtures("coarse_samples")
def test_panel_segments_and_reviews_the_sample_data(panel, running_host):
    ui, parameters = panel.ui, panel.parameters
    click_and_wait(panel, ui.sampleButton)
    click_and_wait(panel, ui.applyButton)
    result, mr = parameters.result, parameters.mr
    assert result.GetSegmentation().ContainsRepresentation("Closed surface")
    assert all(float(row[1]) > 0 for row in get_rows(ui.caseTable))
    assert sum(int(row[2].rstrip("%")) for row in get_rows(ui.caseTable)) == pytest.approx(100, abs=2)
    skull = get_segment_mask(result, "skull", mr)

    select_item(ui.overlayBox, "Probability")
    assert slicer.util.arrayFromVolume(get_foreground_volume())[skull].mean() > 0.5
    select_item(ui.overlayBox, "Disagreement")
    assert 0 < slicer.util.arrayFromVolume(get_foreground_volume()).max() <= 1
    select_item(ui.overlayBox, "Pseudo-CT")
    assert slicer.util.arrayFromVolume(get_foreground_volume())[skull].mean() > 200
    select_item(ui.overlayBox, "Attenuation")
    assert 0.1 < slicer.util.arrayFromVolume(get_foreground_volume())[skull].mean() < 0.2
    select_item(ui.overlayBox, "Registered atlas")
    press_key(ui.atlasSlider, "Right")
    assert ui.atlasNameLabel.text == "phantom_002"
    assert (
        np.corrcoef(*(slicer.util.arrayFromVolume(item).ravel() for item in (mr, get_foreground_volume())))[
            0, 1
        ]
        > 0.8
    )
    assert get_segment_mask(slicer.util.getNode("Atlas phantom_002 bones*"), "skull", mr)[skull].mean() > 0.5
    select_item(ui.overlayBox, "None")
    assert (get_foreground_volume(), count_nodes("ScalarVolume"), count_nodes("Segmentation")) == (None, 1, 2)

    click(ui.pseudoCtButton)
    assert slicer.util.arrayFromVolume(parameters.pseudoCt)[skull].mean() > 200
    assert parameters.pseudoCt.GetDisplayNode().GetWindowLevelMin() == -1000

    click(ui.reportButton)
    assert "<html" in Path(url2pathname(running_host.opened[0].removeprefix("file://"))).read_text("utf-8")

    click_row(ui.caseTable, 0, on_checkbox=True)
    select_item(ui.methodBox, "(sba)")
    assert ui.applyButton.text == "Fuse again"
    click_and_wait(panel, ui.applyButton)
    assert parameters.result == result
    assert [int(row[2].rstrip("%") or 0) for row in get_rows(ui.caseTable)] == pytest.approx(
        [0, 33, 33, 33], abs=3
    )
    assert not np.array_equal(get_segment_mask(result, "skull", mr), skull)

    click_and_wait(panel, ui.scoreButton)
    table = parameters.scores
    dice = {table.GetCellText(row, 0): table.GetCellText(row, 1) for row in range(table.GetNumberOfRows())}
    predicted, expected = (get_segment_mask(item, "skull", mr) for item in (result, parameters.reference))
    assert float(dice["skull"]) == pytest.approx(
        2 * (predicted & expected).sum() / (predicted.sum() + expected.sum()), abs=1e-3
    )
    assert ui.scoreView.visible


def test_combo_boxes_offer_every_registered_choice(panel):
    assert panel.ui.methodBox.currentText == getMethodTitles()["l-image"]
    for box, name, values in (
        ("methodBox", "method", METHODS),
        ("comparisonBox", "comparisonMethod", METHODS),
        ("registrationBox", "registration", REGISTRATIONS),
        ("preprocessBox", "preprocess", PREPROCESSINGS),
    ):
        selected_values = set()
        for index in range(getattr(panel.ui, box).count):
            getattr(panel.ui, box).currentIndex = index
            selected_values.add(getattr(panel.parameters, name))
        assert selected_values == set(values)


def test_apply_button_shows_its_disabled_reason(panel, tmp_path):
    ui = panel.ui

    def get_disabled_reason():
        assert not ui.applyButton.enabled
        assert ui.disabledReasonLabel.text in ui.applyButton.toolTip
        return ui.disabledReasonLabel.text

    assert "Choose the MR" in get_disabled_reason()
    select_item(ui.mrSelector, add_block_volume().GetName())
    assert "Choose the atlas directory" in get_disabled_reason()
    enter_text(ui.atlasDirectoryEdit, tmp_path)
    assert "no atlases" in get_disabled_reason()
    enter_text(ui.atlasDirectoryEdit, scenes.create_placeholder_library(tmp_path / "library", ["a"]))
    assert ui.applyButton.enabled
    enter_text(ui.atlasDirectoryEdit, tmp_path)
    assert [row[0] for row in get_rows(ui.caseTable)] == ["a"]
    click_row(ui.caseTable, 0, on_checkbox=True)
    assert "Check at least one" in get_disabled_reason()
    select_item(ui.atlasSourceBox, "scene")
    assert "Add at least one" in get_disabled_reason()


def test_apply_registers_again_only_if_the_registration_inputs_changed(fusion_panel):
    ui = fusion_panel.ui
    click_row(ui.caseTable, 1, on_checkbox=True)
    click_and_wait(fusion_panel, ui.applyButton)
    select_item(ui.methodBox, "vote")
    click_and_wait(fusion_panel, ui.applyButton)
    assert "ran fuse with the window size" in ui.statusLabel.text
    click_row(ui.caseTable, 1, on_checkbox=True)
    assert ui.applyButton.text == "Apply"
    click_row(ui.caseTable, 1, on_checkbox=True)
    select_item(ui.registrationBox, "elastix")
    assert ui.applyButton.text == "Apply"
    select_item(ui.registrationBox, "Bone-guided")
    assert ui.applyButton.text == "Fuse again"
    (Path(fusion_panel.parameters.atlasDirectory) / "a" / "labels.nrrd").write_text("corrected meanwhile")
    click_and_wait(fusion_panel, ui.applyButton)
    assert "ran segment" in ui.statusLabel.text
    assert len(list(Path(slicer.app.temporaryPath).iterdir())) == 1


def test_add_to_library_saves_the_edited_result(fusion_panel, running_host, dialogs):
    ui, parameters = fusion_panel.ui, fusion_panel.parameters
    click_and_wait(fusion_panel, ui.applyButton)
    first, mr = parameters.result, parameters.mr
    click(ui.editButton)
    editor = slicer.mrmlScene.GetSingletonNode("SegmentEditor", "vtkMRMLSegmentEditorNode")
    assert (running_host.opened, editor.GetSegmentationNode(), editor.GetSourceVolumeNode()) == (
        ["SegmentEditor"],
        first,
        mr,
    )
    scenes.paint_segment(first, "Segment_1", mr, np.s_[1:3, 1:3, 1:3])
    slicer.util.selectModule("BoneAtlasFusion")

    click(ui.addToLibraryButton)
    added = [case for case in find_cases(parameters.atlasDirectory) if case.name == "case-001"]
    AtlasLibrary.from_cases(added).check_headers(["mr"])
    assert added[0].read_labels().array.sum() == 8
    assert parameters.createRequest().exclude == ["case-001"]
    enter_text(ui.caseNameEdit, "a")
    click(ui.addToLibraryButton)
    assert "already exists" in dialogs[0]

    click_and_wait(fusion_panel, ui.applyButton)
    assert parameters.result != first
    assert get_segment_mask(first, "C1", mr).sum() == 8
    assert "was kept" in ui.statusLabel.text


def test_compare_shows_two_methods_side_by_side(fusion_panel):
    ui, parameters, layouts = fusion_panel.ui, fusion_panel.parameters, slicer.vtkMRMLLayoutNode
    red = slicer.mrmlScene.GetSingletonNode("Red", "vtkMRMLSliceNode")
    slicer.app.layoutManager().setLayout(layouts.SlicerLayoutFourUpView)
    red.SetOrientationToAxial()
    click_and_wait(fusion_panel, ui.applyButton)
    select_item(ui.comparisonBox, "(sba)")
    click_and_wait(fusion_panel, ui.compareButton)
    assert slicer.app.layoutManager().layout == layouts.SlicerLayoutSideBySideView
    assert (red.GetOrientation(), getRecord(parameters.comparison)["method"]) == ("Sagittal", "sba")
    view_ids = [item.GetDisplayNode().GetViewNodeIDs() for item in (parameters.result, parameters.comparison)]
    assert view_ids == [("vtkMRMLSliceNodeRed",), ("vtkMRMLSliceNodeYellow",)]
    click(ui.compareButton)
    assert (slicer.app.layoutManager().layout, red.GetOrientation()) == (
        layouts.SlicerLayoutFourUpView,
        "Axial",
    )
    assert parameters.result.GetDisplayNode().GetViewNodeIDs() == ()
    select_item(ui.overlayBox, "Pseudo-CT")
    assert (get_foreground_volume(), ui.overlayLabel.visible) == (None, True)


@pytest.mark.parametrize("stop_action", ["scene", "mr", "result"])
def test_review_cleans_up_when_its_nodes_are_removed(fusion_panel, stop_action):
    click_and_wait(fusion_panel, fusion_panel.ui.applyButton)
    click_and_wait(fusion_panel, fusion_panel.ui.compareButton)
    select_item(fusion_panel.ui.overlayBox, "Registered atlas")
    if stop_action == "scene":
        slicer.mrmlScene.Clear()
    else:
        slicer.mrmlScene.RemoveNode(getattr(fusion_panel.parameters, stop_action))
    slicer.app.processEvents()
    assert slicer.util.getNodes("Atlas a*") == {}
    assert list(Path(slicer.app.temporaryPath).iterdir()) == []
    assert not fusion_panel.ui.overlayBox.enabled
    fusion_panel.reviewSection.endComparison()


def test_overlay_resets_when_its_volume_is_deleted(fusion_panel):
    click_and_wait(fusion_panel, fusion_panel.ui.applyButton)
    select_item(fusion_panel.ui.overlayBox, "Registered atlas")
    slicer.mrmlScene.RemoveNode(get_foreground_volume())
    wait_until(lambda: fusion_panel.parameters.overlay == "none")
    assert (
        fusion_panel.ui.overlayBox.currentText,
        count_nodes("ScalarVolume"),
        count_nodes("Segmentation"),
    ) == (
        "None",
        1,
        1,
    )
    assert fusion_panel.parameters.result.GetDisplayNode().GetVisibility2DOutline()


def test_load_scene_restores_settings_scores_and_regions(fusion_panel, tmp_path):
    ui = fusion_panel.ui
    select_item(ui.methodBox, "(l-shp)")
    ui.windowSpinBox.value = 12.5
    click_and_wait(fusion_panel, ui.applyButton)
    click_row(ui.caseTable, 0, on_checkbox=True)
    before = get_rows(ui.caseTable)
    assert before[1] == ["b", "0.10", "", 'Rejected: it\'s <far>; 100% & "off"']
    assert slicer.util.saveScene(str(tmp_path / "scene.mrb"))
    slicer.mrmlScene.Clear()
    assert (ui.mrSelector.currentNode(), ui.windowSpinBox.value, get_rows(ui.caseTable)) == (None, 0, [])

    slicer.util.loadScene(tmp_path / "scene.mrb")
    mr = ui.mrSelector.currentNode()
    assert ("l-shp" in ui.methodBox.currentText, ui.windowSpinBox.value, get_rows(ui.caseTable)) == (
        True,
        12.5,
        before,
    )
    assert ui.caseTable.item(0, 0).checkState() == qt.Qt.Unchecked
    click_row(ui.regionTable, 0)
    for view in ("Red", "Green", "Yellow"):
        assert scenes.get_slice_centre(view) == pytest.approx(
            scenes.compute_world_centroid(mr, get_bright_mask(mr)), abs=0.01
        )


def test_panel_uses_atlases_from_the_scene(fusion_panel):
    ui = fusion_panel.ui
    select_item(ui.atlasSourceBox, "scene")
    for name in ("a", "b", "c"):
        select_item(
            ui.caseLabelsSelector, scenes.add_segmentation(add_block_volume(name), f"{name} bones").GetName()
        )
        click(ui.addCaseButton)
    assert "already listed" in ui.addCaseButton.toolTip
    select_item(ui.mrSelector, "b")
    click_row(ui.caseTable, 1, on_checkbox=True)
    assert (fusion_panel.parameters.createRequest().exclude, ui.caseTable.item(1, 0).checkState()) == (
        ["b"],
        qt.Qt.Unchecked,
    )
    select_item(ui.mrSelector, "MR")
    slicer.mrmlScene.RemoveNode(slicer.util.getNode("b bones"))
    assert [row[0] for row in get_rows(ui.caseTable)] == ["a", "c"]
    click_row(ui.caseTable, 1)
    click(ui.removeCaseButton)
    assert fusion_panel.parameters.casePairs == [(slicer.util.getNode("a"), slicer.util.getNode("a bones"))]
    click_and_wait(fusion_panel, ui.applyButton)
    assert ui.applyButton.text == "Fuse again"
    labels = slicer.util.getNode("a bones")
    scenes.paint_segment(
        labels, labels.GetSegmentation().GetNthSegmentID(0), slicer.util.getNode("a"), np.s_[1:3]
    )
    click_and_wait(fusion_panel, ui.applyButton)
    assert "ran segment" in ui.statusLabel.text


@pytest.mark.parametrize("stop_action", ["button", "scene", "quit"])
def test_panel_shows_progress_and_cancels_the_job(fusion_panel, monkeypatch, dialogs, stop_action):
    ui = fusion_panel.ui
    monkeypatch.setenv("FAKE_WORKER", "hang_in_child")
    click(ui.applyButton)
    wait_until(lambda: ui.progressBar.value == 25)
    assert fusion_panel.job.stage in ui.statusLabel.text
    assert not ui.applyButton.enabled
    {"button": lambda: click(ui.cancelButton), "scene": slicer.mrmlScene.Clear, "quit": fusion_panel.cleanup}[
        stop_action
    ]()
    assert (fusion_panel.isBusy, ui.cancelButton.visible, dialogs) == (False, False, [])
    assert list(Path(slicer.app.temporaryPath).iterdir()) == []


@pytest.mark.parametrize("is_testing", [False, True])
def test_show_error_does_not_log_the_message(
    fusion_panel, monkeypatch, dialogs, caplog, running_host, is_testing
):
    caplog.set_level(logging.DEBUG)
    monkeypatch.setattr(running_host, "testing", is_testing)
    monkeypatch.setenv("FAKE_WORKER", "report_error")
    click(fusion_panel.ui.applyButton)
    wait_until(lambda: "mr.nrrd" in fusion_panel.ui.statusLabel.text)
    assert ["mr.nrrd" in text for text in dialogs] == ([] if is_testing else [True])
    assert "mr.nrrd" not in caplog.text


def test_show_error_uses_plain_text(fusion_panel, monkeypatch, dialogs):
    monkeypatch.setenv("FAKE_WORKER", "report_error")
    click(fusion_panel.ui.applyButton)
    wait_until(lambda: dialogs)
    assert dialogs[0] == "<b>mr.nrrd</b> is no MR. Choose \u00e9 another, or change the preprocessing."
    assert dialogs.options["textFormat"] == fusion_panel.ui.statusLabel.textFormat == qt.Qt.PlainText
    assert fusion_panel.ui.applyButton.enabled
