"""The deformable registration of one subject's MR to their CT, which makes an atlas of the pair.

Arabi and Zaidi (2016) align each pair deformably, but give no parameters for that step.
"""

import logging
from dataclasses import dataclass, field, replace

import numpy as np

from boneatlas.common.anatomy import BONE_THRESHOLD_HU
from boneatlas.common.errors import InputError, RegistrationError
from boneatlas.core.arrays import FloatArray, Mask
from boneatlas.core.distance import compute_distance_map
from boneatlas.core.grid import Grid
from boneatlas.core.resampling import reorient_to_canonical, resample_antialiased
from boneatlas.core.volume import Volume
from boneatlas.registration.elastix import Recipe, register_elastix
from boneatlas.registration.limb_correction import LimbCorrectionConfig, correct_limbs
from boneatlas.registration.transforms.bspline import ElastixTransform
from boneatlas.registration.transforms.deformation import Deformation, create_control_grid

logger = logging.getLogger(__name__)

RIGID_RECIPE = Recipe(linear_stages=("Translation", "Euler"), spline_spacings_mm=(), finest_mm=3.0)
DEFORMABLE_RECIPE = Recipe(linear_stages=(), spline_spacings_mm=(96.0, 48.0, 32.0))
LONG_SCAN_RECIPE = Recipe(
    linear_stages=(),
    pyramid=(8, 4, 2, 1),
    spline_iterations=(300, 300, 300, 500),
    spline_spacings_mm=(192.0, 96.0, 48.0, 32.0),
)


@dataclass(frozen=True)
class AlignmentConfig:
    """The tuning parameters of the alignment of an MR to a CT.

    Attributes:
        rigid: The rigid registration.
        deformable: The B-spline registration. Its `finest_mm` is the spacing at which all steps work.
        long_scan_deformable: The B-spline registration of a long scan. Limbs move far, so it starts one
            level coarser. That level would only distort a short scan.
        long_scan_mm: The extent of the CT above which it is a long scan.
        limb_correction: The correction of a long scan in which the B-spline has missed a limb.
        window_hu: The breakpoints of a piecewise-linear window for the CT. It spreads fat and muscle over
            most bins of the joint histogram. With a linear window they would share two.
        window_values: The window's values at those breakpoints.
        min_soft_tissue_hu: The value above which a voxel of the CT belongs to the body.
        bone_margin_mm: The distance from bone within which every voxel is compared.
        body_margin_mm: The distance from the body beyond which no voxel is compared.
        cortex_percentile: The percentile of the bone's CT values above which bone counts as cortex.
        min_voxel_count: The number of voxels below which the mutual information and the score are 0.
        histogram_bin_count: The number of intensity bins of the mutual information that ranks transforms.
        min_score: The score below which a pair is rejected. Correct pairs score from about 0.5 (thin bones
            of phantoms) to 1 (real femurs), and wrong pairs near or below 0.
    """

    rigid: Recipe = RIGID_RECIPE
    deformable: Recipe = DEFORMABLE_RECIPE
    long_scan_deformable: Recipe = LONG_SCAN_RECIPE
    long_scan_mm: float = 500
    limb_correction: LimbCorrectionConfig = field(default_factory=LimbCorrectionConfig)
    window_hu: tuple[float, ...] = (-1000, -200, 150, 1000)
    window_values: tuple[float, ...] = (0.0, 0.2, 0.7, 1.0)
    min_soft_tissue_hu: float = -200
    bone_margin_mm: float = 10
    body_margin_mm: float = 20
    cortex_percentile: float = 90
    min_voxel_count: int = 200
    histogram_bin_count: int = 16
    min_score: float = 0.35


DEFAULT_ALIGNMENT = AlignmentConfig()


@dataclass(frozen=True)
class Alignment:
    """The deformation from CT points to MR points, and a score: 1 at best, near 0 for unrelated images."""

    ct_to_mr: Deformation
    score: float


def align_mr_to_ct(
    mr: Volume, ct: Volume, mr_mask: Volume | None = None, config: AlignmentConfig = DEFAULT_ALIGNMENT
) -> Alignment:
    """Register `mr` to `ct` rigidly and then deformably. `mr_mask` restricts the part that is compared."""
    pair = _ImagePair(mr, ct, mr_mask, config)
    ct_to_mr = pair.register_deformably(pair.register_rigidly())
    return Alignment(ct_to_mr, pair.score_cortex_darkness(ct_to_mr))


