"""The task for one target of a study: one registration of each atlas, many fusions, and their scores."""

import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from boneatlas.common.anatomy import ANY_BONE
from boneatlas.common.errors import BoneAtlasError
from boneatlas.common.options.crossval import FusionVariant
from boneatlas.common.options.fusion import FusionSettings
from boneatlas.common.progress import Progress, ignore_progress, scale_progress, track_progress
from boneatlas.core.resampling import reorient_to_canonical, resample
from boneatlas.core.volume import LabelMap, Volume
from boneatlas.datasets.cases import Case
from boneatlas.datasets.digests import compute_digest
from boneatlas.datasets.library import AtlasLibrary
from boneatlas.datasets.sources import CaseSource
from boneatlas.fusion.encoding import EncodedAtlas, encode_atlases
from boneatlas.fusion.fuse import fuse_encoded_atlases
from boneatlas.metrics.comparison import compare_labels
from boneatlas.multiatlas.config import DEFAULT_MULTIATLAS_CONFIG
from boneatlas.multiatlas.coverage import TargetBody
from boneatlas.multiatlas.evidence import remove_exterior_bone
from boneatlas.multiatlas.register import register_library
from boneatlas.pet.atlas_cts import harmonize_atlas_cts
from boneatlas.registration.method import RegistrationResult
from boneatlas.registration.transforms.deformation import Deformation, create_control_grid
from boneatlas.workflows.checkpoints import Checkpoint, CheckpointStore
from boneatlas.workflows.crossval.pet import NO_BONE, PetStudy, PetStudyConfig
from boneatlas.workflows.crossval.scores import FusionScore, PetScore, RegistrationScore, TargetScores
from boneatlas.workflows.guards import require_segmentation_memory
from boneatlas.workflows.multiatlas_stages import RegistrationOptions

logger = logging.getLogger(__name__)

REGISTRATIONS_CHECKPOINT = "registrations"


