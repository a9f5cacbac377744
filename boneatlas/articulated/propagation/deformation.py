"""The dense deformation from MR to CT: rigid inside each bone, and smooth and invertible between bones."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from boneatlas.articulated.propagation.rasterization import rasterize_labels
from boneatlas.common.errors import RegistrationError
from boneatlas.core.affine import create_affine_matrix, transform_points
from boneatlas.core.arrays import Affine, Affines
from boneatlas.core.distance import compute_distance_map
from boneatlas.core.filters import apply_gaussian
from boneatlas.core.grid import Grid
from boneatlas.core.resampling import resample
from boneatlas.core.volume import Volume
from boneatlas.registration.transforms.deformation import Deformation, create_control_grid

# A control point takes 24 bytes in the transform file. Above this count, as for a whole body, the control
# grid is not subdivided.
MAX_CONTROL_POINT_COUNT = 6_000_000


@dataclass(frozen=True)
class SkeletonDeformationConfig:
    """The parameters of `compute_skeleton_deformation`.

    Attributes:
        min_rigid_occupancy: The value of a bone's blurred mask above which a control point moves rigidly with
            it. This includes points just outside, so that the interpolation is rigid up to the surface.
        distance_exponent: The exponent of the inverse distance weighting of the bones' transforms.
        residual_sigmas: The standard deviations, in control points, with which the remaining error inside
            the bones is spread to their surroundings, one pass after another.
    """

    min_rigid_occupancy: float = 0.04
    distance_exponent: int = 3
    residual_sigmas: tuple[float, ...] = (2.5, 1.2)


def compute_skeleton_deformation(
    masks: Sequence[Volume], poses: Affines, mr_grid: Grid, config: SkeletonDeformationConfig
) -> Deformation:
    """Return the deformation that maps each point of `mr_grid` to the CT.

    `masks` are bones in the CT, and `poses` map them to the MR. The deformation is rigid inside each bone,
    except where two bones are pressed together so that it would fold.

    Raises:
        RegistrationError: The folding cannot be removed.
    """
    coarse_grid = create_control_grid(mr_grid)
    subdivision = 2 if 8 * coarse_grid.voxel_count <= MAX_CONTROL_POINT_COUNT else 1
    control_grid = Grid(
        tuple(subdivision * (np.array(coarse_grid.shape) - 1) + 1),
        coarse_grid.index_to_world @ create_affine_matrix(np.eye(3) / subdivision, np.zeros(3)),
    )
    posed_masks = [
        _blur_and_pose_mask(mask, control_grid.spacing[0] / 2, pose)
        for mask, pose in zip(masks, poses, strict=True)
    ]
    labels = rasterize_labels(posed_masks, control_grid, config.min_rigid_occupancy).array
    is_rigid = labels > 0
    rigid_indices, bone_indices = np.argwhere(is_rigid), labels[is_rigid].astype(int) - 1

    # Blend the bones' rigid transforms by inverse distance weighting, on the coarse grid.
    rigid_positions, coarse_points = np.empty((len(rigid_indices), 3)), coarse_grid.points()
    weighted_sum, total_weight = np.zeros((*coarse_grid.shape, 3)), np.zeros(coarse_grid.shape)
    for bone_index in np.unique(bone_indices):
        mr_to_ct, is_in_bone = np.linalg.inv(poses[bone_index]), bone_indices == bone_index
        indices = rigid_indices[is_in_bone]
        rigid_positions[is_in_bone] = transform_points(mr_to_ct @ control_grid.index_to_world, indices)
        coarse_mask = np.zeros(coarse_grid.shape, bool)
        coarse_mask[tuple(np.rint(indices / subdivision).astype(int).T)] = True
        distance_mm = compute_distance_map(coarse_mask, coarse_grid.spacing) + coarse_grid.spacing[0]
        weight = distance_mm**-config.distance_exponent
        weighted_sum += weight[..., None] * transform_points(mr_to_ct, coarse_points)
        total_weight += weight
    components = [
        resample(Volume(weighted_sum[..., axis] / total_weight, coarse_grid), control_grid, fill=None).array
        for axis in range(3)
    ]

    # The blend is not exact inside the bones. Spread its residual by normalized convolution.
    for sigma in config.residual_sigmas:
        normalization = apply_gaussian(is_rigid, sigma) + np.float32(0.05)
        for component, rigid_component in zip(components, rigid_positions.T, strict=True):
            residual = np.zeros_like(component)
            residual[is_rigid] = rigid_component - component[is_rigid]
            component += apply_gaussian(residual, sigma) / normalization
    ct_positions = np.stack(components, axis=-1).astype(np.float32, copy=False)
    ct_positions[is_rigid] = rigid_positions
    deformation = Deformation(control_grid, ct_positions).remove_folding()
    if deformation.compute_jacobians().min() <= 0:
        raise RegistrationError(
            "The poses of the bones in the MR cannot be joined without folding the CT. Check that both scans "
            "are of one patient, or give `labels` with only the bones of one region."
        )
    return deformation


def _blur_and_pose_mask(mask: Volume, sigma_mm: float, pose: Affine) -> Volume:
    margin = int(3 * sigma_mm / mask.grid.spacing.min()) + 1
    array = apply_gaussian(np.pad(mask.array, margin), sigma_mm / mask.grid.spacing)
    index_to_world = pose @ mask.grid.index_to_world @ create_affine_matrix(np.eye(3), np.full(3, -margin))
    return Volume(array, Grid(array.shape, index_to_world))
