"""Exhaustive search for patches of a CT's skeleton in an MR of any contrast, origin and field of view."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy.spatial import KDTree

from boneatlas.articulated.model.atlas import Bone
from boneatlas.articulated.propagation.sampling import HU_BIN_EDGES, TissueSamples, sample_ball
from boneatlas.core.arrays import Affines, FloatArray, Points
from boneatlas.core.grid import Grid
from boneatlas.core.intensities import AIR_HU
from boneatlas.core.volume import Volume
from boneatlas.registration.search.class_variance import (
    FAT,
    MARROW,
    NO_SIGNAL,
    SOFT_TISSUE,
    ClassVarianceConfig,
    ClassVarianceScorer,
)
from boneatlas.registration.search.driver import SearchTemplate, search_poses
from boneatlas.registration.search.rotations import convert_rotation_vectors

# The search merges the tissue classes into the four of `ClassVarianceScorer`.
_BIN_MIN_HU = np.array([AIR_HU, *HU_BIN_EDGES])
_SEARCH_CLASS_BY_TISSUE_CLASS = np.concatenate(
    [
        np.select(
            [_BIN_MIN_HU < -300, _BIN_MIN_HU < -30, _BIN_MIN_HU < 140],
            [NO_SIGNAL, FAT, SOFT_TISSUE],
            NO_SIGNAL,
        ),
        np.where(_BIN_MIN_HU < 580, MARROW, NO_SIGNAL),
    ]
)


@dataclass(frozen=True)
class PatchSearchConfig:
    """The parameters of `sample_patches` and `PatchSearch`.

    Attributes:
        patch_radius_mm: The radius of the bone in a patch. A patch this small is nearly rigid in any
            posture, and tolerates a rotation error of ten degrees.
        patch_margin_mm: The distance from that bone up to which a patch includes other tissue.
        patch_spacing_range_mm: The limits of the distance between patches, which is otherwise the radius of
            their bone.
        search_volume_litres: The limit on the number of patches times the volume of the MR. A large MR is
            slow to search, but is certain to contain some of a few patches.
        min_patch_count: The number of patches that is allowed however large the MR is.
        scorer: The parameters of the score of a pose.
    """

    patch_radius_mm: float = 40.0
    patch_margin_mm: float = 14.0
    patch_spacing_range_mm: tuple[float, float] = (28.0, 65.0)
    search_volume_litres: float = 400
    min_patch_count: int = 16
    scorer: ClassVarianceConfig = field(default_factory=ClassVarianceConfig)


@dataclass(frozen=True, eq=False)
class Patch:
    """Random points of the CT in and near bone, and the index of the bone at their centre."""

    bone_index: int
    points: Points


def sample_patches(
    bones: Sequence[Bone], sample_count: int, mr_grid: Grid, config: PatchSearchConfig
) -> list[Patch]:
    """Return patches of `sample_count` points each that together cover the skeleton."""
    rng = np.random.default_rng(0)
    points = np.concatenate([bone.points[::2] for bone in bones])
    bone_indices = np.repeat(np.arange(len(bones)), len(points) // len(bones))
    volumes = np.array([bone.volume_mm3 for bone in bones])[bone_indices]
    centre_distances = np.linalg.norm(
        points - np.array([bone.centre for bone in bones])[bone_indices], axis=1
    )
    tree, is_covered, seed_indices = KDTree(points), np.zeros(len(points), bool), []
    # Small bones come first, because the patch of a large neighbour easily covers one of them.
    for index in np.lexsort((centre_distances, volumes)):
        if not is_covered[index]:
            seed_indices.append(index)
            spacing_mm = np.clip(bones[bone_indices[index]].radius_mm, *config.patch_spacing_range_mm)
            is_covered[tree.query_ball_point(points[index], spacing_mm)] = True

    max_patch_count = max(
        int(config.search_volume_litres / (mr_grid.volume_mm3 / 1e6)), config.min_patch_count
    )
    patches = []
    for index in rng.permutation(seed_indices)[:max_patch_count]:
        near_indices = np.array(tree.query_ball_point(points[index], config.patch_radius_mm))
        selection = rng.choice(
            near_indices, sample_count, p=volumes[near_indices] / volumes[near_indices].sum()
        )
        offsets = sample_ball(rng, sample_count, config.patch_margin_mm)
        patches.append(Patch(int(bone_indices[index]), points[selection] + offsets))
    return patches


class PatchSearch:
    """Finds the poses at which the tissue classes of a patch best explain the contrast of `mr`."""

    def __init__(self, mr: Volume, config: PatchSearchConfig) -> None:
        self._scorer = ClassVarianceScorer(mr, config.patch_radius_mm + config.patch_margin_mm, config.scorer)
        self._sample_count = config.scorer.max_sample_count

    def find_poses(self, patch: TissueSamples, rotation_vectors: FloatArray, max_count: int) -> Affines:
        """Return up to `max_count` local maxima for `patch`, each with the best of `rotation_vectors`."""
        classes = _SEARCH_CLASS_BY_TISSUE_CLASS[patch.tissue_classes[: self._sample_count]]
        template = SearchTemplate(patch.points[: self._sample_count], classes, patch.points.mean(axis=0))
        return search_poses(self._scorer, template, convert_rotation_vectors(rotation_vectors), max_count)
