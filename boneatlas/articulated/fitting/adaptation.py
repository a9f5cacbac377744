"""Adaptation of the poses of an atlas to a feature image, by multi-start optimization of the NCC energy."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np

from boneatlas.articulated.fitting.multi_start import (
    Candidate,
    MultiStartConfig,
    Start,
    find_similar_neighbours,
    run_multi_start,
    shift_to_neighbour,
)
from boneatlas.articulated.fitting.ncc_metric import (
    NccConfig,
    NccLevel,
    NccMetric,
    Template,
    create_template_pyramid,
)
from boneatlas.articulated.fitting.optimizer import (
    ArticulatedOptimizer,
    OptimizerConfig,
    Pins,
    compute_pin_residual,
    create_weak_prior_precision,
    fit_single_bone,
)
from boneatlas.articulated.fitting.presence import PresenceConfig, is_region_present
from boneatlas.articulated.fitting.search import TemplateSearch, TemplateSearchConfig
from boneatlas.articulated.model.appearance import downsample_by_block_mean
from boneatlas.articulated.model.atlas import ArticulatedAtlas
from boneatlas.articulated.model.joints import GLOBAL_LOG_SCALE_SD
from boneatlas.common.options.articulated import Strategy
from boneatlas.core.arrays import Affines, FloatArray
from boneatlas.core.blurring import blur_to_sigma
from boneatlas.core.poses import apply_poses, get_scale
from boneatlas.core.volume import Volume

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class AdaptationConfig:
    """The parameters of `adapt_poses`.

    Attributes:
        coarse_level: The level for the search and for the first iterations of each bone.
        fine_level: The level at which the fits are completed and ranked.
        starts_per_root: The number of poses that the search returns for each possible root bone.
        max_restricted_roots: With at most this many possible roots, the search returns more poses for each.
        starts_per_restricted_root: The number of poses for each root in that case.
        start_iterations: The iteration limit per level when a start is refined with its root bone alone.
        overlap_weight: The energy per unit of overlap between similar neighbours. Without this penalty, two
            vertebrae that are fitted to the same one would both be rewarded for the same voxels.
        convincing_correlation: The mean correlation above which the uncommon rotations are not searched.
        max_pin_energy: The pin energy below which a fit satisfies its pins.
        pin_tolerance_mm: A pin is not satisfied if another bone is nearer to it by more than this.
        level_spacing_range: The limits of the distance between two similar neighbours in a fit that satisfies
            its pins, relative to the atlas. A shared or a skipped vertebra exceeds them.
        min_level_correlation: Those limits apply to bones with at least this correlation.
        unsatisfied_pin_energy: The energy that ranks a fit that does not satisfy its pins below all that do.
        metric: The parameters of the external energy.
        search: The parameters of the search for starts.
        optimizer: The parameters of the fit from each start.
        multi_start: The parameters of the choice of starts.
        presence: The parameters of the test that the region is in the image.
    """

    coarse_level: NccLevel = field(default=NccLevel(sigma_mm=3.0, sample_count=700))
    fine_level: NccLevel = field(default=NccLevel(sigma_mm=1.4, sample_count=1500))
    starts_per_root: int = 4
    max_restricted_roots: int = 3
    starts_per_restricted_root: int = 12
    start_iterations: int = 6
    overlap_weight: float = 150.0
    convincing_correlation: float = 0.65
    max_pin_energy: float = 50.0
    pin_tolerance_mm: float = 1.0
    level_spacing_range: tuple[float, float] = (0.7, 1.3)
    min_level_correlation: float = 0.3
    unsatisfied_pin_energy: float = 1e4
    metric: NccConfig = field(default_factory=NccConfig)
    search: TemplateSearchConfig = field(default_factory=TemplateSearchConfig)
    optimizer: OptimizerConfig = field(default_factory=OptimizerConfig)
    multi_start: MultiStartConfig = field(default_factory=MultiStartConfig)
    presence: PresenceConfig = field(default_factory=PresenceConfig)


@dataclass(frozen=True, eq=False)
class NccCandidate(Candidate):
    """A fit of the atlas from one start.

    Attributes:
        correlation: The NCC of each bone at the fine level.
        coverage: The `MetricEvaluation.coverage` of each bone.
        root_index: The bone that was fitted first.
        satisfies_pins: Whether every pinned bone is the nearest to its pin, stays there when the pins are
            released, and does so without a skipped or shared level.
    """

    correlation: FloatArray
    coverage: FloatArray
    root_index: int
    satisfies_pins: bool

    @property
    def mean_correlation(self) -> float:
        """The mean of `correlation`, weighted by `coverage`."""
        return float(self.correlation @ self.coverage / np.maximum(self.coverage.sum(), 1e-6))


@dataclass(frozen=True, eq=False)
class PoseAdaptation:
    """The result of `adapt_poses`.

    Attributes:
        candidates: Every fit, best first. The list is empty if the search found no start.
        is_region_present: Whether the best fit has found the atlas's region.
        is_convincing: Whether, in addition, its mean correlation is high.
    """

    candidates: list[NccCandidate]
    is_region_present: bool
    is_convincing: bool


def adapt_poses(
    atlas: ArticulatedAtlas,
    features: Volume,
    config: AdaptationConfig,
    strategy: Strategy = Strategy.DYNAMIC,
    root_index: int | None = None,
    pins: Pins | None = None,
) -> PoseAdaptation:
    """Fit `atlas` to `features`, the result of `compute_features`, from several starts.

    The fits start from `root_index` if it is given, otherwise from the pinned bones, otherwise from any bone.
    """
    problem = _NccProblem(atlas, features, config, strategy, root_index, pins or {})
    stages = map(np.radians, (atlas.anatomy.common_rotations_deg, atlas.anatomy.uncommon_rotations_deg))
    result = PoseAdaptation([], is_region_present=False, is_convincing=False)
    for candidates in filter(None, run_multi_start(problem, stages, config.multi_start)):
        best = candidates[0]
        logger.info("The best fit has root %d and correlation %.2f.", best.root_index, best.mean_correlation)
        is_present = is_region_present(
            atlas, problem.fine_metric, best.poses, config.fine_level.sigma_mm, config.presence
        )
        is_convincing = is_present and best.mean_correlation > config.convincing_correlation
        result = PoseAdaptation(candidates, is_present, is_convincing)
        if is_convincing:
            break
    return result


class _NccProblem:
    """The `MultiStartProblem` of an atlas and a feature image."""

    def __init__(
        self,
        atlas: ArticulatedAtlas,
        features: Volume,
        config: AdaptationConfig,
        strategy: Strategy,
        root_index: int | None,
        pins: Pins,
    ) -> None:
        self.atlas, self._config, self._strategy = atlas, config, strategy
        coarse_templates, fine_templates = _get_template_pyramid(atlas, config)
        coarse_sigma_mm = config.coarse_level.sigma_mm
        coarse_image = blur_to_sigma(downsample_by_block_mean(features, coarse_sigma_mm), coarse_sigma_mm)
        fine_image = blur_to_sigma(features, config.fine_level.sigma_mm)
        self.fine_metric = NccMetric(fine_templates, fine_image, config.metric)
        metrics = [NccMetric(coarse_templates, coarse_image, config.metric), self.fine_metric]
        self._optimizer = ArticulatedOptimizer(atlas, metrics, config.optimizer, pins)
        self._search = TemplateSearch(atlas, coarse_templates, coarse_image, config.search)
        bone_indices = self._optimizer.bone_indices
        self._root_indices = [root_index] if root_index is not None else list(pins) or bone_indices
        self._similar_neighbours = [
            find_similar_neighbours(atlas, index, atlas.anatomy.similar_volume_ratio)
            for index in bone_indices
        ]

    def find_starts(self, rotation_vectors: FloatArray) -> Sequence[Start]:
        is_restricted = len(self._root_indices) <= self._config.max_restricted_roots
        count = self._config.starts_per_restricted_root if is_restricted else self._config.starts_per_root
        scored_starts: list[tuple[float, Start]] = []
        for root_index in self._root_indices:
            pin = self._optimizer.pins.get(root_index)
            initial_poses = self._search.find_poses(root_index, rotation_vectors, count, pin)
            if not len(initial_poses):
                continue
            for pose, energy in zip(*self._fit_root(root_index, initial_poses), strict=True):
                if pin is not None:
                    energy += np.square(
                        compute_pin_residual(self.atlas.bones[root_index], pose, pin)[0]
                    ).sum()
                scored_starts.append((energy, Start(root_index, pose)))
        return [start for _, start in sorted(scored_starts, key=lambda entry: entry[0])]

    def create_level_shifted_starts(self, candidate: NccCandidate) -> Sequence[Start]:
        reliability = candidate.correlation * np.minimum(candidate.coverage, 1)
        root_index = max(
            self._root_indices, key=lambda index: reliability[[index, *self._similar_neighbours[index]]].sum()
        )
        shifted_poses = (
            shift_to_neighbour(self.atlas, candidate.poses, root_index, neighbour_index)
            for neighbour_index in self._similar_neighbours[root_index]
        )
        return [Start(root_index, self._fit_root(root_index, pose[None])[0][0]) for pose in shifted_poses]

    def fit_skeleton(self, start: Start) -> NccCandidate:
        if self._strategy is Strategy.PLAIN:
            poses = self._optimizer.run_plain_adaptation(start.pose)
        else:
            poses = self._optimizer.run_dynamic_adaptation(start.root_index, start.pose)
        evaluation = self.fine_metric.evaluate(self._optimizer.bone_indices, poses)
        external_energy = evaluation.energy.sum()
        internal_energy = self.atlas.articulation.compute_energy(poses)[0]
        pin_energy = self._optimizer.compute_pin_energy(poses)
        satisfies_pins = not self._optimizer.pins or (
            pin_energy < self._config.max_pin_energy
            and self._are_pinned_bones_nearest(poses)
            and self._are_levels_consecutive(poses, evaluation.similarity)
        )
        pin_energy += 0 if satisfies_pins else self._config.unsatisfied_pin_energy
        overlap_energy = self._config.overlap_weight * self._compute_overlap(poses)
        return NccCandidate(
            poses=poses,
            energy=float(external_energy + internal_energy + pin_energy + overlap_energy),
            correlation=evaluation.similarity,
            coverage=evaluation.coverage,
            root_index=start.root_index,
            satisfies_pins=satisfies_pins,
        )

    def _fit_root(self, root_index: int, initial_poses: Affines) -> tuple[Affines, FloatArray]:
        """Fit the root bone alone from each of `initial_poses`, and return the poses and their energies."""
        return fit_single_bone(
            self._optimizer.metrics,
            root_index,
            initial_poses,
            self._optimizer.displacement_matrices[root_index],
            initial_poses,
            create_weak_prior_precision(self.atlas.bones[root_index].centre, GLOBAL_LOG_SCALE_SD),
            self._config.start_iterations,
            self._config.optimizer,
        )

    def _are_pinned_bones_nearest(self, poses: Affines) -> bool:
        for pinned_index, pin in self._optimizer.pins.items():
            distances_mm = [
                np.linalg.norm(compute_pin_residual(bone, pose, pin)[0])
                for bone, pose in zip(self.atlas.bones, poses, strict=True)
            ]
            if distances_mm[pinned_index] > min(distances_mm) + self._config.pin_tolerance_mm:
                return False
        return True

    def _are_levels_consecutive(self, poses: Affines, correlation: FloatArray) -> bool:
        """Return whether all similar neighbours that match the image are about one level apart."""
        rest_centres, centres = self.atlas.centres, apply_poses(poses, self.atlas.centres)
        min_spacing, max_spacing = np.median(get_scale(poses)) * np.array(self._config.level_spacing_range)
        return all(
            min_spacing
            < math.dist(centres[first], centres[second])
            / math.dist(rest_centres[first], rest_centres[second])
            < max_spacing
            for first, second in self.atlas.articulation.pairs
            if second in self._similar_neighbours[first]
            and correlation[[first, second]].min() >= self._config.min_level_correlation
        )

    def _compute_overlap(self, poses: Affines) -> float:
        """Return the sum of the fractions of bones inside a similar neighbour, less the normal overlap."""
        bones, overlap = self.atlas.bones, 0.0
        for first, second in self.atlas.articulation.pairs:
            if second in self._similar_neighbours[first]:
                points = apply_poses(np.linalg.solve(poses[second], poses[first]), bones[first].points)
                fraction = bones[second].sample_probability(points).mean()
                overlap += max(fraction - self.atlas.anatomy.normal_overlap_fraction, 0)
        return overlap


@lru_cache(maxsize=1)
def _get_template_pyramid(atlas: ArticulatedAtlas, config: AdaptationConfig) -> list[list[Template]]:
    return create_template_pyramid(atlas.bones, (config.coarse_level, config.fine_level), config.metric)
