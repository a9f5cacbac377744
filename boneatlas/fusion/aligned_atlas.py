"""The input and the result of label fusion."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from boneatlas.core.arrays import FlatIndices
from boneatlas.core.field_of_view import resample_fov_mask
from boneatlas.core.grid import Grid
from boneatlas.core.resampling import resample
from boneatlas.core.volume import LabelMap, Volume


@dataclass(frozen=True)
class AlignedAtlas:
    """An atlas on the target's grid.

    Twenty whole-body atlases do not fit in memory, so each part is loaded on demand. The loaders may be
    called from any thread.

    Attributes:
        name: The atlas's name, which is unique in a fusion.
        load_labels: Returns the label map.
        load_fov_mask: Returns the mask of the atlas's field of view, outside which it has no vote. None
            means that the field of view is the whole grid.
        load_mr: Returns the MR on a grid that has the target's axes. None means that there is no MR.
        sample_ct: Returns the CT, in HU, at flat indices into the target. None means that there is no CT.
        load_ct: Returns the CT, as acquired, on a grid that has the target's axes. It is None without a CT.
        ct_kvp: The tube voltage that the values of `sample_ct` correspond to, or None if it is unknown.
    """

    name: str
    load_labels: Callable[[], LabelMap]
    load_fov_mask: Callable[[], Volume] | None = None
    load_mr: Callable[[Grid], Volume] | None = None
    sample_ct: Callable[[FlatIndices], np.ndarray] | None = None
    load_ct: Callable[[Grid], Volume] | None = None
    ct_kvp: float | None = None


@dataclass(frozen=True)
class FusionResult:
    """A fused label map. All volumes are on the same grid.

    Attributes:
        labels: The fused labels, with the atlases' values and names.
        probability: The probability that a voxel is any bone. It is above 0.5 exactly where `labels` is
            nonzero, and it is not calibrated.
        weights: Each atlas's mean fraction of the total weight in the fused bone, by name. They sum to 1.
        bone_hu: The weighted mean of the atlases' CTs in the fused bone, in HU, and 0 elsewhere. It is
            None if no atlas has a CT.
    """

    labels: LabelMap
    probability: Volume
    weights: dict[str, float]
    bone_hu: Volume | None = None


def create_resampled_atlas(
    name: str, load_labels: Callable[[], LabelMap], source_grid: Grid, target_grid: Grid
) -> AlignedAtlas:
    """Return an atlas on `target_grid` for labels on `source_grid`, which is the atlas's field of view."""

    def load_fov_mask() -> Volume:
        return resample_fov_mask(source_grid, target_grid)

    has_same_voxels = source_grid.upright().matches(target_grid.upright())
    return AlignedAtlas(
        name, lambda: resample(load_labels(), target_grid), None if has_same_voxels else load_fov_mask
    )
