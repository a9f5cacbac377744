"""Bone-guided registration of an atlas, which compares the images mainly on and near the atlas's bone.

1. A large atlas is cropped to the region that the target shows.
2. An exhaustive search proposes rigid poses, and affine registration refines and ranks them.
3. A skeleton with many parts gets a piecewise-affine transform.
4. Each candidate gets a coarse free-form registration, because a spine also matches when it is shifted by
   one vertebra.
5. The best candidate gets a fine free-form registration.
"""

import logging
from collections.abc import Sequence

import numpy as np

from boneatlas.core.arrays import Affines
from boneatlas.core.boxes import create_bounding_grid
from boneatlas.registration.bone_guided.config import DEFAULT_CONFIG, BoneGuidedConfig, FreeFormStage
from boneatlas.registration.bone_guided.cropping import crop_atlas_to_target
from boneatlas.registration.bone_guided.parts import cluster_points, split_into_parts
from boneatlas.registration.bone_guided.piecewise_affine import fit_piecewise_affine
from boneatlas.registration.bone_guided.preparation import is_large_image
from boneatlas.registration.bone_guided.search import search_atlas_poses
from boneatlas.registration.features import FeaturePyramid, Features
from boneatlas.registration.optimizers.affine import AffineOptimizer, suppress_duplicate_poses
from boneatlas.registration.optimizers.free_form import FreeFormOptimizer
from boneatlas.registration.sampling import AtlasSamples
from boneatlas.registration.transforms.free_form import FreeFormTransform

logger = logging.getLogger(__name__)


def register_bone_guided(
    atlas: AtlasSamples, target: FeaturePyramid, config: BoneGuidedConfig = DEFAULT_CONFIG
) -> FreeFormTransform:
    """Return the transform from the atlas to the target. Their initial positions do not matter."""
    atlas, crop_pose = crop_atlas_to_target(atlas, target, config)
    registration = _Registration(atlas, target, config)
    poses = registration.find_affine_poses()
    if crop_pose is not None:
        poses = np.array([crop_pose, *poses])
    candidates = [
        registration.run_free_form_stages(config.candidate_stages, initial_transform)
        for initial_transform in registration.create_initial_transforms(poses)
    ]
    best_candidate = registration.select_best_candidate(candidates)
    return registration.run_free_form_stages(config.final_stages, best_candidate)


class _Registration:
    """The steps of the registration of one cropped atlas to one target."""

    def __init__(self, atlas: AtlasSamples, target: FeaturePyramid, config: BoneGuidedConfig) -> None:
        self._atlas = atlas
        self._target = target
        self._config = config
        self._scorer = config.create_scorer()
        self._part_indices = cluster_points(atlas["bone"].points, config.piecewise_affine.part_radius_mm)
        self._is_piecewise = self._part_indices.max() + 1 >= config.piecewise_affine.min_part_count

    def find_affine_poses(self) -> Affines:
        """Return distinct affine poses of the whole atlas, best first."""
        atlas, config = self._atlas, self._config
        is_whole_body = self._is_piecewise and is_large_image(self._get_features("search").grid, config)
        sampling = "overview" if is_whole_body else "search"
        features = self._get_features(sampling)
        poses = search_atlas_poses(
            atlas[sampling], features, config.search_pose_count, config.search, config.search_peaks
        )
        optimizer = AffineOptimizer(self._scorer, config.affine_optimizer)
        for stage in config.affine_stages:
            samples = atlas[stage.sampling].subsample(stage.sample_count)
            features = self._get_features(stage.sampling)
            poses, scores = optimizer.optimize_poses(samples, features, poses, stage.iteration_count)
            logger.debug("The best pose of the affine stage '%s' scores %.3f.", stage.sampling, scores.max())
            poses = suppress_duplicate_poses(
                poses, scores, atlas["search"], config.min_pose_distance_mm, stage.pose_count
            )
        return poses

    def create_initial_transforms(self, poses: Affines) -> list[FreeFormTransform]:
        """Return one transform for each of `poses`, or the one piecewise-affine fit that starts from them."""
        if not self._is_piecewise:
            return [FreeFormTransform.from_matrix(pose) for pose in poses]
        config, piecewise = self._config, self._config.piecewise_affine
        parts = split_into_parts(self._atlas, self._part_indices, piecewise)
        atlas_to_target = fit_piecewise_affine(parts, self._target, poses, config)
        points = self._atlas[config.candidate_stages[0].sampling].points
        grid = create_bounding_grid(
            points, piecewise.control_spacing_mm, config.max_control_point_count, centred=True
        )
        return [atlas_to_target.convert_to_free_form(grid, piecewise.blending_sigma_cells)]

    def run_free_form_stages(
        self, stages: Sequence[FreeFormStage], transform: FreeFormTransform
    ) -> FreeFormTransform:
        """Optimize `transform` in each stage whose pyramid level both images have."""
        config = self._config
        optimizer = FreeFormOptimizer(self._scorer.metric, config.free_form_optimizer)
        for stage in stages:
            samples = self._atlas.get(stage.sampling)
            features = self._target.get(config.get_spacing_mm(stage.sampling))
            if samples and features:
                control_grid = create_bounding_grid(
                    samples.points, stage.control_spacing_mm, config.max_control_point_count, centred=True
                )
                transform = transform.resample_displacements(control_grid)
                transform = optimizer.optimize_transform(
                    samples, features, transform, stage.stiffness, stage.iteration_count
                )
        return transform

    def select_best_candidate(self, candidates: Sequence[FreeFormTransform]) -> FreeFormTransform:
        if len(candidates) == 1:
            return candidates[0]
        sampling = self._config.candidate_stages[-1].sampling
        samples, features = self._atlas[sampling], self._get_features(sampling)
        scores = [
            self._scorer.score_points(features, candidate.transform_points(samples.points), samples.features)
            for candidate in candidates
        ]
        logger.debug("The free-form candidates score %s.", np.round(scores, 3))
        return candidates[int(np.argmax(scores))]

    def _get_features(self, sampling: str) -> Features:
        return self._target[self._config.get_spacing_mm(sampling)]
