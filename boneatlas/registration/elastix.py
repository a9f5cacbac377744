"""Affine and B-spline registration by Mattes mutual information, with elastix (Arabi and Zaidi, 2016)."""

import re
import tempfile
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk
from scipy.spatial.transform import Rotation

from boneatlas.common.errors import InputError, RegistrationError
from boneatlas.core.affine import create_affine_matrix
from boneatlas.core.arrays import Affine, IntArray
from boneatlas.core.boxes import find_bounding_box
from boneatlas.core.grid import Grid
from boneatlas.core.itk import convert_to_itk, limit_itk_threads
from boneatlas.core.resampling import reorient_to_canonical, resample, resample_antialiased
from boneatlas.core.volume import Volume
from boneatlas.registration.transforms.bspline import ElastixTransform

type ParameterMap = Mapping[str, Sequence[str]]

FAILURE_REMEDY = "Check that both images show the same anatomy."
# The smallest size of an image along each axis, at any level of the pyramid.
MIN_AXIS_LENGTH = 8

# elastix keeps its log and its random number generator in global variables.
_elastix_lock = threading.Lock()


@dataclass(frozen=True)
class Recipe:
    """The stages of a registration with elastix: linear stages, followed by a B-spline.

    Each schedule has one entry for each level of the multi-resolution pyramid, coarsest first.

    Attributes:
        linear_stages: The linear transforms in order, from "Translation", "Euler" (rigid) and "Affine".
        pyramid: The schedule of shrink factors along the axis with the finest spacing.
        linear_iterations: The schedule of iteration counts for each linear stage.
        spline_iterations: The schedule of iteration counts for the B-spline.
        spline_spacings_mm: The schedule of distances between control points. If it is empty, there is no
            B-spline.
        finest_mm: The spacing to which finer images are resampled before the pyramid is built.
        interpolator: The name of elastix's interpolator for the moving image.
        histogram_bin_count: The number of intensity bins of the mutual information.
        sample_count: The number of random points at which each iteration evaluates the metric.
    """

    linear_stages: tuple[str, ...] = ("Translation", "Affine")
    pyramid: tuple[int, ...] = (4, 2, 1)
    linear_iterations: tuple[int, ...] = (200, 200, 200)
    spline_iterations: tuple[int, ...] = (300, 300, 500)
    spline_spacings_mm: tuple[float, ...] = (64.0, 32.0, 16.0)
    finest_mm: float = 2.0
    interpolator: str = "LinearInterpolator"
    histogram_bin_count: int = 32
    sample_count: int = 2048


DEFAULT = Recipe()
"""A shorter schedule than the paper's, which the registration method "elastix" uses."""

PAPER = Recipe(
    pyramid=(16, 8, 4, 2, 2),
    linear_iterations=(4096, 4096, 2048, 1024, 512),
    spline_iterations=(4096, 4096, 2048, 1024, 512),
    spline_spacings_mm=(256.0, 128.0, 64.0, 32.0, 16.0),
    finest_mm=0.0,
    interpolator="BSplineInterpolator",
)
"""The schedule of Arabi and Zaidi (2016).

The paper gives its control grid only as multiples of a final spacing, which is 8 mm here. It gives no gains
for its gradient descent, so adaptive stochastic gradient descent estimates them.
"""


