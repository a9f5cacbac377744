"""Standard terms for segments. Slicer's terminologies have no individual vertebrae, so one is included."""

import slicer

from boneatlas.common.terminology import TERMINOLOGY_FILE, get_term

# The context name that the terminology file declares.
CONTEXT = "Segmentation category and type - Bone Atlas"
REGION_CONTEXT = "Anatomic codes - DICOM master list"
NO_CODE = "^^"


def loadTerminology() -> None:
    """Load the Bone Atlas terminology into Slicer's terminology selector."""
    slicer.modules.terminologies.logic().LoadTerminologyFromFile(str(TERMINOLOGY_FILE))


def createTerminologyEntry(name: str) -> str:
    """Return the value of the `TerminologyEntry` tag for a segment called `name`."""
    codes = [f"{code.scheme}^{code.value}^{code.meaning}" if code else NO_CODE for code in get_term(name)]
    return "~".join((CONTEXT, *codes, REGION_CONTEXT, NO_CODE, NO_CODE))
