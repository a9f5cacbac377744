"""Stitching the stations of a scan: the overlapping stacks acquired at successive table positions."""

import re
from collections.abc import Iterable, Sequence
from itertools import pairwise

import numpy as np

from boneatlas.core.arrays import FloatArray
from boneatlas.core.extents import extend_grid, find_grid_bounds, get_padding_value
from boneatlas.core.grid import Grid
from boneatlas.core.resampling import resample
from boneatlas.core.volume import Volume
from boneatlas.io.dicom.stacks import Stack, compute_normal, group_by

# Stacks that share more than this fraction of the shorter one are repeated scans of a region, and not
# stations. A CT has no stations, but two of its ranges may share a few slices. More overlap means two phases.
MAX_MR_OVERLAP_FRACTION = 0.6
MAX_OTHER_OVERLAP_FRACTION = 0.1
MAX_GAP_MM = 0.5
# Sagittal stations of the spine are angled to follow it, but their normals are nearly parallel.
MIN_NORMAL_COSINE = 0.95


def find_stations(stacks: Sequence[Stack]) -> list[list[int]]:
    """Return the indices of the stacks of each scan that has several stations, from the feet to the head."""

    def get_protocol_key(index: int) -> tuple[object, ...]:
        first = stacks[index][0]
        # Some scanners store each station as a series, and number it in the description.
        spans_series = first.modality == "MR" and first.frame_of_reference_uid
        scan_uid = first.frame_of_reference_uid if spans_series else first.series_uid
        description = re.sub(r"(?<!\bT)\d+", "", first.description, flags=re.IGNORECASE)
        return scan_uid, first.modality, first.contrast, description

    groups = [group for group in group_by(range(len(stacks)), get_protocol_key) if len(group) > 1]
    groups = [sorted(group, key=lambda index: _compute_axial_range(stacks[index])) for group in groups]
    return [
        group for group in groups if all(_is_next_station(stacks[a], stacks[b]) for a, b in pairwise(group))
    ]


def create_stitched_grid(station_grids: Sequence[Grid]) -> Grid:
    """Return the grid of the station with the smallest voxels, extended to contain all stations."""
    grid = min(station_grids, key=lambda grid: round(grid.voxel_volume_mm3, 3))
    return extend_grid(grid, *(find_grid_bounds(station_grid, grid) for station_grid in station_grids))


def stitch_stations(stations: Iterable[Volume], grid: Grid) -> FloatArray:
    """Blend `stations` on `grid`. Where no station has data, the result is 0, or air in a CT.

    The signal and the geometry of a station are worst at its ends. Its weight is therefore the distance from
    its nearer end along the table, which makes a linear cross-fade in each overlap.
    """
    total, total_weight, fill = np.zeros(grid.shape, np.float32), np.zeros(grid.shape, np.float32), 0.0
    for station in stations:
        box = tuple(slice(first, last + 1) for first, last in find_grid_bounds(station.grid, grid).T)
        weight = resample(_create_weight(station.grid), grid.cropped(box)).array
        total[box] += weight * resample(station, grid.cropped(box)).array
        total_weight[box] += weight
        fill = min(fill, get_padding_value(station.array))
    np.divide(total, total_weight, out=total, where=total_weight > 0)
    total[total_weight == 0] = fill
    return total


def _create_weight(grid: Grid) -> Volume:
    table_axis = int(np.abs(grid.index_to_world[2, :3] / grid.spacing).argmax())
    indices = np.arange(grid.shape[table_axis], dtype=np.float32)
    distances_mm = (np.minimum(indices, indices[::-1]) + 0.5) * np.float32(grid.spacing[table_axis])
    profile = distances_mm.reshape([-1 if axis == table_axis else 1 for axis in range(3)])
    return Volume(np.broadcast_to(profile, grid.shape), grid)


def _compute_axial_range(stack: Stack) -> tuple[float, float]:
    """Return the superior coordinates of the ends of the centre line of `stack` that follows the table."""
    heights_mm = np.array([slice_.position[2] for slice_ in stack])
    rows, columns = stack[0].shape
    steps_mm = np.array(stack[0].pixel_steps)[[2, 5]]
    centre_mm = (heights_mm.min() + heights_mm.max() + steps_mm @ (columns - 1, rows - 1)) / 2
    lengths_mm = [np.ptp(heights_mm) * len(stack) / (len(stack) - 1), *np.abs(steps_mm * (columns, rows))]
    axes = np.reshape(stack[0].pixel_steps, (2, 3))
    cosines = [compute_normal(stack)[2], *(steps_mm / np.linalg.norm(axes, axis=1))]
    length_mm = lengths_mm[np.abs(cosines).argmax()]
    return float(centre_mm - length_mm / 2), float(centre_mm + length_mm / 2)


def _is_next_station(lower: Stack, upper: Stack) -> bool:
    (lower_start, lower_end), (upper_start, upper_end) = map(_compute_axial_range, (lower, upper))
    max_fraction = MAX_MR_OVERLAP_FRACTION if lower[0].modality == "MR" else MAX_OTHER_OVERLAP_FRACTION
    max_overlap_mm = max_fraction * min(lower_end - lower_start, upper_end - upper_start)
    is_parallel = abs(compute_normal(lower) @ compute_normal(upper)) >= MIN_NORMAL_COSINE
    return bool(is_parallel and -MAX_GAP_MM <= lower_end - upper_start <= max_overlap_mm)
