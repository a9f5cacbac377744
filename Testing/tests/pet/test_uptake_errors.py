import numpy as np
import pytest
from scipy import stats

from boneatlas.pet.uptake_errors import UptakeErrors, compute_uptake_errors

REFERENCE, TEST = np.array([1.0, 2, 4, 5]), np.array([1.1, 1.6, 4, 5.5])


def test_compute_uptake_errors_follows_the_definitions():
    errors, expected_fit = compute_uptake_errors(REFERENCE, TEST), stats.linregress(REFERENCE, TEST)
    assert (errors.mean_error_percent, errors.mean_absolute_error_percent) == pytest.approx((0, 10))
    assert errors.error_sd_percent == pytest.approx(np.sqrt(150))
    assert (errors.error_of_mean_percent, errors.error_of_maximum_percent) == pytest.approx((5 / 3, 10))
    assert (errors.slope, errors.intercept, errors.r_squared) == pytest.approx(
        (expected_fit.slope, expected_fit.intercept, expected_fit.rvalue**2)
    )


def test_compute_uptake_errors_returns_none_for_undefined_measures():
    assert compute_uptake_errors(REFERENCE[:1], TEST[:1]).slope is None
    assert compute_uptake_errors(REFERENCE[:0], TEST[:0]) == UptakeErrors(voxels=0)
