"""The part of an image's grid that was scanned. Resampling, masking and defacing pad the rest."""

from functools import cached_property

import numpy as np
from scipy import ndimage

from boneatlas.core.arrays import IntArray, Mask, Points
from boneatlas.core.grid import Grid
from boneatlas.core.resampling import sample_volume
from boneatlas.core.volume import Volume

# The highest value that can be padding in a CT, in Hounsfield units.
MAX_CT_PADDING_HU = -990
# The voxel size to which `FieldOfView` subsamples a finer image.
_SUBSAMPLED_SPACING_MM = 3.0
# A bone that meets padding over a smaller area is not cut: teeth and the nasal bone are close to the air.
_MIN_CUT_AREA_MM2 = 50.0


def find_constant_padding(image: Volume, modality: str) -> Mask:
    """Return the regions of `image` that are dark, exactly constant and connected to its border.

    Scanned air has noise, and dark anatomy that was clipped to a constant is enclosed by tissue.
    """
    array, spacing = image.array, image.grid.spacing
    max_value = MAX_CT_PADDING_HU if modality == "ct" else max(array.min(), 0)
    is_dark = array <= max_value
    # A single thick slice can be padding, so constancy is not required across thick slices.
    axes = [axis for axis in range(3) if spacing[axis] < 1.5 * np.median(spacing)]
    is_constant = is_dark.copy()
    for axis in axes:
        values, flags = np.moveaxis(array, axis, 0), np.moveaxis(is_constant, axis, 0)
        is_equal = values[1:] == values[:-1]
        flags[1:] &= is_equal
        flags[:-1] &= is_equal
    if not is_constant.any():
        return is_constant
    components, component_count = ndimage.label(is_constant)
    is_exterior = np.zeros(component_count + 1, bool)
    for axis in axes:
        is_exterior[components.take([0, -1], axis)] = True
    is_exterior[0] = False
    return np.asarray(ndimage.maximum_filter(is_exterior[components], 3, axes=axes) & is_dark)


class FieldOfView:
    """The grid of `image`, less its padding. `modality` is "ct" or "mr"."""

    def __init__(self, image: Volume, modality: str) -> None:
        self._grid = image.grid
        self._strides = strides = np.maximum(np.rint(_SUBSAMPLED_SPACING_MM / image.grid.spacing), 1).astype(
            int
        )
        array = image.array[:: strides[0], :: strides[1], :: strides[2]]
        subsampled = Volume(array, Grid(array.shape, image.grid.index_to_world @ np.diag([*strides, 1])))
        self._padding = subsampled.with_array(find_constant_padding(subsampled, modality))

    def contains(self, points: Points) -> Mask:
        """Return whether each of `points`, with shape `(n, 3)`, was scanned."""
        return self._grid.contains(points) & ~sample_volume(self._padding, points, nearest=True)

    def find_cut_values(self, labels: Volume) -> IntArray:
        """Return the nonzero values of `labels`, on any grid, that the edge of the field of view cuts."""
        border_points, padding_edge_points = self._edge_points
        border_values, padding_edge_values = (
            sample_volume(labels, points[labels.grid.contains(points)], nearest=True).astype(int)
            for points in (border_points, padding_edge_points)
        )
        areas_mm2 = np.bincount(padding_edge_values) * self._padding.grid.voxel_volume_mm3 ** (2 / 3)
        values = np.union1d(border_values, np.flatnonzero(areas_mm2 >= _MIN_CUT_AREA_MM2))
        return values[values > 0]

    @cached_property
    def _edge_points(self) -> tuple[Points, Points]:
        """Points on the six faces of the grid, and the scanned points that are adjacent to padding."""
        faces = []
        for axis, length in enumerate(self._grid.shape):
            indices = list(map(np.arange, (0, 0, 0), self._grid.shape, self._strides))
            indices[axis] = np.array([0, length - 1])
            faces.append(np.stack(np.meshgrid(*indices), axis=-1).reshape(-1, 3))
        is_edge = ndimage.binary_dilation(self._padding.array) & ~self._padding.array
        return self._grid.to_world(np.concatenate(faces)), self._padding.grid.to_world(np.argwhere(is_edge))
