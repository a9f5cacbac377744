import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from boneatlas.core.grid import Grid
from boneatlas.core.volume import Volume
from boneatlas.pet.projection import create_subset_projectors
from boneatlas.pet.simulation import PetSimulationConfig, simulate_pet
from support.attenuation import PET_BODY, PET_GRID, PET_X, PET_Y

UNIFORM_PET = Volume(1.0 * PET_BODY, PET_GRID)
WATER_MU_MAP = Volume(0.096 * PET_BODY, PET_GRID)
RADIUS_MM = np.hypot(PET_X, PET_Y)


@given(st.floats(2, 4), st.floats(2, 4))
def test_create_subset_projectors_integrates_a_gaussian_in_every_view(row_mm, column_mm):
    grid = Grid.axial((1, round(120 / row_mm), round(130 / column_mm)), (1, row_mm, column_mm))
    gaussian = np.exp(-np.sum((grid.points() - grid.centre) ** 2, axis=-1) / (2 * 15**2)).ravel()
    projectors = create_subset_projectors(grid, view_count=128, subset_count=8)
    integrals = np.concatenate([projector @ gaussian for projector in projectors])
    interior = integrals[1:-1]
    peaks = interior[(interior > integrals[:-2]) & (interior > integrals[2:]) & (interior > 1)]
    assert peaks == pytest.approx(np.full(128, 1.5 * np.sqrt(2 * np.pi)), rel=0.015)
    assert integrals.sum() * min(row_mm, column_mm) / 128 == pytest.approx(2 * np.pi * 15**2 / 10, rel=0.005)


def test_simulate_pet_recovers_the_activity_and_the_analytic_bias():
    mu_maps = [WATER_MU_MAP, Volume(0.097 * PET_BODY, PET_GRID)]
    reference, test = (volume.array for volume in simulate_pet(UNIFORM_PET, mu_maps))
    assert reference[RADIUS_MM < 50] == pytest.approx(1, abs=0.03)
    # In a uniform disc, the error at the centre is 4 / pi times the error of the integral along a diameter.
    centre = RADIUS_MM < 12
    assert (test[centre] / reference[centre]).mean() - 1 == pytest.approx(4 / np.pi * 0.001 * 14, rel=0.06)


def test_simulate_pet_converges_with_the_configured_iteration_count():
    errors = []
    for iteration_count in (1, 4):
        config = PetSimulationConfig(subset_count=1, iteration_count=iteration_count)
        [image] = simulate_pet(UNIFORM_PET, [WATER_MU_MAP], config=config)
        errors.append(np.abs(image.array - UNIFORM_PET.array).mean())
    assert errors[1] < errors[0]
