"""Bone segmentation in MR by multi-atlas registration and fusion."""

import sys
from pathlib import Path
from typing import Any

from slicer.i18n import tr as _
from slicer.i18n import translate
from slicer.ScriptedLoadableModule import ScriptedLoadableModule

# In an installation, `boneatlas` is next to this file. In a checkout, it is in the parent directory.
_CHECKOUT = Path(__file__).resolve().parents[1]
if (_CHECKOUT / "boneatlas").is_dir() and str(_CHECKOUT) not in sys.path:
    sys.path.insert(0, str(_CHECKOUT))

from boneatlas.scene import lifecycle  # noqa: E402

lifecycle.unloadPackagesOnReload("BoneAtlasFusionLib")

from BoneAtlasFusionLib.Logic import BoneAtlasFusionLogic  # noqa: E402
from BoneAtlasFusionLib.SelfTest import BoneAtlasFusionTest  # noqa: E402
from BoneAtlasFusionLib.Widget import BoneAtlasFusionWidget  # noqa: E402

__all__ = ["BoneAtlasFusion", "BoneAtlasFusionLogic", "BoneAtlasFusionTest", "BoneAtlasFusionWidget"]


class BoneAtlasFusion(ScriptedLoadableModule):
    def __init__(self, parent: Any) -> None:
        super().__init__(parent)
        parent.title = _("Bone Atlas Fusion")
        parent.categories = [translate("qSlicerAbstractCoreModule", "Segmentation")]
        parent.dependencies = ["Plots", "Segmentations", "Tables", "Terminologies", "Volumes"]
        parent.contributors = ["Bone Atlas contributors"]
        parent.helpText = _(
            "<p>Segments bone in an MR image from <i>atlases</i>: other subjects' MR images, of the same "
            "sequence and region, with labelled bones. Each atlas is registered to the image, and their "
            "labels are fused.</p>"
            "<p>To try it, press <b>Load sample data</b> and then <b>Apply</b>. Check the result under "
            "<b>Review</b>, and correct it in the Segment Editor.</p>"
            "<p>This is research software, not a medical device.</p>"
        )
        parent.acknowledgementText = _(
            "The fusion methods, other than the default, follow the comparison by H. Arabi and H. Zaidi of "
            "shape-based averaging for whole-body bone segmentation from MRI."
        )
        lifecycle.registerAtStartup(self, _("Phantom MR and atlases"))
