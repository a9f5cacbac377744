"""The normalized cross-correlation (NCC) of a template's intensities with the target's."""

from collections.abc import Iterator

import numpy as np

from boneatlas.core.arrays import FlatIndices, FloatArray, IntArray
from boneatlas.core.parallel import kernel
from boneatlas.core.volume import Volume
from boneatlas.registration.search.score_maps import SparseScoreMap


class NccScorer:
    """The `TranslationScorer` for intensities, with shape `(n,)`.

    Args:
        target: The image, which is taken to be 0 outside its field of view.
        anchor_voxels: The indices of the voxels at which the anchor is tried, with shape `(m, 3)`.
        suppression_radius_mm: The distance that the anchors of two results must exceed.
        candidates_per_peak: The number of top positions, per requested pose, that enter the suppression.
    """

    peaks_per_rotation: int | None = None

    def __init__(
        self, target: Volume, anchor_voxels: IntArray, suppression_radius_mm: float, candidates_per_peak: int
    ) -> None:
        self.grid, self._image, self._anchor_voxels = target.grid, target.array, anchor_voxels
        self._suppression_radius_mm, self._candidates_per_peak = suppression_radius_mm, candidates_per_peak

    def score_translations(self, offsets: IntArray, values: FloatArray) -> Iterator[SparseScoreMap]:
        centred_values = values - values.mean()
        unit_values = (centred_values / (np.linalg.norm(centred_values) + 1e-6)).astype(np.float32)
        margin = np.abs(offsets).max(axis=(0, 2))
        padded = np.ascontiguousarray(np.pad(self._image, np.column_stack([margin, margin])))
        strides = np.array(padded.strides) // padded.itemsize
        flat_anchors, flat_offsets = self._anchor_voxels @ strides, strides @ (offsets + margin[:, None])
        scores = np.empty((len(offsets), len(flat_anchors)), np.float32)
        _compute_ncc_scores(padded.ravel(), flat_anchors, flat_offsets, unit_values, scores)
        positions = self.grid.to_world(self._anchor_voxels)
        for row in scores:
            yield SparseScoreMap(row, positions, self._suppression_radius_mm, self._candidates_per_peak)


@kernel
def _compute_ncc_scores(
    flat_image: FloatArray, anchors: FlatIndices, offsets: IntArray, values: FloatArray, scores: FloatArray
) -> None:
    """Set `scores[r, a]` to the NCC of `values` with `flat_image[anchors[a] + offsets[r]]`."""
    count = len(values)
    for rotation_index in range(len(offsets)):
        rotated_offsets = offsets[rotation_index]
        for anchor_index in range(len(anchors)):
            total = squares = products = np.float32(0)
            anchor = anchors[anchor_index]
            for n in range(count):
                intensity = flat_image[np.uint64(anchor + rotated_offsets[n])]
                total += intensity
                squares += intensity * intensity
                products += intensity * values[n]
            norm = np.sqrt(squares - total * total / count + 1e-3 * count)
            scores[rotation_index, anchor_index] = products / norm
