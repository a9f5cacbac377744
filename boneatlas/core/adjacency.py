"""The boundary between two masks."""

import numpy as np

from boneatlas.core.arrays import Mask, Voxels


def find_adjacent_voxels(foreground: Voxels, neighbours: Mask) -> Mask:
    """Return the nonzero voxels of `foreground` that share a face with a voxel of `neighbours`."""
    is_adjacent = np.zeros(neighbours.shape, bool)
    for axis in range(3):
        source, destination = np.moveaxis(neighbours, axis, 0), np.moveaxis(is_adjacent, axis, 0)
        destination[1:] |= source[:-1]
        destination[:-1] |= source[1:]
    return np.logical_and(is_adjacent, foreground, out=is_adjacent)
