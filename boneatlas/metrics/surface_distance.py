"""Distances between the surfaces of two masks (Arabi and Zaidi, Eq. 16)."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from boneatlas.core.adjacency import find_adjacent_voxels
from boneatlas.core.arrays import FlatIndices, FloatArray, Mask, Points
from boneatlas.core.grid import Grid
from boneatlas.core.indexing import unravel_indices
from boneatlas.core.parallel import get_thread_count


@dataclass(frozen=True)
class SurfaceDistanceMeasures:
    """The distances between the centres of surface voxels. All are None if either mask has no surface.

    Attributes:
        mean_surface_distance_mm: The mean of the two directions' mean distances to the other surface. It
            is the mean absolute surface distance (MASD) of Arabi and Zaidi.
        hausdorff_mm: The Hausdorff distance: the largest distance from either surface to the other.
        hausdorff_95_mm: The larger of the two directions' 95th percentiles.
        distance_error_mm: The mean distance from the reference's surface to the result, in which a voxel
            inside the result counts as 0.
    """

    mean_surface_distance_mm: float | None = None
    hausdorff_mm: float | None = None
    hausdorff_95_mm: float | None = None
    distance_error_mm: float | None = None


def measure_surface_distances(
    predicted: Mask, reference: Mask, grid: Grid, valid_mask: Mask | None = None
) -> SurfaceDistanceMeasures:
    """Measure the distances between two masks that have the axes and the voxel size of `grid`.

    Neither the boundary of the arrays nor that of `valid_mask` is a surface.
    """
    predicted_surface, reference_surface = (
        _find_surface(mask, valid_mask) for mask in (predicted, reference)
    )
    if not len(predicted_surface) or not len(reference_surface):
        return SurfaceDistanceMeasures()
    predicted_points, reference_points = (
        grid.to_world(unravel_indices(surface, predicted.shape))
        for surface in (predicted_surface, reference_surface)
    )
    to_reference = _compute_nearest_distances(predicted_points, reference_points)
    to_predicted = _compute_nearest_distances(reference_points, predicted_points)
    return SurfaceDistanceMeasures(
        mean_surface_distance_mm=float(to_reference.mean() + to_predicted.mean()) / 2,
        hausdorff_mm=float(max(to_reference.max(), to_predicted.max())),
        hausdorff_95_mm=float(max(np.percentile(to_reference, 95), np.percentile(to_predicted, 95))),
        distance_error_mm=float(np.where(predicted.take(reference_surface), 0, to_predicted).mean()),
    )


def _find_surface(mask: Mask, valid_mask: Mask | None) -> FlatIndices:
    """Return the voxels of `mask` that share a face with a background voxel inside `valid_mask`."""
    return np.flatnonzero(find_adjacent_voxels(mask, ~mask if valid_mask is None else ~mask & valid_mask))


def _compute_nearest_distances(queries: Points, points: Points) -> FloatArray:
    tree = KDTree(points, leafsize=32, balanced_tree=False)
    return tree.query(queries, workers=get_thread_count())[0]
