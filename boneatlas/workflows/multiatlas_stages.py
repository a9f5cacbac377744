"""The stages that `segment`, `register`, `fuse_registered` and a cohort's patients share.

Each stage takes the `Run`, and adds its own settings, configs, timings and diagnostics to the run's record.
"""

from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from boneatlas.common.diagnostics import Diagnostic, DiagnosticCode
from boneatlas.common.options.fusion import FusionSettings, check_method
from boneatlas.common.options.pet import DEFAULT_KVP, check_kvp
from boneatlas.common.options.registration import check_registration
from boneatlas.common.progress import record_duration
from boneatlas.core.grid import Grid
from boneatlas.core.resampling import reorient_to_canonical, resample
from boneatlas.core.volume import Volume
from boneatlas.datasets.library import AtlasLibrary
from boneatlas.fusion.aligned_atlas import AlignedAtlas, FusionResult
from boneatlas.fusion.fuse import fuse_atlases, get_fusion_config
from boneatlas.fusion.uncertainty import UNCERTAINTY_CONFIG, compute_disagreement, find_uncertain_regions
from boneatlas.io.images import VolumeSource, read_grid, read_mr
from boneatlas.io.source_identity import SOURCE_KEY, compute_source_identity
from boneatlas.multiatlas.config import DEFAULT_MULTIATLAS_CONFIG
from boneatlas.multiatlas.diagnostics import AtlasOutcome
from boneatlas.multiatlas.preprocessing import Preprocessing
from boneatlas.multiatlas.register import register_library
from boneatlas.multiatlas.registered import RegisteredLibrary
from boneatlas.multiatlas.segment import Segmentation, fuse_aligned_atlases
from boneatlas.pet.atlas_cts import harmonize_atlas_cts
from boneatlas.pet.ct_prior import (
    DEFAULT_CT_PRIOR,
    compute_ct_prior,
    find_contrast_error,
    label_bone_from_cts,
)
from boneatlas.pet.pseudo_ct import add_unlabelled_bone, create_attenuation_maps
from boneatlas.pet.tissue_classification import DEFAULT_TISSUE_CLASSIFICATION
from boneatlas.registration.bone_guided.config import DEFAULT_CONFIG as BONE_GUIDED_CONFIG
from boneatlas.registration.bone_guided.config import BoneGuidedConfig
from boneatlas.registration.method import create_registration_method
from boneatlas.workflows.guards import require_segmentation_memory
from boneatlas.workflows.run import Run


@dataclass(frozen=True)
class RegistrationOptions:
    """The user's options for the registration stage. `exclude` is only recorded here."""

    registration: str
    metric: str
    preprocessing: Preprocessing
    exclude: Collection[str]

    def __post_init__(self) -> None:
        check_registration(self.registration, self.metric)

    def create_record_settings(self) -> dict[str, Any]:
        """Return the options as entries of `settings` in `run.json`."""
        return {
            "registration": self.registration,
            "metric": self.metric,
            "preprocessing": asdict(self.preprocessing),
            "exclude": sorted(self.exclude),
        }


@dataclass(frozen=True)
class FusionOptions:
    """The user's options for the fusion stage and the maps that follow from it."""

    method: str
    settings: FusionSettings
    kvp: int | None
    review: bool

    def __post_init__(self) -> None:
        check_method(self.method, has_images=True)
        check_kvp(self.kvp)

    @property
    def pseudo_ct_kvp(self) -> int:
        """The tube voltage that the CT numbers of the pseudo-CT correspond to."""
        return self.kvp or DEFAULT_KVP

    def create_record_settings(self) -> dict[str, Any]:
        """Return the options as entries of `settings` in `run.json`."""
        return {"method": self.method, **asdict(self.settings), "kvp": self.pseudo_ct_kvp}


@dataclass(frozen=True)
class TargetMr:
    """The MR to segment: its `image` in the canonical axis order, and the `output_grid` that its file has."""

    image: Volume
    output_grid: Grid


def read_target(run: Run, mr: VolumeSource) -> TargetMr:
    """Read the MR, after checking from its header that there is enough memory to segment it."""
    require_segmentation_memory(read_grid(mr))
    with record_duration(run.record.timings, "reading"):
        image = read_mr(mr)
        target = TargetMr(reorient_to_canonical(image), image.grid)
        run.record.results[SOURCE_KEY] = compute_source_identity(target.image)
        return target


