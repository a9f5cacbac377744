"""An atlas's similarity to the target MR: local normalized cross-correlation (LNCC), and patch votes."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from boneatlas.core.arrays import FloatArray, IntArray, Mask
from boneatlas.core.filters import compute_box_sum, compute_window_radius, convert_to_voxels
from boneatlas.core.indexing import unravel_indices
from boneatlas.core.volume import Volume
from boneatlas.fusion.encoding import EncodedAtlas
from boneatlas.fusion.patch_search import (
    BONE,
    OUTSIDE_FOV,
    SEARCH_RADIUS_STEPS,
    PatchImage,
    PatchSearchConfig,
    search_patches,
)
from boneatlas.fusion.problem import BYTES_PER_DOMAIN_VOXEL, BinaryFusionProblem, DomainArray

# The working memory for loading one atlas's MR and votes.
BYTES_PER_VOXEL = 10


@dataclass(frozen=True)
class LocalSimilarityConfig:
    """The tuning parameters of `LocalSimilarity`.

    Attributes:
        variance_floor: The fraction of the image's variance that is added to a window's. A window with
            less variance is too flat to distinguish atlases.
        patch_variance_floor: The same for patches. It is larger, because a patch averages its noise over
            fewer voxels.
        sample_spacing_mm: The approximate distance between the voxels from which the correlation is
            computed. The correlation varies slowly, so the images are subsampled.
        patch_search: The parameters of the patches.
    """

    variance_floor: float = 1e-3
    patch_variance_floor: float = 0.02
    sample_spacing_mm: float = 2.5
    patch_search: PatchSearchConfig = field(default_factory=PatchSearchConfig)


class _LocalMoments(NamedTuple):
    """The standardised samples of an image, and the mean and variance of the window around each."""

    values: FloatArray
    means: FloatArray
    variances: FloatArray


class LocalSimilarity:
    """Compares atlases with `target` in the bounding box of a problem's domain.

    Patches are searched only at the domain voxels for which `is_disputed` is true.

    Attributes:
        bytes_per_atlas: The working memory of one call of `compare_atlas`.
    """

    def __init__(
        self,
        problem: BinaryFusionProblem,
        target: Volume,
        window_mm: float,
        is_disputed: Mask,
        config: LocalSimilarityConfig,
    ) -> None:
        self._config, grid = config, problem.grid
        stride = convert_to_voxels(min(config.sample_spacing_mm, window_mm / 3), grid.spacing)
        self._window_radius = compute_window_radius(window_mm, grid.spacing * stride)
        search_radius = SEARCH_RADIUS_STEPS * convert_to_voxels(config.patch_search.step_mm, grid.spacing)
        margin = np.maximum(self._window_radius * stride, search_radius)
        low, high = np.array([(part.start, part.stop) for part in problem.domain.find_bounding_box(grid)]).T
        low = np.maximum(low - margin, 0)
        self._box = tuple(map(slice, low, high + margin))
        self._sample_slices = tuple(slice(None, None, step) for step in stride)
        target = target.cropped(self._box)
        self._grid = target.grid
        sample_shape = target.array[self._sample_slices].shape
        self._window_sizes = compute_box_sum(np.ones(sample_shape, np.float32), self._window_radius)
        voxels = unravel_indices(problem.domain.to_indices(), grid.shape) - low
        # Each domain voxel uses the window of the nearest sample.
        self._window_indices = np.ravel_multi_index(
            ((voxels + stride // 2) // stride).T, sample_shape, "clip"
        )
        self._disputed_voxels = voxels[is_disputed].astype(np.int32)
        self._disputed_window_indices = self._window_indices[is_disputed]
        self._target_moments, self._target_patches = self._compute_moments(target)
        self.bytes_per_atlas = (
            BYTES_PER_DOMAIN_VOXEL * self._window_sizes.size + BYTES_PER_VOXEL * grid.voxel_count
        )

    def compare_atlas(self, encoded: EncodedAtlas) -> tuple[DomainArray, FloatArray]:
        """Return the local correlation in the domain, and the sums of `search_patches` where disputed."""
        assert encoded.atlas.load_mr
        atlas, atlas_patches = self._compute_moments(encoded.atlas.load_mr(self._grid))
        target, floor = self._target_moments, self._config.variance_floor
        correlation = self._compute_local_mean(atlas.values * target.values) - atlas.means * target.means
        correlation /= np.sqrt((atlas.variances + floor) * (target.variances + floor))
        patch_weights = search_patches(
            self._disputed_voxels,
            self._grid.spacing,
            self._target_patches,
            atlas_patches,
            self._decode_votes(encoded),
            self._config.patch_search,
        )
        return correlation.take(self._window_indices).clip(-1, 1), patch_weights

    def _decode_votes(self, atlas: EncodedAtlas) -> IntArray:
        votes = np.zeros(self._grid.shape, np.uint8)
        for code, mask in ((BONE, atlas.foreground), (OUTSIDE_FOV, atlas.outside_fov)):
            if mask:
                dense_mask = mask.to_dense(atlas.grid.voxel_count).reshape(atlas.grid.shape)
                np.putmask(votes, dense_mask[self._box], code)
        return votes

    def _compute_moments(self, image: Volume) -> tuple[_LocalMoments, PatchImage]:
        """Return the local moments in standard units, and those of the patches in the image's own units."""
        array = np.ascontiguousarray(image.array, np.float32)
        global_mean = array[self._sample_slices].mean()
        values = array[self._sample_slices] - global_mean
        global_deviation = np.float32(values.std(dtype=np.float64) or 1)
        values /= global_deviation
        means = self._compute_local_mean(values)
        variances = np.maximum(self._compute_local_mean(values * values) - means * means, 0)
        windows = self._disputed_window_indices
        deviations = np.sqrt(variances.take(windows) + self._config.patch_variance_floor)
        patches = PatchImage(
            array, global_mean + global_deviation * means.take(windows), global_deviation * deviations
        )
        return _LocalMoments(values, means, variances), patches

    def _compute_local_mean(self, values: FloatArray) -> FloatArray:
        return compute_box_sum(values, self._window_radius) / self._window_sizes
