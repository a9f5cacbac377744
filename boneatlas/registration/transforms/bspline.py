"""The affine and cubic B-spline transform that elastix fits.

It is evaluated here because transformix is slow, writes files, and accepts only its own kind of grid.
"""

from dataclasses import dataclass

import numpy as np

from boneatlas.core.affine import transform_points
from boneatlas.core.arrays import Affine, FloatArray, Indices, Points
from boneatlas.core.grid import Grid
from boneatlas.core.interpolation import apply_affine
from boneatlas.core.parallel import kernel, run_in_slabs


@dataclass(frozen=True, eq=False)
class ElastixTransform:
    """Maps LPS points of the fixed image to the moving image: first by `affine`, then by a cubic B-spline.

    Attributes:
        affine: The 4 x 4 matrix of the initial transform and all linear stages together.
        control_grid: The control points of the B-spline, in the space that `affine` maps to.
        coefficients: The B-spline coefficients of the displacement in millimetres, with shape
            `(*control_grid.shape, 3)`. They are 0 if the recipe has no B-spline.
    """

    affine: Affine
    control_grid: Grid
    coefficients: FloatArray

    def transform_points(self, points: Points) -> Points:
        """Map points from the fixed image to the moving image.

        Args:
            points: LPS positions in millimetres, with shape `(n, 3)`.

        Returns:
            The corresponding positions in the moving image, with the same shape.
        """
        moving_points = transform_points(self.affine, points)
        _displace_points(self.coefficients, self.control_grid.to_index(moving_points), moving_points)
        return moving_points

    def moving_points(self, grid: Grid) -> Points:
        """Map the centre of every voxel of a grid from the fixed image to the moving image.

        Args:
            grid: Any grid in the space of the fixed image.

        Returns:
            LPS positions in millimetres, as float32 with shape `(*grid.shape, 3)`.
        """
        points = np.empty((*grid.shape, 3), np.float32)
        index_to_moving = self.affine @ grid.index_to_world
        index_to_control = self.control_grid.world_to_index @ index_to_moving
        arguments = index_to_moving, index_to_control, self.coefficients, points
        run_in_slabs(_transform_slabs, len(points), points.size, *arguments)
        return points


@kernel
def _displace_points(coefficients: FloatArray, control_indices: Indices, points: Points) -> None:
    for n in range(len(points)):
        u, v, w = control_indices[n]
        x, y, z = points[n]
        points[n, 0], points[n, 1], points[n, 2] = _displace_point(coefficients, u, v, w, x, y, z)


@kernel
def _transform_slabs(
    start: int,
    stop: int,
    index_to_moving: Affine,
    index_to_control: Affine,
    coefficients: FloatArray,
    points: Points,
) -> None:
    for k in range(start, stop):
        for j in range(points.shape[1]):
            for i in range(points.shape[2]):
                x, y, z = apply_affine(index_to_moving, k, j, i)
                u, v, w = apply_affine(index_to_control, k, j, i)
                x, y, z = _displace_point(coefficients, u, v, w, x, y, z)
                points[k, j, i, 0], points[k, j, i, 1], points[k, j, i, 2] = x, y, z


@kernel
def _displace_point(
    coefficients: FloatArray, u: float, v: float, w: float, x: float, y: float, z: float
) -> tuple[float, float, float]:
    """Add the B-spline's value at the control grid index (u, v, w) to the point (x, y, z)."""
    u0, u_weights = _compute_cubic_weights(u, coefficients.shape[0])
    v0, v_weights = _compute_cubic_weights(v, coefficients.shape[1])
    w0, w_weights = _compute_cubic_weights(w, coefficients.shape[2])
    for a in range(4):
        for b in range(4):
            row = coefficients[u0 + a, v0 + b, w0:]
            for c in range(4):
                weight = u_weights[a] * v_weights[b] * w_weights[c]
                x += weight * row[c, 0]
                y += weight * row[c, 1]
                z += weight * row[c, 2]
    return x, y, z


@kernel
def _compute_cubic_weights(position: float, length: int) -> tuple[int, tuple[float, float, float, float]]:
    """Return the index of the first of four control points, and their weights. `position` is clamped."""
    position = min(max(position, 1.0), length - 2.0)
    first = min(int(position), length - 3) - 1
    t = position - first - 1
    s = 1 - t
    return first, (s * s * s / 6, 2 / 3 - t * t * (1 - t / 2), 2 / 3 - s * s * (1 - s / 2), t * t * t / 6)
