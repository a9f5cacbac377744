"""Lung segmentation: which of the dark cavities inside the body are lungs."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from boneatlas.common.diagnostics import Diagnostic, DiagnosticCode
from boneatlas.core.arrays import FloatArray, Mask, Spacing
from boneatlas.core.boxes import find_bounding_box
from boneatlas.core.distance import compute_distance_map
from boneatlas.core.filters import apply_gaussian
from boneatlas.core.grid import Grid
from boneatlas.core.volume import Volume

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class LungDetectionConfig:
    """The parameters of lung segmentation. Intensities are normalized to 0 in air and 1 in typical tissue.

    Attributes:
        smoothing_sigma_mm: The standard deviation of the Gaussian filter that suppresses vessels.
        intensity_threshold: The intensity below which a voxel may belong to a cavity.
        max_cavity_median: The maximum median intensity of a cavity. A brighter region is ignored.
        max_lung_median: The maximum median intensity of a lung. The liver in T2 falls to about 0.2.
        erosion_radius_mm: The radius of the erosion that separates cavities. Airways, ribs and the gaps in
            a thin diaphragm are narrower than twice this radius.
        min_inscribed_radius_mm: The radius of the smallest sphere that a cavity must contain.
        min_volume_ml: The minimum volume of a lung that the field of view does not truncate.
        min_posterior_volume_ml: The minimum volume of a lung in the posterior half of the body.
        min_cross_section_mm2: The minimum area of a lung's largest axial cross-section.
        max_apex_difference_mm: Both lungs have their apex at about the same height. A cavity whose apex
            is more than this far below the highest one is in the abdomen.
        min_reported_volume_ml: The minimum volume of a rejected cavity that gets a diagnostic.
    """

    smoothing_sigma_mm: float = 2.0
    intensity_threshold: float = 0.45
    max_cavity_median: float = 0.3
    max_lung_median: float = 0.16
    erosion_radius_mm: float = 9.0
    min_inscribed_radius_mm: float = 18.0
    min_volume_ml: float = 350
    min_posterior_volume_ml: float = 100
    min_cross_section_mm2: float = 3000
    max_apex_difference_mm: float = 80
    min_reported_volume_ml: float = 150


@dataclass(frozen=True, eq=False)
class _Cavity:
    """A dark region inside the body. `apex_mm` is the height of its most superior slice."""

    mask: Mask
    median_intensity: np.floating
    volume_ml: float
    posterior_volume_ml: float
    cross_section_mm2: float
    apex_mm: float
    is_truncated: bool

    def resembles_lung(self, config: LungDetectionConfig) -> bool:
        return bool(
            self.cross_section_mm2 >= config.min_cross_section_mm2
            and (self.is_truncated or self.volume_ml >= config.min_volume_ml)
            and self.posterior_volume_ml >= config.min_posterior_volume_ml
            and self.median_intensity <= config.max_lung_median
        )


def find_lungs(
    intensity: Volume, body: Mask, bone: Mask, config: LungDetectionConfig
) -> tuple[Mask, list[Diagnostic]]:
    """Return the lung mask, and a diagnostic for each large cavity that is not a lung.

    `intensity` has the canonical orientation, and is 0 in air and 1 in typical tissue. A lung is large and
    thick, and fills the posterior part of the chest. Bowel gas is tubular, or rises to the anterior side.
    """
    lungs = np.zeros(body.shape, bool)
    grid = intensity.grid
    smoothed = apply_gaussian(intensity.array, config.smoothing_sigma_mm / grid.spacing)
    dark = (smoothed < config.intensity_threshold) & body & ~bone
    box = find_bounding_box(dark, 1)
    if box is None:
        return lungs, []
    smoothed, posterior = smoothed[box], _find_posterior_half(body)[box]
    candidates: list[_Cavity] = []
    rejected_volumes_ml = []
    for mask in _separate_cavities(dark[box], grid.spacing, config):
        cavity = _measure_cavity(mask, smoothed, posterior, grid)
        logger.debug("A cavity has %.0f ml and median %.2f.", cavity.volume_ml, cavity.median_intensity)
        if cavity.median_intensity > config.max_cavity_median:
            continue
        if cavity.resembles_lung(config):
            candidates.append(cavity)
        else:
            rejected_volumes_ml.append(cavity.volume_ml)
    for cavity in candidates:
        if cavity.apex_mm >= max(other.apex_mm for other in candidates) - config.max_apex_difference_mm:
            lungs[box] |= cavity.mask
        else:
            rejected_volumes_ml.append(cavity.volume_ml)
    return lungs, [
        Diagnostic(
            DiagnosticCode.UNCLASSIFIED_CAVITY,
            f"A dark cavity of {volume_ml:.0f} ml in the body does not look like a lung, and counts as soft "
            "tissue. Check the attenuation map there for lung, gas or an implant.",
        )
        for volume_ml in rejected_volumes_ml
        if volume_ml >= config.min_reported_volume_ml
    ]


def _separate_cavities(dark: Mask, spacing: Spacing, config: LungDetectionConfig) -> Iterator[Mask]:
    """Erode `dark`, and yield each sufficiently thick connected component, dilated again within `dark`."""
    depth_mm = compute_distance_map(~dark, spacing)
    components, _ = ndimage.label(depth_mm > config.erosion_radius_mm)
    for label in np.unique(components[depth_mm >= config.min_inscribed_radius_mm]):
        box = find_bounding_box(components == label, 2 * config.erosion_radius_mm / spacing)
        assert box is not None
        distance_mm = compute_distance_map(components[box] == label, spacing)
        mask = np.zeros(dark.shape, bool)
        mask[box] = dark[box] & (distance_mm <= 1.5 * config.erosion_radius_mm)
        yield mask


def _measure_cavity(mask: Mask, intensity: FloatArray, posterior: Mask, grid: Grid) -> _Cavity:
    voxel_volume_ml = grid.voxel_volume_mm3 / 1000
    voxels_per_slice = mask.sum(axis=(1, 2))
    return _Cavity(
        mask=mask,
        median_intensity=np.median(intensity[mask]),
        volume_ml=voxels_per_slice.sum() * voxel_volume_ml,
        posterior_volume_ml=float(np.count_nonzero(mask & posterior) * voxel_volume_ml),
        cross_section_mm2=voxels_per_slice.max() * grid.spacing[1:].prod(),
        apex_mm=np.flatnonzero(voxels_per_slice)[-1] * grid.spacing[0],
        is_truncated=bool(mask[[0, -1]].any() or mask[:, :, [0, -1]].any()),
    )


def _find_posterior_half(body: Mask) -> Mask:
    """Return the voxels that have more of `body` on their anterior side than on their posterior side."""
    anterior_count = np.cumsum(body, axis=1, dtype=np.int16)
    return 2 * anterior_count > anterior_count[:, -1:]
