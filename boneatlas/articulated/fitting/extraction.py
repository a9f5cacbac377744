"""Extraction of the segmentation: each voxel is labelled from the shape priors and its intensity."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from boneatlas.articulated.fitting.shape_prior import ShapePrior
from boneatlas.articulated.model.appearance import downsample_by_block_mean
from boneatlas.articulated.model.atlas import ArticulatedAtlas
from boneatlas.core.arrays import Affine, FloatArray, Mask, Voxels
from boneatlas.core.blurring import blur_to_sigma
from boneatlas.core.boxes import find_bounding_box, find_enclosing_box
from boneatlas.core.filters import apply_gaussian
from boneatlas.core.interpolation import apply_affine, interpolate_trilinear, is_inside
from boneatlas.core.parallel import kernel, run_in_slabs
from boneatlas.core.volume import LabelMap, Volume

# Probabilities are quantized to one byte.
_MAX_LEVEL = 255


@dataclass(frozen=True)
class ExtractionConfig:
    """The parameters of `extract_labels`.

    Attributes:
        threshold_probabilities: The prior probabilities at which `thresholds_hu` is given.
        thresholds_hu: The lowest intensity of a CT voxel that is labelled, at each of those probabilities.
            The more certain the prior is, the less dense the voxel has to be.
        mr_probability_threshold: The prior probability above which an MR voxel is labelled.
        spacing_mm: The voxel size to which a finer CT is reduced before thresholding.
        denoising_sigma_mm: The total blur of the CT before thresholding.
        blooming_sigma_mm: The range over which dense bone raises the intensity of discs and joint spaces.
        blooming_fraction: The fraction of the bone's intensity, blurred at that range, that is subtracted.
        max_blooming_hu: The intensity at which a voxel's contribution to that correction is clipped.
        air_threshold_hu: A cavity with a voxel below this intensity is a sinus, and is not filled.
        min_component_fraction: Connected components smaller than this fraction of the largest are removed.
        max_cavity_fraction: Cavities larger than this fraction of the largest component are not filled.
            On a coarse grid the cranium can be closed, and the brain must not become bone.
    """

    threshold_probabilities: tuple[float, ...] = (0.0, 0.02, 0.2, 0.5, 0.7, 0.9)
    thresholds_hu: tuple[float, ...] = (350, 250, 170, 100, -10, -300)
    mr_probability_threshold: float = 0.5
    spacing_mm: float = 1.0
    denoising_sigma_mm: float = 0.75
    blooming_sigma_mm: float = 2.0
    blooming_fraction: float = 0.5
    max_blooming_hu: float = 1200
    air_threshold_hu: float = -400
    min_component_fraction: float = 0.05
    max_cavity_fraction: float = 0.5


DEFAULT_EXTRACTION_CONFIG = ExtractionConfig()


def extract_labels(
    atlas: ArticulatedAtlas,
    image: Volume,
    shape_priors: Mapping[int, ShapePrior],
    config: ExtractionConfig = DEFAULT_EXTRACTION_CONFIG,
) -> LabelMap:
    """Return disjoint, solid bones on the grid of `image`. A bone's label value is its index plus one."""
    labels = np.zeros(image.grid.shape, np.min_scalar_type(len(atlas.bones)))
    best_levels = np.zeros(image.grid.shape, np.uint8)
    thresholds = _create_threshold_table(atlas.modality, config)
    boxes = {
        index: find_enclosing_box(prior.probability.grid.corners, image.grid, margin_voxels=1)
        for index, prior in shape_priors.items()
    }
    for index, box in boxes.items():
        probability, region = shape_priors[index].probability, image.cropped(box)
        intensity = _correct_blooming(region, config)
        is_assigned = np.zeros(region.grid.shape, bool)
        run_in_slabs(
            _assign_voxels,
            len(is_assigned),
            is_assigned.size,
            probability.array,
            probability.grid.world_to_index @ region.grid.index_to_world,
            intensity.array,
            intensity.grid.world_to_index @ region.grid.index_to_world,
            thresholds,
            best_levels[box],
            is_assigned,
        )
        labels[box][is_assigned] = index + 1
    for index, box in boxes.items():
        _clean_label(labels[box], index + 1, image.array[box] if atlas.modality == "ct" else None, config)
    names = {
        index + 1: atlas.names[index] for index, box in boxes.items() if (labels[box] == index + 1).any()
    }
    return LabelMap(labels, image.grid, names)


