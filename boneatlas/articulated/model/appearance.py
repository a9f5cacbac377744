"""The appearance model's features: intensities normalized to [-1, 1], independent of the scanner.

An atlas file stores mean features, so the constants that define them are part of its format. They are not
in a config, because other values would give features that no stored atlas's appearance matches.
"""

from itertools import product

import numpy as np

from boneatlas.core.affine import create_affine_matrix
from boneatlas.core.arrays import FloatArray, Voxels
from boneatlas.core.filters import apply_gaussian
from boneatlas.core.grid import Grid
from boneatlas.core.local_contrast import compute_local_statistics
from boneatlas.core.volume import Volume

# A piecewise linear curve. It compresses air and clips metal to the value of dense bone, so that neither
# dominates the metric.
CT_CURVE_HU = (-600, -100, 60, 400, 1000)
CT_CURVE_FEATURE = (-0.3, -0.08, 0.0, 0.6, 1.0)
MARROW_FEATURE, CORTEX_FEATURE = 0.4, 0.8
# A synthetic bone changes from cortex to marrow between these values of its mask, blurred with this sigma.
CORTEX_SIGMA_MM = 1.5
CORTEX_TO_MARROW_RANGE = (0.75, 0.95)
# A block's side, in voxels, is rounded up if it is within this distance of the next integer.
BLOCK_ROUNDING_VOXELS = 0.3

# The Gaussian window of the local mean and variance of an MR image.
MR_WINDOW_SIGMA_MM = 20.0
# The number of local standard deviations that maps to a feature of 1.
MR_FULL_SCALE_SD = 3.0
# The fraction of the mean variance that is added everywhere, so that uniform regions do not amplify noise.
MR_VARIANCE_FLOOR = 0.05


def compute_features(image: Volume, modality: str, spacing_mm: float) -> Volume:
    """Return the features of `image`, downsampled to about `spacing_mm` if its voxels are much smaller.

    A CT is mapped through a fixed curve, and an MR is normalized by its local mean and variance.
    """
    image = downsample_by_block_mean(image, spacing_mm)
    if modality == "ct":
        return image.with_array(compute_ct_features(image.array))
    _, high_pass, variance = compute_local_statistics(image.array, MR_WINDOW_SIGMA_MM / image.grid.spacing)
    local_sd = np.sqrt(variance + MR_VARIANCE_FLOOR * variance.mean() + np.finfo(np.float32).tiny)
    return image.with_array(np.clip(high_pass / (MR_FULL_SCALE_SD * local_sd), -1, 1))


def compute_ct_features(hounsfield: Voxels) -> FloatArray:
    """Map Hounsfield units to features, with a lookup table that has one entry per unit."""
    min_hu, max_hu = CT_CURVE_HU[0], CT_CURVE_HU[-1]
    table = np.interp(np.arange(min_hu, max_hu + 1), CT_CURVE_HU, CT_CURVE_FEATURE).astype(np.float32)
    return table[np.clip(hounsfield, min_hu, max_hu).astype(np.int16) - min_hu]


def synthesize_ct_features(bone: Volume) -> Volume:
    """Return the CT features of the mask `bone` in soft tissue, modelled as cortex around marrow."""
    smoothed_mask = apply_gaussian(bone.array, CORTEX_SIGMA_MM / bone.grid.spacing)
    bone_features = np.interp(smoothed_mask, CORTEX_TO_MARROW_RANGE, (CORTEX_FEATURE, MARROW_FEATURE))
    return Volume((bone_features * bone.array).astype(np.float32), bone.grid)


def downsample_by_block_mean(image: Volume, spacing_mm: float) -> Volume:
    """Return the float32 means of blocks about `spacing_mm` wide, without copying the full-size image."""
    block_shape = np.clip(
        np.floor(spacing_mm / image.grid.spacing + BLOCK_ROUNDING_VOXELS), 1, image.grid.shape
    ).astype(int)
    shape = np.array(image.grid.shape) // block_shape
    means = np.zeros(shape, np.float32)
    for offset in product(*map(range, block_shape)):
        means += image.array[tuple(map(slice, offset, shape * block_shape, block_shape))]
    means /= int(block_shape.prod())
    block_to_index = create_affine_matrix(np.diag(block_shape), (block_shape - 1) / 2)
    return Volume(means, Grid(means.shape, image.grid.index_to_world @ block_to_index))
