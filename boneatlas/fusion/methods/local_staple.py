"""Local STAPLE, with performance estimated in a window around each voxel (Arabi and Zaidi, Eq. 11 to 13)."""

from dataclasses import dataclass

import numpy as np

from boneatlas.common.progress import Progress, scale_progress, track_progress
from boneatlas.core.arrays import FloatArray, IntArray
from boneatlas.core.parallel import kernel, map_in_threads
from boneatlas.core.run_length import EMPTY_MASK
from boneatlas.fusion.methods.global_staple import (
    StapleConfig,
    compute_distance_log_odds,
    compute_youden_index,
    convert_to_probability,
    estimate_global_rates,
)
from boneatlas.fusion.problem import (
    BYTES_PER_DOMAIN_VOXEL,
    PROGRESS_STAGE,
    BinaryFusionProblem,
    BinaryFusionResult,
    DomainArray,
)
from boneatlas.fusion.solver import BinaryFusionSolver
from boneatlas.fusion.sparse.atlas_arrays import PerAtlasArrays
from boneatlas.fusion.sparse.box_filter import SparseBoxFilter

# The window sums are float32, in which smaller rates cannot be distinguished from 0. This numerical limit is
# a compile-time constant of the kernel.
MIN_LOCAL_RATE = 1e-3


@dataclass(frozen=True)
class LocalStapleConfig(StapleConfig):
    """The tuning parameters of `LocalStaple`.

    Attributes:
        default_window_mm: The side length of the window, unless the settings give one.
        prior_pseudocount: The weight of the global rates as a prior in every window, in voxels of each class.
            It must be positive, so that no rate is 0 / 0.
    """

    default_window_mm: float = 30.0
    prior_pseudocount: float = 1.0


class LocalStaple(BinaryFusionSolver):
    """STAPLE with a sensitivity and a specificity for each atlas at each voxel."""

    config: LocalStapleConfig = LocalStapleConfig()

    def solve(self, problem: BinaryFusionProblem, progress: Progress) -> BinaryFusionResult:
        distance_log_odds = compute_distance_log_odds(problem, scale_progress(progress, 0, 0.2))
        window_mm = self.settings.window_mm or self.config.default_window_mm
        performance = _LocalPerformance(problem, window_mm, self.config)
        probability, atlas_indices = problem.vote_fraction, range(len(problem.atlases))
        iterations = self.settings.iterations or self.config.default_iterations
        for _ in track_progress(
            range(iterations), iterations, PROGRESS_STAGE, scale_progress(progress, 0.2, 1)
        ):
            performance.set_truth_estimate(probability)
            log_odds = distance_log_odds.copy()
            for vote_log_odds in map_in_threads(
                performance.compute_vote_log_odds, atlas_indices, BYTES_PER_DOMAIN_VOXEL * problem.size
            ):
                log_odds += vote_log_odds
            probability = convert_to_probability(log_odds)
        return BinaryFusionResult(log_odds, probability, performance.compute_weight)


class _LocalPerformance:
    """The atlases' local rates for an estimate of the truth. They are computed on demand, to save memory."""

    def __init__(self, problem: BinaryFusionProblem, window_mm: float, config: LocalStapleConfig) -> None:
        self._problem, self._config = problem, config
        self._filter = box_filter = SparseBoxFilter(problem.domain, problem.grid, window_mm)
        self._foreground_spans = list(map_in_threads(box_filter.create_spans, problem.foregrounds))
        self._foreground_counts = PerAtlasArrays(
            enumerate(map_in_threads(box_filter.count_voxels, self._foreground_spans))
        )
        whole_grid = EMPTY_MASK.invert(problem.grid.voxel_count)
        self._window_sizes = box_filter.count_voxels(box_filter.create_spans(whole_grid))
        self._fov_counts = PerAtlasArrays(
            (index, self._window_sizes - box_filter.count_voxels(box_filter.create_spans(atlas.outside_fov)))
            for index, atlas in enumerate(problem.atlases)
            if atlas.outside_fov
        )

    def set_truth_estimate(self, probability: DomainArray) -> None:
        self._probability = probability
        self._positives = self._filter.sum_values(self._filter.domain_spans, probability)
        global_rates = estimate_global_rates(self._problem, probability, self._config)
        self._global_rates = np.column_stack(global_rates).astype(np.float32)

    def compute_vote_log_odds(self, atlas_index: int) -> DomainArray:
        """Return the log odds that the atlas's vote contributes (the E-step, Eq. 12)."""
        ratios, false_positive_rate = self._estimate_rates(atlas_index)
        _convert_to_likelihood_ratios(
            self._problem.compute_vote_signs(atlas_index), ratios, false_positive_rate
        )
        return np.log(ratios, out=ratios)

    def compute_weight(self, atlas_index: int) -> DomainArray:
        return compute_youden_index(*self._estimate_rates(atlas_index), self._config)

    def _estimate_rates(self, atlas_index: int) -> tuple[DomainArray, DomainArray]:
        """Return the atlas's local sensitivity and false positive rate (the M-step, Eq. 13)."""
        problem, positives, fov_counts = self._problem, self._positives, self._window_sizes
        if problem.atlases[atlas_index].outside_fov:
            fov_counts = self._fov_counts[atlas_index]
        if abstentions := problem.abstentions[atlas_index]:
            probability_in_fov = np.where(abstentions.to_dense(problem.size), 0, self._probability)
            positives = self._filter.sum_values(self._filter.domain_spans, probability_in_fov)
        sensitivity = self._filter.sum_values(self._foreground_spans[atlas_index], self._probability)
        false_positive_rate = np.empty_like(sensitivity)
        _convert_counts_to_rates(
            sensitivity,
            self._foreground_counts[atlas_index],
            positives,
            fov_counts,
            self._global_rates[atlas_index],
            np.float32(self._config.prior_pseudocount),
            false_positive_rate,
        )
        return sensitivity, false_positive_rate


@kernel
def _convert_counts_to_rates(
    true_positives: DomainArray,
    foreground_counts: DomainArray,
    positives: DomainArray,
    fov_counts: DomainArray,
    global_rates: FloatArray,
    pseudocount: np.float32,
    false_positive_rate: DomainArray,
) -> None:
    """Overwrite `true_positives` with the sensitivity, and fill `false_positive_rate` (Eq. 13)."""
    low, high = np.float32(MIN_LOCAL_RATE), np.float32(1 - MIN_LOCAL_RATE)
    prior_true, prior_false = pseudocount * global_rates[0], pseudocount * global_rates[1]
    for i in range(len(true_positives)):
        false_positives = foreground_counts[i] - true_positives[i] + prior_false
        rate = false_positives / (fov_counts[i] - positives[i] + pseudocount)
        false_positive_rate[i] = min(max(rate, low), high)
        true_positives[i] = min(
            max((true_positives[i] + prior_true) / (positives[i] + pseudocount), low), high
        )


@kernel
def _convert_to_likelihood_ratios(
    signs: IntArray, sensitivity: DomainArray, false_positive_rate: DomainArray
) -> None:
    """Overwrite `sensitivity` with the ratio of the vote's factors in a and b of Eq. 12."""
    for i in range(len(signs)):
        # The factor is the rate for a foreground vote, 1 - rate for a background vote, and 1 without a vote.
        sign, offset = np.float32(signs[i]), np.float32(signs[i] <= 0)
        sensitivity[i] = (offset + sign * sensitivity[i]) / (offset + sign * false_positive_rate[i])
