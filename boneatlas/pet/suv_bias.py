"""The SUV bias of a test PET against a reference, in bone, in the whole body and in other regions."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from boneatlas.common.diagnostics import Diagnostic, HasDiagnostics
from boneatlas.common.options.pet import DEFAULT_KVP
from boneatlas.common.progress import Progress, ignore_progress
from boneatlas.core.arrays import Mask
from boneatlas.core.boxes import find_bounding_box
from boneatlas.core.resampling import resample
from boneatlas.core.volume import LabelMap, Volume
from boneatlas.metrics.intensity import JointHistogram, compute_joint_histogram, compute_mean_absolute_error
from boneatlas.pet.conversion import compute_mu_map
from boneatlas.pet.pseudo_ct import compute_bone_mask
from boneatlas.pet.resolution import resample_region
from boneatlas.pet.simulation import DEFAULT_PET_SIMULATION, PetSimulationConfig, simulate_pet
from boneatlas.pet.uptake_errors import UptakeErrors, compute_uptake_errors


@dataclass(frozen=True)
class SuvBiasConfig:
    """The parameters that select the voxels in which two PETs are compared.

    Attributes:
        min_uptake_fraction: The minimum uptake of a voxel, as a fraction of the mean uptake outside the
            background. A relative error is meaningless where there is almost no activity.
        body_threshold_hu: The CT number above which a voxel belongs to the body.
        region_margin_mm: The margin around a cropped region, which has to contain its blurred edge.
    """

    min_uptake_fraction: float = 0.01
    body_threshold_hu: int = -900
    region_margin_mm: float = 15


DEFAULT_SUV_BIAS = SuvBiasConfig()


@dataclass(frozen=True)
class PetBias(HasDiagnostics):
    """The errors of a test PET against a reference. Every volume is on the grid of the reference PET.

    Attributes:
        reference_pet: The PET that was corrected with the reference CT.
        test_pet: The PET that was corrected with the test CT.
        bias_map: The relative error of each voxel in percent, and 0 where it is undefined.
        bone_voxels: The mask of the compared voxels that are bone in the reference CT.
        bone: The errors in `bone_voxels`.
        body: The errors in the body, as the reference CT shows it.
        regions: The errors in each additional region, by its name.
        histogram: The joint histogram of the uptake in bone.
        diagnostics: The findings about the comparison. `warnings` has their messages.
        hu_error: The mean absolute error of the test CT in bone, in HU. It is None without a test CT.
        mu_error: The test attenuation map minus the reference map, in 1/cm. It is None without a test CT.
    """

    reference_pet: Volume
    test_pet: Volume
    bias_map: Volume
    bone_voxels: Volume
    bone: UptakeErrors
    body: UptakeErrors
    regions: dict[str, UptakeErrors]
    histogram: JointHistogram
    diagnostics: list[Diagnostic] = field(default_factory=list)
    hu_error: float | None = None
    mu_error: Volume | None = None


@dataclass(frozen=True)
class SuvBiasEvaluator:
    """Compares PETs in the regions that one reference CT defines.

    Attributes:
        reference_ct: The CT that defines bone and body, and the true attenuation.
        kvp: The tube voltage of the CTs.
        mask: The only region in which errors are measured, or None for the whole image.
        regions: Additional named regions, or None.
        config: The parameters that select the voxels.
    """

    reference_ct: Volume
    kvp: int = DEFAULT_KVP
    mask: Volume | None = None
    regions: LabelMap | None = None
    config: SuvBiasConfig = DEFAULT_SUV_BIAS

    def simulate_bias(
        self,
        pet: Volume,
        test_cts: Sequence[Volume],
        progress: Progress = ignore_progress,
        simulation: PetSimulationConfig = DEFAULT_PET_SIMULATION,
    ) -> list[PetBias]:
        """Simulate correcting `pet` with each of `test_cts`. They share one reference reconstruction."""
        mu_maps = [compute_mu_map(ct, pet.grid, self.kvp) for ct in (self.reference_ct, *test_cts)]
        reference_pet, *test_pets = simulate_pet(pet, mu_maps, progress, simulation)
        return [
            self._add_ct_errors(self.measure_bias(reference_pet, test_pet), test_ct, mu_maps[0], test_mu_map)
            for test_pet, test_ct, test_mu_map in zip(test_pets, test_cts, mu_maps[1:], strict=True)
        ]

    def measure_bias(self, reference_pet: Volume, test_pet: Volume, test_ct: Volume | None = None) -> PetBias:
        """Compare two PETs wherever both have voxels and `reference_pet` has uptake."""
        grid, reference = reference_pet.grid, reference_pet.array
        test = resample(test_pet, grid, fill=np.nan).array
        valid_mask = self._find_uptake(reference_pet) & ~np.isnan(test)
        if self.mask is not None:
            valid_mask &= resample_region(self.mask, grid)

        def select_voxels(region: Volume) -> Mask:
            return resample_region(region, grid) & valid_mask

        def measure_errors(voxels: Mask) -> UptakeErrors:
            return compute_uptake_errors(reference[voxels], test[voxels])

        ct = self.reference_ct
        bone = select_voxels(compute_bone_mask(ct))
        ratio = np.divide(test, reference, out=np.ones_like(test), where=valid_mask)
        region_names = self.regions.names.values() if self.regions else ()
        bias = PetBias(
            reference_pet=reference_pet,
            test_pet=Volume(np.nan_to_num(test), grid),
            bias_map=Volume(100 * (ratio - 1), grid),
            bone_voxels=Volume(bone, grid),
            bone=measure_errors(bone),
            body=measure_errors(select_voxels(ct.with_array(ct.array > self.config.body_threshold_hu))),
            regions={name: measure_errors(select_voxels(self._crop_region(name))) for name in region_names},
            histogram=compute_joint_histogram(reference[bone], test[bone]),
        )
        if test_ct is None:
            return bias
        return self._add_ct_errors(
            bias, test_ct, compute_mu_map(ct, grid, self.kvp), compute_mu_map(test_ct, grid, self.kvp)
        )

    def _add_ct_errors(
        self, bias: PetBias, test_ct: Volume, reference_mu_map: Volume, test_mu_map: Volume
    ) -> PetBias:
        bone = compute_bone_mask(self.reference_ct)
        if self.mask is not None:
            bone = bone.with_array(bone.array & resample(self.mask, bone.grid).array)
        return replace(
            bias,
            hu_error=compute_mean_absolute_error(self.reference_ct, test_ct, bone),
            mu_error=Volume(test_mu_map.array - reference_mu_map.array, bias.bias_map.grid),
        )

    def _find_uptake(self, pet: Volume) -> Mask:
        """Return the voxels whose uptake is high enough for a relative error."""
        activity = pet.array
        foreground_mean = activity.mean(where=activity > activity.mean() / 10, dtype=float)
        return activity > self.config.min_uptake_fraction * foreground_mean

    def _crop_region(self, name: str) -> Volume:
        """Return the mask of every label called `name`, cropped to its bounding box and a margin."""
        assert self.regions is not None
        labels = [label for label, label_name in self.regions.names.items() if label_name == name]
        mask = Volume(np.isin(self.regions.array, labels), self.regions.grid)
        box = find_bounding_box(mask.array, self.config.region_margin_mm / mask.grid.spacing)
        return mask.cropped(box) if box else mask
