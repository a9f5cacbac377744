"""The MR axis of the joint histogram: bias field correction, and the mapping to intensity bins."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from boneatlas.articulated.model.appearance import downsample_by_block_mean
from boneatlas.articulated.model.atlas import Bone
from boneatlas.common.anatomy import VERTEBRAE, standardize_name
from boneatlas.core.arrays import Mask
from boneatlas.core.blurring import blur_to_sigma
from boneatlas.core.filters import apply_gaussian
from boneatlas.core.resampling import resample
from boneatlas.core.volume import Volume

INTENSITY_BIN_COUNT = 32
_MIN_BIAS_SPACING_MM = 3.0


@dataclass(frozen=True)
class MrIntensityConfig:
    """The parameters of the normalization of MR intensities.

    Attributes:
        bias_sigma_mm: The standard deviation of the window in which the bias field is estimated.
        spinal_bias_sigma_radii: That standard deviation for a spine, if it is smaller, in radii of the median
            vertebra. The signal fades within two levels at the end of a coil or a slab, and a vertebra there
            would match its brighter neighbour better than itself.
        min_bias_sigma_mm: The lower limit of that standard deviation.
        max_intensity_ratio: The corrected intensity, as a multiple of the local mean, of the last bin.
    """

    bias_sigma_mm: float = 25.0
    spinal_bias_sigma_radii: float = 0.6
    min_bias_sigma_mm: float = 10.0
    max_intensity_ratio: float = 3.0


def select_bias_sigma_mm(bones: Sequence[Bone], config: MrIntensityConfig) -> float:
    """Return the `sigma_mm` of `correct_bias_field` for an MR in which `bones` are to be found."""
    radii_mm = [bone.radius_mm for bone in bones if standardize_name(bone.name) in VERTEBRAE]
    if not radii_mm:
        return config.bias_sigma_mm
    sigma_mm = config.spinal_bias_sigma_radii * np.median(radii_mm)
    return float(np.clip(sigma_mm, config.min_bias_sigma_mm, config.bias_sigma_mm))


def correct_bias_field(mr: Volume, sigma_mm: float) -> Volume:
    """Divide `mr` by the local mean of its tissue, which removes coil shading, gain and offset."""
    coarse = downsample_by_block_mean(mr, max(sigma_mm / 5, _MIN_BIAS_SPACING_MM))
    offset = np.percentile(mr.array[::2, ::2, ::2], 0.5)
    signal, sigma = np.maximum(coarse.array - offset, 0), sigma_mm / coarse.grid.spacing
    min_bias = 0.05 * np.percentile(signal, 99) + np.finfo(np.float32).tiny
    is_tissue = signal > np.maximum(0.4 * apply_gaussian(signal, sigma), min_bias / 2)
    tissue_mean = apply_gaussian(signal * is_tissue, sigma) / (apply_gaussian(is_tissue, sigma) + 1e-3)
    bias_field = resample(coarse.with_array(np.maximum(tissue_mean, min_bias)), mr.grid, fill=None)
    return mr.with_array(np.maximum(mr.array - offset, 0) / bias_field.array)


def compute_intensity_bins(
    corrected_mr: Volume, is_padding: Mask, sigma_mm: float, config: MrIntensityConfig
) -> Volume:
    """Return the continuous bin index of each voxel at a blur of `sigma_mm`, and NaN in the padding.

    The mapping is concave, because bright tissue needs fewer bins than dark tissue. The blur is a normalized
    convolution, because padding would otherwise darken the tissue next to it, like a cortex.
    """
    blurred = blur_to_sigma(downsample_by_block_mean(corrected_mr, sigma_mm), sigma_mm)
    ratio = blurred.array
    if is_padding.any():
        scanned = downsample_by_block_mean(corrected_mr.with_array(~is_padding), sigma_mm)
        ratio = ratio / np.where(scanned.array > 0.5, blur_to_sigma(scanned, sigma_mm).array, np.nan)
    ratio = np.minimum(ratio, config.max_intensity_ratio)
    bins = ratio / (ratio + config.max_intensity_ratio) * (2 * (INTENSITY_BIN_COUNT - 1))
    return blurred.with_array(bins.astype(np.float32))
