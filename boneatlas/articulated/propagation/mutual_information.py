"""Mutual information (MI) between the CT around posed bones and an MR, as the external energy (Section 4).

The estimate of MI is that of `boneatlas.registration.metrics.mutual_information`. While its table of
pointwise mutual information (PMI) is held constant, each bone has its own energy and gradient, although all
bones share one joint histogram.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from boneatlas.articulated.fitting.metric import MetricEvaluation
from boneatlas.articulated.propagation.mr_intensity import INTENSITY_BIN_COUNT
from boneatlas.articulated.propagation.sampling import HU_BIN_COUNT, TISSUE_CLASS_COUNT, TissueSamples
from boneatlas.core.affine import transform_points
from boneatlas.core.arrays import Affines, FloatArray
from boneatlas.core.poses import SCALE, TWIST_SIZE, create_translation
from boneatlas.core.resampling import sample_volume
from boneatlas.core.volume import Volume
from boneatlas.registration.metrics.mutual_information import (
    PMI,
    JointHistogram,
    ParzenConfig,
    ParzenEstimator,
    PmiTable,
    accumulate_histogram,
    sum_pmi_and_derivatives,
)

# This entry of the Hessian holds the scale of a bone at its value in the CT.
_FIXED_SCALE_CURVATURE = 1e12
# No translation, followed by the directions to the corners of a tetrahedron.
_PERTURBATION_DIRECTIONS = np.array([(0, 0, 0), (1, 1, 1), (1, -1, -1), (-1, 1, -1), (-1, -1, 1)])


@dataclass(frozen=True)
class MutualInformationConfig:
    """The parameters of `MutualInformationMetric`.

    Attributes:
        effective_sample_count: The number of independent samples that a typical bone counts as. This is the
            reciprocal of the paper's alpha.
        parzen: The parameters of the estimate of the joint distribution.
        hessian_factor: The factor on the Fisher approximation of the Hessian, which is too small next to
            bright fluid, where steps would overshoot.
        perturbation_mm: The translation with which the shift sensitivity is measured.
    """

    effective_sample_count: float = 300.0
    parzen: ParzenConfig = field(default_factory=ParzenConfig)
    hessian_factor: float = 1.5
    perturbation_mm: float = 3.0


@dataclass(frozen=True, eq=False)
class MatchStatistics:
    """How well the MR supports each of `n` posed groups of samples. Every attribute has shape `(n,)`.

    Attributes:
        information: The mean PMI of the samples in the field of view, in nats.
        shift_sensitivity: The mean loss of `information` when the group is translated by `perturbation_mm`.
            The information is high wherever a bright region meets a dark one, but only a true match loses
            much of it.
        weight: The effective number of independent samples in the field of view.
    """

    information: FloatArray
    shift_sensitivity: FloatArray
    weight: FloatArray

    @property
    def evidence(self) -> FloatArray:
        """The score that ranks alternative poses, in the unit of the energy. Higher is better."""
        return self.weight * (self.shift_sensitivity + self.information)

    @property
    def mean_shift_sensitivity(self) -> float:
        """The mean of `shift_sensitivity` over all samples in the field of view."""
        return float(self.shift_sensitivity @ self.weight / (self.weight.sum() + 1e-9))


class MutualInformationMetric:
    """The `BoneMetric` that compares groups of CT samples with an MR by their mean PMI, in nats.

    Args:
        samples: The samples of each bone, or of each search patch.
        intensity_bins: The MR, as returned by `compute_intensity_bins`.
        config: The parameters of the density estimate.
        per_pose: Whether each pose is evaluated with the joint histogram of its own samples. That suits
            alternative poses of which most are wrong. Otherwise all poses use the histogram that was last
            passed to `update_histogram`.
    """

    def __init__(
        self,
        samples: Sequence[TissueSamples],
        intensity_bins: Volume,
        config: MutualInformationConfig,
        per_pose: bool = False,
    ) -> None:
        self.samples, self.intensity_bins, self._config = samples, intensity_bins, config
        self._per_pose = per_pose
        self._table: PmiTable = np.zeros((TISSUE_CLASS_COUNT, INTENSITY_BIN_COUNT, 3))
        self._world_to_index = intensity_bins.grid.world_to_index
        class_group_sizes = [HU_BIN_COUNT] * (TISSUE_CLASS_COUNT // HU_BIN_COUNT)
        self._estimator = ParzenEstimator(class_group_sizes, INTENSITY_BIN_COUNT, config.parzen)
        self._perturbations = create_translation(
            config.perturbation_mm / np.sqrt(3) * _PERTURBATION_DIRECTIONS
        )
        self._sample_counts = np.array([max(len(group.points), 1) for group in samples])
        relative_sizes = np.array([group.relative_size for group in samples])
        self._sample_weights = config.effective_sample_count * relative_sizes / self._sample_counts

    def create_per_pose_metric(self) -> "MutualInformationMetric":
        return MutualInformationMetric(self.samples, self.intensity_bins, self._config, per_pose=True)

    def compute_histogram(self, bone_indices: Sequence[int], poses: Affines) -> JointHistogram:
        """Return the single joint histogram of `bone_indices` at `poses`."""
        return self._compute_histograms(bone_indices, poses).sum(axis=0)

    def update_histogram(self, histogram: JointHistogram) -> None:
        """Use `histogram` as the joint distribution from now on."""
        self._table = self._estimator.compute_pmi_table(histogram)

    def evaluate(self, bone_indices: Sequence[int], poses: Affines) -> MetricEvaluation:
        if self._per_pose:
            tables = list(self._estimator.compute_pmi_table(self._compute_histograms(bone_indices, poses)))
        else:
            tables = [self._table] * len(poses)
        totals, gradient = np.zeros((len(poses), 2)), np.zeros((len(poses), TWIST_SIZE))
        hessian = np.zeros((len(poses), TWIST_SIZE, TWIST_SIZE))
        for n, (bone_index, to_index) in enumerate(
            zip(bone_indices, self._world_to_index @ poses, strict=True)
        ):
            group = self.samples[bone_index]
            totals[n] = sum_pmi_and_derivatives(
                group.points,
                group.tissue_classes,
                to_index,
                self.intensity_bins.array,
                tables[n],
                gradient[n],
                hessian[n],
            )
        total_pmi, count_in_fov = totals.T
        weights = self._sample_weights.take(bone_indices)
        hessian *= self._config.hessian_factor * weights[:, None, None]
        hessian[:, SCALE, SCALE] = _FIXED_SCALE_CURVATURE
        return MetricEvaluation(
            energy=-weights * total_pmi,
            gradient=-weights[:, None] * gradient,
            hessian=hessian,
            similarity=total_pmi / np.maximum(count_in_fov, 1),
            coverage=count_in_fov / self._sample_counts.take(bone_indices),
        )

    def compute_statistics(self, bone_indices: Sequence[int], poses: Affines) -> MatchStatistics:
        """Measure how well the MR supports bone `bone_indices[i]` at `poses[i]`, for every `i`."""
        histograms = np.array(
            [self._compute_histograms(bone_indices, shift @ poses) for shift in self._perturbations]
        )
        table = self._estimator.compute_pmi_table(histograms[0]) if self._per_pose else self._table
        count_in_fov = histograms.sum(axis=(-2, -1))
        mean_pmi = (histograms * table[..., PMI]).sum(axis=(-2, -1)) / np.maximum(count_in_fov, 1)
        return MatchStatistics(
            information=mean_pmi[0],
            shift_sensitivity=mean_pmi[0] - mean_pmi[1:].mean(axis=0),
            weight=count_in_fov[0] * self._sample_weights.take(bone_indices),
        )

    def compute_sample_pmi(self, bone_index: int, poses: Affines) -> FloatArray:
        """Return the PMI of each sample of one bone at each of `poses`, or NaN outside the field of view."""
        group, grid = self.samples[bone_index], self.intensity_bins.grid
        pmi = np.full((len(poses), len(group.points)), np.nan)
        for pose, row in zip(poses, pmi, strict=True):
            points = transform_points(pose, group.points)
            bins = np.rint(sample_volume(self.intensity_bins, points))
            is_in_fov = grid.contains(points) & ~np.isnan(bins)
            row[is_in_fov] = self._table[group.tissue_classes[is_in_fov], bins[is_in_fov].astype(int), PMI]
        return pmi

    def _compute_histograms(self, bone_indices: Sequence[int], poses: Affines) -> JointHistogram:
        histograms = np.zeros((len(poses), TISSUE_CLASS_COUNT, INTENSITY_BIN_COUNT))
        for bone_index, to_index, histogram in zip(
            bone_indices, self._world_to_index @ poses, histograms, strict=True
        ):
            group = self.samples[bone_index]
            accumulate_histogram(
                group.points, group.tissue_classes, to_index, self.intensity_bins.array, histogram
            )
        return histograms
