"""The body in an MR, and the parts of it that registered atlases cover."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from boneatlas.core.arrays import FlatIndices, Mask
from boneatlas.core.distance import compute_distance_map
from boneatlas.core.resampling import resample, resample_antialiased
from boneatlas.core.volume import Volume


@dataclass(frozen=True)
class CoverageConfig:
    """The parameters of `TargetBody`. Intensities are fractions of the range of an MR.

    Attributes:
        spacing_mm: The smallest voxel size of the grid on which coverage is measured.
        range_percentiles: The percentiles that define the range. They exclude the padding.
        signal_threshold: The intensity above which a voxel has signal.
        tissue_threshold: The intensity above which a voxel is certainly tissue, and not noise or a ghost.
        max_signal_distance_mm: The distance from any signal beyond which a voxel outside the body cannot be
            cortical bone. In padding, which has the image's minimum, any distance suffices.
        margin_mm: The distance from covered tissue within which tissue is not reported as uncovered.
        material_fraction: The fraction of the tissue from which an uncovered part is material.
        material_volume_ml: The volume from which it is material in a body of any size.
    """

    spacing_mm: float = 4.0
    range_percentiles: tuple[float, float] = (1, 99.5)
    signal_threshold: float = 0.04
    tissue_threshold: float = 0.12
    max_signal_distance_mm: float = 4.5
    margin_mm: float = 15.0
    material_fraction: float = 0.15
    material_volume_ml: float = 1500.0


class TargetBody:
    """The body in `mr`, which has the canonical axis order.

    Attributes:
        grid: The coarse grid of all masks.
        image: The MR on `grid`.
        tissue: The voxels that are certainly tissue.
    """

    def __init__(self, mr: Volume, config: CoverageConfig) -> None:
        self._mr, self._config = mr, config
        self.grid = mr.grid.with_spacing(np.maximum(mr.grid.spacing, config.spacing_mm))
        self.image = resample_antialiased(mr, self.grid, fill=None)
        low, span = self._compute_range(resample(mr, self.grid, fill=None, nearest=True), self.image)
        self.tissue = self.image.array > low + config.tissue_threshold * span
        self._signal = self.image.array > low + config.signal_threshold * span

    def select_exterior_voxels(self, flat_indices: FlatIndices) -> FlatIndices:
        """Return those voxels of the MR that lie in air or padding, where the image rules out bone."""
        distances_mm = compute_distance_map(self._signal, self.grid.spacing)
        # A thick cortex has no signal either, but tissue encloses it in its axial slice.
        is_enclosed = np.array([ndimage.binary_fill_holes(plane) for plane in self._signal])
        mr = self._mr
        distances = resample(
            Volume(np.where(is_enclosed, 0, distances_mm), self.grid), mr.grid, fill=None, nearest=True
        )
        max_distances_mm = np.where(
            mr.array.take(flat_indices) > mr.array.min(), self._config.max_signal_distance_mm, 0
        )
        return flat_indices[distances.array.take(flat_indices) > max_distances_mm]

    def find_covered_tissue(self, valid_mask: Mask, atlas_mr: Volume) -> Mask:
        """Return the tissue that an atlas covers, given its valid mask and its MR on `grid`.

        The air beside an atlas's thigh is valid, but it says nothing about the target's other thigh.
        """
        low, span = self._compute_range(atlas_mr, atlas_mr)
        return self.tissue & valid_mask & (atlas_mr.array > low + self._config.tissue_threshold * span)

    def find_uncovered_tissue(self, covered: Mask) -> Mask:
        """Return the tissue that lies farther than the margin from `covered`."""
        return self.tissue & (compute_distance_map(covered, self.grid.spacing) > self._config.margin_mm)

    def find_nearer_voxels(self, first: Mask, second: Mask) -> Mask:
        """Return the voxels that are nearer to `first` than to `second`."""
        first_mm, second_mm = (compute_distance_map(mask, self.grid.spacing) for mask in (first, second))
        return first_mm < second_mm

    def compute_volume_ml(self, mask: Mask) -> float:
        return int(np.count_nonzero(mask)) * self.grid.voxel_volume_mm3 / 1000

    def is_material(self, part: Mask) -> bool:
        """Return whether `part` is so much of the body that it probably contains bone."""
        config = self._config
        limit_ml = config.material_fraction * self.compute_volume_ml(self.tissue)
        return self.compute_volume_ml(part) > min(limit_ml, config.material_volume_ml)

    def _compute_range(self, image: Volume, smoothed: Volume) -> tuple[float, float]:
        """Return the lower end and the length of the range of intensities.

        The noise floor shows only in `smoothed`, but there the padding is mixed into the adjacent voxels.
        """
        has_data = (image.array > image.array.min()) | (np.ptp(image.array) == 0)
        percentiles = self._config.range_percentiles
        low, high = np.percentile(image.array[has_data], percentiles)
        low = max(low, np.percentile(smoothed.array[has_data], percentiles[0]))
        return float(low), float(high - low)
