"""What the reader of every format returns: a parsed header, and a function that loads the voxels."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np

from boneatlas.core.grid import Grid
from boneatlas.core.volume import VolumeMetadata

type VolumeStack = np.ndarray
"""Volumes on one grid, with shape `(volume_count, *grid.shape)` and any numeric type."""


@dataclass(frozen=True)
class StoredImage:
    """An image whose header has been read, so that it can be checked before its voxels are loaded.

    Attributes:
        grid: The grid of each volume.
        volume_count: The number of volumes, such as echoes, vector components or segmentation layers.
        bytes_per_voxel: The peak memory that `load` needs for each voxel of each volume.
        load: Reads and returns all volumes. It raises `CorruptFileError` if voxels are missing.
        fields: The text fields of the header.
        check_not_truncated: Raises `CorruptFileError` if it can tell without `load` that voxels are missing.
        metadata: The acquisition parameters.
        quantization_step: The scale factor of voxels that are stored as scaled integers, and otherwise 0.
        conflicting_grids: The grids of a header that contradicts itself, by the choice that selects each.
    """

    grid: Grid
    volume_count: int
    bytes_per_voxel: int
    load: Callable[[], VolumeStack]
    fields: Mapping[str, str] = field(default_factory=dict)
    check_not_truncated: Callable[[], None] = lambda: None
    metadata: VolumeMetadata = field(default_factory=VolumeMetadata)
    quantization_step: float = 0.0
    conflicting_grids: Mapping[str, Grid] = field(default_factory=dict)

    @property
    def is_segmentation(self) -> bool:
        """Whether Slicer's segment fields are present, which make the volumes layers of one segmentation."""
        return "Segment0_ID" in self.fields
