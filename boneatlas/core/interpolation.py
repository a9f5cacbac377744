"""Trilinear and nearest-neighbour interpolation kernels, which resampling and every metric use."""

from typing import Any

import numpy as np

from boneatlas.core.arrays import Affine, FloatArray, Indices, IntArray, Voxels
from boneatlas.core.parallel import kernel


@kernel
def is_inside(shape: tuple[int, ...], z: float, y: float, x: float) -> bool:
    """Return whether a continuous index lies in one of the array's voxels."""
    return -0.5 <= z < shape[0] - 0.5 and -0.5 <= y < shape[1] - 0.5 and -0.5 <= x < shape[2] - 0.5


@kernel
def find_neighbours(position: float, length: int) -> tuple[np.uint64, np.uint64, np.float32]:
    """Return the voxels on either side of `position`, clamped to the axis, and the weight of the upper."""
    position = min(max(position, 0.0), length - 1.0)
    low = int(position)
    # Unsigned indices avoid numba's check for negative indices.
    return np.uint64(low), np.uint64(min(low + 1, length - 1)), np.float32(position - low)


@kernel
def interpolate_trilinear(array: Voxels, z: float, y: float, x: float) -> np.float32:
    """Return the trilinear value at a continuous index."""
    z0, z1, dz = find_neighbours(z, array.shape[0])
    y0, y1, dy = find_neighbours(y, array.shape[1])
    x0, x1, dx = find_neighbours(x, array.shape[2])
    ex = np.float32(1) - dx
    near_low = array[z0, y0, x0] * ex + array[z0, y0, x1] * dx
    near_high = array[z0, y1, x0] * ex + array[z0, y1, x1] * dx
    far_low = array[z1, y0, x0] * ex + array[z1, y0, x1] * dx
    far_high = array[z1, y1, x0] * ex + array[z1, y1, x1] * dx
    near = near_low + (near_high - near_low) * dy
    far = far_low + (far_high - far_low) * dy
    return np.float32(near + (far - near) * dz)


@kernel
def interpolate_with_gradient(array: Voxels, z: float, y: float, x: float) -> tuple[Any, Any, Any, Any]:
    """Return the trilinear value at a continuous index, and its derivatives with respect to z, y and x."""
    z0, z1, dz = find_neighbours(z, array.shape[0])
    y0, y1, dy = find_neighbours(y, array.shape[1])
    x0, x1, dx = find_neighbours(x, array.shape[2])
    # The four edges of the cell along x: their first values, their slopes, and then their values at x.
    a, b, c, d = array[z0, y0, x0], array[z0, y1, x0], array[z1, y0, x0], array[z1, y1, x0]
    slope_a, slope_b = array[z0, y0, x1] - a, array[z0, y1, x1] - b
    slope_c, slope_d = array[z1, y0, x1] - c, array[z1, y1, x1] - d
    a, b, c, d = a + slope_a * dx, b + slope_b * dx, c + slope_c * dx, d + slope_d * dx
    near, far = a + (b - a) * dy, c + (d - c) * dy
    near_slope, far_slope = slope_a + (slope_b - slope_a) * dy, slope_c + (slope_d - slope_c) * dy
    return (
        near + (far - near) * dz,
        far - near,
        b - a + (d - c - b + a) * dz,
        near_slope + (far_slope - near_slope) * dz,
    )


@kernel
def locate_cells(
    positions: FloatArray, length: int, stride: int, cells: IntArray, weights: FloatArray, inside: FloatArray
) -> None:
    """Apply `find_neighbours` and `is_inside` to many positions along one axis, in a vectorised loop.

    It adds each lower neighbour's flat offset to `cells`, stores the upper neighbour's weight in
    `weights`, and sets `inside` to 0 for the positions outside the axis.
    """
    zero, half = np.float32(0), np.float32(0.5)
    last, last_cell = np.float32(length - 1), np.float32(max(length - 2, 0))
    for n in range(len(positions)):
        position = positions[n]
        inside[n] *= np.float32((position >= -half) & (position < last + half))
        # Unlike min and max, these comparisons also clamp NaN into the array.
        position = position if position > zero else zero
        position = position if position < last else last
        cell = np.int32(position if position < last_cell else last_cell)
        weights[n] = position - np.float32(cell)
        cells[n] += np.uint64(np.uint32(cell)) * np.uint64(np.uint32(stride))


