"""The articulated atlas of Steger, Jung and Wesarg (section 2.1).

The atlas's space is the mean posture of the training cases, in LPS millimetres.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from boneatlas.articulated.model.joints import Articulation
from boneatlas.articulated.model.region_anatomy import NECK_ANATOMY, RegionAnatomy
from boneatlas.common.anatomy import normalize_name
from boneatlas.common.errors import InputError
from boneatlas.core.affine import transform_points
from boneatlas.core.arrays import Affine, FloatArray, IntArray, Mask, Points, Voxels
from boneatlas.core.grid import Grid
from boneatlas.core.indexing import unravel_indices
from boneatlas.core.resampling import sample_volume
from boneatlas.core.volume import Volume

# Around a smaller label, most of the metric's samples lie in soft tissue and do not constrain its pose.
MIN_BONE_VOLUME_MM3 = 100.0
BONE_POINT_COUNT = 2000


@dataclass(frozen=True, eq=False)
class Bone:
    """The shape and appearance of one bone, which the paper calls an atlas item.

    Attributes:
        name: The name of the bone's label.
        grid: The axial grid of the three arrays, in the atlas's space.
        probability: The probability map, from 0 to 1.
        appearance: The mean of `compute_features` over the training cases.
        valid_mask: True where enough training cases contribute to `appearance`.
        case_count: The number of training cases that were averaged.
    """

    name: str
    grid: Grid
    probability: Voxels
    appearance: Voxels
    valid_mask: Mask
    case_count: int

    @cached_property
    def points(self) -> Points:
        """A stratified sample of the region where the probability exceeds half of its maximum."""
        density = self.probability * (self.probability > self.probability.max() / 2)
        return sample_stratified_points(Volume(density, self.grid), BONE_POINT_COUNT)

    @cached_property
    def centre(self) -> Points:
        """The centroid of `points`."""
        return self.points.mean(axis=0)

    @cached_property
    def radius_mm(self) -> float:
        """The radius of gyration: the root mean square distance of `points` from the centre."""
        return float(np.sqrt(self.points.var(axis=0).sum()))

    @cached_property
    def volume_mm3(self) -> float:
        """The integral of the probability map."""
        return float(self.probability.sum()) * self.grid.voxel_volume_mm3

    def sample_probability(self, points: Points) -> FloatArray:
        """Return the probability of the voxel nearest to each of `points`, which are in the atlas's space."""
        return sample_volume(Volume(self.probability, self.grid), points, nearest=True)


@dataclass(frozen=True, eq=False)
class ArticulatedAtlas:
    """A set of bones, and a statistical model of their relative poses.

    Attributes:
        bones: The shape and appearance of each bone. A bone's index here identifies it everywhere else.
        articulation: The joints between the bones.
        modality: The kind of image that the appearance was trained on: "ct" or "mr".
        terms: The terms of use and credits, which reports quote. They may be empty.
        anatomy: The parameters of a fit that depend on the body region.
    """

    bones: tuple[Bone, ...]
    articulation: Articulation
    modality: str
    terms: str = ""
    anatomy: RegionAnatomy = NECK_ANATOMY

    @property
    def names(self) -> list[str]:
        """The name of each bone."""
        return [bone.name for bone in self.bones]

    @property
    def centres(self) -> Points:
        """The centre of each bone in the atlas's space, with shape `(bone_count, 3)`."""
        return np.array([bone.centre for bone in self.bones])

    def get_bone_index(self, name: str) -> int:
        """Return the index of the bone called `name`, in any spelling that `normalize_name` equates.

        Raises:
            InputError: The atlas has no such bone.
        """
        keys = [normalize_name(bone_name) for bone_name in self.names]
        if normalize_name(name) not in keys:
            raise InputError(f"The atlas has no bone named {name!r}. Use one of {', '.join(self.names)}.")
        return keys.index(normalize_name(name))


def compute_fraction_in_fov(grid: Grid, points: Points, pose: Affine) -> float:
    """Return the fraction of `points` that `pose` maps into the field of view of `grid`."""
    return float(grid.contains(transform_points(pose, points)).mean())


def sample_stratified_indices(density: Voxels, count: int) -> IntArray:
    """Draw `count` voxels in proportion to `density`, by stratified sampling with a fixed seed.

    The result has shape `(count, 3)`.
    """
    candidates = np.flatnonzero(density)
    cumulative = np.cumsum(density.ravel()[candidates], dtype=np.float64)
    levels = (np.arange(count) + np.random.default_rng(0).random(count)) * cumulative[-1] / count
    return unravel_indices(candidates[np.searchsorted(cumulative, levels)], density.shape)


def sample_stratified_points(density: Volume, count: int) -> Points:
    """Return the world positions of the voxels that `sample_stratified_indices` draws."""
    return density.grid.to_world(sample_stratified_indices(density.array, count))
