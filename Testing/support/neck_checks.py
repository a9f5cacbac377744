"""Plausibility checks of a neck's segmentation that need no vertebra labels. They do not prove the level."""

from itertools import pairwise

import numpy as np
from scipy.spatial import KDTree

from boneatlas.articulated.fitting.assessment import BoneState
from boneatlas.common.anatomy import VERTEBRAE

VERTEBRA_SPACING_RANGE_MM = (10, 28)
VERTEBRA_VOLUME_RANGE_ML = (5, 45)
MAX_SKULL_GAP_MM = 8
SPINAL_CORD_VALUE = 40
MAX_CORD_AREA_MM2 = 400
SECTOR_COUNT, MIN_ENCLOSING_SECTOR_COUNT = 12, 10
MAX_CORD_OVERLAP_FRACTION = 0.25


def get_label_points(volume, value):
    return volume.grid.to_world(np.argwhere(volume.array == value))


def find_neck_errors(result, organs=None):
    """Return one message for each implausible property of `result`, which `adapt` returned."""
    labels, grid = result.labels, result.labels.grid
    points = {name: get_label_points(labels, value) for value, name in labels.names.items()}
    vertebrae = [bone for bone in result.bones if bone.name in VERTEBRAE]
    whole_names = [bone.name for bone in vertebrae if bone.state is BoneState.WHOLE]
    errors = [
        f"{bone.name} is in view but not labelled"
        for bone in result.bones
        if not bone.state.is_labelled and grid.contains(bone.centre_lps_mm)
    ]
    if "C1" not in points or "skull" not in points:
        errors.append("C1 or the skull is missing")
    elif (
        KDTree(points["skull"]).query(points["C1"])[0].min() > MAX_SKULL_GAP_MM
        or points["C1"][:, 2].mean() > points["skull"][:, 2].mean()
    ):
        errors.append("C1 is not directly below the skull")
    for upper, lower in pairwise(bone.name for bone in vertebrae if bone.name in points):
        offset = points[upper].mean(axis=0) - points[lower].mean(axis=0)
        distance_mm = np.linalg.norm(offset)
        is_in_range = VERTEBRA_SPACING_RANGE_MM[0] <= distance_mm <= VERTEBRA_SPACING_RANGE_MM[1]
        if offset[2] <= 0 or VERTEBRAE.index(lower) != VERTEBRAE.index(upper) + 1:
            errors.append(f"{lower} does not follow {upper}")
        elif {upper, lower} <= set(whole_names) and not is_in_range:
            errors.append(f"{upper} to {lower} is {distance_mm:.0f} mm")
    for name in whole_names:
        volume_ml = len(points[name]) * grid.voxel_volume_mm3 / 1000
        if not VERTEBRA_VOLUME_RANGE_ML[0] <= volume_ml <= VERTEBRA_VOLUME_RANGE_ML[1]:
            errors.append(f"{name} has {volume_ml:.0f} ml")
    encloses_cord = check_cord_in_canals(result, organs) if organs else {}
    return errors + [
        f"the cord misses the canal of {name}" for name, passed in encloses_cord.items() if not passed
    ]


def check_cord_in_canals(result, organs):
    """Return, for each whole vertebra by the reference cord, whether it surrounds but avoids the cord."""
    cord_points, encloses_cord = get_label_points(organs, SPINAL_CORD_VALUE), {}
    labels_in_cord = result.labels.array[organs.array == SPINAL_CORD_VALUE]
    for bone in result.bones:
        if bone.name not in VERTEBRAE or bone.state is not BoneState.WHOLE:
            continue
        bone_points = get_label_points(result.labels, bone.value)
        heights_mm = cord_points[:, 2] - bone_points[:, 2].mean()
        is_near = np.abs(heights_mm) < 10
        spans_level = is_near.any() and heights_mm[is_near].min() < -5 and heights_mm[is_near].max() > 5
        if not spans_level or is_near.sum() * organs.grid.voxel_volume_mm3 / 20 > MAX_CORD_AREA_MM2:
            continue
        # Fit a straight line to the cord at this level, and project the bone along it.
        intercept, slope = np.polynomial.polynomial.polyfit(
            cord_points[is_near, 2], cord_points[is_near, :2], 1
        )
        radial_offsets = bone_points[:, :2] - intercept - bone_points[:, 2:] * slope
        sectors = np.floor(np.arctan2(*radial_offsets.T) / (2 * np.pi) * SECTOR_COUNT) % SECTOR_COUNT
        overlap_fraction = np.mean(labels_in_cord[is_near] == bone.value)
        encloses_cord[bone.name] = (
            len(set(sectors)) >= MIN_ENCLOSING_SECTOR_COUNT and overlap_fraction < MAX_CORD_OVERLAP_FRACTION
        )
    return encloses_cord


def find_mislabelled_bones(result, reference):
    """Return the bones of `reference` that the atlas has, and of which under half has the correct label."""
    values = {bone.name: bone.value for bone in result.bones}
    return [
        name
        for value, name in reference.names.items()
        if name in values and np.mean(result.labels.array[reference.array == value] == values[name]) < 0.5
    ]
