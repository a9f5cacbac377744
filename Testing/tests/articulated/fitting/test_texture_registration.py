"""The metric and the shape deformation on a random texture, where the true transform is known."""

import numpy as np
import pytest

from boneatlas.articulated.fitting.ncc_metric import NccMetric, sample_template
from boneatlas.articulated.fitting.shape_deformation import fit_shape_deformation
from boneatlas.core.filters import apply_gaussian
from boneatlas.core.grid import Grid
from boneatlas.core.poses import create_translation, exp_twist
from boneatlas.core.volume import Volume


@pytest.fixture
def texture():
    values = apply_gaussian(np.random.default_rng(3).normal(size=(32, 32, 32)), 2.5)
    return Volume(values / values.std(), Grid.axial(values.shape, (1.5, 1.5, 1.5), (-24, -24, -24)))


def test_ncc_metric_gauss_newton_step_recovers_error_at_any_gain(texture):
    template = sample_template(texture, np.pad(np.ones((20, 20, 20)), 6), 3000)
    metric = NccMetric([template], texture.with_array(3 * texture.array + 1))
    error = np.array([0.02, -0.01, 0.02, 0.5, -0.4, 0.3, 0.01])
    outside_fov = create_translation([200, 0, 0])
    result = metric.evaluate([0, 0, 0], np.array([np.eye(4), exp_twist(error), outside_fov]))
    assert result.similarity[0] == pytest.approx(1, abs=1e-4)
    assert np.linalg.solve(result.hessian[1], result.gradient[1]) == pytest.approx(error, rel=0.3)
    assert (result.energy[2], result.coverage[2]) == (0, 0)


def test_fit_shape_deformation_recovers_translation_on_finer_grid(texture):
    shifted = texture.with_array(np.roll(texture.array, -2, axis=1))
    deformation = fit_shape_deformation(shifted, texture.array, np.pad(np.ones((24, 24, 24)), 4))
    fine_grid = texture.grid.with_spacing(0.75)
    y_positions = fine_grid.points()[..., 1]
    displacements = deformation.warp(Volume(y_positions, fine_grid)) - y_positions
    assert displacements[20:44, 20:44, 20:44].mean() == pytest.approx(3, abs=0.3)
