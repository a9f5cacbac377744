"""Conversion between volumes and SimpleITK images, whose axes are in the reverse order."""

import numpy as np
import SimpleITK as sitk

from boneatlas.core.affine import create_affine_matrix
from boneatlas.core.grid import Grid
from boneatlas.core.parallel import get_thread_limit
from boneatlas.core.volume import Volume


def limit_itk_threads() -> None:
    """Apply `BONEATLAS_THREADS`, if it is set, to the ITK filters that are created from now on."""
    if limit := get_thread_limit():
        sitk.ProcessObject.SetGlobalDefaultNumberOfThreads(limit)


def get_itk_grid(image: sitk.Image | sitk.ImageFileReader) -> Grid:
    dimension = len(image.GetSize())
    axes = np.reshape(image.GetDirection(), (dimension, dimension)) * image.GetSpacing()
    return Grid(
        image.GetSize()[2::-1], create_affine_matrix(axes[:3, 2::-1], np.array(image.GetOrigin()[:3]))
    )


def convert_to_itk(volume: Volume) -> sitk.Image:
    array, grid = volume.array, volume.grid
    image = sitk.GetImageFromArray(array.view(np.uint8) if array.dtype == bool else array, isVector=False)
    image.SetSpacing(grid.spacing[::-1].tolist())
    image.SetOrigin(grid.index_to_world[:3, 3].tolist())
    image.SetDirection((grid.index_to_world[:3, :3] / grid.spacing)[:, ::-1].ravel().tolist())
    return image
