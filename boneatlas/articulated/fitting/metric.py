"""The interface between the pose optimizer and an image similarity metric.

Implement `BoneMetric` to change how `adapt` and `propagate` compare posed bones with an image. It holds its
own samples and image, and gives derivatives per bone with respect to the seven parameters of the pose.

To change how `segment` and `register` compare an atlas with the target, implement
`registration.metrics.base.FeatureMetric` instead. To change how initial poses are found, implement
`registration.search.driver.TranslationScorer`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from boneatlas.core.arrays import Affines, FloatArray


@dataclass(frozen=True, eq=False)
class MetricEvaluation:
    """The value and the derivatives of a metric for `n` posed bones.

    The derivatives are with respect to a twist that moves a pose to `pose @ exp_twist(twist)`.

    Attributes:
        energy: The external energy of each bone (Eq. 3), with shape `(n,)`. Lower is better, and a bone
            outside the image has energy 0.
        gradient: The gradient of `energy`, with shape `(n, 7)`.
        hessian: The Gauss-Newton approximation of the Hessian of `energy`, with shape `(n, 7, 7)`.
        similarity: The similarity in the metric's own unit, with shape `(n,)`. Higher is better.
        coverage: How much of each bone lies in the field of view, with shape `(n,)`. It is 0 for a bone
            outside the image and 1 for a whole bone of typical size.
    """

    energy: FloatArray
    gradient: FloatArray
    hessian: FloatArray
    similarity: FloatArray
    coverage: FloatArray


class BoneMetric(Protocol):
    """The external energy of the bones of an atlas in one image, at one resolution."""

    def evaluate(self, bone_indices: Sequence[int], poses: Affines) -> MetricEvaluation:
        """Evaluate bone `bone_indices[i]` at `poses[i]`, for every `i`. An index may occur repeatedly."""
        ...
