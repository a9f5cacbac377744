"""MR preprocessing after Arabi and Zaidi (2016).

The steps are gradient anisotropic diffusion, N4 bias field correction and histogram matching. None
runs by default, so each imports SimpleITK, which is slow to load, only when it runs.
"""

import math
from dataclasses import dataclass, fields
from typing import NamedTuple

import numpy as np

from boneatlas.common.errors import InputError
from boneatlas.core.arrays import FloatArray, Mask
from boneatlas.core.grid import Grid
from boneatlas.core.resampling import resample, resample_antialiased
from boneatlas.core.volume import Volume

# N4 needs this many voxels along every axis, however thin the volume is.
MIN_N4_AXIS_LENGTH = 4


@dataclass(frozen=True)
class Preprocessing:
    """The preprocessing steps that run on the target's and each atlas's MR, and their parameters.

    By default no step runs. The default parameters are those of Arabi and Zaidi (2016), except for
    `bias_levels`, which the paper does not state.

    Attributes:
        denoise: Whether to apply gradient anisotropic diffusion.
        correct_bias: Whether to apply N4 bias field correction.
        match_histograms: Whether to match each MR's histogram to that of the first atlas, by name.
        conductance: The conductance of the diffusion. A larger value smooths across stronger edges.
        diffusion_iterations: The number of diffusion steps.
        time_step: The time step of the diffusion. It is reduced for voxels so small that it is unstable.
        bias_levels: The number of N4's fitting levels. Each one halves the distance between control points.
        bias_iterations: The maximum number of N4 iterations at each level.
        bias_convergence: The change of the bias field below which N4 ends a level.
        bias_spline_order: The order of the B-spline that models the bias field.
        bias_spline_distance_mm: The largest distance between control points at the first level.
        bias_histogram_bins: The number of bins in the histogram that N4 sharpens.
        bias_shrink_factor: The factor by which the MR is downsampled for N4.
        histogram_levels: The number of bins in the histograms that are matched.
        match_points: The number of quantiles at which the histograms are matched.

    Raises:
        InputError: A value has the wrong type or is outside its range.
    """

    denoise: bool = False
    correct_bias: bool = False
    match_histograms: bool = False

    conductance: float = 4.0
    diffusion_iterations: int = 10
    time_step: float = 0.01

    bias_levels: int = 3
    bias_iterations: int = 200
    bias_convergence: float = 0.001
    bias_spline_order: int = 3
    bias_spline_distance_mm: float = 400.0
    bias_histogram_bins: int = 256
    bias_shrink_factor: int = 3

    histogram_levels: int = 512
    match_points: int = 64

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if field.type is bool:
                is_valid, expected = isinstance(value, bool), "true or false"
            elif field.type is int:
                minimum = 2 if "histogram" in field.name else 1
                is_valid = type(value) is int and value >= minimum
                expected = f"an integer of at least {minimum}"
            else:
                is_valid = isinstance(value, int | float) and 0 < value < math.inf
                expected = "a number above 0"
            if not is_valid:
                raise InputError(f"The preprocessing setting {field.name} is {value!r}. Give {expected}.")


PRESETS = {
    "paper": Preprocessing(denoise=True, correct_bias=True, match_histograms=True),
    "none": Preprocessing(),
}


@dataclass(frozen=True)
class IntensityConfig:
    """The normalization of an MR for preprocessing. Normalized intensities are fractions of its range.

    Attributes:
        range_percentiles: The percentiles that are normalized to 0 and 1.
        foreground_threshold: The normalized intensity below which a voxel is air or cortical bone, and so
            has no information about the bias field.
        min_foreground_count: The number of downsampled foreground voxels that bias correction needs.
        min_foreground_contrast: The range of normalized foreground intensities that bias correction needs.
        matching_limits: The normalized intensities to which images are clipped for histogram matching. Its
            bins span the minimum to the maximum, so one outlier would put all other voxels into one bin.
    """

    range_percentiles: tuple[float, float] = (0.5, 99.5)
    foreground_threshold: float = 0.08
    min_foreground_count: int = 100
    min_foreground_contrast: float = 1e-4
    matching_limits: tuple[float, float] = (-1, 3)


DEFAULT_INTENSITY_CONFIG = IntensityConfig()


class _IntensityRange(NamedTuple):
    """The linear map that takes `low` to 0 and `low + span` to 1."""

    low: float
    span: float

    def normalize_volume(self, volume: Volume) -> Volume:
        return volume.with_array(((volume.array - self.low) / self.span).astype(np.float32))

    def denormalize_array(self, array: FloatArray) -> FloatArray:
        return array * self.span + self.low


def resolve_preprocessing(preprocessing: Preprocessing | str) -> Preprocessing:
    """Return the preset that `preprocessing` names, or `preprocessing` itself if it is not a name."""
    if not isinstance(preprocessing, str):
        return preprocessing
    if preprocessing not in PRESETS:
        raise InputError(f"There is no preprocessing '{preprocessing}'. Choose from {', '.join(PRESETS)}.")
    return PRESETS[preprocessing]


