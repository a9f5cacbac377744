"""A transform with one affine matrix for each part of a skeleton."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from boneatlas.core.arrays import Affines, FloatArray, IntArray, Points
from boneatlas.core.filters import apply_gaussian
from boneatlas.core.grid import Grid
from boneatlas.registration.transforms.affine import AffineTransform
from boneatlas.registration.transforms.free_form import FreeFormTransform

# An approximate query is faster. It may return a point that is this fraction farther than the nearest.
NEAREST_NEIGHBOUR_TOLERANCE = 0.2


@dataclass(frozen=True, eq=False)
class PiecewiseAffineTransform:
    """Maps each point by the matrix of the part that has the nearest bone. It is not continuous.

    Attributes:
        bone_tree: Points on bone, in the input space.
        part_indices: The part of each of those points.
        matrices: The matrix of each part.
    """

    bone_tree: KDTree
    part_indices: IntArray
    matrices: Affines

    def transform_points(self, points: Points) -> Points:
        nearest_indices = self.bone_tree.query(points, eps=NEAREST_NEIGHBOUR_TOLERANCE)[1]
        matrices = self.matrices[self.part_indices[nearest_indices]]
        return np.einsum("nij,nj->ni", matrices[:, :3, :3], points) + matrices[:, :3, 3]

    def convert_to_free_form(self, control_grid: Grid, sigma_cells: float) -> FreeFormTransform:
        """Return a continuous approximation, smoothed by a Gaussian of `sigma_cells` control grid cells."""
        mean_affine = AffineTransform(np.tensordot(compute_part_weights(self.part_indices), self.matrices, 1))
        control_points = control_grid.points().reshape(-1, 3)
        displacements = self.transform_points(control_points) - mean_affine.transform_points(control_points)
        components = [
            apply_gaussian(component.reshape(control_grid.shape), sigma_cells)
            for component in displacements.T
        ]
        return FreeFormTransform(mean_affine, control_grid, np.stack(components, axis=-1))


def compute_part_weights(part_indices: IntArray) -> FloatArray:
    """Return the fraction of the bone points that belongs to each part."""
    return np.bincount(part_indices) / len(part_indices)
