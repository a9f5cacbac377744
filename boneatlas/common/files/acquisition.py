"""The tube voltage and the patient position in the `description` of an image that is not DICOM.

The Slicer modules import this, so it imports no dependency.
"""

import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from boneatlas.common.errors import InputError
from boneatlas.common.files.records import find_run_record

PSEUDO_CT_DESCRIPTION = "Pseudo-CT in HU"


class Acquisition(NamedTuple):
    """The tube voltage in kV and the DICOM patient position. Each is None if it is unknown."""

    kvp: float | None
    patient_position: str | None


def append_acquisition(description: str, acquisition: Acquisition) -> str:
    """Return `description` followed by the known values, as in `KVP=80; PatientPosition=FFS`."""
    kvp, position = acquisition
    is_valid_position = position and re.fullmatch("[A-Z]{3,4}", position)
    parts = [description, kvp and f"KVP={kvp:g}", is_valid_position and f"PatientPosition={position}"]
    return "; ".join(part for part in parts if isinstance(part, str) and part)


def read_acquisition(path: Path, description: str) -> Acquisition:
    """Return the values that `description`, from the header of the image `path`, states.

    A pseudo-CT whose description has no tube voltage has that of the `run.json` in its directory.
    """
    if description == PSEUDO_CT_DESCRIPTION:
        with suppress(InputError):
            record = find_run_record(path.parent)
            return Acquisition(record.settings.get("kvp") if record else None, None)
    kvp = re.search(r"\bKVP=([1-9]\d*(?:\.\d+)?)", description)
    position = re.search(r"\bPatientPosition=([A-Z]{3,4})\b", description)
    return Acquisition(float(kvp[1]) if kvp else None, position[1] if position else None)
