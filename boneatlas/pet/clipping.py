"""Detection of a CT whose values were clipped to a window, as for display or for machine learning."""

import numpy as np

from boneatlas.common.anatomy import BONE_THRESHOLD_HU
from boneatlas.common.errors import InputError
from boneatlas.core.intensities import (
    AIR_HU,
    MAX_AIR_HU,
    get_corner_values,
    has_noise,
    subsample_voxels,
)
from boneatlas.core.volume import Volume

# A limit is a plateau if this fraction of the image (lower limit) or of its bone (upper limit) has its value.
MIN_PLATEAU_FRACTION = 0.02
MIN_PLATEAU_VOXEL_COUNT = 20
# A plateau also has more voxels than all other values within this distance of it.
NEIGHBOURHOOD_HU = 10
# Only teeth, petrous bone and metal exceed this value, so a higher limit loses little.
MAX_CORTEX_HU = 2000
MIN_FAT_HU = -120


def restore_clipped_ct(ct: Volume, name: str) -> Volume:
    """Return `ct` with air restored if only air was clipped. Raise `InputError` if tissue was clipped.

    Noise spreads the values of a scan, so that its extremes are rare unless they are limits.
    """
    array, samples = ct.array, subsample_voxels(ct.array)
    minimum, maximum = float(array.min()), float(array.max())
    is_scan = has_noise(array, max(minimum, MAX_AIR_HU), maximum)

    def is_plateau(value: float, population_count: int) -> bool:
        count = np.count_nonzero(samples == value)
        neighbour_count = np.count_nonzero(np.abs(samples - value) <= NEIGHBOURHOOD_HU) - count
        return bool(
            count
            > max(MIN_PLATEAU_FRACTION * population_count, MIN_PLATEAU_VOXEL_COUNT, int(neighbour_count))
        )

    has_lower_limit = minimum > AIR_HU and is_plateau(minimum, samples.size)
    surrounds_body = minimum < MIN_FAT_HU and bool((get_corner_values(array) == minimum).any())
    if has_lower_limit and minimum > MAX_AIR_HU and (is_scan or surrounds_body):
        raise InputError(
            f"{name} is clipped at {minimum:g} HU, so air and lung would attenuate like denser tissue. "
            "Export the CT again, without a window."
        )
    bone_count = int(np.count_nonzero(samples > min(BONE_THRESHOLD_HU, maximum - 100)))
    if is_scan and maximum < MAX_CORTEX_HU and is_plateau(maximum, bone_count):
        raise InputError(
            f"{name} is clipped at {maximum:g} HU, so dense bone would attenuate too little. "
            "Export the CT again, without a window."
        )
    if has_lower_limit and minimum <= MAX_AIR_HU:
        return ct.with_array(np.where(array == minimum, np.int16(AIR_HU), array))
    return ct
