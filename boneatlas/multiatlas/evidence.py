"""The support that the atlases and the target's own image give to fused bone, which predicts its error."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from boneatlas.core.arrays import FlatIndices, FloatArray, Mask
from boneatlas.core.boxes import find_bounding_box
from boneatlas.core.distance import compute_distance_map
from boneatlas.core.filters import apply_gaussian
from boneatlas.core.parallel import map_in_threads
from boneatlas.core.resampling import resample
from boneatlas.core.run_length import RunLengthMask, count_masks, encode_labels, encode_mask
from boneatlas.core.volume import Volume
from boneatlas.fusion.aligned_atlas import FusionResult
from boneatlas.fusion.encoding import EncodedAtlas
from boneatlas.multiatlas.coverage import TargetBody

# The working memory for comparing one atlas, per voxel of the target.
BYTES_PER_VOXEL = 10


@dataclass(frozen=True)
class Evidence:
    """The measures from which a segmentation's quality follows. The attribute names are keys in `run.json`.

    Attributes:
        poor_match_fraction: The fraction of the bone around which no atlas's MR resembles the target.
        single_atlas_fraction: The fraction of the bone that fewer than two atlases cover.
        extrapolated_fraction: The fraction of the bone that no atlas covers.
        uncovered_ml: The volume of the body that no atlas covers.
        uncovered_fraction: The same volume as a fraction of the body in the MR.
    """

    poor_match_fraction: float
    single_atlas_fraction: float
    extrapolated_fraction: float
    uncovered_ml: float
    uncovered_fraction: float


@dataclass(frozen=True)
class EvidenceConfig:
    """The parameters of `AtlasSupport`. Correlations are those of the images' local detail.

    Attributes:
        detail_sigma_mm: The standard deviation of the Gaussian blur that is subtracted from each image.
        window_sigma_mm: The standard deviation of the Gaussian window of the correlation.
        variance_floor: The fraction of the mean variance near bone that is added to a window's.
        bone_margin_mm: The distance from bone within which that mean is computed.
        min_correlation: The correlation below which an atlas matches poorly.
        min_single_atlas_correlation: The mean correlation below which a connected component of bone is
            removed if most of it is covered by one atlas only.
    """

    detail_sigma_mm: float = 6.0
    window_sigma_mm: float = 10.0
    variance_floor: float = 0.02
    bone_margin_mm: float = 5.0
    min_correlation: float = 0.55
    min_single_atlas_correlation: float = 0.35


class AtlasSupport:
    """Compares `atlases` with the target in and around the bone of their `fusion`.

    Attributes:
        uncovered: The mask, on the grid of `body`, of the tissue that no atlas covers.
    """

    def __init__(
        self, atlases: Sequence[EncodedAtlas], fusion: FusionResult, body: TargetBody, config: EvidenceConfig
    ) -> None:
        self._atlases, self._body, self._config = atlases, body, config
        bone = resample(Volume(fusion.labels.array > 0, fusion.labels.grid), body.grid).array
        self._near_bone = compute_distance_map(bone, body.grid.spacing) <= config.bone_margin_mm
        self._target_detail = self._compute_detail(body.image)
        covered, correlation = np.zeros(body.grid.shape, bool), np.full(body.grid.shape, np.nan, np.float32)
        bytes_per_atlas = BYTES_PER_VOXEL * fusion.labels.grid.voxel_count
        for atlas_covered, atlas_correlation in map_in_threads(self._compare_atlas, atlases, bytes_per_atlas):
            covered |= atlas_covered
            np.fmax(correlation, atlas_correlation, out=correlation)
        self.uncovered = body.find_uncovered_tissue(covered)
        # The best atlas's correlation. It is NaN where no atlas with an MR is valid.
        self._correlation = resample(Volume(correlation, body.grid), atlases[0].grid, fill=None, nearest=True)

    def remove_unconfirmed_bone(self, fusion: FusionResult) -> FusionResult:
        """Remove each connected component of bone that a single, poorly matched atlas has decided."""
        is_bone = fusion.labels.array > 0
        bone = encode_mask(is_bone)
        is_single = self._count_voters(bone) < 2
        if not is_single.any():
            return fusion
        voxels, is_bone = bone.to_indices(), is_bone[find_bounding_box(is_bone) or ()]
        components = ndimage.label(is_bone, np.ones((3, 3, 3)))[0][is_bone] - 1
        correlations = self._correlation.array.take(voxels)
        margins = np.nan_to_num(correlations - self._config.min_single_atlas_correlation)
        is_mostly_single = np.bincount(components, is_single) > np.bincount(components) / 2
        is_unconfirmed = is_mostly_single & (np.bincount(components, margins) < 0)
        return remove_bone(fusion, voxels[is_unconfirmed[components]])

    def measure_evidence(self, fusion: FusionResult) -> Evidence:
        """Return the evidence for `fusion`, which must contain bone."""
        bone, body = encode_mask(fusion.labels.array > 0), self._body
        voter_counts, correlations = self._count_voters(bone), self._correlation.array.take(bone.to_indices())
        return Evidence(
            poor_match_fraction=round(float(np.mean(correlations < self._config.min_correlation)), 3),
            single_atlas_fraction=round(float(np.mean(voter_counts < 2)), 3),
            extrapolated_fraction=round(float(np.mean(voter_counts == 0)), 3),
            uncovered_ml=round(body.compute_volume_ml(self.uncovered), 1),
            uncovered_fraction=round(int(self.uncovered.sum()) / max(int(body.tissue.sum()), 1), 3),
        )

    def _count_voters(self, bone: RunLengthMask) -> FloatArray:
        abstentions = [encoded.outside_fov.restrict_to(bone) for encoded in self._atlases]
        return len(self._atlases) - count_masks(abstentions, len(bone))

    def _compare_atlas(self, encoded: EncodedAtlas) -> tuple[Mask, FloatArray]:
        """Return the tissue that the atlas covers, and its correlation, which is NaN where it has none."""
        grid, body = encoded.grid, self._body
        outside_fov = Volume(encoded.outside_fov.to_dense(grid.voxel_count).reshape(grid.shape), grid)
        is_valid = ~resample(outside_fov, body.grid, fill=None).array
        if not encoded.atlas.load_mr:
            return is_valid & body.tissue, np.full(body.grid.shape, np.nan, np.float32)
        mr = encoded.atlas.load_mr(body.grid)
        (detail, deviation), (target_detail, target_deviation) = self._compute_detail(mr), self._target_detail
        correlation = self._compute_window_mean(detail * target_detail) / (deviation * target_deviation)
        return body.find_covered_tissue(is_valid, mr), np.where(is_valid, correlation, np.nan)

    def _compute_detail(self, image: Volume) -> tuple[FloatArray, FloatArray]:
        """Return the high-pass filtered image and its local standard deviation."""
        config = self._config
        detail = image.array - apply_gaussian(image.array, config.detail_sigma_mm / image.grid.spacing)
        detail /= np.abs(detail).max() or 1
        variance = self._compute_window_mean(detail * detail)
        mean_variance = variance[self._near_bone].mean() if self._near_bone.any() else variance.mean()
        return detail, np.sqrt(variance + (config.variance_floor * mean_variance or 1))

    def _compute_window_mean(self, values: FloatArray) -> FloatArray:
        return apply_gaussian(values, self._config.window_sigma_mm / self._body.grid.spacing)


def remove_exterior_bone(fusion: FusionResult, body: TargetBody) -> FusionResult:
    """Remove the bone that lies in the target's air or padding."""
    return remove_bone(fusion, body.select_exterior_voxels(np.flatnonzero(fusion.labels.array)))


def remove_bone(fusion: FusionResult, voxels: FlatIndices) -> FusionResult:
    """Return `fusion` without bone at `voxels`. Its arrays are modified in place."""
    if not len(voxels):
        return fusion
    labels = fusion.labels
    for volume in filter(None, (labels, fusion.probability, fusion.bone_hu)):
        volume.array.put(voxels, 0)
    names = {value: labels.names[value] for value in encode_labels(labels.array)}
    return replace(fusion, labels=replace(labels, names=names))
