"""Rejection of failed registrations before label fusion, where a single one can erase a thin bone."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum, auto

import numpy as np

from boneatlas.core.arrays import FloatArray, IntArray, Mask


class RejectionCode(StrEnum):
    """Why an atlas is not used. The values are stored in `run.json`, so they never change."""

    UNSPECIFIED = auto()
    """The rejection comes from a record that has no code for it, or one that this version does not know."""
    REGISTRATION_FAILED = auto()
    """The registration method returned no deformation."""
    LOW_SCORE = auto()
    """The registration's score is far below the best atlas's, or even the best score is too low."""
    FOLDING = auto()
    """The deformation has a Jacobian determinant that is not positive."""
    NO_BONE_IN_TARGET = auto()
    """None of the atlas's valid bone maps into the target."""
    LEVEL_MISMATCH = auto()
    """The atlas's bone overlaps the consensus but has other names, as in a spine that is one level off."""
    CONSENSUS_OUTLIER = auto()
    """The atlas's bone overlaps the consensus much less than that of the other atlases does."""
    UNCONFIRMED = auto()
    """No other atlas confirms the atlas's bone, and its score is too low to stand by itself."""


@dataclass(frozen=True)
class Rejection:
    """Why an atlas is not used: a `code` for programs, and a `reason` that follows "was dropped:"."""

    code: RejectionCode
    reason: str


@dataclass(frozen=True)
class ScreeningConfig:
    """The thresholds of screening.

    Attributes:
        min_relative_score: The lowest acceptable score, as a fraction of the best atlas's.
        min_credible_fraction: The lowest acceptable score, as a fraction of the method's `min_best_score`.
        min_unconfirmed_score: The lowest acceptable score, as a fraction of the best atlas's, of an atlas
            that lies elsewhere than the reference atlas, so that their bone cannot be compared.
        min_single_score_ratio: The lowest acceptable score of the only usable atlas, as a multiple of the
            method's `min_best_score`.
        min_compared_fraction: The fraction of an atlas's bone on which a comparison with another atlas must
            be based. A comparison of less bone is ignored.
        min_name_agreement: The fraction of their common bone that two atlases must name alike to agree.
        min_relative_overlap: The lowest acceptable overlap with the reference atlas's bone, as a fraction
            of the atlases' median overlap.
        max_point_count: The number of control points in an atlas's bone at which atlases are compared.
    """

    min_relative_score: float = 0.62
    min_credible_fraction: float = 0.9
    min_unconfirmed_score: float = 0.8
    min_single_score_ratio: float = 1.2
    min_compared_fraction: float = 0.1
    min_name_agreement: float = 0.5
    min_relative_overlap: float = 0.35
    max_point_count: int = 5000


@dataclass(frozen=True, eq=False)
class RegistrationSummary:
    """What screening needs of one registration. The arrays are flat, over the target's control grid.

    Attributes:
        score: The registration's score.
        has_folding: Whether the deformation folds.
        labels: The warped labels, with values that all atlases share.
        valid_mask: The warped valid mask.
    """

    score: float
    has_folding: bool
    labels: IntArray
    valid_mask: Mask


def find_rejections(
    summaries: Sequence[RegistrationSummary], min_best_score: float, config: ScreeningConfig
) -> list[Rejection | None]:
    """Return, for each registration, why it is rejected, or None if it is usable.

    Each registration is first judged by itself, and the remaining ones are then compared with each other.
    All are rejected if the best score is below `min_best_score`.
    """
    best_score = max((summary.score for summary in summaries), default=0)
    min_score = max(config.min_relative_score * best_score, config.min_credible_fraction * min_best_score)
    if best_score < min_best_score:
        min_score = np.inf
    rejections = [_find_individual_rejection(summary, min_score) for summary in summaries]
    if usable_indices := [index for index, rejection in enumerate(rejections) if rejection is None]:
        outliers = _find_consensus_outliers([summaries[i] for i in usable_indices], min_best_score, config)
        for index, rejection in zip(usable_indices, outliers, strict=True):
            rejections[index] = rejection
    if rejections.count(None) == 1:
        index = rejections.index(None)
        if (score := summaries[index].score) < config.min_single_score_ratio * min_best_score:
            reason = f"it matches the target poorly (score {score:.2f}), and no other atlas confirms it"
            rejections[index] = Rejection(RejectionCode.UNCONFIRMED, reason)
    return rejections


