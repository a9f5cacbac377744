"""One bone of one training case, as a coarse mask. Those of a whole library fit in memory."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from operator import or_
from typing import Self

import numpy as np

from boneatlas.articulated.model.appearance import downsample_by_block_mean
from boneatlas.articulated.model.atlas import sample_stratified_points
from boneatlas.core.arrays import Affines, FloatArray, Points
from boneatlas.core.blurring import blur_to_sigma
from boneatlas.core.boxes import find_bounding_box
from boneatlas.core.grid import Grid
from boneatlas.core.resampling import resample
from boneatlas.core.volume import Volume

# The background around a bone that its masks, and its arrays in an atlas, include.
MARGIN_MM = 14.0
OCCUPANCY_SCALE = 255


@dataclass(frozen=True)
class BoneInstanceConfig:
    """How a bone's mask is reduced for training.

    Attributes:
        min_spacing_mm: The voxel size to which the mask of a small bone is downsampled.
        max_voxel_count: The approximate number of voxels to which the mask of a large bone is downsampled.
        point_count: The number of points that are sampled inside the bone.
        truncation_area_ratio: A bone is truncated if its cross-section on a face of the image exceeds this
            fraction of `volume ** (2 / 3)`.
    """

    min_spacing_mm: float = 2.0
    max_voxel_count: int = 200_000
    point_count: int = 600
    truncation_area_ratio: float = 0.12


@dataclass(frozen=True, eq=False)
class BoneInstance:
    """One bone of one case, in that case's LPS coordinates.

    Attributes:
        occupancy: The fraction of each coarse voxel that the bone fills, times `OCCUPANCY_SCALE`.
        volume_mm3: The volume of the original mask.
        is_truncated: Whether the bone continues outside the field of view.
        point_count: The length of `points`.
    """

    occupancy: Volume
    volume_mm3: float
    is_truncated: bool
    point_count: int

    @classmethod
    def from_mask(cls, mask: Volume, config: BoneInstanceConfig) -> Self:
        """Downsample `mask`, which must extend `MARGIN_MM` beyond the bone or to the edge of the image."""
        grid = mask.grid
        volume_mm3 = np.count_nonzero(mask.array) * grid.voxel_volume_mm3
        face_areas_mm2 = [
            np.count_nonzero(mask.array.take(face, axis)) * grid.voxel_volume_mm3 / grid.spacing[axis]
            for axis in range(3)
            for face in (0, -1)
        ]
        is_truncated = max(face_areas_mm2) > config.truncation_area_ratio * volume_mm3 ** (2 / 3)
        spacing_mm = max(config.min_spacing_mm, float(np.cbrt(grid.volume_mm3 / config.max_voxel_count)))
        coarse = downsample_by_block_mean(mask, spacing_mm)
        occupancy = coarse.with_array(np.ceil(coarse.array * OCCUPANCY_SCALE).astype(np.uint8))
        return cls(occupancy, volume_mm3, is_truncated, config.point_count)

    @cached_property
    def points(self) -> Points:
        """A stratified sample of the bone's interior."""
        return sample_stratified_points(self.occupancy, self.point_count)

    @property
    def centre(self) -> Points:
        """The centroid of `points`."""
        return self.points.mean(axis=0)

    @property
    def fill_value(self) -> float:
        """The value of the mask outside its grid: NaN, for unknown, if the bone is truncated."""
        return np.nan if self.is_truncated else 0.0

    def resample_mask(self, grid: Grid) -> FloatArray:
        """Return the occupancy on `grid`, from 0 to 1, with `fill_value` outside the mask's own grid."""
        return resample(self.smooth_mask(0), grid, fill=self.fill_value).array

    def smooth_mask(self, sigma_mm: float) -> Volume:
        """Return the occupancy, from 0 to 1, at a total blur of `sigma_mm`."""
        fractions = self.occupancy.array / np.float32(OCCUPANCY_SCALE)
        return blur_to_sigma(self.occupancy.with_array(fractions), sigma_mm)


type InstancesByCase = dict[str, dict[str, BoneInstance]]
"""The bone instances of a training set, by case name and then by bone name."""


def extract_mask(labels: Volume, values: Sequence[int]) -> Volume:
    """Return the mask of the label `values`, cropped to its bounding box plus `MARGIN_MM`."""
    mask = Volume(reduce(or_, (labels.array == value for value in values)), labels.grid)
    return mask.cropped(find_bounding_box(mask.array, MARGIN_MM / mask.grid.spacing) or (slice(None),) * 3)


class RunningMean:
    """The voxel-wise mean of the arrays that are added one at a time, ignoring NaN."""

    def __init__(self, grid: Grid) -> None:
        self._total = np.zeros(grid.shape, np.float32)
        self.count = np.zeros(grid.shape, np.float32)

    def add_values(self, values: FloatArray) -> None:
        self._total += np.nan_to_num(values)
        self.count += np.isfinite(values)

    def compute_mean(self) -> FloatArray:
        """Return the mean, which is 0 where no array has a value."""
        return self._total / np.maximum(self.count, 1)


def compute_mean_mask(instances: Sequence[BoneInstance], poses: Affines, grid: Grid) -> Volume:
    """Return the mean of the masks on `grid`. Each pose maps the space of `grid` to one instance."""
    mean = RunningMean(grid)
    for instance, pose in zip(instances, poses, strict=True):
        mean.add_values(instance.resample_mask(grid.moved(pose)))
    return Volume(mean.compute_mean(), grid)
