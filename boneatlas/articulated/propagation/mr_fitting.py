"""Dynamic adaptation of a personalized atlas to an MR, as a problem for the multi-start driver."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import override

import numpy as np

from boneatlas.articulated.fitting.metric import BoneMetric
from boneatlas.articulated.fitting.multi_start import (
    Candidate,
    Start,
    find_similar_neighbours,
    shift_to_neighbour,
)
from boneatlas.articulated.fitting.optimizer import (
    ArticulatedOptimizer,
    OptimizerConfig,
    compute_displacement_matrix,
    create_weak_prior_precision,
    fit_single_bone,
)
from boneatlas.articulated.model.atlas import ArticulatedAtlas
from boneatlas.articulated.propagation.constraints import ConstraintConfig, constrain_atlas
from boneatlas.articulated.propagation.metric_pyramid import MetricPyramidConfig, create_metric_pyramid
from boneatlas.articulated.propagation.mutual_information import (
    MatchStatistics,
    MutualInformationMetric,
)
from boneatlas.articulated.propagation.search import PatchSearch, PatchSearchConfig
from boneatlas.core.arrays import Affine, Affines, FloatArray, Mask, Points
from boneatlas.core.parallel import map_in_threads
from boneatlas.core.poses import TWIST_SIZE, create_rotation, create_translation, exp_twist, log_pose
from boneatlas.core.volume import Volume
from boneatlas.registration.metrics.mutual_information import JointHistogram


@dataclass(frozen=True)
class MrFittingConfig:
    """The parameters of `MutualInformationProblem`.

    Attributes:
        starts_per_patch: The number of poses that the search returns for each patch.
        min_start_score_fraction: A start with less than this fraction of the best start's score is dropped.
        similar_volume_ratio: Adjacent parts whose volumes differ by less than this factor can be confused.
            The parts are the user's labels, from any region, so this does not come from the atlas.
        similar_distance_radii: Such parts must also be less than this many radii apart.
        trial_translations_radii: The translations along its principal axis at which a root bone is tried, as
            fractions of its radius.
        trial_rotations_rad: The rotations about that axis that are combined with them.
        retry_sensitivity_fraction: A bone whose shift sensitivity is below this fraction of the skeleton's
            mean is fitted again from other poses.
        retry_translation_mm: The translation along each axis of those poses.
        momentum: The fraction of a bone's previous step that is added to a step in the same direction. It
            accelerates the motion of a long bone along its shaft.
        tolerance_mm: The step length below which the joint refinement has converged.
        patch_iterations: The iteration limit per level for a patch.
        bone_iterations: The iteration limit per level for a single bone.
        candidate_iterations: The iteration limit for the joint refinement of each candidate.
        final_iterations: The iteration limit for the joint refinement of the best candidate.
        constraints: The ranges of motion, and the penalty on penetration.
        pyramid: The parameters of the metrics.
        search: The parameters of the search for starts.
        optimizer: The parameters of the dynamic adaptation.
    """

    starts_per_patch: int = 8
    min_start_score_fraction: float = 0.4
    similar_volume_ratio: float = 1.65
    similar_distance_radii: float = 2.0
    trial_translations_radii: tuple[float, ...] = (0, -0.2, 0.2, -0.5, 0.5, -0.9, 0.9)
    trial_rotations_rad: tuple[float, ...] = (0, -0.3, 0.3)
    retry_sensitivity_fraction: float = 0.5
    retry_translation_mm: float = 6.0
    momentum: float = 0.8
    tolerance_mm: float = 0.02
    patch_iterations: int = 8
    bone_iterations: int = 6
    candidate_iterations: int = 8
    final_iterations: int = 25
    constraints: ConstraintConfig = field(default_factory=ConstraintConfig)
    pyramid: MetricPyramidConfig = field(default_factory=MetricPyramidConfig)
    search: PatchSearchConfig = field(default_factory=PatchSearchConfig)
    optimizer: OptimizerConfig = field(default_factory=OptimizerConfig)


@dataclass(frozen=True, eq=False)
class PatchStart(Start):
    """A start at the pose at which patch `patch_index` matches the MR. A higher `score` is better."""

    patch_index: int
    score: float


@dataclass(frozen=True, eq=False)
class ShiftedStart(Start):
    """A start one level away from a fit whose joint histogram at each level is in `histograms`."""

    histograms: list[JointHistogram]


type MrStart = PatchStart | ShiftedStart


@dataclass(frozen=True, eq=False)
class MrCandidate(Candidate):
    """A pose from the CT to the MR for every bone. `energy` is the internal energy less the evidence."""

    statistics: MatchStatistics


class MutualInformationProblem:
    """The `MultiStartProblem` of the personalized `atlas`, its `ct` and an `mr`."""

    def __init__(self, atlas: ArticulatedAtlas, ct: Volume, mr: Volume, config: MrFittingConfig) -> None:
        # Penetration is slower to evaluate than the ranges, so only the joint refinement tests it.
        self.atlas, self._config = constrain_atlas(atlas, config.constraints, with_contacts=False), config
        self._pyramid = create_metric_pyramid(atlas, ct, mr, config.pyramid, config.search)
        *self._bone_metrics, self.final_metric = self._pyramid.bone_metrics
        *self._patch_metrics, finest_patch_metric = self._pyramid.patch_metrics
        # The search uses the finest level, because a blur merges dark cortex and bright marrow.
        self._search_samples = finest_patch_metric.samples
        self._search = PatchSearch(self._pyramid.corrected_mr, config.search)
        self._optimizer = ArticulatedOptimizer(
            constrain_atlas(atlas, config.constraints), self._bone_metrics, config.optimizer
        )
        self._bone_indices = self._optimizer.bone_indices
        self._similar_neighbours = [
            find_similar_neighbours(atlas, index, config.similar_volume_ratio, config.similar_distance_radii)
            for index in self._bone_indices
        ]

    def find_starts(self, rotation_vectors: FloatArray) -> Sequence[MrStart]:
        starts_by_patch = map_in_threads(
            lambda patch_index: self._locate_patch(patch_index, rotation_vectors),
            range(len(self._pyramid.patches)),
        )
        starts = sorted(chain.from_iterable(starts_by_patch), key=lambda start: -start.score)
        fraction = self._config.min_start_score_fraction
        return starts[:1] + [start for start in starts[1:] if start.score >= fraction * starts[0].score]

    def create_level_shifted_starts(self, candidate: MrCandidate) -> Sequence[MrStart]:
        reliability = candidate.statistics.shift_sensitivity * candidate.statistics.weight
        scores = [
            len(neighbours) * reliability[[index, *neighbours]].min()
            for index, neighbours in enumerate(self._similar_neighbours)
        ]
        root_index = int(np.argmax(scores))
        histograms = [
            metric.compute_histogram(self._bone_indices, candidate.poses) for metric in self._bone_metrics
        ]
        return [
            ShiftedStart(
                root_index, shift_to_neighbour(self.atlas, candidate.poses, root_index, index), histograms
            )
            for index in self._similar_neighbours[root_index]
        ]

    def fit_skeleton(self, start: MrStart) -> MrCandidate:
        if isinstance(start, PatchStart):
            histograms = [
                metric.compute_histogram([start.patch_index], start.pose[None])
                for metric in self._patch_metrics
            ]
            root_pose = self._refine_root_pose(start.root_index, start.pose)
        else:
            histograms, root_pose = start.histograms, start.pose
        optimizer = _HistogramUpdatingOptimizer(
            self.atlas, self._bone_metrics, self._config.optimizer, histograms
        )
        poses = optimizer.run_dynamic_adaptation(start.root_index, root_pose)
        return self._refine_jointly(poses, self._bone_metrics[-1], self._config.candidate_iterations)

    def refine_candidate(self, candidate: MrCandidate) -> MrCandidate:
        """Refine `candidate` at the finest level. Bones that match far worse than the rest are refitted."""
        statistics, alternatives = candidate.statistics, [candidate.poses]
        threshold = self._config.retry_sensitivity_fraction * statistics.mean_shift_sensitivity
        is_poor = (statistics.shift_sensitivity < threshold) & (statistics.weight > 0)
        if is_poor.any():
            poses = candidate.poses.copy()
            for metric in self._bone_metrics:
                metric.update_histogram(metric.compute_histogram(self._bone_indices, poses))
            for index in np.flatnonzero(is_poor).tolist():
                poses[index] = self._refit_bone(index, poses)
            alternatives.append(poses)
        fits = (
            self._refine_jointly(poses, self.final_metric, self._config.final_iterations)
            for poses in alternatives
        )
        return min(fits, key=lambda fit: fit.energy)

    def refit_without_evidence(self, candidate: MrCandidate, is_ignored: Mask) -> Affines:
        """Return the poses of `candidate` after the bones `is_ignored` have relaxed to the joint prior."""
        poses, active_indices = candidate.poses, np.flatnonzero(~is_ignored).tolist()
        # The convergence test of the optimizer covers the active bones only.
        for _ in range(self._config.bone_iterations):
            poses, _ = self._optimizer.optimize_poses(poses, active_indices, self.final_metric, 1)
        return poses

    def _locate_patch(self, patch_index: int, rotation_vectors: FloatArray) -> list[PatchStart]:
        samples = self._search_samples[patch_index]
        initial_poses = self._search.find_poses(samples, rotation_vectors, self._config.starts_per_patch)
        poses, statistics = self._fit_independently(
            self._patch_metrics, patch_index, samples.points, initial_poses, self._config.patch_iterations
        )
        root_index = self._pyramid.patches[patch_index].bone_index
        scores = statistics.weight * statistics.shift_sensitivity
        return [
            PatchStart(root_index, pose, patch_index, score)
            for pose, score in zip(poses, scores, strict=True)
        ]

    def _refine_root_pose(self, bone_index: int, pose: Affine) -> Affine:
        """Return the best fit from `pose` translated along, and rotated about, the bone's principal axis."""
        bone, config = self.atlas.bones[bone_index], self._config
        axis = np.linalg.eigh(np.cov(bone.points.T))[1][:, -1]
        translations = create_translation(
            np.outer(np.array(config.trial_translations_radii) * bone.radius_mm, axis)
        )
        rotations = create_rotation(np.outer(config.trial_rotations_rad, axis), bone.centre)
        initial_poses = pose @ (translations[:, None] @ rotations).reshape(-1, 4, 4)
        metrics = [metric.create_per_pose_metric() for metric in self._bone_metrics]
        poses, statistics = self._fit_independently(
            metrics, bone_index, bone.points, initial_poses, config.bone_iterations
        )
        return poses[statistics.evidence.argmax()]

    def _refit_bone(self, bone_index: int, poses: Affines) -> Affine:
        """Return the best fit of one bone from around its own pose and around the pose of each neighbour."""
        articulation, points = self.atlas.articulation, self.atlas.bones[bone_index].points
        base_poses = poses[[bone_index, *articulation.get_neighbours(bone_index)]]
        offsets = self._config.retry_translation_mm * np.vstack([np.zeros(3), np.eye(3), -np.eye(3)])
        initial_poses = (base_poses[:, None] @ create_translation(offsets)).reshape(-1, 4, 4)
        bone_poses, statistics = self._fit_independently(
            self._bone_metrics, bone_index, points, initial_poses, self._config.bone_iterations
        )
        skeleton_poses = np.tile(poses, (len(bone_poses), 1, 1, 1))
        skeleton_poses[:, bone_index] = bone_poses
        internal_energies = [articulation.compute_energy(alternative)[0] for alternative in skeleton_poses]
        return bone_poses[(statistics.evidence - internal_energies).argmax()]

    def _fit_independently(
        self,
        metrics: Sequence[MutualInformationMetric],
        index: int,
        points: Points,
        initial_poses: Affines,
        max_iterations: int,
    ) -> tuple[Affines, MatchStatistics]:
        """Fit the bone or patch `index`, which occupies `points`, by itself from each of `initial_poses`."""
        poses, _ = fit_single_bone(
            metrics,
            index,
            initial_poses,
            compute_displacement_matrix(points),
            initial_poses,
            create_weak_prior_precision(points.mean(axis=0), log_scale_sd=1),
            max_iterations,
            self._config.optimizer,
        )
        return poses, metrics[-1].compute_statistics([index] * len(poses), poses)

    def _refine_jointly(
        self, poses: Affines, metric: MutualInformationMetric, max_iterations: int
    ) -> MrCandidate:
        """Optimize all bones together with momentum, and update the joint histogram at every step."""
        bone_indices, matrices = self._bone_indices, self._optimizer.displacement_matrices
        velocity = np.zeros((len(poses), TWIST_SIZE))
        for _ in range(max_iterations):
            metric.update_histogram(metric.compute_histogram(bone_indices, poses))
            next_poses, _ = self._optimizer.optimize_poses(poses, bone_indices, metric, 1)
            steps = log_pose(np.linalg.solve(poses, next_poses))
            is_same_direction = np.einsum("na,nab,nb->n", steps, matrices, velocity) > 0
            velocity = steps + self._config.momentum * is_same_direction[:, None] * velocity
            poses = poses @ exp_twist(velocity)
            if np.einsum("na,nab,nb->n", velocity, matrices, velocity).max() < self._config.tolerance_mm**2:
                break
        statistics = metric.compute_statistics(bone_indices, poses)
        internal_energy = self._optimizer.atlas.articulation.compute_energy(poses)[0]
        return MrCandidate(poses, float(internal_energy - statistics.evidence.sum()), statistics)


class _HistogramUpdatingOptimizer(ArticulatedOptimizer):
    """An optimizer that adds each bone to the joint histograms when the bone becomes active.

    `initial_histograms`, one per metric, supply the statistics while few bones are active.
    """

    def __init__(
        self,
        atlas: ArticulatedAtlas,
        metrics: Sequence[MutualInformationMetric],
        config: OptimizerConfig,
        initial_histograms: Sequence[JointHistogram],
    ) -> None:
        super().__init__(atlas, metrics, config)
        self._levels = list(zip(metrics, initial_histograms, strict=True))

    @override
    def optimize_poses(
        self, poses: Affines, active_indices: list[int], metric: BoneMetric, max_iterations: int
    ) -> tuple[Affines, FloatArray]:
        for level_metric, initial_histogram in self._levels:
            active_histogram = level_metric.compute_histogram(active_indices, poses[active_indices])
            level_metric.update_histogram(initial_histogram + active_histogram)
        return super().optimize_poses(poses, active_indices, metric, max_iterations)
