"""The test of whether a fit has found the atlas's region, or only the best position in other anatomy."""

import logging
from dataclasses import dataclass

import numpy as np

from boneatlas.articulated.fitting.metric import BoneMetric, MetricEvaluation
from boneatlas.articulated.fitting.ncc_metric import NccMetric
from boneatlas.articulated.model.atlas import ArticulatedAtlas, compute_fraction_in_fov
from boneatlas.core.arrays import Affine, Affines, FloatArray
from boneatlas.core.blurring import blur_to_sigma
from boneatlas.core.poses import create_translation
from boneatlas.core.volume import Volume

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class PresenceConfig:
    """The parameters of `is_region_present` that do not depend on the region.

    Attributes:
        min_shift_sensitivity: The smallest acceptable result of `compute_shift_sensitivity`.
        negligible_correlation_loss: The constant that is added to both terms of that ratio, so that an axis
            along which even the template hardly changes does not decide it.
    """

    min_shift_sensitivity: float = 0.4
    negligible_correlation_loss: float = 0.03


def is_region_present(
    atlas: ArticulatedAtlas, metric: NccMetric, poses: Affines, sigma_mm: float, config: PresenceConfig
) -> bool:
    """Return whether the bones match well at `poses`, and distinctly worse beside them.

    `sigma_mm` is the blur of the templates and the image in `metric`.
    """
    evaluation = metric.evaluate(range(len(poses)), poses)
    sizes_in_fov = [
        template.relative_size * compute_fraction_in_fov(metric.image.grid, template.points, pose)
        for template, pose in zip(metric.templates, poses, strict=True)
    ]
    # Large bones weigh more: a well-matched skull is sufficient by itself, and one vertebra is not.
    weights = np.maximum(sizes_in_fov, 1) ** (1 / 3)
    evidence = -np.minimum(evaluation.energy, 0) @ weights - atlas.articulation.compute_energy(poses)[0]
    min_evidence = min(atlas.anatomy.min_evidence_per_bone * len(poses), atlas.anatomy.sufficient_evidence)
    logger.debug("The evidence for the region is %.1f, and %.1f is required.", evidence, min_evidence)
    if evidence < min_evidence:
        return False
    sensitivity = compute_shift_sensitivity(atlas, metric, poses, evaluation, sigma_mm, config)
    logger.debug("The shift sensitivity is %.2f.", sensitivity)
    return sensitivity >= config.min_shift_sensitivity


def compute_shift_sensitivity(
    atlas: ArticulatedAtlas,
    metric: NccMetric,
    poses: Affines,
    evaluation: MetricEvaluation,
    sigma_mm: float,
    config: PresenceConfig,
) -> float:
    """Return the loss of correlation when the bones are translated, relative to the loss in a true match.

    The result is the minimum over the three axes. The shaft of a femur correlates well with a stack of
    vertebrae, but equally well at every level, so its ratio is near 0. `evaluation` is `metric` at `poses`.
    """
    shifts = create_translation(
        atlas.anatomy.presence_shift_mm * np.vstack([np.zeros(3), np.eye(3), -np.eye(3)])
    )
    weights = np.minimum(evaluation.coverage, 1) * (evaluation.energy < 0)
    observed_loss, expected_loss = np.zeros(3), np.zeros(3)
    for index in np.flatnonzero(weights).tolist():
        bone, weight = atlas.bones[index], weights[index] / weights.sum()
        appearance = blur_to_sigma(Volume(bone.appearance, bone.grid), sigma_mm)
        self_metric = NccMetric(metric.templates, appearance, metric.config)
        observed_loss += weight * _compute_loss_by_axis(metric, index, poses[index], shifts)
        expected_loss += weight * _compute_loss_by_axis(self_metric, index, np.eye(4), shifts)
    offset = config.negligible_correlation_loss
    return float(((observed_loss + offset) / (expected_loss + offset)).min())


def _compute_loss_by_axis(metric: BoneMetric, bone_index: int, pose: Affine, shifts: Affines) -> FloatArray:
    """Return the mean loss of similarity per axis. `shifts` is the identity, then +x, +y, +z, -x, -y, -z."""
    similarity = metric.evaluate([bone_index] * len(shifts), pose @ shifts).similarity
    return similarity[0] - (similarity[1:4] + similarity[4:]) / 2
