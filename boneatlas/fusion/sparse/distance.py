"""An exact Euclidean distance transform that is evaluated only at selected voxels.

A dense transform spends nearly all its time far from bone. Here each voxel searches outwards, plane by
plane, until no nearer voxel can exist. In-plane distances are computed for a strip of columns at a time,
only to the radius that some voxel needs, and are cached for its neighbours.
"""

import numpy as np

from boneatlas.core.arrays import FloatArray, IntArray
from boneatlas.core.grid import Grid
from boneatlas.core.parallel import kernel
from boneatlas.core.run_length import RunLengthMask

type _IndexedRuns = tuple[IntArray, IntArray, IntArray]
"""The starts and the stops of a mask's runs, and the index of the first run that reaches each row."""

STRIP_WIDTH = 64
# The in-plane search radius grows by at least this many rows at a time.
MIN_RADIUS_INCREMENT = 3


class SparseDistanceTransform:
    """Computes signed distances at the voxels of `domain`, for any number of shapes."""

    def __init__(self, domain: RunLengthMask, grid: Grid) -> None:
        self._grid = grid
        width = grid.shape[2]
        rows = domain.split_runs(width)
        padded_width = -(-width // STRIP_WIDTH) * STRIP_WIDTH
        padding = rows.starts // width * (padded_width - width)
        runs = RunLengthMask(rows.starts + padding, rows.stops + padding).split_runs(STRIP_WIDTH)
        row, column = np.divmod(runs.starts, padded_width)
        # A segment is a run within one strip: its row, column, length and first domain index.
        segments = np.column_stack((row, column, runs.stops - runs.starts, runs.offsets[:-1]))
        self._segments = segments[np.argsort(column // STRIP_WIDTH, kind="stable")]

    def compute_distances(
        self, signs: IntArray, foreground: RunLengthMask, background: RunLengthMask
    ) -> FloatArray:
        """Return the signed distance of each domain voxel, in millimetres.

        It is the distance to `background` where `signs` is 1, the negative distance to `foreground` where
        it is -1, and 0 where it is 0.
        """
        distances = np.zeros(len(signs), np.float32)
        shape, spacing = self._grid.shape, tuple(self._grid.spacing)
        row_starts = np.arange(shape[0] * shape[1]) * shape[2]
        for sign, features in ((1, background), (-1, foreground)):
            first_runs = np.searchsorted(features.stops, row_starts, side="right")
            runs = (features.starts, features.stops, first_runs)
            _add_nearest_distances(self._segments, signs, sign, runs, shape, spacing, distances)
        return distances


@kernel
def _add_nearest_distances(
    segments: IntArray,
    signs: IntArray,
    sign: int,
    features: _IndexedRuns,
    shape: tuple[int, ...],
    spacing: tuple[float, ...],
    distances: FloatArray,
) -> None:
    """Add `sign` times the distance to the nearest voxel of `features`, where `signs` equals `sign`."""
    plane_count, row_count, width = shape
    # Caches of squared distances for the current strip. A row's tag is the strip for which it is valid.
    in_row = np.empty((plane_count * row_count, STRIP_WIDTH), np.float32)
    in_plane = np.empty((plane_count * row_count, STRIP_WIDTH), np.float32)
    row_tags, plane_tags = np.full(plane_count * row_count, -1), np.full(plane_count * row_count, -1)
    searched_radii = np.empty(plane_count * row_count, np.int64)
    best = np.empty(STRIP_WIDTH, np.float32)
    for n in range(len(segments)):
        row, column, length, offset = segments[n, 0], segments[n, 1], segments[n, 2], segments[n, 3]
        z, y, lane = row // row_count, row % row_count, column % STRIP_WIDTH
        strip = column - lane
        first, last = length, -1
        for i in range(length):
            best[lane + i] = 0
            if signs[offset + i] == sign:
                best[lane + i], first, last = np.inf, min(first, i), i
        # The largest squared distance in the segment so far bounds the search.
        upper_bound = np.float32(np.inf if last >= 0 else 0)
        for iteration in range(2 * plane_count):
            dz = (iteration + 1) // 2 * (1 if iteration % 2 else -1)
            dz_squared = np.float32((dz * spacing[0]) ** 2)
            if dz_squared >= upper_bound:
                break
            if not 0 <= z + dz < plane_count:
                continue
            current = np.uint64(row + dz * row_count)
            if plane_tags[current] != strip:
                plane_tags[current], searched_radii[current] = strip, 0
                for i in range(STRIP_WIDTH):
                    in_plane[current, i] = np.inf
            while True:
                radius = searched_radii[current]
                if radius:
                    upper_bound = np.float32(0)
                    for x in range(np.uint64(lane + first), np.uint64(lane + last + 1)):
                        best[x] = min(best[x], in_plane[current, x] + dz_squared)
                        upper_bound = max(upper_bound, best[x])
                    if radius >= row_count or (radius * spacing[1]) ** 2 + dz_squared >= upper_bound:
                        break
                searched_radii[current] = radius + max(MIN_RADIUS_INCREMENT, radius // 2)
                for dy in range(radius, searched_radii[current]):
                    dy_squared = np.float32((dy * spacing[1]) ** 2)
                    below = np.uint64(row + dz * row_count - dy) if y - dy >= 0 else current
                    above = np.uint64(row + dz * row_count + dy) if y + dy < row_count else current
                    for neighbour in (below, above):
                        if row_tags[neighbour] != strip:
                            row_tags[neighbour] = strip
                            _compute_row_distances(features, int(neighbour), strip, width, spacing[2], in_row)
                    for x in range(np.uint64(len(best))):
                        candidate = min(in_row[below, x], in_row[above, x]) + dy_squared
                        in_plane[current, x] = min(in_plane[current, x], candidate)
        for i in range(first, last + 1):
            distances[offset + i] += sign * np.sqrt(best[lane + i])


@kernel
def _compute_row_distances(
    features: _IndexedRuns, row: int, strip: int, width: int, spacing_mm: float, in_row: FloatArray
) -> None:
    """Fill `in_row[row]` with the squared distances from a strip's voxels to the `features` in that row."""
    starts, stops, first_runs = features
    row_start, lane_count = row * width, np.int32(in_row.shape[1])
    for i in range(lane_count):
        in_row[np.uint64(row), np.uint32(i)] = np.inf
    for run in range(first_runs[row], len(starts)):
        if starts[run] >= row_start + width:
            break
        if run + 1 < len(starts) and starts[run + 1] <= row_start + strip:
            continue
        low = np.float32(max(starts[run] - row_start, 0) - strip)
        high = np.float32(min(stops[run] - row_start, width) - 1 - strip)
        for i in range(lane_count):
            dx = max(low - np.float32(i), np.float32(i) - high, np.float32(0)) * np.float32(spacing_mm)
            in_row[np.uint64(row), np.uint32(i)] = min(in_row[np.uint64(row), np.uint32(i)], dx * dx)
        if high >= lane_count - 1:
            break
