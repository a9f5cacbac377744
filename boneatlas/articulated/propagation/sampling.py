"""The CT axis of the joint histogram: points sampled around the bones, and the tissue class at each."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from boneatlas.articulated.model.appearance import downsample_by_block_mean
from boneatlas.articulated.model.atlas import Bone, sample_stratified_indices
from boneatlas.core.arrays import FloatArray, IntArray, Points
from boneatlas.core.blurring import TRIANGLE_SIGMA_VOXELS, blur_to_sigma
from boneatlas.core.filters import apply_gaussian
from boneatlas.core.grid import Grid
from boneatlas.core.resampling import sample_volume
from boneatlas.core.volume import Volume

# The bins are narrow around fat, muscle and marrow. With equal widths, those tissues would share two bins.
HU_BIN_EDGES = (-650, -300, -130, -70, -30, 10, 45, 85, 140, 210, 300, 420, 580, 800, 1100)
HU_BIN_COUNT = len(HU_BIN_EDGES) + 1
# Each bin gives one class outside the labels and one inside, because the blurred outer edge of the cortex
# has the same HU as marrow.
TISSUE_CLASS_COUNT = 2 * HU_BIN_COUNT


@dataclass(frozen=True)
class SamplingConfig:
    """The parameters of the sampling of the CT.

    Attributes:
        min_radius_mm: The distance from a small bone's surface up to which points are sampled. This is the
            dilation of about 5 mm in Section 4 of the paper.
        radius_fraction: That distance for a large bone, as a fraction of its radius. A shaft is uniform, so
            only the surrounding tissue determines the position along it.
        far_radius_factor: The factor by which the far points exceed that distance.
        reference_volume_mm3: The volume of a bone of relative size 1.
        relative_size_range: The limits of a bone's relative size.
        padding_hu: The mean intensity of a block at or below which the CT is treated as padding.
        padding_block_mm: The edge length of those blocks.
    """

    min_radius_mm: float = 6.0
    radius_fraction: float = 0.4
    far_radius_factor: float = 4.0
    reference_volume_mm3: float = 15_000.0
    relative_size_range: tuple[float, float] = (0.3, 6.0)
    padding_hu: float = -990
    padding_block_mm: float = 3.0


@dataclass(frozen=True, eq=False)
class TissueSamples:
    """A group of points of the CT that move together: those around one bone, or one search patch.

    Attributes:
        points: The positions in the CT, with shape `(n, 3)`.
        tissue_classes: The class of each point, from 0 to `TISSUE_CLASS_COUNT - 1`.
        relative_size: The weight of the group, as a multiple of a typical bone's.
    """

    points: Points
    tissue_classes: IntArray
    relative_size: float


class TissueClassifier:
    """Classifies points of `ct` at the resolution that an MR on `mr_grid` has after a blur of `sigma_mm`."""

    def __init__(self, ct: Volume, bone_mask: Volume, mr_grid: Grid, sigma_mm: float) -> None:
        # The slice thickness and the interpolation between slices each add a variance of spacing^2 / 12.
        # The axes of the two scans are assumed to be roughly parallel.
        sigmas_mm = np.maximum(sigma_mm, TRIANGLE_SIGMA_VOXELS * mr_grid.spacing)
        self._ct, self._bone_fraction = (
            blur_to_sigma(downsample_by_block_mean(volume, sigma_mm), sigmas_mm, TRIANGLE_SIGMA_VOXELS)
            for volume in (ct, bone_mask)
        )

    def classify_points(self, points: Points, relative_size: float) -> TissueSamples:
        hu_bins = np.digitize(sample_volume(self._ct, points), HU_BIN_EDGES)
        is_bone = sample_volume(self._bone_fraction, points) > 0.5
        return TissueSamples(points, hu_bins + HU_BIN_COUNT * is_bone, relative_size)


def find_padding(ct: Volume, config: SamplingConfig) -> Volume:
    """Return a mask of the blocks of `ct` that contain only air, and of their neighbours.

    A bone that ends there was cut off by the field of view of the CT, and continues in the MR.
    """
    blocks = downsample_by_block_mean(ct, config.padding_block_mm)
    return blocks.with_array(apply_gaussian(blocks.array <= config.padding_hu, 0.8) > 0.05)


def compute_relative_size(bone: Bone, config: SamplingConfig) -> float:
    """Return the weight of a bone, which grows with its surface area, as a multiple of a typical bone's."""
    return float(
        np.clip((bone.volume_mm3 / config.reference_volume_mm3) ** (2 / 3), *config.relative_size_range)
    )


def sample_points_around_bones(
    bones: Sequence[Bone], labels: Volume, sample_count: int, far_fraction: float, config: SamplingConfig
) -> list[Points]:
    """Return, for each bone, random points near its surface that lie in no other bone.

    Args:
        bones: The bones of a personalized atlas.
        labels: The index plus one of the bone at each voxel of the CT.
        sample_count: The number of points that are drawn for a bone of relative size 1.
        far_fraction: The fraction of the points that are drawn from a larger radius. Such a point is kept
            only if no other bone is nearer to it.
        config: The radii.
    """
    rng, points_by_bone = np.random.default_rng(0), []
    landmarks = np.array([bone.points[::4] for bone in bones])
    tree = KDTree(landmarks.reshape(-1, 3))
    for index, bone in enumerate(bones):
        mask = np.asarray(bone.probability, bool)
        surface = mask & (apply_gaussian(mask, 0.6) < 0.9)
        count = round(sample_count * max(compute_relative_size(bone, config), 0.5))
        is_far = rng.random(count) < far_fraction
        radius_mm = max(config.min_radius_mm, config.radius_fraction * bone.radius_mm)
        points = bone.grid.to_world(sample_stratified_indices(surface if surface.any() else mask, count))
        points += sample_ball(rng, count, radius_mm * np.where(is_far, config.far_radius_factor, 1))
        is_kept = np.isin(sample_volume(labels, points, nearest=True), (0, index + 1))
        is_kept[is_far] &= tree.query(points[is_far])[1] // landmarks.shape[1] == index
        points_by_bone.append(points[is_kept])
    return points_by_bone


def sample_ball(rng: np.random.Generator, count: int, radius_mm: float | FloatArray) -> Points:
    """Return `count` points that are uniformly distributed in a ball around the origin."""
    directions = rng.standard_normal((count, 3))
    return directions * (radius_mm * np.cbrt(rng.random(count)) / np.linalg.norm(directions, axis=1))[:, None]
