"""Backward warping of an array through source indices that are given on a coarse control grid."""

import numpy as np

from boneatlas.core.arrays import Affine, FloatArray, Indices, IntArray, Voxels
from boneatlas.core.interpolation import find_neighbours, interpolate_nearest, interpolate_row, is_inside
from boneatlas.core.parallel import kernel, run_in_slabs

# The content of a block of source voxels or of a cell. EMPTY and FULL are also the output's values there.
EMPTY, FULL, MIXED = 0, 1, 2
BLOCK_VOXELS = 4


def warp_array(
    source: Voxels,
    source_indices: Indices,
    index_to_control: Affine,
    shape: tuple[int, ...],
    use_nearest: bool,
    fill: float | None,
) -> Voxels:
    """Return `source` resampled into an array of `shape`.

    Args:
        source: The voxels of the moving image.
        source_indices: The index into `source` of each control point, with shape `(*control_shape, 3)`.
        index_to_control: The matrix from output indices to control grid indices. It only scales and shifts.
        shape: The shape of the result.
        use_nearest: Whether to take the nearest neighbour. Otherwise the result is trilinear and float32.
        fill: The value outside `source`. None extends its edge.
    """
    source = np.ascontiguousarray(source, dtype=None if use_nearest else np.float32)
    output = np.full(shape, fill, source.dtype) if fill else np.zeros(shape, source.dtype)
    arguments = source, source_indices, index_to_control, fill is None, output
    if use_nearest:
        cells = (
            _find_uniform_cells(source, source_indices) if fill == 0 else np.full((1, 1, 1), MIXED, np.uint8)
        )
        run_in_slabs(_warp_nearest, len(output), output.size, cells, *arguments)
    else:
        run_in_slabs(_warp_linear, len(output), output.size, *arguments)
    return output


