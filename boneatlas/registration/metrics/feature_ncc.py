"""The default metric: the normalized cross-correlation (NCC) of the features."""

import numpy as np

from boneatlas.core.arrays import FloatArray
from boneatlas.core.interpolation import interpolate_vector, is_inside
from boneatlas.core.parallel import kernel
from boneatlas.registration.features import CHANNEL_COUNT
from boneatlas.registration.metrics.feature_ssd import compute_ssd_terms


class FeatureNccMetric:
    """Scores poses by NCC, and optimizes them by a robust sum of squared differences (SSD).

    The features are already locally normalized, so lowering their SSD raises their correlation.
    """

    def compute_similarity(
        self, target: FloatArray, indices: FloatArray, sample_features: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        return _compute_correlations(target, indices, sample_features)

    def compute_gauss_newton_terms(
        self, target: FloatArray, indices: FloatArray, sample_features: FloatArray
    ) -> FloatArray:
        return compute_ssd_terms(target, indices, sample_features)


@kernel
def _compute_correlations(
    target: FloatArray, indices: FloatArray, sample_features: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return each pose's NCC over all channels, with each channel centred, and its count of samples."""
    correlations, inside_counts = np.empty(len(indices)), np.empty(len(indices))
    for pose in range(len(indices)):
        z, y, x = indices[pose, 0], indices[pose, 1], indices[pose, 2]
        inside_count = product_sum = atlas_square_sum = target_square_sum = 0.0
        atlas_sums, target_sums = np.zeros(CHANNEL_COUNT), np.zeros(CHANNEL_COUNT)
        for n in range(len(sample_features)):
            if is_inside(target.shape, z[n], y[n], x[n]):
                inside_count += 1
                for channel, target_value in enumerate(interpolate_vector(target, z[n], y[n], x[n])):
                    atlas_value = sample_features[n, channel]
                    product_sum += atlas_value * target_value
                    atlas_square_sum += atlas_value * atlas_value
                    target_square_sum += target_value * target_value
                    atlas_sums[channel] += atlas_value
                    target_sums[channel] += target_value
        for channel in range(CHANNEL_COUNT):
            product_sum -= atlas_sums[channel] * target_sums[channel] / max(inside_count, 1)
            atlas_square_sum -= atlas_sums[channel] ** 2 / max(inside_count, 1)
            target_square_sum -= target_sums[channel] ** 2 / max(inside_count, 1)
        correlations[pose] = product_sum / np.sqrt(max(atlas_square_sum * target_square_sum, 1e-6))
        inside_counts[pose] = inside_count
    return correlations, inside_counts
