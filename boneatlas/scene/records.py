"""The summary of a run, stored as JSON in an attribute of its result node and so saved with the scene."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from slicer.i18n import tr as _

from boneatlas.common.diagnostics import Quality, get_quality
from boneatlas.scene.frames import Frame

RECORD_ATTRIBUTE = "BoneAtlas.Record"

type Record = dict[str, Any]


def getRecord(node: Any) -> Record:
    """Return the record of `node`, which is empty if `node` is None or is not a result."""
    return dict(json.loads((node and node.GetAttribute(RECORD_ATTRIBUTE)) or "{}"))


def storeRecord(node: Any, record: Mapping[str, Any]) -> None:
    node.SetAttribute(RECORD_ATTRIBUTE, json.dumps(record))


def formatQuality(record: Record) -> str:
    """Return the verdict on a result, followed by one line for each of its reasons."""
    verdicts = {Quality.PASS: _("Quality: pass."), Quality.REVIEW: _("Quality: review.")}
    return "\n".join([verdicts[get_quality(record["warnings"])], *record["warnings"]])


def convertCentresToIjk(items: Sequence[Record], frame: Frame) -> list[Record]:
    """Replace each item's `centre_lps_mm` with `ijk`, which stays valid when the volume is transformed."""
    converted = []
    for item in items:
        otherEntries = {key: value for key, value in item.items() if key != "centre_lps_mm"}
        centre = item.get("centre_lps_mm")
        converted.append({**otherEntries, "ijk": centre and frame.convertFilePointToIjk(centre)})
    return converted
