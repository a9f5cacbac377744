"""The personalized articulated atlas (Section 4): one patient's bones, in the space of their CT."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, combinations, count

import numpy as np
from scipy import ndimage
from scipy.linalg import block_diag
from scipy.spatial import KDTree

from boneatlas.articulated.model.atlas import ArticulatedAtlas, Bone
from boneatlas.articulated.model.joints import (
    GENERIC_JOINT_SD,
    Articulation,
    compute_minimum_spanning_tree,
    find_contact,
)
from boneatlas.common.anatomy import ANY_BONE, KNOWN_BONES, normalize_name, standardize_name
from boneatlas.core.arrays import Affine, FloatArray, IntArray, Mask
from boneatlas.core.boxes import find_bounding_box
from boneatlas.core.poses import SCALE, TRANSLATION, TWIST_SIZE, apply_poses, compute_adjoint
from boneatlas.core.volume import LabelMap, Volume

type BonePair = tuple[int, int]


@dataclass(frozen=True)
class PersonalizationConfig:
    """The parameters of `split_into_rigid_parts` and `personalize_atlas`.

    Attributes:
        min_part_volume_mm3: The volume from which a connected component of a label is a bone of its own.
        max_joint_gap_mm: Bones that are farther apart share no true joint, so the standard deviation of the
            prior between them grows in proportion to their distance.
        max_joint_sd_factor: The upper limit of that growth.
        scale_variance: The variance of the relative scale at a joint. It is small, which fixes the scales.
    """

    min_part_volume_mm3: float = 3000.0
    max_joint_gap_mm: float = 10.0
    max_joint_sd_factor: float = 4.0
    scale_variance: float = 1e-4


DEFAULT_PERSONALIZATION_CONFIG = PersonalizationConfig()


@dataclass(frozen=True, eq=False)
class RigidPart:
    """A label, or one separate bone in a label, that moves as a rigid body.

    Attributes:
        name: A unique name, derived from the name of the label.
        value: The value of the label.
        core_mask: The voxels that are fitted to the MR.
        full_mask: The voxels that are propagated: `core_mask` and the small components nearest to it.
    """

    name: str
    value: int
    core_mask: Volume
    full_mask: Volume


def is_known_bone(name: str) -> bool:
    """Return whether a label called `name` is certain to be one rigid bone."""
    return standardize_name(name) in set(KNOWN_BONES) - {ANY_BONE}


def split_into_rigid_parts(
    labels: LabelMap, config: PersonalizationConfig = DEFAULT_PERSONALIZATION_CONFIG
) -> list[RigidPart]:
    """Return one part for each label that names a known bone, and one for each large component of another."""
    parts: dict[str, RigidPart] = {}
    for value, name in sorted(labels.names.items()):
        mask = _crop_mask(Volume(labels.array == value, labels.grid))
        for core_mask, full_mask in [(mask, mask)] if is_known_bone(name) else _split_mask(mask, config):
            possible_names = chain([name], (f"{name}, part {number}" for number in count(2)))
            part_name = next(candidate for candidate in possible_names if candidate not in parts)
            parts[part_name] = RigidPart(part_name, value, core_mask, full_mask)
    return list(parts.values())


def personalize_atlas(
    parts: Sequence[RigidPart],
    trained_atlas: ArticulatedAtlas,
    ct_poses: Mapping[str, Affine],
    config: PersonalizationConfig = DEFAULT_PERSONALIZATION_CONFIG,
) -> ArticulatedAtlas:
    """Return an atlas of `parts` whose rest posture is that of the CT, and whose bones cannot change size.

    A joint that `trained_atlas` has keeps its learned covariance, and any other gets the generic prior.
    `ct_poses` has the pose of each bone of `trained_atlas` in the CT, by name. It is empty if that atlas was
    not adapted to the CT.
    """
    # The mask is also given as the appearance, which is never used: the metric samples the CT itself.
    masks = [part.core_mask for part in parts]
    bones = tuple(
        Bone(part.name, mask.grid, mask.array, mask.array, mask.array, 1)
        for part, mask in zip(parts, masks, strict=True)
    )
    trained_joints = _match_trained_joints(bones, trained_atlas)
    gaps_mm = _compute_gaps(bones, trained_joints)
    pairs = [
        (second, first) if (second, first) in trained_joints else (first, second)
        for first, second in compute_minimum_spanning_tree(gaps_mm).tolist()
    ]

    pivots, covariance = np.zeros((len(pairs), 3)), np.zeros((len(pairs) * TWIST_SIZE,) * 2)
    for joint_index, (first, second) in enumerate(pairs):
        pivots[joint_index] = find_contact(bones[first].points, bones[second].points)[1]
        sd_factor = np.clip(gaps_mm[first, second] / config.max_joint_gap_mm, 1, config.max_joint_sd_factor)
        standard_deviations = np.full(TWIST_SIZE, sd_factor)
        standard_deviations[TRANSLATION] *= sd_factor
        rows = _get_covariance_rows([joint_index])
        covariance[rows, rows] = standard_deviations**2

    if joint_indices := [index for index, pair in enumerate(pairs) if pair in trained_joints]:
        trained_indices = [trained_joints[pairs[index]] for index in joint_indices]
        poses = np.array([ct_poses.get(bones[pairs[index][0]].name, np.eye(4)) for index in joint_indices])
        if ct_poses:
            pivots[joint_indices] = apply_poses(poses, trained_atlas.articulation.pivots[trained_indices])
        # The twists are about the pivots, so only the linear part of a pose acts on their covariance.
        poses[:, :3, 3] = 0
        to_ct = block_diag(*(compute_adjoint(poses) * GENERIC_JOINT_SD / GENERIC_JOINT_SD[:, None]))
        rows, trained_rows = _get_covariance_rows(joint_indices), _get_covariance_rows(trained_indices)
        trained_covariance = trained_atlas.articulation.covariance[np.ix_(trained_rows, trained_rows)]
        covariance[np.ix_(rows, rows)] = to_ct @ trained_covariance @ to_ct.T

    covariance[SCALE::TWIST_SIZE] = covariance[:, SCALE::TWIST_SIZE] = 0
    np.fill_diagonal(covariance[SCALE::TWIST_SIZE, SCALE::TWIST_SIZE], config.scale_variance)
    articulation = Articulation(np.array(pairs, int).reshape(-1, 2), pivots, covariance)
    return ArticulatedAtlas(bones, articulation, "ct", anatomy=trained_atlas.anatomy)


def _match_trained_joints(bones: Sequence[Bone], trained_atlas: ArticulatedAtlas) -> dict[BonePair, int]:
    """Return the index of the joint of `trained_atlas` for each pair of `bones` that it connects by name."""
    index_by_name = {normalize_name(bone.name): index for index, bone in enumerate(bones)}
    joints = {}
    for joint_index, pair in enumerate(trained_atlas.articulation.pairs):
        first, second = (normalize_name(trained_atlas.names[index]) for index in pair)
        if first in index_by_name and second in index_by_name:
            joints[index_by_name[first], index_by_name[second]] = joint_index
    return joints


def _compute_gaps(bones: Sequence[Bone], trained_joints: Mapping[BonePair, int]) -> FloatArray:
    """Return the upper triangle of the distances between bones in mm, plus 1.

    A trained joint has the distance 0, so that the spanning tree always contains it.
    """
    gaps_mm, trees = np.zeros((len(bones),) * 2), [KDTree(bone.points[::4]) for bone in bones]
    for first, second in combinations(range(len(bones)), 2):
        if (first, second) not in trained_joints and (second, first) not in trained_joints:
            gaps_mm[first, second] = 1 + trees[first].query(bones[second].points[::10])[0].min()
    return gaps_mm


def _get_covariance_rows(joint_indices: Sequence[int]) -> IntArray:
    return np.add.outer(TWIST_SIZE * np.array(joint_indices), np.arange(TWIST_SIZE)).ravel()


def _crop_mask(mask: Volume) -> Volume:
    box = find_bounding_box(mask.array, 1)
    assert box
    return Volume(mask.array[box].copy(), mask.grid.cropped(box))


def _split_mask(mask: Volume, config: PersonalizationConfig) -> Iterator[tuple[Volume, Volume]]:
    """Yield each large connected component, largest first: alone, and with the small ones nearest to it."""
    voxel_indices, component_ids = np.argwhere(mask.array), ndimage.label(mask.array)[0][mask.array]
    volumes_mm3 = np.bincount(component_ids) * mask.grid.voxel_volume_mm3
    large_count = max(np.count_nonzero(volumes_mm3 >= config.min_part_volume_mm3), 1)
    large_ids = np.argsort(-volumes_mm3, kind="stable")[:large_count]
    is_large, assigned_ids = np.isin(component_ids, large_ids), component_ids.copy()
    tree = KDTree(mask.grid.to_world(voxel_indices[is_large][::5]))
    _, nearest_indices = tree.query(mask.grid.to_world(voxel_indices[~is_large]))
    assigned_ids[~is_large] = component_ids[is_large][::5][nearest_indices]

    def create_mask(is_selected: Mask) -> Volume:
        array = np.zeros_like(mask.array)
        array[tuple(voxel_indices[is_selected].T)] = True
        return _crop_mask(mask.with_array(array))

    for component_id in large_ids:
        yield create_mask(component_ids == component_id), create_mask(assigned_ids == component_id)