@kernel
def interpolate_row(array: Voxels, positions: FloatArray, extend: bool, output: FloatArray) -> None:
    """Interpolate `array` trilinearly at each column of `positions`, which has shape `(3, n)`.

    Outside the array, `output` gets the edge value if `extend` is true, and is otherwise unchanged.
    """
    cells, inside = np.zeros(len(output), np.uint64), np.ones(len(output), np.float32)
    weights, strides = (
        np.empty((3, len(output)), np.float32),
        (array.shape[1] * array.shape[2], array.shape[2], 1),
    )
    for axis in range(3):
        locate_cells(positions[axis], array.shape[axis], strides[axis], cells, weights[axis], inside)
    z, y = np.uint64(strides[0] * (array.shape[0] > 1)), np.uint64(strides[1] * (array.shape[1] > 1))
    x, voxels, one = np.uint64(array.shape[2] > 1), array.ravel(), np.float32(1)
    for n in range(len(output)):
        if extend or inside[n]:
            offset, dz, dy, dx = cells[n], weights[0, n], weights[1, n], weights[2, n]
            near_low = voxels[offset] * (one - dx) + voxels[offset + x] * dx
            near_high = voxels[offset + y] * (one - dx) + voxels[offset + y + x] * dx
            far_low = voxels[offset + z] * (one - dx) + voxels[offset + z + x] * dx
            far_high = voxels[offset + z + y] * (one - dx) + voxels[offset + z + y + x] * dx
            near, far = near_low + (near_high - near_low) * dy, far_low + (far_high - far_low) * dy
            output[n] = near + (far - near) * dz


@kernel
def interpolate_nearest(array: Voxels, z: float, y: float, x: float) -> float:
    """Return the value of the voxel nearest to a continuous index."""
    depth, rows, columns = array.shape
    return array[
        find_neighbours(z + 0.5, depth)[0],
        find_neighbours(y + 0.5, rows)[0],
        find_neighbours(x + 0.5, columns)[0],
    ]


@kernel
def interpolate_vector(field: np.ndarray, z: float, y: float, x: float) -> tuple[Any, Any, Any]:
    """Return the trilinear value of a vector field at a continuous index."""
    z0, z1, dz = find_neighbours(z, field.shape[0])
    y0, y1, dy = find_neighbours(y, field.shape[1])
    x0, x1, dx = find_neighbours(x, field.shape[2])
    one = np.float32(1)
    a = b = c = np.float32(0)
    for k, weight_z in ((z0, one - dz), (z1, dz)):
        for j, weight_y in ((y0, one - dy), (y1, dy)):
            low, high = weight_z * weight_y * (one - dx), weight_z * weight_y * dx
            a += low * field[k, j, x0, 0] + high * field[k, j, x1, 0]
            b += low * field[k, j, x0, 1] + high * field[k, j, x1, 1]
            c += low * field[k, j, x0, 2] + high * field[k, j, x1, 2]
    return a, b, c


@kernel
def interpolate_vectors(field: np.ndarray, indices: Indices) -> np.ndarray:
    """Return the trilinear values of `field`, of shape `(*grid, 3)`, at `indices`, of shape `(n, 3)`."""
    output = np.empty_like(indices)
    for n in range(len(indices)):
        output[n, 0], output[n, 1], output[n, 2] = interpolate_vector(
            field, indices[n, 0], indices[n, 1], indices[n, 2]
        )
    return output


@kernel
def interpolate_values(array: Voxels, indices: Indices) -> np.ndarray:
    """Return the trilinear values of `array` at `indices`, which has shape `(n, 3)`."""
    output = np.empty(len(indices), np.float32)
    for n in range(len(indices)):
        output[n] = interpolate_trilinear(array, indices[n, 0], indices[n, 1], indices[n, 2])
    return output


@kernel
def apply_affine(matrix: Affine, a: float, b: float, c: float) -> tuple[float, float, float]:
    """Apply `matrix` to the point `(a, b, c)` without allocating an array."""
    return (
        matrix[0, 0] * a + matrix[0, 1] * b + matrix[0, 2] * c + matrix[0, 3],
        matrix[1, 0] * a + matrix[1, 1] * b + matrix[1, 2] * c + matrix[1, 3],
        matrix[2, 0] * a + matrix[2, 1] * b + matrix[2, 2] * c + matrix[2, 3],
    )
