"""Label fusion of registered atlases, and the result of multi-atlas segmentation."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from boneatlas.common.diagnostics import Diagnostic, HasDiagnostics
from boneatlas.common.errors import RegistrationError
from boneatlas.common.options.fusion import FusionSettings, check_method
from boneatlas.common.progress import Progress, scale_progress
from boneatlas.core.volume import LabelMap, Volume
from boneatlas.fusion.aligned_atlas import AlignedAtlas, FusionResult
from boneatlas.fusion.encoding import encode_atlases
from boneatlas.fusion.fuse import fuse_encoded_atlases
from boneatlas.fusion.uncertainty import UncertainRegion
from boneatlas.multiatlas.config import MultiAtlasConfig
from boneatlas.multiatlas.coverage import TargetBody
from boneatlas.multiatlas.diagnostics import (
    AtlasOutcome,
    describe_uncovered_body,
    diagnose_evidence,
    diagnose_level,
)
from boneatlas.multiatlas.evidence import AtlasSupport, Evidence, remove_exterior_bone


@dataclass(frozen=True)
class Segmentation(HasDiagnostics):
    """The result of `segment` or `fuse_registered`. Every volume has the grid of the target MR.

    Attributes:
        labels: The bones, with their names.
        probability: The probability, from 0 to 1, that a voxel belongs to any bone.
        atlases: The outcome of each atlas, sorted by name.
        diagnostics: The findings that the user should check. `warnings` lists their messages.
        coverage: The mask of the region in which the result is valid. It excludes the parts of the body that
            no atlas covers, where a voxel without a label may still be bone.
        evidence: The measures from which `quality` follows.
        pseudo_ct: The pseudo-CT in HU, or None if no used atlas has a CT or the atlases leave a material part
            of the body uncovered.
        mu_map: The linear attenuation coefficients at 511 keV in 1/cm, or None if `pseudo_ct` is None.
        disagreement: The fraction of the atlases whose label differs from the result's, or None without
            `review`.
        doubtful_regions: The regions of highest disagreement, which are found only with `review`.
    """

    labels: LabelMap
    probability: Volume
    atlases: list[AtlasOutcome]
    diagnostics: list[Diagnostic]
    coverage: Volume
    evidence: Evidence
    pseudo_ct: Volume | None = None
    mu_map: Volume | None = None
    disagreement: Volume | None = None
    doubtful_regions: list[UncertainRegion] = field(default_factory=list)


def fuse_aligned_atlases(
    atlases: Sequence[AlignedAtlas],
    outcomes: Sequence[AtlasOutcome],
    target: Volume,
    method: str,
    settings: FusionSettings,
    progress: Progress,
    config: MultiAtlasConfig,
) -> tuple[FusionResult, Segmentation]:
    """Fuse the labels of `atlases`, and assess the result. Both results are on the grid of `target`.

    Raise `RegistrationError` if no bone remains.
    """
    check_method(method, has_images=all(atlas.load_mr for atlas in atlases))
    encoded_atlases = encode_atlases(atlases, scale_progress(progress, 0, 0.2))
    fusion = fuse_encoded_atlases(encoded_atlases, method, settings, scale_progress(progress, 0.2, 1), target)
    body = TargetBody(target, config.coverage)
    fusion = remove_exterior_bone(fusion, body)
    support = AtlasSupport(encoded_atlases, fusion, body, config.evidence)
    fusion = support.remove_unconfirmed_bone(fusion)
    if not fusion.labels.names:
        raise RegistrationError(
            f"Fusion by {method} left no bone: the atlases disagree on where it is, or the MR "
            "does not show it there. "
            "Try the method l-image, or omit badly registered atlases with `exclude`."
        )
    outcomes = [
        replace(outcome, weight=round(fusion.weights.get(outcome.name, 0.0), 4)) for outcome in outcomes
    ]
    evidence = support.measure_evidence(fusion)
    diagnostics = [
        *diagnose_level(outcomes, fusion.labels, config.diagnostics),
        *diagnose_evidence(outcomes, evidence, config.diagnostics),
        *(
            [describe_uncovered_body(evidence, bool(fusion.bone_hu))]
            if body.is_material(support.uncovered)
            else []
        ),
    ]
    coverage = Volume(~support.uncovered, body.grid)
    return fusion, Segmentation(fusion.labels, fusion.probability, outcomes, diagnostics, coverage, evidence)
