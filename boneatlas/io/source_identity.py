"""What a result records about the scan that it was made from, so that it is not filed under another patient.

Neither part names the patient or shows the image. Each can only be compared with a scan that one already has.
"""

import base64
import hashlib
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from boneatlas.core.resampling import reorient_to_canonical
from boneatlas.core.volume import Volume

SOURCE_KEY = "source"
# Stored results depend on the number and the positions of the samples.
SAMPLE_COUNT = 2048
GOLDEN_RATIO = 0.6180339887498949
# The signs of unrelated images agree in about half of the samples.
MIN_AGREEMENT = 0.7
MIN_COMPARED_COUNT = 32


@dataclass(frozen=True)
class SourceIdentity:
    """The entry `source` of `run.json`.

    Attributes:
        frame_of_reference_digest: A hash of the DICOM Frame of Reference UID, which all contrasts of one
            examination share. It is None if the scan was not read from DICOM.
        texture_signature: The sign of the difference between adjacent voxels at fixed positions, in Base64.
            Conversion to another format, rescaling and bias field correction preserve it.
    """

    frame_of_reference_digest: str | None
    texture_signature: str

    def matches(self, other: "SourceIdentity") -> bool:
        """Return whether two scans on one grid are of the same examination, as far as can be told."""
        digests = {self.frame_of_reference_digest, other.frame_of_reference_digest}
        if len(digests) == 1 and None not in digests:
            return True
        products = self._decode_signs() * other._decode_signs()
        if np.count_nonzero(products) < MIN_COMPARED_COUNT:
            return None in digests or self.texture_signature == other.texture_signature
        return bool(np.count_nonzero(products > 0) >= MIN_AGREEMENT * np.count_nonzero(products))

    def _decode_signs(self) -> NDArray[np.int8]:
        bits = np.unpackbits(np.frombuffer(base64.b64decode(self.texture_signature), np.uint8))
        is_rising, is_falling = bits.astype(np.int8).reshape(2, SAMPLE_COUNT)
        return np.asarray(is_rising - is_falling)


def compute_source_identity(scan: Volume) -> SourceIdentity:
    """Return the identity of `scan`, which does not depend on its axis order."""
    array = reorient_to_canonical(scan).array
    fractions = np.arange(1, SAMPLE_COUNT + 1) * GOLDEN_RATIO % 1
    indices = (fractions * (array.size - 1)).astype(np.intp)
    first, second = array.take(indices), array.take(indices + 1)
    signature = base64.b64encode(np.packbits([second > first, second < first]).tobytes()).decode()
    frame_uid = scan.metadata.frame_of_reference_uid
    return SourceIdentity(
        hashlib.sha256(frame_uid.encode()).hexdigest()[:16] if frame_uid else None, signature
    )
