"""What one patient's skeleton cannot do between two scans: dislocate a joint, or put one bone in another.

The Gaussian prior of the articulation is soft, so image evidence at a wrong vertebral level can outweigh it.
These penalties are zero for any physiological posture, and rise steeply beyond it.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import combinations
from typing import override

import numpy as np

from boneatlas.articulated.model.appearance import downsample_by_block_mean
from boneatlas.articulated.model.atlas import ArticulatedAtlas, Bone
from boneatlas.articulated.model.joints import GENERIC_JOINT_SD, Articulation
from boneatlas.common.anatomy import VERTEBRAE, standardize_name
from boneatlas.core.affine import transform_points
from boneatlas.core.arrays import Affines, FloatArray, Mask, Points
from boneatlas.core.distance import compute_distance_map
from boneatlas.core.grid import Grid
from boneatlas.core.poses import (
    ROTATION,
    TRANSLATION,
    TWIST_SIZE,
    compute_adjoint,
    compute_point_jacobian,
    create_translation,
)
from boneatlas.core.resampling import sample_volume
from boneatlas.core.volume import Volume

_SPINAL_CHAIN = ("skull", *VERTEBRAE)
# The last thoracic vertebra is usually T12, although the list of names has T13.
_SPINAL_JOINTS = {frozenset(pair) for pair in (*zip(_SPINAL_CHAIN, VERTEBRAE, strict=False), ("T12", "L1"))}


@dataclass(frozen=True)
class ConstraintConfig:
    """The parameters of `constrain_atlas`. The ranges are changes of posture from the CT to the MR.

    Attributes:
        max_spinal_rotation_deg: The range of motion of a joint of the spine.
        max_upper_cervical_rotation_deg: The range of motion of the two joints of C1.
        max_spinal_translation_mm: The range of translation at the pivot of a joint of the spine.
        max_upper_cervical_translation_mm: That range at the two joints of C1, whose axes are far from their
            surfaces of contact.
        range_sd: The standard deviation of the penalty beyond a range, in units of `GENERIC_JOINT_SD`.
        contact_distance_mm: The points of a bone within this distance of another are tested for penetration.
        contact_point_count: The maximum number of such points for a pair of bones.
        penetration_tolerance_mm: The depth that is not penalized. Labels of adjacent bones often touch,
            because they include the joint space.
        penetration_sd_mm: The standard deviation of the penalty on the depth of each point beyond that.
        distance_spacing_mm: The voxel size to which a finer mask is reduced for its distance map.
    """

    max_spinal_rotation_deg: float = 20.0
    max_upper_cervical_rotation_deg: float = 50.0
    max_spinal_translation_mm: float = 2.0
    max_upper_cervical_translation_mm: float = 5.0
    range_sd: float = 0.1
    contact_distance_mm: float = 10.0
    contact_point_count: int = 300
    penetration_tolerance_mm: float = 1.0
    penetration_sd_mm: float = 1.0
    distance_spacing_mm: float = 1.5


@dataclass(frozen=True, eq=False)
class _Contact:
    """`points` of bone `first` that are near bone `second`, and the depth in mm inside that bone."""

    first: int
    second: int
    points: Points
    depth: Volume


@dataclass(frozen=True, eq=False)
class ConstrainedArticulation(Articulation):
    """An articulation whose energy also penalizes joints beyond their range, and penetration.

    Attributes:
        ranges: The maximum norm of the rotation and of the translation of each joint, in units of
            `GENERIC_JOINT_SD`, with shape `(joint_count, 2)`. It is infinite for a joint of unknown kind.
        contacts: The pairs of bones that are tested for penetration.
        config: The stiffness of the penalties.
    """

    ranges: FloatArray
    contacts: Sequence[_Contact]
    config: ConstraintConfig

    @override
    def compute_energy(self, poses: Affines) -> tuple[float, FloatArray, FloatArray]:
        energy, gradient, hessian = super().compute_energy(poses)
        for contact in self.contacts:
            relative_pose = np.linalg.solve(poses[contact.second], poses[contact.first])
            points = transform_points(relative_pose, contact.points)
            excess_mm = sample_volume(contact.depth, points) - self.config.penetration_tolerance_mm
            if not (is_inside := excess_mm > 0).any():
                continue
            points, residuals = points[is_inside], excess_mm[is_inside] / self.config.penetration_sd_mm
            stencil = points + np.multiply.outer([0.5, -0.5], np.eye(3))[:, :, None]
            depths = sample_volume(contact.depth, stencil.reshape(-1, 3)).reshape(2, 3, -1)
            normals = (depths[0] - depths[1]).T / self.config.penetration_sd_mm
            derivatives = np.einsum("na,nab->nb", normals, compute_point_jacobian(points))
            jacobian = np.hstack([derivatives @ compute_adjoint(relative_pose), -derivatives])
            rows = np.add.outer(TWIST_SIZE * np.array([contact.first, contact.second]), range(TWIST_SIZE))
            energy += float(residuals @ residuals) / 2
            gradient[rows.ravel()] += residuals @ jacobian
            hessian[np.ix_(rows.ravel(), rows.ravel())] += jacobian.T @ jacobian
        return energy, gradient, hessian

    @override
    def compute_twist_energy(self, twists: FloatArray) -> tuple[float, FloatArray, FloatArray]:
        energy, gradient, hessian = super().compute_twist_energy(twists)
        hessian = hessian.copy()
        for components, limits in zip((ROTATION, TRANSLATION), self.ranges.T, strict=True):
            norms = np.linalg.norm(twists[:, components], axis=1)
            for index in np.flatnonzero(norms > limits):
                direction, excess = twists[index, components] / norms[index], norms[index] - limits[index]
                rows = slice(index * TWIST_SIZE + components.start, index * TWIST_SIZE + components.stop)
                radial, stiffness = np.outer(direction, direction), self.config.range_sd**-2
                energy += stiffness * excess**2 / 2
                gradient[rows] += stiffness * excess * direction
                hessian[rows, rows] += stiffness * (radial + excess / norms[index] * (np.eye(3) - radial))
        return energy, gradient, hessian


def find_spinal_joints(atlas: ArticulatedAtlas) -> Mask:
    """Return whether each joint connects two consecutive bones of the skull and the spine, by their names."""
    names = [standardize_name(name) for name in atlas.names]
    pairs = atlas.articulation.pairs
    return np.array([{names[first], names[second]} in _SPINAL_JOINTS for first, second in pairs], bool)


def constrain_atlas(
    atlas: ArticulatedAtlas, config: ConstraintConfig, *, with_contacts: bool = True
) -> ArticulatedAtlas:
    """Return the personalized `atlas` with ranges of motion and, if `with_contacts`, non-penetration."""
    joints, names = atlas.articulation, np.array([standardize_name(name) for name in atlas.names])
    ranges = (
        np.where(
            (names[joints.pairs] == "C1").any(axis=1, keepdims=True),
            (np.radians(config.max_upper_cervical_rotation_deg), config.max_upper_cervical_translation_mm),
            (np.radians(config.max_spinal_rotation_deg), config.max_spinal_translation_mm),
        )
        / GENERIC_JOINT_SD[[ROTATION.start, TRANSLATION.start]]
    )
    ranges[~find_spinal_joints(atlas)] = np.inf
    contacts = _find_contacts(atlas.bones, config) if with_contacts else []
    articulation = ConstrainedArticulation(
        joints.pairs, joints.pivots, joints.covariance, ranges, contacts, config
    )
    return replace(atlas, articulation=articulation)


def _find_contacts(bones: Sequence[Bone], config: ConstraintConfig) -> list[_Contact]:
    """Return, for each pair of nearby bones, the points of the smaller that could enter the larger."""

    @cache
    def get_depth_map(index: int) -> Volume:
        return _compute_depth_map(bones[index], config)

    contacts = []
    for first, second in combinations(np.argsort([bone.volume_mm3 for bone in bones]).tolist(), 2):
        points, corners = bones[first].points, bones[second].grid.corners
        margin_mm = config.contact_distance_mm
        points = points[
            ((points > corners.min(0) - margin_mm) & (points < corners.max(0) + margin_mm)).all(1)
        ]
        if not len(points):
            continue
        depth = get_depth_map(second)
        depths_mm = sample_volume(depth, points)
        # The posture of the CT is possible by definition, so a point that is already inside is not tested.
        points = points[(depths_mm > -margin_mm) & (depths_mm < config.penetration_tolerance_mm)]
        if len(points):
            stride = math.ceil(len(points) / config.contact_point_count)
            contacts.append(_Contact(first, second, points[::stride], depth))
    return contacts


def _compute_depth_map(bone: Bone, config: ConstraintConfig) -> Volume:
    """Return the signed distance to the surface of `bone`, positive inside, up to the contact distance."""
    blocks = downsample_by_block_mean(Volume(bone.probability, bone.grid), config.distance_spacing_mm)
    spacing = blocks.grid.spacing
    margins = np.ceil(config.contact_distance_mm / spacing).astype(int) + 1
    mask = np.pad(blocks.array >= min(0.5, blocks.array.max()), margins[:, None])
    half_voxel_mm = spacing.min() / 2
    depth = np.where(
        mask,
        compute_distance_map(~mask, spacing) - half_voxel_mm,
        half_voxel_mm - compute_distance_map(mask, spacing),
    )
    return Volume(depth, Grid(mask.shape, blocks.grid.index_to_world @ create_translation(-margins)))
