"""The test of whether an MR shows the bones of the CT, or similar bones of another person.

One rigid pose aligns every region of the patient's own bone. Another person's bone fits on average, but
each of its regions would fit better after a small translation of its own.
"""

from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy.cluster.vq import kmeans, vq

from boneatlas.articulated.propagation.mutual_information import MutualInformationMetric
from boneatlas.articulated.propagation.sampling import HU_BIN_EDGES
from boneatlas.core.arrays import Affines
from boneatlas.core.poses import create_translation

# The unit vectors to the faces and the corners of a cube.
_DIRECTIONS = np.vstack([np.eye(3), -np.eye(3), np.array(list(product((-1, 1), repeat=3))) / np.sqrt(3)])
# The tissue classes from this one on are denser than 140 HU, or inside a label.
_FIRST_BONE_CLASS = HU_BIN_EDGES.index(140) + 1
_KMEANS_TOLERANCE_MM = 0.05


@dataclass(frozen=True)
class ShapeMismatchConfig:
    """The parameters of `compute_shape_mismatch`, and the limit of its result.

    Attributes:
        translation_mm: The length of the translations that are tried for each region.
        region_sample_count: The mean number of samples in a region. A bone with fewer in view is ignored.
        max_mismatch: The mismatch above which the MR is refused, if every part is a known bone. Another label
            may join bones that do not move rigidly even in one patient, so it gives a warning instead.
    """

    translation_mm: float = 2.0
    region_sample_count: int = 600
    max_mismatch: float = 1.2


def compute_shape_mismatch(
    metric: MutualInformationMetric, poses: Affines, config: ShapeMismatchConfig
) -> float:
    """Return what the regions gain by their best translations, relative to what they lose by a random one.

    The result is 0 if `poses` is optimal for every region. It is a ratio, so it depends little on the
    contrast of the MR. It is the mean of that ratio for all samples and for the samples in bone.
    """
    translations = create_translation(config.translation_mm * np.vstack([np.zeros(3), _DIRECTIONS]))
    gain, loss = np.zeros(2), np.zeros(2)
    for index, (samples, pose) in enumerate(zip(metric.samples, poses, strict=True)):
        pmi = metric.compute_sample_pmi(index, translations @ pose)
        is_in_fov = ~np.isnan(pmi).any(axis=0)
        points, changes = samples.points[is_in_fov], (pmi - pmi[0])[:, is_in_fov]
        if region_count := len(points) // config.region_sample_count:
            seeds = np.random.default_rng(0).choice(points, region_count, replace=False)
            regions = vq(points, kmeans(points, seeds, thresh=_KMEANS_TOLERANCE_MM)[0])[0]
            for column, weights in enumerate((1, samples.tissue_classes[is_in_fov] >= _FIRST_BONE_CLASS)):
                totals = np.array([np.bincount(regions, weights * change) for change in changes])
                gain[column] += totals.max(axis=0).sum()
                loss[column] -= totals[1:].mean(axis=0).sum()
    return float(np.mean(gain / np.maximum(loss, 1e-9)))
