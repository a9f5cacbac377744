"""The simulated SUV bias of one target, for the bone that each fusion method finds."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from boneatlas.common.errors import InputError
from boneatlas.common.options.pet import (
    DEFAULT_KVP,
    MU_COLOUR_LIMIT_PER_CM,
    SUV_COLOUR_LIMIT_PERCENT,
    resolve_kvp,
)
from boneatlas.common.progress import Progress
from boneatlas.core.distance import compute_distance_map
from boneatlas.core.field_of_view import resample_fov_mask
from boneatlas.core.intensities import AIR_HU
from boneatlas.core.resampling import resample
from boneatlas.core.volume import LabelMap, Volume
from boneatlas.fusion.aligned_atlas import FusionResult
from boneatlas.io.pet import read_pet
from boneatlas.pet.conversion import convert_ct_between_kvps
from boneatlas.pet.coverage import check_pet_coverage
from boneatlas.pet.pseudo_ct import compute_bone_mask, insert_bone
from boneatlas.pet.resolution import resample_region
from boneatlas.pet.simulation import PetSimulationConfig
from boneatlas.pet.suv_bias import PetBias, SuvBiasConfig, SuvBiasEvaluator
from boneatlas.pet.tissue_classification import TissueClassificationConfig, classify_tissues
from boneatlas.reports.bias_slices import render_bias_slices
from boneatlas.workflows.crossval.scores import PetErrors, PetScore

# The value of the column `method` for the baseline pseudo-CT, which has only the three tissue classes.
NO_BONE = "no bone"
HOT_SPOT_REGION = "hot spots"
# The index of the coronal slice among those of `render_bias_slices`.
CORONAL_INDEX = 1


@dataclass(frozen=True)
class HotSpotConfig:
    """The definition of hot spots, which replace the hand-drawn lesions of Arabi and Zaidi (2016).

    Attributes:
        max_bone_distance_mm: The maximum distance of a hot spot's voxel from bone.
        min_uptake_fraction: Its minimum uptake, as a fraction of the highest uptake within that distance.
    """

    max_bone_distance_mm: float = 10
    min_uptake_fraction: float = 0.4


@dataclass(frozen=True)
class PetStudyConfig:
    """The parameters of each algorithm that the PET part of a study runs."""

    tissue_classification: TissueClassificationConfig = field(default_factory=TissueClassificationConfig)
    pet_simulation: PetSimulationConfig = field(default_factory=PetSimulationConfig)
    suv_bias: SuvBiasConfig = field(default_factory=SuvBiasConfig)
    hot_spots: HotSpotConfig = field(default_factory=HotSpotConfig)


class PetStudy:
    """Creates and scores the pseudo-CTs of one target.

    As in Arabi and Zaidi (2016), all of them and the reference share one classification of air, lung and
    soft tissue, so that only bone differs. `mask`, which is on the grid of `mr`, limits the scored voxels.
    """

    def __init__(
        self,
        pet_path: Path,
        mr: Volume,
        ct: Volume,
        mask: Volume | None,
        kvp: int | None,
        config: PetStudyConfig,
    ) -> None:
        self._kvp = kvp or DEFAULT_KVP
        ct = convert_ct_between_kvps(ct, resolve_kvp(kvp, ct.metadata.kvp), self._kvp)
        self._config = config
        self._pet = read_pet(pet_path)
        coverage_diagnostics = check_pet_coverage(self._pet, mr.grid, "the MR")
        # The reference has no bone outside the CT, so nothing is scored there.
        in_ct_fov = resample_fov_mask(ct.grid, mr.grid)
        self._valid_mask = in_ct_fov.with_array(in_ct_fov.array & mask.array) if mask else in_ct_fov
        self._tissues = classify_tissues(mr, config=config.tissue_classification)
        self._diagnostics = [*coverage_diagnostics, *self._tissues.diagnostics]
        self._ct = resample(ct, mr.grid, fill=AIR_HU)
        self._reference_bone = compute_bone_mask(self._ct)

    def create_pseudo_ct(self, fusion: FusionResult) -> Volume:
        """Return the pseudo-CT with the bone of `fusion`."""
        if fusion.bone_hu is None:
            raise InputError(
                "None of the target's usable atlases has a CT, so its bone has no HU. "
                "Add CTs to the library, or run the study without the PET simulation."
            )
        return self._insert_bone(Volume(fusion.labels.array > 0, fusion.labels.grid), fusion.bone_hu)

    def create_baseline_pseudo_ct(self) -> Volume:
        """Return the pseudo-CT without bone."""
        return self._insert_bone(Volume(np.zeros(self._ct.grid.shape, bool), self._ct.grid), self._ct)

    def score_pseudo_cts(self, pseudo_cts: Mapping[str, Volume], progress: Progress) -> dict[str, PetScore]:
        """Simulate the attenuation correction with each pseudo-CT, and return its score by the same key."""
        reference_ct = self._insert_bone(self._reference_bone, self._ct)
        evaluator = SuvBiasEvaluator(
            reference_ct, self._kvp, self._valid_mask, self._find_hot_spots(), self._config.suv_bias
        )
        biases = evaluator.simulate_bias(
            self._pet, list(pseudo_cts.values()), progress, self._config.pet_simulation
        )
        return {method: self._create_score(bias) for method, bias in zip(pseudo_cts, biases, strict=True)}

    def _create_score(self, bias: PetBias) -> PetScore:
        if not bias.bone.voxels:
            raise InputError(
                "The target's PET has no uptake in the bone of its CT. Check that they are aligned."
            )
        assert bias.mu_error
        uptake_image, attenuation_image = (
            render_bias_slices(error, colour_limit, self._ct, bias.bone_voxels)[CORONAL_INDEX]
            for error, colour_limit in (
                (bias.bias_map, SUV_COLOUR_LIMIT_PERCENT),
                (bias.mu_error, MU_COLOUR_LIMIT_PER_CM),
            )
        )
        hot_spots = bias.regions[HOT_SPOT_REGION]
        return PetScore(
            errors=PetErrors(
                mean_error_percent=bias.bone.mean_error_percent,
                mean_absolute_error_percent=bias.bone.mean_absolute_error_percent,
                hot_spot_error_percent=hot_spots.mean_error_percent,
                hot_spot_absolute_error_percent=hot_spots.mean_absolute_error_percent,
                mean_absolute_hu_error=bias.hu_error,
            ),
            uptake_error_image=uptake_image.data_uri,
            attenuation_error_image=attenuation_image.data_uri,
            slice_position=uptake_image.position,
            diagnostics=self._diagnostics,
            bone_uptake=np.array(
                [pet.array[bias.bone_voxels.array] for pet in (bias.reference_pet, bias.test_pet)]
            ),
        )

    def _insert_bone(self, bone: Volume, hu: Volume) -> Volume:
        return insert_bone(self._tissues, bone, hu, self._kvp).pseudo_ct

    def _find_hot_spots(self) -> LabelMap:
        """Return the voxels with the highest uptake in and near bone, on the PET's grid."""
        grid, activity, config = self._pet.grid, self._pet.array, self._config.hot_spots
        bone_distance_mm = compute_distance_map(resample_region(self._reference_bone, grid), grid.spacing)
        near_bone = (bone_distance_mm <= config.max_bone_distance_mm) & resample_region(
            self._valid_mask, grid
        )
        threshold = config.min_uptake_fraction * activity.max(where=near_bone, initial=0)
        return LabelMap((near_bone & (activity >= threshold)).view(np.uint8), grid, {1: HOT_SPOT_REGION})
