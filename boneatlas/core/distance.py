"""Exact Euclidean distance maps on anisotropic grids."""

import numpy as np

from boneatlas.core.arrays import FloatArray, Mask, Spacing
from boneatlas.core.parallel import kernel, run_in_slabs


def compute_distance_map(mask: Mask, spacing: Spacing) -> FloatArray:
    """Return the Euclidean distance transform: millimetres from each voxel to the nearest true voxel.

    The distances are infinite if `mask` has no true voxel.
    """
    squared = np.where(mask, np.float32(0), np.float32(np.inf))
    for axes in ((0, 1, 2), (0, 2, 1), (1, 2, 0)):
        lines = squared.transpose(axes)
        run_in_slabs(_transform_lines, len(lines), lines.size, lines, float(spacing[axes[2]]))
    return np.sqrt(squared, out=squared)


@kernel
def _transform_lines(start: int, stop: int, lines: FloatArray, spacing_mm: float) -> None:
    """Replace each line of squared distances by the lower envelope of its parabolas.

    This is the one-dimensional distance transform of Felzenszwalb and Huttenlocher (2012).
    """
    length = lines.shape[2]
    apex, height, boundaries = np.empty(length), np.empty(length), np.empty(length)
    for k in range(start, stop):
        for j in range(lines.shape[1]):
            count = 0
            for i in range(length):
                value, position = lines[k, j, i], i * spacing_mm
                if value == np.inf:
                    continue
                intersection = -np.inf
                while count:
                    gap = position - apex[count - 1]
                    intersection = position + ((value - height[count - 1]) / gap - gap) / 2
                    if intersection > boundaries[count - 1]:
                        break
                    count -= 1
                apex[count], height[count], boundaries[count] = position, value, intersection
                count += 1
            parabola = 0
            for i in range(length if count else 0):
                while parabola + 1 < count and boundaries[parabola + 1] < i * spacing_mm:
                    parabola += 1
                lines[k, j, i] = (i * spacing_mm - apex[parabola]) ** 2 + height[parabola]
