"""Separable Gaussian and box filters on float32 arrays. They are threaded, and faster than scipy's."""

import numpy as np

from boneatlas.core.arrays import FloatArray, IntArray, Spacing, Voxels
from boneatlas.core.parallel import kernel, run_in_slabs

GAUSSIAN_RADIUS_SIGMAS = 3.0


def apply_gaussian(array: Voxels, sigma_voxels: float | np.ndarray) -> np.ndarray:
    """Return the Gaussian blur of `array`, whose edge values are replicated outside it."""
    result = np.ascontiguousarray(array, dtype=np.float32)
    for axis, sigma in enumerate(np.broadcast_to(sigma_voxels, 3)):
        radius = int(GAUSSIAN_RADIUS_SIGMAS * sigma + 0.5)
        if radius == 0:
            continue
        taps = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2)
        taps = (taps / taps.sum()).astype(np.float32)
        source, result = result, np.empty_like(result)
        if axis == 2:
            run_in_slabs(_blur_along_rows, len(source), source.size, source, taps, result)
        else:
            run_in_slabs(_blur_across_rows, len(source), source.size, source, taps, axis, result)
    return result


def compute_box_sum(array: Voxels, radius_voxels: int | np.ndarray) -> np.ndarray:
    """Return the sum over a window around each voxel, with zeros outside `array`.

    The cost is independent of `radius_voxels`.
    """
    radii = [int(radius) for radius in np.broadcast_to(radius_voxels, 3)]
    source = np.ascontiguousarray(array, dtype=np.float32)
    in_plane, result = np.empty_like(source), np.empty_like(source)
    run_in_slabs(_sum_within_planes, source.shape[0], source.size, source, radii[1], radii[2], in_plane)
    run_in_slabs(_sum_across_planes, source.shape[1], source.size, in_plane, radii[0], result)
    return result


def compute_window_radius(window_mm: float, spacing: Spacing) -> IntArray:
    """Return the radii, in voxels, of the odd-sided box that is nearest to a cube of side `window_mm`."""
    return np.floor(window_mm / spacing / 2 + 1e-6).astype(int)


def convert_to_voxels(length_mm: float, spacing: Spacing) -> IntArray:
    """Return `length_mm` as the nearest whole number of voxels along each axis, and at least one."""
    return np.maximum(np.rint(length_mm / spacing), 1).astype(int)


@kernel
def _blur_across_rows(
    start: int, stop: int, source: FloatArray, taps: FloatArray, axis: int, output: FloatArray
) -> None:
    radius = len(taps) // 2
    last = source.shape[axis] - 1
    for k in range(start, stop):
        for j in range(source.shape[1]):
            row = output[k, j]
            row[:] = 0
            for tap in range(len(taps)):
                neighbour_index = min(max((k if axis == 0 else j) + tap - radius, 0), last)
                neighbour_row = source[neighbour_index, j] if axis == 0 else source[k, neighbour_index]
                weight = taps[tap]
                for i in range(len(row)):
                    row[i] += weight * neighbour_row[i]


@kernel
def _blur_along_rows(start: int, stop: int, source: FloatArray, taps: FloatArray, output: FloatArray) -> None:
    radius = len(taps) // 2
    length = source.shape[2]
    padded = np.empty(length + 2 * radius, np.float32)
    for k in range(start, stop):
        for j in range(source.shape[1]):
            line, row, middle = source[k, j], output[k, j], padded[radius:]
            for i in range(radius):
                padded[i], middle[length + i] = line[0], line[length - 1]
            for i in range(length):
                middle[i], row[i] = line[i], 0
            for tap in range(len(taps)):
                weight, shifted = taps[tap], padded[tap:]
                for i in range(length):
                    row[i] += weight * shifted[i]


@kernel
def _sum_within_planes(
    start: int, stop: int, source: FloatArray, radius_y: int, radius_x: int, output: FloatArray
) -> None:
    rows, length = source.shape[1:]
    # Running sums are float64, or they would drift from zero after a bright object.
    columns = np.empty(length)
    cumulative = np.zeros(length + 2 * radius_x + 1)
    upper_sums, prefix_sums = cumulative[2 * radius_x + 1 :], cumulative[radius_x + 1 :]
    for k in range(start, stop):
        columns[:] = 0
        for j in range(-radius_y, rows):
            if j + radius_y < rows:
                _add_row(columns, source[k, j + radius_y], 1.0)
            if j - radius_y > 0:
                _add_row(columns, source[k, j - radius_y - 1], -1.0)
            if j < 0:
                continue
            total = 0.0
            for i in range(length):
                total += columns[i]
                prefix_sums[i] = total
            prefix_sums[length:] = total
            row = output[k, j]
            for i in range(length):
                row[i] = upper_sums[i] - cumulative[i]


@kernel
def _sum_across_planes(start: int, stop: int, source: FloatArray, radius: int, output: FloatArray) -> None:
    planes = source.shape[0]
    running = np.zeros((stop - start, source.shape[2]))
    for k in range(-radius, planes):
        for j in range(start, stop):
            total = running[j - start]
            if k + radius < planes:
                _add_row(total, source[k + radius, j], 1.0)
            if k - radius > 0:
                _add_row(total, source[k - radius - 1, j], -1.0)
            if k >= 0:
                row = output[k, j]
                for i in range(len(row)):
                    row[i] = total[i]


@kernel
def _add_row(total: FloatArray, row: FloatArray, sign: float) -> None:
    for i in range(len(total)):
        total[i] += sign * row[i]