def _create_threshold_table(modality: str, config: ExtractionConfig) -> FloatArray:
    """Return the lowest intensity that is labelled, for each quantized level of probability."""
    probabilities = np.linspace(0, 1, _MAX_LEVEL + 1)
    if modality == "ct":
        return np.interp(probabilities, config.threshold_probabilities, config.thresholds_hu)
    return np.where(probabilities > config.mr_probability_threshold, -np.inf, np.inf)


def _correct_blooming(ct: Volume, config: ExtractionConfig) -> Volume:
    """Denoise `ct`, and subtract the intensity that dense bone spreads into discs and joint spaces."""
    denoised = blur_to_sigma(downsample_by_block_mean(ct, config.spacing_mm), config.denoising_sigma_mm)
    sigma = config.blooming_sigma_mm / denoised.grid.spacing
    blooming = apply_gaussian(np.clip(denoised.array, 0, config.max_blooming_hu), sigma)
    blooming *= config.blooming_fraction
    return denoised.with_array(np.subtract(denoised.array, blooming, out=blooming))


def _clean_label(labels: Voxels, value: int, hounsfield: Voxels | None, config: ExtractionConfig) -> None:
    """Remove the small connected components of label `value` and fill its cavities, in place."""
    box = find_bounding_box(labels == value, 1)
    if box is None:
        return
    labels = labels[box]
    mask = labels == value
    components, _ = ndimage.label(mask, np.ones((3, 3, 3)))
    component_ids = components[mask]
    sizes = np.bincount(component_ids)
    labels[mask] = np.where(sizes[component_ids] >= config.min_component_fraction * sizes.max(), value, 0)

    background_count = ndimage.label(labels != value, output=components)
    is_cavity = np.ones(background_count + 1, bool)
    for axis in range(3):
        is_cavity[components.take([0, -1], axis)] = False
    if hounsfield is not None:
        is_cavity[components[hounsfield[box] < config.air_threshold_hu]] = False
    cavity_mask = is_cavity[components] & (labels == 0)
    cavity_ids = components[cavity_mask]
    is_small = np.bincount(cavity_ids)[cavity_ids] < config.max_cavity_fraction * sizes.max()
    labels[cavity_mask] = np.where(is_small, value, 0)


@kernel
def _assign_voxels(
    start: int,
    stop: int,
    probability: Voxels,
    to_probability_index: Affine,
    intensity: Voxels,
    to_intensity_index: Affine,
    thresholds: FloatArray,
    best_levels: Voxels,
    is_assigned: Mask,
) -> None:
    """Mark the voxels of slices `start` to `stop` that go to one bone, and update `best_levels`.

    A voxel goes to the bone if its probability is the highest so far and its intensity reaches the threshold.
    """
    for k in range(start, stop):
        for j in range(is_assigned.shape[1]):
            for i in range(is_assigned.shape[2]):
                z, y, x = apply_affine(to_probability_index, k, j, i)
                if not is_inside(probability.shape, z, y, x):
                    continue
                level = int(_MAX_LEVEL * interpolate_trilinear(probability, z, y, x))
                if level > best_levels[k, j, i]:
                    z, y, x = apply_affine(to_intensity_index, k, j, i)
                    if interpolate_trilinear(intensity, z, y, x) >= thresholds[level]:
                        best_levels[k, j, i], is_assigned[k, j, i] = level, True
