"""The division of an atlas's bone into parts that can move separately."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from boneatlas.core.arrays import FloatArray, IntArray, Points
from boneatlas.registration.bone_guided.config import PiecewiseAffineConfig
from boneatlas.registration.sampling import AtlasSamples, Samples
from boneatlas.registration.transforms.piecewise_affine import compute_part_weights

K_MEANS_ITERATION_COUNT = 4


@dataclass(frozen=True, eq=False)
class SkeletonParts:
    """Compact clusters of an atlas's bone. They do not follow the boundaries between bones.

    Attributes:
        bone_tree: Points on the atlas's bone.
        part_indices: The part of each of those points.
        samples: For each part, the samples nearest to it, as one set for each affine stage.
        weights: The fraction of the bone that each part holds.
        gaps_mm: The shortest distance between each two parts, with shape `(parts, parts)`. It is infinite
            beyond `max_gap_mm`.
        joints: At `[a, b]`, the point of part b that is nearest to part a, with shape `(parts, parts, 3)`.
    """

    bone_tree: KDTree
    part_indices: IntArray
    samples: list[tuple[Samples, ...]]
    weights: FloatArray
    gaps_mm: FloatArray
    joints: Points


def cluster_points(points: Points, radius_mm: float) -> IntArray:
    """Return each point's cluster, from k-means that is initialised by farthest-point sampling."""
    centres, distances_mm = [], np.full(len(points), np.inf)
    while distances_mm.max() > radius_mm:
        centres.append(points[distances_mm.argmax()])
        distances_mm = np.minimum(distances_mm, np.linalg.norm(points - centres[-1], axis=1))
    for _ in range(K_MEANS_ITERATION_COUNT):
        cluster_indices = np.unique(KDTree(centres).query(points)[1], return_inverse=True)[1]
        centres = [points[cluster_indices == n].mean(axis=0) for n in range(cluster_indices.max() + 1)]
    return cluster_indices


def split_into_parts(
    atlas: AtlasSamples, part_indices: IntArray, config: PiecewiseAffineConfig
) -> SkeletonParts:
    """Divide `atlas` according to `part_indices`, which gives the part of each sample in its set "bone"."""
    points, part_count = atlas["bone"].points, part_indices.max() + 1
    bone_tree = KDTree(points)
    gaps_mm, joints = np.empty((part_count, part_count)), np.empty((part_count, part_count, 3))
    for part in range(part_count):
        part_tree = KDTree(points[part_indices == part])
        distances_mm = part_tree.query(points, distance_upper_bound=config.max_gap_mm)[0]
        order = np.lexsort((distances_mm, part_indices))
        nearest_indices = order[np.searchsorted(part_indices[order], range(part_count))]
        gaps_mm[part], joints[part] = distances_mm[nearest_indices], points[nearest_indices]

    def partition_samples(samples: Samples, count_per_part: int) -> list[Samples]:
        samples = samples.subsample(2 * count_per_part * part_count)
        sample_parts = part_indices[bone_tree.query(samples.points)[1]]
        return [samples.select(sample_parts == part).subsample(count_per_part) for part in range(part_count)]

    stage_samples = [partition_samples(atlas[stage.sampling], stage.sample_count) for stage in config.stages]
    part_samples = list(zip(*stage_samples, strict=True))
    weights = compute_part_weights(part_indices)
    return SkeletonParts(bone_tree, part_indices, part_samples, weights, gaps_mm, joints)
