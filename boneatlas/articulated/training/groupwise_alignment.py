"""Group-wise alignment: the coordinate system in which one bone's masks from all cases overlap most.

Each iteration registers every mask to the current mean mask with a similarity transform, and then
recomputes the mean (Steger, Jung and Wesarg, section 2.1).
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from boneatlas.articulated.fitting.ncc_metric import NccMetric, compute_neighbourhood_weight, sample_template
from boneatlas.articulated.fitting.optimizer import (
    compute_displacement_matrix,
    create_weak_prior_precision,
    fit_single_bone,
)
from boneatlas.articulated.training.bone_instance import MARGIN_MM, BoneInstance, compute_mean_mask
from boneatlas.core.arrays import Affines, FloatArray
from boneatlas.core.blurring import blur_to_sigma
from boneatlas.core.boxes import compute_bounds, create_bounding_grid
from boneatlas.core.grid import Grid
from boneatlas.core.poses import SCALE, TWIST_SIZE, create_rotation, create_translation, exp_twist, get_scale
from boneatlas.core.volume import Volume

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class GroupwiseAlignmentConfig:
    """The parameters of group-wise alignment.

    Attributes:
        iteration_count: The number of times that all masks are registered and the mean is updated.
        optimizer_iteration_count: The maximum number of Gauss-Newton steps at each smoothing level.
        min_spacing_mm: The smallest voxel size of the mean mask.
        max_voxel_count: The approximate maximum number of voxels of the mean mask.
        sample_count: The number of points at which the metric samples the mean mask.
        min_sigmas_mm: The minimum Gaussian sigma of each smoothing level, from coarse to fine.
        radius_to_sigma_ratios: The ratio of a large bone's radius of gyration to the sigma of each level.
        log_scale_sd: The standard deviation of the prior on the log scale of a pose.
        initial_rotation_deg: The first iteration also starts from rotations by this angle about each axis.
        min_reference_volume_fraction: The initial reference must exceed this fraction of the upper quartile
            of the volumes. A scan that is padded with air can truncate a bone that does not touch its edge.
    """

    iteration_count: int = 3
    optimizer_iteration_count: int = 8
    min_spacing_mm: float = 2.0
    max_voxel_count: int = 100_000
    sample_count: int = 2000
    min_sigmas_mm: tuple[float, ...] = (3.0, 1.5)
    radius_to_sigma_ratios: tuple[float, ...] = (10.0, 25.0)
    log_scale_sd: float = 0.15
    initial_rotation_deg: float = 30.0
    min_reference_volume_fraction: float = 0.6


def align_groupwise(
    instances: Sequence[BoneInstance], config: GroupwiseAlignmentConfig
) -> tuple[Affines, FloatArray]:
    """Return the pose of each instance, and the normalized cross-correlation of its mask with the mean.

    A pose maps the bone's normalized coordinate system, which is centred on the bone, to the instance's
    case. The geometric mean of the poses' scales is 1.
    """
    reference = _select_reference(instances, config.min_reference_volume_fraction)
    points = reference.points - reference.centre
    grid = create_bounding_grid(points, config.min_spacing_mm, config.max_voxel_count, margin_mm=MARGIN_MM)
    displacement_matrix = compute_displacement_matrix(points)
    radius_mm = float(np.sqrt(points.var(axis=0).sum()))
    sigmas_mm = np.maximum(config.min_sigmas_mm, np.divide(radius_mm, config.radius_to_sigma_ratios)).tolist()
    precision = create_weak_prior_precision(np.zeros(3), config.log_scale_sd)

    poses = create_translation(np.array([instance.centre for instance in instances]))
    similarities = np.ones(len(instances))
    mean_mask = compute_mean_mask([reference], create_translation(reference.centre[None]), grid)
    for iteration in range(config.iteration_count if len(instances) > 1 else 0):
        weight = compute_neighbourhood_weight(mean_mask)
        templates = [
            sample_template(blur_to_sigma(mean_mask, sigma), weight, config.sample_count)
            for sigma in sigmas_mm
        ]
        for index, instance in enumerate(instances):
            metrics = [
                NccMetric([template], _smooth_and_pad(instance, sigma, radius_mm))
                for template, sigma in zip(templates, sigmas_mm, strict=True)
            ]
            if iteration == 0:
                starts = poses[index] @ _create_starts(instance, reference, config.initial_rotation_deg)
            else:
                starts = poses[index, None]
            candidates, _ = fit_single_bone(
                metrics, 0, starts, displacement_matrix, starts, precision, config.optimizer_iteration_count
            )
            scores = metrics[-1].evaluate([0] * len(candidates), candidates).similarity
            poses[index], similarities[index] = candidates[scores.argmax()], scores.max()
        mean_mask = compute_mean_mask(instances, poses, grid)
        logger.debug("Iteration %d: mean NCC %.3f of %d masks.", iteration, similarities.mean(), len(poses))
    mean_log_scale = np.log(get_scale(poses)).mean()
    return poses @ exp_twist(-mean_log_scale * np.eye(TWIST_SIZE)[SCALE]), similarities


def _select_reference(instances: Sequence[BoneInstance], min_volume_fraction: float) -> BoneInstance:
    """Return the complete instance of median volume or, if none is complete, the largest."""
    min_volume_mm3 = min_volume_fraction * np.quantile([instance.volume_mm3 for instance in instances], 0.75)
    by_volume = sorted(instances, key=lambda instance: instance.volume_mm3)
    complete = [
        instance
        for instance in by_volume
        if not instance.is_truncated and instance.volume_mm3 > min_volume_mm3
    ]
    return complete[len(complete) // 2] if complete else by_volume[-1]


def _smooth_and_pad(instance: BoneInstance, sigma_mm: float, margin_mm: float) -> Volume:
    """Return the smoothed mask, padded with background beyond each face that the bone does not touch."""
    mask, occupancy = instance.smooth_mask(sigma_mm), instance.occupancy.array
    pad_widths = np.array(
        [
            [0 if occupancy.take(face, axis).any() else int(margin_mm / spacing) for face in (0, -1)]
            for axis, spacing in enumerate(mask.grid.spacing)
        ]
    )
    array = np.pad(mask.array, pad_widths)
    return Volume(array, Grid(array.shape, mask.grid.index_to_world @ create_translation(-pad_widths[:, 0])))


def _create_starts(instance: BoneInstance, reference: BoneInstance, rotation_deg: float) -> Affines:
    """Return the initial poses of the multi-start search, relative to the alignment of the centroids."""
    rotation_vectors = np.radians(rotation_deg) * np.vstack([np.zeros(3), np.eye(3), -np.eye(3)])
    rotations = create_rotation(rotation_vectors, np.zeros(3))
    if not instance.is_truncated:
        scale = np.cbrt(instance.volume_mm3 / reference.volume_mm3)
        return rotations @ np.diag([scale, scale, scale, 1])
    # Truncation displaces the centroid, but one face of the bounding box along each axis is still correct.
    points, reference_points = instance.points - instance.centre, reference.points - reference.centre
    lower_offsets, upper_offsets = map(
        np.diag, np.subtract(compute_bounds(points), compute_bounds(reference_points))
    )
    return np.concatenate([rotations, create_translation(np.vstack([lower_offsets, upper_offsets]))])
