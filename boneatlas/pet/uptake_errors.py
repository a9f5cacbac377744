"""The relative errors in PET uptake (SUV bias) over the voxels of one region."""

from dataclasses import dataclass

import numpy as np

from boneatlas.core.arrays import FloatArray
from boneatlas.metrics.intensity import fit_line


# The field names are the columns of `errors.csv` and keys of `run.json`.
@dataclass(frozen=True)
class UptakeErrors:
    """The errors of a test PET in one region, in percent of the reference. An undefined measure is None.

    Attributes:
        voxels: The number of PET voxels that were compared.
        mean_error_percent: The mean of the voxels' relative errors, which is the SUV bias.
        error_sd_percent: The standard deviation of the voxels' relative errors.
        mean_absolute_error_percent: The mean of the magnitudes of the voxels' relative errors.
        reference_mean: The mean uptake of the reference, in the PET's unit.
        test_mean: The mean uptake of the test PET, in the PET's unit.
        error_of_mean_percent: The relative error of the region's mean uptake (SUVmean).
        error_of_maximum_percent: The relative error of the region's maximum uptake (SUVmax).
        slope: The slope of the regression `test = slope * reference + intercept`.
        intercept: The intercept of that regression, in the PET's unit.
        r_squared: The coefficient of determination of that regression.
    """

    voxels: int
    mean_error_percent: float | None = None
    error_sd_percent: float | None = None
    mean_absolute_error_percent: float | None = None
    reference_mean: float | None = None
    test_mean: float | None = None
    error_of_mean_percent: float | None = None
    error_of_maximum_percent: float | None = None
    slope: float | None = None
    intercept: float | None = None
    r_squared: float | None = None


def compute_uptake_errors(reference: FloatArray, test: FloatArray) -> UptakeErrors:
    """Compare the uptake of a region's voxels. Both arrays have shape `(n,)`, and `reference` is positive."""
    if not len(reference):
        return UptakeErrors(voxels=0)
    reference, test = reference.astype(np.float64), test.astype(np.float64)
    errors_percent = 100 * (test / reference - 1)
    fit = fit_line(reference, test)
    return UptakeErrors(
        voxels=len(errors_percent),
        mean_error_percent=float(errors_percent.mean()),
        error_sd_percent=float(errors_percent.std()),
        mean_absolute_error_percent=float(np.abs(errors_percent).mean()),
        reference_mean=float(reference.mean()),
        test_mean=float(test.mean()),
        error_of_mean_percent=float(100 * (test.mean() / reference.mean() - 1)),
        error_of_maximum_percent=float(100 * (test.max() / reference.max() - 1)),
        slope=fit.slope if fit else None,
        intercept=fit.intercept if fit else None,
        r_squared=fit.r_squared if fit else None,
    )
