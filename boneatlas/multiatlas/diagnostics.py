"""The outcome of each atlas, and the warnings about a multi-atlas segmentation."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from boneatlas.common.anatomy import VERTEBRAE
from boneatlas.common.diagnostics import Diagnostic, DiagnosticCode
from boneatlas.core.boxes import find_bounding_box
from boneatlas.core.volume import LabelMap
from boneatlas.multiatlas.evidence import Evidence
from boneatlas.multiatlas.screening import RejectionCode

# The bones whose shape identifies a vertebral level.
LANDMARK_BONES = frozenset({"skull", "C1", "C2", "sacrum"})
LOWEST_VERTEBRAE = ("L5", "L6")


@dataclass(frozen=True)
class AtlasOutcome:
    """How one atlas was registered and used. The attribute names are also keys in `run.json`.

    Attributes:
        name: The name of the atlas.
        score: The registration's similarity score, which is at most 1. It is None for an atlas that another
            program registered.
        used: Whether the atlas passed screening.
        reason: Why the atlas was dropped, in words, or None if it is used.
        weight: The atlas's mean weight in label fusion. The weights sum to 1, and are 0 before fusion.
        rejection_code: Why the atlas was dropped, as a stable identifier, or None if it is used.
        placements: `original` or `mirrored` for each region of the target that the atlas serves. It is empty
            for an atlas that was dropped, or whose registration has no record of it.
    """

    name: str
    score: float | None
    used: bool
    reason: str | None = None
    weight: float = 0.0
    rejection_code: RejectionCode | None = None
    placements: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class DiagnosticsConfig:
    """The thresholds of the warnings. `Testing/benchmarks/segment_quality.py` measures their effect.

    Attributes:
        min_atlas_count: The number of used atlases that can outvote one bad registration.
        level_mismatch_ratio: The ratio of atlases rejected for a level mismatch to used atlases at which the
            level is uncertain.
        min_sacrum_extent_mm: The extent of the field of view below the lowest vertebra that shows enough of
            the sacrum to count the levels from it.
        max_poor_match_fraction: The largest `Evidence.poor_match_fraction` that passes.
        max_single_atlas_fraction: The largest `Evidence.single_atlas_fraction` that passes.
        max_extrapolated_fraction: The largest `Evidence.extrapolated_fraction` that passes.
    """

    min_atlas_count: int = 3
    level_mismatch_ratio: float = 0.5
    min_sacrum_extent_mm: float = 25
    max_poor_match_fraction: float = 0.25
    max_single_atlas_fraction: float = 0.15
    max_extrapolated_fraction: float = 0.05


def diagnose_level(
    outcomes: Sequence[AtlasOutcome], labels: LabelMap, config: DiagnosticsConfig
) -> list[Diagnostic]:
    """Warn if the vertebrae in `labels`, which has the canonical axis order, may have the wrong names."""
    used_count = sum(outcome.used for outcome in outcomes)
    level_mismatch_count = sum(outcome.rejection_code == RejectionCode.LEVEL_MISMATCH for outcome in outcomes)
    if level_mismatch_count and level_mismatch_count >= config.level_mismatch_ratio * used_count:
        cause = f"the atlases split {used_count} to {level_mismatch_count}"
    elif _is_spine_without_landmark(labels, config):
        cause = "the scan shows neither end of the spine to count from"
    else:
        return []
    message = f"The level is uncertain: {cause}. Check the bones' names."
    return [Diagnostic(DiagnosticCode.SPINAL_LEVEL_UNCERTAIN, message)]


def diagnose_evidence(
    outcomes: Sequence[AtlasOutcome], evidence: Evidence, config: DiagnosticsConfig
) -> list[Diagnostic]:
    """Warn if the target's image or the number of atlases gives too little support to much of the bone."""
    diagnostics = []
    if evidence.poor_match_fraction > config.max_poor_match_fraction:
        message = (
            f"No atlas resembles the MR around {evidence.poor_match_fraction:.0%} of the bone. Check the "
            "outline, the MR's quality, and that the atlases have the same kind of MR sequence."
        )
        diagnostics.append(Diagnostic(DiagnosticCode.POOR_IMAGE_MATCH, message))
    used_count = sum(outcome.used for outcome in outcomes)
    if used_count < config.min_atlas_count:
        message = (
            f"The result is based on only {used_count} of the atlases, too few to outvote a bad "
            "registration. Check it."
        )
        diagnostics.append(Diagnostic(DiagnosticCode.TOO_FEW_ATLASES, message))
    elif evidence.single_atlas_fraction > config.max_single_atlas_fraction:
        message = (
            f"Fewer than two atlases cover {evidence.single_atlas_fraction:.0%} of the bone, too few to "
            "outvote a bad registration. Check it, or add atlases that show all of this region."
        )
        diagnostics.append(Diagnostic(DiagnosticCode.TOO_FEW_ATLASES, message))
    if evidence.extrapolated_fraction > config.max_extrapolated_fraction:
        message = (
            f"Bone extends beyond every atlas's field of view. {evidence.extrapolated_fraction:.0%} of it is "
            "only extrapolated from the edge, and more may be missing."
        )
        diagnostics.append(Diagnostic(DiagnosticCode.BONE_EXTRAPOLATED, message))
    return diagnostics


def describe_uncovered_body(evidence: Evidence, has_ct: bool) -> Diagnostic:
    """Return the warning about a material part of the body that no atlas covers."""
    consequence = ", and no pseudo-CT or attenuation map was made" if has_ct else ""
    message = (
        f"No atlas covers {evidence.uncovered_ml:.0f} ml of the body in the MR "
        f"({evidence.uncovered_fraction:.0%}). Any bone there is not labelled{consequence}. "
        "Add atlases that show that part, or crop the MR."
    )
    return Diagnostic(DiagnosticCode.BODY_NOT_COVERED, message)


def _is_spine_without_landmark(labels: LabelMap, config: DiagnosticsConfig) -> bool:
    """Return whether neither the skull base nor the sacrum is in view, so that all atlases can be off."""
    names = set(labels.names.values())
    if not names.intersection(VERTEBRAE) or names & LANDMARK_BONES:
        return False
    lowest_values = [value for value, name in labels.names.items() if name in LOWEST_VERTEBRAE]
    box = find_bounding_box(np.isin(labels.array, lowest_values))
    return box is None or box[0].start * labels.grid.spacing[0] < config.min_sacrum_extent_mm
