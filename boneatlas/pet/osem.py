"""Attenuated forward projection, and reconstruction by ordered-subset expectation maximization (OSEM).

An image is a stack of axial slices with the shape `(pixel_count, slice_count)`, so that one sparse product
projects every slice. A sinogram has one array of shape `(line_count, slice_count)` for each subset.
"""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from boneatlas.core.arrays import FloatArray

# The activity in air tends to zero. Lower values are set to zero, because subnormal arithmetic is slow.
MIN_ACTIVITY = 1e-20


def compute_sinogram(
    projectors: Sequence[sparse.csr_array], activity: FloatArray, mu_map: FloatArray
) -> list[FloatArray]:
    """Return the noise-free projections of `activity`, attenuated by `mu_map`, which is in 1/cm."""
    return [(projector @ activity) * np.exp(-(projector @ mu_map)) for projector in projectors]


def reconstruct_osem(
    projectors: Sequence[sparse.csr_array],
    sinogram: Sequence[FloatArray],
    mu_map: FloatArray,
    iteration_count: int,
) -> FloatArray:
    """Return the activity that OSEM reconstructs from `sinogram`, corrected for attenuation by `mu_map`."""
    sensitivities = [projector.T @ np.exp(-(projector @ mu_map)) for projector in projectors]
    estimate = np.ones_like(mu_map)
    for _ in range(iteration_count):
        for projector, counts, sensitivity in zip(projectors, sinogram, sensitivities, strict=True):
            # The attenuation cancels from the back-projected ratio, and remains only in the sensitivity.
            back_projection = projector.T @ _divide_or_zero(counts, projector @ estimate)
            estimate *= _divide_or_zero(back_projection, sensitivity)
            estimate[estimate < MIN_ACTIVITY] = 0
    return estimate


def _divide_or_zero(numerator: FloatArray, denominator: FloatArray) -> FloatArray:
    return np.divide(numerator, denominator, out=np.zeros_like(numerator), where=denominator > 0)
