"""Gaussian blurring to a given total resolution, which accounts for the blur that a volume already has."""

import numpy as np

from boneatlas.core.arrays import FloatArray
from boneatlas.core.filters import apply_gaussian
from boneatlas.core.volume import Volume

# The standard deviation of the box that a voxel averages over.
BOX_SIGMA_VOXELS = 12**-0.5
# The standard deviation of that box convolved with another, as by linear interpolation between voxels.
TRIANGLE_SIGMA_VOXELS = 6**-0.5


def blur_to_sigma(
    volume: Volume, sigma_mm: float | FloatArray, intrinsic_sigma_voxels: float = BOX_SIGMA_VOXELS
) -> Volume:
    """Smooth `volume` so that its total blur has the standard deviation `sigma_mm`.

    Args:
        volume: An image or a mask. The result is a float32 image in either case.
        sigma_mm: One value, or one for each array axis. An axis that is already as blurred is unchanged.
        intrinsic_sigma_voxels: The blur that `volume` is taken to have. Variances add.
    """
    spacing = volume.grid.spacing
    added_sigma_mm = np.sqrt(np.maximum(sigma_mm**2 - (intrinsic_sigma_voxels * spacing) ** 2, 0))
    blurred = apply_gaussian(volume.array, added_sigma_mm / spacing)
    return Volume(blurred, volume.grid, metadata=volume.metadata)
