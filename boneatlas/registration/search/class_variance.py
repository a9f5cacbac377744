"""A contrast-independent score, which compares an atlas's tissue classes with an MR of any sequence.

The score of a pose is the between-class variance of the MR's local contrast. This is the numerator of the
correlation ratio.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from boneatlas.core.arrays import IntArray, Voxels
from boneatlas.core.grid import Grid
from boneatlas.core.local_contrast import compute_local_statistics
from boneatlas.core.parallel import kernel
from boneatlas.core.resampling import resample_antialiased
from boneatlas.core.volume import Volume
from boneatlas.registration.search.score_maps import DenseScoreMap

# Air and dense bone give no signal in any sequence, and the other three classes may have any intensity.
FAT, SOFT_TISSUE, MARROW, NO_SIGNAL = range(4)


@dataclass(frozen=True)
class ClassVarianceConfig:
    """The parameters of `ClassVarianceScorer`.

    Attributes:
        spacing_mm: The voxel size of the grid of translations.
        max_sample_count: The largest number of samples in a template. It sets the quantization of the MR.
        contrast_sigma_mm: The standard deviation of the window of the local contrast normalization.
        suppression_radius_voxels: The radius of the non-maximum suppression.
    """

    spacing_mm: float = 4.0
    max_sample_count: int = 600
    contrast_sigma_mm: float = 8.0
    suppression_radius_voxels: int = 2


class ClassVarianceScorer:
    """The `TranslationScorer` for the classes `FAT`, `SOFT_TISSUE`, `MARROW` and `NO_SIGNAL`.

    It tries the anchor at every voxel of a coarse copy of `mr`. Along each axis, the offset of a sample
    from the anchor is clipped to just over `template_radius_mm`.
    """

    peaks_per_rotation: int | None = None

    def __init__(self, mr: Volume, template_radius_mm: float, config: ClassVarianceConfig) -> None:
        self._config = config
        coarse = resample_antialiased(mr, mr.grid.with_spacing(config.spacing_mm), fill=None)
        # The kernel also sums the padding of the last axis. That costs least if this axis is the longest.
        axis_order = np.argsort(coarse.grid.shape, kind="stable")
        contrast = _normalize_local_contrast(coarse, config.contrast_sigma_mm).transpose(axis_order)
        self.grid = Grid(contrast.shape, coarse.grid.index_to_world[:, [*axis_order, 3]])
        self._margin = int(template_radius_mm / config.spacing_mm) + 1
        # With this scale, the sum over all samples fits in 16 bits.
        quantized = np.rint(contrast * (np.iinfo(np.int16).max // config.max_sample_count))
        self._padded = np.pad(np.ascontiguousarray(quantized, np.int16), self._margin)

    def score_translations(self, offsets: IntArray, values: IntArray) -> Iterator[DenseScoreMap]:
        for rotated_offsets in np.clip(offsets + self._margin, 0, 2 * self._margin):
            scores = np.empty(self.grid.shape, np.float32)
            _compute_between_class_variance(self._padded, rotated_offsets.T.copy(), values, scores)
            yield DenseScoreMap(scores, self.grid.index_to_world, self._config.suppression_radius_voxels)


def _normalize_local_contrast(mr: Volume, sigma_mm: float) -> Voxels:
    """Return the local contrast from -1 to 1, so that faint bone counts as much as bright fat."""
    _, detail, variance = compute_local_statistics(mr.array, sigma_mm / mr.grid.spacing)
    return np.tanh(detail / np.sqrt(2 * variance + 0.05 * variance.mean() + np.finfo(np.float32).tiny))


@kernel
def _compute_between_class_variance(
    padded: Voxels, offsets: IntArray, classes: IntArray, scores: Voxels
) -> None:
    """Set `scores` to the between-class sum of squares of `padded` at `offsets`, for each translation.

    The class without signal raises the score if it is darker than the mean, and otherwise lowers it.
    """
    depth, row_count, column_count = scores.shape
    width, flat = padded.shape[2], padded.ravel()
    length = (row_count - 1) * width + column_count
    sums, counts = np.empty((NO_SIGNAL + 1, length), np.int16), np.zeros(NO_SIGNAL + 1, np.float32)
    for search_class in classes:
        counts[search_class] += 1
    weights, inverse_count = np.float32(1) / (counts + np.float32(3)), np.float32(1 / len(classes))
    for k in range(depth):
        sums[:] = 0
        for n in range(len(classes)):
            start = ((k + offsets[n, 0]) * padded.shape[1] + offsets[n, 1]) * width + offsets[n, 2]
            total, plane = sums[classes[n]], flat[start:]
            for i in range(length):
                total[i] += plane[i]
        for j in range(row_count):
            row, fat_sums, soft_sums = scores[k, j], sums[FAT, j * width :], sums[SOFT_TISSUE, j * width :]
            marrow_sums, dark_sums = sums[MARROW, j * width :], sums[NO_SIGNAL, j * width :]
            for i in range(column_count):
                fat, soft = np.float32(fat_sums[i]), np.float32(soft_sums[i])
                marrow, dark = np.float32(marrow_sums[i]), np.float32(dark_sums[i])
                mean = (fat + soft + marrow + dark) * inverse_count
                fat, soft = fat - counts[FAT] * mean, soft - counts[SOFT_TISSUE] * mean
                marrow, dark = marrow - counts[MARROW] * mean, dark - counts[NO_SIGNAL] * mean
                row[i] = (
                    fat * fat * weights[FAT]
                    + soft * soft * weights[SOFT_TISSUE]
                    + marrow * marrow * weights[MARROW]
                    - dark * abs(dark) * weights[NO_SIGNAL]
                )
