"""Three-class tissue classification (air, lung and soft tissue) of an MR of any contrast and scale.

Air, lung, bowel gas and cortical bone are all dark in MR, so they are distinguished by their shape and
position, on a downsampled grid. Every voxel that is neither exterior air nor lung is soft tissue.
"""

from dataclasses import dataclass, field

import numpy as np
from scipy import ndimage

from boneatlas.common.diagnostics import Diagnostic, HasDiagnostics
from boneatlas.core.affine import create_affine_matrix
from boneatlas.core.arrays import FloatArray, Mask, Voxels
from boneatlas.core.boxes import find_bounding_box
from boneatlas.core.filters import apply_gaussian
from boneatlas.core.grid import Grid
from boneatlas.core.resampling import reorient_to_canonical, resample
from boneatlas.core.volume import LabelMap, Volume
from boneatlas.pet.body_outline import BodyOutlineConfig, dilate_mask, find_exterior_air
from boneatlas.pet.lungs import LungDetectionConfig, find_lungs

AIR, LUNG, SOFT_TISSUE = 0, 1, 2


@dataclass(frozen=True)
class TissueClassificationConfig:
    """The parameters of tissue classification. Intensities are normalized to 0 in air and 1 in tissue.

    Attributes:
        spacing_mm: The approximate voxel size of the downsampled grid.
        max_sample_count: The maximum number of voxels from which the normalization is estimated.
        max_background_fraction: The maximum intensity of a background, as a fraction of the range from the
            padding to the brightest tissue. If nothing is this dark, the background has been masked out.
        air_threshold: The intensity below which a voxel may be air, relative to the bias field.
        skin_fraction: The skin is where the intensity falls to this fraction of the brightest neighbour.
        bias_field_sigma_mm: The standard deviation of the Gaussian filter that estimates the bias field.
        bias_field_prior_weight: The weight of a prior of 1 for the bias field. It dominates where there
            are only a few noisy voxels.
        bias_field_range: The minimum and maximum of the bias field.
        body_outline: The parameters of the segmentation of exterior air.
        lungs: The parameters of lung segmentation.
    """

    spacing_mm: float = 3.0
    max_sample_count: int = 200_000
    max_background_fraction: float = 0.25
    air_threshold: float = 0.15
    skin_fraction: float = 0.4
    bias_field_sigma_mm: float = 30.0
    bias_field_prior_weight: float = 0.02
    bias_field_range: tuple[float, float] = (0.3, 2.0)
    body_outline: BodyOutlineConfig = field(default_factory=BodyOutlineConfig)
    lungs: LungDetectionConfig = field(default_factory=LungDetectionConfig)


DEFAULT_TISSUE_CLASSIFICATION = TissueClassificationConfig()


@dataclass(frozen=True)
class TissueClasses(HasDiagnostics):
    """The label map `classes`, with the values `AIR`, `LUNG` and `SOFT_TISSUE`, and findings about it."""

    classes: LabelMap
    diagnostics: list[Diagnostic]


def classify_tissues(
    mr: Volume, bone: Volume | None = None, config: TissueClassificationConfig = DEFAULT_TISSUE_CLASSIFICATION
) -> TissueClasses:
    """Classify each voxel of `mr`. The mask `bone` marks where bone is expected, which is never lung."""
    canonical_mr = reorient_to_canonical(mr)
    grid = canonical_mr.grid
    downsampled = _downsample_by_block_mean(canonical_mr, config.spacing_mm)
    coarse_grid = downsampled.grid
    padding = downsampled.array == downsampled.array.min()
    intensity = _normalize_intensity(downsampled.array, padding, config)
    bias_field = _estimate_bias_field(Volume(intensity, coarse_grid), config)
    bone_mask = np.zeros(coarse_grid.shape, bool)
    if bone is not None:
        bone_mask = _downsample_by_block_mean(resample(bone, grid), config.spacing_mm).array > 0.5
    dark = Volume(intensity < config.air_threshold * bias_field, coarse_grid)
    air = find_exterior_air(dark, padding, bone_mask, config.body_outline)
    # An organ far from the coil is dim but is not lung, so dim regions are corrected. Bright regions are
    # not, because muscle next to bright fat would then be as dark as lung.
    corrected = intensity / np.minimum(bias_field, 1)
    lungs, diagnostics = find_lungs(Volume(corrected, coarse_grid), ~air, bone_mask, config.lungs)

    classes = Volume(np.full(grid.shape, AIR, np.uint8), grid)
    _rasterize_level_set(
        Volume(_compute_body_level_set(corrected, air, config), coarse_grid), SOFT_TISSUE, classes
    )
    _rasterize_level_set(Volume(lungs - np.float32(0.5), coarse_grid), LUNG, classes)
    labels = LabelMap(classes.array, grid, {LUNG: "lung", SOFT_TISSUE: "soft tissue"})
    return TissueClasses(resample(labels, mr.grid), diagnostics)


