"""The inputs of bone-guided registration: the features of a target and the samples of an atlas."""

from boneatlas.core.distance import compute_distance_map
from boneatlas.core.grid import Grid
from boneatlas.core.resampling import resample
from boneatlas.core.volume import Volume
from boneatlas.registration.bone_guided.config import DEFAULT_CONFIG, BoneGuidedConfig
from boneatlas.registration.features import FeaturePyramid, compute_feature_pyramid
from boneatlas.registration.sampling import AtlasSamples, draw_samples

MM3_PER_LITRE = 1e6


def is_large_image(grid: Grid, config: BoneGuidedConfig) -> bool:
    return grid.volume_mm3 > config.large_image_litres * MM3_PER_LITRE


def compute_image_features(image: Volume, config: BoneGuidedConfig = DEFAULT_CONFIG) -> FeaturePyramid:
    """Compute the features at the spacing of each sample set, except the finest ones for a large image."""
    spacings_mm = sorted({sampling.spacing_mm for sampling in config.samplings.values()})
    if is_large_image(image.grid, config):
        spacings_mm = [spacing for spacing in spacings_mm if spacing >= config.large_image_min_spacing_mm]
    return compute_feature_pyramid(image, spacings_mm, config.features)


def sample_atlas(
    image: Volume, bones: Volume, valid_mask: Volume | None, config: BoneGuidedConfig = DEFAULT_CONFIG
) -> AtlasSamples:
    """Draw the sample sets of an atlas, which are all that bone-guided registration needs of it.

    `bones` is nonzero on bone. It and `valid_mask`, which restricts the samples, may have any grid.
    """
    pyramid = compute_image_features(image, config)
    grid = pyramid[config.get_spacing_mm("bone")].grid
    distance_to_bone = Volume(compute_distance_map(resample(bones, grid).array > 0, grid.spacing), grid)
    return {
        name: draw_samples(pyramid[sampling.spacing_mm], distance_to_bone, valid_mask, sampling)
        for name, sampling in config.samplings.items()
        if sampling.spacing_mm in pyramid
    }
