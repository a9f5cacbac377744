"""Measures of the overlap and the volumes of two masks (Arabi and Zaidi, Eq. 16)."""

from dataclasses import dataclass

import numpy as np

from boneatlas.core.arrays import Mask
from boneatlas.core.grid import Grid


@dataclass(frozen=True)
class OverlapMeasures:
    """The overlap of a result with its reference. A ratio is None if its denominator is 0.

    Attributes:
        dice: The Dice coefficient: twice the intersection, divided by the sum of the two volumes.
        jaccard: The Jaccard index: the intersection divided by the union.
        relative_volume_difference_percent: The result's volume minus the reference's, as a percentage of
            the reference's. This is the relative volume difference (RVD) of Arabi and Zaidi.
        sensitivity: The intersection divided by the reference's volume.
        precision: The intersection divided by the result's volume.
        volume_ml: The volume of the result.
        reference_volume_ml: The volume of the reference.
    """

    dice: float | None
    jaccard: float | None
    relative_volume_difference_percent: float | None
    sensitivity: float | None
    precision: float | None
    volume_ml: float
    reference_volume_ml: float


def measure_overlap(predicted: Mask, reference: Mask, grid: Grid) -> OverlapMeasures:
    """Measure the overlap of two masks that have the voxel size of `grid`."""
    predicted_count, reference_count, intersection_count = (
        int(np.count_nonzero(mask)) for mask in (predicted, reference, predicted & reference)
    )
    voxel_ml = grid.voxel_volume_mm3 / 1000
    return OverlapMeasures(
        dice=_compute_ratio(2 * intersection_count, predicted_count + reference_count),
        jaccard=_compute_ratio(intersection_count, predicted_count + reference_count - intersection_count),
        relative_volume_difference_percent=_compute_ratio(
            100 * (predicted_count - reference_count), reference_count
        ),
        sensitivity=_compute_ratio(intersection_count, reference_count),
        precision=_compute_ratio(intersection_count, predicted_count),
        volume_ml=predicted_count * voxel_ml,
        reference_volume_ml=reference_count * voxel_ml,
    )


def compute_dice(a: Mask, b: Mask) -> float:
    """Return the Dice coefficient of two masks of the same shape, or 0 if both are empty."""
    return float(2 * np.count_nonzero(a & b) / (np.count_nonzero(a) + np.count_nonzero(b) or 1))


def _compute_ratio(numerator: int, denominator: int) -> float | None:
    return numerator / denominator if denominator else None
