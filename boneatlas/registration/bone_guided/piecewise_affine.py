"""Piecewise-affine registration: a pose for each part of a skeleton, propagated from the best-matching part.

No single affine transform can follow a neck, arms and legs that are each posed differently. Initialising each
part from an adjacent one also preserves the order of vertebrae and ribs, which independent fits would lose.
"""

import logging
from collections.abc import Callable

import numpy as np
from scipy.spatial.transform import Rotation

from boneatlas.core.arrays import Affine, Affines, FloatArray, Points
from boneatlas.registration.bone_guided.config import BoneGuidedConfig
from boneatlas.registration.bone_guided.parts import SkeletonParts
from boneatlas.registration.features import FeaturePyramid
from boneatlas.registration.optimizers.affine import AffineOptimizer
from boneatlas.registration.transforms.piecewise_affine import PiecewiseAffineTransform

logger = logging.getLogger(__name__)


def fit_piecewise_affine(
    parts: SkeletonParts, target: FeaturePyramid, initial_poses: Affines, config: BoneGuidedConfig
) -> PiecewiseAffineTransform:
    """Return the best atlas-to-target transform from several seeds. `initial_poses` move the whole atlas."""
    fitter = _PartFitter(parts, target, config)
    fits = [fitter.propagate_from_seed(part, pose) for part, pose in fitter.select_seeds(initial_poses)]
    poses, score = max(fits, key=lambda fit: fit[1])
    logger.debug("The piecewise-affine fit of %d parts scores %.3f.", len(poses), score)
    return PiecewiseAffineTransform(parts.bone_tree, parts.part_indices, poses)


class _PartFitter:
    """Fits the parts of one atlas to one target."""

    def __init__(self, parts: SkeletonParts, target: FeaturePyramid, config: BoneGuidedConfig) -> None:
        self._parts = parts
        self._config = config.piecewise_affine
        self._optimizer = AffineOptimizer(config.create_scorer(), self._config.optimizer)
        self._levels = [target[config.get_spacing_mm(stage.sampling)] for stage in self._config.stages]
        rotation_vectors = np.eye(3) * np.reshape(self._config.joint_angles_degrees, (-1, 1, 1))
        self._joint_rotations = Rotation.from_rotvec(
            [(0, 0, 0), *rotation_vectors.reshape(-1, 3)], degrees=True
        ).as_matrix()

    def select_seeds(self, initial_poses: Affines) -> list[tuple[int, Affine]]:
        """Return the large parts that match best when fitted from any of `initial_poses`, with their pose."""
        weights, seed_count = self._parts.weights, self._config.seed_count
        candidate_count = max(int(len(weights) * self._config.seed_part_fraction), seed_count)
        fits = []
        for part in np.argsort(-weights, kind="stable")[:candidate_count]:
            pose, score = self._fit_part(part, initial_poses)
            fits.append((score * np.sqrt(weights[part]), int(part), pose))
        return [(part, pose) for _, part, pose in sorted(fits, key=lambda fit: -fit[0])[:seed_count]]

    def propagate_from_seed(self, seed: int, seed_pose: Affine) -> tuple[Affines, float]:
        """Return the pose of every part and their weighted mean score.

        As in Prim's algorithm, the next part is always the one with the best joint to a fitted part: a joint
        with a small gap, whose fitted part has a high score.
        """
        part_count = len(self._parts.weights)
        poses, scores = np.tile(seed_pose, (part_count, 1, 1)), np.zeros(part_count)
        poses[seed], scores[seed] = self._fit_part(seed, seed_pose[None])
        is_fitted = np.arange(part_count) == seed
        gap_penalties = np.minimum(self._parts.gaps_mm, self._config.max_gap_mm) / self._config.gap_mm
        while not is_fitted.all():
            priorities = scores[:, None] - gap_penalties
            priorities[~is_fitted], priorities[:, is_fitted] = -np.inf, -np.inf
            parent, child = divmod(int(priorities.argmax()), part_count)
            joint = self._parts.joints[parent, child]
            poses[child], scores[child] = self._fit_child(child, poses[parent], joint)
            is_fitted[child] = True
        return poses, float(self._parts.weights @ scores)

    def _fit_child(self, part: int, parent_pose: Affine, joint: Points) -> tuple[Affine, float]:
        """Fit `part` from several rotations about `joint`, with a penalty on dislocation and bending."""
        rotations = np.tile(np.eye(4), (len(self._joint_rotations), 1, 1))
        rotations[:, :3, :3] = self._joint_rotations
        rotations[:, :3, 3] = joint - rotations[:, :3, :3] @ joint

        def compute_joint_penalties(poses: Affines) -> FloatArray:
            differences = poses[:, :3] - parent_pose[:3]
            dislocations = differences @ np.append(joint, 1) / self._config.dislocation_mm
            squared_angles = (differences[:, :, :3] ** 2).sum((1, 2)) / 2
            return (dislocations**2).sum(1) + squared_angles / np.radians(self._config.bend_degrees) ** 2

        return self._fit_part(part, parent_pose @ rotations, compute_joint_penalties)

    def _fit_part(
        self,
        part: int,
        initial_poses: Affines,
        compute_penalties: Callable[[Affines], FloatArray | float] = lambda poses: 0.0,
    ) -> tuple[Affine, float]:
        """Return the pose whose score minus its penalty is highest, and that score without the penalty."""
        stage_samples, poses = self._parts.samples[part], initial_poses
        if min(len(samples.points) for samples in stage_samples) < self._config.min_sample_count:
            return poses[0], 0.0
        for stage, samples, features in zip(self._config.stages, stage_samples, self._levels, strict=True):
            poses, scores = self._optimizer.optimize_poses(samples, features, poses, stage.iteration_count)
            best_indices = np.argsort(compute_penalties(poses) - scores, kind="stable")[: stage.pose_count]
            poses, scores = poses[best_indices], scores[best_indices]
        return poses[0], float(scores[0])
