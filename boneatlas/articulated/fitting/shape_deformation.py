"""A small, smooth deformation of one bone, for the shape that its seven pose parameters cannot express.

The displacement field is a sum of Gaussian radial basis functions (RBFs) on regular grids. It is fitted by
L-BFGS to a robust sum of squared differences (SSD).
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize

from boneatlas.core.arrays import FloatArray, IntArray, Voxels
from boneatlas.core.grid import Grid
from boneatlas.core.interpolation import interpolate_trilinear, interpolate_with_gradient
from boneatlas.core.parallel import kernel
from boneatlas.core.volume import Volume

type DisplacementField = FloatArray
"""A vector in voxels for each voxel of a grid, with shape `(3, *grid.shape)`."""


@dataclass(frozen=True)
class ShapeDeformationConfig:
    """The parameters of `fit_shape_deformation`.

    Attributes:
        min_spacing_mm: The voxel size of the working grid of a small bone.
        max_voxel_count: The size of the working grid of a large bone, whose voxels are larger.
        basis_sigmas: The standard deviation of the RBFs at each scale, in voxels of the working grid.
        basis_amplitudes: The peak displacement per unit coefficient at each scale, in the same voxels.
        basis_spacing_sigmas: The distance between adjacent RBFs, in standard deviations.
        regularization_weight: The weight of half the squared norm of the coefficients.
        max_evaluations: The limit on evaluations of the cost function.
    """

    min_spacing_mm: float = 1.5
    max_voxel_count: int = 150_000
    basis_sigmas: tuple[float, ...] = (8.0, 3.0)
    basis_amplitudes: tuple[float, ...] = (1.0, 0.5)
    basis_spacing_sigmas: float = 1.4
    regularization_weight: float = 8.0
    max_evaluations: int = 25


DEFAULT_SHAPE_DEFORMATION_CONFIG = ShapeDeformationConfig()


def create_working_grid(
    grid: Grid, config: ShapeDeformationConfig = DEFAULT_SHAPE_DEFORMATION_CONFIG
) -> Grid:
    """Return the isotropic grid on which the deformation of a bone on `grid` is fitted."""
    return grid.with_spacing(
        max(config.min_spacing_mm, float(np.cbrt(grid.volume_mm3 / config.max_voxel_count)))
    )


@dataclass(frozen=True, eq=False)
class ShapeDeformation:
    """A displacement field along the axes of `grid`, as the coefficients of a `GaussianRbfBasis`."""

    grid: Grid
    coefficients: FloatArray
    config: ShapeDeformationConfig

    def warp(self, volume: Volume) -> Voxels:
        """Return the deformed `volume` on its own grid, whose axes must be parallel to those of `grid`."""
        to_index = self.grid.world_to_index @ volume.grid.index_to_world
        steps = np.diag(to_index)[:3]
        positions = [
            to_index[axis, 3] + steps[axis] * np.arange(volume.grid.shape[axis]) for axis in range(3)
        ]
        field = GaussianRbfBasis(self.grid.shape, positions, self.config).compute_field(self.coefficients)
        field /= steps[:, None, None, None].astype(np.float32)
        warped = np.empty(volume.grid.shape, np.float32)
        _warp_array(np.ascontiguousarray(volume.array, np.float32), field, warped)
        return warped


def fit_shape_deformation(
    fixed: Volume,
    moving: Voxels,
    weight: Voxels,
    config: ShapeDeformationConfig = DEFAULT_SHAPE_DEFORMATION_CONFIG,
) -> ShapeDeformation:
    """Return the deformation of `moving` that best matches `fixed` where `weight` is positive.

    The three arrays share one grid, and both images are in units of their standard deviation.
    """
    basis = GaussianRbfBasis(fixed.grid.shape, [np.arange(length) for length in fixed.grid.shape], config)
    fixed_array, moving, weight = (
        np.ascontiguousarray(array, np.float32) for array in (fixed.array, moving, weight)
    )

    def compute_cost_and_gradient(coefficients: FloatArray) -> tuple[float, FloatArray]:
        field = basis.compute_field(coefficients)
        ssd = _compute_ssd_and_gradient(fixed_array, moving, weight, field)
        penalty_gradient = config.regularization_weight * coefficients
        return ssd + float(penalty_gradient @ coefficients) / 2, basis.apply_transpose(
            field
        ) + penalty_gradient

    options = {"maxfun": config.max_evaluations, "maxcor": 5, "ftol": 1e-4}
    initial_coefficients = np.zeros(basis.coefficient_count)
    result = minimize(
        compute_cost_and_gradient, initial_coefficients, jac=True, method="L-BFGS-B", options=options
    )
    return ShapeDeformation(fixed.grid, result.x, config)


class GaussianRbfBasis:
    """The separable linear map from coefficients to a displacement field.

    The RBFs cover a grid of `shape`. The field is evaluated on the product of `positions`, which holds the
    continuous indices along each axis of that grid.
    """

    def __init__(
        self,
        shape: tuple[int, ...],
        positions: Sequence[FloatArray | IntArray],
        config: ShapeDeformationConfig,
    ) -> None:
        self._matrices_by_scale = [
            [
                _create_axis_matrix(length, axis_positions, sigma, amplitude, config.basis_spacing_sigmas)
                for length, axis_positions in zip(shape, positions, strict=True)
            ]
            for sigma, amplitude in zip(config.basis_sigmas, config.basis_amplitudes, strict=True)
        ]
        self._coefficient_shapes = [
            (3, *(matrix.shape[1] for matrix in matrices)) for matrices in self._matrices_by_scale
        ]
        self._coefficient_ends = np.cumsum([np.prod(shape) for shape in self._coefficient_shapes])
        self.coefficient_count = int(self._coefficient_ends[-1])
        # One product with this matrix both expands the last axis and sums the scales.
        self._last_axis_matrix = np.hstack([x for _, _, x in self._matrices_by_scale])

    def compute_field(self, coefficients: FloatArray) -> DisplacementField:
        blocks = np.split(coefficients.astype(np.float32), self._coefficient_ends[:-1])
        scales = zip(blocks, self._coefficient_shapes, self._matrices_by_scale, strict=True)
        rows = [
            y @ (z @ block.reshape(3, shape[1], -1)).reshape(3, len(z), *shape[2:])
            for block, shape, (z, y, _) in scales
        ]
        return _multiply_last_axis(np.concatenate(rows, axis=-1), self._last_axis_matrix.T)

    def apply_transpose(self, field: DisplacementField) -> FloatArray:
        """Apply the transpose of `compute_field`, which converts a gradient to coefficient space."""
        row_ends = np.cumsum([shape[-1] for shape in self._coefficient_shapes])
        rows = np.split(_multiply_last_axis(field, self._last_axis_matrix), row_ends[:-1], axis=-1)
        blocks = [
            z.T @ (y.T @ row).reshape(3, len(z), -1)
            for row, (z, y, _) in zip(rows, self._matrices_by_scale, strict=True)
        ]
        return np.concatenate([block.ravel() for block in blocks])


def _multiply_last_axis(array: FloatArray, matrix: FloatArray) -> FloatArray:
    """Return `array @ matrix`, computed as a single two-dimensional product."""
    return (array.reshape(-1, array.shape[-1]) @ matrix).reshape(*array.shape[:-1], -1)


def _create_axis_matrix(
    length: int, positions: FloatArray | IntArray, sigma: float, amplitude: float, spacing_sigmas: float
) -> FloatArray:
    """Return the one-dimensional Gaussians of an axis of `length` voxels, with one row per position."""
    count = int(np.ceil(length / (spacing_sigmas * sigma))) + 1
    centres = (length - 1) / 2 + spacing_sigmas * sigma * (np.arange(count) - (count - 1) / 2)
    distances = np.abs(positions[:, None] - centres) / sigma
    return (np.cbrt(amplitude) * np.exp(-(distances**2) / 2) * (distances < 5)).astype(np.float32)


@kernel
def _warp_array(source: Voxels, field: DisplacementField, warped: Voxels) -> None:
    for k in range(warped.shape[0]):
        for j in range(warped.shape[1]):
            for i in range(warped.shape[2]):
                z, y, x = k + field[0, k, j, i], j + field[1, k, j, i], i + field[2, k, j, i]
                warped[k, j, i] = interpolate_trilinear(source, z, y, x)


@kernel
def _compute_ssd_and_gradient(
    fixed: Voxels, moving: Voxels, weight: Voxels, field: DisplacementField
) -> float:
    """Return the weighted pseudo-Huber loss, and overwrite `field` with the gradient with respect to it."""
    total = 0.0
    for k in range(fixed.shape[0]):
        for j in range(fixed.shape[1]):
            for i in range(fixed.shape[2]):
                if weight[k, j, i] == 0:
                    field[0, k, j, i] = field[1, k, j, i] = field[2, k, j, i] = 0
                    continue
                z, y, x = k + field[0, k, j, i], j + field[1, k, j, i], i + field[2, k, j, i]
                value, dz, dy, dx = interpolate_with_gradient(moving, z, y, x)
                residual = value - fixed[k, j, i]
                root = np.sqrt(np.float32(1) + residual * residual)
                total += weight[k, j, i] * (root - 1)
                loss_derivative = weight[k, j, i] * residual / root
                field[0, k, j, i] = loss_derivative * dz
                field[1, k, j, i] = loss_derivative * dy
                field[2, k, j, i] = loss_derivative * dx
    return total