def _find_individual_rejection(summary: RegistrationSummary, min_score: float) -> Rejection | None:
    if summary.score < min_score:
        return Rejection(RejectionCode.LOW_SCORE, f"it matches the target poorly (score {summary.score:.2f})")
    if summary.has_folding:
        return Rejection(RejectionCode.FOLDING, "its deformation folds")
    if not (summary.labels * summary.valid_mask).any():
        return Rejection(RejectionCode.NO_BONE_IN_TARGET, "none of its bone maps into the target")
    return None


def _find_consensus_outliers(
    summaries: Sequence[RegistrationSummary], min_credible_score: float, config: ScreeningConfig
) -> list[Rejection | None]:
    """Compare each registration with the reference, which is the one that the most others agree with.

    A spine that is registered one level off has a good score, so only this comparison detects it.
    """
    min_fraction = config.min_compared_fraction
    # Element [i, j] of each matrix is a fraction of the bone of atlas i, as atlas j labels it.
    valid_fractions, bone_fractions, same_name_fractions = np.stack(
        [_compare_labels(summary, summaries, config.max_point_count) for summary in summaries], axis=1
    )
    scores = np.array([summary.score for summary in summaries])
    # Names, not outlines, select the reference, because a fit that is a level off has a good outline.
    has_common_bone = bone_fractions >= min_fraction
    name_agreement = same_name_fractions / np.maximum(bone_fractions, min_fraction)
    agrees = has_common_bone & (name_agreement > config.min_name_agreement)
    # Failed registrations can agree with each other too, so the reference must have a credible score.
    is_credible = scores >= min(min_credible_score, scores.max())
    reference_index = np.lexsort((scores, (agrees @ scores).round(6), is_credible))[-1]

    is_comparable = valid_fractions[reference_index] >= min_fraction
    overlaps = bone_fractions[reference_index] / np.maximum(valid_fractions[reference_index], min_fraction)
    min_overlap = config.min_relative_overlap * np.median(overlaps[is_credible & is_comparable])

    def find_rejection(index: int) -> Rejection | None:
        if has_common_bone[reference_index, index] and not agrees[reference_index, index]:
            reason = "it names the bones differently from most atlases, and may be a level off"
            return Rejection(RejectionCode.LEVEL_MISMATCH, reason)
        if is_comparable[index] and overlaps[index] < min_overlap:
            return Rejection(
                RejectionCode.CONSENSUS_OUTLIER, "it puts the bone elsewhere than most atlases do"
            )
        if not is_comparable[index] and scores[index] < config.min_unconfirmed_score * scores.max():
            reason = f"it lies elsewhere than most atlases, and matches poorly (score {scores[index]:.2f})"
            return Rejection(RejectionCode.UNCONFIRMED, reason)
        return None

    return [find_rejection(index) for index in range(len(summaries))]


def _compare_labels(
    summary: RegistrationSummary, others: Sequence[RegistrationSummary], max_point_count: int
) -> FloatArray:
    """Return the fractions of the bone in `summary` at which each other atlas is valid, has bone, and agrees.

    The result has shape `(3, len(others))`.
    """
    indices = np.flatnonzero(summary.labels * summary.valid_mask)
    indices = indices[:: len(indices) // max_point_count + 1]
    is_valid = np.array([other.valid_mask[indices] for other in others])
    labels = np.array([other.labels[indices] for other in others]) * is_valid
    return np.array([is_valid.mean(1), (labels > 0).mean(1), (labels == summary.labels[indices]).mean(1)])
