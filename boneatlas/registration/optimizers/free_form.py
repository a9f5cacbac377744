"""Gauss-Newton optimization of a free-form deformation, with a membrane (diffusion) regularizer."""

from dataclasses import dataclass, replace

import numpy as np

from boneatlas.core.arrays import FloatArray, Indices
from boneatlas.core.interpolation import find_neighbours, interpolate_vectors
from boneatlas.core.parallel import kernel
from boneatlas.registration.features import Features
from boneatlas.registration.metrics.base import TERM_COUNT, FeatureMetric
from boneatlas.registration.sampling import Samples
from boneatlas.registration.transforms.free_form import FreeFormTransform

SOR_FACTOR = 1.5


@dataclass(frozen=True)
class FreeFormOptimizerConfig:
    """The parameters of the free-form optimizer.

    Attributes:
        damping: The Levenberg-Marquardt term on the Hessian's diagonal.
        step_size: The multiple of the Gauss-Newton step that is taken.
        sweep_count: The number of sweeps of successive over-relaxation (SOR) that solve for each step.
    """

    damping: float = 0.002
    step_size: float = 1.5
    sweep_count: int = 8


@dataclass(frozen=True)
class FreeFormOptimizer:
    """Minimises the metric's cost plus the membrane energy of the change from the initial transform."""

    metric: FeatureMetric
    config: FreeFormOptimizerConfig

    def optimize_transform(
        self,
        samples: Samples,
        target: Features,
        initial_transform: FreeFormTransform,
        stiffness: float,
        iteration_count: int,
    ) -> FreeFormTransform:
        """Return the optimized atlas-to-target transform, on the control grid of `initial_transform`."""
        control_grid = initial_transform.control_grid
        control_indices = control_grid.to_index(samples.points).astype(np.float32)
        initial_points = initial_transform.transform_points(samples.points)
        initial_indices = target.grid.to_index(initial_points).astype(np.float32)
        # The update is in the target's voxels. The weight is scaled so that `stiffness` is per unit strain.
        regularization_weight = stiffness * (target.grid.spacing.mean() / control_grid.spacing.mean()) ** 2
        sample_weight = samples.volume_mm3 / control_grid.voxel_volume_mm3
        update = np.zeros_like(initial_transform.displacements)
        for iteration in range(iteration_count):
            indices = initial_indices
            if iteration:
                indices = initial_indices + interpolate_vectors(update, control_indices)
            [terms] = self.metric.compute_gauss_newton_terms(target.array, indices.T[None], samples.features)
            control_terms = np.zeros((*control_grid.shape, TERM_COUNT), np.float32)
            _accumulate_at_control_points(terms, control_indices, control_terms)
            _solve_by_sor(
                control_terms,
                update,
                regularization_weight / sample_weight,
                self.config.damping / sample_weight,
                self.config.step_size,
                self.config.sweep_count,
            )
        update_mm = update @ target.grid.index_to_world[:3, :3].T.astype(np.float32)
        return replace(initial_transform, displacements=initial_transform.displacements + update_mm)


@kernel
def _accumulate_at_control_points(
    terms: FloatArray, control_indices: Indices, control_terms: FloatArray
) -> None:
    """Add each sample's terms to the eight control points around it, with trilinear weights."""
    one = np.float32(1)
    for n in range(len(control_indices)):
        z0, z1, dz = find_neighbours(control_indices[n, 0], control_terms.shape[0])
        y0, y1, dy = find_neighbours(control_indices[n, 1], control_terms.shape[1])
        x0, x1, dx = find_neighbours(control_indices[n, 2], control_terms.shape[2])
        for k, weight_z in ((z0, one - dz), (z1, dz)):
            for j, weight_y in ((y0, one - dy), (y1, dy)):
                weight_x0, weight_x1 = weight_z * weight_y * (one - dx), weight_z * weight_y * dx
                for column in range(TERM_COUNT):
                    term = terms[column, n]
                    control_terms[k, j, x0, column] += weight_x0 * term
                    control_terms[k, j, x1, column] += weight_x1 * term


@kernel
def _solve_by_sor(
    terms: FloatArray, field: FloatArray, weight: float, damping: float, step_size: float, sweep_count: int
) -> None:
    """Apply one Gauss-Newton step to `field` in place, by red-black successive over-relaxation.

    `weight` is the regularization weight. At the border, a control point replaces its missing neighbour.
    """
    depth, row_count, column_count = field.shape[:3]
    # Overwrite each control point's terms with the inverse of its 3 x 3 system and its right-hand side.
    for k in range(depth):
        for j in range(row_count):
            for i in range(column_count):
                t, u = terms[k, j, i], field[k, j, i]
                a, b, c = t[0] / step_size + damping, t[1] / step_size, t[2] / step_size
                d, e, f = t[3] / step_size + damping, t[4] / step_size, t[5] / step_size + damping
                t[6] = a * u[0] + b * u[1] + c * u[2] - t[6]
                t[7] = b * u[0] + d * u[1] + e * u[2] - t[7]
                t[8] = c * u[0] + e * u[1] + f * u[2] - t[8]
                a, d, f = a + 6 * weight, d + 6 * weight, f + 6 * weight
                scale = 1 / (a * (d * f - e * e) + b * (c * e - b * f) + c * (b * e - c * d))
                t[0], t[1], t[2] = scale * (d * f - e * e), scale * (c * e - b * f), scale * (b * e - c * d)
                t[3], t[4], t[5] = scale * (a * f - c * c), scale * (b * c - a * e), scale * (a * d - b * b)
    rhs = np.empty(3)
    for half_sweep in range(2 * sweep_count):
        for k in range(depth):
            k0, k1 = max(k - 1, 0), min(k + 1, depth - 1)
            for j in range(row_count):
                j0, j1 = max(j - 1, 0), min(j + 1, row_count - 1)
                for i in range((k + j + half_sweep) % 2, column_count, 2):
                    i0, i1 = max(i - 1, 0), min(i + 1, column_count - 1)
                    t, u = terms[k, j, i], field[k, j, i]
                    for n in range(3):
                        neighbour_sum = field[k0, j, i, n] + field[k1, j, i, n] + field[k, j0, i, n]
                        neighbour_sum += field[k, j1, i, n] + field[k, j, i0, n] + field[k, j, i1, n]
                        rhs[n] = t[6 + n] + weight * neighbour_sum
                    u[0] += SOR_FACTOR * (t[0] * rhs[0] + t[1] * rhs[1] + t[2] * rhs[2] - u[0])
                    u[1] += SOR_FACTOR * (t[1] * rhs[0] + t[3] * rhs[1] + t[4] * rhs[2] - u[1])
                    u[2] += SOR_FACTOR * (t[2] * rhs[0] + t[4] * rhs[1] + t[5] * rhs[2] - u[2])
