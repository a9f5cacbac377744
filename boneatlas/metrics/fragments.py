"""The number of connected components of a mask, which shows how fragmented a segmentation is."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from boneatlas.core.arrays import IntArray, Mask
from boneatlas.core.grid import Grid
from boneatlas.core.parallel import map_in_threads

LARGE_FRAGMENT_ML = 0.5


@dataclass(frozen=True)
class FragmentMeasures:
    """The numbers of fragments, which are 26-connected components.

    Attributes:
        fragments: The number of fragments in the result.
        large_fragments: The number of those that are larger than 0.5 ml.
        reference_fragments: The number of fragments in the reference.
        reference_large_fragments: The number of those that are larger than 0.5 ml.
    """

    fragments: int
    large_fragments: int
    reference_fragments: int
    reference_large_fragments: int


def measure_fragments(predicted: Mask, reference: Mask, grid: Grid) -> FragmentMeasures:
    """Count the fragments of two masks that have the voxel size of `grid`."""
    voxel_ml = grid.voxel_volume_mm3 / 1000
    predicted_ml, reference_ml = (
        sizes * voxel_ml for sizes in map_in_threads(_compute_component_sizes, (predicted, reference))
    )
    return FragmentMeasures(
        fragments=len(predicted_ml),
        large_fragments=int(np.count_nonzero(predicted_ml > LARGE_FRAGMENT_ML)),
        reference_fragments=len(reference_ml),
        reference_large_fragments=int(np.count_nonzero(reference_ml > LARGE_FRAGMENT_ML)),
    )


def _compute_component_sizes(mask: Mask) -> IntArray:
    return np.bincount(ndimage.label(mask, np.ones((3, 3, 3)))[0][mask])[1:]
