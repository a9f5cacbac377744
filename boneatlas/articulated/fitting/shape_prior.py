"""The shape prior of a bone: its probability map, posed and then deformed to match the image."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from boneatlas.articulated.fitting.ncc_metric import NccConfig, compute_neighbourhood_weight
from boneatlas.articulated.fitting.shape_deformation import (
    ShapeDeformationConfig,
    create_working_grid,
    fit_shape_deformation,
)
from boneatlas.articulated.model.appearance import compute_features
from boneatlas.articulated.model.atlas import ArticulatedAtlas, Bone
from boneatlas.core.arrays import Affine, Affines, Voxels
from boneatlas.core.blurring import blur_to_sigma
from boneatlas.core.boxes import find_bounding_box, find_enclosing_box
from boneatlas.core.filters import apply_gaussian
from boneatlas.core.parallel import map_in_threads
from boneatlas.core.resampling import resample
from boneatlas.core.volume import Volume


@dataclass(frozen=True)
class ShapePriorConfig:
    """The parameters of `fit_shape_priors`.

    Attributes:
        residual_error_voxels: The error that remains after the deformation, in voxels of the working grid.
            The probability map is blurred by it.
        max_margin_probability: In CT, the upper limit of the probability in a wider margin around the bone,
            where only dense voxels are then labelled.
        min_probability: The probability below which the prior is cropped.
        other_bone_feature: The value of the appearance above which a voxel outside the bone is another bone.
        soft_tissue_feature: The feature value up to which a voxel contributes no bone density.
        defect_sigma_mm: The scale at which the observed and the expected bone density are compared.
        defect_density_ratios: The ratios of observed to expected density at which bone is absent, as after
            a resection, and at which it is present.
        defect_probability: The upper limit of the probability where bone is absent.
        deformation: The parameters of the deformation.
    """

    residual_error_voxels: float = 0.6
    max_margin_probability: float = 0.02
    min_probability: float = 0.004
    other_bone_feature: float = 0.25
    soft_tissue_feature: float = 0.03
    defect_sigma_mm: float = 4.5
    defect_density_ratios: tuple[float, float] = (0.05, 0.2)
    defect_probability: float = 0.2
    deformation: ShapeDeformationConfig = field(default_factory=ShapeDeformationConfig)


@dataclass(frozen=True, eq=False)
class ShapePrior:
    """One bone's shape in the patient.

    Attributes:
        probability: The probability of the bone, on a grid around it in patient space.
        correlation: The weighted NCC between the bone's deformed appearance and the image.
    """

    probability: Volume
    correlation: float


def fit_shape_priors(
    atlas: ArticulatedAtlas,
    image: Volume,
    poses: Affines,
    bone_indices: Sequence[int],
    config: ShapePriorConfig,
    metric_config: NccConfig,
) -> dict[int, ShapePrior]:
    """Return the shape prior of each of `bone_indices`. `poses` has a pose for every bone of the atlas."""
    # MR features depend on a wide window, so they are computed once. CT features depend only on the voxel.
    spacing_mm = config.deformation.min_spacing_mm
    mr_features = compute_features(image, "mr", spacing_mm) if atlas.modality == "mr" else None

    def fit_bone(index: int) -> ShapePrior:
        bone, pose = atlas.bones[index], poses[index]
        grid = create_working_grid(bone.grid, config.deformation).moved(pose)
        features = mr_features or compute_features(
            image.cropped(find_enclosing_box(grid.corners, image.grid, margin_voxels=1)),
            "ct",
            grid.spacing[0] * 0.7,
        )
        return _fit_shape_prior(bone, pose, features, atlas.modality, config, metric_config)

    return dict(zip(bone_indices, map_in_threads(fit_bone, bone_indices), strict=True))


def _fit_shape_prior(
    bone: Bone,
    pose: Affine,
    features: Volume,
    modality: str,
    config: ShapePriorConfig,
    metric_config: NccConfig,
) -> ShapePrior:
    grid = create_working_grid(bone.grid, config.deformation)
    spacing_mm, posed_grid = grid.spacing[0], grid.moved(pose)
    local_features = features.cropped(find_enclosing_box(posed_grid.corners, features.grid, margin_voxels=1))
    observed = resample(blur_to_sigma(local_features, spacing_mm / 2), posed_grid, fill=np.nan).array
    in_fov, observed = np.isfinite(observed), np.nan_to_num(observed)

    def resample_to_working_grid(array: Voxels) -> Voxels:
        return resample(Volume(array, bone.grid), grid).array

    # The appearance is blurred as much as the voxels of the image blur the patient.
    sigma_mm = np.maximum(spacing_mm / 2, 0.35 * features.grid.spacing)
    expected = resample_to_working_grid(apply_gaussian(bone.appearance, sigma_mm / bone.grid.spacing))
    weight = compute_neighbourhood_weight(
        Volume(resample_to_working_grid(bone.probability), grid), metric_config
    )
    weight = weight * resample_to_working_grid(bone.valid_mask) * in_fov
    fixed = Volume(_standardize_values(observed, weight), grid)
    deformation = fit_shape_deformation(
        fixed, _standardize_values(expected, weight), weight, config.deformation
    )
    expected = deformation.warp(Volume(expected, grid))
    correlation = _compute_weighted_mean(fixed.array * _standardize_values(expected, weight), weight)

    probability = deformation.warp(Volume(_smooth_probability(bone, spacing_mm, modality, config), bone.grid))
    if modality == "ct":
        limit = Volume(_compute_probability_limit(observed, expected * in_fov, spacing_mm, config), grid)
        probability = np.minimum(probability, resample(limit, bone.grid, fill=None).array)
    box = find_bounding_box(probability > config.min_probability, 1) or (slice(1),) * 3
    return ShapePrior(Volume(probability, bone.grid.moved(pose)).cropped(box), correlation)


def _smooth_probability(bone: Bone, spacing_mm: float, modality: str, config: ShapePriorConfig) -> Voxels:
    """Blur the probability map by the residual error. In CT, add a weak margin for dense voxels."""
    sigma = config.residual_error_voxels * spacing_mm / bone.grid.spacing
    probability = apply_gaussian(bone.probability, sigma)
    if modality != "ct":
        return probability
    # Ribs, teeth and adjacent vertebrae are visible in the appearance, and keep the voxels nearer to them.
    is_other_bone = (bone.appearance > config.other_bone_feature) & bone.valid_mask & (probability < 0.1)
    margin = np.minimum(apply_gaussian(bone.probability, 2 * sigma), config.max_margin_probability)
    return np.maximum(probability, margin) * (probability >= apply_gaussian(is_other_bone, sigma))


def _compute_probability_limit(
    observed: Voxels, expected: Voxels, spacing_mm: float, config: ShapePriorConfig
) -> Voxels:
    """Return the upper limit of the probability. It is low where the image lacks the expected bone."""
    observed_density, expected_density = (
        apply_gaussian(
            np.maximum(features - config.soft_tissue_feature, 0), config.defect_sigma_mm / spacing_mm
        )
        for features in (observed, expected)
    )
    ratio = (observed_density + 1e-3) / (expected_density + 1e-3)
    return np.interp(ratio, config.defect_density_ratios, (config.defect_probability, 1)).astype(np.float32)


def _compute_weighted_mean(values: Voxels, weight: Voxels) -> float:
    return float((values * weight).sum() / max(weight.sum(), 1e-6))


def _standardize_values(values: Voxels, weight: Voxels) -> Voxels:
    centred = values - _compute_weighted_mean(values, weight)
    return centred / (_compute_weighted_mean(centred**2, weight) + 1e-6) ** 0.5
