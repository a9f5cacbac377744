"""The pseudo-CT and its attenuation map: three tissue classes from the MR, with continuous-valued bone."""

from dataclasses import dataclass, replace

import numpy as np

from boneatlas.common.anatomy import BONE_THRESHOLD_HU
from boneatlas.common.diagnostics import Diagnostic, HasDiagnostics
from boneatlas.common.errors import InputError
from boneatlas.common.options.pet import DEFAULT_KVP, check_kvp
from boneatlas.core.resampling import resample
from boneatlas.core.volume import LabelMap, Volume, VolumeMetadata
from boneatlas.fusion.aligned_atlas import FusionResult
from boneatlas.pet.conversion import SOFT_TISSUE_SLOPE, convert_hu_to_mu
from boneatlas.pet.tissue_classification import (
    AIR,
    DEFAULT_TISSUE_CLASSIFICATION,
    LUNG,
    TissueClasses,
    TissueClassificationConfig,
    classify_tissues,
)

# The attenuation coefficients of air, lung and soft tissue at 511 keV.
CLASS_MU_PER_CM = np.array([0, 0.022, 0.098], np.float32)
# These CT numbers convert back to `CLASS_MU_PER_CM`, so the pseudo-CT and the attenuation map agree.
CLASS_HU = np.rint(CLASS_MU_PER_CM / SOFT_TISSUE_SLOPE - 1000).astype(np.int16)
# Fatty marrow is the least dense tissue in a bone, so a lower value comes from air in an atlas.
BONE_RANGE_HU = (-100, 3071)


@dataclass(frozen=True)
class AttenuationMaps(HasDiagnostics):
    """`pseudo_ct` is int16 in HU, and `mu_map` is float32 in 1/cm at 511 keV."""

    pseudo_ct: Volume
    mu_map: Volume
    diagnostics: list[Diagnostic]


def create_attenuation_maps(
    mr: Volume,
    fusion: FusionResult,
    kvp: int = DEFAULT_KVP,
    config: TissueClassificationConfig = DEFAULT_TISSUE_CLASSIFICATION,
) -> AttenuationMaps:
    """Create both maps on the grid of `mr`. `kvp` is the tube voltage of the atlases' CTs."""
    check_kvp(kvp)
    if fusion.bone_hu is None:
        raise InputError("No atlas has a CT, so bone has no HU. Add a ct image to the atlases' cases.")
    bone = resample(Volume(fusion.labels.array > 0, fusion.labels.grid), mr.grid)
    maps = insert_bone(classify_tissues(mr, bone, config), bone, fusion.bone_hu, kvp)
    return replace(maps, pseudo_ct=replace(maps.pseudo_ct, metadata=replace(mr.metadata, kvp=kvp)))


def insert_bone(tissues: TissueClasses, bone: Volume, hu: Volume, kvp: int = DEFAULT_KVP) -> AttenuationMaps:
    """Create the maps of `tissues`, with the values of `hu` where the mask `bone` is inside the body."""
    classes, grid = tissues.classes.array, tissues.classes.grid
    bone_indices = np.flatnonzero(resample(bone, grid).array)
    bone_indices = bone_indices[classes.take(bone_indices) != AIR]
    bone_hu = np.rint(np.clip(resample(hu, grid).array.take(bone_indices), *BONE_RANGE_HU))
    pseudo_ct, mu_map = CLASS_HU[classes], CLASS_MU_PER_CM[classes]
    pseudo_ct.put(bone_indices, bone_hu)
    mu_map.put(bone_indices, convert_hu_to_mu(bone_hu, kvp))
    return AttenuationMaps(
        Volume(pseudo_ct, grid, metadata=VolumeMetadata(kvp)), Volume(mu_map, grid), tissues.diagnostics
    )


def create_reference_pseudo_ct(ct: Volume, pseudo_ct: Volume) -> Volume:
    """Create the reference of Arabi and Zaidi (2016): the classes of `pseudo_ct`, with the bone of `ct`."""
    classes = np.digitize(pseudo_ct.array, (CLASS_HU[:-1] + CLASS_HU[1:]) / 2).astype(np.uint8)
    hu = resample(ct, pseudo_ct.grid)
    tissues = TissueClasses(LabelMap(classes, pseudo_ct.grid), diagnostics=[])
    return insert_bone(tissues, compute_bone_mask(hu), hu).pseudo_ct


def compute_bone_mask(ct: Volume) -> Volume:
    """Return the mask of the voxels of `ct` above `BONE_THRESHOLD_HU`."""
    return ct.with_array(ct.array > BONE_THRESHOLD_HU)


def find_lung_class(pseudo_ct: Volume) -> Volume:
    """Return the mask of the voxels of `pseudo_ct` that were classified as lung."""
    return pseudo_ct.with_array(pseudo_ct.array == CLASS_HU[LUNG])


def add_unlabelled_bone(fusion: FusionResult, ct_fusion: FusionResult) -> FusionResult:
    """Return `fusion` as a single label, with the bone that only `ct_fusion` has and its CT numbers."""
    assert fusion.bone_hu
    assert ct_fusion.bone_hu
    is_labelled = fusion.labels.array > 0
    bone = is_labelled | (ct_fusion.labels.array > 0)
    return replace(
        fusion,
        labels=LabelMap(bone.view(np.uint8), fusion.labels.grid, {1: "bone"}),
        bone_hu=fusion.bone_hu.with_array(
            np.where(is_labelled, fusion.bone_hu.array, ct_fusion.bone_hu.array)
        ),
    )
