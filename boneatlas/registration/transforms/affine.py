"""An affine matrix as a `Transform`."""

from dataclasses import dataclass

from boneatlas.core.affine import transform_points
from boneatlas.core.arrays import Affine, Points


@dataclass(frozen=True, eq=False)
class AffineTransform:
    """Maps world points by the homogeneous `matrix`."""

    matrix: Affine

    def transform_points(self, points: Points) -> Points:
        return transform_points(self.matrix, points)
