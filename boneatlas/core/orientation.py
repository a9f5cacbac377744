"""Rotations by 180 degrees, which detect a header with the wrong patient orientation.

Such an image still matches an atlas weakly, so a low score alone does not reveal it.
"""

import numpy as np

from boneatlas.common.errors import OrientationError

HALF_ROTATIONS = {
    "head-to-foot": np.diag([-1.0, -1, 1, 1]),
    "front-to-back": np.diag([-1.0, 1, -1, 1]),
    "left-to-right": np.diag([1.0, -1, -1, 1]),
}


def create_orientation_error(image_name: str, axis: str) -> OrientationError:
    """Return the error to raise. The rotated fit is not used, because the image may also be mirrored."""
    return OrientationError(
        f"{image_name} matches much better when it is rotated by 180 degrees about its {axis} axis. "
        "Its header may have the wrong orientation: check it in a viewer, and convert it from DICOM again. "
        "If it is right, use atlases that show the same side of the body."
    )
