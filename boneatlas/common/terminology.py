"""SNOMED CT terms for bones.

Slicer's own process imports this module, so it uses only the standard library.
"""

import json
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from boneatlas.common.anatomy import normalize_name

TERMINOLOGY_FILE = Path(__file__).parents[1] / "data" / "terminology.json"
# The label name of each bone whose code meaning differs from it.
LABEL_NAME_BY_MEANING = {"hyoid bone": "hyoid"}


class Code(NamedTuple):
    """A DICOM coded concept: its code value, coding scheme designator and code meaning."""

    value: str
    scheme: str
    meaning: str


class Term(NamedTuple):
    """The category, type and laterality modifier that describe a segment, in DICOM and in Slicer."""

    category: Code
    type: Code
    side: Code | None = None


def get_term(name: str) -> Term:
    """Return the term for the label `name`, or the generic term for tissue if the name is unknown."""
    terms = _read_terms()
    return terms.get(normalize_name(name), terms["tissue"])


@cache
def _read_terms() -> dict[str, Term]:
    terms = {}
    for category in json.loads(TERMINOLOGY_FILE.read_bytes())["SegmentationCodes"]["Category"]:
        for entry in category["Type"]:
            key, term = normalize_name(entry["CodeMeaning"]), Term(_parse_code(category), _parse_code(entry))
            terms[LABEL_NAME_BY_MEANING.get(key, key)] = term
            for side in map(_parse_code, entry.get("Modifier", [])):
                terms[normalize_name(f"{side.meaning} {key}")] = term._replace(side=side)
    return terms


def _parse_code(entry: dict[str, Any]) -> Code:
    return Code(entry["CodeValue"], entry["CodingSchemeDesignator"], entry["CodeMeaning"])
