"""Run-length encoded masks.

A whole skeleton takes a few megabytes in this form, so the labels of any number of atlases fit in memory.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from boneatlas.core.arrays import FlatIndices, FloatArray, IntArray, Mask, Voxels
from boneatlas.core.grid import Box, Grid

# Labels are encoded in chunks of this size, so that the comparisons stay in the processor's cache.
CHUNK_VOXELS = 1 << 18


@dataclass(frozen=True, eq=False)
class RunLengthMask:
    """A set of voxels, as sorted, disjoint, half-open ranges of flat indices. `len` counts the voxels.

    Attributes:
        starts: The first index of each run.
        stops: The index after the last of each run.
    """

    starts: FlatIndices
    stops: FlatIndices

    @cached_property
    def offsets(self) -> IntArray:
        """The number of voxels before each run, followed by the total number of voxels."""
        return np.concatenate(([0], np.cumsum(self.stops - self.starts)))

    def __len__(self) -> int:
        return int((self.stops - self.starts).sum())

    def to_indices(self) -> FlatIndices:
        """Return the flat index of every voxel, in ascending order."""
        indices = np.repeat(self.starts - self.offsets[:-1], self.stops - self.starts)
        indices += np.arange(len(indices))
        return indices

    def to_dense(self, size: int) -> Mask:
        """Return the mask as a boolean array of shape `(size,)`."""
        lengths = np.diff(np.column_stack((self.starts, self.stops)).ravel(), prepend=0, append=size)
        return np.repeat(np.arange(len(lengths)) % 2 == 1, lengths)

    def invert(self, size: int) -> "RunLengthMask":
        """Return the complement of the mask in an array of `size` voxels."""
        return _drop_empty_runs(np.append(0, self.stops), np.append(self.starts, size))

    def restrict_to(self, domain: "RunLengthMask") -> "RunLengthMask":
        """Return the intersection with `domain`, as indices into `domain.to_indices()`.

        For dense masks, this is `self[domain]`.
        """
        return _drop_empty_runs(domain.count_before(self.starts), domain.count_before(self.stops))

    def count_before(self, indices: FlatIndices) -> IntArray:
        """Count the mask's voxels that precede each of the flat `indices`."""
        run_indices = np.searchsorted(self.stops, indices)
        if not len(self.starts):
            return run_indices
        run_starts = self.starts.take(run_indices, mode="clip")
        return np.minimum(self.offsets[run_indices] + np.maximum(indices - run_starts, 0), self.offsets[-1])

    def split_runs(self, row_length: int) -> "RunLengthMask":
        """Return the same voxels, with the runs split at every multiple of `row_length`."""
        first_rows = self.starts // row_length
        row_counts = (self.stops - 1) // row_length - first_rows + 1
        row_starts = RunLengthMask(first_rows, first_rows + row_counts).to_indices() * row_length
        return RunLengthMask(
            np.maximum(self.starts.repeat(row_counts), row_starts),
            np.minimum(self.stops.repeat(row_counts), row_starts + row_length),
        )

    def find_bounding_box(self, grid: Grid) -> Box:
        """Return the bounding box on `grid`. The mask must not be empty."""
        rows = self.split_runs(grid.shape[2])
        lows, highs = np.unravel_index(rows.starts, grid.shape), np.unravel_index(rows.stops - 1, grid.shape)
        return tuple(
            slice(int(low.min()), int(high.max()) + 1) for low, high in zip(lows, highs, strict=True)
        )


EMPTY_MASK = RunLengthMask(np.empty(0, np.int64), np.empty(0, np.int64))


def encode_labels(array: Voxels) -> dict[int, RunLengthMask]:
    """Return the mask of each nonzero value in `array`, in ascending order of value."""
    flat = array.ravel()
    chunks = ((start, flat[start : start + CHUNK_VOXELS + 1]) for start in range(0, flat.size, CHUNK_VOXELS))
    changes = (np.flatnonzero(chunk[1:] != chunk[:-1]) + (start + 1) for start, chunk in chunks)
    edges = np.concatenate(([0], *changes, [flat.size]))
    values = flat[edges[:-1]]
    order = np.flatnonzero(values)
    order = order[np.argsort(values[order], kind="stable")]
    groups = np.split(order, np.flatnonzero(values[order[1:]] != values[order[:-1]]) + 1)
    return {
        int(values[group[0]]): RunLengthMask(edges[group], edges[group + 1]) for group in groups if len(group)
    }


def encode_mask(mask: Mask) -> RunLengthMask:
    """Return the run-length encoding of a boolean array."""
    return encode_labels(mask).get(1, EMPTY_MASK)


def unite_masks(masks: Sequence[RunLengthMask]) -> RunLengthMask:
    """Return the union of `masks`."""
    masks = [mask for mask in masks if len(mask.starts)]
    if len(masks) <= 1:
        return masks[0] if masks else EMPTY_MASK
    # Divide and conquer: atlases overlap, so the union of each half has few runs, and a stable sort of two
    # sorted sequences is a linear merge.
    halves = unite_masks(masks[: len(masks) // 2]), unite_masks(masks[len(masks) // 2 :])
    starts = np.sort(np.concatenate([half.starts for half in halves]), kind="stable")
    stops = np.sort(np.concatenate([half.stops for half in halves]), kind="stable")
    gaps = np.flatnonzero(starts[1:] > stops[:-1])
    return RunLengthMask(starts[np.append(0, gaps + 1)], stops[np.append(gaps, -1)])


def sum_weighted_masks(
    masks: Sequence[RunLengthMask], weights: Sequence[float] | FloatArray, size: int
) -> FloatArray:
    """Return, for each of `size` indices, the sum of the `weights` of the masks that contain it."""
    increments = np.zeros(size + 1)
    for mask, weight in zip(masks, weights, strict=True):
        np.add.at(increments, mask.starts, weight)
        np.add.at(increments, mask.stops, -weight)
    return np.cumsum(increments, out=increments)[:-1]


def count_masks(masks: Sequence[RunLengthMask], size: int) -> FloatArray:
    """Return, for each of `size` indices, the number of masks that contain it."""
    return sum_weighted_masks(masks, np.ones(len(masks)), size)


def sum_values_in_masks(values: FloatArray | Mask, masks: Sequence[RunLengthMask]) -> FloatArray:
    """Return, for each mask, the sum of the flat array `values` at the mask's indices."""
    prefix_sums = np.zeros(len(values) + 1)
    prefix_sums[1:] = values
    np.cumsum(prefix_sums, out=prefix_sums)
    return np.array([(prefix_sums.take(mask.stops) - prefix_sums.take(mask.starts)).sum() for mask in masks])


def _drop_empty_runs(starts: FlatIndices, stops: FlatIndices) -> RunLengthMask:
    is_nonempty = stops > starts
    return RunLengthMask(starts[is_nonempty], stops[is_nonempty])