def _downsample_by_block_mean(volume: Volume, spacing_mm: float) -> Volume:
    """Average over blocks about `spacing_mm` wide, slice by slice to avoid a float copy of `volume`."""
    block_shape = np.clip(np.floor(spacing_mm / volume.grid.spacing + 0.55), 1, volume.grid.shape).astype(int)
    shape = -(-np.array(volume.grid.shape) // block_shape)
    sums = np.zeros(shape, np.float32)
    pad_widths = [(0, width) for width in (shape * block_shape - volume.grid.shape)[1:]]
    for slice_index in range(shape[0] * block_shape[0]):
        plane = np.pad(volume.array[min(slice_index, len(volume.array) - 1)], pad_widths, mode="edge")
        row_sums = plane.reshape(shape[1], block_shape[1], -1).sum(axis=1, dtype=np.float32)
        for offset in range(block_shape[2]):
            sums[slice_index // block_shape[0]] += row_sums[:, offset :: block_shape[2]]
    sums /= block_shape.prod()
    coarse_to_fine = create_affine_matrix(np.diag(block_shape), (block_shape - 1) / 2)
    return Volume(sums, Grid(tuple(shape), volume.grid.index_to_world @ coarse_to_fine))


def _normalize_intensity(mr: Voxels, padding: Mask, config: TissueClassificationConfig) -> FloatArray:
    """Scale `mr` linearly so that the noise floor is 0 and the median of the tissue is 1."""
    # The padding value can lie far below the background, and it is averaged into the adjacent voxels.
    near_padding = dilate_mask(padding, sigma_voxels=0.7)
    samples = mr[~near_padding] if not near_padding.all() else mr.ravel()
    samples = samples[:: len(samples) // config.max_sample_count + 1]
    low, high = np.percentile(samples, [0.1, 99.9])
    if low - mr.min() > config.max_background_fraction * (high - mr.min()):
        # Only the padding is dark, so the background has been masked out.
        return (mr - mr.min()) / np.float32(np.median(samples) - mr.min())
    tissue_median = np.median(samples[samples >= low + 0.1 * (high - low)])
    # The lowest values are the lower tail of the noise, whose median is the true floor.
    noise_floor = np.median(samples[samples <= low + 0.1 * (tissue_median - low)])
    return (mr - np.float32(noise_floor)) / np.float32(tissue_median - noise_floor or 1)


def _estimate_bias_field(intensity: Volume, config: TissueClassificationConfig) -> FloatArray:
    """Return the local mean intensity of tissue, weighted by intensity so that ghosts do not determine it."""
    grid = intensity.grid.with_spacing(np.maximum(intensity.grid.spacing, config.bias_field_sigma_mm / 3))
    samples = resample(intensity, grid, fill=None).array
    tissue = np.where(samples > config.air_threshold / 2, samples, 0)
    sigma, prior_weight = config.bias_field_sigma_mm / grid.spacing, config.bias_field_prior_weight
    bias = (apply_gaussian(tissue**2, sigma) + prior_weight) / (apply_gaussian(tissue, sigma) + prior_weight)
    return resample(Volume(np.clip(bias, *config.bias_field_range), grid), intensity.grid, fill=None).array


def _compute_body_level_set(intensity: Voxels, air: Mask, config: TissueClassificationConfig) -> FloatArray:
    """Return a function that is positive in the body and crosses zero at the skin, between voxel centres."""
    border = ~air & dilate_mask(air)
    neighbour_maximum = np.maximum(ndimage.maximum_filter(intensity, 3)[border], config.air_threshold)
    tissue_fraction = intensity[border] / neighbour_maximum
    level_set = np.where(air, np.float32(-config.skin_fraction), np.float32(1 - config.skin_fraction))
    # A dark voxel that is not air, such as cortical bone, is entirely inside the body.
    is_dark = intensity[border] < config.air_threshold
    level_set[border] = np.where(is_dark, 1, tissue_fraction) - config.skin_fraction
    return level_set


def _rasterize_level_set(level_set: Volume, label: int, output: Volume) -> None:
    """Write `label` to the voxels of `output` at which the interpolated `level_set` is positive."""
    coarse_box = find_bounding_box(level_set.array > 0, 1)
    if coarse_box is not None:
        block_shape = np.rint(level_set.grid.spacing / output.grid.spacing).astype(int)
        box = tuple(
            slice(extent.start * size, extent.stop * size)
            for extent, size in zip(coarse_box, block_shape, strict=True)
        )
        output.array[box][resample(level_set, output.grid.cropped(box), fill=None).array > 0] = label
