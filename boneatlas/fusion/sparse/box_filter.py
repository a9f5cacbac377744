"""A box filter whose input and output are sparse, so that no dense volume is allocated."""

import numpy as np
from numpy.typing import NDArray

from boneatlas.core.arrays import FloatArray
from boneatlas.core.filters import compute_window_radius
from boneatlas.core.grid import Grid
from boneatlas.core.parallel import kernel
from boneatlas.core.run_length import RunLengthMask

type Spans = NDArray[np.int32]
"""Runs within rows, with shape `(n, 5)`: plane, row, column, length, and the first voxel's domain index.

The coordinates are relative to the corner of the filter's bounding box.
"""


class SparseBoxFilter:
    """Sums over a cubic window of side `window_mm` around each voxel of `domain`.

    Attributes:
        domain_spans: The spans of the whole domain.
    """

    def __init__(self, domain: RunLengthMask, grid: Grid, window_mm: float) -> None:
        self._domain, self._grid, self._size = domain, grid, len(domain)
        self._radius = compute_window_radius(window_mm, grid.spacing)
        box = domain.find_bounding_box(grid)
        self._corner = np.array([part.start for part in box]) - self._radius
        self._shape = np.array([part.stop for part in box]) + self._radius - self._corner
        self.domain_spans = self.create_spans(domain)

    def create_spans(self, mask: RunLengthMask) -> Spans:
        """Convert `mask` to spans, without the voxels that are outside the windows' bounding box."""
        rows = mask.split_runs(self._grid.shape[2])
        z, y, x = np.array(np.unravel_index(rows.starts, self._grid.shape)) - self._corner[:, None]
        start, stop = np.maximum(x, 0), np.minimum(x + rows.stops - rows.starts, self._shape[2])
        is_inside = (z >= 0) & (z < self._shape[0]) & (y >= 0) & (y < self._shape[1]) & (stop > start)
        domain_indices = self._domain.count_before(rows.starts)
        return np.column_stack((z, y, start, stop - start, domain_indices)).astype(np.int32)[is_inside]

    def sum_values(self, spans: Spans, values: FloatArray) -> FloatArray:
        """Return each window's sum of `values` over `spans`.

        `values` has one element for each domain voxel, and `spans` must be a subset of the domain.
        """
        sums = np.empty(self._size, np.float32)
        _compute_window_sums(spans, values, self.domain_spans, tuple(self._radius), tuple(self._shape), sums)
        return sums

    def count_voxels(self, spans: Spans) -> FloatArray:
        """Count the voxels of `spans` in each window. They need not be in the domain."""
        # Every span reads its values from the start of one row of ones.
        spans_at_zero = spans * np.array([1, 1, 1, 1, 0], np.int32)
        return self.sum_values(spans_at_zero, np.ones(self._shape[2], np.float32))


@kernel
def _compute_window_sums(
    spans: Spans,
    values: FloatArray,
    centres: Spans,
    radius: tuple[int, ...],
    shape: tuple[int, ...],
    sums: FloatArray,
) -> None:
    """Keep running sums across planes, across rows and along the row, in float64 so that none drifts."""
    plane_sums, row_sums = np.zeros((shape[1], shape[2])), np.zeros(shape[2])
    next_added = next_removed = top = bottom = 0
    plane = -1
    for centre in range(len(centres)):
        z, y, x = centres[centre, 0], centres[centre, 1], centres[centre, 2]
        if z != plane:
            next_added = _add_spans(spans, values, next_added, z + radius[0] + 1, 1.0, plane_sums)
            next_removed = _add_spans(spans, values, next_removed, z - radius[0], -1.0, plane_sums)
        if z != plane or y - radius[1] >= bottom:
            plane, top, bottom = z, y - radius[1], y - radius[1]
            row_sums[:] = 0
        while bottom <= y + radius[1]:
            if top < y - radius[1]:
                for i in range(len(row_sums)):
                    row_sums[i] += plane_sums[np.uint64(bottom), i] - plane_sums[np.uint64(top), i]
                top += 1
            else:
                for i in range(len(row_sums)):
                    row_sums[i] += plane_sums[np.uint64(bottom), i]
            bottom += 1
        left, diameter = np.uint64(x - radius[2]), np.uint64(2 * radius[2])
        domain_index = np.uint64(centres[centre, 4])
        total = 0.0
        for offset in range(diameter):
            total += row_sums[left + offset]
        for offset in range(np.uint64(centres[centre, 3])):
            added = row_sums[left + diameter + offset]
            sums[domain_index + offset] = total + added
            total += added - row_sums[left + offset]


@kernel
def _add_spans(
    spans: Spans, values: FloatArray, index: int, stop_plane: int, sign: float, plane_sums: FloatArray
) -> int:
    """Add `sign * values` for the spans from `index` up to `stop_plane`, and return the next span's index."""
    while index < len(spans) and spans[index, 0] < stop_plane:
        y, x, first = np.uint64(spans[index, 1]), np.uint64(spans[index, 2]), np.uint64(spans[index, 4])
        for i in range(np.uint64(spans[index, 3])):
            plane_sums[y, x + i] += sign * values[first + i]
        index += 1
    return index
