"""Masks of the field of view (FOV) of a grid: the region within the outer faces of its voxels."""

import numpy as np

from boneatlas.core.grid import Grid
from boneatlas.core.resampling import resample
from boneatlas.core.volume import Volume


def create_fov_mask(grid: Grid) -> Volume:
    """Return a mask on `grid` that is true everywhere."""
    return Volume(np.ones(grid.shape, bool), grid)


def resample_fov_mask(source_grid: Grid, target_grid: Grid) -> Volume:
    """Return a mask of the voxels of `target_grid` whose centres lie in the FOV of `source_grid`."""
    return resample(create_fov_mask(source_grid), target_grid)


def restrict_to_fov(mask: Volume | None, grid: Grid) -> Volume:
    """Return the part of `mask` that lies in the FOV of `grid`, or all of `grid` if `mask` is None."""
    if mask is None:
        return create_fov_mask(grid)
    return mask.with_array(mask.array & resample_fov_mask(grid, mask.grid).array)