def register_elastix(
    fixed: Volume,
    moving: Volume,
    *,
    fixed_mask: Volume | None = None,
    moving_mask: Volume | None = None,
    recipe: Recipe = DEFAULT,
    start: Affine | None = None,
) -> ElastixTransform:
    """Register two images of any modality by Mattes mutual information.

    The result does not depend on the number of threads. Calls from several threads run one at a time.

    Args:
        fixed: The image whose points the result maps.
        moving: The image that the result maps those points into.
        fixed_mask: A volume on any grid that is nonzero where `fixed` is compared. By default, all of
            `fixed` is compared.
        moving_mask: The same for `moving`.
        recipe: The stages and their schedules. The default is shorter than `PAPER`.
        start: A rigid 4 x 4 matrix from fixed to moving LPS points, as the initial transform. By default,
            the centres of the images, each cropped to its mask, are aligned.

    Returns:
        The transform from the fixed image to the moving image, including `start`.

    Raises:
        InputError: An image is blank, or its mask covers none of it.
        RegistrationError: elastix fails or diverges, for example because the images do not overlap.
    """
    fixed, fixed_mask = _prepare_image(fixed, fixed_mask, recipe, "fixed")
    moving, moving_mask = _prepare_image(moving, moving_mask, recipe, "moving")
    if start is None:
        start = create_affine_matrix(np.eye(3), moving.grid.centre - fixed.grid.centre)
    initial_grid = moving.grid.moved(np.linalg.inv(start))

    limit_itk_threads()
    elastix = sitk.ElastixImageFilter()
    elastix.SetFixedImage(convert_to_itk(fixed))
    elastix.SetMovingImage(convert_to_itk(Volume(moving.array, initial_grid)))
    if fixed_mask is not None:
        elastix.SetFixedMask(convert_to_itk(fixed_mask))
    if moving_mask is not None:
        elastix.SetMovingMask(convert_to_itk(Volume(moving_mask.array, initial_grid)))
    elastix.SetParameterMaps(_create_parameter_maps(recipe, fixed.grid, initial_grid, fixed_mask is not None))
    return parse_transform(_run_elastix(elastix), start)


def _prepare_image(
    image: Volume, mask: Volume | None, recipe: Recipe, role: str
) -> tuple[Volume, Volume | None]:
    """Return the image and its mask in the form that elastix handles most reliably.

    That form has the canonical orientation, is cropped to the mask, has at least `MIN_AXIS_LENGTH` voxels
    along each axis, and has intensities from 0 to 1.
    """
    image = reorient_to_canonical(image)
    if mask is not None:
        mask = resample(mask.with_array(mask.array != 0), image.grid)
        box = find_bounding_box(mask.array)
        if box is None:
            raise InputError(f"The {role} image's mask covers none of it. Check the mask.")
        image = image.cropped(box)
    extent_mm = image.grid.spacing * image.grid.shape
    shape = np.maximum(np.rint(extent_mm / np.maximum(image.grid.spacing, recipe.finest_mm)), MIN_AXIS_LENGTH)
    grid = image.grid.with_spacing(extent_mm / shape)
    values = resample_antialiased(image, grid).array
    # Without clipping, one outlier would leave all other voxels in one bin of the histogram.
    low, high = np.percentile(values, (0.1, 99.9))
    if not high - low > 1e-5 * max(abs(low), abs(high)):
        raise InputError(f"The {role} image is blank, so it cannot be registered. Check the file.")
    scaled = ((values - low) / (high - low)).clip(0, 1).astype(np.float32)
    return Volume(scaled, grid), None if mask is None else resample(mask, grid)


def _create_parameter_maps(
    recipe: Recipe, fixed: Grid, moving: Grid, has_fixed_mask: bool
) -> list[ParameterMap]:
    common_parameters: dict[str, Any] = {
        "Registration": "MultiResolutionRegistration",
        "Metric": "AdvancedMattesMutualInformation",
        "NumberOfHistogramBins": recipe.histogram_bin_count,
        "Optimizer": "AdaptiveStochasticGradientDescent",
        "AutomaticParameterEstimation": "true",
        "Interpolator": recipe.interpolator,
        "NumberOfResolutions": len(recipe.pyramid),
        "FixedImagePyramid": "FixedRecursiveImagePyramid",
        "MovingImagePyramid": "MovingRecursiveImagePyramid",
        "FixedImagePyramidSchedule": _compute_shrink_factors(recipe, fixed),
        "MovingImagePyramidSchedule": _compute_shrink_factors(recipe, moving),
        "ImageSampler": "RandomSparseMask" if has_fixed_mask else "RandomCoordinate",
        "NumberOfSpatialSamples": recipe.sample_count,
        "NewSamplesEveryIteration": "true",
        "RequiredRatioOfValidSamples": 0.02,
        "RandomSeed": 121212,
        # Otherwise the order of the metric's sums, and so the result, depends on the number of threads.
        "UseMultiThreadingForMetrics": "false",
        "ErodeMask": "false",
        "Resampler": "DefaultResampler",
        "ResampleInterpolator": "FinalNearestNeighborInterpolator",
        "WriteResultImage": "false",
    }
    stages: list[dict[str, Any]] = [
        {
            "Transform": f"{name}Transform",
            "AutomaticScalesEstimation": "true",
            "MaximumNumberOfIterations": recipe.linear_iterations,
        }
        for name in recipe.linear_stages
    ]
    if recipe.spline_spacings_mm:
        spline_stage = {
            "Transform": "RecursiveBSplineTransform",
            "FinalGridSpacingInPhysicalUnits": 1,
            "GridSpacingSchedule": recipe.spline_spacings_mm,
            "MaximumNumberOfIterations": recipe.spline_iterations,
        }
        stages.append(spline_stage)
    return [
        {key: list(map(str, np.ravel(value))) for key, value in (common_parameters | stage).items()}
        for stage in stages
    ]


