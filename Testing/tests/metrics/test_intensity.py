import numpy as np
import pytest

from boneatlas.core.grid import Grid
from boneatlas.core.volume import Volume
from boneatlas.metrics.intensity import (
    LinearFit,
    compute_joint_histogram,
    compute_mean_absolute_error,
    fit_line,
)


def test_compute_joint_histogram_has_the_reference_on_the_first_axis():
    histogram = compute_joint_histogram(np.array([1.0, 1, 3]), np.array([4.0, 3, 3]), bin_count=2)
    assert histogram.edges.tolist() == [0, 2, 4]
    assert histogram.counts.tolist() == [[0, 2], [0, 1]]


def test_fit_line_handles_constant_values():
    varying, constant = np.array([1.0, 2, 3]), np.full(3, 5.0)
    assert fit_line(constant, varying) is None
    assert fit_line(varying, constant) == LinearFit(slope=0, intercept=5, r_squared=None)


def test_compute_mean_absolute_error_uses_the_region_inside_the_test_image():
    grid = Grid.axial((4, 2, 2), (1, 1, 1))
    reference = Volume(np.zeros(grid.shape, np.int16), grid)
    slice_values = np.array([900, 10, -30, 900], np.int16)[:, None, None]
    test = reference.with_array(reference.array + slice_values).cropped(np.s_[:3, :, :])
    slice_indices = np.indices(grid.shape)[0]
    assert compute_mean_absolute_error(reference, test, Volume(slice_indices > 0, grid)) == pytest.approx(20)
    assert compute_mean_absolute_error(reference, test, Volume(slice_indices == 3, grid)) is None
