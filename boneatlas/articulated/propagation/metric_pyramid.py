"""The mutual information metrics of a patient's CT and MR at each resolution, prepared once per fit."""

from dataclasses import dataclass, field

from boneatlas.articulated.model.appearance import downsample_by_block_mean
from boneatlas.articulated.model.atlas import ArticulatedAtlas
from boneatlas.articulated.model.field_of_view import find_constant_padding
from boneatlas.articulated.propagation.mr_intensity import (
    MrIntensityConfig,
    compute_intensity_bins,
    correct_bias_field,
    select_bias_sigma_mm,
)
from boneatlas.articulated.propagation.mutual_information import (
    MutualInformationConfig,
    MutualInformationMetric,
)
from boneatlas.articulated.propagation.rasterization import rasterize_labels
from boneatlas.articulated.propagation.sampling import (
    SamplingConfig,
    TissueClassifier,
    compute_relative_size,
    find_padding,
    sample_points_around_bones,
)
from boneatlas.articulated.propagation.search import Patch, PatchSearchConfig, sample_patches
from boneatlas.core.arrays import Points
from boneatlas.core.boxes import find_bounding_box
from boneatlas.core.parallel import map_in_threads
from boneatlas.core.resampling import sample_volume
from boneatlas.core.volume import Volume


@dataclass(frozen=True)
class PyramidLevel:
    """One resolution of the pyramid.

    Attributes:
        sigma_mm: The total blur of both images.
        bone_sample_count: The number of samples around a typical bone.
        patch_sample_count: The maximum number of samples of a patch.
        far_fraction: The fraction of a bone's samples that lie far from it. Distant tissue distinguishes
            alternative positions, but moves too freely to be used at the finest level.
    """

    sigma_mm: float
    bone_sample_count: int
    patch_sample_count: int
    far_fraction: float


@dataclass(frozen=True)
class MetricPyramidConfig:
    """The parameters of `create_metric_pyramid`.

    Attributes:
        levels: The resolutions from coarse to fine. Only the refinement of the best fit uses the last.
        spacing_mm: The voxel size to which finer images are reduced.
        ct_margin_mm: The margin around the bones to which the CT is cropped.
        patch_sample_count: The number of points that are drawn for each patch.
        min_patch_sample_count: A patch with fewer points than this inside the CT is discarded.
        mr_intensity: The parameters of the normalization of the MR.
        sampling: The parameters of the sampling of the CT.
        metric: The parameters of the mutual information.
    """

    levels: tuple[PyramidLevel, ...] = (
        PyramidLevel(sigma_mm=2.5, bone_sample_count=700, patch_sample_count=600, far_fraction=0.6),
        PyramidLevel(sigma_mm=1.3, bone_sample_count=1600, patch_sample_count=1200, far_fraction=0.6),
        PyramidLevel(sigma_mm=0.7, bone_sample_count=6000, patch_sample_count=600, far_fraction=0.0),
    )
    spacing_mm: float = 1.0
    ct_margin_mm: float = 70.0
    patch_sample_count: int = 1200
    min_patch_sample_count: int = 100
    mr_intensity: MrIntensityConfig = field(default_factory=MrIntensityConfig)
    sampling: SamplingConfig = field(default_factory=SamplingConfig)
    metric: MutualInformationConfig = field(default_factory=MutualInformationConfig)


@dataclass(frozen=True, eq=False)
class MetricPyramid:
    """Everything that the fit reads from the two images.

    Attributes:
        bone_metrics: The metric of the bones at each level, from coarse to fine.
        patch_metrics: The metric of the patches at each level, with one histogram per pose.
        patches: The patches, in the order of their indices in `patch_metrics`.
        corrected_mr: The MR after bias field correction.
    """

    bone_metrics: list[MutualInformationMetric]
    patch_metrics: list[MutualInformationMetric]
    patches: list[Patch]
    corrected_mr: Volume


def create_metric_pyramid(
    atlas: ArticulatedAtlas,
    ct: Volume,
    mr: Volume,
    config: MetricPyramidConfig,
    search_config: PatchSearchConfig,
) -> MetricPyramid:
    """Sample `ct` around the bones of the personalized `atlas`, and bin `mr`, at each level."""
    ct = downsample_by_block_mean(ct, config.spacing_mm)
    mr = downsample_by_block_mean(mr, config.spacing_mm)
    is_mr_padding = find_constant_padding(mr, "mr")
    mr = correct_bias_field(mr, select_bias_sigma_mm(atlas.bones, config.mr_intensity))
    labels = rasterize_labels([Volume(bone.probability, bone.grid) for bone in atlas.bones], ct.grid)
    box = find_bounding_box(labels.array, config.ct_margin_mm / ct.grid.spacing) or (slice(None),) * 3
    ct, labels = ct.cropped(box), labels.cropped(box)
    bone_mask, padding = labels.with_array(labels.array > 0), find_padding(ct, config.sampling)
    patches = [
        Patch(patch.bone_index, patch.points[ct.grid.contains(patch.points)])
        for patch in sample_patches(atlas.bones, config.patch_sample_count, mr.grid, search_config)
    ]
    patches = [patch for patch in patches if len(patch.points) >= config.min_patch_sample_count]

    def select_scanned_points(points: Points) -> Points:
        return points[ct.grid.contains(points) & ~sample_volume(padding, points, nearest=True)]

    def create_metrics(level: PyramidLevel) -> tuple[MutualInformationMetric, MutualInformationMetric]:
        classifier = TissueClassifier(ct, bone_mask, mr.grid, level.sigma_mm)
        bins = compute_intensity_bins(mr, is_mr_padding, level.sigma_mm, config.mr_intensity)
        points_by_bone = sample_points_around_bones(
            atlas.bones, labels, level.bone_sample_count, level.far_fraction, config.sampling
        )
        bone_samples = [
            classifier.classify_points(
                select_scanned_points(points), compute_relative_size(bone, config.sampling)
            )
            for points, bone in zip(points_by_bone, atlas.bones, strict=True)
        ]
        patch_samples = [
            classifier.classify_points(
                patch.points[: level.patch_sample_count], len(patch.points) / config.patch_sample_count
            )
            for patch in patches
        ]
        return (
            MutualInformationMetric(bone_samples, bins, config.metric),
            MutualInformationMetric(patch_samples, bins, config.metric, per_pose=True),
        )

    bone_metrics, patch_metrics = zip(*map_in_threads(create_metrics, config.levels), strict=True)
    return MetricPyramid(list(bone_metrics), list(patch_metrics), patches, mr)
