"""The geometry of a volume: the position of each voxel in the patient.

Indices, shapes and spacings are in the array's own axis order. World points are LPS millimetres.
"""

from dataclasses import dataclass
from itertools import permutations, product
from typing import Self

import numpy as np

from boneatlas.core.affine import create_affine_matrix, transform_points
from boneatlas.core.arrays import Affine

type Box = tuple[slice, ...]

# Headers round coordinates differently; grids this close, in voxels, are the same grid.
SAME_GRID_TOLERANCE = 0.02


@dataclass(frozen=True, eq=False)
class Grid:
    """The position of each voxel's centre. The axes may be oblique, mirrored or sheared.

    Attributes:
        shape: The number of voxels along each of the three array axes.
        index_to_world: The 4 x 4 matrix from array indices to LPS millimetres.
    """

    shape: tuple[int, ...]
    index_to_world: np.ndarray

    def __post_init__(self) -> None:
        object.__setattr__(self, "shape", tuple(int(length) for length in self.shape))
        object.__setattr__(self, "index_to_world", np.array(self.index_to_world, dtype=np.float64))
        if len(self.shape) != 3 or self.index_to_world.shape != (4, 4):
            raise ValueError(f"A grid needs three lengths and a 4 x 4 matrix; got shape {self.shape}.")
        if not np.isfinite(self.index_to_world).all() or self.voxel_volume_mm3 == 0:
            raise ValueError("A grid's index_to_world must be finite and invertible.")

    @classmethod
    def axial(
        cls,
        shape: tuple[int, ...],
        spacing: tuple[float, ...] | np.ndarray,
        origin: tuple[float, ...] | np.ndarray = (0.0, 0.0, 0.0),
    ) -> Self:
        """Create a grid whose array axes run superior, posterior and left, as in an axial DICOM series.

        Args:
            shape: The number of voxels along each array axis.
            spacing: The voxel size along each array axis, in millimetres.
            origin: The LPS position of the first voxel's centre.
        """
        return cls(shape, create_affine_matrix(np.diag(spacing)[::-1], np.asarray(origin)))

    @property
    def world_to_index(self) -> np.ndarray:
        """The 4 x 4 matrix from LPS millimetres to continuous array indices."""
        return np.linalg.inv(self.index_to_world)

    @property
    def spacing(self) -> np.ndarray:
        """The voxel size along each array axis, in millimetres."""
        return np.linalg.norm(self.index_to_world[:3, :3], axis=0)

    @property
    def voxel_count(self) -> int:
        """The number of voxels."""
        return self.shape[0] * self.shape[1] * self.shape[2]

    @property
    def voxel_volume_mm3(self) -> float:
        """The volume of one voxel."""
        return abs(float(np.linalg.det(self.index_to_world[:3, :3])))

    @property
    def centre(self) -> np.ndarray:
        """The LPS position of the middle of the grid."""
        return self.to_world((np.array(self.shape) - 1) / 2)

    @property
    def corners(self) -> np.ndarray:
        """The LPS positions of the eight corner voxels, with shape `(8, 3)`."""
        return self.to_world(np.array(list(product(*((0, length - 1) for length in self.shape)))))

    def to_world(self, indices: np.ndarray) -> np.ndarray:
        """Return the LPS positions of the continuous array `indices`, which have shape `(..., 3)`."""
        return transform_points(self.index_to_world, indices)

    def to_index(self, points: np.ndarray) -> np.ndarray:
        """Return the continuous array indices of the LPS positions `points`, which have shape `(..., 3)`."""
        return transform_points(self.world_to_index, points)

    def contains(self, points: np.ndarray) -> np.ndarray:
        """Return whether each LPS position in `points` lies in one of the voxels."""
        indices = self.to_index(points)
        return np.asarray(((indices >= -0.5) & (indices < np.array(self.shape) - 0.5)).all(axis=-1))

    def points(self) -> np.ndarray:
        """Return the LPS position of every voxel, with shape `(*shape, 3)`."""
        return self.to_world(np.moveaxis(np.indices(self.shape), 0, -1))

    def matches(self, other: "Grid") -> bool:
        """Return whether `other` has the same shape and, within rounding, the same voxel positions."""
        if self.shape != other.shape:
            return False
        shift = self.to_index(other.corners) - self.to_index(self.corners)
        return bool(np.abs(shift).max() <= SAME_GRID_TOLERANCE)

    def cropped(self, box: Box) -> "Grid":
        """Return the grid of the voxels in `box`, which has one slice for each array axis."""
        starts, stops, _ = np.array([part.indices(n) for part, n in zip(box, self.shape, strict=True)]).T
        return Grid(tuple(stops - starts), self.index_to_world @ create_affine_matrix(np.eye(3), starts))

    def moved(self, world_transform: Affine) -> "Grid":
        """Return this grid after the 4 x 4 transform `world_transform`, in LPS millimetres."""
        return Grid(self.shape, world_transform @ self.index_to_world)

    def with_spacing(self, spacing_mm: float | np.ndarray) -> "Grid":
        """Return a grid of `spacing_mm` with the same axes, centre and, to half a voxel, extent."""
        step = spacing_mm / self.spacing
        shape = np.maximum(np.floor(np.array(self.shape) / step + 0.501), 1).astype(int)
        start = (np.array(self.shape) - 1 - (shape - 1) * step) / 2
        return Grid(tuple(shape), self.index_to_world @ create_affine_matrix(np.diag(step), start))

    @property
    def volume_mm3(self) -> float:
        """The volume of the field of view."""
        return self.voxel_count * self.voxel_volume_mm3

    def upright(self) -> "Grid":
        """Return the same voxels, with the axes reordered and flipped to lie nearest to those of `axial`."""
        cosines = (self.index_to_world[:3, :3] / self.spacing)[::-1]
        order = max(permutations(range(3)), key=lambda axes: np.abs(cosines[range(3), axes]).sum())
        linear, start = np.zeros((3, 3)), np.zeros(3)
        for new, old in enumerate(order):
            flipped = cosines[new, old] < 0
            linear[old, new] = -1 if flipped else 1
            start[old] = self.shape[old] - 1 if flipped else 0
        shape = tuple(self.shape[old] for old in order)
        return Grid(shape, self.index_to_world @ create_affine_matrix(linear, start))
