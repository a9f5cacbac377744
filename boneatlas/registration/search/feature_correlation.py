"""The cross-correlation of an atlas's features with the target's, in 8-bit and 16-bit integers."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from boneatlas.core.arrays import Affine, FloatArray, IntArray
from boneatlas.core.parallel import kernel
from boneatlas.core.poses import create_translation
from boneatlas.registration.features import CHANNEL_GAINS, Features
from boneatlas.registration.search.score_maps import DenseScoreMap

# Each sample adds an int8 to an int16 sum, so more samples could overflow it.
MAX_SAMPLE_COUNT = 256
MAX_INT8 = 127
# The rotations of a batch reuse the products of the features. A larger batch would exceed the CPU's cache.
ROTATION_BATCH_SIZE = 10


@dataclass(frozen=True)
class PeakConfig:
    """The selection of candidate translations from the correlation map of each rotation.

    Attributes:
        peaks_per_rotation: The number of peaks that are kept.
        suppression_radius_voxels: The radius of the non-maximum suppression around each peak.
    """

    peaks_per_rotation: int = 4
    suppression_radius_voxels: int = 2


DEFAULT_PEAK_CONFIG = PeakConfig()


class FeatureCorrelationScorer:
    """The `TranslationScorer` for up to `MAX_SAMPLE_COUNT` feature vectors, with shape `(n, 3)`.

    It scores every translation at which the bounding box of the samples overlaps `target`.
    """

    def __init__(self, target: Features, config: PeakConfig = DEFAULT_PEAK_CONFIG) -> None:
        self.grid, self._features = target.grid, target.array
        self.peaks_per_rotation: int | None = config.peaks_per_rotation
        self._suppression_radius = config.suppression_radius_voxels

    def score_translations(self, offsets: IntArray, values: FloatArray) -> Iterator[DenseScoreMap]:
        template = values - values.mean(axis=0)
        template *= MAX_INT8 / max((np.abs(template) @ CHANNEL_GAINS).max(), 1e-6)
        # Each row is padded by the atlas's width, so the axis with the least relative padding is last.
        axis_order = np.argsort(self.grid.shape / (np.ptp(offsets, axis=2).max(axis=0) + 1), kind="stable")
        channels = self._features.transpose(3, *axis_order)
        index_to_world = self.grid.index_to_world[:, [*axis_order, 3]]
        for start in range(0, len(offsets), ROTATION_BATCH_SIZE):
            batch = offsets[start : start + ROTATION_BATCH_SIZE, axis_order]
            yield from _score_batch(channels, index_to_world, batch, template, self._suppression_radius)


def _score_batch(
    channels: FloatArray,
    index_to_world: Affine,
    offsets: IntArray,
    template: FloatArray,
    suppression_radius: int,
) -> Iterator[DenseScoreMap]:
    """Yield the correlation of `template` with `channels` for each rotation of `offsets`."""
    max_offsets = offsets.max(axis=2)
    shifts = max_offsets[..., None] - offsets
    depth, row_count, column_count = channels.shape[1:] + shifts.max(axis=(0, 2))
    padded_channels = np.zeros((*channels.shape[:3], column_count), np.float32)
    padded_channels[..., : channels.shape[3]] = channels
    # The padding of the last row extends into one additional row.
    correlations = np.zeros((len(offsets), depth, row_count + 1, column_count), np.int16)
    flat_shifts = (shifts[:, 0] * (row_count + 1) + shifts[:, 1]) * column_count + shifts[:, 2]
    _accumulate_correlations(padded_channels, flat_shifts, template, correlations)
    for scores, matrix in zip(correlations, index_to_world @ create_translation(-max_offsets), strict=True):
        yield DenseScoreMap(scores, matrix, suppression_radius)


@kernel
def _accumulate_correlations(
    channels: FloatArray, flat_shifts: IntArray, template: FloatArray, correlations: IntArray
) -> None:
    """Add each sample's product with the target to `correlations`, at that sample's shift.

    The rows of `channels` are as long as those of `correlations`, so one vectorised loop adds a whole plane.
    """
    products = np.empty((len(template), channels.shape[2] * channels.shape[3]), np.int8)
    for k in range(channels.shape[1]):
        first, second, third = channels[0, k].ravel(), channels[1, k].ravel(), channels[2, k].ravel()
        for sample in range(len(template)):
            a, b, c, product = template[sample, 0], template[sample, 1], template[sample, 2], products[sample]
            for i in range(len(product)):
                product[i] = np.int32(a * first[i] + b * second[i] + c * third[i])
        for rotation in range(len(correlations)):
            sums = correlations[rotation, k:].ravel()
            for sample in range(len(template)):
                shifted_sums, product = sums[flat_shifts[rotation, sample] :], products[sample]
                for i in range(len(product)):
                    shifted_sums[i] += product[i]
