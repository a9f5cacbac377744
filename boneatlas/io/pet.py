"""Reading of PET images."""

import numpy as np

from boneatlas.common.errors import InputError
from boneatlas.core.volume import Volume
from boneatlas.io.header_checks import check_scan
from boneatlas.io.images import VolumeSource, get_source_name, load_volume, open_image


def read_pet(source: VolumeSource) -> Volume:
    """Read the activity as float32 in the image's own unit. Negative and non-finite values become 0."""
    if isinstance(source, Volume):
        volume = source
    else:
        image = open_image(source)
        check_scan(source, image, "PT")
        volume = load_volume(image)
    activity = np.nan_to_num(volume.array.astype(np.float32), copy=False, posinf=0, neginf=0)
    # Filtered back-projection leaves negative streaks, but their sum never exceeds the activity.
    if activity.sum(dtype=np.float64) < 0:
        raise InputError(
            f"{get_source_name(source, 'The PET')} is not a PET: its values are mostly negative. "
            "Check that the PET and the CT are not swapped."
        )
    return Volume(np.maximum(activity, 0, out=activity), volume.grid, metadata=volume.metadata)
