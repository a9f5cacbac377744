"""Resampling of volumes from one grid to another, and at arbitrary points."""

from dataclasses import replace

import numpy as np

from boneatlas.core.affine import create_affine_matrix
from boneatlas.core.arrays import Affine, Points, Voxels
from boneatlas.core.blurring import blur_to_sigma
from boneatlas.core.grid import Grid
from boneatlas.core.interpolation import (
    apply_affine,
    interpolate_nearest,
    interpolate_row,
    interpolate_values,
    is_inside,
)
from boneatlas.core.parallel import kernel, run_in_slabs
from boneatlas.core.volume import LabelMap, Volume

# The blur that a volume needs, in its own voxels, to be nearly free of aliasing.
ANTIALIASING_SIGMA_VOXELS = 0.45


def resample[AnyVolume: Volume](
    volume: AnyVolume, grid: Grid, *, fill: float | None = 0, nearest: bool = False
) -> AnyVolume:
    """Resample a volume onto another grid.

    Label maps and masks take the nearest voxel. Images are interpolated linearly, to float32.
    If the grids differ only in axis order and flips, the voxels and their type are unchanged.
    To apply an affine transform as well, resample to `grid.moved(transform)`.

    Args:
        volume: The image, mask or label map.
        grid: The grid of the result.
        fill: The value outside the outer faces of the volume's voxels. None replicates the edge values.
        nearest: Whether an image also takes the nearest voxel, and keeps its type.

    Returns:
        A volume of the same class on `grid`.
    """
    reordered = _permute_axes(volume, grid)
    if reordered is not None:
        return replace(volume, array=reordered, grid=grid)
    to_source = volume.grid.world_to_index @ grid.index_to_world
    if nearest or isinstance(volume, LabelMap) or volume.array.dtype == bool:
        loop, source = _resample_slab_nearest, np.ascontiguousarray(volume.array)
    else:
        loop, source = _resample_slab_linear, np.ascontiguousarray(volume.array, dtype=np.float32)
    result = np.full(grid.shape, fill or 0, dtype=source.dtype)
    run_in_slabs(loop, grid.shape[0], result.size, source, to_source, fill is None, result)
    return replace(volume, array=result, grid=grid)


def reorient_to_canonical[AnyVolume: Volume](volume: AnyVolume) -> AnyVolume:
    """Return the same voxels in axial order, so that no result depends on a file's axis order."""
    return resample(volume, volume.grid.upright())


def resample_antialiased(volume: Volume, grid: Grid, *, fill: float | None = 0) -> Volume:
    """Resample linearly after an anti-aliasing blur. `grid` must have the same axis order as `volume`."""
    blurred = blur_to_sigma(volume, ANTIALIASING_SIGMA_VOXELS * grid.spacing, ANTIALIASING_SIGMA_VOXELS)
    return resample(blurred, grid, fill=fill)


def sample_volume(volume: Volume, points: Points, *, nearest: bool = False) -> np.ndarray:
    """Return the values of `volume` at `points`, of shape `(n, 3)`. Edge values are replicated outside it.

    The values are trilinear and float32, or with `nearest` those of the nearest voxel, in its own type.
    """
    indices = volume.grid.to_index(points)
    if not nearest:
        return interpolate_values(volume.array, indices)
    voxel_indices = np.clip(np.floor(indices + 0.5), 0, np.array(volume.grid.shape) - 1).astype(int)
    return volume.array[tuple(voxel_indices.T)]


def _permute_axes(volume: Volume, grid: Grid) -> Voxels | None:
    """Return the voxels on `grid` if it differs only by axis order and flips, and otherwise None."""
    permutation = np.rint((volume.grid.world_to_index @ grid.index_to_world)[:3, :3])
    if not np.array_equal(permutation @ permutation.T, np.eye(3)):
        return None
    order = np.abs(permutation).argmax(axis=0)
    start = np.where(permutation.sum(axis=1) < 0, np.array(volume.grid.shape) - 1, 0)
    array = np.flip(volume.array, tuple(np.flatnonzero(start))).transpose(order)
    if not grid.matches(
        Grid(array.shape, volume.grid.index_to_world @ create_affine_matrix(permutation, start))
    ):
        return None
    return np.ascontiguousarray(array)


@kernel
def _resample_slab_linear(
    start: int, stop: int, source: Voxels, to_source: Affine, extend: bool, output: Voxels
) -> None:
    positions = np.empty((3, output.shape[2]))
    for k in range(start, stop):
        for j in range(output.shape[1]):
            for axis, first in enumerate(apply_affine(to_source, k, j, 0)):
                axis_positions, step = positions[axis], to_source[axis, 2]
                for i in range(len(axis_positions)):
                    axis_positions[i] = first + step * i
            interpolate_row(source, positions, extend, output[k, j])


@kernel
def _resample_slab_nearest(
    start: int, stop: int, source: Voxels, to_source: Affine, extend: bool, output: Voxels
) -> None:
    for k in range(start, stop):
        for j in range(output.shape[1]):
            for i in range(output.shape[2]):
                z, y, x = apply_affine(to_source, k, j, i)
                if extend or is_inside(source.shape, z, y, x):
                    output[k, j, i] = interpolate_nearest(source, z, y, x)
