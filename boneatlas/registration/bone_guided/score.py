"""The score of a finished registration by any method: the similarity of the images near the atlas's bone."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from boneatlas.core.arrays import Points
from boneatlas.core.indexing import unravel_indices
from boneatlas.core.interpolation import interpolate_vectors
from boneatlas.registration.bone_guided.config import DEFAULT_CONFIG, BoneGuidedConfig
from boneatlas.registration.features import FeaturePyramid
from boneatlas.registration.sampling import AtlasSamples
from boneatlas.registration.transforms.base import Transform
from boneatlas.registration.transforms.deformation import Deformation


def score_transform(
    atlas_to_target: Transform,
    atlas: AtlasSamples,
    target: FeaturePyramid,
    config: BoneGuidedConfig = DEFAULT_CONFIG,
) -> float:
    """Return the metric's similarity, which is lowered if too little of the atlas overlaps the target."""
    samples = atlas[config.score_sampling].subsample(config.score_sample_count)
    features = target[config.get_spacing_mm(config.score_sampling)]
    full_overlap_count = config.overlap.compute_capacity_mm3(features.grid) / samples.volume_mm3
    target_points = atlas_to_target.transform_points(samples.points)
    return config.create_scorer().score_points(features, target_points, samples.features, full_overlap_count)


def score_deformation(
    target_to_atlas: Deformation,
    atlas: AtlasSamples,
    target: FeaturePyramid,
    config: BoneGuidedConfig = DEFAULT_CONFIG,
) -> float:
    """Return `score_transform` of the inverse of `target_to_atlas`."""
    return score_transform(_ApproximateInverse(target_to_atlas), atlas, target, config)


@dataclass(frozen=True)
class _ApproximateInverse:
    """Inverts a deformation by one Newton step from the control point that maps nearest to each point."""

    deformation: Deformation

    def transform_points(self, points: Points) -> Points:
        field, control_grid = self.deformation.moving_positions, self.deformation.control_grid
        nearest_indices = KDTree(field.reshape(-1, 3), balanced_tree=False).query(points)[1]
        indices = unravel_indices(nearest_indices, control_grid.shape).astype(np.float32)
        indices = np.minimum(indices, np.array(control_grid.shape, np.float32) - 2)
        positions = interpolate_vectors(field, indices)
        steps = np.eye(3, dtype=np.float32)
        jacobians = np.stack([interpolate_vectors(field, indices + step) - positions for step in steps], -1)
        indices += (np.linalg.pinv(jacobians) @ (points - positions)[..., None])[..., 0]
        return control_grid.to_world(indices)
