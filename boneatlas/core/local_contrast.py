"""The local statistics by which local contrast normalization divides out the gain and offset of an image."""

from typing import NamedTuple

from boneatlas.core.arrays import FloatArray, Voxels
from boneatlas.core.filters import apply_gaussian


class LocalStatistics(NamedTuple):
    """Gaussian-weighted statistics around each voxel, in arrays with the shape of the image.

    Attributes:
        mean: The local mean.
        residual: The image minus `mean`, which is its high-pass component.
        variance: The local mean of the square of `residual`.
    """

    mean: FloatArray
    residual: FloatArray
    variance: FloatArray


def compute_local_statistics(array: Voxels, sigma_voxels: float | FloatArray) -> LocalStatistics:
    """Return the statistics of `array` in a Gaussian window with the standard deviation `sigma_voxels`.

    The normalized contrast is `residual / sqrt(variance + floor)`, for a noise floor that the caller chooses.
    """
    mean = apply_gaussian(array, sigma_voxels)
    residual = array - mean
    return LocalStatistics(mean, residual, apply_gaussian(residual**2, sigma_voxels))