def get_registration_config(options: RegistrationOptions) -> dict[str, object]:
    """Return the entries of `config` in `run.json` for the registration method that `options` selects."""
    configs = {"registration": create_registration_method(options.registration, options.metric).config}
    if not isinstance(configs["registration"], BoneGuidedConfig):
        # Every method is scored with the features, the samples and the metric of the bone-guided method.
        configs["registration_scoring"] = BONE_GUIDED_CONFIG
    return configs


def run_registration(
    run: Run, target: TargetMr, library: AtlasLibrary, options: RegistrationOptions, end_fraction: float
) -> RegisteredLibrary:
    """Register `library` to `target`. The run's progress advances to `end_fraction`."""
    config = DEFAULT_MULTIATLAS_CONFIG
    run.record.settings |= options.create_record_settings()
    run.record.config |= {"multiatlas": config, **get_registration_config(options)}
    return register_library(
        target.image,
        library,
        options.registration,
        options.preprocessing,
        run.record.timings,
        run.allocate_progress(end_fraction),
        config=config,
        metric=options.metric,
    )


def run_fusion(
    run: Run,
    target: TargetMr,
    atlases: Sequence[AlignedAtlas],
    outcomes: Sequence[AtlasOutcome],
    options: FusionOptions,
) -> Segmentation:
    """Fuse `atlases`, and add the attenuation maps and the review. The run's progress advances to 0.9."""
    config, grid = DEFAULT_MULTIATLAS_CONFIG, target.output_grid
    run.record.settings |= options.create_record_settings()
    # The record of warped atlases keeps the config with which they were screened.
    run.record.config.setdefault("multiatlas", config)
    run.record.config |= get_fusion_config(options.method)
    atlases = harmonize_atlas_cts(atlases, options.kvp)
    with record_duration(run.record.timings, "fusion"):
        progress = run.allocate_progress(0.86)
        fusion, result = fuse_aligned_atlases(
            atlases, outcomes, target.image, options.method, options.settings, progress, config
        )
    result = replace(
        result,
        labels=resample(result.labels, grid),
        probability=resample(result.probability, grid),
        coverage=resample(result.coverage, grid, fill=None),
    )
    is_covered = all(entry.code != DiagnosticCode.BODY_NOT_COVERED for entry in result.diagnostics)
    if fusion.bone_hu and is_covered:
        with run.track_stage("attenuation", "Making the attenuation map", 0.88):
            result = _add_attenuation_maps(run, result, target, atlases, fusion, options)
    if options.review:
        with run.track_stage("review", "Finding uncertain regions", 0.9):
            run.record.config["uncertainty"] = UNCERTAINTY_CONFIG
            disagreement = compute_disagreement(atlases, fusion.labels)
            result = replace(
                result,
                doubtful_regions=find_uncertain_regions(
                    disagreement, fusion.labels, config=UNCERTAINTY_CONFIG
                ),
                disagreement=resample(disagreement, grid),
            )
    run.record.diagnostics += result.diagnostics
    return result


def _add_attenuation_maps(
    run: Run,
    result: Segmentation,
    target: TargetMr,
    atlases: Sequence[AlignedAtlas],
    fusion: FusionResult,
    options: FusionOptions,
) -> Segmentation:
    """Return `result` with its pseudo-CT and attenuation map, or with the reason why it can have none."""
    mr = target.image
    tissue_config = run.record.config["tissue_classification"] = DEFAULT_TISSUE_CLASSIFICATION
    prior_config = run.record.config["ct_prior"] = DEFAULT_CT_PRIOR
    prior = compute_ct_prior(atlases, mr.grid, prior_config)
    if prior.omits_bone:
        ct_atlases = label_bone_from_cts(atlases, mr.grid)
        ct_fusion = fuse_atlases(ct_atlases, options.method, target=mr, settings=options.settings)
        fusion = add_unlabelled_bone(fusion, ct_fusion)
    maps = create_attenuation_maps(mr, fusion, options.pseudo_ct_kvp, tissue_config)
    if cause := find_contrast_error(mr, fusion.labels, maps.pseudo_ct, prior, prior_config):
        diagnostic = Diagnostic(
            DiagnosticCode.UNSUITABLE_MR_CONTRAST,
            f"No pseudo-CT or attenuation map was made, because in this MR {cause}. "
            "The maps need an image in which all soft tissue has signal, such as an in-phase or T1 image.",
        )
        return replace(result, diagnostics=[*result.diagnostics, diagnostic])
    return replace(
        result,
        pseudo_ct=resample(maps.pseudo_ct, target.output_grid),
        mu_map=resample(maps.mu_map, target.output_grid),
        diagnostics=[*result.diagnostics, *maps.diagnostics],
    )
