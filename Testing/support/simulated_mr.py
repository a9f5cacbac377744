"""Pairs of CT and MR with known bone poses: a rigidly moved real CT, or an MR simulated in a new posture."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy import ndimage

from boneatlas.common.anatomy import VERTEBRAE
from boneatlas.core.affine import create_affine_matrix, transform_points
from boneatlas.core.boxes import find_bounding_box
from boneatlas.core.distance import compute_distance_map
from boneatlas.core.filters import apply_gaussian
from boneatlas.core.grid import Grid
from boneatlas.core.resampling import resample, resample_antialiased
from boneatlas.core.volume import LabelMap, Volume
from support.simulated_ct import create_rotation_in_degrees

# The mean signals of fat, muscle, marrow, disc, fluid and nerve tissue. Air and dense bone give no signal.
SIGNALS_BY_WEIGHTING = {
    "t1": (1.0, 0.33, 0.6, 0.3, 0.13, 0.45),
    "t2": (0.75, 0.17, 0.33, 0.5, 1.1, 0.38),
}
# The limits of the flexion, lateral bending and axial rotation that all joints share, so that they add up.
MAX_SHARED_ROTATION_DEG = np.array([3.0, 1.5, 1.5])
JOINT_ROTATION_SD_DEG = 1.2
MAX_HEAD_FLEXION_DEG, MAX_HEAD_ROTATION_DEG, MAX_JAW_OPENING_DEG = 8, 12, 6
MAX_GLOBAL_ROTATION_DEG = 8
SOFT_TISSUE_DISPLACEMENT_MM = 2.5
CHEMICAL_SHIFT_MM = 0.7
SLICE_THICKNESS_MM, PIXEL_SPACING_MM = 4.0, 0.9


@dataclass(frozen=True)
class CtMrPair:
    """`labels` are the bones of `ct`. `poses` maps the points of each, by name, from the CT to the MR."""

    ct: Volume
    labels: LabelMap
    mr: Volume
    poses: dict[str, np.ndarray]


def simulate_moved_ct(ct, mr, rng):
    """Return a real, aligned pair with the CT rotated by up to 10 degrees, translated and resampled."""
    axis = rng.standard_normal(3)
    motion = create_rotation_in_degrees(axis / np.linalg.norm(axis) * rng.uniform(0, 10), ct.grid.centre)
    motion[:3, 3] += rng.uniform(-400, 400, 3)
    moved_ct = Volume(ct.array, ct.grid.moved(motion))
    spacing = np.array([rng.uniform(2, 3.5), *[rng.uniform(0.8, 1.4)] * 2])
    origin, extent_mm = moved_ct.grid.corners.min(axis=0), np.ptp(moved_ct.grid.corners, axis=0)
    # The margins are unequal, so that the centres of the two images do not correspond either.
    low_margin, high_margin = rng.uniform(-10, 30, (2, 3))
    grid = Grid.axial(
        tuple((extent_mm + low_margin + high_margin)[::-1] // spacing), spacing, origin - low_margin
    )
    resampled_ct = Volume(resample(moved_ct, grid, fill=-1000).array.round().astype(np.int16), grid)
    labels = LabelMap((resampled_ct.array > 140).astype(np.uint8), grid, {1: "bone"})
    return CtMrPair(resampled_ct, labels, mr, {"bone": np.linalg.inv(motion)})


def simulate_bent_mr(ct, labels, rng, weighting="t1", width_mm=None):
    """Return a pair with an oblique sagittal MR of part of the neck in `ct`, in another posture."""
    grid = ct.grid.with_spacing(1.2)
    points_by_name = {
        name: labels.grid.to_world(np.argwhere(labels.array == value)[::7])
        for value, name in labels.names.items()
    }
    poses = _sample_posture(points_by_name, rng)
    signal = _simulate_signal(
        resample_antialiased(ct, grid, fill=None),
        resample(labels, grid),
        SIGNALS_BY_WEIGHTING[weighting],
        rng,
    )

    spine_points = np.concatenate(
        [
            transform_points(poses[name], points)
            for name, points in points_by_name.items()
            if name in VERTEBRAE
        ]
    )
    extent_mm = np.array([rng.uniform(220, 260), 220, width_mm or rng.uniform(64, 150)])
    spacing = np.array([PIXEL_SPACING_MM, PIXEL_SPACING_MM, SLICE_THICKNESS_MM])
    mr_grid = Grid.axial(tuple(extent_mm // spacing), spacing)
    spine_centre = (spine_points.min(axis=0) + spine_points.max(axis=0)) / 2
    centre = spine_centre + rng.uniform(-1, 1, 3) * (4, 15, 15) + (0, -15, 15)
    mr_grid = mr_grid.moved(create_affine_matrix(np.eye(3), centre - mr_grid.centre))
    mr_grid = mr_grid.moved(create_rotation_in_degrees(rng.uniform(-1, 1, 3) * (12, 5, 5), centre))

    # Each slice is the mean of three thin slices.
    ct_positions = _compute_ct_positions(mr_grid.with_spacing(spacing / (1, 1, 3)), labels, poses, rng)
    image = ndimage.map_coordinates(signal, np.moveaxis(grid.to_index(ct_positions), -1, 0), order=1)
    image = apply_gaussian(image.reshape(*mr_grid.shape, 3).mean(axis=-1), np.array([0.5, 0.5, 0]))

    # The bias field of a posterior surface coil, and Rician noise.
    depth = np.linspace(1, 0, mr_grid.shape[1])[:, None]
    image = image * np.exp(-rng.uniform(0.4, 1.2) * depth + 0.15 * _create_smooth_noise(mr_grid, 50, rng))
    noise = rng.uniform(0.015, 0.03) * rng.standard_normal((2, *mr_grid.shape), np.float32)
    image = (1000 * np.hypot(image + noise[0], noise[1])).astype(np.int16)
    return CtMrPair(ct, labels, Volume(image, mr_grid), poses)


def _sample_posture(points_by_name, rng):
    """Return a random pose for each bone, by name, composed along the spine from the lowest vertebra."""
    chain = [name for name in (*VERTEBRAE[::-1], "skull") if name in points_by_name]
    centres = {name: points.mean(axis=0) for name, points in points_by_name.items()}
    global_pose = create_rotation_in_degrees(
        rng.uniform(-1, 1, 3) * MAX_GLOBAL_ROTATION_DEG, centres[chain[0]]
    )
    global_pose[:3, 3] += rng.uniform(-300, 300, 3)
    poses, shared_angles = {chain[0]: global_pose}, rng.uniform(-1, 1, 3) * MAX_SHARED_ROTATION_DEG
    for lower, upper in pairwise(chain):
        angles = shared_angles * (0.3 if upper.startswith("T") else 1) + rng.normal(
            0, JOINT_ROTATION_SD_DEG, 3
        )
        head_limits = (MAX_HEAD_FLEXION_DEG * (upper == "skull"), 0, MAX_HEAD_ROTATION_DEG * (upper == "C1"))
        angles += rng.uniform(-1, 1, 3) * head_limits
        upper_centre = centres[lower] + (0, 0, 10) if upper == "skull" else centres[upper]
        pivot = (centres[lower] + upper_centre) / 2 - (0, 6, 0)
        poses[upper] = poses[lower] @ create_rotation_in_degrees(angles, pivot)
    if "mandible" in points_by_name:
        points = points_by_name["mandible"]
        pivot = np.array([points[:, 0].mean(), *np.percentile(points[:, 1:], 99, axis=0)])
        opening = create_rotation_in_degrees((rng.uniform(0, MAX_JAW_OPENING_DEG), 0, 0), pivot)
        poses["mandible"] = poses[chain[-1]] @ opening
    return poses


def _simulate_signal(ct, labels, signals, rng):
    """Return the MR signal. In marrow, discs, the spinal canal and muscle, it is no function of the HU."""
    fat, muscle, marrow, disc, fluid, nerve = np.array(signals) * rng.uniform(0.85, 1.15, 6)
    spacing, hounsfield = ct.grid.spacing, apply_gaussian(ct.array, 0.6)
    water_signal = np.full(ct.grid.shape, muscle, np.float32)
    water_signal *= 1 + 0.35 * np.tanh(2 * _create_smooth_noise(ct.grid, 5, rng))

    # A disc is near two vertebrae, and the canal is enclosed by bone within its axial slice.
    vertebra_values = [value for value, name in labels.names.items() if name in VERTEBRAE]
    box = find_bounding_box(np.isin(labels.array, vertebra_values), 8)
    proximity = np.array(
        [apply_gaussian(labels.array[box] == value, 2.5 / spacing) for value in vertebra_values]
    )
    water_signal[box][np.sort(proximity, axis=0)[-2] > 0.13] = disc
    is_bone = labels.array > 0
    dilated_bone = apply_gaussian(is_bone, 2.5 / spacing) > 0.12
    in_plane = np.zeros((3, 3, 3), bool)
    in_plane[1] = ndimage.generate_binary_structure(2, 1)
    components, _ = ndimage.label(
        np.pad(~dilated_bone, ((0, 0), (1, 1), (1, 1)), constant_values=True), in_plane
    )
    is_enclosed = (components != components[:, :1, :1])[:, 1:-1, 1:-1]
    is_nerve = (apply_gaussian(is_enclosed, np.array([8, 0, 0]) / spacing) > 0.35) & ~dilated_bone
    nerve_distance_mm = compute_distance_map(is_nerve, spacing)
    water_signal[nerve_distance_mm < 3] = fluid
    water_signal[nerve_distance_mm == 0] = nerve

    fat_fraction = np.interp(hounsfield, (-500, -130, -70, 0), (0, 1, 1, 0)) * ~is_bone
    water_signal *= np.interp(hounsfield, (-500, -200, -70, 0, 120, 350), (0, 0, 0, 1, 1, 0)) * ~is_bone
    # Partial volumes at the skin or an airway have the HU of fat, but contain none.
    fat_fraction *= apply_gaussian(hounsfield < -400, 0.8) < 0.1
    marrow_gain = rng.uniform(0.7, 1.3, labels.array.max() + 1)[labels.array]
    interior = np.interp(apply_gaussian(is_bone, 0.8), (0.6, 0.95), (0, 1))
    marrow_fraction = np.interp(hounsfield, (300, 900), (1, 0)) * interior
    half_marrow = (
        marrow / 2 * marrow_gain * marrow_fraction * (1 + 0.2 * _create_smooth_noise(ct.grid, 4, rng))
    )
    water_signal, fat_signal = water_signal + half_marrow, fat * fat_fraction + half_marrow
    shift = rng.choice([-1, 1]) * CHEMICAL_SHIFT_MM / spacing[1]
    fat_signal += abs(shift) * (np.roll(fat_signal, int(np.sign(shift)), axis=1) - fat_signal)
    return (water_signal + fat_signal).astype(np.float32)


def _compute_ct_positions(grid, labels, poses, rng):
    """Return the CT position of each voxel: rigid in bones, and blended and randomly displaced elsewhere."""
    coarse_ct_grid, control_grid = labels.grid.with_spacing(2.0), grid.with_spacing(2.0)
    coarse_labels, points = resample(labels, coarse_ct_grid).array, control_grid.points()
    weighted_sum, total_weight, min_distance_mm = 0, 0, np.inf
    for value, name in labels.names.items():
        distance_map = compute_distance_map(coarse_labels == value, coarse_ct_grid.spacing)
        posed_distance_map = Volume(distance_map, coarse_ct_grid.moved(poses[name]))
        distance_mm = resample(posed_distance_map, control_grid, fill=None).array.astype(float)
        weight = (distance_mm[..., None] + 0.5) ** -4
        weighted_sum += weight * transform_points(np.linalg.inv(poses[name]), points)
        total_weight, min_distance_mm = total_weight + weight, np.minimum(min_distance_mm, distance_mm)
    amplitude_mm = SOFT_TISSUE_DISPLACEMENT_MM * np.clip((min_distance_mm - 2) / 20, 0, 1)
    components = [
        (weighted_sum / total_weight)[..., axis] + amplitude_mm * _create_smooth_noise(control_grid, 15, rng)
        for axis in range(3)
    ]
    return np.stack(
        [resample(Volume(array, control_grid), grid, fill=None).array for array in components], axis=-1
    )


def _create_smooth_noise(grid, sigma_mm, rng):
    coarse_grid = grid.with_spacing(sigma_mm / 2)
    noise = ndimage.gaussian_filter(rng.standard_normal(coarse_grid.shape), 2, mode="wrap")
    return resample(Volume((noise - noise.mean()) / noise.std(), coarse_grid), grid, fill=None).array
