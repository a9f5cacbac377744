"""The articulation: a tree of joints, and a Gaussian prior on their twists.

The prior's energy is the internal energy of Steger, Jung and Wesarg (Eq. 4). The parameters are relative
poses at the joints, so the energy does not depend on the global rigid transform.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.spatial import KDTree

from boneatlas.core.arrays import Affines, FloatArray, IntArray, Points
from boneatlas.core.poses import (
    SCALE,
    TWIST_SIZE,
    Twists,
    compute_adjoint,
    create_translation,
    exp_twist,
    get_scale,
    log_pose,
)

# The generic joint prior: the standard deviation of each twist component at any joint. It is also the unit
# of the covariance in an atlas file, so it is part of that format.
GENERIC_JOINT_SD = np.array([*[np.radians(5.0)] * 3, *[1.5] * 3, 0.035])
# The standard deviation of the mean log scale of all bones.
GLOBAL_LOG_SCALE_SD = 0.1
# The fraction of a bone's points, nearest to the other bone, that forms the region of contact.
CONTACT_FRACTION = 0.1


@dataclass(frozen=True, eq=False)
class Articulation:
    """The joints between bones. In the rest posture all bones have the same pose, and every twist is zero.

    Attributes:
        pairs: The two bone indices of each joint, with shape `(joint_count, 2)`.
        pivots: The position of each joint in the atlas's space, with shape `(joint_count, 3)`.
        covariance: The covariance of the flattened result of `compute_joint_twists`. The identity matrix
            is the generic joint prior alone.
    """

    pairs: IntArray
    pivots: Points
    covariance: FloatArray

    @classmethod
    def create_generic(cls, pairs: IntArray, pivots: Points) -> Self:
        """Return an articulation that has only the generic joint prior."""
        return cls(pairs, pivots, np.eye(len(pairs) * TWIST_SIZE))

    @cached_property
    def precision(self) -> FloatArray:
        """The inverse of `covariance`."""
        return np.linalg.inv(self.covariance)

    def compute_joint_twists(self, poses: Affines) -> Twists:
        """Return the log of each joint's relative pose about its pivot, in units of `GENERIC_JOINT_SD`.

        `poses` has one pose per bone. A transform that is common to all of them does not change the result.
        """
        pivots = create_translation(self.pivots)
        first, second = poses[self.pairs[:, 0]] @ pivots, poses[self.pairs[:, 1]] @ pivots
        return log_pose(np.linalg.solve(first, second)) / GENERIC_JOINT_SD

    def compute_energy(self, poses: Affines) -> tuple[float, FloatArray, FloatArray]:
        """Return the internal energy, with its gradient and Gauss-Newton Hessian.

        The energy is half the squared Mahalanobis distance of the joint twists and the mean log scale. The
        derivatives are with respect to the steps of all bones, flattened to `7 * bone_count` parameters.
        """
        twists, joint_indices = self.compute_joint_twists(poses), np.arange(len(self.pairs))
        half_twists = np.multiply.outer([-0.5, 0.5], twists * GENERIC_JOINT_SD)
        # The derivative of the logarithm, to first order in the twist.
        derivatives = compute_adjoint(exp_twist(half_twists) @ create_translation(-self.pivots))
        blocks = np.zeros((len(joint_indices), TWIST_SIZE, len(poses), TWIST_SIZE))
        blocks[joint_indices, :, self.pairs[:, 0]] = -derivatives[0] / GENERIC_JOINT_SD[:, None]
        blocks[joint_indices, :, self.pairs[:, 1]] = derivatives[1] / GENERIC_JOINT_SD[:, None]
        jacobian = blocks.reshape(twists.size, len(poses) * TWIST_SIZE)
        twist_energy, twist_gradient, twist_hessian = self.compute_twist_energy(twists)

        scale_residual = np.log(get_scale(poses)).mean() / GLOBAL_LOG_SCALE_SD
        scale_jacobian = np.zeros(len(poses) * TWIST_SIZE)
        scale_jacobian[SCALE::TWIST_SIZE] = 1 / (len(poses) * GLOBAL_LOG_SCALE_SD)
        return (
            twist_energy + float(scale_residual**2) / 2,
            jacobian.T @ twist_gradient + scale_residual * scale_jacobian,
            jacobian.T @ twist_hessian @ jacobian + np.outer(scale_jacobian, scale_jacobian),
        )

    def compute_twist_energy(self, twists: Twists) -> tuple[float, FloatArray, FloatArray]:
        """Return the energy of the joints' `twists`, with its derivatives by the flattened twists."""
        gradient = self.precision @ twists.ravel()
        return float(twists.ravel() @ gradient) / 2, gradient, self.precision

    def get_neighbours(self, bone: int) -> list[int]:
        """Return the indices of the bones that have a joint with the bone of index `bone`."""
        return [int(pair.sum() - bone) for pair in self.pairs if bone in pair]

    def get_activation_order(self, root: int) -> list[tuple[int, int, int]]:
        """Return the order in which dynamic adaptation activates the bones (Fig. 2 of the paper).

        The entries are those of `traverse_breadth_first`.
        """
        return traverse_breadth_first(self.pairs, root)


def traverse_breadth_first(pairs: IntArray, root: int) -> list[tuple[int, int, int]]:
    """Return the indices (bone, predecessor, joint) of every other bone that is connected to `root`.

    A bone's successors are in the order of their joints in `pairs`. Adaptation calls this function, and
    would otherwise not import `scipy.sparse.csgraph`, whose traversal does not report the edges either.
    """
    order, visited = [], [root]
    for predecessor in visited:
        for joint, pair in enumerate(pairs):
            bone = int(pair.sum() - predecessor)
            if predecessor in pair and bone not in visited:
                visited.append(bone)
                order.append((bone, predecessor, joint))
    return order


def find_contact(first: Points, second: Points) -> tuple[float, Points]:
    """Return the gap in mm between two bones, given as interior points, and the centre of their contact."""
    contacts = []
    for points, other_points in ((first, second), (second, first)):
        gaps, nearest_indices = KDTree(other_points).query(points)
        in_contact = np.argsort(gaps)[: max(int(CONTACT_FRACTION * len(points)), 1)]
        centre = (points + other_points[nearest_indices])[in_contact].mean(axis=0) / 2
        contacts.append((float(gaps[in_contact].mean()), centre))
    return min(contacts, key=lambda contact: contact[0])


def compute_minimum_spanning_tree(gaps: FloatArray) -> IntArray:
    """Return the bone pairs of the minimum spanning tree, in order of increasing gap.

    Only the upper triangle of the square matrix `gaps` is read. An infinite gap is no edge, so the result
    may be a forest. Of equal gaps, the first in row-major order is preferred.
    """
    from scipy.sparse.csgraph import minimum_spanning_tree  # Adaptation does not need this import.

    edges = np.argwhere(np.triu(np.isfinite(gaps), 1))
    edges = edges[np.argsort(gaps[tuple(edges.T)], kind="stable")]
    # SciPy reads a weight of 0 as no edge and does not specify how it breaks ties, so the weights are ranks.
    ranks = np.zeros(gaps.shape)
    ranks[tuple(edges.T)] = np.arange(1, len(edges) + 1)
    return edges[np.sort(minimum_spanning_tree(ranks).data).astype(int) - 1]
