"""Regenerate the images in Resources/Screenshots. Run this script with run_in_host.py."""

import slicer
from PIL import Image, ImageQt

import host
from host import rendering
from host.interaction import click_and_wait, click_row, close_panel, open_tab, select_item
from host.pythonqt import unwrap

PANEL_WIDTH = 470


def save_screenshot(panel, views, name):
    window = unwrap(panel.parent)
    window.resize(PANEL_WIDTH, views.height)
    for _ in range(3):
        slicer.app.processEvents()
    montage = Image.new("RGB", (PANEL_WIDTH + views.width, views.height), "white")
    montage.paste(ImageQt.fromqimage(window.grab().toImage()))
    montage.paste(views, (PANEL_WIDTH, 0))
    montage.save(host.REPOSITORY / "Resources" / "Screenshots" / f"{name}.png", optimize=True)


def capture_fusion_panel():
    panel = host.start().open_panel("BoneAtlasFusion")
    click_and_wait(panel, panel.ui.sampleButton)
    click_and_wait(panel, panel.ui.applyButton)
    save_screenshot(panel, rendering.render_four_up(), "fusion")
    select_item(panel.ui.overlayBox, "Disagreement")
    click_and_wait(panel, panel.ui.scoreButton)
    save_screenshot(panel, rendering.render_four_up(), "fusion-review")
    close_panel(panel)


def capture_articulated_panel():
    panel = host.start().open_panel("ArticulatedAtlas")
    click_and_wait(panel, panel.ui.sampleButton)
    click_and_wait(panel, panel.ui.adaptButton)
    click_row(panel.ui.boneTable, 4)
    save_screenshot(panel, rendering.render_four_up(), "articulated")
    open_tab(panel.ui.tabs, 1)
    click_and_wait(panel, panel.ui.propagateButton)
    click_row(panel.ui.boneTable, 4)
    save_screenshot(panel, rendering.render_four_up(), "articulated-mr")
    close_panel(panel)


for capture_panel in (capture_fusion_panel, capture_articulated_panel):
    capture_panel()
    slicer.mrmlScene.Clear()