def _find_uniform_cells(source: Voxels, source_indices: Indices) -> IntArray:
    """Classify each cell of the control grid as EMPTY, FULL or MIXED.

    Most cells of a label map are empty and most cells of a mask are full. Those need no interpolation.
    """
    blocks = np.empty(-(np.array(source.shape) // -BLOCK_VOXELS), np.uint8)
    run_in_slabs(_classify_blocks, len(blocks), source.size, source, source.dtype == bool, blocks)
    cells = np.empty(np.maximum(np.array(source_indices.shape[:3]) - 1, 1), np.uint8)
    run_in_slabs(
        _classify_cells, len(cells), source_indices.size, source_indices, blocks, source.shape, cells
    )
    return cells


@kernel
def _classify_blocks(start: int, stop: int, source: Voxels, is_mask: bool, blocks: IntArray) -> None:
    nonzero_counts = np.empty(blocks.shape[2] * BLOCK_VOXELS, np.uint8)
    for k in range(start, stop):
        for j in range(blocks.shape[1]):
            nonzero_counts[:] = 0
            for z in range(k * BLOCK_VOXELS, min((k + 1) * BLOCK_VOXELS, source.shape[0])):
                for y in range(j * BLOCK_VOXELS, min((j + 1) * BLOCK_VOXELS, source.shape[1])):
                    row = source[z, y]
                    for i in range(len(row)):
                        nonzero_counts[i] += row[i] != 0
            for i in range(blocks.shape[2]):
                count = 0
                for x in range(BLOCK_VOXELS):
                    count += nonzero_counts[i * BLOCK_VOXELS + x]
                blocks[k, j, i] = FULL if is_mask and count == BLOCK_VOXELS**3 else MIXED if count else EMPTY


@kernel
def _classify_cells(
    start: int, stop: int, indices: Indices, blocks: IntArray, shape: tuple[int, ...], cells: IntArray
) -> None:
    first, last = np.empty(3, np.int64), np.empty(3, np.int64)
    for k in range(start, stop):
        for j in range(cells.shape[1]):
            for i in range(cells.shape[2]):
                # One bit for each class of block that the bounding box of the cell's corners intersects.
                content_bits = 0
                z, y, x = (
                    min(k + 1, len(indices) - 1),
                    min(j + 1, indices.shape[1] - 1),
                    min(i + 1, indices.shape[2] - 1),
                )
                for n in range(3):
                    a, b, c, d = (
                        indices[k, j, i, n],
                        indices[k, j, x, n],
                        indices[k, y, i, n],
                        indices[k, y, x, n],
                    )
                    e, f, g, h = (
                        indices[z, j, i, n],
                        indices[z, j, x, n],
                        indices[z, y, i, n],
                        indices[z, y, x, n],
                    )
                    low, high = min(a, b, c, d, e, f, g, h) + 0.49, max(a, b, c, d, e, f, g, h) + 0.51
                    if low < 0 or high >= shape[n]:
                        content_bits |= 1 << EMPTY
                    first[n] = int(max(low, 0)) // BLOCK_VOXELS
                    last[n] = (
                        min(int(high), shape[n] - 1) // BLOCK_VOXELS if high >= 0 and low < shape[n] else -1
                    )
                for u in range(first[0], last[0] + 1):
                    for v in range(first[1], last[1] + 1):
                        for w in range(first[2], last[2] + 1):
                            content_bits |= 1 << blocks[u, v, w]
                cells[k, j, i] = (
                    EMPTY if content_bits == 1 << EMPTY else FULL if content_bits == 1 << FULL else MIXED
                )


@kernel
def _warp_linear(
    start: int,
    stop: int,
    source: Voxels,
    indices: Indices,
    index_to_control: Affine,
    extend_edge: bool,
    output: Voxels,
) -> None:
    columns, fractions = _locate_columns(index_to_control, indices.shape[2], output.shape[2])
    line, positions = (
        np.empty((3, indices.shape[2] + 1), np.float32),
        np.empty((3, output.shape[2]), np.float32),
    )
    for k in range(start, stop):
        for j in range(output.shape[1]):
            _fill_control_line(indices, index_to_control, k, j, line)
            for axis in range(3):
                for i in range(len(columns)):
                    positions[axis, i] = _interpolate_line(line, axis, columns[i], fractions[i])
            interpolate_row(source, positions, extend_edge, output[k, j])


@kernel
def _warp_nearest(
    start: int,
    stop: int,
    cells: IntArray,
    source: Voxels,
    indices: Indices,
    index_to_control: Affine,
    extend_edge: bool,
    output: Voxels,
) -> None:
    columns, fractions = _locate_columns(index_to_control, indices.shape[2], output.shape[2])
    line, cell_columns = (
        np.empty((3, indices.shape[2] + 1), np.float32),
        np.minimum(columns, np.uint64(cells.shape[2] - 1)),
    )
    for k in range(start, stop):
        plane = cells[find_neighbours(index_to_control[0, 0] * k + index_to_control[0, 3], cells.shape[0])[0]]
        for j in range(output.shape[1]):
            contents, row = (
                plane[
                    find_neighbours(index_to_control[1, 1] * j + index_to_control[1, 3], cells.shape[1])[0]
                ],
                output[k, j],
            )
            max_content = 0
            for cell in range(len(contents)):
                max_content = max(max_content, contents[cell])
            if max_content == EMPTY:
                continue
            if max_content == MIXED:
                _fill_control_line(indices, index_to_control, k, j, line)
            for i in range(len(row)):
                content = contents[cell_columns[i]]
                if content != MIXED:
                    row[i] = content
                    continue
                column, fraction = columns[i], fractions[i]
                z, y, x = (
                    _interpolate_line(line, 0, column, fraction),
                    _interpolate_line(line, 1, column, fraction),
                    _interpolate_line(line, 2, column, fraction),
                )
                if extend_edge or is_inside(source.shape, z, y, x):
                    row[i] = interpolate_nearest(source, z, y, x)


@kernel
def _locate_columns(index_to_control: Affine, column_count: int, length: int) -> tuple[IntArray, FloatArray]:
    """Return, for each voxel of a row, the previous control point's column and the weight of the next."""
    columns, fractions = np.empty(length, np.uint64), np.empty(length, np.float32)
    for i in range(length):
        columns[i], _, fractions[i] = find_neighbours(
            index_to_control[2, 2] * i + index_to_control[2, 3], column_count
        )
    return columns, fractions


@kernel
def _fill_control_line(indices: Indices, index_to_control: Affine, k: int, j: int, line: FloatArray) -> None:
    """Write the source index of the output row (k, j) at each control column, and repeat the last one."""
    z0, z1, dz = find_neighbours(index_to_control[0, 0] * k + index_to_control[0, 3], indices.shape[0])
    y0, y1, dy = find_neighbours(index_to_control[1, 1] * j + index_to_control[1, 3], indices.shape[1])
    for axis in range(3):
        for column in range(indices.shape[2]):
            lower = (
                indices[z0, y0, column, axis]
                + (indices[z0, y1, column, axis] - indices[z0, y0, column, axis]) * dy
            )
            upper = (
                indices[z1, y0, column, axis]
                + (indices[z1, y1, column, axis] - indices[z1, y0, column, axis]) * dy
            )
            line[axis, column] = lower + (upper - lower) * dz
        line[axis, -1] = line[axis, -2]


@kernel
def _interpolate_line(line: FloatArray, axis: int, column: np.uint64, fraction: float) -> float:
    return line[axis, column] + (line[axis, column + np.uint64(1)] - line[axis, column]) * fraction
