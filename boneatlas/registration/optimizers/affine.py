"""Gauss-Newton optimization of affine poses, from many initial poses at once."""

from dataclasses import dataclass

import numpy as np

from boneatlas.core.arrays import Affines, FloatArray, Points
from boneatlas.core.suppression import compute_euclidean_distances, suppress_non_maxima
from boneatlas.registration.features import Features
from boneatlas.registration.metrics.base import GRADIENT_TERMS, HESSIAN_TERMS
from boneatlas.registration.metrics.scoring import PoseScorer
from boneatlas.registration.sampling import Samples

# The distance between two poses is their mean distance at this many samples.
POSE_DISTANCE_SAMPLE_COUNT = 32


@dataclass(frozen=True)
class AffineOptimizerConfig:
    """The parameters of the affine optimizer.

    Attributes:
        strain_weight: The cost of scaling and shear, relative to the mean squared difference of the features.
        damping: The Levenberg-Marquardt term on the Hessian's diagonal.
        step_size: The multiple of the Gauss-Newton step that is taken.
    """

    strain_weight: float = 0.2
    damping: float = 0.002
    step_size: float = 1.5


@dataclass(frozen=True)
class AffineOptimizer:
    """Minimises the metric's cost plus a penalty on the distance of each pose from the nearest rotation."""

    scorer: PoseScorer
    config: AffineOptimizerConfig

    def optimize_poses(
        self, samples: Samples, target: Features, initial_poses: Affines, iteration_count: int
    ) -> tuple[Affines, FloatArray]:
        """Return the optimized atlas-to-target matrices and their scores."""
        # Centring and scaling the samples gives the 12 parameters comparable magnitudes.
        centroid = samples.points.mean(axis=0)
        radius_mm = float(np.sqrt(samples.points.var(axis=0).sum())) + 1
        unit_to_atlas = np.diag([radius_mm, radius_mm, radius_mm, 1.0])
        unit_to_atlas[:3, 3] = centroid
        basis = np.column_stack([(samples.points - centroid) / radius_mm, np.ones(len(samples.points))])
        basis = basis.astype(np.float32)
        moments = (basis[:, :, None] * basis[:, None, :]).reshape(-1, 16) / len(basis)
        radius_voxels = radius_mm / target.grid.spacing.mean()
        strain_weight, damping = self.config.strain_weight / radius_voxels**2, self.config.damping
        regularization = np.diag(np.tile([damping + strain_weight] * 3 + [damping], 3))
        unit_to_index = target.grid.world_to_index @ initial_poses @ unit_to_atlas
        pose_count = len(unit_to_index)

        def compute_indices() -> FloatArray:
            rows = unit_to_index[:, :3].astype(np.float32).reshape(-1, 4)
            return (rows @ basis.T).reshape(pose_count, 3, -1)

        metric = self.scorer.metric
        for _ in range(iteration_count):
            terms = metric.compute_gauss_newton_terms(target.array, compute_indices(), samples.features)
            term_moments = (terms.reshape(-1, len(basis)) @ moments).reshape(pose_count, -1, 4, 4)
            hessians = term_moments[:, HESSIAN_TERMS].transpose(0, 1, 3, 2, 4).reshape(-1, 12, 12)
            gradients = term_moments[:, GRADIENT_TERMS, 3].astype(np.float64)
            # The product of the singular vectors is the nearest rotation (the polar decomposition).
            left, _, right = np.linalg.svd(unit_to_index[:, :3, :3])
            gradients[:, :, :3] += strain_weight * (unit_to_index[:, :3, :3] - radius_voxels * left @ right)
            steps = np.linalg.solve(hessians + regularization, gradients.reshape(-1, 12, 1))
            unit_to_index[:, :3] -= self.config.step_size * steps.reshape(-1, 3, 4)
        poses = target.grid.index_to_world @ unit_to_index @ np.linalg.inv(unit_to_atlas)
        return poses, self.scorer.score_indices(target.array, compute_indices(), samples.features)


def suppress_duplicate_poses(
    poses: Affines, scores: FloatArray, samples: Samples, min_distance_mm: float, max_count: int
) -> Affines:
    """Return at most `max_count` poses, best first, by non-maximum suppression.

    A pose is suppressed unless it maps the samples, on average, more than `min_distance_mm` from where each
    better pose in the result maps them.
    """
    atlas_points = samples.subsample(POSE_DISTANCE_SAMPLE_COUNT).points
    target_points = atlas_points @ poses[:, :3, :3].transpose(0, 2, 1) + poses[:, None, :3, 3]
    return poses[
        suppress_non_maxima(target_points, scores, min_distance_mm, max_count, _compute_mean_distances)
    ]


def _compute_mean_distances(point_sets: Points, reference: Points) -> FloatArray:
    return compute_euclidean_distances(point_sets, reference).mean(axis=-1)
