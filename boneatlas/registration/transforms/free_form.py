"""A free-form deformation (FFD) with trilinear interpolation between its control points."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from boneatlas.core.arrays import Affine, FloatArray, Points
from boneatlas.core.grid import Grid
from boneatlas.core.interpolation import interpolate_vectors
from boneatlas.registration.transforms.affine import AffineTransform


@dataclass(frozen=True, eq=False)
class FreeFormTransform:
    """Maps a point p to `affine(p) + displacement(p)`.

    Attributes:
        affine: The global part of the transform.
        control_grid: The control points, in the input space. The displacement is constant beyond them.
        displacements: The displacement in millimetres, as float32 with shape `(*control_grid.shape, 3)`.
    """

    affine: AffineTransform
    control_grid: Grid
    displacements: FloatArray

    @classmethod
    def from_matrix(cls, matrix: Affine) -> Self:
        """Return the transform that applies `matrix` and no displacement."""
        return cls(AffineTransform(matrix), Grid((1, 1, 1), np.eye(4)), np.zeros((1, 1, 1, 3), np.float32))

    def transform_points(self, points: Points) -> Points:
        return self.affine.transform_points(points) + self._interpolate_displacements(points)

    def resample_displacements(self, control_grid: Grid) -> "FreeFormTransform":
        """Return the transform on `control_grid` that equals this one at each new control point."""
        displacements = self._interpolate_displacements(control_grid.points().reshape(-1, 3))
        return FreeFormTransform(self.affine, control_grid, displacements.reshape(*control_grid.shape, 3))

    def _interpolate_displacements(self, points: Points) -> FloatArray:
        return interpolate_vectors(self.displacements, self.control_grid.to_index(points).astype(np.float32))
