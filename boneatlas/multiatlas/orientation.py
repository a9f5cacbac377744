"""Detection of a target that matches the atlases well only after a rotation by 180 degrees."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace

from boneatlas.common.options.registration import DEFAULT_METRIC
from boneatlas.core.orientation import HALF_ROTATIONS, create_orientation_error
from boneatlas.core.parallel import map_in_threads
from boneatlas.multiatlas.prepare import PreparedAtlas
from boneatlas.registration.bone_guided.config import BoneGuidedConfig
from boneatlas.registration.bone_guided.register import register_bone_guided
from boneatlas.registration.bone_guided.score import score_transform
from boneatlas.registration.features import FeaturePyramid

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class OrientationConfig:
    """The test for a wrong orientation. Scores are those of bone-guided registration, and at most 1.

    Attributes:
        score_threshold: The score that confirms an orientation. The test runs only if no atlas reaches it,
            and a rotated target must exceed it.
        min_score_gain: The margin by which the rotated target's score must exceed the original's.
        atlas_count: The number of best-scoring atlases that are registered to each rotated target, and the
            number of atlases that must confirm a rotation.
    """

    score_threshold: float = 0.65
    min_score_gain: float = 0.1
    atlas_count: int = 2


def check_orientation(
    atlases: Sequence[PreparedAtlas],
    scores: Sequence[float],
    target: FeaturePyramid,
    config: OrientationConfig,
    metric: str = DEFAULT_METRIC,
) -> None:
    """Raise `OrientationError` if `target` scores much better when rotated about one of the patient's axes.

    `scores` are those of `atlases` on the target in its original orientation, measured with `metric`.
    """
    best_score = max(scores)
    if best_score >= config.score_threshold:
        return
    ranking = sorted(range(len(atlases)), key=lambda index: -scores[index])
    method_config = BoneGuidedConfig(metric=metric)
    best_atlases = [atlases[index] for index in ranking[: config.atlas_count]]

    def score_atlas(atlas: PreparedAtlas, features: FeaturePyramid) -> float:
        samples = atlas.read_samples()
        return score_transform(
            register_bone_guided(samples, features, method_config), samples, features, method_config
        )

    def rotate_target(axis: str) -> FeaturePyramid:
        rotation = HALF_ROTATIONS[axis]
        return {spacing: replace(level, grid=level.grid.moved(rotation)) for spacing, level in target.items()}

    def score_rotation(axis: str) -> float:
        return max(score_atlas(atlas, rotate_target(axis)) for atlas in best_atlases)

    score, axis = max(zip(map_in_threads(score_rotation, HALF_ROTATIONS), HALF_ROTATIONS, strict=True))
    logger.info(
        "The best score is %.3f, and %.3f after a rotation about the %s axis.", best_score, score, axis
    )
    if score <= max(best_score + config.min_score_gain, config.score_threshold):
        return
    # A rotated limb also resembles the opposite limb, and its other end. One atlas can match it by chance.
    best_score = max(best_score, *(score_atlas(atlas.mirror_left_right(), target) for atlas in best_atlases))
    confirmation_count = 0
    for index in ranking:
        confirmation_count += (
            score_atlas(atlases[index], rotate_target(axis)) > best_score + config.min_score_gain
        )
        if confirmation_count == min(config.atlas_count, len(atlases)):
            raise create_orientation_error("The MR", axis)
