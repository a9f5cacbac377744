"""The state, the confidence and the diagnostics of each fitted bone, for adaptation and propagation."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum, auto
from itertools import compress

import numpy as np

from boneatlas.articulated.model.atlas import ArticulatedAtlas
from boneatlas.articulated.model.field_of_view import FieldOfView
from boneatlas.common.diagnostics import Diagnostic, DiagnosticCode, Severity
from boneatlas.core.affine import transform_points
from boneatlas.core.arrays import Affine, Affines, FloatArray, Mask, Points
from boneatlas.core.poses import apply_poses

logger = logging.getLogger(__name__)


class BoneState(StrEnum):
    """How much of a bone was labelled. The values are stored in `run.json`."""

    WHOLE = auto()
    """The bone is labelled, and lies entirely in the field of view."""

    PARTIAL = auto()
    """The bone is labelled, and the edge of the field of view cuts it (in `propagate`, of either scan)."""

    INFERRED = auto()
    """The MR hardly shows this vertebra, so `propagate` labels it where its neighbours imply."""

    OUTSIDE = auto()
    """The bone is not labelled, because little or none of it is in the field of view."""

    FAILED = auto()
    """The bone is not labelled, because it was not found although it should be in view."""

    @property
    def is_labelled(self) -> bool:
        return self in (BoneState.WHOLE, BoneState.PARTIAL, BoneState.INFERRED)


@dataclass(frozen=True, eq=False)
class FittedBone:
    """One bone in the result of `adapt` or `propagate`.

    Attributes:
        name: The name of the bone.
        value: The value of the bone in the label map.
        confidence: A score from 0 to 1 that combines the quality of the match with the certainty of the
            level. It is not a probability, and it is 0 for a bone that is not labelled.
        state: Whether the bone is labelled, and whether it is complete. It compares equal to the strings
            `whole`, `partial`, `inferred`, `outside` and `failed`.
        centre_lps_mm: The centre of the bone in the image, in LPS millimetres.
        pose: The 4 x 4 matrix that maps points of the atlas (in `propagate`, of the CT) to the image.
    """

    name: str
    value: int
    confidence: float
    state: BoneState
    centre_lps_mm: Points
    pose: Affine


@dataclass(frozen=True)
class AssessmentConfig:
    """The thresholds of `assess_bones`.

    Attributes:
        min_whole_fraction: The fraction of a bone that must be in view for the state `whole`.
        min_expected_fraction: The fraction in view from which a bone is expected to be found and to match.
        min_level_confidence: The level confidence below which the level is reported as ambiguous.
        min_confidence: The confidence below which the match is reported as poor.
    """

    min_whole_fraction: float = 0.95
    min_expected_fraction: float = 0.3
    min_level_confidence: float = 0.8
    min_confidence: float = 0.5


@dataclass(frozen=True, eq=False)
class BoneMeasurements:
    """What a fit has measured. Every attribute has one entry per bone of the atlas.

    Attributes:
        poses: The fitted poses.
        is_found: Whether the image supports the bone well enough for it to be labelled.
        fraction_in_fov: The fraction of the bone that lies in the field of view.
        match_quality: The similarity to the image, scaled to the range 0 to 1.
        level_confidence: The result of `compute_level_confidence`.
        is_cut: Whether the edge of the field of view cuts the bone in the image in which it was segmented.
        is_inferred: Whether a bone that is not found is labelled nevertheless, from its neighbours' poses.
    """

    poses: Affines
    is_found: Mask
    fraction_in_fov: FloatArray
    match_quality: FloatArray
    level_confidence: FloatArray
    is_cut: Mask
    is_inferred: Mask


def compute_fractions_in_fov(
    atlas: ArticulatedAtlas, poses: Affines, field_of_view: FieldOfView
) -> FloatArray:
    """Return the fraction of each bone that `poses` puts inside `field_of_view`."""
    posed_bones = zip(atlas.bones, poses, strict=True)
    return np.array(
        [field_of_view.contains(transform_points(pose, bone.points)).mean() for bone, pose in posed_bones]
    )


def compute_level_confidence(is_displaced: Mask, margins: FloatArray) -> FloatArray:
    """Return, from 0.5 to 1 for each bone, how clearly the best fit beats the fits that put it elsewhere.

    Args:
        is_displaced: Whether each candidate has each bone at another position than the best candidate,
            with shape `(candidate_count, bone_count)`.
        margins: The excess energy of each candidate over the best, in units of a decisive difference.
    """
    smallest_margins = np.where(is_displaced, margins[:, None], np.inf).min(axis=0)
    return (1 + np.tanh(smallest_margins)) / 2


def assess_bones(
    atlas: ArticulatedAtlas,
    label_values: Sequence[int],
    measurements: BoneMeasurements,
    message_templates: Mapping[DiagnosticCode, str],
    config: AssessmentConfig,
) -> tuple[list[FittedBone], list[Diagnostic]]:
    """Return every bone with its state and confidence, and the diagnostics about them.

    `message_templates` has an entry for each of `BONE_NOT_FOUND`, `AMBIGUOUS_LEVEL` and `POOR_BONE_MATCH`,
    in which `{}` stands for the names of the affected bones.
    """
    is_found, is_inferred = measurements.is_found, measurements.is_inferred
    is_labelled = is_found | is_inferred
    is_expected = measurements.fraction_in_fov >= config.min_expected_fraction
    is_whole = (measurements.fraction_in_fov >= config.min_whole_fraction) & ~measurements.is_cut
    confidence = np.where(is_labelled, measurements.match_quality * measurements.level_confidence, 0.0)
    logger.debug("Match quality: %s.", measurements.match_quality.round(2).tolist())
    logger.debug("Level confidence: %s.", measurements.level_confidence.round(2).tolist())

    bones = []
    for index, (bone, value, pose) in enumerate(
        zip(atlas.bones, label_values, measurements.poses, strict=True)
    ):
        if is_found[index]:
            state = BoneState.WHOLE if is_whole[index] else BoneState.PARTIAL
        elif is_inferred[index]:
            state = BoneState.INFERRED
        else:
            state = BoneState.FAILED if is_expected[index] else BoneState.OUTSIDE
        centre = apply_poses(pose, bone.centre)
        bones.append(FittedBone(bone.name, value, float(confidence[index]), state, centre, pose))

    is_ambiguous = measurements.level_confidence < config.min_level_confidence
    # An ambiguous level has its own diagnostic, so it does not also count as a poor match.
    is_poor = np.where(is_ambiguous, measurements.match_quality, confidence) < config.min_confidence
    affected_by_code = {
        DiagnosticCode.BONE_NOT_FOUND: ~is_labelled & is_expected,
        DiagnosticCode.AMBIGUOUS_LEVEL: is_labelled & is_ambiguous,
        DiagnosticCode.POOR_BONE_MATCH: is_found & is_expected & is_poor,
    }
    diagnostics = [
        Diagnostic(code, message_templates[code].format(", ".join(compress(atlas.names, is_affected))))
        for code, is_affected in affected_by_code.items()
        if is_affected.any()
    ]
    if is_inferred.any():
        # Little evidence is normal at the end of a scan, but not for a bone that both scans show entirely.
        severity = Severity.WARNING if (is_inferred & is_whole).any() else Severity.INFO
        names = ", ".join(compress(atlas.names, is_inferred))
        message = f"Positioned from the adjacent bones, because the image shows too little of them: {names}."
        diagnostics.append(Diagnostic(DiagnosticCode.BONE_INFERRED, message, severity))
    return bones, diagnostics
