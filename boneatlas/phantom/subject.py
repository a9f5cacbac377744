"""A synthetic subject and its simulated scans."""

from dataclasses import dataclass
from functools import reduce

import numpy as np

from boneatlas.common.errors import InputError
from boneatlas.core.arrays import Affine, FloatArray, IntArray
from boneatlas.core.filters import apply_gaussian
from boneatlas.core.grid import Grid
from boneatlas.core.intensities import MIN_HU
from boneatlas.core.volume import LabelMap, Volume
from boneatlas.phantom.pose import sample_bone_poses
from boneatlas.phantom.rasterizer import Rasterizer
from boneatlas.phantom.regions import REGIONS
from boneatlas.phantom.skeleton import BONE_NAMES, create_skeleton
from boneatlas.phantom.soft_tissue import create_organs
from boneatlas.phantom.solids import transform_solids
from boneatlas.phantom.spine import create_spine
from boneatlas.phantom.tissues import ATTENUATION_CLASS_VALUES, TISSUES, Tissue

BONE_BLEND_MM = 1.5
PET_SIGMA_MM = 2.5


@dataclass(frozen=True, eq=False)
class Subject:
    """The images of one phantom, all on one grid, and their ground truth.

    Attributes:
        mr: A T1-weighted MR image with a bias field and Rician noise.
        ct: A CT image in Hounsfield units, with Gaussian noise.
        labels: Every bone in the field of view, including the truncated ones.
        tissues: Each voxel's index in `boneatlas.phantom.tissues.TISSUES`.
        bone_poses: For each bone name, the rigid 4 x 4 transform from the subject's rest posture to the
            LPS coordinates of these images.
    """

    mr: Volume
    ct: Volume
    labels: LabelMap
    tissues: Volume
    bone_poses: dict[str, Affine]

    def tissue_classes(self) -> LabelMap:
        """Return the attenuation classes: 0 for air, 1 for lung, 2 for soft tissue and 3 for bone."""
        values = np.array(
            [ATTENUATION_CLASS_VALUES[tissue.attenuation_class] for tissue in TISSUES], np.uint8
        )
        names = {value: name for name, value in ATTENUATION_CLASS_VALUES.items() if value}
        return LabelMap(values[self.tissues.array], self.tissues.grid, names)

    def pet(self) -> Volume:
        """Return the true FDG activity in SUV at a scanner's resolution, without noise or attenuation."""
        activity = np.array([tissue.suv for tissue in TISSUES], np.float32)[self.tissues.array]
        return self.tissues.with_array(apply_gaussian(activity, PET_SIGMA_MM / self.tissues.grid.spacing))


