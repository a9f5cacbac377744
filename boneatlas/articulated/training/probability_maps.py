"""A bone's probability map and mean appearance: the averages of its aligned masks and features.

Together they are the probabilistic atlas of that bone.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from boneatlas.articulated.fitting.ncc_metric import compute_neighbourhood_weight
from boneatlas.articulated.fitting.shape_deformation import create_working_grid, fit_shape_deformation
from boneatlas.articulated.model.appearance import synthesize_ct_features
from boneatlas.articulated.model.atlas import Bone
from boneatlas.articulated.training.bone_instance import (
    MARGIN_MM,
    BoneInstance,
    RunningMean,
    compute_mean_mask,
    extract_mask,
)
from boneatlas.common.errors import InputError
from boneatlas.core.affine import transform_points
from boneatlas.core.arrays import Affine, FloatArray, Mask
from boneatlas.core.boxes import create_bounding_grid
from boneatlas.core.filters import apply_gaussian
from boneatlas.core.resampling import resample
from boneatlas.core.volume import LabelMap, Volume


@dataclass(frozen=True)
class ProbabilityMapConfig:
    """The parameters of averaging a bone over the training cases.

    Attributes:
        feature_spacing_mm: The voxel size to which a finer training image is downsampled.
        min_spacing_mm: The smallest voxel size of a bone's grid.
        max_voxel_count: The approximate maximum number of voxels of a bone's grid.
        extent_quantiles: The quantiles of the aligned points, along each axis, that the grid must contain.
        cases_per_required_case: A voxel is valid if one in this many cases has a value there. Otherwise the
            images of one or two patients would be recognizable in the atlas of a large library.
        max_required_case_count: The number of cases that makes a voxel valid in a library of any size.
        outside_fov_probability: The probability at invalid voxels. Where the cases are truncated, as at the
            crown of the skull, the bone may continue.
        mask_contrast: The gain that makes the residuals of masks, which are at most 1, comparable with those
            of standardized images in the deformable registration.
        min_imaged_probability: The images provide the appearance if they cover a voxel whose probability
            exceeds this value. Otherwise a CT appearance is synthesized from the labels.
        extrapolation_sigma_voxels: The Gaussian sigma that extends the appearance into invalid voxels.
        min_extrapolation_weight: The lower limit of the divisor in that normalized convolution.
    """

    feature_spacing_mm: float = 1.0
    min_spacing_mm: float = 1.2
    max_voxel_count: int = 1_500_000
    extent_quantiles: tuple[float, float] = (0.0005, 0.9995)
    cases_per_required_case: int = 5
    max_required_case_count: int = 3
    outside_fov_probability: float = 0.08
    mask_contrast: float = 2.5
    min_imaged_probability: float = 0.1
    extrapolation_sigma_voxels: float = 2.0
    min_extrapolation_weight: float = 0.05


class ProbabilityMapBuilder:
    """Accumulates the probability map and the mean appearance of one bone, one case at a time.

    Each case is first registered deformably to the mean mask. With similarity transforms alone, thin
    processes would vanish from the average.

    Args:
        name: The name of the bone.
        instances: The bone's instance in each case that contributes to it, by case name.
        poses: The bone's pose in each of those cases.
        config: The tuning parameters.
    """

    def __init__(
        self,
        name: str,
        instances: Mapping[str, BoneInstance],
        poses: Mapping[str, Affine],
        config: ProbabilityMapConfig,
    ) -> None:
        self.name, self.instances = name, instances
        self._poses, self._config = poses, config
        points = [transform_points(np.linalg.inv(poses[case]), instances[case].points) for case in poses]
        extent = np.quantile(np.concatenate(points), config.extent_quantiles, axis=0)
        self._grid = create_bounding_grid(
            extent, config.min_spacing_mm, config.max_voxel_count, margin_mm=MARGIN_MM
        )
        self._mean_mask = compute_mean_mask(
            [instances[case] for case in poses], np.array([*poses.values()]), create_working_grid(self._grid)
        )
        self._weight = compute_neighbourhood_weight(self._mean_mask)
        self._masks = RunningMean(self._grid)
        self._image_features = RunningMean(self._grid)
        self._synthetic_features = RunningMean(self._grid)

    def add_case(self, case_name: str, labels: LabelMap, label_value: int, features: Volume | None) -> None:
        """Add the case's full-resolution mask and its `features`, which are None if it has no image."""
        instance, pose, contrast = (
            self.instances[case_name],
            self._poses[case_name],
            self._config.mask_contrast,
        )
        coarse_mask = instance.resample_mask(self._mean_mask.grid.moved(pose))
        deformation = fit_shape_deformation(
            self._mean_mask.with_array(contrast * self._mean_mask.array),
            contrast * np.nan_to_num(coarse_mask),
            self._weight * np.isfinite(coarse_mask),
        )
        posed_grid = self._grid.moved(pose)

        def warp_to_atlas(volume: Volume, fill_value: float) -> FloatArray:
            return deformation.warp(Volume(resample(volume, posed_grid, fill=fill_value).array, self._grid))

        mask = extract_mask(labels, [label_value])
        self._masks.add_values(
            warp_to_atlas(Volume(mask.array.astype(np.float32), mask.grid), instance.fill_value)
        )
        if features is not None:
            self._image_features.add_values(warp_to_atlas(features, np.nan))
        else:
            all_bones = Volume(resample(labels, posed_grid).array > 0, self._grid)
            self._synthetic_features.add_values(deformation.warp(synthesize_ct_features(all_bones)))

    def build_bone(self, modality: str) -> Bone:
        """Return the averages of the cases that were added.

        Raises:
            InputError: `modality` is "mr", and no image shows the bone.
        """
        config = self._config
        probability = np.clip(self._compute_mean(self._masks, config.outside_fov_probability), 0, 1)
        if (
            self._find_valid_voxels(self._image_features) & (probability > config.min_imaged_probability)
        ).any():
            features = self._image_features
        elif modality == "ct":
            features = self._synthetic_features
        else:
            raise InputError(f"No case has an MR of {self.name}. Add one, or omit the bone from `bones`.")
        # The metric ignores invalid voxels, but smoothing would spread an edge at their boundary into the
        # valid ones. They are therefore filled by normalized convolution.
        valid_mask, sigma = self._find_valid_voxels(features), config.extrapolation_sigma_voxels
        weight = np.maximum(apply_gaussian(valid_mask, sigma), config.min_extrapolation_weight)
        extrapolated = apply_gaussian(self._compute_mean(features, 0), sigma) / weight
        appearance = np.clip(self._compute_mean(features, extrapolated), -1, 1)
        return Bone(self.name, self._grid, probability, appearance, valid_mask, len(self._poses))

    def _find_valid_voxels(self, mean: RunningMean) -> Mask:
        required_count = mean.count.max() // self._config.cases_per_required_case
        return mean.count >= np.clip(required_count, 1, self._config.max_required_case_count)

    def _compute_mean(self, mean: RunningMean, invalid_value: FloatArray | float) -> FloatArray:
        return np.where(self._find_valid_voxels(mean), mean.compute_mean(), invalid_value).astype(np.float32)
