"""The feature images that registration compares.

The features are locally normalized contrasts, so they are invariant to the scanner's gain and offset and to
the bias field. Every channel is a scalar, so it is also invariant to rotation.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from boneatlas.core.arrays import FloatArray
from boneatlas.core.filters import apply_gaussian
from boneatlas.core.grid import Grid
from boneatlas.core.local_contrast import compute_local_statistics
from boneatlas.core.resampling import resample, resample_antialiased
from boneatlas.core.volume import Volume

CHANNEL_COUNT = 3
# Each channel lies between minus and plus its gain. The search relies on this to sum features as bytes.
# It receives the features without their config, so the gains are part of the definition of `Features`.
CHANNEL_GAINS = (0.6, 1.0, 0.9)


@dataclass(frozen=True)
class FeatureConfig:
    """The parameters of the feature images.

    Attributes:
        detail_sigma_voxels: The Gaussian sigma that separates fine contrast from broad contrast.
        edge_sigma_voxels: The Gaussian sigma of the local mean that normalizes the gradient magnitude.
        local_sigma_mm: The Gaussian sigma of the local mean and standard deviation of the intensity.
        local_spacing_mm: The pyramid level on which those two local statistics are computed.
        detail_noise_floor: The fine contrast that counts as noise, in local standard deviations.
        edge_noise_floor: The gradient magnitude that counts as noise, in local standard deviations per voxel.
        local_noise_floor: The local standard deviation that counts as noise, as a fraction of its root mean
            square over the image.
        edge_steepness: The slope of the edge channel's saturating function.
        range_percentiles: The intensity percentiles that are scaled to 0 and 1.
        range_sample_count: The number of random voxels from which those percentiles are estimated.
    """

    detail_sigma_voxels: float = 2.0
    edge_sigma_voxels: float = 4.0
    local_sigma_mm: float = 16.0
    local_spacing_mm: float = 4
    detail_noise_floor: float = 0.15
    edge_noise_floor: float = 0.05
    local_noise_floor: float = 0.1
    edge_steepness: float = 1.5
    range_percentiles: tuple[float, float] = (1, 99.9)
    range_sample_count: int = 200_000


@dataclass(frozen=True, eq=False)
class Features:
    """Fine contrast, broad contrast and edge strength, in a float32 array of shape `(*grid.shape, 3)`."""

    array: FloatArray
    grid: Grid


type FeaturePyramid = dict[float, Features]
"""The features of one image on isotropic grids, by their spacing in millimetres."""


def compute_feature_pyramid(
    image: Volume, spacings_mm: Sequence[float], config: FeatureConfig
) -> FeaturePyramid:
    """Compute the features at each of `spacings_mm`, which must include `config.local_spacing_mm`."""
    levels, level = {}, _normalize_intensity(image, config)
    for spacing_mm in sorted(spacings_mm):
        level = resample_antialiased(level, image.grid.with_spacing(spacing_mm), fill=None)
        levels[spacing_mm] = level
    mean, deviation = _compute_mean_and_deviation(levels[config.local_spacing_mm], config)
    return {spacing: _compute_features(level, mean, deviation, config) for spacing, level in levels.items()}


def _normalize_intensity(image: Volume, config: FeatureConfig) -> Volume:
    """Scale and clip the intensities to [0, 1], so that neither their unit nor an outlier has an effect."""
    voxel_indices = np.random.default_rng(0).integers(image.array.size, size=config.range_sample_count)
    low, high = np.percentile(image.array.ravel()[voxel_indices], config.range_percentiles)
    array = np.subtract(image.array, low, dtype=np.float32)
    array /= np.float32(high - low or 1)
    return image.with_array(array.clip(0, 1, out=array))


def _compute_mean_and_deviation(image: Volume, config: FeatureConfig) -> tuple[Volume, Volume]:
    """Return the Gaussian-weighted local mean and standard deviation, the latter with a noise floor."""
    mean, _, variance = compute_local_statistics(image.array, config.local_sigma_mm / image.grid.spacing)
    deviation = np.sqrt(variance + config.local_noise_floor**2 * variance.mean() + 1e-9)
    return image.with_array(mean), image.with_array(deviation)


def _compute_features(image: Volume, mean: Volume, deviation: Volume, config: FeatureConfig) -> Features:
    broad_contrast = image.array - resample(mean, image.grid, fill=None).array
    broad_contrast /= resample(deviation, image.grid, fill=None).array

    detail, variance = compute_local_statistics(broad_contrast, config.detail_sigma_voxels)[1:]
    detail /= np.sqrt(variance + config.detail_noise_floor**2)
    del variance  # At the finest level, each array is as large as the image.

    gradient_magnitude = np.zeros_like(broad_contrast)
    for axis in np.flatnonzero(np.array(broad_contrast.shape) > 1):
        gradient_magnitude += np.gradient(broad_contrast, axis=axis) ** 2
    np.sqrt(gradient_magnitude, out=gradient_magnitude)
    local_magnitude = apply_gaussian(gradient_magnitude, config.edge_sigma_voxels)
    edges = config.edge_steepness * (gradient_magnitude / local_magnitude.clip(config.edge_noise_floor) - 1)

    array = np.empty((*broad_contrast.shape, CHANNEL_COUNT), np.float32)
    for channel, values in enumerate((detail, broad_contrast, edges)):
        np.multiply(np.tanh(values, out=values), CHANNEL_GAINS[channel], out=array[..., channel])
    return Features(array, image.grid)
