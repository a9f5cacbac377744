"""Greedy non-maximum suppression: select the highest score, discard its neighbours, and repeat."""

from collections.abc import Callable

import numpy as np

from boneatlas.core.arrays import FlatIndices, FloatArray, Points, Voxels
from boneatlas.core.parallel import kernel


def compute_euclidean_distances(points: Points, reference: Points) -> FloatArray:
    """Return the distance of each of `points` from `reference`."""
    return np.linalg.norm(points - reference, axis=-1)


def suppress_non_maxima(
    items: FloatArray,
    scores: FloatArray,
    min_distance: float,
    max_count: int,
    compute_distances: Callable[[FloatArray, FloatArray], FloatArray] = compute_euclidean_distances,
) -> FlatIndices:
    """Return the indices of the best items that are more than `min_distance` apart, best first.

    Args:
        items: The positions, or whatever else `compute_distances` compares, along the first axis.
        scores: The score of each item. Of equal scores the first is preferred, and NaN is ranked last.
        min_distance: An item within this distance of a better item in the result is suppressed.
        max_count: The maximum number of indices to return.
        compute_distances: Returns the distance of each of several items from one item.
    """
    selected: list[int] = []
    remaining = np.argsort(-scores, kind="stable")
    while len(remaining) and len(selected) < max_count:
        best, remaining = remaining[0], remaining[1:]
        selected.append(best)
        remaining = remaining[compute_distances(items[remaining], items[best]) > min_distance]
    return np.array(selected, np.intp)


def extract_volume_peaks(scores: Voxels, radius_voxels: int, max_count: int) -> tuple[FlatIndices, Voxels]:
    """Return the flat indices and the values of up to `max_count` peaks of `scores`, best first.

    This is `suppress_non_maxima` over all voxels with the Chebyshev distance, compiled because the pose
    search calls it for every rotation. `scores` is C-contiguous, has no NaN, and is overwritten: suppressed
    voxels get the lowest value of the data type, and a voxel with that value is never a peak.
    """
    lowest = -np.inf if scores.dtype.kind == "f" else np.iinfo(scores.dtype).min
    return _extract_volume_peaks(scores, radius_voxels, max_count, scores.dtype.type(lowest))


@kernel
def _extract_volume_peaks(
    scores: Voxels, radius: int, max_count: int, lowest: float
) -> tuple[FlatIndices, Voxels]:
    indices, values = np.empty(max_count, np.intp), np.empty(max_count, scores.dtype)
    # After the first peak, only the maxima of the planes that the suppression changed are computed again.
    plane_maxima = np.empty(len(scores), scores.dtype)
    first_plane, stop_plane = 0, len(scores)
    for peak in range(max_count):
        for k in range(first_plane, stop_plane):
            plane, maximum = scores[k].ravel(), lowest
            for i in range(len(plane)):
                maximum = max(maximum, plane[i])
            plane_maxima[k] = maximum
        z = int(plane_maxima.argmax())
        if plane_maxima[z] == lowest:
            return indices[:peak], values[:peak]
        index_in_plane = int(scores[z].argmax())
        indices[peak], values[peak] = z * scores[z].size + index_in_plane, plane_maxima[z]
        y, x = divmod(index_in_plane, scores.shape[2])
        first_plane, stop_plane = max(z - radius, 0), min(z + radius + 1, len(scores))
        first_row, first_column = max(y - radius, 0), max(x - radius, 0)
        scores[first_plane:stop_plane, first_row : y + radius + 1, first_column : x + radius + 1] = lowest
    return indices, values