def preprocess_mr(
    volume: Volume,
    settings: Preprocessing,
    mask: Volume | None = None,
    config: IntensityConfig = DEFAULT_INTENSITY_CONFIG,
) -> Volume:
    """Denoise `volume` and correct its bias field, as far as `settings` enables these steps.

    The result keeps the grid and the intensity scale of `volume`. The bias field is estimated inside
    `mask`, which may have any grid.
    """
    if not (settings.denoise or settings.correct_bias):
        return volume
    in_mask = None if mask is None else resample(mask.with_array(mask.array != 0), volume.grid).array
    intensity_range = _compute_range(volume.array if in_mask is None else volume.array[in_mask], config)
    if intensity_range.span == 0:
        return volume
    image = intensity_range.normalize_volume(volume)
    if settings.denoise:
        image = _apply_anisotropic_diffusion(image, settings)
    if settings.correct_bias:
        image = image.with_array(image.array / _estimate_bias_field(image, in_mask, settings, config))
    return volume.with_array(intensity_range.denormalize_array(image.array))


def match_histogram(
    volume: Volume,
    reference: Volume,
    settings: Preprocessing,
    config: IntensityConfig = DEFAULT_INTENSITY_CONFIG,
) -> Volume:
    """Map the intensities of `volume` to those of `reference`, if `settings` enables histogram matching."""
    if not settings.match_histograms:
        return volume
    import SimpleITK as sitk

    from boneatlas.core.itk import convert_to_itk, limit_itk_threads

    limit_itk_threads()
    source_range, reference_range = (_compute_range(image.array, config) for image in (volume, reference))
    if source_range.span == 0 or reference_range.span == 0:
        return volume
    images = [source_range.normalize_volume(volume), reference_range.normalize_volume(reference)]
    matched = sitk.HistogramMatching(
        *(convert_to_itk(image.with_array(image.array.clip(*config.matching_limits))) for image in images),
        numberOfHistogramLevels=settings.histogram_levels,
        numberOfMatchPoints=settings.match_points,
        thresholdAtMeanIntensity=True,
    )
    return volume.with_array(reference_range.denormalize_array(sitk.GetArrayFromImage(matched)))


def _compute_range(intensities: FloatArray, config: IntensityConfig) -> _IntensityRange:
    """Return the range between the percentiles, or up to the maximum if the percentiles are equal."""
    if not intensities.size:
        return _IntensityRange(0.0, 0.0)
    low, high = np.percentile(intensities, config.range_percentiles)
    return _IntensityRange(float(low), float(high if high > low else intensities.max()) - float(low))


def _apply_anisotropic_diffusion(image: Volume, settings: Preprocessing) -> Volume:
    import SimpleITK as sitk

    from boneatlas.core.itk import convert_to_itk, limit_itk_threads

    limit_itk_threads()
    min_spacing = image.grid.spacing.min()
    # The first limit is the one that ITK checks. The second is the true one, and is lower for small voxels.
    max_stable_step = min(min_spacing / 16, min_spacing**2 / 8)
    denoised = sitk.GradientAnisotropicDiffusion(
        convert_to_itk(image),
        timeStep=min(settings.time_step, max_stable_step),
        conductanceParameter=settings.conductance,
        numberOfIterations=settings.diffusion_iterations,
    )
    return image.with_array(sitk.GetArrayFromImage(denoised))


def _estimate_bias_field(
    image: Volume, in_mask: Mask | None, settings: Preprocessing, config: IntensityConfig
) -> FloatArray:
    """Estimate the multiplicative bias field of a normalized `image` with N4 (Tustison et al., 2010).

    The field's geometric mean in the foreground is 1. It broadcasts to the shape of `image`.
    """
    import SimpleITK as sitk

    from boneatlas.core.itk import convert_to_itk, limit_itk_threads

    limit_itk_threads()
    extent_mm = image.grid.spacing * image.grid.shape
    coarse_shape = np.maximum(np.array(image.grid.shape) // settings.bias_shrink_factor, MIN_N4_AXIS_LENGTH)
    coarse_grid = image.grid.with_spacing(extent_mm / coarse_shape)
    coarse = resample_antialiased(image, coarse_grid).array
    foreground = coarse > config.foreground_threshold
    if in_mask is not None:
        foreground &= resample(image.with_array(in_mask), coarse_grid).array
    if (
        foreground.sum() < config.min_foreground_count
        or np.ptp(coarse[foreground]) < config.min_foreground_contrast
    ):
        return np.ones(1, np.float32)

    n4 = sitk.N4BiasFieldCorrectionImageFilter()
    n4.SetMaximumNumberOfIterations([settings.bias_iterations] * settings.bias_levels)
    n4.SetConvergenceThreshold(settings.bias_convergence)
    n4.SetNumberOfHistogramBins(settings.bias_histogram_bins)
    n4.SetSplineOrder(settings.bias_spline_order)
    span_counts = np.ceil(extent_mm[::-1] / settings.bias_spline_distance_mm).astype(int)
    n4.SetNumberOfControlPoints((span_counts + settings.bias_spline_order).tolist())
    axial_grid = Grid.axial(coarse_grid.shape, coarse_grid.spacing)
    positive_image = convert_to_itk(Volume(np.maximum(coarse, config.foreground_threshold), axial_grid))
    n4.Execute(positive_image, convert_to_itk(Volume(foreground, axial_grid)))

    log_field = sitk.GetArrayFromImage(n4.GetLogBiasFieldAsImage(positive_image))
    fitted = log_field[foreground]
    # Outside the body the spline is extrapolated. Clipping keeps it from amplifying the noise there.
    field = np.exp(log_field.clip(fitted.min(), fitted.max()) - fitted.mean())
    return resample(Volume(field, coarse_grid), image.grid, fill=1).array
