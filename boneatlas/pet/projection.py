"""The system matrix of a two-dimensional parallel-beam PET scanner, by Joseph's method."""

import numpy as np
from scipy import sparse

from boneatlas.core.grid import Grid

MM_PER_CM = 10


def create_subset_projectors(grid: Grid, view_count: int, subset_count: int) -> list[sparse.csr_array]:
    """Return, for each subset of the views, the matrix from one axial slice of `grid` to its line integrals.

    Each matrix has the shape `(line_count, pixel_count)`, and its entries are lengths in cm.
    """
    angles = np.pi * np.arange(view_count) / view_count
    # The bit-reversal order (0, 4, 2, 6, 1, ...) keeps the angles of consecutive subsets far apart.
    subset_order = sorted(range(subset_count), key=lambda subset: f"{subset:08b}"[::-1])
    return [
        sparse.vstack(
            [_create_view_projector(grid, angle) for angle in angles[subset::subset_count]], format="csr"
        )
        for subset in subset_order
    ]


def _create_view_projector(grid: Grid, angle: float) -> sparse.csr_array:
    """Step each line along the axis that is most parallel to it, and interpolate linearly along the other."""
    shape, spacing = np.array(grid.shape[1:]), grid.spacing[1:]
    normal = np.array([np.sin(angle), np.cos(angle)])
    interpolation_axis = int(np.argmax(np.abs(normal) * spacing))
    step_axis = 1 - interpolation_axis
    radius_bins = int(np.ceil(np.abs(normal) @ (shape * spacing) / 2 / spacing.min()))
    bin_offsets_mm = np.arange(-radius_bins, radius_bins + 1) * spacing.min()
    steps_mm = (np.arange(shape[step_axis]) - (shape[step_axis] - 1) / 2) * spacing[step_axis]
    crossings_mm = (bin_offsets_mm[:, None] - steps_mm * normal[step_axis]) / normal[interpolation_axis]
    crossings = (crossings_mm / spacing[interpolation_axis] + (shape[interpolation_axis] - 1) / 2)[..., None]
    neighbours = np.floor(crossings) + np.arange(2)
    weights = 1 - np.abs(crossings - neighbours)
    lengths_cm = weights * spacing[step_axis] / abs(normal[interpolation_axis]) / MM_PER_CM
    in_fov = (neighbours >= 0) & (neighbours < shape[interpolation_axis])
    line_indices, step_indices, _ = np.nonzero(in_fov)
    strides = (shape[1], 1)
    pixel_indices = step_indices * strides[step_axis] + neighbours[in_fov] * strides[interpolation_axis]
    coordinates = (line_indices.astype(np.int32), pixel_indices.astype(np.int32))
    return sparse.csr_array(
        (lengths_cm[in_fov].astype(np.float32), coordinates), shape=(len(bin_offsets_mm), shape.prod())
    )
