"""STAPLE weighted by distance maps (Arabi and Zaidi, Eq. 5 to 8).

STAPLE is simultaneous truth and performance level estimation, by expectation maximisation (EM). The products
of Eq. 7 are computed as sums of log odds, so that they do not underflow.
"""

from dataclasses import dataclass

import numpy as np

from boneatlas.common.progress import Progress, scale_progress, track_progress
from boneatlas.core.arrays import FloatArray
from boneatlas.core.run_length import sum_values_in_masks, sum_weighted_masks
from boneatlas.fusion.problem import PROGRESS_STAGE, BinaryFusionProblem, BinaryFusionResult, DomainArray
from boneatlas.fusion.solver import BinaryFusionSolver


@dataclass(frozen=True)
class StapleConfig:
    """The tuning parameters of STAPLE.

    Attributes:
        default_iterations: The number of EM iterations, unless the settings give one.
        min_rate: The minimum distance of a global sensitivity or specificity from 0 and 1. At exactly 0 or
            1, one atlas's vote would have infinite log odds.
    """

    default_iterations: int = 11
    min_rate: float = 1e-6


class GlobalStaple(BinaryFusionSolver):
    """STAPLE with one sensitivity and one specificity for each atlas."""

    config: StapleConfig = StapleConfig()

    def solve(self, problem: BinaryFusionProblem, progress: Progress) -> BinaryFusionResult:
        distance_log_odds = compute_distance_log_odds(problem, scale_progress(progress, 0, 0.7))
        probability = problem.vote_fraction
        iterations = self.settings.iterations or self.config.default_iterations
        for _ in track_progress(
            range(iterations), iterations, PROGRESS_STAGE, scale_progress(progress, 0.7, 1)
        ):
            sensitivity, false_positive_rate = estimate_global_rates(problem, probability, self.config)
            log_odds = distance_log_odds + _compute_vote_log_odds(problem, sensitivity, false_positive_rate)
            probability = convert_to_probability(log_odds)
        weights = compute_youden_index(sensitivity, false_positive_rate, self.config)
        return BinaryFusionResult(log_odds, probability, lambda index: float(weights[index]))


def compute_distance_log_odds(problem: BinaryFusionProblem, progress: Progress) -> DomainArray:
    """Return the log odds of the distance factors of Eq. 7, which are the same in every iteration."""
    log_odds = np.zeros(problem.size, np.float32)
    for _, distance in problem.compute_signed_distances(progress):
        term = np.abs(distance)
        term *= term + 1
        term += distance == 0
        np.log(term, out=term)
        term *= np.sign(distance)
        log_odds += term
    return log_odds


def estimate_global_rates(
    problem: BinaryFusionProblem, probability: DomainArray, config: StapleConfig
) -> tuple[FloatArray, FloatArray]:
    """Return each atlas's sensitivity and false positive rate in its field of view (the M-step, Eq. 8).

    The false positive rate is one minus the specificity.
    """

    def compute_rate(count: FloatArray, total: FloatArray) -> FloatArray:
        return np.clip(count / np.maximum(total, config.min_rate), config.min_rate, 1 - config.min_rate)

    sums = sum_values_in_masks(probability, problem.votes + problem.abstentions)
    true_positives, positives_outside_fov = sums.reshape(2, -1)
    positives = probability.sum(dtype=np.float64) - positives_outside_fov
    fov_sizes = np.array([problem.grid.voxel_count - len(atlas.outside_fov) for atlas in problem.atlases])
    false_positives = np.array([len(mask) for mask in problem.foregrounds]) - true_positives
    return compute_rate(true_positives, positives), compute_rate(false_positives, fov_sizes - positives)


def convert_to_probability(log_odds: DomainArray) -> DomainArray:
    """Apply the logistic function, in a form that cannot overflow."""
    return (1 + np.tanh(log_odds / 2)) / 2


def compute_youden_index(
    sensitivity: FloatArray, false_positive_rate: FloatArray, config: StapleConfig
) -> FloatArray:
    """Return sensitivity + specificity - 1, clipped to be positive. It is the weight of an atlas's CT."""
    return np.maximum(sensitivity - false_positive_rate, config.min_rate)


def _compute_vote_log_odds(
    problem: BinaryFusionProblem, sensitivity: FloatArray, false_positive_rate: FloatArray
) -> DomainArray:
    """Return the log odds of the sensitivity and specificity factors of Eq. 7 (the E-step)."""
    foreground_terms = np.log(sensitivity / false_positive_rate)
    background_terms = np.log((1 - sensitivity) / (1 - false_positive_rate))
    # Start from a background vote by every atlas, and correct it where an atlas votes otherwise or abstains.
    corrections = np.concatenate((foreground_terms - background_terms, -background_terms))
    log_odds = sum_weighted_masks(problem.votes + problem.abstentions, corrections, problem.size)
    log_odds += background_terms.sum()
    return log_odds.astype(np.float32)
