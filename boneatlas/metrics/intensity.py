"""Measures of the difference between the intensities of a test image and those of a reference."""

from dataclasses import dataclass

import numpy as np

from boneatlas.core.arrays import FloatArray, IntArray
from boneatlas.core.resampling import resample
from boneatlas.core.volume import Volume


@dataclass(frozen=True)
class JointHistogram:
    """A two-dimensional histogram of paired values.

    Attributes:
        edges: The bin edges of both axes, with shape `(bin_count + 1,)`.
        counts: `counts[i, j]` voxels have their reference value in bin i and their test value in bin j.
    """

    edges: FloatArray
    counts: IntArray


@dataclass(frozen=True)
class LinearFit:
    """The least-squares line `test = slope * reference + intercept`. A constant test has no `r_squared`."""

    slope: float
    intercept: float
    r_squared: float | None


def compute_joint_histogram(reference: FloatArray, test: FloatArray, bin_count: int = 64) -> JointHistogram:
    """Count the pairs of non-negative values in `bin_count` equal bins from 0 to the highest value."""
    maximum = float(max(reference.max(initial=0), test.max(initial=0))) or 1
    edges = np.linspace(0, maximum, bin_count + 1)
    return JointHistogram(edges, np.histogram2d(reference, test, (edges, edges))[0].astype(int))


def fit_line(reference: FloatArray, test: FloatArray) -> LinearFit | None:
    """Return the linear regression of `test` on `reference`, or None if `reference` is constant."""
    if not np.ptp(reference):
        return None
    # `scipy.stats.linregress` gives the same line, but importing it would slow the start of every job.
    reference, test = np.asarray(reference, np.float64), np.asarray(test, np.float64)
    (reference_variance, covariance), (_, test_variance) = np.cov(reference, test, bias=True)
    slope = float(covariance / reference_variance)
    return LinearFit(
        slope=slope,
        intercept=float(test.mean() - slope * reference.mean()),
        r_squared=float(slope * covariance / test_variance) if test_variance else None,
    )


def compute_mean_absolute_error(reference: Volume, test: Volume, region: Volume) -> float | None:
    """Return the mean absolute error (MAE) of `test` in the mask `region`, in the images' unit, such as HU.

    The mean is over the voxels of `reference` inside the field of view of `test`. It is None without any.
    """
    test_values = resample(test.with_array(test.array.astype(np.float32)), reference.grid, fill=np.nan).array
    valid_mask = resample(region, reference.grid).array & ~np.isnan(test_values)
    if not valid_mask.any():
        return None
    return float(np.abs(test_values[valid_mask] - reference.array[valid_mask]).mean())
