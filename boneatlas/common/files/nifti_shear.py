"""Lossless storage of a sheared grid, such as that of a gantry-tilted CT, in a NIfTI file.

ITK, and therefore Slicer, ignores the shear of a NIfTI file. The file therefore gets orthogonal axes, and
each row of voxels is shifted by a whole number of voxels, to within half a voxel of its true position. A
header extension records the sheared grid, so that the engine and the Slicer modules can undo the shifts.

Arrays are indexed `[k, j, i]`. Matrices are NIfTI's: they map `(i, j, k)` to RAS millimetres.
"""

import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from io import BufferedIOBase
from typing import Self

import numpy as np

NIFTI_1_HEADER_BYTES = 348
COMMENT_EXTENSION_CODE = 6
EXTENSION_PREFIX = b"boneatlas sheared grid 1: "
MAX_EXTENSION_BYTES = 4096
# The sform is stored as float32.
SFORM_TOLERANCE_MM = 1e-3


@dataclass(frozen=True)
class ShearedLayout:
    """The correspondence between the voxels of a sheared grid and those of the orthogonal grid in a file.

    Attributes:
        shape: The array shape of the sheared grid.
        affine: The 4 x 4 matrix of the sheared grid.
        shear: The shift of `i` for each step of `j`, of `i` for each step of `k`, and of `j` for each step
            of `k`, in voxels. It is stored, so that a reader rounds the shifts exactly as the writer did.
    """

    shape: list[int]
    affine: list[list[float]]
    shear: list[float]

    @classmethod
    def from_grid(cls, shape: tuple[int, ...], affine: np.ndarray) -> Self | None:
        """Return the layout of a grid, or None if its shear moves no voxel by as much as half a voxel."""
        triangle = np.linalg.qr(affine[:3, :3], mode="r")
        shear = (triangle / np.diag(triangle)[:, np.newaxis])[np.triu_indices(3, 1)]
        layout = cls(list(shape), affine.tolist(), shear.tolist())
        return None if layout.stored_shape == shape else layout

    @classmethod
    def read_extension(cls, file: BufferedIOBase, shape: tuple[int, ...], sform: np.ndarray) -> Self | None:
        """Return the layout in a decompressed NIfTI-1 file whose header has `shape` and `sform`, if any.

        Other programs copy extensions to images that they crop or move. Such a stale layout is ignored.
        """
        file.seek(NIFTI_1_HEADER_BYTES)
        data = file.read(MAX_EXTENSION_BYTES)
        # Four flag bytes, the extension's size and its code precede the content.
        content = data[12:].partition(b"\0")[0]
        if not content.startswith(EXTENSION_PREFIX):
            return None
        try:
            layout = cls(**json.loads(content.removeprefix(EXTENSION_PREFIX)))
            is_current = layout.stored_shape == shape and np.allclose(
                layout.stored_affine, sform, rtol=0, atol=SFORM_TOLERANCE_MM
            )
        except (TypeError, ValueError):
            return None
        return layout if is_current else None

    def encode_extension(self) -> bytes:
        """Return the content of the header extension, which ends with a null byte."""
        return EXTENSION_PREFIX + json.dumps(asdict(self)).encode() + b"\0"

    @property
    def stored_shape(self) -> tuple[int, ...]:
        """The array shape in the file."""
        j_shifts, i_shifts = self._compute_shifts()
        return self.shape[0], self.shape[1] + int(np.ptp(j_shifts)), self.shape[2] + int(np.ptp(i_shifts))

    @property
    def stored_affine(self) -> np.ndarray:
        """The 4 x 4 matrix in the file, whose axes are orthogonal."""
        j_shifts, i_shifts = self._compute_shifts()
        to_stored_index = np.eye(4)
        to_stored_index[np.triu_indices(3, 1)] = self.shear
        to_stored_index[:2, 3] = -i_shifts.min(), -j_shifts.min()
        return np.asarray(np.array(self.affine) @ np.linalg.inv(to_stored_index))

    def shift_rows(self, array: np.ndarray, fill: float) -> np.ndarray:
        """Return the voxels to store for `array`, with `fill` outside the sheared grid."""
        stored_array = np.full(self.stored_shape, fill, array.dtype)
        for region, stored_region in self._iterate_regions():
            stored_array[stored_region] = array[region]
        return stored_array

    def restore_rows(self, stored_array: np.ndarray) -> np.ndarray:
        """Return the voxels of the sheared grid. This is the inverse of `shift_rows`."""
        array = np.empty(self.shape, stored_array.dtype)
        for region, stored_region in self._iterate_regions():
            array[region] = stored_array[stored_region]
        return array

    def _compute_shifts(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the shift of each plane along `j`, and that of each row along `i`."""
        i_per_j, i_per_k, j_per_k = self.shear
        k, j = np.arange(self.shape[0]), np.arange(self.shape[1])
        i_shifts = i_per_k * k[:, np.newaxis] + i_per_j * j
        return np.rint(j_per_k * k).astype(int), np.rint(i_shifts).astype(int)

    def _iterate_regions(self) -> Iterator[tuple[tuple[int | slice, ...], tuple[int | slice, ...]]]:
        """Yield the indices of each block of rows with one shift, in the sheared and in the stored array."""
        j_shifts, i_shifts = (shifts - shifts.min() for shifts in self._compute_shifts())
        for k, (j_shift, row_shifts) in enumerate(zip(j_shifts, i_shifts, strict=True)):
            for i_shift in np.unique(row_shifts):
                start, last = np.flatnonzero(row_shifts == i_shift)[[0, -1]]
                stored_rows = slice(start + j_shift, last + 1 + j_shift)
                yield (k, slice(start, last + 1)), (k, stored_rows, slice(i_shift, i_shift + self.shape[2]))
