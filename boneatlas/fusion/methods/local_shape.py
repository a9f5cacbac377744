"""Shape-based averaging weighted by local shape similarity (Arabi and Zaidi, Eq. 14 and 15)."""

from dataclasses import dataclass

import numpy as np

from boneatlas.common.progress import Progress, scale_progress, track_progress
from boneatlas.core.parallel import kernel, map_in_threads
from boneatlas.fusion.methods.sba import average_distance_maps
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


@dataclass(frozen=True)
class LocalShapeConfig:
    """The tuning parameters of `LocalShapeWeighting`.

    Attributes:
        default_window_mm: The side length of the window, unless the settings give one.
        difference_floor_mm2: What is added to the mean squared difference of distance maps. Identical
            atlases differ by 0, which would give an infinite weight.
    """

    default_window_mm: float = 14.0
    difference_floor_mm2: float = 0.01


class LocalShapeWeighting(BinaryFusionSolver):
    """Weights each atlas by how little its distance map differs locally from those of the other atlases."""

    config: LocalShapeConfig = LocalShapeConfig()

    def solve(self, problem: BinaryFusionProblem, progress: Progress) -> BinaryFusionResult:
        distances = PerAtlasArrays(problem.compute_signed_distances(scale_progress(progress, 0, 0.2)))
        weights = self._compute_weights(problem, distances, scale_progress(progress, 0.2, 1))
        indexed_distances = ((index, distances[index]) for index in range(len(problem.atlases)))
        return average_distance_maps(problem, indexed_distances, weights.__getitem__)

    def _compute_weights(
        self, problem: BinaryFusionProblem, distances: PerAtlasArrays, progress: Progress
    ) -> PerAtlasArrays:
        window_mm, atlas_count = (
            self.settings.window_mm or self.config.default_window_mm,
            len(problem.atlases),
        )
        box_filter = SparseBoxFilter(problem.domain, problem.grid, window_mm)
        spans = list(map_in_threads(box_filter.create_spans, problem.foregrounds))
        inverse_counts = PerAtlasArrays(
            (index, (count > 0) / np.maximum(count, 1))
            for index, count in enumerate(map_in_threads(box_filter.count_voxels, spans))
        )

        def compute_weight(index: int) -> DomainArray:
            # Eq. 15 averages a pair's squared difference over the foreground of each of the two atlases.
            # The terms over this atlas's own foreground are summed first, and filtered only once.
            distance = distances[index]
            squares, square_sum, difference = np.zeros((3, problem.size), np.float32)
            for other in range(atlas_count):
                if other != index:
                    _accumulate_squared_differences(distance, distances[other], squares, square_sum)
                    _add_product(
                        difference, box_filter.sum_values(spans[other], squares), inverse_counts[other]
                    )
            _add_product(difference, box_filter.sum_values(spans[index], square_sum), inverse_counts[index])
            mean_square = np.maximum(difference, 0) / (2 * atlas_count) + self.config.difference_floor_mm2
            return mean_square ** (-self.settings.beta / 2)  # Eq. 14

        weights = map_in_threads(compute_weight, range(atlas_count), BYTES_PER_DOMAIN_VOXEL * problem.size)
        return PerAtlasArrays(enumerate(track_progress(weights, atlas_count, PROGRESS_STAGE, progress)))


@kernel
def _accumulate_squared_differences(
    a: DomainArray, b: DomainArray, squares: DomainArray, square_sum: DomainArray
) -> None:
    """Write `(a - b) ** 2` to `squares`, and add it to `square_sum`. It is 0 outside either field of view."""
    for i in range(len(a)):
        squares[i] = (a[i] - b[i]) ** 2 * np.float32(a[i] * b[i] != 0)
        square_sum[i] += squares[i]


@kernel
def _add_product(total: DomainArray, a: DomainArray, b: DomainArray) -> None:
    for i in range(len(total)):
        total[i] += a[i] * b[i]
