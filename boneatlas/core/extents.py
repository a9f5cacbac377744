"""Extending a grid so that it contains other grids or their labels."""

from itertools import product

import numpy as np

from boneatlas.core.affine import create_affine_matrix, transform_points
from boneatlas.core.arrays import IntArray, Voxels
from boneatlas.core.boxes import find_bounding_box
from boneatlas.core.grid import SAME_GRID_TOLERANCE, Grid
from boneatlas.core.volume import LabelMap

# Only an image in Hounsfield units has values below this.
MAX_AIR_HU = -500

type IndexBounds = IntArray
"""The first and the last index along each array axis, with shape `(2, 3)`. They may lie outside the grid."""


def is_cropped_to_labels(labels: LabelMap) -> bool:
    """Return whether the labels touch all six faces of the grid, as when Slicer saves segments cropped.

    The grid of such a label map is not a field of view: everything outside it is background.
    """
    return find_bounding_box(labels.array) == tuple(slice(0, length) for length in labels.grid.shape)


def find_grid_bounds(source_grid: Grid, grid: Grid) -> IndexBounds:
    """Return the bounds, in the indices of `grid`, of the voxels of `source_grid`."""
    corner_indices = np.array(list(product(*((0, length - 1) for length in source_grid.shape))))
    return _find_voxel_bounds(corner_indices, source_grid, grid)


def find_label_bounds(labels: LabelMap, grid: Grid) -> IndexBounds:
    """Return the bounds, in the indices of `grid`, of the non-zero voxels. There must be at least one."""
    plane_indices, row_indices = np.nonzero(labels.array.any(axis=2))
    # The extremes of an affine function lie among the first and the last labelled voxel of each row.
    rows = labels.array[plane_indices, row_indices] != 0
    row_ends = (rows.argmax(axis=1), rows.shape[1] - 1 - rows[:, ::-1].argmax(axis=1))
    indices = np.concatenate([np.column_stack([plane_indices, row_indices, ends]) for ends in row_ends])
    return _find_voxel_bounds(indices, labels.grid, grid)


def extend_grid(grid: Grid, *bounds: IndexBounds) -> Grid:
    """Return `grid` with as many more voxels on each side as it needs to contain all `bounds`."""
    indices = np.vstack([(0, 0, 0), np.array(grid.shape) - 1, *bounds])
    first, last = indices.min(axis=0), indices.max(axis=0)
    return Grid(tuple(last - first + 1), grid.index_to_world @ create_affine_matrix(np.eye(3), first))


def get_padding_value(array: Voxels) -> float:
    """Return the value that extends `array`: its air if it is in Hounsfield units, and otherwise 0."""
    minimum = float(array.min())
    return minimum if minimum < MAX_AIR_HU else 0


def _find_voxel_bounds(source_indices: IntArray, source_grid: Grid, grid: Grid) -> IndexBounds:
    """Return the bounds of the voxel centres of `grid` that can lie in the voxels at `source_indices`."""
    to_index = grid.world_to_index @ source_grid.index_to_world
    centres = transform_points(to_index, source_indices)
    half_size = np.abs(to_index[:3, :3]).sum(axis=1) / 2 - SAME_GRID_TOLERANCE
    first, last = np.ceil(centres.min(axis=0) - half_size), np.floor(centres.max(axis=0) + half_size)
    return np.array([first, last], dtype=int)
