"""Checks that the labels, the mask and the images of one subject lie in the same region of space."""

import numpy as np

from boneatlas.common.errors import InputError
from boneatlas.core.arrays import Points
from boneatlas.core.boxes import compute_bounds
from boneatlas.core.grid import Grid
from boneatlas.core.indexing import compute_voxel_positions
from boneatlas.core.resampling import sample_volume
from boneatlas.core.volume import LabelMap, Volume

# Labels drawn on a whole-body CT may extend far beyond an MR of one region, so this threshold is low.
MIN_FRACTION_INSIDE = 0.01
MAX_SAMPLE_COUNT = 20_000


def check_labels_inside(labels: LabelMap, grid: Grid, labels_name: object, image_name: object) -> None:
    """Reject `labels` if nearly all of their bone lies outside `grid`. The names appear in the message."""
    if grid.contains(_sample_labelled_points(labels)).mean() < MIN_FRACTION_INSIDE:
        raise InputError(
            f"The bones in {labels_name} lie outside {image_name}. "
            "Check that both are of one subject, and align them."
        )


def check_mask_includes_bone(mask: Volume, labels: LabelMap, mask_name: object) -> None:
    """Reject `mask` if it is false in all the bone of `labels`, as an inverted mask is."""
    points = _sample_labelled_points(labels)
    if not sample_volume(mask, points[mask.grid.contains(points)], nearest=True).any():
        raise InputError(f"{mask_name} excludes all the bone. Mark the valid region with 1, not with 0.")


def do_grids_overlap(first: Grid, second: Grid) -> bool:
    """Return whether neither grid lies entirely beyond one face of the other."""
    for grid, other in ((first, second), (second, first)):
        lower, upper = compute_bounds(grid.to_index(other.corners))
        if ((upper < -0.5) | (lower > np.subtract(grid.shape, 0.5))).any():
            return False
    return True


def _sample_labelled_points(labels: LabelMap) -> Points:
    flat_indices = np.flatnonzero(labels.array != 0)
    sample = flat_indices[:: len(flat_indices) // MAX_SAMPLE_COUNT + 1]
    return compute_voxel_positions(labels.grid, sample)
