"""Conversion of indices into a flattened array to voxel indices and to world positions."""

import numpy as np

from boneatlas.core.arrays import FlatIndices, IntArray, Points
from boneatlas.core.grid import Grid


def unravel_indices(flat_indices: FlatIndices, shape: tuple[int, ...]) -> IntArray:
    """Return the voxel indices of `flat_indices` in an array of `shape`, with shape `(n, 3)`."""
    return np.column_stack(np.unravel_index(flat_indices, shape))


def compute_voxel_positions(grid: Grid, flat_indices: FlatIndices) -> Points:
    """Return the world positions of the voxels `flat_indices` of `grid`, with shape `(n, 3)`."""
    return grid.to_world(unravel_indices(flat_indices, grid.shape))
