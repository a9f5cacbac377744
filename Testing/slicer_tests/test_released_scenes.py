"""Scenes saved by commit 3ba0cee open with all their content. The expected values are the recorded ones."""

import pytest
import qt
import slicer
from ArticulatedAtlasLib.Pins import getPinsNode, getPlacedPins
from host.interaction import click_row, get_rows, open_tab

from boneatlas.scene.records import getRecord
from boneatlas.scene.segmentations import isReplaceable
from support import scenes
from support.data import REPOSITORY

SCENE_DIRECTORY = REPOSITORY / "Testing" / "fixtures" / "release-3ba0cee" / "scenes"

# Attribute of the parameters: (recorded value or node name, widget, text or value that the widget shows).
FUSION_SETTINGS = {
    "mr": ("Phantom MR", "mrSelector", "Phantom MR"),
    "result": ("Phantom MR bones", "resultSelector", "Phantom MR bones"),
    "reference": ("Phantom true bones", "referenceSelector", "Phantom true bones"),
    "scores": ("Phantom MR bones against Phantom true bones", "scoreView", 29),
    "comparison": ("Phantom MR bones (sba)", None, None),
    "atlasSource": ("scene", "atlasSourceBox", "In the scene"),
    "atlasDirectory": ("/data/atlases", "atlasDirectoryEdit", "/data/atlases"),
    "casePairs": ([["phantom_001", "phantom_001 labels"], ["phantom_002", "phantom_002 labels"]], None, None),
    "excluded": (["phantom_002"], None, None),
    "method": ("l-shp", "methodBox", "Local shape similarity (l-shp)"),
    "registration": ("elastix", "registrationBox", "elastix"),
    "preprocess": ("paper", "preprocessBox", "Denoise, N4, match histograms (slow)"),
    "windowMm": (24.5, "windowSpinBox", 24.5),
    "beta": (3.5, "betaSpinBox", 3.5),
    "overlay": ("disagreement", "overlayBox", "Atlas disagreement"),
    "overlayPercent": (35, "opacitySlider", 35),
    "comparisonMethod": ("sba", "comparisonBox", "Shape-based averaging (sba)"),
    "pseudoCt": ("Phantom MR bones pseudo_ct", "pseudoCtSelector", "Phantom MR bones pseudo_ct"),
    "pet": ("PET", "petSelector", "PET"),
    "referenceCt": ("Reference CT", "referenceCtSelector", "Reference CT"),
    "testPet": ("Second PET", "testPetSelector", "Second PET"),
    "regions": ("Phantom MR bones (sba)", "regionsSelector", "Phantom MR bones (sba)"),
    "petErrors": ("PET errors", "petView", 30),
    "kvp": (100, "kvpBox", "100 kVp"),
    "boneOnly": (True, "scopeBox", "Bone only, as in the paper"),
    "mapFile": ("/data/export/mu.hv", "mapFileEdit", "/data/export/mu.hv"),
    "position": ("FFP", "positionBox", "Feet first, prone"),
    "dicomSource": ("/data/dicom/mr", "dicomSourceEdit", "/data/dicom/mr"),
    "dicomDirectory": ("/data/export/dicom", "dicomDirectoryEdit", "/data/export/dicom"),
}
TRAINING_PAIRS = [["Phantom CT", "Phantom CT true bones"], ["Phantom MR", "Phantom MR true bones"]]
ARTICULATED_SETTINGS = {
    "tab": (1, "tabs", 1),
    "ct": ("Phantom CT", "ctSelector", "Phantom CT"),
    "ctResult": ("Phantom CT bones", "ctResultSelector", "Phantom CT bones"),
    "mr": ("Phantom MR", "mrSelector", "Phantom MR"),
    "mrResult": ("Phantom MR bones", "mrResultSelector", "Phantom MR bones"),
    "atlasSource": ("file", "atlasBox", "From a file"),
    "atlasFile": ("/data/atlases/neck.npz", "atlasFileEdit", "/data/atlases/neck.npz"),
    "strategy": ("plain", "strategyBox", "All at once (plain)"),
    "fusionPercent": (65, "fusionSlider", 65),
    "caseSource": ("scene", "caseSourceBox", "In the scene"),
    "caseDirectory": ("/data/cases", "caseDirectoryEdit", "/data/cases"),
    "casePairs": (TRAINING_PAIRS, None, None),
    "modality": ("mr", "modalityBox", "MR of one sequence"),
    "trainedFile": ("/data/atlases/trained.npz", "trainedFileEdit", "/data/atlases/trained.npz"),
}


@pytest.fixture(params=["panel opened first", "scene loaded first"])
def open_scene(request, open_panel):
    def open_scene(module_name, file_name):
        panel = open_panel(module_name) if request.param == "panel opened first" else None
        slicer.util.loadScene(SCENE_DIRECTORY / file_name)
        panel = panel or open_panel(module_name)
        slicer.app.processEvents()
        return panel

    return open_scene


