"""Segmentation of each bone in a CT with an articulated atlas, and propagation of the labels to an MR."""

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

lifecycle.unloadPackagesOnReload("ArticulatedAtlasLib")

from ArticulatedAtlasLib.Logic import ArticulatedAtlasLogic  # noqa: E402
from ArticulatedAtlasLib.SelfTest import ArticulatedAtlasTest  # noqa: E402
from ArticulatedAtlasLib.Widget import ArticulatedAtlasWidget  # noqa: E402

__all__ = ["ArticulatedAtlas", "ArticulatedAtlasLogic", "ArticulatedAtlasTest", "ArticulatedAtlasWidget"]


class ArticulatedAtlas(ScriptedLoadableModule):
    def __init__(self, parent: Any) -> None:
        super().__init__(parent)
        parent.title = _("Articulated Atlas")
        parent.categories = [translate("qSlicerAbstractCoreModule", "Segmentation")]
        parent.dependencies = ["Markups", "Segmentations", "Tables", "Terminologies", "Transforms", "Volumes"]
        parent.contributors = ["Bone Atlas contributors"]
        parent.helpText = _(
            "<p>Finds the skull, the mandible and the vertebrae C1 to T2 in a head-and-neck CT, by fitting "
            "a skeleton whose bones move at their joints. It can propagate the labels to an MR of the same "
            "patient, and train other atlases from your own segmentations.</p>"
            "<p>To try it, press <b>Load sample data</b> and then <b>Segment</b>. If a vertebra has the "
            "wrong name, select its row, press <b>Pin</b>, click the correct vertebra and segment again.</p>"
            "<p>This is research software, not a medical device. The built-in atlas is for research use.</p>"
        )
        parent.acknowledgementText = _(
            "The method follows the articulated atlas of S. Steger, F. Jung and S. Wesarg. The sources "
            "of the built-in atlas are credited in the documentation."
        )
        lifecycle.registerAtStartup(self, _("Phantom CT and MR"))
