"""Localization of a patient's bones in an MR: the multi-start fit, and the assessment of each bone."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import product

import numpy as np

from boneatlas.articulated.fitting.assessment import (
    AssessmentConfig,
    BoneMeasurements,
    FittedBone,
    assess_bones,
    compute_fractions_in_fov,
    compute_level_confidence,
)
from boneatlas.articulated.fitting.multi_start import MultiStartConfig, compute_pose_distance, run_multi_start
from boneatlas.articulated.model.atlas import MIN_BONE_VOLUME_MM3, ArticulatedAtlas
from boneatlas.articulated.model.field_of_view import FieldOfView
from boneatlas.articulated.model.region_anatomy import RotationVectors
from boneatlas.articulated.propagation.constraints import find_spinal_joints
from boneatlas.articulated.propagation.mr_fitting import (
    MrCandidate,
    MrFittingConfig,
    MutualInformationProblem,
)
from boneatlas.articulated.propagation.mutual_information import MatchStatistics
from boneatlas.articulated.propagation.personalization import is_known_bone
from boneatlas.articulated.propagation.shape_mismatch import ShapeMismatchConfig, compute_shape_mismatch
from boneatlas.common.diagnostics import Diagnostic, DiagnosticCode
from boneatlas.common.errors import RegistrationError
from boneatlas.common.progress import Progress, ignore_progress
from boneatlas.core.arrays import FloatArray, Mask
from boneatlas.core.volume import Volume

logger = logging.getLogger(__name__)

_MESSAGE_TEMPLATES = {
    DiagnosticCode.BONE_NOT_FOUND: "Not found in the MR, and not labelled: {}.",
    DiagnosticCode.AMBIGUOUS_LEVEL: "Another position in the MR fits almost as well: {}. Check the level.",
    DiagnosticCode.POOR_BONE_MATCH: "A poor match to the MR: {}. Check the outline.",
}
_SHAPE_MISMATCH = Diagnostic(
    DiagnosticCode.SHAPE_MISMATCH,
    "The bones in the MR differ in shape from those in the CT. Check that both scans are of one patient, and "
    "that no label joins bones that have moved.",
)


@dataclass(frozen=True)
class LocalizationConfig:
    """The parameters of `locate_bones_in_mr`. Shift sensitivities are in nats (see `MatchStatistics`).

    Attributes:
        common_rotations_deg: The rotations from the CT to the MR that the search tries first.
        uncommon_rotations_deg: The rotations that it tries when the first fit is not convincing.
        chance_sensitivity: The shift sensitivity that a fit reaches in other anatomy.
        convincing_sensitivity: The mean shift sensitivity from which no more rotations are searched.
        typical_sensitivity: The shift sensitivity of a bone with match quality 1.
        min_relative_sensitivity: A bone must also reach this fraction of the skeleton's mean.
        min_bone_weight: The effective number of samples that a bone needs, because a few match by chance.
        min_total_sensitivity: The shift sensitivity, summed over the effective samples, that a fit needs.
        max_inferred_levels: The number of joints across which a vertebra with too little evidence follows
            one that is found.
        level_tolerance_mm: Two fits disagree about a bone if they put it more than this far apart.
        decisive_margin_fraction: One fit is clearly better than another if their energies differ by this
            fraction of the evidence of the bones about which they disagree.
        fitting: The parameters of the fit from each start.
        multi_start: The parameters of the choice of starts.
        shape_mismatch: The parameters of the test that both scans are of one patient.
        assessment: The thresholds for states and diagnostics.
    """

    common_rotations_deg: RotationVectors = (
        (0, 0, 0),
        *((16, 0, 0), (0, 16, 0), (0, 0, 16)),
        *((-16, 0, 0), (0, -16, 0), (0, 0, -16)),
    )
    uncommon_rotations_deg: RotationVectors = tuple(
        product((-36, -18, 0, 18, 36), (-22, 0, 22), (-30, 0, 30))
    )
    chance_sensitivity: float = 0.03
    convincing_sensitivity: float = 0.07
    typical_sensitivity: float = 0.1
    min_relative_sensitivity: float = 0.3
    min_bone_weight: float = 10.0
    min_total_sensitivity: float = 30.0
    max_inferred_levels: int = 2
    level_tolerance_mm: float = 10.0
    decisive_margin_fraction: float = 0.1
    fitting: MrFittingConfig = field(default_factory=MrFittingConfig)
    multi_start: MultiStartConfig = field(
        default=MultiStartConfig(duplicate_distance_mm=5.0, max_candidates=12, is_start_dependent=True)
    )
    shape_mismatch: ShapeMismatchConfig = field(default_factory=ShapeMismatchConfig)
    assessment: AssessmentConfig = field(
        default=AssessmentConfig(min_expected_fraction=0.15, min_level_confidence=0.75)
    )


def locate_bones_in_mr(
    atlas: ArticulatedAtlas,
    label_values: Sequence[int],
    ct: Volume,
    mr: Volume,
    config: LocalizationConfig,
    progress: Progress = ignore_progress,
) -> tuple[list[FittedBone], list[Diagnostic]]:
    """Return each bone of the personalized `atlas` with its pose from `ct` to `mr`, and the diagnostics.

    `label_values` has the label value of each bone. Both lists are empty if the skeleton is not found.

    Raises:
        RegistrationError: The bones in `mr` have other shapes than those in `ct`.
    """
    problem = MutualInformationProblem(atlas, ct, mr, config.fitting)
    stages = map(np.radians, (config.common_rotations_deg, config.uncommon_rotations_deg))
    for candidates in run_multi_start(problem, stages, config.multi_start):
        if not candidates:
            return [], []
        best = problem.refine_candidate(candidates[0])
        sensitivity = best.statistics.mean_shift_sensitivity
        logger.info("The best fit has a mean shift sensitivity of %.3f nats.", sensitivity)
        is_found = _is_skeleton_found(best.statistics, config)
        if is_found and sensitivity >= config.convincing_sensitivity:
            break
        progress("Searching more rotations", 0.4)
    if not is_found:
        return [], []
    mismatch = compute_shape_mismatch(problem.final_metric, best.poses, config.shape_mismatch)
    logger.info("The shape mismatch is %.2f.", mismatch)
    is_mismatched = mismatch > config.shape_mismatch.max_mismatch
    if is_mismatched and all(map(is_known_bone, atlas.names)):
        raise RegistrationError(
            "The bones in the MR differ in shape from those in the CT, so the scans seem to be of different "
            "patients. Check `ct` and `mr`."
        )
    measurements = _measure_bones(
        problem, best, _compare_candidates(atlas, candidates, config), ct, mr, config
    )
    bones, diagnostics = assess_bones(
        atlas, label_values, measurements, _MESSAGE_TEMPLATES, config.assessment
    )
    if is_mismatched:
        diagnostics.append(_SHAPE_MISMATCH)
    return bones, diagnostics


def _is_skeleton_found(statistics: MatchStatistics, config: LocalizationConfig) -> bool:
    sensitivity = statistics.mean_shift_sensitivity
    total_sensitivity = sensitivity * float(statistics.weight.sum())
    return sensitivity >= config.chance_sensitivity and total_sensitivity >= config.min_total_sensitivity


def _compare_candidates(
    atlas: ArticulatedAtlas, candidates: Sequence[MrCandidate], config: LocalizationConfig
) -> FloatArray:
    """Return the level confidence of each bone of the first of `candidates`."""
    best = candidates[0]
    distances_mm = [
        list(map(compute_pose_distance, atlas.bones, best.poses, other.poses)) for other in candidates
    ]
    is_displaced = np.array(distances_mm) > config.level_tolerance_mm
    # Only the displaced bones set the scale of the margin, however many other bones agree.
    displaced_evidence = is_displaced @ np.abs(best.statistics.evidence) + 1
    margins = np.array([other.energy - best.energy for other in candidates]) / displaced_evidence
    return compute_level_confidence(is_displaced, margins / config.decisive_margin_fraction)


def _measure_bones(
    problem: MutualInformationProblem,
    fit: MrCandidate,
    level_confidence: FloatArray,
    ct: Volume,
    mr: Volume,
    config: LocalizationConfig,
) -> BoneMeasurements:
    atlas, statistics = problem.atlas, fit.statistics
    ct_fov, mr_fov = FieldOfView(ct, "ct"), FieldOfView(mr, "mr")
    min_sensitivity = max(
        config.chance_sensitivity, config.min_relative_sensitivity * statistics.mean_shift_sensitivity
    )
    sensitivity_range = (min_sensitivity, max(config.typical_sensitivity, 2 * min_sensitivity))
    match_quality = np.interp(statistics.shift_sensitivity, sensitivity_range, (0.1, 1))
    fraction_in_fov = compute_fractions_in_fov(atlas, fit.poses, mr_fov)
    # A bone at the edge of the field of view is labelled only if it matches well.
    is_visible = (fraction_in_fov >= config.assessment.min_expected_fraction) | (
        (fraction_in_fov > 0) & (match_quality >= config.assessment.min_confidence)
    )
    is_supported = (statistics.shift_sensitivity >= min_sensitivity) & (
        statistics.weight >= config.min_bone_weight
    )
    is_large_enough = np.array([bone.volume_mm3 >= MIN_BONE_VOLUME_MM3 for bone in atlas.bones])
    is_found, poses = is_supported & is_visible & is_large_enough, fit.poses
    is_following = _find_following_bones(atlas, is_found, config.max_inferred_levels)
    if (is_following & (fraction_in_fov > 0)).any():
        poses = problem.refit_without_evidence(fit, is_following)
        fraction_in_fov = compute_fractions_in_fov(atlas, poses, mr_fov)
    masks = [Volume(bone.probability, bone.grid) for bone in atlas.bones]
    return BoneMeasurements(
        poses=poses,
        is_found=is_found,
        is_inferred=is_following & (fraction_in_fov >= config.assessment.min_expected_fraction),
        is_cut=np.array([len(ct_fov.find_cut_values(mask)) > 0 for mask in masks]),
        fraction_in_fov=fraction_in_fov,
        match_quality=match_quality,
        level_confidence=level_confidence,
    )


def _find_following_bones(atlas: ArticulatedAtlas, is_found: Mask, max_joint_count: int) -> Mask:
    """Return the bones that are not found, but are within `max_joint_count` spinal joints of one that is.

    Other joints move too freely for one bone to determine the pose of the next.
    """
    pairs, is_reached = atlas.articulation.pairs[find_spinal_joints(atlas)], is_found.copy()
    for _ in range(max_joint_count):
        is_reached[pairs[is_reached[pairs].any(axis=1)]] = True
    return is_reached & ~is_found
