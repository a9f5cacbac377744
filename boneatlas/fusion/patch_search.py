"""Non-local patch-based voting: a search for patches of an atlas that resemble the target's.

A patch is a voxel and its six face neighbours at a distance of one step. Each voxel's target patch is
compared with the 27 atlas patches whose centres are at most one step away along each axis.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from boneatlas.core.arrays import FloatArray, IntArray, Spacing
from boneatlas.core.filters import convert_to_voxels
from boneatlas.core.parallel import kernel, run_in_slabs

# A patch's centre is up to one step from the voxel, and its neighbours are one step further. These two are
# compile-time constants of the kernel, whose loops are written for them.
SEARCH_RADIUS_STEPS = 2
PATCH_COUNT = 27
# The codes of an atlas's votes. The background is 0.
BONE, OUTSIDE_FOV = 1, 2


@dataclass(frozen=True)
class PatchSearchConfig:
    """The tuning parameters of `search_patches`.

    Attributes:
        step_mm: The distance between the voxels of a patch, before it is rounded to whole voxels.
        sigma_mm: The standard deviation of the Gaussian that weights the voxels of a patch.
        noise_variance: The normalized mean squared difference of two patches below which it is noise.
    """

    step_mm: float = 1.3
    sigma_mm: float = 1.8
    noise_variance: float = 0.05


class PatchImage(NamedTuple):
    """An image, with the local mean and standard deviation that normalize each searched voxel's patches."""

    array: FloatArray
    means: FloatArray
    deviations: FloatArray


def search_patches(
    voxels: IntArray,
    spacing: Spacing,
    target: PatchImage,
    atlas: PatchImage,
    votes: IntArray,
    config: PatchSearchConfig,
) -> FloatArray:
    """Sum the weights of the atlas's patches around each of `voxels`, which has shape `(n, 3)`.

    A patch's weight is `(d + noise_variance) ** -2`, where d is its normalized mean squared difference from
    the target's patch. `votes` has the shape of the images, and is `BONE`, `OUTSIDE_FOV` or 0. The result
    has shape `(2, n)`: the sum over the patches in the field of view, and that over those centred in bone.
    """
    step = convert_to_voxels(config.step_mm, spacing)
    # The weights of a neighbour along each axis, followed by the weight of the centre.
    voxel_weights = np.exp(-0.5 * (np.append(step * spacing, 0) / config.sigma_mm) ** 2)
    voxel_weights = (voxel_weights / (2 * voxel_weights.sum() - 1)).astype(np.float32)
    sums = np.empty((2, len(voxels)), np.float32)
    arguments = (voxels, step, voxel_weights, np.float32(config.noise_variance), *target, *atlas, votes, sums)
    run_in_slabs(_sum_patch_weights, len(voxels), PATCH_COUNT * len(voxels), *arguments)
    return sums


@kernel
def _sum_patch_weights(
    start: int,
    stop: int,
    voxels: IntArray,
    step: IntArray,
    voxel_weights: FloatArray,
    noise_variance: np.float32,
    target: FloatArray,
    target_means: FloatArray,
    target_deviations: FloatArray,
    atlas: FloatArray,
    atlas_means: FloatArray,
    atlas_deviations: FloatArray,
    votes: IntArray,
    sums: FloatArray,
) -> None:
    strides = atlas.shape[1] * atlas.shape[2], atlas.shape[2], 1
    # For each axis: the flat offsets of the five searched positions, and the target patch's three values.
    offsets, expected = np.empty((3, 2 * SEARCH_RADIUS_STEPS + 1), np.uint64), np.empty((3, 3), np.float32)
    z, y, x = offsets[0], offsets[1], offsets[2]
    flat_target, flat_atlas, flat_votes = target.ravel(), atlas.ravel(), votes.ravel()
    for n in range(start, stop):
        for axis in range(3):
            for position in range(offsets.shape[1]):
                index = voxels[n, axis] + (position - SEARCH_RADIUS_STEPS) * step[axis]
                offsets[axis, position] = min(max(index, 0), atlas.shape[axis] - 1) * strides[axis]
        # The one target patch is mapped to the atlas's intensities, instead of 27 patches to the target's.
        gain, scale = atlas_deviations[n] / target_deviations[n], np.float32(1) / atlas_deviations[n] ** 2
        for axis in range(3):
            line_start = z[2] + y[2] + x[2] - offsets[axis, 2]
            for position in range(3):
                intensity = flat_target[line_start + offsets[axis, position + 1]]
                expected[axis, position] = (intensity - target_means[n]) * gain + atlas_means[n]
        weight_sum = bone_weight_sum = np.float32(0)
        for k in range(1, 4):
            for j in range(1, 4):
                for i in range(1, 4):
                    centre = z[k] + y[j] + x[i]
                    error = voxel_weights[3] * (flat_atlas[centre] - expected[0, 1]) ** 2
                    for axis, position in ((0, k), (1, j), (2, i)):
                        line_start = centre - offsets[axis, position]
                        before = flat_atlas[line_start + offsets[axis, position - 1]] - expected[axis, 0]
                        after = flat_atlas[line_start + offsets[axis, position + 1]] - expected[axis, 2]
                        error += voxel_weights[axis] * (before * before + after * after)
                    weight = np.float32(1) / (error * scale + noise_variance) ** 2
                    weight_sum += weight * np.float32(flat_votes[centre] != OUTSIDE_FOV)
                    bone_weight_sum += weight * np.float32(flat_votes[centre] == BONE)
        sums[0, n], sums[1, n] = weight_sum, bone_weight_sum