def _compute_shrink_factors(recipe: Recipe, grid: Grid) -> IntArray:
    """Return the factors by level and ITK axis. Thick slices shrink less, and no axis becomes too short."""
    factors = np.rint(np.outer(recipe.pyramid, grid.spacing.min() / grid.spacing))
    return np.clip(factors, 1, np.array(grid.shape) // MIN_AXIS_LENGTH).astype(int)[:, ::-1]


def _run_elastix(elastix: sitk.ElastixImageFilter) -> Sequence[ParameterMap]:
    elastix.LogToConsoleOff()
    # With an output directory, even one for the log alone, elastix writes an image and prints a message.
    elastix.RemoveOutputDirectory()
    with _elastix_lock:
        try:
            elastix.Execute()
        except RuntimeError as error:
            cause = _find_failure_cause(elastix) or str(error)
            raise RegistrationError(f"elastix failed: {cause}. {FAILURE_REMEDY}") from error
    return elastix.GetTransformParameterMaps()


def _find_failure_cause(elastix: sitk.ElastixImageFilter) -> str | None:
    """Repeat a failed registration with a log file, because elastix's exception only refers to the log."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as log_directory:
        elastix.SetOutputDirectory(log_directory)
        elastix.LogToFileOn()
        with suppress(RuntimeError):
            elastix.Execute()
        log = "".join(path.read_text("utf-8", "replace") for path in Path(log_directory).glob("*.log"))
    match = re.search(r"(?:ITK ERROR: \w+\(\w+\):|^ERROR:) (.+)", log, re.MULTILINE)
    return match[1].strip().rstrip(".") if match else None


def parse_transform(parameter_maps: Sequence[ParameterMap], start: Affine) -> ElastixTransform:
    """Return the composition of elastix's stages, followed by the rigid matrix `start`."""
    affine, control_grid, coefficients = np.eye(4), Grid.axial((4, 4, 4), (1, 1, 1)), np.zeros((4, 4, 4, 3))
    for stage in parameter_maps:
        transform_name, values = stage["Transform"][0], np.array(stage["TransformParameters"], float)
        if not np.isfinite(values).all():
            raise RegistrationError(f"elastix diverged. {FAILURE_REMEDY}")
        if transform_name == "TranslationTransform":
            affine = create_affine_matrix(np.eye(3), values) @ affine
        elif transform_name == "RecursiveBSplineTransform":
            size, spacing, origin, direction = (
                np.array(stage[f"Grid{name}"], float) for name in ("Size", "Spacing", "Origin", "Direction")
            )
            axes = direction.reshape(3, 3).T * spacing
            control_grid = Grid(tuple(size[::-1]), create_affine_matrix(axes[:, ::-1], origin))
            coefficients = np.moveaxis(values.reshape(3, *control_grid.shape), 0, -1)
        else:
            if transform_name == "EulerTransform":
                linear = Rotation.from_euler("yxz", values[[1, 0, 2]]).as_matrix()
            else:
                linear = values[:9].reshape(3, 3)
            centre = np.array(stage["CenterOfRotationPoint"], float)
            affine = create_affine_matrix(linear, centre - linear @ centre + values[-3:]) @ affine
    return ElastixTransform(start @ affine, control_grid.moved(start), coefficients @ start[:3, :3].T)