def replace_nodes_with_names(value):
    if isinstance(value, list | tuple):
        return [replace_nodes_with_names(item) for item in value]
    return value.GetName() if isinstance(value, slicer.vtkMRMLNode) else value


def get_displayed_value(widget):
    if isinstance(widget, slicer.qMRMLNodeComboBox):
        return replace_nodes_with_names(widget.currentNode())
    if isinstance(widget, slicer.qMRMLTableView):
        return widget.model().rowCount()
    properties = ("currentPath", "currentText", "value", "currentIndex")
    return next(getattr(widget, name) for name in properties if hasattr(widget, name))


def check_settings(panel, expected_settings):
    for name, (value, widget_name, displayed_value) in expected_settings.items():
        assert replace_nodes_with_names(getattr(panel.parameters, name)) == value, name
        if widget_name:
            assert get_displayed_value(getattr(panel.ui, widget_name)) == displayed_value, widget_name


def get_first_row(table_node):
    return [table_node.GetCellText(0, column) for column in range(table_node.GetNumberOfColumns())]


def test_load_scene_restores_the_released_fusion_scene(open_scene):
    panel = open_scene("BoneAtlasFusion", "fusion.mrb")
    ui, parameters = panel.ui, panel.parameters
    check_settings(panel, FUSION_SETTINGS)
    assert get_rows(ui.caseTable) == [["phantom_001", "0.84", "34%", ""], ["phantom_002", "", "", ""]]
    assert [ui.caseTable.item(row, 0).checkState() for row in (0, 1)] == [qt.Qt.Checked, qt.Qt.Unchecked]

    assert parameters.result.GetSegmentation().GetNumberOfSegments() == 27
    assert scenes.get_segment_mask(parameters.result, "skull", parameters.mr).sum() == 2715
    for segmentation, method in ((parameters.result, "l-shp"), (parameters.comparison, "sba")):
        assert getRecord(segmentation)["method"] == method
        assert isReplaceable(segmentation, parameters.mr)
    assert (ui.regionTable.rowCount, get_rows(ui.regionTable)[0]) == (10, ["right rib 2", "8.86", "46%"])
    click_row(ui.regionTable, 0)
    assert scenes.get_slice_centre() == pytest.approx([54, 43, -154])

    assert get_first_row(parameters.scores)[:3] == ["All bones", "0.7948", "1.383"]
    assert get_first_row(parameters.petErrors)[:2] == ["All bone", "26.77"]
    assert "reconstructed elsewhere" in getRecord(parameters.petErrors)["method"]
    assert slicer.util.getNode("PET in bone").GetNumberOfPlotSeriesNodes() == 3
    # The pseudo-CT still references its MR, so it is deselected with that MR.
    parameters.mr = slicer.util.getNode("phantom_001")
    assert parameters.pseudoCt is None


def test_load_scene_restores_the_released_articulated_scene(open_scene):
    panel = open_scene("ArticulatedAtlas", "articulated.mrb")
    ui, parameters = panel.ui, panel.parameters
    check_settings(panel, ARTICULATED_SETTINGS)
    assert get_displayed_value(ui.sourceCtSelector) == "Phantom CT"
    assert get_displayed_value(ui.ctLabelsSelector) == "Phantom CT bones"
    assert get_rows(ui.caseTable) == TRAINING_PAIRS

    for segmentation, volume, voxel_count, confidence, transform_count, translation in (
        (parameters.ctResult, parameters.ct, 3146, "0.49", 11, [-0.478, -22.767, -37.006]),
        (parameters.mrResult, parameters.mr, 3116, "0.385", 4, [8.763, -15.597, 7.051]),
    ):
        result_nodes = panel.logic.companions(segmentation)
        assert scenes.get_segment_mask(segmentation, "skull", volume).sum() == voxel_count
        assert isReplaceable(segmentation, volume)
        assert get_first_row(result_nodes.table) == ["skull", "whole", confidence]
        assert len(result_nodes.boneTransforms) == transform_count
        matrix = slicer.util.arrayFromTransformMatrix(result_nodes.boneTransforms["skull"])
        assert matrix[:3, 3] == pytest.approx(translation, abs=1e-3)
    origin_in_ct = result_nodes.deformation.GetTransformFromParent().TransformPoint(0, 0, 0)
    assert origin_in_ct == pytest.approx([-9.512, 15.284, -6.217], abs=1e-3)
    assert result_nodes.warpedCt.GetName() == "Phantom CT on Phantom MR"
    assert result_nodes.fineSegmentation.GetName() == "Phantom MR bones at the CT's resolution"
    assert isReplaceable(result_nodes.fineSegmentation, None)

    assert get_rows(ui.boneTable)[1:3] == [["mandible", "whole", "0.64"], ["C1", "fit failed", "0.00"]]
    open_tab(ui.tabs, 0)
    assert getPlacedPins(getPinsNode(parameters.ct)) == [("C3", [-6, 13, -40])]
    assert get_rows(ui.boneTable)[4] == ["C3 (pinned)", "whole", "0.71"]
    assert ui.adaptButton.text == "Segment with pins"
