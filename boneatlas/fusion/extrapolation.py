"""Nearest-neighbour extrapolation of bone that is truncated by every atlas's field of view."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from boneatlas.core.adjacency import find_adjacent_voxels
from boneatlas.core.boxes import find_component_boxes
from boneatlas.core.run_length import unite_masks
from boneatlas.fusion.aligned_atlas import FusionResult
from boneatlas.fusion.encoding import EncodedAtlas
from boneatlas.fusion.multilabel import JUST_ABOVE_HALF

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ExtrapolationConfig:
    """The tuning parameters of `extrapolate_labels`.

    Attributes:
        max_distance_mm: How far bone is extended beyond the atlases' fields of view.
    """

    max_distance_mm: float = 15.0


def extrapolate_labels(
    fusion: FusionResult, atlases: Sequence[EncodedAtlas], config: ExtrapolationConfig
) -> FusionResult:
    """Give voxels outside every atlas's field of view the label and HU of the nearest voxel inside one.

    Their probability is just above 0.5, because proximity is the only evidence for them. The arrays of
    `fusion` are modified in place.
    """
    labels, grid = fusion.labels.array, fusion.labels.grid
    uncovered = unite_masks([atlas.outside_fov.invert(labels.size) for atlas in atlases]).invert(labels.size)
    if not uncovered:
        return fusion
    outside_fov = uncovered.to_dense(labels.size).reshape(grid.shape)
    margin_voxels = np.ceil(config.max_distance_mm / grid.spacing).astype(int)
    added_count = 0
    for box in find_component_boxes(find_adjacent_voxels(labels, outside_fov), margin_voxels):
        distance, nearest = ndimage.distance_transform_edt(
            outside_fov[box], grid.spacing, return_indices=True
        )
        destinations = np.nonzero(
            outside_fov[box] & (distance <= config.max_distance_mm) & (labels[box] == 0)
        )
        sources = tuple(axis_indices[destinations] for axis_indices in nearest)
        is_bone = labels[box][sources] > 0
        destinations, sources = (
            tuple(axis_indices[is_bone] for axis_indices in indices) for indices in (destinations, sources)
        )
        for volume in filter(None, (fusion.labels, fusion.bone_hu)):
            volume.array[box][destinations] = volume.array[box][sources]
        fusion.probability.array[box][destinations] = JUST_ABOVE_HALF
        added_count += int(is_bone.sum())
    logger.debug("Extrapolated %d voxels beyond the atlases' fields of view.", added_count)
    return fusion
