"""The tuning parameters of bone-guided registration."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from boneatlas.common.options.registration import DEFAULT_METRIC
from boneatlas.registration.features import FeatureConfig
from boneatlas.registration.metrics.factory import create_metric
from boneatlas.registration.metrics.scoring import OverlapConfig, PoseScorer
from boneatlas.registration.optimizers.affine import AffineOptimizerConfig
from boneatlas.registration.optimizers.free_form import FreeFormOptimizerConfig
from boneatlas.registration.sampling import SamplingConfig
from boneatlas.registration.search.feature_correlation import PeakConfig
from boneatlas.registration.search.rotations import SearchConfig
from boneatlas.registration.transforms.deformation import FoldingConfig

# The code refers to the first four sample sets by name. The stages in the config name the others.
SAMPLINGS = {
    "overview": SamplingConfig(16, radius_mm=16, context_weight=0.1, density=1, max_count=1000),
    "search": SamplingConfig(8, radius_mm=10, context_weight=0.03, density=1, max_count=30_000),
    "affine": SamplingConfig(4, radius_mm=8, context_weight=0.08, density=0.2, max_count=60_000),
    "bone": SamplingConfig(2.5, radius_mm=0.5, context_weight=0, density=0.1, max_count=6000),
    "wide coarse": SamplingConfig(8, radius_mm=18, context_weight=0.15, density=0.8, max_count=30_000),
    "wide medium": SamplingConfig(4, radius_mm=18, context_weight=0.15, density=0.15, max_count=50_000),
    "wide fine": SamplingConfig(2.5, radius_mm=18, context_weight=0.15, density=0.05, max_count=50_000),
    "near medium": SamplingConfig(4, radius_mm=8, context_weight=0.02, density=0.5, max_count=100_000),
    "near fine": SamplingConfig(2.5, radius_mm=6, context_weight=0.01, density=0.6, max_count=300_000),
    "surface": SamplingConfig(1.4, radius_mm=4, context_weight=0, density=0.4, max_count=500_000),
}


@dataclass(frozen=True)
class AffineStage:
    """One level of an affine registration with several initial poses.

    Attributes:
        sampling: The name of the sample set, which also determines the pyramid level.
        sample_count: The number of samples that are used at most.
        iteration_count: The number of Gauss-Newton iterations.
        pose_count: The number of best poses that pass to the next stage.
    """

    sampling: str
    sample_count: int
    iteration_count: int
    pose_count: int


@dataclass(frozen=True)
class FreeFormStage:
    """One level of the free-form registration.

    Attributes:
        sampling: The name of the sample set, which also determines the pyramid level.
        control_spacing_mm: The distance between control points.
        stiffness: The weight of the membrane energy.
        iteration_count: The number of Gauss-Newton iterations.
    """

    sampling: str
    control_spacing_mm: float
    stiffness: float
    iteration_count: int


@dataclass(frozen=True)
class CroppingConfig:
    """The localisation of a small target in a large atlas.

    Attributes:
        min_size_ratio: The ratio of the volume of the bone's bounding box to the target's volume from which
            an atlas is cropped.
        min_box_volume_mm3: The volume of that box below which an atlas, such as a limb, is never cropped.
        region_radius_ratio: The radius of the regions that are searched for, relative to the cube root of
            the target's volume.
        min_region_radius_mm: The lower bound of that radius.
        search_sample_count: The number of a region's samples that the search uses.
        search_peaks: The selection of the search's candidate translations.
        search_pose_count: The number of poses that the search returns for each region.
        region_stage: The stage that optimizes those poses with the region's samples.
        min_pose_distance_mm: The distance below which two poses of a region are duplicates.
        refinement_stages: The stages that optimize each pose with all samples inside the target.
        min_sample_count: The number of samples inside the target below which a pose is rejected.
        margin_mm: The distance outside the target up to which samples are kept.
    """

    min_size_ratio: float = 1.5
    min_box_volume_mm3: float = 15e6
    region_radius_ratio: float = 0.75
    min_region_radius_mm: float = 90.0
    search_sample_count: int = 100
    search_peaks: PeakConfig = field(default_factory=PeakConfig)
    search_pose_count: int = 24
    region_stage: AffineStage = AffineStage("search", 200, 4, 3)
    min_pose_distance_mm: float = 20.0
    refinement_stages: tuple[AffineStage, ...] = (
        AffineStage("search", 400, 6, 1),
        AffineStage("affine", 400, 6, 1),
    )
    min_sample_count: int = 30
    margin_mm: float = 25.0


@dataclass(frozen=True)
class PiecewiseAffineConfig:
    """The registration of a skeleton part by part.

    Attributes:
        part_radius_mm: The radius of the parts into which the bone is clustered.
        min_part_count: The number of parts below which the atlas is registered as a whole, which is more
            accurate for one bone or a section of the spine.
        stages: The stages that optimize the pose of each part.
        optimizer: The optimizer of those stages. A part has few samples, so its strain costs more.
        min_sample_count: The number of samples below which a part keeps its initial pose.
        seed_count: The number of parts from which the registration is started.
        seed_part_fraction: The fraction of the parts, largest first, among which those seeds are chosen.
        joint_angles_degrees: The initial rotations of a part about each axis through its joint.
        dislocation_mm: The separation of a joint that costs as much as a perfect match gains.
        bend_degrees: The rotation at a joint that costs as much as a perfect match gains.
        gap_mm: The gap between two parts that lowers the priority of their joint as much as a failed fit.
        max_gap_mm: The gap above which all joints have the same priority.
        control_spacing_mm: The control grid spacing of the free-form transform that blends the parts.
        blending_sigma_cells: The Gaussian sigma of that blending, in control grid cells.
    """

    part_radius_mm: float = 55.0
    min_part_count: int = 16
    stages: tuple[AffineStage, ...] = (AffineStage("search", 120, 5, 3), AffineStage("affine", 400, 5, 1))
    optimizer: AffineOptimizerConfig = field(default=AffineOptimizerConfig(strain_weight=1.0))
    min_sample_count: int = 20
    seed_count: int = 3
    seed_part_fraction: float = 0.25
    joint_angles_degrees: tuple[float, ...] = (-40, -20, 20, 40)
    dislocation_mm: float = 50.0
    bend_degrees: float = 130.0
    gap_mm: float = 30.0
    max_gap_mm: float = 200.0
    control_spacing_mm: float = 16
    blending_sigma_cells: float = 0.8


@dataclass(frozen=True)
class BoneGuidedConfig:
    """All tuning parameters of bone-guided registration.

    An atlas's samples and a target's features must have been computed with the same `features` and
    `samplings` as the registration uses.

    Attributes:
        metric: The name of the image metric, which is a key of `common.options.registration.METRICS`.
        features: The parameters of the feature images.
        samplings: The sample sets of an atlas, by name.
        large_image_litres: The volume, about half a body, above which an image is large. A whole skeleton
            is searched for in a large image at the coarsest pyramid level.
        large_image_min_spacing_mm: The finest pyramid level of a large image.
        overlap: The penalty for samples outside the target.
        cropping: The localisation of a small target in a large atlas.
        search: The rotations of the exhaustive search.
        search_peaks: The selection of the search's candidate translations.
        search_pose_count: The number of poses that the search returns.
        affine_optimizer: The optimizer of the affine stages.
        affine_stages: The stages that optimize and select among those poses.
        min_pose_distance_mm: The distance below which two poses are duplicates.
        piecewise_affine: The registration of a skeleton part by part.
        free_form_optimizer: The optimizer of the free-form stages.
        candidate_stages: The stages that every candidate passes before the best is chosen. They are stiff
            at first, because a wrong pose could otherwise deform until it scores well.
        final_stages: The stages that only the best candidate passes.
        max_control_point_count: The size above which a control grid is coarsened.
        folding: The removal of folds from the inverted transform.
        score_sampling: The name of the sample set on which a finished registration is scored.
        score_sample_count: The number of those samples that are used at most.
    """

    metric: str = DEFAULT_METRIC
    features: FeatureConfig = field(default_factory=FeatureConfig)
    samplings: Mapping[str, SamplingConfig] = field(default_factory=SAMPLINGS.copy)
    large_image_litres: float = 60
    large_image_min_spacing_mm: float = 2.5
    overlap: OverlapConfig = field(default_factory=OverlapConfig)
    cropping: CroppingConfig = CroppingConfig()
    search: SearchConfig = field(default_factory=SearchConfig)
    search_peaks: PeakConfig = field(default_factory=PeakConfig)
    search_pose_count: int = 96
    affine_optimizer: AffineOptimizerConfig = field(default_factory=AffineOptimizerConfig)
    affine_stages: tuple[AffineStage, ...] = (
        AffineStage("search", 300, 5, 16),
        AffineStage("affine", 1000, 8, 4),
    )
    min_pose_distance_mm: float = 10.0
    piecewise_affine: PiecewiseAffineConfig = PiecewiseAffineConfig()
    free_form_optimizer: FreeFormOptimizerConfig = field(default_factory=FreeFormOptimizerConfig)
    candidate_stages: tuple[FreeFormStage, ...] = (
        FreeFormStage("wide coarse", 20, 2.0, 5),
        FreeFormStage("wide medium", 20, 1.0, 3),
        FreeFormStage("wide medium", 20, 0.5, 3),
        FreeFormStage("wide fine", 20, 0.5, 3),
    )
    final_stages: tuple[FreeFormStage, ...] = (
        FreeFormStage("near medium", 12, 0.6, 4),
        FreeFormStage("near fine", 9, 0.5, 5),
        FreeFormStage("surface", 5, 0.4, 4),
    )
    max_control_point_count: int = 400_000
    folding: FoldingConfig = field(default_factory=FoldingConfig)
    score_sampling: str = "near fine"
    score_sample_count: int = 10_000

    def create_scorer(self) -> PoseScorer:
        return PoseScorer(create_metric(self.metric), self.overlap)

    def get_spacing_mm(self, sampling: str) -> float:
        """Return the pyramid level of the sample set with the name `sampling`."""
        return self.samplings[sampling].spacing_mm


DEFAULT_CONFIG = BoneGuidedConfig()
