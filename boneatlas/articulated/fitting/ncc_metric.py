"""The external energy (Eq. 3) from the normalized cross-correlation (NCC) at sampled points.

The paper sums squared differences. NCC is that sum after each bone has been given its own gain and offset.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from boneatlas.articulated.fitting.metric import MetricEvaluation
from boneatlas.articulated.model.atlas import Bone, sample_stratified_indices
from boneatlas.core.arrays import Affine, Affines, FloatArray, IntArray, Points, Voxels
from boneatlas.core.blurring import blur_to_sigma
from boneatlas.core.filters import apply_gaussian
from boneatlas.core.interpolation import apply_affine, interpolate_trilinear, is_inside
from boneatlas.core.parallel import kernel
from boneatlas.core.poses import TWIST_SIZE, compute_point_jacobian
from boneatlas.core.volume import Volume

# The columns of a sample that follow its seven derivatives: the template value, the image value and 1.
_TEMPLATE, _IMAGE, _ONE = TWIST_SIZE, TWIST_SIZE + 1, TWIST_SIZE + 2


@dataclass(frozen=True)
class NccConfig:
    """The parameters of `NccMetric`.

    Attributes:
        neighbourhood_sigma_mm: The standard deviation of the Gaussian in Eq. 3.
        effective_sample_count: The number of independent samples that a whole bone counts as. This is the
            reciprocal of the paper's alpha.
        neutral_correlation: The correlation at which a bone has energy 0, like a bone outside the image.
        max_coverage: The upper limit of a large bone's weight, as a multiple of a typical bone's.
        min_contrast_ratio: The ratio of image contrast to template contrast below which the image is treated
            as noise, however well it correlates.
    """

    neighbourhood_sigma_mm: float = 5.0
    effective_sample_count: float = 50.0
    neutral_correlation: float = 0.5
    max_coverage: float = 1.5
    min_contrast_ratio: float = 0.35


DEFAULT_NCC_CONFIG = NccConfig()


@dataclass(frozen=True)
class NccLevel:
    """One level of the resolution pyramid.

    Attributes:
        sigma_mm: The total blur of the template and of the image.
        sample_count: The number of points in the template of a typical bone.
    """

    sigma_mm: float
    sample_count: int


@dataclass(frozen=True, eq=False)
class Template:
    """The appearance of one bone at points in and around it.

    Attributes:
        points: The points in atlas space, with shape `(n, 3)`.
        derivatives_and_values: For each point, the seven derivatives of the appearance with respect to a
            twist and then the appearance itself, with shape `(n, 8)`.
        relative_size: The size of the bone, as a multiple of a typical bone's.
    """

    points: Points
    derivatives_and_values: FloatArray
    relative_size: float

    @property
    def values(self) -> FloatArray:
        return self.derivatives_and_values[:, _TEMPLATE]


def compute_neighbourhood_weight(probability: Volume, config: NccConfig = DEFAULT_NCC_CONFIG) -> Voxels:
    """Return the weight of Eq. 3: the smoothed probability map of a bone.

    The weight is clipped, so that thin parts of the bone count as much as thick ones.
    """
    weight = apply_gaussian(probability.array, config.neighbourhood_sigma_mm / probability.grid.spacing)
    return np.clip(weight / (0.25 * weight.max()) - 0.03, 0, 1)


def sample_template(
    appearance: Volume, weight: Voxels, sample_count: int, relative_size: float = 1.0
) -> Template:
    """Sample `appearance` with a density proportional to `weight`. A large bone gets more samples."""
    indices = sample_stratified_indices(weight, round(sample_count * min(np.sqrt(relative_size), 3)))
    last_index = np.array(weight.shape) - 1

    def get_values(offset: IntArray | int) -> FloatArray:
        return appearance.array[tuple(np.clip(indices + offset, 0, last_index).T)]

    index_gradient = np.column_stack(
        [(get_values(step) - get_values(-step)) / 2 for step in np.eye(3, dtype=int)]
    )
    world_gradient = index_gradient @ appearance.grid.world_to_index[:3, :3]
    points = appearance.grid.to_world(indices)
    derivatives = np.einsum("na,nat->nt", world_gradient, compute_point_jacobian(points))
    return Template(points, np.column_stack([derivatives, get_values(0)]), relative_size)


def create_template_pyramid(
    bones: Sequence[Bone], levels: Sequence[NccLevel], config: NccConfig
) -> list[list[Template]]:
    """Return the templates of `bones`, indexed by level and then by bone."""
    median_volume_mm3 = np.median([bone.volume_mm3 for bone in bones])
    pyramid: list[list[Template]] = [[] for _ in levels]
    for bone in bones:
        weight = compute_neighbourhood_weight(Volume(bone.probability, bone.grid), config) * bone.valid_mask
        relative_size = max(bone.volume_mm3 / median_volume_mm3, 1.0)
        for templates, level in zip(pyramid, levels, strict=True):
            appearance = blur_to_sigma(Volume(bone.appearance, bone.grid), level.sigma_mm)
            templates.append(sample_template(appearance, weight, level.sample_count, relative_size))
    return pyramid


class NccMetric:
    """The `BoneMetric` that correlates one template per bone with `image`. Its similarity is the NCC."""

    def __init__(
        self, templates: Sequence[Template], image: Volume, config: NccConfig = DEFAULT_NCC_CONFIG
    ) -> None:
        self.templates, self.image, self.config = templates, image, config
        self._world_to_index = image.grid.world_to_index

    def evaluate(self, bone_indices: Sequence[int], poses: Affines) -> MetricEvaluation:
        config = self.config
        templates = [self.templates[bone_index] for bone_index in bone_indices]
        sums = np.zeros((len(poses), _ONE + 1, _ONE + 1))
        for template, to_index, bone_sums in zip(templates, self._world_to_index @ poses, sums, strict=True):
            _sum_outer_products(
                template.points, template.derivatives_and_values, to_index, self.image.array, bone_sums
            )
        count_in_fov = sums[:, _ONE, _ONE]
        moments = sums / np.maximum(count_in_fov, 1)[:, None, None]
        covariance = moments - moments[:, :, _ONE, None] * moments[:, None, _ONE]

        template_sd = np.sqrt(covariance[:, _TEMPLATE, _TEMPLATE] + 1e-6)
        image_sd = np.sqrt(covariance[:, _IMAGE, _IMAGE] + 1e-6)
        image_sd = np.maximum(image_sd, config.min_contrast_ratio * template_sd)
        correlation = covariance[:, _TEMPLATE, _IMAGE] / (template_sd * image_sd)
        size_in_fov = count_in_fov * [template.relative_size / len(template.points) for template in templates]
        # A small fragment at the edge of the image correlates with anything, so it gets no weight.
        coverage = np.clip(1.15 * size_in_fov - 0.15, 0, config.max_coverage)

        # These are derivatives of the standardized template. The component that a change of gain
        # explains is projected out of both the gradient and the Hessian.
        gain_component = covariance[:, :TWIST_SIZE, _TEMPLATE] / template_sd[:, None] ** 2
        image_component = covariance[:, :TWIST_SIZE, _IMAGE] / (template_sd * image_sd)[:, None]
        normal_matrix = covariance[:, :TWIST_SIZE, :TWIST_SIZE] / template_sd[:, None, None] ** 2
        # The excess over 1 keeps the logarithm finite for a perfect match.
        residual = 1.1 - correlation
        weight = config.effective_sample_count * coverage / 2
        return MetricEvaluation(
            energy=weight * np.log(residual / (1.1 - config.neutral_correlation)),
            gradient=(weight / residual)[:, None] * (image_component - gain_component * correlation[:, None]),
            hessian=(weight / residual * np.maximum(correlation, 0.5))[:, None, None]
            * (normal_matrix - gain_component[:, :, None] * gain_component[:, None]),
            similarity=correlation,
            coverage=coverage,
        )


@kernel
def _sum_outer_products(
    points: Points, derivatives_and_values: FloatArray, to_index: Affine, image: Voxels, sums: FloatArray
) -> None:
    """Set `sums` to the sum of the outer products of (derivatives, template value, image value, 1).

    Points outside `image` are omitted.
    """
    columns = np.empty((_ONE + 1, len(points)))
    count = 0
    for n in range(len(points)):
        z, y, x = apply_affine(to_index, points[n, 0], points[n, 1], points[n, 2])
        if is_inside(image.shape, z, y, x):
            for a in range(_IMAGE):
                columns[a, count] = derivatives_and_values[n, a]
            columns[_IMAGE, count], columns[_ONE, count] = interpolate_trilinear(image, z, y, x), 1.0
            count += 1
    for a in range(_ONE + 1):
        for b in range(a + 1):
            first, second, total = columns[a], columns[b], 0.0
            for n in range(count):
                total += first[n] * second[n]
            sums[a, b] = sums[b, a] = total
