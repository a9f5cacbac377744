"""The interface between the affine and free-form optimizers and an image similarity metric.

Implement `FeatureMetric` to change how `segment` and `register` compare an atlas with the target. It gives
derivatives per sample, from which each optimizer assembles those of its own parameters. Add one line for the
class to `METRICS` in `boneatlas.common.options.registration`, which makes it a value of the `metric` option.

To change how `adapt` and `propagate` fit posed bones, implement `articulated.fitting.metric.BoneMetric`
instead. To change how initial poses are found, implement `registration.search.driver.TranslationScorer`.
"""

from typing import Protocol

import numpy as np

from boneatlas.core.arrays import FloatArray

# The Gauss-Newton terms of a sample are the upper triangle of its 3 x 3 Hessian, followed by its gradient.
# Indexing the terms with HESSIAN_TERMS gives the full symmetric matrix.
TERM_COUNT = 9
HESSIAN_TERMS = np.array([[0, 1, 2], [1, 3, 4], [2, 4, 5]])
GRADIENT_TERMS = slice(6, 9)


class FeatureMetric(Protocol):
    """Compares the features of an atlas's samples with the target's, for several poses at once.

    Both methods take the same float32 arrays, and several threads may call them at once:

    - `target` holds the target's features, with shape `(depth, rows, columns, 3)`.
    - `indices` holds the continuous index into `target` of each sample in each pose, with shape
      `(poses, 3, samples)`. A sample is inside if each index is at least -0.5 and below the length minus 0.5.
    - `sample_features` holds the atlas's features, with shape `(samples, 3)`.
    """

    def compute_similarity(
        self, target: FloatArray, indices: FloatArray, sample_features: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return, for each pose, the similarity of the samples inside the target, and their number.

        The similarity is 1 for identical features and near 0 for unrelated ones.
        """

    def compute_gauss_newton_terms(
        self, target: FloatArray, indices: FloatArray, sample_features: FloatArray
    ) -> FloatArray:
        """Return the derivatives of each sample's cost with respect to its index.

        The result is float32, has shape `(poses, TERM_COUNT, samples)`, and is 0 outside the target. The
        optimizers' regularization weights assume a cost on the scale of half the squared feature difference.
        """
