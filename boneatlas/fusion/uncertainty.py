"""The disagreement of the atlases with a fused result, and the regions in which it is highest."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypedDict

import numpy as np

from boneatlas.common.anatomy import format_placeholder_name
from boneatlas.core.arrays import FloatArray, IntArray
from boneatlas.core.boxes import find_bounding_box
from boneatlas.core.filters import apply_gaussian
from boneatlas.core.grid import Grid
from boneatlas.core.run_length import EMPTY_MASK, RunLengthMask, count_masks, encode_labels, unite_masks
from boneatlas.core.suppression import suppress_non_maxima
from boneatlas.core.volume import LabelMap, Volume
from boneatlas.fusion.aligned_atlas import AlignedAtlas
from boneatlas.fusion.encoding import EncodedAtlas, encode_atlases

BACKGROUND_NAME = "background"
DEFAULT_REGION_COUNT = 10


@dataclass(frozen=True)
class UncertaintyConfig:
    """The tuning parameters of `find_uncertain_regions`.

    Attributes:
        smoothing_sigma_mm: The standard deviation of the Gaussian that smooths the disagreement.
        min_disagreement: The fraction of atlases above which a voxel is uncertain. Smoothing reduces a rim
            that is 3 mm thick, and in which half of the atlases disagree, to at most 0.15.
        region_radius_mm: The radius of a region. The centres of two regions are over twice this apart.
    """

    smoothing_sigma_mm: float = 4.0
    min_disagreement: float = 0.16
    region_radius_mm: float = 15.0


UNCERTAINTY_CONFIG = UncertaintyConfig()


class UncertainRegion(TypedDict):
    """A spherical region, of radius 15 mm, in which many atlases disagree with the result.

    It is a dictionary, with the same keys as in `run.json`.

    Attributes:
        centre_lps_mm: The region's centre, in LPS millimetres.
        volume_ml: The volume of the region's voxels at which more than 16 % of the atlases disagree.
        disagreement: The smoothed fraction of atlases that disagree at the centre.
        name: The name of the region's bone that is nearest to the centre, or "background" if it has none.
    """

    centre_lps_mm: list[float]
    volume_ml: float
    disagreement: float
    name: str


def compute_disagreement(atlases: Sequence[AlignedAtlas], fused: LabelMap) -> Volume:
    """Return `compute_encoded_disagreement` for atlases that have the grid and label values of `fused`."""
    return compute_encoded_disagreement(encode_atlases(atlases), encode_labels(fused.array))


def compute_encoded_disagreement(
    atlases: Sequence[EncodedAtlas], fused_masks: Mapping[int, RunLengthMask]
) -> Volume:
    """Return, at each voxel, the fraction of atlases whose label differs from that of `fused_masks`.

    Only the atlases whose field of view contains the voxel are counted.
    """
    grid = atlases[0].grid
    domain = unite_masks([*fused_masks.values(), *(atlas.foreground for atlas in atlases)])

    def count_in_region(masks: list[RunLengthMask], region: RunLengthMask) -> FloatArray:
        return count_masks([mask.restrict_to(region) for mask in masks], len(region))

    voter_count = len(atlases) - count_in_region([atlas.outside_fov for atlas in atlases], domain)
    mismatch_count = count_in_region([atlas.foreground for atlas in atlases], domain)
    for value, fused_mask in fused_masks.items():
        indices = fused_mask.restrict_to(domain).to_indices()
        match_count = count_in_region([atlas.masks.get(value, EMPTY_MASK) for atlas in atlases], fused_mask)
        mismatch_count[indices] = voter_count[indices] - match_count
    fraction = np.zeros(grid.shape, np.float32)
    fraction.put(domain.to_indices(), mismatch_count / np.maximum(voter_count, 1))
    return Volume(fraction, grid)


def find_uncertain_regions(
    disagreement: Volume,
    fused: LabelMap,
    max_count: int = DEFAULT_REGION_COUNT,
    config: UncertaintyConfig = UNCERTAINTY_CONFIG,
) -> list[UncertainRegion]:
    """Return the highest peaks of the smoothed `disagreement`, by greedy non-maximum suppression.

    Smoothing suppresses the thin rim of disagreement around every bone. `fused` is on the same grid.
    """
    grid, radius_mm, threshold = fused.grid, config.region_radius_mm, config.min_disagreement
    box = find_bounding_box(disagreement.array > 0, radius_mm / grid.spacing)
    if box is None:
        return []
    fraction, labels = disagreement.cropped(box), fused.cropped(box)
    smoothed = apply_gaussian(fraction.array, config.smoothing_sigma_mm / grid.spacing)
    candidates = np.argwhere((smoothed > threshold) & (fraction.array > threshold))
    scores, points = smoothed[tuple(candidates.T)], fraction.grid.to_world(candidates)
    regions: list[UncertainRegion] = []
    for peak in suppress_non_maxima(points, scores, 2 * radius_mm, max_count):
        region_voxels = _find_voxels_in_sphere(candidates[peak], radius_mm, fraction.grid)
        values = labels.array[region_voxels]
        uncertain_count = int(np.count_nonzero(fraction.array[region_voxels] > threshold))
        value = int(values[np.argmax(values > 0)])
        regions.append(
            UncertainRegion(
                centre_lps_mm=points[peak].round(2).tolist(),
                volume_ml=round(uncertain_count * grid.voxel_volume_mm3 / 1000, 3),
                disagreement=round(float(scores[peak]), 3),
                name=fused.names.get(value, format_placeholder_name(value)) if value else BACKGROUND_NAME,
            )
        )
    return regions


def _find_voxels_in_sphere(centre: IntArray, radius_mm: float, grid: Grid) -> tuple[IntArray, ...]:
    """Return the indices of the voxels within `radius_mm` of the voxel `centre`, nearest first."""
    radius_voxels = (radius_mm / grid.spacing).astype(int)
    low, high = np.maximum(centre - radius_voxels, 0), np.minimum(centre + radius_voxels + 1, grid.shape)
    voxels = np.indices(tuple(high - low)).reshape(3, -1).T + low
    distances = np.linalg.norm(grid.to_world(voxels) - grid.to_world(centre), axis=1)
    order = np.argsort(distances, kind="stable")
    return tuple(voxels[order[distances[order] <= radius_mm]].T)
