import numpy as np
import pytest

from boneatlas.articulated.propagation.mr_intensity import (
    MrIntensityConfig,
    compute_intensity_bins,
    correct_bias_field,
)
from boneatlas.core.grid import Grid
from boneatlas.core.volume import Volume


def test_correct_bias_field_removes_shading_gain_and_offset():
    grid = Grid.axial((12, 100, 20), (4, 3, 3))
    stripes = np.broadcast_to(np.resize([1.0, 1, 2, 2], 20), grid.shape).copy()
    stripes[:2] = 0
    shaded = 50 + 700 * stripes * np.exp(np.linspace(0, -1.6, 100))[:, None]
    corrected = correct_bias_field(Volume(shaded.astype(np.float32), grid), 25).array
    assert corrected[6, 20, 10] == pytest.approx(corrected[6, 80, 10], rel=0.1)
    assert corrected[6, 50, 10] == pytest.approx(2 * corrected[6, 50, 9], rel=0.05)
    assert corrected[6, 50, 9:11].mean() == pytest.approx(1, rel=0.1)


def test_compute_intensity_bins_excludes_padding_without_darkening_its_edge():
    array = np.ones((20, 8, 8), np.float32)
    array[:8] = 0
    mr = Volume(array, Grid.axial(array.shape, (2, 2, 2)))
    bins = compute_intensity_bins(mr, array == 0, 2.5, MrIntensityConfig()).array
    assert np.isnan(bins[:8]).all()
    assert bins[8:] == pytest.approx(bins[-1, 0, 0], rel=1e-4)
