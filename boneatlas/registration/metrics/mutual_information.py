"""Mutual information (MI) between the tissue classes of an atlas's samples and an image of any contrast.

MI is the mean over all samples of the pointwise mutual information (PMI),
`log(p(tissue, intensity) / (p(tissue) p(intensity)))`. It is evaluated in three steps:

1. `accumulate_histogram` counts the samples in a joint histogram.
2. `ParzenEstimator.compute_pmi_table` smooths the histogram and tabulates the PMI.
3. `sum_pmi_and_derivatives` looks up each sample in that table, which it treats as constant.

In both kernels, `to_index` maps the samples' `points` to indices of the image `intensity_bins`, whose voxels
are continuous indices along the histogram's intensity axis. A voxel that is NaN is outside the field of view.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import block_diag

from boneatlas.core.arrays import Affine, FloatArray, IntArray, Points, Voxels
from boneatlas.core.interpolation import (
    apply_affine,
    find_neighbours,
    interpolate_trilinear,
    interpolate_with_gradient,
    is_inside,
)
from boneatlas.core.parallel import kernel

type JointHistogram = FloatArray
"""Sample counts, with shape `(..., tissue classes, intensity bins)`."""

type PmiTable = FloatArray
"""For each bin of a `JointHistogram`: the PMI, its derivative along the intensity axis, and the Fisher
information of the tissue class. The shape is `(..., tissue classes, intensity bins, 3)`."""

PMI, PMI_DERIVATIVE, FISHER_INFORMATION = range(3)
_RIGID_PARAMETER_COUNT = 6


@dataclass(frozen=True)
class ParzenConfig:
    """The parameters of `ParzenEstimator`.

    Attributes:
        tissue_sigma_bins: The standard deviation of the Parzen window along the tissue axis.
        intensity_sigma_bins: The standard deviation of the Parzen window along the intensity axis.
        outlier_fraction: The fraction of samples whose intensity is unrelated to their tissue. It bounds the
            cost of a tumour or an artefact.
        pseudo_count: The number of samples of the overall intensity distribution added to each tissue class.
    """

    tissue_sigma_bins: float = 0.5
    intensity_sigma_bins: float = 1.0
    outlier_fraction: float = 0.05
    pseudo_count: float = 5.0


class ParzenEstimator:
    """Estimates the joint distribution of tissue and intensity from a histogram, with Gaussian windows.

    Args:
        class_group_sizes: The number of tissue classes in each group of consecutive classes. The window
            smooths only within a group, so an ordered scale is one group and an unrelated class is its own.
        intensity_bin_count: The length of the histogram's intensity axis.
        config: The widths of the windows, and the regularization.
    """

    def __init__(
        self, class_group_sizes: Sequence[int], intensity_bin_count: int, config: ParzenConfig
    ) -> None:
        self._config = config
        windows = [_create_parzen_window(size, config.tissue_sigma_bins) for size in class_group_sizes]
        self._tissue_window = block_diag(*windows)
        self._intensity_window = _create_parzen_window(intensity_bin_count, config.intensity_sigma_bins)

    def compute_pmi_table(self, histogram: JointHistogram) -> PmiTable:
        """Return the table of `histogram`, or one table for each of a stack of histograms."""
        pseudo_count, outlier_fraction = self._config.pseudo_count, self._config.outlier_fraction
        joint = self._tissue_window @ histogram @ self._intensity_window.T
        marginal = joint.sum(axis=-2, keepdims=True) + pseudo_count / joint.shape[-1]
        marginal /= marginal.sum(axis=-1, keepdims=True)
        conditional = (joint + pseudo_count * marginal) / (joint.sum(axis=-1, keepdims=True) + pseudo_count)
        pmi = np.log((1 - outlier_fraction) * conditional / marginal + outlier_fraction)
        derivative = np.gradient(pmi, axis=-1)
        fisher_information = (conditional * derivative**2).sum(axis=-1, keepdims=True)
        return np.stack([pmi, derivative, np.broadcast_to(fisher_information, pmi.shape)], axis=-1)


def _create_parzen_window(bin_count: int, sigma_bins: float) -> FloatArray:
    """Return the matrix that smooths one axis of a histogram with a Gaussian and preserves its total."""
    offsets = np.subtract.outer(np.arange(bin_count), np.arange(bin_count))
    weights = np.exp(-0.5 * (offsets / sigma_bins) ** 2)
    return weights / weights.sum(axis=0)


@kernel
def accumulate_histogram(
    points: Points,
    tissue_classes: IntArray,
    to_index: Affine,
    intensity_bins: Voxels,
    histogram: JointHistogram,
) -> None:
    """Add each sample in the field of view to `histogram`, divided linearly between two intensity bins."""
    for n in range(len(points)):
        z, y, x = apply_affine(to_index, points[n, 0], points[n, 1], points[n, 2])
        if is_inside(intensity_bins.shape, z, y, x):
            intensity = np.float64(interpolate_trilinear(intensity_bins, z, y, x))
            if np.isnan(intensity):
                continue
            low, high, fraction = find_neighbours(intensity, histogram.shape[1])
            histogram[tissue_classes[n], low] += 1 - fraction
            histogram[tissue_classes[n], high] += fraction


@kernel
def sum_pmi_and_derivatives(
    points: Points,
    tissue_classes: IntArray,
    to_index: Affine,
    intensity_bins: Voxels,
    table: PmiTable,
    gradient: FloatArray,
    hessian: FloatArray,
) -> tuple[float, float]:
    """Return the sum of the PMI and the number of samples in the field of view.

    The entries of `gradient` and `hessian` for the six rigid parameters are set too: a rotation vector and
    a translation in the atlas's space. `hessian` is the Fisher approximation for the negated sum.
    """
    jacobian = np.empty((_RIGID_PARAMETER_COUNT, len(points)))
    pmi_derivatives, fisher_weights = np.empty(len(points)), np.empty(len(points))
    total, count = 0.0, 0
    for n in range(len(points)):
        px, py, pz = points[n, 0], points[n, 1], points[n, 2]
        z, y, x = apply_affine(to_index, px, py, pz)
        if not is_inside(intensity_bins.shape, z, y, x):
            continue
        intensity, dz, dy, dx = interpolate_with_gradient(intensity_bins, z, y, x)
        if np.isnan(intensity):
            continue
        low, high, fraction = find_neighbours(np.float64(intensity), table.shape[1])
        tissue = tissue_classes[n]
        total += table[tissue, low, PMI] * (1 - fraction) + table[tissue, high, PMI] * fraction
        pmi_derivatives[count] = (
            table[tissue, low, PMI_DERIVATIVE] * (1 - fraction)
            + table[tissue, high, PMI_DERIVATIVE] * fraction
        )
        fisher_weights[count] = table[tissue, low, FISHER_INFORMATION]
        # The intensity gradient in atlas space. Its cross product with the point is the rotational part.
        gx = dz * to_index[0, 0] + dy * to_index[1, 0] + dx * to_index[2, 0]
        gy = dz * to_index[0, 1] + dy * to_index[1, 1] + dx * to_index[2, 1]
        gz = dz * to_index[0, 2] + dy * to_index[1, 2] + dx * to_index[2, 2]
        jacobian[0, count] = py * gz - pz * gy
        jacobian[1, count] = pz * gx - px * gz
        jacobian[2, count] = px * gy - py * gx
        jacobian[3, count], jacobian[4, count], jacobian[5, count] = gx, gy, gz
        count += 1
    for row in range(_RIGID_PARAMETER_COUNT):
        first, derivative = jacobian[row], 0.0
        for n in range(count):
            derivative += first[n] * pmi_derivatives[n]
        gradient[row] = derivative
        for column in range(row + 1):
            second, product = jacobian[column], 0.0
            for n in range(count):
                product += first[n] * second[n] * fisher_weights[n]
            hessian[row, column] = hessian[column, row] = product
    return total, float(count)
