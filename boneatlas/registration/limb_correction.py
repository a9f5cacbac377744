"""The correction of an MR-to-CT alignment in which a limb has moved too far for a B-spline to follow.

An MR is synthesized from the CT, and bone-guided registration, which follows a skeleton joint by joint,
registers it to the real MR. That result replaces the B-spline's where the two disagree and it matches better.
"""

import logging
from dataclasses import dataclass, field, replace

import numpy as np
from scipy import ndimage

from boneatlas.common.anatomy import BONE_THRESHOLD_HU
from boneatlas.core.arrays import FloatArray, Mask
from boneatlas.core.filters import apply_gaussian
from boneatlas.core.resampling import resample
from boneatlas.core.volume import LabelMap, Volume
from boneatlas.registration.bone_guided.config import DEFAULT_CONFIG, SAMPLINGS, BoneGuidedConfig
from boneatlas.registration.bone_guided.preparation import compute_image_features, sample_atlas
from boneatlas.registration.bone_guided.register import register_bone_guided
from boneatlas.registration.transforms.deformation import Deformation, FoldingConfig

logger = logging.getLogger(__name__)

# Locating a limb needs no pyramid level finer than 4 mm.
COARSE_REGISTRATION = BoneGuidedConfig(
    samplings={
        **{name: sampling for name, sampling in SAMPLINGS.items() if sampling.spacing_mm >= 4},
        "bone": replace(SAMPLINGS["bone"], spacing_mm=4, density=0.4),
    },
    candidate_stages=DEFAULT_CONFIG.candidate_stages[:3],
    final_stages=DEFAULT_CONFIG.final_stages[:1],
)
SYNTHESIS_BIN_EDGES_HU = (-800, -400, -200, -130, -80, -40, 0, 25, 50, 80, 140, 220, 320, 450, 600, 800, 1100)


@dataclass(frozen=True)
class LimbCorrectionConfig:
    """The tuning parameters of the correction.

    Attributes:
        bin_edges_hu: The bins of CT values. In each, the synthetic MR has the aligned MR's median intensity.
        registration: The bone-guided registration of the synthetic MR to the real one.
        min_distance_mm: The distance between the two results above which they disagree.
        min_bone_volume_mm3: The volume of bone below which a region of disagreement is not corrected.
        max_error_ratio: The ratio of the new intensity error to the old below which a region is corrected.
        blending_sigma_mm: The Gaussian sigma of the transition around a corrected region.
        folding: The removal of folds. Wide folds form in the air beside a moved limb, and take many
            iterations to remove.
    """

    bin_edges_hu: tuple[float, ...] = SYNTHESIS_BIN_EDGES_HU
    registration: BoneGuidedConfig = COARSE_REGISTRATION
    min_distance_mm: float = 8
    min_bone_volume_mm3: float = 5000
    max_error_ratio: float = 0.8
    blending_sigma_mm: float = 8
    folding: FoldingConfig = field(default=FoldingConfig(max_iteration_count=1000))


def correct_limbs(
    ct_to_mr: Deformation,
    mr: Volume,
    ct: Volume,
    valid_mask: Mask,
    near_bone: Mask,
    config: LimbCorrectionConfig,
) -> Deformation:
    """Return `ct_to_mr` with its misaligned regions replaced.

    Both masks are on the grid of `ct`. `valid_mask` selects the voxels that `ct_to_mr` maps to valid MR data.
    The alignments are compared only at those of them that are `near_bone`.
    """
    control_grid, compared = ct_to_mr.control_grid, valid_mask & near_bone
    bone = ct.with_array((ct.array > BONE_THRESHOLD_HU) & compared)
    if bone.array.sum() * ct.grid.voxel_volume_mm3 < config.min_bone_volume_mm3:
        return ct_to_mr
    warped_mr = ct_to_mr.warp_volume(mr, ct.grid, None).array
    synthetic_mr = _synthesize_mr(ct, warped_mr, valid_mask, config.bin_edges_hu)
    samples = sample_atlas(synthetic_mr, bone, None, config.registration)
    features = compute_image_features(mr, config.registration)
    transform = register_bone_guided(samples, features, config.registration)
    positions = transform.transform_points(control_grid.points().reshape(-1, 3)).astype(np.float32)
    candidate = Deformation(control_grid, positions.reshape(*control_grid.shape, 3))

    differences = candidate.moving_positions - ct_to_mr.moving_positions
    regions, region_count = ndimage.label(np.linalg.norm(differences, axis=-1) > config.min_distance_mm)
    voxel_regions = resample(LabelMap(regions, control_grid), ct.grid).array[compared]

    def sum_by_region(values: FloatArray) -> FloatArray:
        return np.bincount(voxel_regions, values[compared], region_count + 1)

    old_errors = sum_by_region(np.abs(warped_mr - synthetic_mr.array))
    new_errors = sum_by_region(np.abs(candidate.warp_volume(mr, ct.grid, None).array - synthetic_mr.array))
    has_bone = sum_by_region(bone.array) * ct.grid.voxel_volume_mm3 >= config.min_bone_volume_mm3
    is_corrected = has_bone & (new_errors < config.max_error_ratio * old_errors)
    is_corrected[0] = False  # The label 0 is where the results agree.
    logger.debug("%d of %d regions of disagreement are corrected.", is_corrected.sum(), region_count)
    if not is_corrected.any():
        return ct_to_mr
    # The factor 2 puts the whole transition outside the corrected regions.
    weights = 2 * apply_gaussian(is_corrected[regions], config.blending_sigma_mm / control_grid.spacing)
    positions = ct_to_mr.moving_positions + np.minimum(weights, 1)[..., None] * differences
    return Deformation(control_grid, positions).remove_folding(config.folding)


def _synthesize_mr(
    ct: Volume, warped_mr: FloatArray, valid_mask: Mask, bin_edges_hu: tuple[float, ...]
) -> Volume:
    """Map the CT's values to MR intensities, by interpolating between the medians of each bin."""
    ct_values, mr_values = ct.array[valid_mask], warped_mr[valid_mask]
    bin_indices = np.digitize(ct_values, bin_edges_hu)
    ct_medians, mr_medians = (
        [np.median(values[bin_indices == index]) for index in np.unique(bin_indices)]
        for values in (ct_values, mr_values)
    )
    return ct.with_array(np.interp(ct.array, ct_medians, mr_medians).astype(np.float32))