def make_subject(
    seed: int,
    region: str = "neck",
    spacing_mm: float | tuple[float, float, float] | None = None,
    pose_seed: int | None = None,
) -> Subject:
    """Generate a phantom. The same arguments always give the same images.

    Args:
        seed: The seed of the anatomy, 0 or more.
        region: The field of view: "neck", "torso" or "whole-body".
        spacing_mm: The voxel size, as one number or as three (superior, posterior, left). None selects the
            region's own voxel size.
        pose_seed: Each value, 0 or more, gives another scan of the same anatomy on the same grid, with its
            own posture, bias field and noise. None gives the subject's default scan.

    Returns:
        The MR image, the CT image, the bone labels and the true pose of each bone.

    Raises:
        InputError: `region` is unknown, a seed is negative, or `spacing_mm` is not positive and finite.
    """
    grid = _create_scan_grid(region, spacing_mm)
    if min(seed, pose_seed or 0) < 0:
        raise InputError(
            f"A phantom's `seed` and `pose_seed` must be 0 or more, not {min(seed, pose_seed or 0)}."
        )
    anatomy_rng = np.random.default_rng([seed, 0])
    scan_rng = np.random.default_rng([seed, 1 if pose_seed is None else pose_seed + 2])
    body_scale = np.diag([*anatomy_rng.uniform(0.95, 1.04) * anatomy_rng.uniform(0.95, 1.05, 3), 1])
    spine = create_spine(anatomy_rng)
    bones = create_skeleton(spine, anatomy_rng)
    poses = sample_bone_poses(bones, body_scale, scan_rng)
    bone_to_world = {name: pose @ body_scale for name, pose in poses.items()}

    rasterizer = Rasterizer(
        grid, {tissue: tissue.mr_signal * anatomy_rng.uniform(0.92, 1.08) for tissue in TISSUES}
    )
    for organ in create_organs(spine, anatomy_rng):
        solids = [
            solid.apply_transform(bone_to_world[bone])
            for bone, group in organ.solids.items()
            for solid in group
        ]
        rasterizer.draw_shape(solids, organ.layers, organ.blend_mm)
    # In reverse order, so that a vertebra overwrites its ribs where they overlap.
    for value, name in reversed(BONE_NAMES.items()):
        layers = [(Tissue.CORTEX, 0), (Tissue.MARROW, bones[name].cortex_mm)]
        rasterizer.draw_shape(
            transform_solids(bones[name].solids, bone_to_world[name]), layers, BONE_BLEND_MM, value
        )

    names = {int(value): BONE_NAMES[value] for value in np.unique(rasterizer.labels[rasterizer.labels > 0])}
    return Subject(
        mr=Volume(_simulate_mr(rasterizer.mr, scan_rng), grid),
        ct=Volume(_simulate_ct(rasterizer.ct, scan_rng), grid),
        labels=LabelMap(rasterizer.labels, grid, names),
        tissues=Volume(rasterizer.tissues, grid),
        bone_poses=poses,
    )


def _create_scan_grid(region: str, spacing_mm: float | tuple[float, float, float] | None) -> Grid:
    if region not in REGIONS:
        raise InputError(f"There is no phantom region {region!r}. Choose from {', '.join(REGIONS)}.")
    shape, spacing, centre = REGIONS[region]
    grid = Grid.axial(shape, spacing, centre - Grid.axial(shape, spacing).centre)
    if spacing_mm is None:
        return grid
    if not np.all(np.isfinite(spacing_mm) & np.greater(spacing_mm, 0)):
        raise InputError(f"A phantom's voxel size must be finite and greater than 0 mm, not {spacing_mm}.")
    return grid.with_spacing(np.asarray(spacing_mm))


def _simulate_mr(signal: FloatArray, rng: np.random.Generator) -> IntArray:
    """Apply a random gain, a smooth multiplicative bias field and Rician noise to `signal`."""
    waves = rng.uniform((0.05, 1, 0), (0.18, 3, 2 * np.pi), (3, 3))
    slice_bias, *in_plane_biases = (
        np.exp(amplitude * np.cos(frequency * np.linspace(-1, 1, length) + phase)).astype(np.float32)
        for (amplitude, frequency, phase), length in zip(waves, signal.shape, strict=True)
    )
    in_plane_bias = reduce(np.outer, in_plane_biases)
    gain, noise_sd = rng.uniform(0.7, 1.4), rng.uniform(12, 28)
    result = np.empty(signal.shape, np.int16)
    for index, plane in enumerate(signal):
        real, imaginary = noise_sd * rng.standard_normal((2, *plane.shape), np.float32)
        real += plane * in_plane_bias * slice_bias[index]
        result[index] = np.rint(gain * np.sqrt(real * real + imaginary * imaginary))
    return result


def _simulate_ct(hounsfield: FloatArray, rng: np.random.Generator) -> IntArray:
    noise_sd = rng.uniform(6, 14)
    result = np.empty(hounsfield.shape, np.int16)
    for index, plane in enumerate(hounsfield):
        result[index] = np.rint(plane + noise_sd * rng.standard_normal(plane.shape, np.float32))
    return result.clip(min=MIN_HU, out=result)
