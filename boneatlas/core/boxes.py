"""Bounding boxes and grids around voxels or points, which restrict a computation to where it is needed."""

import numpy as np
from scipy import ndimage

from boneatlas.core.affine import create_affine_matrix
from boneatlas.core.arrays import FloatArray, IntArray, Mask, Points, Voxels
from boneatlas.core.grid import Box, Grid


def find_bounding_box(mask: Voxels, margin_voxels: int | np.ndarray = 0) -> Box | None:
    """Return the smallest box around the non-zero voxels plus `margin_voxels`, or None if there are none."""
    plane = np.asarray(mask.any(axis=0))
    if not plane.any():
        return None
    occupied = [np.flatnonzero(line) for line in (mask.any(axis=(1, 2)), plane.any(1), plane.any(0))]
    margins = np.broadcast_to(np.ceil(margin_voxels).astype(int), 3)
    return tuple(
        slice(max(int(indices[0] - margin), 0), min(int(indices[-1] + 1 + margin), length))
        for indices, margin, length in zip(occupied, margins, mask.shape, strict=True)
    )


def find_component_boxes(mask: Mask, margin_voxels: int | IntArray) -> list[Box]:
    """Return boxes that contain every true voxel with at least `margin_voxels` around it.

    Voxels that are about one margin apart or less share a box.
    """
    margin = np.broadcast_to(margin_voxels, 3)
    coarse = np.zeros(np.array(mask.shape) // margin + 1, bool)
    voxels = np.unravel_index(np.flatnonzero(mask), mask.shape)
    coarse[tuple(index // size for index, size in zip(voxels, margin, strict=True))] = True
    return [
        tuple(
            slice(max((part.start - 1) * size, 0), min((part.stop + 1) * size, length))
            for part, size, length in zip(cells, margin.tolist(), mask.shape, strict=True)
        )
        for cells in ndimage.find_objects(ndimage.label(coarse, np.ones((3, 3, 3)))[0])
    ]


def compute_bounds(coordinates: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the lower and the upper corner of the bounding box of `coordinates`, of shape `(n, 3)`."""
    # Reducing each column separately is several times as fast as `min(axis=0)`.
    lower, upper = np.array([(column.min(), column.max()) for column in coordinates.T]).T
    return lower, upper


def find_enclosing_box(points: Points, grid: Grid, margin_voxels: int = 0) -> Box:
    """Return the box of the voxels on both sides of all `points`, plus `margin_voxels`.

    The box is clipped to `grid`, and is never empty.
    """
    lower, upper = compute_bounds(grid.to_index(points))
    starts = np.clip(np.floor(lower) - margin_voxels, 0, np.array(grid.shape) - 1).astype(int)
    stops = np.clip(np.ceil(upper) + 1 + margin_voxels, starts + 1, grid.shape).astype(int)
    return tuple(map(slice, starts.tolist(), stops.tolist()))


def fit_grid_to_points(grid: Grid, points: Points) -> Grid:
    """Crop or extend `grid` by whole voxels, to the smallest grid that contains `points`."""
    lower, upper = compute_bounds(np.rint(grid.to_index(points)))
    return Grid(tuple(upper - lower + 1), grid.index_to_world @ create_affine_matrix(np.eye(3), lower))


def create_bounding_grid(
    points: Points,
    min_spacing_mm: float,
    max_voxel_count: int,
    *,
    margin_mm: float = 0,
    centred: bool = False,
) -> Grid:
    """Return an isotropic axial grid whose voxel centres enclose `points`.

    Args:
        points: The positions to enclose, with shape `(n, 3)`.
        min_spacing_mm: The spacing, unless the grid would then be too large.
        max_voxel_count: The approximate upper limit of the number of voxels.
        margin_mm: The distance by which the bounding box of `points` is enlarged on each side.
        centred: Whether the grid is centred on that box, and exceeds it by at least half a voxel on each
            side, as a control grid must. Otherwise the first voxel is at the lower corner of the box.
    """
    lower, upper = compute_bounds(points)
    extent_mm = upper - lower + 2 * margin_mm
    spacing_mm = max(min_spacing_mm, float(np.cbrt(extent_mm.prod() / max_voxel_count)))
    counts = np.ceil(extent_mm / spacing_mm).astype(int) + (2 if centred else 1)
    origin = (lower + upper - (counts - 1) * spacing_mm) / 2 if centred else lower - margin_mm
    return Grid.axial(tuple(counts[::-1]), (spacing_mm,) * 3, origin)
