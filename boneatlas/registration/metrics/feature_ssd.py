"""The Gauss-Newton terms of the sum of squared differences (SSD) of the features, with Cauchy weights.

Most of a registration's time is spent here. The samples are processed in blocks, one simple loop at a time,
so that the compiler vectorises everything except the loading of voxels.
"""

import numpy as np

from boneatlas.core.arrays import FloatArray
from boneatlas.core.interpolation import locate_cells
from boneatlas.core.parallel import kernel
from boneatlas.registration.features import CHANNEL_COUNT
from boneatlas.registration.metrics.base import TERM_COUNT

# A sample with this squared residual has the weight 0.5, because it may lie in a tumour or in gas.
OUTLIER_SCALE = np.float32(0.5)
BLOCK_SIZE = 64


def compute_ssd_terms(target: FloatArray, indices: FloatArray, sample_features: FloatArray) -> FloatArray:
    """Return the terms that `FeatureMetric.compute_gauss_newton_terms` describes."""
    terms = np.empty((len(indices), TERM_COUNT, len(sample_features)), np.float32)
    _fill_terms(target, np.ascontiguousarray(indices, np.float32), sample_features, terms)
    return terms


@kernel
def _fill_terms(
    target: FloatArray, indices: FloatArray, sample_features: FloatArray, terms: FloatArray
) -> None:
    cell_offsets, weights = np.empty(BLOCK_SIZE, np.uint64), np.empty(BLOCK_SIZE, np.float32)
    fractions = np.empty((3, BLOCK_SIZE), np.float32)
    atlas_values = np.empty((CHANNEL_COUNT, BLOCK_SIZE), np.float32)
    corners = np.empty((CHANNEL_COUNT, 8, BLOCK_SIZE), np.float32)
    sums = np.empty((TERM_COUNT + 1, BLOCK_SIZE), np.float32)
    row_stride = target.shape[2] * CHANNEL_COUNT
    strides = target.shape[1] * row_stride, row_stride, CHANNEL_COUNT
    step_z, step_y, step_x = [np.uint64(strides[axis] * (target.shape[axis] > 1)) for axis in range(3)]
    target_values = target.ravel()
    for start in range(0, len(sample_features), BLOCK_SIZE):
        count = min(BLOCK_SIZE, len(sample_features) - start)
        for n in range(count):
            for channel in range(CHANNEL_COUNT):
                atlas_values[channel, n] = sample_features[start + n, channel]
        for pose in range(len(indices)):
            cell_offsets[:], weights[:], sums[:] = 0, 1, 0
            for axis in range(3):
                positions, length = indices[pose, axis, start : start + count], target.shape[axis]
                locate_cells(positions, length, strides[axis], cell_offsets, fractions[axis], weights)
            for n in range(count):
                for corner in range(8):
                    offset = cell_offsets[n] + np.uint64(corner >> 2) * step_z
                    offset += np.uint64(corner >> 1 & 1) * step_y + np.uint64(corner & 1) * step_x
                    for channel in range(CHANNEL_COUNT):
                        corners[channel, corner, n] = target_values[offset + np.uint64(channel)]
            for channel in range(CHANNEL_COUNT):
                _add_channel_terms(corners[channel], fractions, atlas_values[channel], count, sums)
            for n in range(count):
                weights[n] *= OUTLIER_SCALE / (OUTLIER_SCALE + sums[TERM_COUNT, n])
            for term in range(TERM_COUNT):
                block_terms = terms[pose, term, start : start + count]
                for n in range(count):
                    block_terms[n] = weights[n] * sums[term, n]


@kernel
def _add_channel_terms(
    corners: FloatArray, fractions: FloatArray, atlas_values: FloatArray, count: int, sums: FloatArray
) -> None:
    """Add one channel's terms to the first rows of `sums`, and its squared residual to the last row."""
    flat_sums = sums.ravel()  # With a constant row length, the compiler knows that the rows do not overlap.
    for n in range(count):
        dz, dy, dx = fractions[0, n], fractions[1, n], fractions[2, n]
        a, a_x = _interpolate_with_slope(corners[0, n], corners[1, n], dx)
        b, b_x = _interpolate_with_slope(corners[2, n], corners[3, n], dx)
        c, c_x = _interpolate_with_slope(corners[4, n], corners[5, n], dx)
        d, d_x = _interpolate_with_slope(corners[6, n], corners[7, n], dx)
        lower, lower_y = _interpolate_with_slope(a, b, dy)
        upper, upper_y = _interpolate_with_slope(c, d, dy)
        # z, y and x are the components of the target's gradient.
        target_value, z = _interpolate_with_slope(lower, upper, dz)
        y = _interpolate_with_slope(lower_y, upper_y, dz)[0]
        lower_x, upper_x = _interpolate_with_slope(a_x, b_x, dy)[0], _interpolate_with_slope(c_x, d_x, dy)[0]
        x = _interpolate_with_slope(lower_x, upper_x, dz)[0]
        residual = target_value - atlas_values[n]
        hessian = z * z, z * y, z * x, y * y, y * x, x * x
        for term, product in enumerate(
            (*hessian, residual * z, residual * y, residual * x, residual * residual)
        ):
            flat_sums[np.uint64(term * BLOCK_SIZE + n)] += product


@kernel
def _interpolate_with_slope(
    low: np.float32, high: np.float32, fraction: np.float32
) -> tuple[np.float32, np.float32]:
    return low + (high - low) * fraction, high - low
