"""Segmentation of an image with an articulated atlas: poses, shape priors, labels and assessment."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import compress

import numpy as np

from boneatlas.articulated.fitting.adaptation import AdaptationConfig, NccCandidate, adapt_poses
from boneatlas.articulated.fitting.assessment import (
    AssessmentConfig,
    BoneMeasurements,
    FittedBone,
    assess_bones,
    compute_fractions_in_fov,
    compute_level_confidence,
)
from boneatlas.articulated.fitting.extraction import ExtractionConfig, extract_labels
from boneatlas.articulated.fitting.optimizer import Pins
from boneatlas.articulated.fitting.shape_prior import ShapePrior, ShapePriorConfig, fit_shape_priors
from boneatlas.articulated.model.appearance import compute_features
from boneatlas.articulated.model.atlas import ArticulatedAtlas
from boneatlas.articulated.model.field_of_view import FieldOfView
from boneatlas.common.diagnostics import Diagnostic, DiagnosticCode, HasDiagnostics
from boneatlas.common.errors import InputError, RegistrationError
from boneatlas.common.options.articulated import Strategy
from boneatlas.common.progress import Progress, ignore_progress
from boneatlas.core.arrays import FloatArray, Mask
from boneatlas.core.orientation import HALF_ROTATIONS, create_orientation_error
from boneatlas.core.poses import apply_poses
from boneatlas.core.resampling import reorient_to_canonical, sample_volume
from boneatlas.core.volume import LabelMap, Volume

_MESSAGE_TEMPLATES = {
    DiagnosticCode.BONE_NOT_FOUND: "Not labelled, because the image does not match the atlas there: {}.",
    DiagnosticCode.AMBIGUOUS_LEVEL: (
        "Another position fits almost as well: {}. Check the level, and pin a bone if it is wrong."
    ),
    DiagnosticCode.POOR_BONE_MATCH: "A poor match to the atlas: {}. Check the outline.",
}
_REGION_NOT_RECOGNIZED = Diagnostic(
    DiagnosticCode.REGION_NOT_RECOGNIZED,
    "The image hardly resembles the atlas, so the result depends on the pins. Check it.",
)


@dataclass(frozen=True)
class SegmentationConfig:
    """The parameters of `segment_bones`.

    Attributes:
        feature_spacing_mm: The voxel size to which a finer image is reduced for the adaptation of the poses.
        min_fraction_in_fov: A bone with no more than this fraction in the field of view is not labelled.
        chance_correlation: The correlation of a posed bone that is no better than chance: match quality 0.
        typical_correlation: The correlation of a correctly posed bone: match quality 1.
        min_deformed_correlation: The correlation that a bone must reach after deformation to be labelled.
        decisive_energy_margin: The difference in energy at which one fit is clearly better than another.
        adaptation: The parameters of the adaptation of the poses.
        shape_prior: The parameters of the shape priors.
        extraction: The parameters of the labelling of voxels.
        assessment: The thresholds for states and diagnostics.
    """

    feature_spacing_mm: float = 1.7
    min_fraction_in_fov: float = 0.03
    chance_correlation: float = 0.3
    typical_correlation: float = 0.85
    min_deformed_correlation: float = 0.65
    decisive_energy_margin: float = 20.0
    adaptation: AdaptationConfig = field(default_factory=AdaptationConfig)
    shape_prior: ShapePriorConfig = field(default_factory=ShapePriorConfig)
    extraction: ExtractionConfig = field(default_factory=ExtractionConfig)
    assessment: AssessmentConfig = field(default_factory=AssessmentConfig)


DEFAULT_SEGMENTATION_CONFIG = SegmentationConfig()


@dataclass(frozen=True, eq=False)
class Adaptation(HasDiagnostics):
    """The result of `adapt`.

    Attributes:
        labels: The bones that were found, on the grid of the image. A bone's value is its index in the atlas
            plus one.
        bones: Every bone of the atlas, in the order of the atlas, including those that are not labelled.
        diagnostics: The findings that the user should check. `warnings` lists their messages.
        root: The name of the bone that was fitted first.
        shape_priors: The deformed probability map of each bone that matches the image, by its index.
    """

    labels: LabelMap
    bones: list[FittedBone]
    diagnostics: list[Diagnostic]
    root: str
    shape_priors: dict[int, ShapePrior]


def segment_bones(
    atlas: ArticulatedAtlas,
    image: Volume,
    *,
    strategy: Strategy = Strategy.DYNAMIC,
    root_index: int | None = None,
    pins: Pins | None = None,
    image_name: str = "The image",
    config: SegmentationConfig = DEFAULT_SEGMENTATION_CONFIG,
    progress: Progress = ignore_progress,
) -> Adaptation:
    """Adapt `atlas` to `image`, which must be in canonical orientation, and label the bones that match.

    Raises:
        InputError: No anatomically possible fit has each pinned bone at its pin.
        RegistrationError: The image does not show the bones of the atlas.
        OrientationError: It shows them only after a rotation by 180 degrees.
    """
    progress("Fitting the bone poses", 0)
    features = compute_features(image, atlas.modality, config.feature_spacing_mm)
    fit = adapt_poses(atlas, features, config.adaptation, strategy, root_index, pins)
    if pins and not (fit.candidates and fit.candidates[0].satisfies_pins):
        raise _create_pin_error(atlas, pins, image_name)
    if not fit.candidates or not (fit.is_region_present or pins):
        raise _create_not_found_error(atlas, image_name)

    field_of_view, candidates = FieldOfView(image, atlas.modality), fit.candidates
    while True:
        best = candidates[0]
        progress("Fitting the bone shapes", 0.4)
        fraction_in_fov = compute_fractions_in_fov(atlas, best.poses, field_of_view)
        shape_priors = _fit_matching_priors(atlas, image, best, fraction_in_fov, config)
        expected_indices = np.flatnonzero(fraction_in_fov >= config.assessment.min_expected_fraction)
        is_bone_missing = any(index not in shape_priors for index in expected_indices)
        if is_bone_missing and not pins and not fit.is_convincing:
            _check_orientation(atlas, features, best, image_name, config)

        progress("Labelling voxels", 0.8)
        labels = extract_labels(atlas, image, shape_priors, config.extraction)
        if not (unsatisfied_pins := _find_unsatisfied_pins(labels, pins or {})):
            break
        # The rigid poses cannot tell on which side of a disc a pin lies, so the next level is tried.
        is_displaced = _find_displaced_bones(atlas, candidates)[:, list(unsatisfied_pins)].all(axis=1)
        candidates = [other for other in compress(candidates, is_displaced) if other.satisfies_pins]
        if not candidates:
            raise _create_pin_error(atlas, unsatisfied_pins, image_name)
    if not labels.names:
        raise _create_not_found_error(atlas, image_name)

    label_values = range(1, len(atlas.bones) + 1)
    measurements = BoneMeasurements(
        poses=best.poses,
        is_found=np.isin(label_values, list(labels.names)),
        fraction_in_fov=fraction_in_fov,
        is_cut=np.isin(label_values, field_of_view.find_cut_values(labels)),
        is_inferred=np.zeros(len(atlas.bones), bool),
        match_quality=_compute_match_quality(best, config),
        level_confidence=_compare_candidates(atlas, candidates, config),
    )
    bones, diagnostics = assess_bones(
        atlas, label_values, measurements, _MESSAGE_TEMPLATES, config.assessment
    )
    if not fit.is_region_present:
        diagnostics.append(_REGION_NOT_RECOGNIZED)
    return Adaptation(labels, bones, diagnostics, atlas.names[best.root_index], shape_priors)


def _fit_matching_priors(
    atlas: ArticulatedAtlas,
    image: Volume,
    fit: NccCandidate,
    fraction_in_fov: FloatArray,
    config: SegmentationConfig,
) -> dict[int, ShapePrior]:
    """Return the deformed shape prior of each bone that is in view and matches `image`, by its index."""
    is_plausible = (fraction_in_fov > config.min_fraction_in_fov) & (
        fit.correlation > config.chance_correlation
    )
    priors = fit_shape_priors(
        atlas,
        image,
        fit.poses,
        np.flatnonzero(is_plausible).tolist(),
        config.shape_prior,
        config.adaptation.metric,
    )
    return {
        index: prior
        for index, prior in priors.items()
        if prior.correlation >= config.min_deformed_correlation
    }


def _check_orientation(
    atlas: ArticulatedAtlas, features: Volume, best: NccCandidate, image_name: str, config: SegmentationConfig
) -> None:
    """Raise if a rotation by 180 degrees fits clearly better. An inverted spine still fits fairly well."""
    for axis, rotation in HALF_ROTATIONS.items():
        rotated_features = reorient_to_canonical(Volume(features.array, features.grid.moved(rotation)))
        fit = adapt_poses(atlas, rotated_features, config.adaptation)
        if fit.is_convincing and fit.candidates[0].energy < best.energy - config.decisive_energy_margin:
            raise create_orientation_error(image_name, axis)


def _find_unsatisfied_pins(labels: LabelMap, pins: Pins) -> Pins:
    """Return the pins whose bone is not labelled, or that lie in the label of another bone."""
    return {
        index: point
        for index, point in pins.items()
        if index + 1 not in labels.names
        or sample_volume(labels, point[None], nearest=True)[0] not in (0, index + 1)
    }


def _create_pin_error(atlas: ArticulatedAtlas, pins: Pins, image_name: str) -> InputError:
    names = ", ".join(atlas.names[index] for index in pins)
    return InputError(
        f"{image_name} cannot be labelled with {names} as pinned: no bone of that shape is at the pin, or "
        "the adjacent bones would overlap or skip a level. Check the names in `pins`, and put each pin in "
        "the middle of its bone."
    )


def _create_not_found_error(atlas: ArticulatedAtlas, image_name: str) -> RegistrationError:
    return RegistrationError(
        f"{image_name} does not seem to show the atlas's bones ({', '.join(atlas.names)}). Check the scan "
        "and its orientation, or give another `atlas`. If the bones are there, mark one with `pins`."
    )


def _compute_match_quality(candidate: NccCandidate, config: SegmentationConfig) -> FloatArray:
    """Scale each correlation to the range 0 to 1, and reduce it by up to half if little is in view."""
    quality = np.interp(
        candidate.correlation, (config.chance_correlation, config.typical_correlation), (0, 1)
    )
    return quality * np.clip(2 * candidate.coverage, 0.5, 1)


def _compare_candidates(
    atlas: ArticulatedAtlas, candidates: Sequence[NccCandidate], config: SegmentationConfig
) -> FloatArray:
    """Return the level confidence of each bone of the first of `candidates`."""
    energies = np.array([candidate.energy for candidate in candidates])
    return compute_level_confidence(
        _find_displaced_bones(atlas, candidates), (energies - energies[0]) / config.decisive_energy_margin
    )


def _find_displaced_bones(atlas: ArticulatedAtlas, candidates: Sequence[NccCandidate]) -> Mask:
    """Return whether each of `candidates` has each bone at another position than the first candidate."""
    poses = np.array([candidate.poses for candidate in candidates])
    distances_mm = np.linalg.norm(apply_poses(poses - poses[0], atlas.centres), axis=-1)
    tolerances_mm = [min(bone.radius_mm / 2, atlas.anatomy.max_level_tolerance_mm) for bone in atlas.bones]
    return np.asarray(distances_mm > tolerances_mm)
