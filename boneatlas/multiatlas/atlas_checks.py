"""Checks of an atlas's contents. All atlases of a library can share these errors, which no vote corrects."""

import logging
from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy import ndimage

from boneatlas.common.anatomy import BONE_THRESHOLD_HU, VERTEBRAE, standardize_name
from boneatlas.common.errors import InputError
from boneatlas.core.arrays import FloatArray, Points
from boneatlas.core.distance import compute_distance_map
from boneatlas.core.indexing import compute_voxel_positions
from boneatlas.core.resampling import resample, sample_volume
from boneatlas.core.volume import LabelMap, Volume

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class AtlasCheckConfig:
    """The parameters of the checks.

    Attributes:
        min_reversed_cosine: The cosine between the superior direction and the line from the first to the
            last vertebra above which their names are in reverse order.
        spacing_mm: The smallest voxel size at which the CT is sampled.
        cortex_percentile: The percentile of the bone's CT values above which bone counts as cortex.
        min_soft_tissue_hu: The value above which a voxel of the CT belongs to the body.
        bone_margin_mm: The distance from bone within which soft tissue is sampled.
        sample_count: The number of samples of the cortex, and of the soft tissue.
        min_sample_count: The number of either below which the alignment is not checked.
        shift_step_mm: The spacing of the translations of the CT that are tried.
        max_shift_mm: Their largest component.
        refined_shift_count: The number of best translations that are refined at a third of that spacing.
        min_contrast: The cortex contrast that a translation must reach to be credible.
        min_contrast_gain: The gain in cortex contrast by a translation above which a pair is misaligned.
    """

    min_reversed_cosine: float = 0.7
    spacing_mm: float = 1.5
    cortex_percentile: float = 75
    min_soft_tissue_hu: float = -200
    bone_margin_mm: float = 8
    sample_count: int = 400
    min_sample_count: int = 200
    shift_step_mm: float = 4
    max_shift_mm: float = 16
    refined_shift_count: int = 4
    min_contrast: float = 0.3
    min_contrast_gain: float = 0.25


ATLAS_CHECKS = AtlasCheckConfig()


def check_vertebra_order(labels: LabelMap, description: str, config: AtlasCheckConfig) -> None:
    """Raise `InputError` if the vertebra that should be the uppermost one lies below the lowest."""
    value_by_name = {standardize_name(name): value for value, name in labels.names.items()}
    spine = [name for name in VERTEBRAE if name in value_by_name]
    masks = [labels.array == value_by_name[name] for name in spine[:1] + spine[1:][-1:]]
    if len(masks) < 2 or not all(mask.any() for mask in masks):
        return
    upper, lower = labels.grid.to_world(np.array([ndimage.center_of_mass(mask) for mask in masks]))
    if (lower - upper)[2] > config.min_reversed_cosine * np.linalg.norm(lower - upper):
        raise InputError(
            f"{description} has its vertebrae in reverse order: {spine[-1]} lies above {spine[0]}. "
            "Correct the names of its labels, or the orientation in its headers."
        )


def check_pair_alignment(
    mr: Volume, ct: Volume, valid_mask: Volume, description: str, config: AtlasCheckConfig
) -> None:
    """Raise `InputError` if the CT's cortex is much darker in the MR after a translation of the CT."""
    unshifted_contrast, best_contrast = _search_ct_shift(mr, ct, valid_mask, config)
    logger.debug("The cortex contrast is %.2f, and %.2f at best.", unshifted_contrast, best_contrast)
    if best_contrast > max(config.min_contrast, unshifted_contrast + config.min_contrast_gain):
        raise InputError(
            f"{description} has an MR and a CT that are out of alignment. "
            "Make an aligned library with the align command, or omit the case with `exclude`."
        )


def _search_ct_shift(
    mr: Volume, ct: Volume, valid_mask: Volume, config: AtlasCheckConfig
) -> tuple[float, float]:
    """Return the cortex contrast without a translation, and the highest one with any translation.

    The contrast is the rank-biserial correlation between being cortex, and not the soft tissue beside it, and
    being dark in the MR. Cortex is dark in every MR sequence.
    """
    grid = mr.grid.with_spacing(np.maximum(mr.grid.spacing, config.spacing_mm))
    hu = resample(ct, grid, fill=config.min_soft_tissue_hu).array
    is_valid, is_bone = resample(valid_mask, grid).array, hu > BONE_THRESHOLD_HU
    if not (is_valid & is_bone).any():
        return 0, 0
    is_cortex = is_valid & (hu >= np.percentile(hu[is_valid & is_bone], config.cortex_percentile))
    is_near_bone = compute_distance_map(is_cortex, grid.spacing) <= config.bone_margin_mm
    is_soft_tissue = is_valid & is_near_bone & ~is_bone & (hu > config.min_soft_tissue_hu)
    if min(is_cortex.sum(), is_soft_tissue.sum()) < config.min_sample_count:
        return 0, 0

    mr = mr.with_array(np.ascontiguousarray(mr.array, np.float32))
    cortex_points, soft_tissue_points = (
        compute_voxel_positions(
            grid, np.random.default_rng(0).choice(np.flatnonzero(mask), config.sample_count)
        )
        for mask in (is_cortex, is_soft_tissue)
    )

    def compute_contrasts(shifts: Points) -> FloatArray:
        cortex, soft_tissue = (
            sample_volume(mr, (points + shifts[:, None]).reshape(-1, 3)).reshape(len(shifts), -1)
            for points in (cortex_points, soft_tissue_points)
        )
        rank_sums = [
            sum(np.searchsorted(sorted_values, values, side).mean() for side in ("left", "right"))
            for values, sorted_values in zip(cortex, np.sort(soft_tissue), strict=True)
        ]
        return 1 - np.array(rank_sums) / config.sample_count

    # A thin cortex can fall between the coarse translations, so the best ones are refined.
    shifts = _create_shifts(config.max_shift_mm, config.shift_step_mm)
    best_shifts = shifts[np.argsort(-compute_contrasts(shifts))[: config.refined_shift_count]]
    offsets = _create_shifts(config.shift_step_mm / 3, config.shift_step_mm / 3)
    best_contrast = compute_contrasts((best_shifts[:, None] + offsets).reshape(-1, 3)).max()
    return float(compute_contrasts(np.zeros((1, 3)))[0]), float(best_contrast)


def _create_shifts(max_shift_mm: float, step_mm: float) -> Points:
    steps_mm = np.arange(-max_shift_mm, max_shift_mm + step_mm / 2, step_mm)
    return np.array(list(product(steps_mm, repeat=3)))
