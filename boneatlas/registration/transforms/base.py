"""The interface of a spatial transform."""

from typing import Protocol

from boneatlas.core.arrays import Points


class Transform(Protocol):
    """A map between two world spaces. The name of a variable states its direction, as in `atlas_to_target`.

    Bone-guided registration moves samples of the atlas, so it fits transforms from the atlas to the target.
    Warping needs the opposite direction, which is ITK's: from the fixed image to the moving image.
    """

    def transform_points(self, points: Points) -> Points:
        """Return the positions in the output space of `points`, which have shape `(n, 3)`."""