class _ImagePair:
    """An MR and a CT at the working resolution, and the steps of their alignment."""

    def __init__(self, mr: Volume, ct: Volume, mr_mask: Volume | None, config: AlignmentConfig) -> None:
        ct = reorient_to_canonical(ct)
        self._config = config
        self._control_grid = create_control_grid(ct.grid)
        self._ct = ct = _downsample(ct, config.deformable.finest_mm)
        self._mr = _downsample(reorient_to_canonical(mr), config.deformable.finest_mm)
        self._mr_mask = mr_mask
        self._bone = ct.array > BONE_THRESHOLD_HU
        if not self._bone.any():
            raise InputError(f"The CT has no bone above {BONE_THRESHOLD_HU} HU. Check the file.")
        self._body = ct.array > config.min_soft_tissue_hu
        self._near_bone = compute_distance_map(self._bone, ct.grid.spacing) <= config.bone_margin_mm
        windowed_values = np.interp(ct.array, config.window_hu, config.window_values)
        self._windowed_ct = ct.with_array(windowed_values.astype(np.float32))

    def register_rigidly(self) -> ElastixTransform:
        """Return the better of two registrations: from the headers' positions, and with aligned centres."""
        transforms, errors = [], []
        for start in (np.eye(4), None):
            try:
                transform = register_elastix(
                    self._windowed_ct,
                    self._mr,
                    moving_mask=self._mr_mask,
                    recipe=self._config.rigid,
                    start=start,
                )
            except RegistrationError as error:
                errors.append(error)
            else:
                transforms.append(transform)
        if not transforms:
            raise errors[-1]
        similarities = [self._compute_similarity(self._sample_transform(entry)) for entry in transforms]
        logger.debug("The rigid registrations have the mutual information %s.", np.round(similarities, 3))
        return transforms[np.argmax(similarities)]

    def register_deformably(self, rigid_ct_to_mr: ElastixTransform) -> Deformation:
        config, grid = self._config, self._ct.grid
        is_long_scan = (grid.spacing * grid.shape).max() > config.long_scan_mm
        recipe = config.long_scan_deformable if is_long_scan else _scale_pyramid(config.deformable, grid)
        transform = register_elastix(
            self._windowed_ct,
            self._mr,
            fixed_mask=self._ct.with_array(self._select_compared_voxels()),
            moving_mask=self._mr_mask,
            recipe=recipe,
            start=rigid_ct_to_mr.affine,
        )
        ct_to_mr = self._sample_transform(transform).remove_folding()
        if not is_long_scan:
            return ct_to_mr
        valid_mask = self._find_valid_voxels(ct_to_mr)
        return correct_limbs(
            ct_to_mr, self._mr, self._ct, valid_mask, self._near_bone, config.limb_correction
        )

    def score_cortex_darkness(self, ct_to_mr: Deformation) -> float:
        """Return the rank-biserial correlation between being cortex and being dark in the MR.

        It is the probability that a voxel of the CT's densest bone is darker than a voxel of the soft tissue
        near bone, minus the probability that it is brighter. Mutual information cannot serve as the score,
        because a registration raises it between any two bodies.
        """
        warped_mr = self._warp_mr(ct_to_mr)
        compared = self._near_bone & self._find_valid_voxels(ct_to_mr)
        bone_hu = self._ct.array[compared & self._bone]
        soft_tissue = np.sort(warped_mr[compared & self._body & ~self._bone])
        if min(len(bone_hu), len(soft_tissue)) < self._config.min_voxel_count:
            return 0.0
        min_cortex_hu = np.percentile(bone_hu, self._config.cortex_percentile)
        cortex = warped_mr[compared & (self._ct.array >= min_cortex_hu)]
        ranks = np.searchsorted(soft_tissue, cortex, "left") + np.searchsorted(soft_tissue, cortex, "right")
        return float(1 - ranks.mean() / len(soft_tissue))

    def _sample_transform(self, transform: ElastixTransform) -> Deformation:
        return Deformation(self._control_grid, transform.moving_points(self._control_grid))

    def _warp_mr(self, ct_to_mr: Deformation) -> FloatArray:
        """Return the MR on the CT's grid, with NaN outside the MR's field of view."""
        return ct_to_mr.warp_volume(self._mr, self._ct.grid, np.nan).array

    def _find_valid_voxels(self, ct_to_mr: Deformation) -> Mask:
        """Return the voxels of the CT that map into the MR's field of view and its mask."""
        is_valid = np.isfinite(self._warp_mr(ct_to_mr))
        if self._mr_mask is not None:
            is_valid &= ct_to_mr.warp_volume(self._mr_mask, self._ct.grid).array > 0
        return is_valid

    def _compute_similarity(self, ct_to_mr: Deformation) -> float:
        """Return the mutual information in the body, weighted because a small overlap can match by chance."""
        warped_mr = self._warp_mr(ct_to_mr)
        overlap = self._body & np.isfinite(warped_mr)
        if overlap.sum() < self._config.min_voxel_count:
            return 0.0
        information = _compute_mutual_information(
            self._windowed_ct.array[overlap], warped_mr[overlap], self._config.histogram_bin_count
        )
        return information * overlap.mean() ** 0.5

    def _select_compared_voxels(self) -> Mask:
        """Return all voxels near bone and as many random others. With more, soft tissue distorts the bone."""
        near_body = compute_distance_map(self._body, self._ct.grid.spacing) < self._config.body_margin_mm
        others = near_body & ~self._near_bone
        random_values = np.random.default_rng(0).random(others.shape, np.float32)
        return self._near_bone | (others & (random_values * others.sum() < self._near_bone.sum()))


def _scale_pyramid(recipe: Recipe, grid: Grid) -> Recipe:
    """Return `recipe` with the shrink factors that give `grid` the resolutions of an image at `finest_mm`.

    Otherwise the first level of a coarse scan blurs ribs and vertebrae away, and the B-spline displaces them.
    """
    ratio = min(recipe.finest_mm / grid.spacing.min(), 1)
    return replace(recipe, pyramid=tuple(max(round(factor * ratio), 1) for factor in recipe.pyramid))


def _downsample(image: Volume, min_spacing_mm: float) -> Volume:
    """Resample each axis that is finer than `min_spacing_mm` to about that spacing, keeping the extent."""
    spacing = np.maximum(image.grid.spacing, min_spacing_mm)
    extent_mm = image.grid.spacing * image.grid.shape
    grid = image.grid.with_spacing(extent_mm / np.ceil(extent_mm / spacing - 1e-6))
    return resample_antialiased(image, grid)


def _compute_mutual_information(first: FloatArray, second: FloatArray, bin_count: int) -> float:
    first, second = (values.clip(*np.percentile(values, (1, 99))) for values in (first, second))
    joint = np.histogram2d(first, second, bins=bin_count)[0] / len(first)
    independent = np.outer(joint.sum(axis=1), joint.sum(axis=0))
    is_nonzero = joint > 0
    return float((joint[is_nonzero] * np.log(joint[is_nonzero] / independent[is_nonzero])).sum())
