"""A real head MR, segmented with other patients' MR and CT as atlases, and scored against its own CT."""

import numpy as np
import slicer
from host.interaction import click_and_wait, click_row, enter_text, get_rows, select_item

from boneatlas.scene.segmentations import getSegments
from BoneAtlasFusion import BoneAtlasFusionLogic
from support.scenes import get_segment_mask

ATLAS_COUNT = 3
BONE_THRESHOLD_HU = 140


def merge_segments(segmentation, volume):
    return np.any(
        [get_segment_mask(segmentation, item.GetName(), volume) for item in getSegments(segmentation)], 0
    )


def test_segment_finds_a_real_skull_through_the_panel_and_the_logic(real_data, open_panel):
    library = real_data / "head_mr_ct"
    target, *others = sorted(case.name for case in library.iterdir() if case.is_dir())
    excluded_names = [target, *others[ATLAS_COUNT:]]
    mr, ct, mask = (
        slicer.util.loadVolume(str(library / target / f"{name}.nii.gz")) for name in ("mr", "ct", "mask")
    )
    panel = open_panel("BoneAtlasFusion")
    select_item(panel.ui.mrSelector, mr.GetName())
    enter_text(panel.ui.atlasDirectoryEdit, library)
    for index, (name, *_cells) in enumerate(get_rows(panel.ui.caseTable)):
        if name in excluded_names:
            click_row(panel.ui.caseTable, index, on_checkbox=True)
    click_and_wait(panel, panel.ui.applyButton)
    assert f"Atlases used: {ATLAS_COUNT}." in panel.ui.statusLabel.text
    assert "Quality: " in panel.ui.statusLabel.text
    from_panel = merge_segments(panel.parameters.result, mr)
    from_logic = merge_segments(BoneAtlasFusionLogic().segment(mr, library, exclude=excluded_names), mr)

    np.testing.assert_array_equal(from_logic, from_panel)
    valid_mask = slicer.util.arrayFromVolume(mask) > 0
    reference = slicer.util.arrayFromVolume(ct)[valid_mask] > BONE_THRESHOLD_HU
    predicted = from_panel[valid_mask]
    dice = 2 * (predicted & reference).sum() / (predicted.sum() + reference.sum())
    assert dice > 0.8