@dataclass(frozen=True)
class TargetTask:
    """Scores one target, and saves a checkpoint after each step, so that it can resume.

    Attributes:
        case: The target.
        library: The other cases of the study.
        registration_options: How the atlases are preprocessed and registered.
        variants: The fusions to score.
        kvp: The tube voltage of the CTs, or None for the voltage that each states.
        pet_digest: The digest of the target's PET and of `kvp`, or None if no PET is simulated.
        pet_config: The parameters of the PET simulation.
        checkpoints: A store that is specific to these cases, `registration_options` and the code.
    """

    case: Case
    library: AtlasLibrary
    registration_options: RegistrationOptions
    variants: Sequence[FusionVariant]
    kvp: int | None
    pet_digest: str | None
    pet_config: PetStudyConfig
    checkpoints: CheckpointStore

    @property
    def _deformation_checkpoints(self) -> CheckpointStore:
        return CheckpointStore(self.checkpoints.directory / "deformations")

    @property
    def _pet_methods(self) -> list[str]:
        """The methods whose pseudo-CTs are simulated, beginning with the baseline."""
        methods = [variant.method for variant in self.variants if not variant.is_sweep]
        return [NO_BONE, *methods] if self.pet_digest else []

    def run_pending_steps(self, progress: Progress) -> None:
        """Run the steps that have no checkpoint."""
        fusion_scores, pet_scores = self._load_fusion_scores(), self._load_pet_scores()
        pending_variants = [variant for variant in self.variants if variant not in fusion_scores]
        pending_pet_methods = [method for method in self._pet_methods if method not in pet_scores]
        logger.info(
            "A target has %d fusions and %d PET simulations to run.",
            len(pending_variants),
            len(pending_pet_methods),
        )
        if pending_variants or pending_pet_methods:
            self._run_steps(pending_variants, pending_pet_methods, progress)
        # The deformations are large, and no step needs them any more.
        self._deformation_checkpoints.clear()

    def load_scores(self) -> TargetScores | None:
        """Return the saved scores, or None unless every fusion has one. Incomplete PET scores are omitted."""
        registrations, fusion_scores = (
            self.checkpoints.load(REGISTRATIONS_CHECKPOINT),
            self._load_fusion_scores(),
        )
        if not registrations or len(fusion_scores) < len(self.variants):
            return None
        pet_scores = self._load_pet_scores()
        return TargetScores(
            registrations=[RegistrationScore(*row) for row in registrations.values["atlases"]],
            fusions=fusion_scores,
            pet=pet_scores if len(pet_scores) == len(self._pet_methods) else {},
        )

    def _run_steps(
        self, pending_variants: list[FusionVariant], pending_pet_methods: list[str], progress: Progress
    ) -> None:
        target = CaseSource(self.case).load_atlas()
        assert target.mr
        require_segmentation_memory(target.mr.grid)
        mr = reorient_to_canonical(target.mr)
        reference = resample(target.labels, mr.grid)
        valid_mask = resample(target.valid_mask, mr.grid) if target.valid_mask else None
        atlases = self._register_atlases(mr, scale_progress(progress, 0, 0.4))
        body = TargetBody(mr, DEFAULT_MULTIATLAS_CONFIG.coverage)

        # An error in the PET steps is raised only after every fusion has been scored.
        pet_study, pet_error, pseudo_cts = None, None, {}
        if pending_pet_methods:
            assert self.case.pet
            assert target.ct
            try:
                pet_study = PetStudy(self.case.pet, mr, target.ct, valid_mask, self.kvp, self.pet_config)
            except BoneAtlasError as error:
                pet_error = error
        pet_variants = [
            FusionVariant(method) for method in pending_pet_methods if pet_study and method != NO_BONE
        ]
        variants = [
            variant for variant in self.variants if variant in pending_variants or variant in pet_variants
        ]
        for variant in track_progress(variants, len(variants), "Fusing", scale_progress(progress, 0.4, 0.85)):
            selected_atlases, settings = atlases[: variant.atlas_count], FusionSettings(variant.window_mm)
            start_time = time.perf_counter()
            fusion = fuse_encoded_atlases(selected_atlases, variant.method, settings, ignore_progress, mr)
            seconds = round(time.perf_counter() - start_time, 3)
            fusion = remove_exterior_bone(fusion, body)
            if variant in pending_variants:
                # A sweep reports all bones as one, because measuring each would take most of its time.
                predicted, expected = (
                    _merge_bones(labels) if variant.is_sweep else labels
                    for labels in (fusion.labels, reference)
                )
                comparison = compare_labels(predicted, expected, valid_mask)
                score = FusionScore(comparison.overall, comparison.bones, len(selected_atlases), seconds)
                self.checkpoints.save(_get_fusion_checkpoint_name(variant), score.to_checkpoint())
            if pet_study and variant in pet_variants:
                try:
                    pseudo_cts[variant.method] = pet_study.create_pseudo_ct(fusion)
                except BoneAtlasError as error:
                    pet_error = error
        if pet_error:
            raise pet_error
        if pet_study:
            if NO_BONE in pending_pet_methods:
                pseudo_cts[NO_BONE] = pet_study.create_baseline_pseudo_ct()
            pet_scores = pet_study.score_pseudo_cts(pseudo_cts, scale_progress(progress, 0.85, 1))
            for method, pet_score in pet_scores.items():
                self.checkpoints.save(self._get_pet_checkpoint_name(method), pet_score.to_checkpoint())

    def _register_atlases(self, mr: Volume, progress: Progress) -> list[EncodedAtlas]:
        """Return the usable atlases, in a random order whose seed is the target's name."""
        registered = register_library(
            mr,
            self.library,
            self.registration_options.registration,
            self.registration_options.preprocessing,
            timings={},
            progress=scale_progress(progress, 0, 0.9),
            checkpoint=partial(self._load_or_register, mr),
            metric=self.registration_options.metric,
        )
        rows = [
            RegistrationScore(atlas.name, atlas.score, atlas.used, atlas.reason)
            for atlas in registered.outcomes
        ]
        self.checkpoints.save(REGISTRATIONS_CHECKPOINT, Checkpoint({"atlases": rows}))
        aligned_atlases = harmonize_atlas_cts(registered.create_aligned_atlases(), self.kvp)
        atlases = encode_atlases(aligned_atlases, scale_progress(progress, 0.9, 1))
        generator = np.random.default_rng(list(ascii(self.case.name).encode()))
        return [atlases[index] for index in generator.permutation(len(atlases))]

    def _load_or_register(
        self, mr: Volume, atlas_name: str, register: Callable[[], RegistrationResult]
    ) -> RegistrationResult:
        """Return the saved registration of an atlas, or call `register` and save its result."""
        checkpoint_name = compute_digest(atlas_name)
        if checkpoint := self._deformation_checkpoints.load(checkpoint_name):
            positions = checkpoint.arrays.get("moving_positions")
            deformation = None if positions is None else Deformation(create_control_grid(mr.grid), positions)
            return RegistrationResult(deformation, **checkpoint.values)
        result = register()
        arrays = (
            {"moving_positions": result.target_to_atlas.moving_positions} if result.target_to_atlas else {}
        )
        values = {"score": float(result.score), "failure": result.failure}
        self._deformation_checkpoints.save(checkpoint_name, Checkpoint(values, arrays))
        return result

    def _load_fusion_scores(self) -> dict[FusionVariant, FusionScore]:
        return {
            variant: FusionScore.from_checkpoint(checkpoint)
            for variant in self.variants
            if (checkpoint := self.checkpoints.load(_get_fusion_checkpoint_name(variant)))
        }

    def _load_pet_scores(self) -> dict[str, PetScore]:
        return {
            method: PetScore.from_checkpoint(checkpoint)
            for method in self._pet_methods
            if (checkpoint := self.checkpoints.load(self._get_pet_checkpoint_name(method)))
        }

    def _get_pet_checkpoint_name(self, method: str) -> str:
        return f"pet {method} {self.pet_digest}"


def _get_fusion_checkpoint_name(variant: FusionVariant) -> str:
    return f"{variant.method} {variant.window_mm} {variant.atlas_count}"


def _merge_bones(labels: LabelMap) -> LabelMap:
    return LabelMap((labels.array > 0).view(np.uint8), labels.grid, {1: ANY_BONE})
