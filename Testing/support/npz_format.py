"""A minimal image format for the tests of the registry: a NumPy archive with an array and its matrix."""

import numpy as np

from boneatlas.core.grid import Grid
from boneatlas.io.stored_image import StoredImage


def open_npz(path):
    with np.load(path) as archive:
        array = archive["array"]
        grid = Grid(array.shape, archive["index_to_world"])
    return StoredImage(grid, volume_count=1, bytes_per_voxel=array.itemsize, load=lambda: array[np.newaxis])


def write_npz(volume, path, fields):
    with path.open("wb") as file:
        np.savez(file, array=volume.array, index_to_world=volume.grid.index_to_world)
