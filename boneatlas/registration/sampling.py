"""The points of an atlas at which a metric is evaluated: dense on its bone, and sparse around it."""

from dataclasses import dataclass

import numpy as np

from boneatlas.core.arrays import FloatArray, Mask, Points
from boneatlas.core.indexing import compute_voxel_positions
from boneatlas.core.resampling import resample
from boneatlas.core.volume import Volume
from boneatlas.registration.features import CHANNEL_COUNT, Features


@dataclass(frozen=True)
class SamplingConfig:
    """The random selection of voxels from one level of a feature pyramid.

    A voxel at the distance d from bone is selected with the probability
    `density * (exp(-(d / radius_mm) ** 2) + context_weight)`.

    Attributes:
        spacing_mm: The pyramid level.
        radius_mm: The distance from bone over which the probability decays.
        context_weight: The probability far from bone, as a fraction of `density`.
        density: The probability on bone.
        max_count: The number of samples above which the selection is subsampled.
        context_radius_mm: The distance from bone beyond which no context is selected.
    """

    spacing_mm: float
    radius_mm: float
    context_weight: float
    density: float
    max_count: int
    context_radius_mm: float = 60.0


@dataclass(frozen=True, eq=False)
class Samples:
    """Points of an atlas with their features.

    Attributes:
        points: The world positions, with shape `(n, 3)`.
        features: The atlas's features at those positions, with shape `(n, 3)`.
        volume_mm3: The volume of tissue that each sample represents.
    """

    points: Points
    features: FloatArray
    volume_mm3: float

    def select(self, mask: Mask) -> "Samples":
        """Return the samples for which `mask` is true."""
        return Samples(self.points.compress(mask, 0), self.features.compress(mask, 0), self.volume_mm3)

    def subsample(self, max_count: int) -> "Samples":
        """Return at most `max_count` random samples, which together represent the same volume."""
        if len(self.points) <= max_count:
            return self
        indices = np.sort(np.random.default_rng(0).choice(len(self.points), max_count, replace=False))
        volume_mm3 = self.volume_mm3 * len(self.points) / max_count
        return Samples(self.points.take(indices, 0), self.features.take(indices, 0), volume_mm3)


type AtlasSamples = dict[str, Samples]
"""The sample sets of one atlas, by the name of their `SamplingConfig`."""


def draw_samples(
    features: Features, distance_to_bone: Volume, valid_mask: Volume | None, config: SamplingConfig
) -> Samples:
    """Draw samples from `features` inside `valid_mask`. The random seed is fixed."""
    grid = features.grid
    distances_mm = resample(distance_to_bone, grid, fill=None).array.ravel()
    max_distance_mm = config.context_radius_mm if config.context_weight else 3 * config.radius_mm
    voxels = np.flatnonzero(distances_mm < max_distance_mm)
    weights = np.exp(-((distances_mm[voxels] / config.radius_mm) ** 2)) + config.context_weight
    voxels = voxels[np.random.default_rng(0).random(len(voxels), dtype=np.float32) < config.density * weights]
    points = compute_voxel_positions(grid, voxels).astype(np.float32)
    samples = Samples(
        points, features.array.reshape(-1, CHANNEL_COUNT)[voxels], grid.voxel_volume_mm3 / config.density
    )
    if valid_mask is not None:
        indices = np.rint(valid_mask.grid.to_index(points)).astype(int)
        flat_indices = np.ravel_multi_index(indices.T, valid_mask.grid.shape, mode="clip")
        samples = samples.select(valid_mask.array.take(flat_indices))
    return samples.subsample(config.max_count)
