"""Conversion of posed bone masks into label maps."""

from collections.abc import Mapping, Sequence

import numpy as np

from boneatlas.core.boxes import find_enclosing_box
from boneatlas.core.grid import Grid
from boneatlas.core.resampling import resample
from boneatlas.core.volume import LabelMap, Volume

# This limits the memory of the label map at the resolution of the CT.
MAX_FINE_VOXEL_COUNT = 60_000_000


def rasterize_labels(masks: Sequence[Volume], grid: Grid, min_occupancy: float = 0.5) -> Volume:
    """Return, for each voxel of `grid`, one plus the index of the mask that fills most of it.

    A voxel is 0 if no mask fills more than the fraction `min_occupancy` of it.
    """
    labels = np.zeros(grid.shape, np.min_scalar_type(len(masks)))
    best_occupancy = np.full(grid.shape, min_occupancy, np.float32)
    for value, mask in enumerate(masks, start=1):
        box = find_enclosing_box(mask.grid.corners, grid)
        occupancy = resample(mask.with_array(mask.array.astype(np.float32)), grid.cropped(box)).array
        is_best = occupancy > best_occupancy[box]
        labels[box][is_best], best_occupancy[box][is_best] = value, occupancy[is_best]
    return Volume(labels, grid)


def create_label_map(
    masks: Sequence[Volume], values: Sequence[int], names: Mapping[int, str], grid: Grid
) -> LabelMap:
    """Rasterize `masks[i]` with the label `values[i]`. Several masks may have the same value."""
    lookup_table = np.array([0, *values], np.min_scalar_type(max(values)))
    array = lookup_table[rasterize_labels(masks, grid).array]
    return LabelMap(array, grid, {value: names[value] for value in values})


def create_fine_grid(mr_grid: Grid, ct_grid: Grid, masks: Sequence[Volume]) -> Grid:
    """Return the part of `mr_grid` around `masks`, with the finer spacing of the two scans on each axis."""
    corners = np.concatenate([mask.grid.corners for mask in masks])
    cropped_grid = mr_grid.cropped(find_enclosing_box(corners, mr_grid))
    min_spacing_mm = np.cbrt(cropped_grid.volume_mm3 / MAX_FINE_VOXEL_COUNT)
    return cropped_grid.with_spacing(np.minimum(np.maximum(ct_grid.spacing, min_spacing_mm), mr_grid.spacing))
