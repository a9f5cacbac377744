"""The cropping of a large atlas to the region that a small target shows, such as the neck of a whole body."""

import logging

import numpy as np

from boneatlas.core.arrays import Affine, Affines
from boneatlas.core.grid import Grid
from boneatlas.registration.bone_guided.config import BoneGuidedConfig
from boneatlas.registration.bone_guided.parts import cluster_points
from boneatlas.registration.bone_guided.search import search_atlas_poses
from boneatlas.registration.features import FeaturePyramid
from boneatlas.registration.optimizers.affine import AffineOptimizer, suppress_duplicate_poses
from boneatlas.registration.sampling import AtlasSamples, Samples

logger = logging.getLogger(__name__)


def crop_atlas_to_target(
    atlas: AtlasSamples, target: FeaturePyramid, config: BoneGuidedConfig
) -> tuple[AtlasSamples, Affine | None]:
    """Return the samples that map into or near the target, and the pose that maps them there.

    An atlas that is small, or in which the target is not found, is returned whole and with the pose None.
    """
    cropping, region_stage = config.cropping, config.cropping.region_stage
    coarse_samples = atlas[region_stage.sampling]
    coarse_features = target[config.get_spacing_mm(region_stage.sampling)]
    grid = coarse_features.grid
    box_volume_mm3 = np.ptp(atlas["bone"].points, axis=0).prod()
    if box_volume_mm3 < max(cropping.min_size_ratio * grid.volume_mm3, cropping.min_box_volume_mm3):
        return atlas, None
    optimizer = AffineOptimizer(config.create_scorer(), config.affine_optimizer)

    def find_region_poses(region: Samples) -> Affines:
        search_samples = region.subsample(cropping.search_sample_count)
        poses = search_atlas_poses(
            search_samples, coarse_features, cropping.search_pose_count, config.search, config.search_peaks
        )
        poses, scores = optimizer.optimize_poses(
            region.subsample(region_stage.sample_count), coarse_features, poses, region_stage.iteration_count
        )
        return suppress_duplicate_poses(
            poses, scores, region, cropping.min_pose_distance_mm, region_stage.pose_count
        )

    def refine_pose(pose: Affine) -> tuple[float, Affine]:
        for stage in cropping.refinement_stages:
            inside = _select_inside(atlas[stage.sampling], pose, grid, margin_mm=0)
            if len(inside.points) < cropping.min_sample_count:
                return 0.0, pose
            features = target[config.get_spacing_mm(stage.sampling)]
            [pose], [score] = optimizer.optimize_poses(
                inside.subsample(stage.sample_count), features, pose[None], stage.iteration_count
            )
        overlap_fraction = len(inside.points) * inside.volume_mm3 / config.overlap.compute_capacity_mm3(grid)
        return score * min(overlap_fraction, 1) ** config.overlap.exponent, pose

    # Each region is searched for separately. Otherwise the regions with most bone would supply every pose.
    radius_mm = max(cropping.region_radius_ratio * np.cbrt(grid.volume_mm3), cropping.min_region_radius_mm)
    region_indices = cluster_points(coarse_samples.points, radius_mm)
    regions = (coarse_samples.select(region_indices == index) for index in range(region_indices.max() + 1))
    fits = (refine_pose(pose) for region in regions for pose in find_region_poses(region))
    best_score, best_pose = max(fits, key=lambda fit: fit[0])
    logger.debug("The best region of the atlas scores %.3f.", best_score)
    cropped_atlas = {
        name: _select_inside(samples, best_pose, grid, cropping.margin_mm) for name, samples in atlas.items()
    }
    if len(cropped_atlas["bone"].points) < cropping.min_sample_count:
        return atlas, None
    return cropped_atlas, best_pose


def _select_inside(samples: Samples, pose: Affine, grid: Grid, margin_mm: float) -> Samples:
    """Return the samples that `pose` maps to within `margin_mm` of the field of view of `grid`."""
    half_shape = np.array(grid.shape) / 2
    to_index = (grid.world_to_index @ pose)[:3].astype(np.float32)
    centred_indices = to_index[:, :3] @ samples.points.T + (to_index[:, 3] + 0.5 - half_shape)[:, None]
    limits = half_shape + margin_mm / grid.spacing
    return samples.select((np.abs(centred_indices) < limits[:, None]).all(axis=0))
