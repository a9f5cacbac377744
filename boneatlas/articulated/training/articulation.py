"""Training the articulation: the joint tree, the mean posture, and the PCA of the log poses."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations, pairwise
from statistics import median

import numpy as np

from boneatlas.articulated.model.joints import (
    Articulation,
    compute_minimum_spanning_tree,
    find_contact,
    traverse_breadth_first,
)
from boneatlas.articulated.training.bone_instance import InstancesByCase
from boneatlas.common.anatomy import VERTEBRAE
from boneatlas.common.errors import InputError
from boneatlas.core.arrays import Affine, Affines, FloatArray, IntArray, Points
from boneatlas.core.poses import compute_mean_pose, create_translation

logger = logging.getLogger(__name__)

type PosesByBone = Sequence[dict[str, Affine]]
"""For each bone index, the bone's pose in each case that contains it, by case name."""

# Smaller singular values are rounding errors.
SINGULAR_VALUE_TOLERANCE = 1e-6


@dataclass(frozen=True)
class ArticulationConfig:
    """The parameters of training the articulation.

    Attributes:
        max_gap_case_count: The maximum number of cases in which the gap between two bones is measured.
        retained_variance_fraction: The fraction of the total variance that the principal components explain.
    """

    max_gap_case_count: int = 9
    retained_variance_fraction: float = 0.9


def build_joint_tree(
    instances: InstancesByCase, names: Sequence[str], config: ArticulationConfig
) -> IntArray:
    """Return the minimum spanning tree of the median gaps between bones, as pairs of indices into `names`.

    Consecutive vertebrae have a gap of 0. Otherwise a rib that touches both could connect them.

    Raises:
        InputError: The bones form groups that never appear in the same case.
    """
    gaps = np.full((len(names), len(names)), np.inf)
    consecutive_vertebrae = set(pairwise(VERTEBRAE))
    for (first_index, first), (second_index, second) in combinations(enumerate(names), 2):
        cases = [bones for bones in instances.values() if first in bones and second in bones]
        if cases and (first, second) in consecutive_vertebrae:
            gaps[first_index, second_index] = 0
        elif cases:
            gaps[first_index, second_index] = median(
                find_contact(bones[first].points, bones[second].points)[0]
                for bones in cases[: config.max_gap_case_count]
            )
    pairs = compute_minimum_spanning_tree(gaps)
    connected = {0, *(bone for bone, _, _ in traverse_breadth_first(pairs, 0))}
    if len(connected) < len(names):
        disconnected = ", ".join(name for index, name in enumerate(names) if index not in connected)
        raise InputError(
            f"No case shows where {disconnected} lie relative to {names[0]}. "
            "Add a case that has bones of both groups, or choose one group with `bones`."
        )
    return pairs


def normalize_to_mean_posture(poses: PosesByBone, pairs: IntArray) -> PosesByBone:
    """Return the poses from the atlas's space instead of from each bone's normalized coordinate system.

    In the atlas's space, every joint and the orientation and scale of the whole body are at their means.
    """
    bone_to_atlas = np.tile(np.eye(4), (len(poses), 1, 1))
    for bone, predecessor, _ in traverse_breadth_first(pairs, 0):
        relative_poses = [
            np.linalg.solve(poses[predecessor][case], pose)
            for case, pose in poses[bone].items()
            if case in poses[predecessor]
        ]
        bone_to_atlas[bone] = bone_to_atlas[predecessor] @ compute_mean_pose(np.array(relative_poses))
    linear_parts = np.array(
        [pose for by_case in _convert_to_atlas_space(poses, bone_to_atlas) for pose in by_case.values()]
    )
    linear_parts[:, :3, 3] = 0
    centred = create_translation(-bone_to_atlas[:, :3, 3].mean(axis=0)) @ bone_to_atlas
    return _convert_to_atlas_space(poses, compute_mean_pose(linear_parts) @ centred)


def train_articulation(
    poses: PosesByBone, pairs: IntArray, pivots: Points, config: ArticulationConfig
) -> Articulation:
    """Return the articulation with the covariance of `poses`, which are normalized to the mean posture."""
    generic, rows = Articulation.create_generic(pairs, pivots), []
    for case in sorted({case for by_case in poses for case in by_case}):
        has_bone = np.array([case in by_case for by_case in poses])
        twists = generic.compute_joint_twists(np.array([by_case.get(case, np.eye(4)) for by_case in poses]))
        rows.append(np.where(has_bone[pairs].all(axis=1)[:, None], twists, np.nan).ravel())
    covariance = estimate_joint_covariance(np.array(rows), config.retained_variance_fraction)
    return Articulation(pairs, pivots, covariance)


def estimate_joint_covariance(twists: FloatArray, retained_variance_fraction: float) -> FloatArray:
    """Return the covariance of the log poses, by principal component analysis (PCA; Eq. 1 and 4).

    It is the sum of three terms: the leading principal components, the isotropic residual of Moghaddam and
    Pentland, and the generic joint prior, which is the identity. The last term keeps the covariance
    invertible, even for a single case.

    Args:
        twists: One row of flattened joint twists per case, with a mean of zero, in units of
            `GENERIC_JOINT_SD`. The entries of a joint that a case lacks are NaN.
        retained_variance_fraction: The fraction of the total variance that the components must explain.
    """
    parameter_count = twists.shape[1]
    is_observed = np.isfinite(twists)
    normalized = np.where(is_observed, twists, 0) / np.sqrt(np.maximum(is_observed.sum(axis=0) - 1, 1))
    _, singular_values, components = np.linalg.svd(normalized, full_matrices=False)
    eigenvalues = singular_values[singular_values > SINGULAR_VALUE_TOLERANCE] ** 2
    if not len(eigenvalues):
        return np.eye(parameter_count)
    rank = int(np.searchsorted(np.cumsum(eigenvalues), retained_variance_fraction * eigenvalues.sum())) + 1
    residual_variance = eigenvalues[rank:].sum() / max(parameter_count - rank, 1)
    logger.info("PCA retains %d of %d components.", rank, len(eigenvalues))
    principal = (components[:rank].T * (eigenvalues[:rank] - residual_variance)) @ components[:rank]
    return principal + (residual_variance + 1) * np.eye(parameter_count)


def _convert_to_atlas_space(poses: PosesByBone, bone_to_atlas: Affines) -> PosesByBone:
    return [
        {case: pose @ atlas_to_bone for case, pose in by_case.items()}
        for atlas_to_bone, by_case in zip(np.linalg.inv(bone_to_atlas), poses, strict=True)
    ]
