"""Cylindrical phantoms for the tests of tissue classification and of PET simulation."""

import numpy as np

from boneatlas.core.grid import Grid
from boneatlas.core.volume import Volume

THIGH_GRID = Grid.axial((20, 110, 110), (3, 1.5, 1.5))
THIGH_POINTS = THIGH_GRID.points() - THIGH_GRID.centre
THIGH_BODY = np.hypot(THIGH_POINTS[..., 0], THIGH_POINTS[..., 1]) < 60
FEMUR_AXIS_DISTANCE_MM = np.hypot(THIGH_POINTS[..., 0] - 10, THIGH_POINTS[..., 1])
FEMUR_CORTEX = (FEMUR_AXIS_DISTANCE_MM < 16) & (FEMUR_AXIS_DISTANCE_MM > 7)

PET_GRID = Grid.axial((4, 40, 44), (3, 4, 4))
PET_X, PET_Y, _ = np.moveaxis(PET_GRID.points() - PET_GRID.centre, -1, 0)
PET_BODY = np.hypot(PET_X, PET_Y) < 70


def create_noisy_mr(signal, grid=THIGH_GRID, noise_sigma=10):
    """Return the magnitude image of `signal`, with Rician noise."""
    real, imaginary = np.random.default_rng(0).normal(0, noise_sigma, (2, *grid.shape))
    return Volume(np.hypot(signal + real, imaginary), grid)


def create_thigh_mr(noise_sigma=10):
    """Return the MR of a thigh whose cortical bone is as dark as air."""
    return create_noisy_mr(400.0 * (THIGH_BODY & ~FEMUR_CORTEX), noise_sigma=noise_sigma)
